//! The trace format, which docs/reference/traces.md describes. Unknown fields are ignored.

use std::{path::PathBuf, time::Duration};

use headstart::{Effects, Resource};
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::Value;

/// The longest time that a trace may give. It also catches timestamps in place of durations.
pub(crate) const MAX_TIME: Duration = Duration::from_secs(30 * 86_400);

/// One file: the sessions of one agent, in order.
pub(crate) struct Trace {
    pub(crate) path: PathBuf,
    /// Each with the number of its line.
    pub(crate) sessions: Vec<(usize, Session)>,
}

#[derive(Deserialize)]
#[serde(expecting = "a session: an object with `rounds`")]
pub(crate) struct Session {
    pub(crate) rounds: Vec<Round>,
}

/// One reply and its calls. Times count from the request.
#[derive(Deserialize)]
#[serde(expecting = "a round: an object with `first_token_ms`, `end_ms` and `calls`")]
pub(crate) struct Round {
    #[serde(rename = "first_token_ms", deserialize_with = "millis")]
    pub(crate) first_token: Duration,
    #[serde(rename = "end_ms", deserialize_with = "millis")]
    pub(crate) end: Duration,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(crate) prompt: bool,
    /// The prompt's text.
    pub(crate) said: Option<String>,
    /// What the model wrote beside its calls, or instead of any.
    pub(crate) text: Option<String>,
    pub(crate) calls: Vec<Call>,
}

impl Round {
    /// When the reply began. First tokens are often estimates, and must not hold a call back.
    pub(crate) fn began(&self) -> Duration {
        self.calls.iter().map(|call| call.complete).fold(self.first_token, Duration::min)
    }
}

#[derive(Clone, Deserialize)]
#[serde(expecting = "a call: an object with `tool`, `complete_ms` and `run_ms`")]
pub(crate) struct Call {
    pub(crate) tool: String,
    #[serde(rename = "complete_ms", deserialize_with = "millis")]
    pub(crate) complete: Duration,
    #[serde(rename = "guard_ms", default, deserialize_with = "optional_millis")]
    pub(crate) guard: Duration,
    #[serde(rename = "run_ms", deserialize_with = "millis")]
    pub(crate) run: Duration,
    #[serde(default, deserialize_with = "null_as_default")]
    reads: Vec<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    writes: Vec<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    irreversible: bool,
    pub(crate) input: Option<Value>,
    pub(crate) result: Option<Value>,
}

impl Session {
    /// Reads one line of a trace, or says what is wrong with it.
    pub(crate) fn parse(line: &str) -> Result<Self, String> {
        let session: Self = serde_json::from_str(line).map_err(|error| describe(&error))?;
        for (number, round) in (1..).zip(&session.rounds) {
            round.check().map_err(|why| format!("round {number}: {why}"))?;
        }
        Ok(session)
    }
}

impl Round {
    fn check(&self) -> Result<(), String> {
        let after_end = |field: &str, at: Duration| {
            format!(
                "{field} is {}, which is after end_ms, {}",
                at.as_millis(),
                self.end.as_millis()
            )
        };
        if self.first_token > self.end {
            return Err(after_end("first_token_ms", self.first_token));
        }
        for (number, call) in (1..).zip(&self.calls) {
            if call.complete > self.end {
                return Err(format!("call {number}: {}", after_end("complete_ms", call.complete)));
            }
        }
        Ok(())
    }
}

impl Call {
    pub(crate) fn effects(&self) -> Effects {
        let reads = self.reads.iter().map(|name| Effects::reads(resource(name)));
        let writes = self.writes.iter().map(|name| Effects::writes(resource(name)));
        let effects = reads.chain(writes).fold(Effects::pure(), Effects::and);
        if self.irreversible { effects.irreversible() } else { effects }
    }
}

fn resource(name: &str) -> Resource {
    if name == "*" {
        return Resource::everything();
    }
    // A resource covers all that lies below it, so `files/*` is `files`.
    let mut segments = name.trim_end_matches("/*").split('/').filter(|segment| !segment.is_empty());
    let top = match segments.next() {
        Some(first) => first.strip_prefix("local:").map_or(Resource::new(first), Resource::local),
        None => Resource::everything(),
    };
    segments.fold(top, |above, segment| above.child(segment))
}

/// A parser's error without its line number, which counts within the one line that it was given.
fn describe(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    let column = error.column();
    if error.is_data() {
        return format!("column {column}: {cause}");
    }
    format!("column {column}: not valid JSON: {cause}; each line must be one whole session")
}

/// Whole milliseconds, which is as fine as tokio's timers go.
fn millis<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let value = Value::deserialize(deserializer)?;
    match value.as_f64() {
        Some(millis) if (0.0..=MAX_TIME.as_millis() as f64).contains(&millis) => {
            Ok(Duration::from_millis(millis.round() as u64))
        }
        _ => Err(D::Error::custom(format!(
            "{:.40} is not a number of milliseconds between 0 and 30 days",
            value.to_string()
        ))),
    }
}

fn optional_millis<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Null => Ok(Duration::ZERO),
        value => millis(value).map_err(D::Error::custom),
    }
}

fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
