//! Cutting the assistant's words to the part that reached the user.

use std::{collections::BTreeMap, sync::Arc};

use super::{History, drop_rejected_blocks};
use crate::message::{Author, Block, Message, Role};

const NOT_THERE: &str = "names messages that are not there";
const HALF_A_CHARACTER: &str = "cuts a character in two";

impl History {
    /// Applies [`Entry::Heard`](super::Entry::Heard).
    pub(super) fn cut(&mut self, kept: &BTreeMap<usize, usize>) -> Result<(), &'static str> {
        let open_reply = self.messages.len();
        if kept.keys().any(|place| *place > open_reply + self.held.words.len()) {
            return Err(NOT_THERE);
        }
        let first = kept.keys().next().copied().unwrap_or(open_reply);
        let mut has_cut = false;
        let messages = Arc::make_mut(&mut self.messages);
        for (place, message) in messages.iter_mut().enumerate().skip(first) {
            if message.role() == Role::Assistant {
                let blocks = cut_reply(message.blocks(), kept.get(&place), &mut has_cut)?;
                *message = Message::new(Role::Assistant, blocks);
            }
        }
        if let Some(reply) = self.round.as_mut().and_then(|round| round.reply.as_mut()) {
            *reply = cut_reply(reply, kept.get(&open_reply), &mut has_cut)?;
        }
        for (place, said) in (open_reply + 1..).zip(&mut self.held.words) {
            if let Some(bytes) = kept.get(&place) {
                said.text = said.text.get(..*bytes).ok_or(HALF_A_CHARACTER)?.to_owned();
            }
        }
        self.held.words.retain(|said| !said.text.trim().is_empty());

        let loses_last = self.messages.last().is_some_and(|last| last.blocks().is_empty());
        self.drop_empty_messages();
        if loses_last {
            self.paused = false;
            self.unanswered = self.messages.last().is_some_and(|last| last.role() == Role::User);
        }
        self.release_held_words();
        Ok(())
    }

    /// Applies [`Entry::Truncated`](super::Entry::Truncated).
    pub(super) fn truncate(&mut self, from: usize, mut bytes: usize) -> Result<(), &'static str> {
        let mut kept = BTreeMap::new();
        for (place, message) in (from..).zip(self.messages.get(from..).ok_or(NOT_THERE)?) {
            if message.role() == Role::Assistant {
                kept.insert(place, bytes);
                bytes = bytes.saturating_sub(message.text().len());
            }
        }
        kept.insert(self.messages.len(), bytes);
        self.cut(&kept)
    }
}

/// A reply with at most so many bytes of text. `has_cut` says whether any text before this point has
/// been removed.
fn cut_reply(
    reply: &[Block],
    bytes: Option<&usize>,
    has_cut: &mut bool,
) -> Result<Vec<Block>, &'static str> {
    let mut bytes_left = bytes.copied().unwrap_or(usize::MAX);
    let mut kept = Vec::new();
    for block in reply {
        match block {
            Block::Text(text) if text.text.len() > bytes_left => {
                let mut start = text.clone();
                start.text = text.text.get(..bytes_left).ok_or(HALF_A_CHARACTER)?.to_owned();
                // The provider's data, such as citations, was about the whole text.
                start.vendor = None;
                kept.push(match block.added_by() {
                    Some(Author::Refused(_)) => {
                        let words = Author::Refused(start.text.as_str().into());
                        Block::Text(start).with_author(words)
                    }
                    _ => Block::Text(start),
                });
                (bytes_left, *has_cut) = (0, true);
            }
            Block::Text(text) => {
                bytes_left -= text.text.len();
                kept.push(block.clone());
            }
            // Reasoning is signed together with the text before it.
            Block::Thinking(_) if *has_cut => {}
            block => kept.push(block.clone()),
        }
    }
    Ok(drop_rejected_blocks(kept, true))
}
