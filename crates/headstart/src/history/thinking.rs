//! Taking reasoning out of messages. A provider signs it together with what went before, and
//! rejects every later request once that has changed.

use super::{Entry, History};
use crate::message::{Block, Message};

impl History {
    /// The entry that drops the reasoning, if there is any to drop.
    pub(crate) fn dropping_thinking(&self) -> Option<Entry> {
        self.messages.iter().any(can_drop).then_some(Entry::ThinkingDropped {})
    }
}

pub(super) fn drop_thinking(messages: &mut [Message]) {
    for message in messages.iter_mut().filter(|message| can_drop(message)) {
        *message = without_thinking(message);
    }
}

pub(super) fn without_thinking(message: &Message) -> Message {
    Message::new(message.role(), message.blocks().iter().filter(|it| !is_thinking(it)).cloned())
}

pub(super) fn is_thinking(block: &Block) -> bool {
    matches!(block, Block::Thinking(_))
}

/// No message is left empty. Reasoning that ends a message is never sent anyway.
fn can_drop(message: &Message) -> bool {
    message.blocks().iter().any(is_thinking) && !message.blocks().iter().all(is_thinking)
}
