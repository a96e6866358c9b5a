//! Closes what a process left open when it died. Nothing is ever started again.

use std::collections::HashSet;

use super::{Entry, History, InboxItem, InboxKind, drop_rejected_blocks, round::OpenRound};
use crate::message::{Block, CallStatus, ToolResult};

const STARTED: &str = "The process ended while this call was running. It may have taken effect: \
                       check before you repeat it.";
const NOT_STARTED: &str = "Not run: the process ended first. The call changed nothing.";
const LOST: &str = "This task was lost when the process ended. It may have taken effect.";

impl History {
    /// The entries that make a loaded history whole.
    pub(super) fn recovery(&self) -> Vec<Entry> {
        let mut entries = self.round.as_ref().map(|round| self.close(round)).unwrap_or_default();
        for (id, tool) in &self.tasks {
            let lost = ToolResult::new(id, CallStatus::MayHaveTakenEffect, LOST);
            let item = match self.approved_call(id) {
                Some(call) => InboxItem::decided_call(InboxKind::Quiet, call, &lost),
                None => InboxItem::task_result(InboxKind::Quiet, tool, &lost),
            };
            entries.push(Entry::TaskEnded { id: id.clone(), item });
        }
        for (&seq, item) in self.inbox.iter().filter(|(_, item)| item.kind == InboxKind::Held) {
            entries.push(Entry::Released {
                seq,
                item: InboxItem { kind: InboxKind::Waking, ..item.clone() },
            });
        }
        entries.extend(self.lingering.then_some(Entry::Heartbeat { lingering: false }));
        entries
    }

    fn close(&self, round: &OpenRound) -> Vec<Entry> {
        if round.reply.is_none() && round.started.is_empty() {
            return vec![Entry::Voided {}];
        }
        let mut entries = Vec::new();
        let blocks = round.reply.clone().unwrap_or_else(|| {
            let blocks = drop_rejected_blocks(round.draft.values().cloned().collect(), false);
            entries.push(Entry::Replied {
                blocks: blocks.clone(),
                paused: false,
                tokens: self.tokens,
                run: None,
            });
            blocks
        });
        // A round that still waits for an approval stays open, and so do the calls behind it,
        // unless a decision had set them going: a read's result is lost then, and a later write may
        // have run.
        let suspended = !round.deferred.is_empty();
        let deferred: HashSet<&String> = round.deferred.iter().map(|call| &call.id).collect();
        for call in blocks.iter().filter_map(Block::as_call) {
            let (status, text) = match &call.id {
                id if round.results.contains_key(id) || deferred.contains(id) => continue,
                id if round.started.contains(id) => (CallStatus::MayHaveTakenEffect, STARTED),
                _ if suspended && !round.resumed => continue,
                _ => (CallStatus::NotRun, NOT_STARTED),
            };
            entries.push(Entry::Finished(ToolResult::new(&call.id, status, text)));
        }
        entries.extend((!suspended).then_some(Entry::Settled {}));
        entries
    }
}
