//! Words that the application says in the assistant's voice.
//!
//! They are a message of their own, between two rounds. Inside a reply they would change what the
//! provider has signed, and after it they would part its calls from their results.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Entry, History, note, speakers::Speaker};
use crate::{
    event::RunId,
    message::{Author, Block, Message, Role},
};

/// Tells the model to go on after words that the user has heard.
pub(crate) const GO_ON: &str = "The user has heard that. Unless they say something new, go on \
                                from there, and do not repeat it.";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Said {
    /// The run that the words are part of, for a barge-in.
    pub(crate) run: RunId,
    pub(crate) text: String,
    /// Whether the words were said before those of the reply that they follow in the history.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_early: bool,
    /// Whether the words are the model's, from a reply that then ended in a refusal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_refused: bool,
}

impl Said {
    pub(crate) fn new(run: RunId, text: impl Into<String>) -> Self {
        Self { run, text: text.into(), is_early: false, is_refused: false }
    }

    fn to_message(&self) -> Message {
        let author = match self.is_refused {
            true => Author::Refused(self.text.as_str().into()),
            false => Author::Application,
        };
        Message::new(Role::Assistant, [Block::text(&self.text).with_author(author)])
    }
}

/// What has been said while the history could take no message, as during a suspended round.
#[derive(Clone, Debug, Default)]
pub(super) struct HeldWords {
    pub(super) words: Vec<Said>,
    note: Option<Block>,
}

impl History {
    /// The entry that adds `words`, and leaves the model to answer whatever it had yet to.
    pub(crate) fn saying(&self, words: Vec<Said>) -> Option<Entry> {
        let text = if self.messages.is_empty() { "The conversation begins." } else { GO_ON };
        (!words.is_empty()).then(|| Entry::Said { words, note: Some(note(text)) })
    }

    /// The entry that adds `words` as the answer.
    pub(crate) fn answering(&self, words: Vec<Said>) -> Option<Entry> {
        // Words that are held follow results, which the model has yet to answer.
        if self.holds_words() {
            return self.saying(words);
        }
        (!words.is_empty()).then_some(Entry::Said { words, note: None })
    }

    fn holds_words(&self) -> bool {
        self.round.is_some() || self.is_mid_turn()
    }

    /// Applies [`Entry::Said`].
    pub(super) fn say(&mut self, words: Vec<Said>, note: Option<Block>) {
        self.held.words.extend(words);
        self.held.note = note.or(self.held.note.take());
        self.release_held_words();
    }

    /// Adds the held words to the messages, if those can take them.
    pub(super) fn release_held_words(&mut self) {
        if self.held.words.is_empty() || self.holds_words() {
            return;
        }
        let HeldWords { words, note } = std::mem::take(&mut self.held);
        // Providers want the user's side to speak first, and last in a request.
        let (before, after) = match self.messages.is_empty() {
            true => (note, None),
            false => (None, note.filter(|_| self.unanswered)),
        };
        self.push(Message::new(Role::User, before));
        for said in words {
            let speaker = Speaker { run: said.run, is_early: said.is_early };
            self.push_from(Some(speaker), said.to_message());
        }
        self.push(Message::new(Role::User, after));
    }

    pub(crate) fn held_words(&self) -> usize {
        self.held.words.len()
    }

    pub(super) fn held_messages(&self) -> impl Iterator<Item = Message> {
        self.held.words.iter().map(Said::to_message)
    }

    /// The messages, less any words that were said at their end, and the notes after those.
    pub(crate) fn before_said_words(&self) -> &[Message] {
        let mut messages = &self.messages[..];
        loop {
            messages = match messages {
                [earlier @ .., said] if said.is_said() => earlier,
                [earlier @ .., said, note] if said.is_said() && is_note(note) => earlier,
                _ => return messages,
            };
        }
    }
}

/// The messages, less all words that were said, and the notes after those.
pub(crate) fn without_said_words(messages: &Arc<Vec<Message>>) -> Arc<Vec<Message>> {
    if !messages.iter().any(Message::is_said) {
        return messages.clone();
    }
    let mut kept = Vec::with_capacity(messages.len());
    let mut follows_words = false;
    for message in messages.iter() {
        let is_left_out = message.is_said() || (follows_words && is_note(message));
        if !is_left_out {
            kept.push(message.clone());
        }
        follows_words = message.is_said();
    }
    Arc::new(kept)
}

fn is_note(message: &Message) -> bool {
    matches!(message.blocks(), [only] if only.added_by() == Some(&Author::Runtime))
}
