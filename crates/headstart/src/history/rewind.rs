//! Going back to an earlier message, in place or in a copy.
//!
//! The world does not go back with the history. So the model is told of the writes that the removed
//! messages held, or it would ask for them again.

use std::collections::HashMap;

use serde_json::json;

use super::{
    Entry, History, InboxItem, InboxKind,
    entry::{CALL_NOTICE_SOURCES, REWIND_SOURCE},
};
use crate::{
    error::{Error, ErrorKind},
    message::{Block, CallStatus, Message, Notice, Role, ToolCall, ToolResult},
    util::clip,
};

/// The most of a write's input, and of its output, that is repeated to the model.
const MAX_QUOTED_BYTES: usize = 2000;
/// How many of the latest writes are repeated to the model. The earlier ones are only counted.
const MAX_QUOTED_CALLS: usize = 50;
const NO_RESULT: &str = "The call had started, and had no result yet. It may have taken effect.";

impl History {
    /// The entry that keeps only the first `kept` messages.
    pub(crate) fn rewinding(&self, kept: usize) -> Result<Entry, Error> {
        let task = self.task_at(kept)?;
        Ok(Entry::Rewound { kept, task, item: self.reminder(kept) })
    }

    /// The entries that begin a copy of this history, as of its last whole turn.
    pub(crate) fn forking(&self) -> Vec<Entry> {
        self.copy(self.whole_turns, self.task.to_string(), None)
    }

    /// The entries that begin a copy of the first `kept` messages.
    pub(crate) fn forking_at(&self, kept: usize) -> Result<Vec<Entry>, Error> {
        let task = self.task_at(kept)?;
        Ok(self.copy(kept, task, self.reminder(kept)))
    }

    /// The copy also gets the reminders of earlier rewinds that no request has carried yet. They go
    /// first, so that a crash cannot leave the messages without them.
    fn copy(&self, kept: usize, task: String, reminder: Option<InboxItem>) -> Vec<Entry> {
        let earlier = self.inbox.values().filter(|item| {
            item.kind == InboxKind::Quiet && item.source.as_deref() == Some(REWIND_SOURCE)
        });
        let mut entries: Vec<Entry> = earlier.cloned().chain(reminder).map(Entry::Queued).collect();
        let hand_off = self.summarised_hand_off.clone().filter(|_| kept > 0);
        entries.push(Entry::Forked { messages: self.messages[..kept].to_vec(), task, hand_off });
        entries
    }

    /// The writes and background calls that started after the first `kept` messages, in call order.
    pub(crate) fn writes_after(&self, kept: usize) -> Vec<(ToolCall, ToolResult)> {
        let removed = self.messages.get(kept..).unwrap_or_default();
        let results: HashMap<&String, &ToolResult> =
            removed.iter().flat_map(Message::results).map(|result| (&result.id, result)).collect();
        let mut writes = Vec::new();
        for call in removed.iter().flat_map(Message::calls) {
            if self.writes.contains(&call.id)
                && let Some(&result) = results.get(&call.id)
            {
                writes.push((call.clone(), result.clone()));
            }
        }
        if let Some(round) = &self.round {
            let blocks = round.reply.iter().flatten().chain(round.draft.values());
            for call in blocks.filter_map(Block::as_call) {
                if round.started.contains(&call.id) {
                    let unknown =
                        ToolResult::new(&call.id, CallStatus::MayHaveTakenEffect, NO_RESULT);
                    let result = round.results.get(&call.id).cloned().unwrap_or(unknown);
                    writes.push((call.clone(), result));
                }
            }
        }
        writes.retain(|(_, result)| {
            !matches!(result.status, CallStatus::NotRun | CallStatus::Denied)
        });
        writes
    }

    /// Applies [`Entry::Rewound`].
    pub(super) fn rewind(&mut self, kept: usize, task: String) -> Result<(), &'static str> {
        let messages = self.messages.get(..kept).ok_or("keeps more messages than there are")?;
        if kept == 0 {
            self.summarised = false;
            self.summarised_hand_off = None;
        }
        self.replace_messages(messages.to_vec(), false);
        self.round = None;
        self.task = task.into();
        // Prompts and the runtime's notes belong to what was removed. Notices are still due.
        self.inbox.retain(|_, item| item.source.is_some());
        Ok(())
    }

    /// Checks that the history can end after `kept` messages, and returns its task at that point.
    fn task_at(&self, kept: usize) -> Result<String, Error> {
        let refuse = |why: String| Err(Error::new(ErrorKind::InvalidRequest, why));
        let Some(messages) = self.messages.get(..kept) else {
            return refuse(format!(
                "cannot keep {kept} messages: there are {}",
                self.messages.len()
            ));
        };
        if let Some(call) = messages.last().and_then(|last| last.calls().next()) {
            return refuse(format!(
                "keeping {kept} messages would part call {} from its result: keep one more or one \
                 fewer",
                call.id
            ));
        }
        if !Block::unanswered(messages.iter().flat_map(Message::blocks)).is_empty() {
            return refuse(format!(
                "keeping {kept} messages would part a call that the provider runs from its result"
            ));
        }
        Ok(latest_prompt(messages))
    }

    /// What the model must still know of the calls after the first `kept` messages: their writes, and
    /// what earlier notices there said of calls.
    fn reminder(&self, kept: usize) -> Option<InboxItem> {
        let from_user = self.messages[kept..].iter().filter(|it| it.role() == Role::User);
        let is_about_calls =
            |block: &&Block| CALL_NOTICE_SOURCES.iter().any(|it| Notice::is_block_from(block, it));
        let mut blocks: Vec<Block> =
            from_user.flat_map(Message::blocks).filter(is_about_calls).cloned().collect();

        let describe = |(call, result): &(ToolCall, ToolResult)| {
            json!({
                "id": call.id,
                "tool": call.name,
                "input": clip(call.input.as_str(), MAX_QUOTED_BYTES),
                "status": result.status,
                "output": clip(&result.text(), MAX_QUOTED_BYTES),
            })
        };
        let writes = self.writes_after(kept);
        let unlisted = writes.len().saturating_sub(MAX_QUOTED_CALLS);
        let calls: Vec<_> = writes[unlisted..].iter().map(describe).collect();
        if !calls.is_empty() {
            let event =
                "Later messages were removed. These calls in them had run, and were not undone.";
            let mut payload = json!({"event": event, "calls": calls});
            if unlisted > 0 {
                payload["earlier_calls_not_listed"] = unlisted.into();
            }
            blocks.push(Notice::new(REWIND_SOURCE, payload).to_block());
        }
        let source = Some(REWIND_SOURCE.to_owned());
        (!blocks.is_empty()).then_some(InboxItem { kind: InboxKind::Quiet, source, blocks })
    }
}

/// The text of the last message in which the user spoke.
pub(super) fn latest_prompt(messages: &[Message]) -> String {
    let words = messages.iter().rev().map(Message::user_blocks).find(|words| !words.is_empty());
    Block::join_text(&words.unwrap_or_default())
}
