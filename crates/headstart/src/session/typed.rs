//! Asking for a `T`.

use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Run, driver};
use crate::{
    engine::AnswerFormat,
    error::{Error, ErrorKind},
    event::{Outcome, RunError, Stop},
    json::{Json, Schema},
};

// Providers want an object at the root, so anything else is asked for inside one.
#[derive(Deserialize, JsonSchema)]
struct Wrapped<T> {
    value: T,
}

impl Run {
    /// Runs to the end and returns the answer as a `T`, through the provider's structured output.
    ///
    /// An answer that does not match is sent back with the reason, up to
    /// [`max_retries`](crate::AgentBuilder::max_retries) times.
    ///
    /// # Errors
    ///
    /// If the run fails, or stops without an answer that matches `T`. The error's outcome tells why.
    ///
    /// # Examples
    ///
    /// ```
    /// # async fn triage(agent: headstart::Agent) -> Result<(), headstart::Error> {
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Ticket {
    ///     title: String,
    ///     urgent: bool,
    /// }
    ///
    /// let (ticket, outcome) = agent.query("The site is down!").answer::<Ticket>().await?;
    /// # Ok(()) }
    /// ```
    pub async fn answer<T>(self) -> Result<(T, Outcome), RunError>
    where
        T: JsonSchema + DeserializeOwned + 'static,
    {
        let plain = Json::schema_of::<T>();
        let wrap = !plain.decode::<Value>().is_ok_and(|schema| schema["type"] == "object");
        let schema = if wrap { Json::schema_of::<Wrapped<T>>() } else { plain };
        let decode = move |text: &str| {
            let json: Json = text.parse()?;
            if wrap { json.decode().map(|Wrapped::<T> { value }| value) } else { json.decode() }
        };
        let compiled = schema.decode().map_err(|error| error.to_string());
        let compiled = compiled.and_then(|schema| Schema::compile(&schema)).map_err(|why| {
            let error =
                Error::new(ErrorKind::Config, format!("the answer's schema is not valid: {why}"));
            driver::failure(self.session(), self.id(), error)
        })?;
        let check = Box::new(move |text: &str| {
            compiled.check(text)?;
            decode(text).map(drop).map_err(|error: Error| error.to_string())
        });
        let outcome =
            self.set(|queued| queued.options.answer = Some(AnswerFormat { schema, check })).await?;
        let unanswered = |kind| {
            let why = outcome.stop.reason().map_or(outcome.stop.to_string(), str::to_owned);
            Err(Error::new(kind, format!("the run stopped with no answer: {why}")))
        };
        let answer = match outcome.stop {
            Stop::Done => decode(&outcome.text),
            Stop::Suspended => unanswered(ErrorKind::Suspended),
            Stop::Interrupted => unanswered(ErrorKind::Closed),
            _ => unanswered(ErrorKind::Json),
        };
        match answer {
            Ok(answer) => Ok((answer, outcome)),
            Err(error) => Err(RunError::new(error, outcome)),
        }
    }
}
