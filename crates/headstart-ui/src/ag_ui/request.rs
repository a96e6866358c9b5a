//! AG-UI's `RunAgentInput`.

use std::collections::HashMap;

use headstart::{
    Error,
    message::{Block, Media},
    policy::Verdict,
    session::Run,
};
use serde::Deserialize;
use serde_json::Value;

use super::events::Encoder;
use crate::{
    action::{Action, ClientResult, attachment, invalid, verdict},
    response,
    update::EventData,
    view::View,
};

/// The JSON body of a request, a `RunAgentInput`: a new prompt, decisions on approvals, or the
/// results of tools that ran in the client. Its `tools`, `state` and `context` are not used.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    thread_id: String,
    run_id: String,
    /// Kept whole, since a snapshot must give them back.
    messages: Vec<Value>,
    resume: Option<Vec<Resume>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resume {
    interrupt_id: String,
    status: String,
    #[serde(default)]
    payload: Value,
}

impl Request {
    /// The id that the client has chosen. Put the user's own id before it to name the session.
    pub fn thread_id(&self) -> &str {
        &self.thread_id
    }

    /// Whether the request approves or denies calls.
    pub fn has_decisions(&self) -> bool {
        self.resume.as_ref().is_some_and(|entries| !entries.is_empty())
    }

    /// Does what the request asks, and returns the response once the session has
    /// [accepted](Run::accepted) it. `configure` sets each run's options, such as its context.
    ///
    /// # Errors
    ///
    /// [`InvalidRequest`](headstart::ErrorKind::InvalidRequest) if there is nothing to answer, if a
    /// message holds audio or video, or if the request answers a call that the [`View`] does not let
    /// it answer. [`NotFound`](headstart::ErrorKind::NotFound) if it answers no call that is waiting.
    /// It also fails if the session refuses the run.
    pub async fn answer(
        &self,
        view: impl Into<View>,
        configure: impl Fn(Run) -> Run,
    ) -> Result<EventData, Error> {
        let view = view.into();
        // A run that ends with an interrupt cannot also name calls for the client to run. So while
        // an approval is waiting, none has been handed out.
        let mut handed_out = view.pending();
        if handed_out.iter().any(|call| !call.is_external) {
            handed_out.clear();
        }
        let updates = response::answer(view, self.action()?, handed_out, configure).await?;
        Ok(self.encoder(false).encode(updates))
    }

    /// Replaces the client's messages with the session's, and starts nothing. If an answer is being
    /// written in this process, the response follows it to its end.
    pub fn reconnect(&self, view: impl Into<View>) -> EventData {
        self.encoder(true).encode(response::replay(view.into()))
    }

    fn encoder(&self, is_replay: bool) -> Encoder {
        Encoder::new(self.thread_id.clone(), self.run_id.clone(), self.messages.clone(), is_replay)
    }

    fn action(&self) -> Result<Action, Error> {
        let mut results = HashMap::new();
        for message in self.messages.iter().rev() {
            let Some(call) = message["toolCallId"].as_str() else { break };
            results.insert(call.to_owned(), result(message)?);
        }
        if self.has_decisions() || !results.is_empty() {
            let decisions = self.resume.iter().flatten().map(Resume::decision);
            return Ok(Action::Continue {
                decisions: decisions.collect::<Result<_, _>>()?,
                results,
            });
        }
        match self.messages.last().filter(|last| last["role"] == "user") {
            Some(prompt) => Ok(Action::Send(blocks(&prompt["content"])?)),
            None => Err(invalid("the last message is not a prompt, and no interrupt is resumed")),
        }
    }
}

impl Resume {
    fn decision(&self) -> Result<(String, Verdict), Error> {
        let approved = match (self.status.as_str(), self.payload["approved"].as_bool()) {
            ("cancelled", _) => false,
            ("resolved", Some(approved)) => approved,
            _ => return Err(invalid("an interrupt is cancelled, or resolved with `approved`")),
        };
        Ok((self.interrupt_id.clone(), verdict(approved, self.payload["reason"].as_str())))
    }
}

/// The result that a tool's message holds.
fn result(message: &Value) -> Result<ClientResult, Error> {
    match message["error"].as_str() {
        Some(error) => Ok(Err(error.to_owned())),
        None => blocks(&message["content"]).map(Ok),
    }
}

fn blocks(content: &Value) -> Result<Vec<Block>, Error> {
    match content {
        Value::String(text) => Ok(vec![Block::text(text)]),
        Value::Array(parts) => parts.iter().map(block).collect(),
        _ => Err(invalid("a message's content is a string or a list of parts")),
    }
}

fn block(part: &Value) -> Result<Block, Error> {
    let source = &part["source"];
    let block = match part["type"].as_str() {
        Some("text") => part["text"].as_str().map(Block::text),
        Some(kind @ ("image" | "document")) => {
            // A URL may come without a type, and the provider learns it when it fetches the file.
            let assumed = if kind == "image" { "image/*" } else { "application/pdf" };
            let media_type = source["mimeType"].as_str().unwrap_or(assumed);
            match (source["type"].as_str(), source["value"].as_str()) {
                (Some("data"), Some(data)) => {
                    Some(attachment(Media::from_base64(media_type, data)))
                }
                (Some("url"), Some(url)) => Some(attachment(Media::from_url(media_type, url))),
                _ => None,
            }
        }
        _ => None,
    };
    block.ok_or_else(|| invalid("a message holds text, and images and documents as data or URLs"))
}
