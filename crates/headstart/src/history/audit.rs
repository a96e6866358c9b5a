//! Refuses a stored entry that would part a call from its one result. The runtime writes none, but
//! a journal can be edited, and a provider would reject every request made from it.

use std::collections::HashSet;

use super::{Entry, History};
use crate::message::{Block, Message, Role};

impl History {
    /// An error says why the entry cannot follow those before it.
    pub(super) fn audit(&self, entry: &Entry) -> Result<(), &'static str> {
        let is_sound = match entry {
            Entry::Forked { messages, .. } => is_paired(messages),
            Entry::Queued(item)
            | Entry::Released { item, .. }
            | Entry::TaskEnded { item, .. }
            | Entry::Concluded { item, .. } => is_plain(&item.blocks),
            Entry::Rewound { kept, item, .. } => {
                let first_removed = self.messages.get(*kept);
                item.iter().all(|item| is_plain(&item.blocks))
                    && first_removed.is_none_or(|removed| removed.results().next().is_none())
            }
            Entry::Drafted { index, block } => {
                let is_repeated = block.as_call().is_some_and(|call| {
                    let drafted = self.round.as_ref().and_then(|it| it.drafted_calls.get(&call.id));
                    drafted.is_some_and(|other| other != index)
                });
                !is_repeated && self.is_reply(std::slice::from_ref(block))
            }
            Entry::Refused { note } | Entry::Said { note: Some(note), .. } => {
                is_plain(std::slice::from_ref(note))
            }
            Entry::Replied { blocks, .. } => self.is_reply(blocks),
            Entry::Compacted { dropped, summary, .. } => {
                let first_kept = self.messages.get(*dropped);
                is_plain(summary) && first_kept.is_none_or(|kept| kept.results().next().is_none())
            }
            _ => true,
        };
        if is_sound { Ok(()) } else { Err("breaks the pairing of calls and results") }
    }

    /// Whether the blocks hold no result, and no call whose id is in use.
    fn is_reply(&self, blocks: &[Block]) -> bool {
        let mut ids = HashSet::new();
        blocks.iter().all(|block| match block {
            Block::Call(call) => !self.call_ids.contains(&call.id) && ids.insert(&call.id),
            block => !matches!(block, Block::Result(_)),
        })
    }
}

fn is_plain(blocks: &[Block]) -> bool {
    !blocks.iter().any(|block| matches!(block, Block::Call(_) | Block::Result(_)))
}

fn is_paired(messages: &[Message]) -> bool {
    let mut asked: Vec<&String> = Vec::new();
    for message in messages {
        let answers = message.results().map(|result| &result.id).eq(asked.iter().copied());
        let was_asked = !asked.is_empty();
        asked = message.calls().map(|call| &call.id).collect();
        let fits_role = if message.role() == Role::User { asked.is_empty() } else { !was_asked };
        if !(answers && fits_role) {
            return false;
        }
    }
    asked.is_empty()
}
