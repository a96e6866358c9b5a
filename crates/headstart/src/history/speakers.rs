//! Keeps track of the run that each of the assistant's messages is part of, as messages come and go.

use std::sync::Arc;

use super::History;
use crate::{event::RunId, message::Message};

#[derive(Clone, Copy, Debug)]
pub(super) struct Speaker {
    pub(super) run: RunId,
    /// See [`Said::is_early`](super::Said::is_early).
    pub(super) is_early: bool,
}

impl History {
    pub(super) fn push_from(&mut self, speaker: Option<Speaker>, message: Message) {
        if let Some(speaker) = speaker.filter(|_| !message.blocks().is_empty()) {
            self.speakers.insert(self.messages.len(), speaker);
        }
        self.push(message);
    }

    /// Follows the messages to their new indices, once they are there. One that is gone has none.
    pub(super) fn renumber_speakers(&mut self, new_index: impl Fn(usize) -> Option<usize>) {
        let speakers = std::mem::take(&mut self.speakers).into_iter();
        let moved = speakers.filter_map(|(index, speaker)| Some((new_index(index)?, speaker)));
        self.speakers = moved.filter(|(index, _)| *index < self.messages.len()).collect();
    }

    pub(super) fn drop_empty_messages(&mut self) {
        let is_empty = |message: &Message| message.blocks().is_empty();
        let gone: Vec<usize> =
            (0..self.messages.len()).filter(|index| is_empty(&self.messages[*index])).collect();
        Arc::make_mut(&mut self.messages).retain(|message| !is_empty(message));
        self.renumber_speakers(|index| Some(index - gone.binary_search(&index).err()?));
        self.whole_turns -= gone.partition_point(|index| *index < self.whole_turns);
    }
}
