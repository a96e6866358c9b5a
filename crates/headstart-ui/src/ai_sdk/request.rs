//! What the AI SDK's default transport posts.

use std::collections::HashMap;

use headstart::{
    Error,
    message::{Block, Media},
    policy::Verdict,
    session::Run,
};
use serde::Deserialize;
use serde_json::Value;

use super::chunks::{Encoder, encode};
use crate::{
    action::{Action, ClientResult, attachment, invalid, verdict},
    response,
    transcript::text_of,
    update::EventData,
    view::View,
};

/// The JSON body of a chat request: a new prompt, an edited one, an order to regenerate,
/// decisions on approvals, or the results of tools that ran in the client.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    id: String,
    messages: Vec<UiMessage>,
    trigger: Option<String>,
    message_id: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
struct UiMessage {
    id: Option<String>,
    role: String,
    parts: Vec<Part>,
}

/// The fields that matter here, of any type of part.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Part {
    r#type: String,
    text: Option<String>,
    media_type: Option<String>,
    url: Option<String>,
    state: Option<String>,
    approval: Option<Approval>,
    tool_call_id: Option<String>,
    #[serde(default)]
    output: Value,
    error_text: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
struct Approval {
    id: String,
    approved: Option<bool>,
    reason: Option<String>,
}

impl Request {
    /// The id that the client has chosen. Put the user's own id before it to name the session.
    pub fn chat_id(&self) -> &str {
        &self.id
    }

    /// Whether the request approves or denies calls.
    pub fn has_decisions(&self) -> bool {
        !self.decisions().is_empty()
    }

    /// Does what the request asks, and returns the response once the session has
    /// [accepted](Run::accepted) it. `configure` sets each run's options, such as its context.
    ///
    /// To edit a prompt or regenerate an answer, the session is [rewound](headstart::session::Session::rewind).
    ///
    /// # Errors
    ///
    /// [`InvalidRequest`](headstart::ErrorKind::InvalidRequest) if the last message cannot be
    /// answered, if an edit follows other prompts than the session's, or if the request answers a
    /// call that the [`View`] does not let it answer.
    /// [`NotFound`](headstart::ErrorKind::NotFound) if it answers no call that is waiting. It also
    /// fails if the session refuses the run.
    pub async fn answer(
        &self,
        view: impl Into<View>,
        configure: impl Fn(Run) -> Run,
    ) -> Result<EventData, Error> {
        let view = view.into();
        let mut handed_out = view.pending();
        handed_out.retain(|call| call.is_external);
        let updates = response::answer(view, self.action()?, handed_out, configure).await?;
        let refusals = self.decisions().into_iter().filter(|(_, it)| *it != Verdict::Allow);
        let encoder = Encoder {
            continues_message: self.last_answer().is_some(),
            refused: refusals.map(|(id, _)| id).collect(),
        };
        Ok(encode(updates, encoder))
    }

    fn action(&self) -> Result<Action, Error> {
        if let Some(answer) = self.last_answer() {
            let results = answer.parts.iter().filter_map(Part::result).collect();
            return Ok(Action::Continue { decisions: self.decisions(), results });
        }
        let mut latest_first = self.messages.iter().rev().filter(|it| it.role != "system");
        let Some(last) = latest_first.next().filter(|last| last.role == "user") else {
            return Err(invalid("the last message is neither a prompt nor an answer"));
        };
        let is_edit = self.message_id.is_some() && self.message_id == last.id;
        if !is_edit && self.trigger.as_deref() != Some("regenerate-message") {
            return Ok(Action::Send(last.blocks()));
        }
        let earlier = latest_first.rev().filter(|message| message.role == "user");
        let earlier = earlier.map(|message| text_of(&message.blocks())).collect();
        Ok(Action::Replace { earlier, prompt: last.blocks() })
    }

    /// The last message, if it is the model's. The client has added to its calls.
    fn last_answer(&self) -> Option<&UiMessage> {
        self.messages.last().filter(|last| last.role == "assistant")
    }

    fn decisions(&self) -> HashMap<String, Verdict> {
        let Some(last) = self.last_answer() else { return HashMap::new() };
        let decision = |part: &Part| {
            let Approval { id, approved, reason } = part.approval.as_ref()?;
            Some((id.clone(), verdict((*approved)?, reason.as_deref())))
        };
        let is_decided = |part: &&Part| part.state.as_deref() == Some("approval-responded");
        last.parts.iter().filter(is_decided).filter_map(decision).collect()
    }
}

impl UiMessage {
    fn blocks(&self) -> Vec<Block> {
        self.parts.iter().filter_map(Part::block).collect()
    }
}

impl Part {
    fn result(&self) -> Option<(String, ClientResult)> {
        let result = match (self.state.as_deref()?, &self.output) {
            ("output-available", Value::String(text)) => Ok(vec![Block::text(text)]),
            ("output-available", value) => Ok(vec![Block::text(value.to_string())]),
            ("output-error", _) => Err(self.error_text.clone().unwrap_or_default()),
            _ => return None,
        };
        Some((self.tool_call_id.clone()?, result))
    }

    fn block(&self) -> Option<Block> {
        match self.r#type.as_str() {
            "text" => self.text.as_deref().map(Block::text),
            "file" => {
                let (media_type, url) = (self.media_type.as_deref()?, self.url.as_deref()?);
                let inline = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
                Some(attachment(match inline {
                    Some((_, data)) => Media::from_base64(media_type, data),
                    None => Media::from_url(media_type, url),
                }))
            }
            _ => None,
        }
    }
}
