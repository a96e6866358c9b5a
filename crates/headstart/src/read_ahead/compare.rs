//! Tells whether a guessed request is the real one.

use super::key::Key;
use crate::{
    message::{Block, Message, ToolCall, Vendor, VendorRole},
    model::{ModelEvent, Request},
};

const MADE_UP: &str = "call_guess";

/// An id for a call that the model has not made.
pub(crate) fn made_up_id() -> String {
    MADE_UP.chars().chain(std::iter::repeat_with(fastrand::alphanumeric).take(12)).collect()
}

fn is_made_up(id: &str) -> bool {
    id.starts_with(MADE_UP)
}

/// Whether the requests have the same options, tools and [messages](is_same_history).
pub(super) fn is_same_request(guessed: &Request, real: &Request) -> bool {
    guessed.has_same_settings(real) && is_same_history(&guessed.messages, &real.messages)
}

/// Whether the histories are equal, but for the ids that were made up for the guess.
pub(crate) fn is_same_history(guessed: &[Message], real: &[Message]) -> bool {
    // From the end, where they are likeliest to differ.
    let mut pairs = guessed.iter().zip(real).rev();
    guessed.len() == real.len() && pairs.all(|(guessed, real)| is_same_message(guessed, real))
}

pub(crate) fn is_same_message(guessed: &Message, real: &Message) -> bool {
    let (ours, theirs) = (guessed.blocks(), real.blocks());
    std::ptr::eq(ours, theirs)
        || (guessed.role() == real.role()
            && ours.len() == theirs.len()
            && ours.iter().zip(theirs).all(|(guessed, real)| is_same_block(guessed, real)))
}

fn is_same_block(guessed: &Block, real: &Block) -> bool {
    match (guessed, real) {
        (Block::Call(guessed), Block::Call(real)) if is_made_up(&guessed.id) => {
            is_same_call(guessed, real) && !has_more_than_ids(real.vendor.as_ref())
        }
        (Block::Result(guessed), Block::Result(real)) if is_made_up(&guessed.id) => {
            let mut renamed = guessed.clone();
            renamed.id.clone_from(&real.id);
            renamed == *real
        }
        _ => guessed == real,
    }
}

/// Inputs are compared as JSON values, since nobody can foresee the model's white space.
fn is_same_call(one: &ToolCall, other: &ToolCall) -> bool {
    let key = |call: &ToolCall| Key::new(&call.name, &call.input);
    key(one).is_some_and(|one| Some(one) == key(other))
}

/// Whether the reply to a guess might be signed over other ids than the real request has.
pub(super) fn has_other_ids(guessed: &Request) -> bool {
    guessed.messages.iter().rev().flat_map(Message::calls).any(|call| is_made_up(&call.id))
}

/// Whether a piece of a reply may be bound to the exact request that it answers, as signed reasoning
/// is. Provider data that is not known to be harmless counts.
pub(crate) fn may_be_signed(event: &ModelEvent) -> bool {
    match event {
        ModelEvent::CallStart(_, start) => has_more_than_ids(start.vendor.as_ref()),
        ModelEvent::Block(_, Block::Text(text)) => has_more_than_ids(text.vendor.as_ref()),
        ModelEvent::Block(_, Block::Vendor(vendor)) => has_more_than_ids(Some(vendor)),
        ModelEvent::Block(..) | ModelEvent::Thinking(..) => true,
        _ => false,
    }
}

fn has_more_than_ids(vendor: Option<&Vendor>) -> bool {
    vendor.is_some_and(|vendor| vendor.role != Some(VendorRole::Metadata))
}
