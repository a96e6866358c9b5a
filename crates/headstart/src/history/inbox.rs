//! What waits in a session's inbox for the next request.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{History, Postponed};
use crate::message::{Author, Block, Message, Notice, Role, ToolResult};

pub(super) const TASK_SOURCE: &str = "background_task";
pub(super) const LATE_SOURCE: &str = "late_result";
pub(super) const DECIDED_SOURCE: &str = "deferred_call";
pub(super) const REWIND_SOURCE: &str = "rewind";

/// A prompt, a notice or a system note that waits in a session's inbox for the next request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct InboxItem {
    pub(crate) kind: InboxKind,
    /// The notice's source, unless this is a prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) source: Option<String>,
    pub(crate) blocks: Vec<Block>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum InboxKind {
    /// A run's prompt. It needs an answer, but starts no other run if its own ends first.
    Prompt,
    /// It needs an answer, and wakes an idle session.
    Waking,
    /// It goes along with the next request. The user never speaks in it.
    Quiet,
    /// A fork is answering it.
    Held,
    /// A fork's exchange, which joins the history without a request.
    Answered,
}

impl InboxItem {
    pub(crate) fn new(kind: InboxKind, notice: &Notice) -> Self {
        Self { kind, source: Some(notice.source().to_owned()), blocks: vec![notice.to_block()] }
    }

    /// A message from the runtime itself to the model. Unlike a notice it is not marked as data, so it must
    /// quote nothing from outside.
    pub(crate) fn system_note(text: &str) -> Self {
        Self { kind: InboxKind::Quiet, source: None, blocks: vec![note(text)] }
    }

    pub(super) fn needs_answer(&self) -> bool {
        matches!(self.kind, InboxKind::Prompt | InboxKind::Waking)
    }

    pub(crate) fn is_task_result(&self) -> bool {
        self.source.as_deref() == Some(TASK_SOURCE)
    }

    /// Whether this tells of the writes that a rewind has removed.
    pub(super) fn is_reminder(&self) -> bool {
        self.kind == InboxKind::Quiet && self.source.as_deref() == Some(REWIND_SOURCE)
    }

    /// A notice that says how background work ended.
    pub(crate) fn task_result(kind: InboxKind, tool: &str, result: &ToolResult) -> Self {
        Self::of_result(kind, TASK_SOURCE, json!({"tool": tool}), result)
    }

    /// A notice of what a write returned after its call was given up. It wakes nobody.
    pub(crate) fn late_result(tool: &str, result: &ToolResult) -> Self {
        Self::of_result(InboxKind::Quiet, LATE_SOURCE, json!({"tool": tool}), result)
    }

    /// A notice that says how a postponed call ended. It repeats the input, since a summary may have
    /// replaced the call by then.
    pub(crate) fn decided_call(kind: InboxKind, call: &Postponed, result: &ToolResult) -> Self {
        let call = json!({"tool": call.tool, "input": call.input.as_str()});
        Self::of_result(kind, DECIDED_SOURCE, call, result)
    }

    /// Adds the result to a `payload` that describes its call.
    fn of_result(kind: InboxKind, source: &str, mut payload: Value, result: &ToolResult) -> Self {
        payload["id"] = json!(result.id);
        payload["status"] = json!(result.status);
        payload["output"] = json!(result.text());
        let mut item = Self::new(kind, &Notice::new(source, payload));
        let media = result.content.iter().filter(|block| block.as_text().is_none());
        item.blocks.extend(media.map(|block| block.clone().with_author(Author::Notice)));
        item
    }

    /// The blocks as they enter a message. In a quiet item, one that names no author is a hook's.
    pub(super) fn into_blocks(self) -> impl Iterator<Item = Block> {
        self.blocks.into_iter().map(move |block| match (self.kind, block.added_by()) {
            (InboxKind::Quiet, None) => block.with_author(Author::Hook),
            _ => block,
        })
    }
}

impl History {
    /// The messages that the model would be asked about if a prompt came now, if one can.
    pub(crate) fn with_prompt(&self, prompt: Vec<Block>) -> Option<Vec<Message>> {
        if self.round.is_some() || self.is_mid_turn() {
            return None;
        }
        let waiting = self.deliverable().cloned().flat_map(InboxItem::into_blocks);
        Some([&self.messages[..], &[Message::new(Role::User, waiting.chain(prompt))]].concat())
    }
}

/// The runtime's own words to the model.
pub(crate) fn note(text: &str) -> Block {
    Block::text(format!("[{text}]")).with_author(Author::Runtime)
}
