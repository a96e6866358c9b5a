//! Keeps a text that a filter has refused from blocking the prompts after it.
//!
//! The text stays until something new is asked, so that the same request can still be put to another
//! model.

use std::sync::Arc;

use super::{Entry, History, InboxItem, InboxKind, note, rewind::latest_prompt, writes};
use crate::message::{Author, Block, Message, Role};

impl History {
    /// The entry which says that the latest request was refused for what it said.
    pub(crate) fn refusing(&self) -> Vec<Entry> {
        let note = note("What stood here was refused by the provider, and has been left out.");
        Vec::from_iter(self.unanswered.then_some(Entry::Refused { note }))
    }

    /// The task once the inbox has been delivered. A notice that follows a refused prompt goes back
    /// to the task before it, or a summary or a review would repeat the refused words.
    pub(crate) fn next_task(&self) -> Arc<str> {
        let has = |kind| self.inbox.values().any(|item| item.kind == kind);
        if self.refused.is_none() || has(InboxKind::Prompt) || !has(InboxKind::Waking) {
            return self.task.clone();
        }
        let last_reply =
            self.messages.iter().rposition(|it| it.role() == Role::Assistant && !it.is_said());
        let answered = &self.messages[..last_reply.unwrap_or(0)];
        latest_prompt(self.archive.messages.iter().chain(answered)).into()
    }

    /// If the latest request was refused and these items ask something new, puts the note in the place
    /// of all that has come since the last reply. The model still reads how each call ended, and a
    /// screen still shows what the user typed and heard.
    pub(super) fn withhold_refused(&mut self, items: &[InboxItem]) {
        let Some(note) = self.refused.take_if(|_| items.iter().any(InboxItem::needs_answer)) else {
            return;
        };
        let mut messages = self.messages.to_vec();
        for (index, message) in messages.iter_mut().enumerate().skip(self.summarised.into()).rev() {
            if message.role() == Role::User {
                let mut blocks: Vec<Block> =
                    message.blocks().iter().map(|it| hide(it, &note)).collect();
                blocks.dedup();
                *message = Message::new(Role::User, blocks);
            } else if !message.is_said() {
                break;
            } else if let Some(spoken @ Author::Refused(_)) = message.blocks()[0].added_by() {
                *message =
                    Message::new(Role::Assistant, [note.clone().with_author(spoken.clone())]);
                // A late barge-in must not cut the note.
                self.speakers.remove(&index);
            }
        }
        self.replace_messages(messages, self.paused);
    }
}

fn hide(block: &Block, note: &Block) -> Block {
    let words_of_note = note.as_text().unwrap_or_default();
    let in_place_of = |words: &str| note.clone().with_author(Author::Refused(words.into()));
    match (block, block.added_by()) {
        (Block::Result(result), _) => {
            Block::Result(result.clone().with_content(vec![Block::text(words_of_note)]))
        }
        (Block::Text(typed), None) => in_place_of(&typed.text),
        (_, Some(Author::Rewritten(words))) => in_place_of(words),
        (_, Some(Author::Runtime | Author::Refused(_))) => block.clone(),
        (_, Some(Author::Notice)) => {
            writes::replace_outputs(block, words_of_note).unwrap_or_else(|| note.clone())
        }
        _ => note.clone(),
    }
}
