//! What the model must still know of the writes in messages that are gone.

use std::collections::{HashSet, VecDeque};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    InboxItem, InboxKind,
    inbox::{DECIDED_SOURCE, LATE_SOURCE, REWIND_SOURCE, TASK_SOURCE},
};
use crate::{
    json::Json,
    message::{Author, Block, CallStatus, Message, Notice, ToolCall, ToolResult},
    util::clip,
};

/// The most of a write's input, and of its output, that is repeated to the model.
const MAX_QUOTED_BYTES: usize = 2000;
/// How many of the latest writes are repeated to the model. The earlier ones are only counted.
const MAX_QUOTED_CALLS: usize = 50;

/// A bounded list of writes. It is also the payload of a rewind's notice.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Writes {
    calls: VecDeque<Write>,
    earlier_calls_not_listed: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Write {
    id: String,
    tool: String,
    /// Absent if only the notice of the call's end was removed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    input: Option<String>,
    status: CallStatus,
    output: String,
}

impl Writes {
    /// Adds the calls in `messages` whose ids are among `writes`, and what notices there say of calls.
    pub(super) fn add_from(&mut self, messages: &[Message], writes: &HashSet<String>) {
        for (at, message) in messages.iter().enumerate() {
            self.add_notices(message.blocks());
            for (call, result) in writes_of(message, messages.get(at + 1), writes) {
                self.add_call(call, result);
            }
        }
    }

    pub(super) fn add_call(&mut self, call: &ToolCall, result: &ToolResult) {
        self.add(Write {
            id: call.id.clone(),
            tool: call.name.clone(),
            input: Some(clip(call.input.as_str(), MAX_QUOTED_BYTES).into_owned()),
            status: result.status,
            output: clip(&result.text(), MAX_QUOTED_BYTES).into_owned(),
        });
    }

    pub(super) fn add_notices(&mut self, blocks: &[Block]) {
        let notices = blocks.iter().filter(|block| block.added_by() == Some(&Author::Notice));
        for notice in notices.filter_map(Block::as_text).filter_map(Notice::parse) {
            if notice.source() == REWIND_SOURCE
                && let Ok(earlier) = notice.payload().decode::<Self>()
            {
                self.count_unlisted(earlier.earlier_calls_not_listed);
                earlier.calls.into_iter().for_each(|write| self.add(write));
            } else if [TASK_SOURCE, LATE_SOURCE, DECIDED_SOURCE].contains(&notice.source())
                && let Ok(mut ended) = notice.payload().decode::<Write>()
            {
                ended.input = ended.input.map(|it| clip(&it, MAX_QUOTED_BYTES).into_owned());
                ended.output = clip(&ended.output, MAX_QUOTED_BYTES).into_owned();
                self.add(ended);
            }
        }
    }

    /// The notice that tells the model of these writes, if there are any.
    pub(super) fn into_reminder(self) -> Option<InboxItem> {
        if self.calls.is_empty() {
            return None;
        }
        // A postponed call is listed however it ended, or the model would go on waiting for it.
        let event = if self.calls.iter().all(|call| has_run(call.status)) {
            "Later messages were removed. These calls in them had run, and were not undone."
        } else {
            "Later messages were removed. These calls had ended in them, and none was undone."
        };
        let mut payload = json!({"event": event, "calls": self.calls});
        if self.earlier_calls_not_listed > 0 {
            payload["earlier_calls_not_listed"] = self.earlier_calls_not_listed.into();
        }
        Some(InboxItem::new(InboxKind::Quiet, &Notice::new(REWIND_SOURCE, payload)))
    }

    fn add(&mut self, write: Write) {
        let is_its_end = |call: &&mut Write| call.id == write.id && write.input.is_none();
        if let Some(call) = self.calls.iter_mut().rfind(is_its_end) {
            (call.status, call.output) = (write.status, write.output);
            return;
        }
        self.calls.push_back(write);
        if self.calls.len() > MAX_QUOTED_CALLS {
            self.calls.pop_front();
            self.count_unlisted(1);
        }
    }

    fn count_unlisted(&mut self, more: usize) {
        self.earlier_calls_not_listed = self.earlier_calls_not_listed.saturating_add(more);
    }
}

/// A notice that tells of calls, with `text` in place of their outputs. `None` for any other block.
pub(super) fn replace_outputs(block: &Block, text: &str) -> Option<Block> {
    let notice = block.as_text().and_then(Notice::parse)?;
    let mut payload: Value = notice.payload().decode().ok()?;
    let calls = match notice.source() {
        REWIND_SOURCE => payload.get_mut("calls")?.as_array_mut()?.as_mut_slice(),
        TASK_SOURCE | LATE_SOURCE | DECIDED_SOURCE => std::slice::from_mut(&mut payload),
        _ => return None,
    };
    for call in calls {
        *call.get_mut("output")? = text.into();
    }
    Some(Notice::new(notice.source(), payload).to_block())
}

/// The calls of `reply` that are among `writes` and ran, each with its result from the `next` message.
pub(super) fn writes_of<'a>(
    reply: &'a Message,
    next: Option<&'a Message>,
    writes: &HashSet<String>,
) -> impl Iterator<Item = (&'a ToolCall, &'a ToolResult)> {
    let answered = reply.calls().zip(next.into_iter().flat_map(Message::results));
    answered.filter(|(call, result)| writes.contains(&call.id) && has_run(result.status))
}

/// The postponed call whose end the block tells of, with its result, if the call ran.
pub(super) fn approved_call_in(block: &Block) -> Option<(ToolCall, ToolResult)> {
    let text = block.as_text().filter(|_| block.added_by() == Some(&Author::Notice))?;
    let notice = Notice::parse(text).filter(|notice| notice.source() == DECIDED_SOURCE)?;
    let Write { id, tool, input, status, output } = notice.payload().decode().ok()?;
    let call = ToolCall::new(&id, tool, input?.parse::<Json>().ok()?);
    has_run(status).then(|| (call, ToolResult::new(id, status, output)))
}

pub(super) fn has_run(status: CallStatus) -> bool {
    !matches!(status, CallStatus::NotRun | CallStatus::Denied)
}
