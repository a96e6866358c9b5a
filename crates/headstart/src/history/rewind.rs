//! Going back to an earlier message, in place or in a copy.
//!
//! The world does not go back with the history. So the model is told of the writes that the removed
//! messages held, or it would ask for them again.

use std::{borrow::Cow, collections::HashSet};

use super::{
    Entry, History, InboxItem, StoredOptions,
    archive::Archive,
    said::HeldWords,
    writes::{Writes, approved_call_in, has_run, writes_of},
};
use crate::{
    error::{Error, ErrorKind},
    message::{Author, Block, CallStatus, Message, ToolCall, ToolResult},
};

const NO_RESULT: &str = "The call had started, and had no result yet. It may have taken effect.";

impl History {
    /// The entry that keeps only the first `kept` messages.
    pub(crate) fn rewinding(&self, kept: usize) -> Result<Entry, Error> {
        let task = self.task_at(kept)?;
        let reminders = self.inbox.iter().filter(|(_, item)| item.is_reminder());
        let replaces = reminders.map(|(seq, _)| *seq).collect();
        Ok(Entry::Rewound { kept, task, item: self.reminder(kept), replaces })
    }

    /// The entries that begin a copy of this history, as of its last whole turn.
    pub(crate) fn forking(&self) -> Vec<Entry> {
        self.copy(self.whole_turns, self.task.to_string())
    }

    /// The entries that begin a copy of the first `kept` messages.
    pub(crate) fn forking_at(&self, kept: usize) -> Result<Vec<Entry>, Error> {
        Ok(self.copy(kept, self.task_at(kept)?))
    }

    /// The notices and the stored values go first, so that a crash cannot leave the messages without
    /// them.
    fn copy(&self, kept: usize, task: String) -> Vec<Entry> {
        let (hand_off, archive) = match kept {
            0 => (None, Archive::default()),
            _ => (self.summarised_hand_off.clone(), self.archive.clone()),
        };
        let messages = self.messages[..kept].to_vec();
        let forked = Entry::Forked { messages, task, hand_off, archive };
        let notices = self.reminder(kept).into_iter().chain(self.postponed_for_copy());
        let mut entries = Vec::from_iter(notices.map(Entry::Queued));
        entries.extend(self.values.copying(self.call_stays(kept)));
        entries.push(forked);
        if self.options != StoredOptions::default() {
            entries.push(Entry::Options(self.options.clone()));
        }
        if kept == self.messages.len() {
            entries.extend(self.refused.clone().map(|note| Entry::Refused { note }));
        }
        entries
    }

    /// The writes and background calls that started after the first `kept` messages, in call order.
    pub(crate) fn writes_after(&self, kept: usize) -> Vec<(ToolCall, ToolResult)> {
        let removed = self.removed(kept);
        let mut writes = Vec::new();
        for (at, message) in removed.iter().enumerate() {
            writes.extend(message.blocks().iter().filter_map(approved_call_in));
            let settled = writes_of(message, removed.get(at + 1), &self.writes);
            writes.extend(settled.map(|(call, result)| (call.clone(), result.clone())));
        }
        writes.extend(self.writes_of_open_round());
        writes
    }

    /// Applies [`Entry::Rewound`]. The latest run's options stay, to protect a run that regenerates.
    pub(super) fn rewind(&mut self, kept: usize, task: String) -> Result<(), &'static str> {
        let messages = self.messages.get(..kept).ok_or("keeps more messages than there are")?;
        let messages = messages.to_vec();
        let stays = self.call_stays(kept);
        self.postponed.retain(|call| stays(&call.id));
        self.values.retain(stays);
        if kept == 0 {
            self.summarised = false;
            self.summarised_hand_off = None;
            self.archive = Archive::default();
        }
        self.replace_messages(messages, false);
        self.renumber_speakers(Some);
        self.held = HeldWords::default();
        if let Some(round) = self.round.take() {
            self.abandoned_call_ids.extend(round.calls().map(|call| call.id.clone()));
        }
        self.task = task.into();
        self.refused = None;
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
        let summarised = self.archive.messages.iter().filter(|_| kept > 0);
        Ok(latest_prompt(summarised.chain(messages)))
    }

    /// The messages after the first `kept`. Those that a summary has replaced go with the summary.
    fn removed(&self, kept: usize) -> Cow<'_, [Message]> {
        match kept {
            0 => [&self.archive.messages[..], &self.messages[..]].concat().into(),
            _ => self.messages.get(kept..).unwrap_or_default().into(),
        }
    }

    /// Tells from a call's id whether it is still part of the history after the first `kept` messages.
    /// One that a summary has replaced stays for as long as the summary does.
    fn call_stays(&self, kept: usize) -> impl Fn(&str) -> bool + use<> {
        let settled = self.messages.iter().skip(kept).flat_map(Message::calls);
        let open = self.round.iter().flat_map(|round| round.calls());
        let removed: HashSet<String> = settled.chain(open).map(|call| call.id.clone()).collect();
        move |id| kept > 0 && !removed.contains(id)
    }

    fn writes_of_open_round(&self) -> Vec<(ToolCall, ToolResult)> {
        let Some(round) = &self.round else { return Vec::new() };
        let with_result = |call: &ToolCall| {
            let unknown = || ToolResult::new(&call.id, CallStatus::MayHaveTakenEffect, NO_RESULT);
            (call.clone(), round.results.get(&call.id).cloned().unwrap_or_else(unknown))
        };
        let started = round.calls().filter(|call| round.started.contains(&call.id));
        started.map(with_result).filter(|(_, result)| has_run(result.status)).collect()
    }

    /// One notice of all the writes that the first `kept` messages do not tell of. It takes in the
    /// reminders of earlier rewinds, so that they do not pile up.
    fn reminder(&self, kept: usize) -> Option<InboxItem> {
        let mut writes = match kept {
            0 => self.archive.omitted_writes.clone(),
            _ => Writes::default(),
        };
        writes.add_from(&self.removed(kept), &self.writes);
        for waiting in self.inbox.values().filter(|item| item.is_reminder()) {
            writes.add_notices(&waiting.blocks);
        }
        for (call, result) in self.writes_of_open_round() {
            writes.add_call(&call, &result);
        }
        writes.into_reminder()
    }
}

/// The text of the last message in which the user spoke, and was not refused.
pub(super) fn latest_prompt<'a>(messages: impl DoubleEndedIterator<Item = &'a Message>) -> String {
    let is_refused = |block: &Block| matches!(block.added_by(), Some(Author::Refused(_)));
    let accepted = messages.rev().filter(|message| !message.blocks().iter().any(is_refused));
    let words = accepted.map(Message::user_blocks).find(|words| !words.is_empty());
    Block::join_text(&words.unwrap_or_default())
}
