//! Keeps a text that a filter has refused from blocking the prompts after it.
//!
//! The text stays until something new is asked, so that the same request can still be put to another
//! model.

use super::{Entry, History, InboxItem, inbox::REWIND_SOURCE, note};
use crate::message::{Author, Block, Message, Notice, Role};

impl History {
    /// The entry which says that the latest request was refused for what it said.
    pub(crate) fn refusing(&self) -> Vec<Entry> {
        let note = note("What stood here was refused by the provider, and has been left out.");
        Vec::from_iter(self.unanswered.then_some(Entry::Refused { note }))
    }

    /// If the latest request was refused and these items ask something new, puts the note in the place
    /// of all that has come since the last reply. Results keep their status.
    pub(super) fn withhold_refused(&mut self, items: &[InboxItem]) {
        let Some(note) = self.refused.take_if(|_| items.iter().any(InboxItem::needs_answer)) else {
            return;
        };
        let mut messages = self.messages.to_vec();
        let since_reply = messages.iter_mut().skip(self.summarised.into()).rev();
        for message in since_reply.take_while(|message| message.role() == Role::User) {
            let mut blocks: Vec<Block> =
                message.blocks().iter().map(|it| hide(it, &note)).collect();
            blocks.dedup();
            *message = Message::new(Role::User, blocks);
        }
        self.replace_messages(messages, self.paused);
    }
}

fn hide(block: &Block, note: &Block) -> Block {
    // The model must not forget a write that a rewind has removed.
    let is_reminder = || {
        let notice = block.as_text().and_then(Notice::parse);
        notice.is_some_and(|notice| notice.source() == REWIND_SOURCE)
    };
    match (block, block.added_by()) {
        (Block::Result(result), _) => {
            let text = Block::text(note.as_text().unwrap_or_default());
            Block::Result(result.clone().with_content(vec![text]))
        }
        (_, Some(Author::Runtime)) => block.clone(),
        (_, Some(Author::Notice)) if is_reminder() => block.clone(),
        _ => note.clone(),
    }
}
