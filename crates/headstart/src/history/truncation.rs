//! Cutting the last answer to the part that reached the user.

use std::sync::Arc;

use super::{Entry, History, drop_rejected_blocks};
use crate::{
    error::{Error, ErrorKind},
    message::{Block, Message, Role},
    util::clip,
};

impl History {
    /// The entry that cuts the last answer's text to `delivered`, unless that is all of it.
    ///
    /// An answer can span several replies, with calls in between. `delivered` may begin with any of
    /// them, and the replies before that one stay whole.
    pub(crate) fn truncating(&self, delivered: &str) -> Result<Option<Entry>, Error> {
        let replies = self.last_answer();
        for (at, (from, _)) in replies.iter().enumerate() {
            let text: String = replies[at..].iter().map(|(_, text)| text.as_str()).collect();
            if let Some(bytes) = prefix_length(&text, delivered) {
                let is_whole = text[bytes..].trim().is_empty();
                return Ok((!is_whole).then_some(Entry::Truncated { from: *from, bytes }));
            }
        }
        if delivered.trim().is_empty() {
            return Ok(None);
        }
        let message = format!("the last answer does not begin with {:?}", clip(delivered, 200));
        Err(Error::new(ErrorKind::InvalidRequest, message))
    }

    /// Applies [`Entry::Truncated`].
    pub(super) fn truncate(&mut self, from: usize, bytes: usize) -> Result<(), &'static str> {
        if from > self.messages.len() {
            return Err("names messages that are not there");
        }
        let mut cut = Cut { bytes_left: bytes, is_past: false };
        let messages = Arc::make_mut(&mut self.messages);
        let mut lost_last_message = false;
        for message in messages.split_off(from) {
            let message = match message.role() {
                Role::Assistant => Message::new(Role::Assistant, cut.apply(message.blocks())?),
                _ => message,
            };
            lost_last_message = message.blocks().is_empty();
            if !lost_last_message {
                messages.push(message);
            }
        }
        if lost_last_message {
            self.paused = false;
            self.unanswered = messages.last().is_some_and(|last| last.role() == Role::User);
        }
        self.whole_turns = self.whole_turns.min(messages.len());
        if let Some(reply) = self.round.as_mut().and_then(|round| round.reply.as_mut()) {
            *reply = cut.apply(reply)?;
        }
        Ok(())
    }

    /// The index and the text of each reply of the last answer, a suspended one included. The
    /// answer reaches back to the user's last words, or to the end of an earlier answer.
    fn last_answer(&self) -> Vec<(usize, String)> {
        let mut replies = Vec::new();
        let waiting = self.round.as_ref().and_then(|round| round.reply.as_ref());
        if let Some(reply) = waiting {
            replies.push((self.messages.len(), reply.iter().filter_map(Block::as_text).collect()));
        }
        for (index, message) in self.messages.iter().enumerate().rev() {
            if message.role() == Role::User {
                if message.user_blocks().is_empty() {
                    continue;
                }
                break;
            }
            let is_last = waiting.is_none() && index + 1 == self.messages.len();
            if !is_last && ends_an_answer(message) {
                break;
            }
            replies.push((index, message.text()));
        }
        replies.reverse();
        replies
    }
}

/// Whether a reply leaves nothing for the application or the provider to do.
fn ends_an_answer(reply: &Message) -> bool {
    reply.calls().next().is_none() && Block::unanswered(reply.blocks()).is_empty()
}

/// How many bytes of `text` spell `prefix`, if it begins so. White space is not compared, since
/// speech and screens both change it.
fn prefix_length(text: &str, prefix: &str) -> Option<usize> {
    let mut written = text.char_indices().filter(|(_, letter)| !letter.is_whitespace());
    let mut length = 0;
    for wanted in prefix.chars().filter(|letter| !letter.is_whitespace()) {
        let (at, letter) = written.next().filter(|(_, letter)| *letter == wanted)?;
        length = at + letter.len_utf8();
    }
    Some(length)
}

/// Keeps so many bytes of the text of the replies that it is applied to, one after another.
struct Cut {
    bytes_left: usize,
    /// Whether any text has been removed yet.
    is_past: bool,
}

impl Cut {
    fn apply(&mut self, reply: &[Block]) -> Result<Vec<Block>, &'static str> {
        let mut kept = Vec::new();
        for block in reply {
            match block {
                Block::Text(text) if text.text.len() > self.bytes_left => {
                    let start =
                        text.text.get(..self.bytes_left).ok_or("cuts a character in two")?;
                    // The provider's data, such as citations, was about the whole text.
                    kept.push(Block::text(start));
                    self.bytes_left = 0;
                    self.is_past = true;
                }
                Block::Text(text) => {
                    self.bytes_left -= text.text.len();
                    kept.push(block.clone());
                }
                // Reasoning is signed together with the text before it.
                Block::Thinking(_) if self.is_past => {}
                block => kept.push(block.clone()),
            }
        }
        Ok(drop_rejected_blocks(kept, true))
    }
}
