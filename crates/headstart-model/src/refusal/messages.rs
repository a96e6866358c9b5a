//! Reshapes a request's messages for a strict server.
//!
//! A message that needs no change is shared with the history, and so keeps its encoding.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::json;

use crate::{
    json::Json,
    message::{Block, Message, Role, Text, Thinking, ToolCall, ToolResult, Vendor},
    util::clip,
};

/// The wire whose servers demand reasoning that they did not write. Other wires skip its data.
const CHAT_WIRE: &str = "openai";

/// How much of a text stays when it is clipped.
const CLIPPED_BYTES: usize = 400;

/// Replaces the blocks for which `change` returns something.
fn edit(message: &Message, mut change: impl FnMut(&Block) -> Option<Block>) -> Message {
    let mut changed: Option<Vec<Block>> = None;
    for (at, block) in message.blocks().iter().enumerate() {
        if let Some(replacement) = change(block) {
            changed.get_or_insert_with(|| message.blocks().to_vec())[at] = replacement;
        }
    }
    changed.map_or_else(|| message.clone(), |blocks| Message::new(message.role(), blocks))
}

/// Removes the blocks that `is_removed` picks, and any message that this leaves empty.
fn remove(messages: &[Message], is_removed: fn(&Block) -> bool) -> Vec<Message> {
    let change = |message: &Message| {
        if !message.blocks().iter().any(is_removed) {
            return message.clone();
        }
        let kept = message.blocks().iter().filter(|block| !is_removed(block));
        Message::new(message.role(), kept.cloned())
    };
    messages.iter().map(change).filter(|message| !message.blocks().is_empty()).collect()
}

fn is_reasoning(block: &Block) -> bool {
    matches!(block, Block::Thinking(_))
}

pub(super) fn without_reasoning(messages: &[Message]) -> Vec<Message> {
    remove(messages, is_reasoning)
}

pub(super) fn without_vendor_data(messages: &[Message]) -> Vec<Message> {
    let bare = |block: &Block| match block {
        Block::Text(Text { text, vendor: Some(_), .. }) => Some(Block::text(text)),
        Block::Call(call) if call.vendor.is_some() => {
            Some(Block::Call(ToolCall { vendor: None, ..call.clone() }))
        }
        _ => None,
    };
    let messages = remove(messages, |block| matches!(block, Block::Vendor(_)));
    messages.iter().map(|message| edit(message, bare)).collect()
}

pub(super) fn with_reasoning(messages: &[Message]) -> Vec<Message> {
    let is_sent_back = |block: &Block| match block {
        Block::Thinking(Thinking { vendor: Some(vendor), .. }) => vendor.wire == CHAT_WIRE,
        _ => false,
    };
    let change = |message: &Message| {
        if message.calls().next().is_none() || message.blocks().iter().any(is_sent_back) {
            return message.clone();
        }
        let vendor = Some(Vendor::new(CHAT_WIRE, json!({"field": "reasoning_content"})));
        let stand_in = Block::Thinking(Thinking { text: "(Not kept.)".to_owned(), vendor });
        Message::new(message.role(), [stand_in].into_iter().chain(message.blocks().to_vec()))
    };
    messages.iter().map(change).collect()
}

/// Chat Completions sends `null` as the content of a message with no text, which some servers refuse.
pub(super) fn with_text(messages: &[Message]) -> Vec<Message> {
    let change = |message: &Message| {
        let has_text = message.blocks().iter().any(|block| block.as_text().is_some());
        if has_text || message.calls().next().is_none() {
            return message.clone();
        }
        Message::new(message.role(), message.blocks().iter().cloned().chain([Block::text("")]))
    };
    messages.iter().map(change).collect()
}

/// Gemini takes this value for the signature of a call that it did not write.
pub(super) fn with_signatures(messages: &[Message]) -> Vec<Message> {
    let is_signature = |it: &Vendor| it.wire == CHAT_WIRE && it.role.is_none();
    let signed = |block: &Block| match block {
        Block::Call(call) if !call.vendor.as_ref().is_some_and(is_signature) => {
            let google = json!({"thought_signature": "skip_thought_signature_validator"});
            let vendor = Vendor::new(CHAT_WIRE, json!({"extra_content": {"google": google}}));
            Some(Block::Call(ToolCall { vendor: Some(vendor), ..call.clone() }))
        }
        _ => None,
    };
    messages.iter().map(|message| edit(message, signed)).collect()
}

/// Gives each call an id of nine letters and digits, which is the strictest form known.
pub(super) fn with_short_ids(messages: &[Message]) -> Vec<Message> {
    let renamed = |block: &Block| match block {
        Block::Call(call) => {
            Some(Block::Call(ToolCall { id: short_id(&call.id)?, ..call.clone() }))
        }
        Block::Result(result) => {
            Some(Block::Result(ToolResult { id: short_id(&result.id)?, ..result.clone() }))
        }
        _ => None,
    };
    messages.iter().map(|message| edit(message, renamed)).collect()
}

/// A short id that is the same in every request, or `None` if `id` is one already.
fn short_id(id: &str) -> Option<String> {
    if id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return None;
    }
    let mut hasher = DefaultHasher::new();
    id.hash(&mut hasher);
    let mut letters = fastrand::Rng::with_seed(hasher.finish());
    Some((0..9).map(|_| letters.alphanumeric()).collect())
}

/// Joins neighbours of one role, and has the assistant speak between results and the user's words.
pub(super) fn alternate_roles(messages: &[Message]) -> Vec<Message> {
    let mut alternating = Vec::new();
    for run in messages.chunk_by(|a, b| a.role() == b.role()) {
        let mut results = Vec::new();
        let mut rest = Vec::new();
        for block in run.iter().flat_map(Message::blocks) {
            match block {
                Block::Result(result) => results.push(split_off_media(result, &mut rest)),
                block => rest.push(block.clone()),
            }
        }
        if !results.is_empty() && !rest.is_empty() {
            alternating.push(Message::new(Role::User, results));
            alternating.push(Message::assistant("I have the results."));
            alternating.push(Message::new(Role::User, rest));
        } else if let [only] = run {
            alternating.push(only.clone());
        } else {
            alternating.push(Message::new(run[0].role(), results.into_iter().chain(rest)));
        }
    }
    alternating
}

/// Moves a result's media to `rest`. Chat Completions would send them as the user's message.
fn split_off_media(result: &ToolResult, rest: &mut Vec<Block>) -> Block {
    let (mut text, media): (Vec<Block>, Vec<Block>) =
        result.content.iter().cloned().partition(|block| block.as_text().is_some());
    if !media.is_empty() {
        text.push(Block::text("[Its attachments follow in the next message.]"));
        rest.push(Block::text(format!("Attached to the result of the tool call {}:", result.id)));
        rest.extend(media);
    }
    Block::Result(ToolResult { content: text.into(), ..result.clone() })
}

/// The bytes of text and of calls' input.
pub(super) fn size(messages: &[Message]) -> usize {
    messages.iter().flat_map(Message::blocks).map(block_size).sum()
}

fn block_size(block: &Block) -> usize {
    match block {
        Block::Text(text) => text.text.len(),
        Block::Call(call) => call.input.as_str().len(),
        Block::Result(result) => result.content.iter().map(block_size).sum(),
        _ => 0,
    }
}

/// Clips long blocks, oldest first, until the [`size`] is at most `limit`. What the user wrote is
/// clipped last, and not at all in the last message.
pub(super) fn shortened(messages: &[Message], limit: usize) -> Vec<Message> {
    let mut excess = size(messages).saturating_sub(limit);
    let mut messages = messages.to_vec();
    let count = messages.len();
    for clips_prompts in [false, true] {
        for (at, message) in messages.iter_mut().enumerate() {
            let is_from_user = message.role() == Role::User;
            let spares_text = is_from_user && (!clips_prompts || at + 1 == count);
            *message = edit(message, |block| {
                if excess == 0 || (spares_text && block.as_text().is_some()) {
                    return None;
                }
                let shorter = clipped(block, block_size(block).saturating_sub(excess))?;
                excess = excess.saturating_sub(block_size(block) - block_size(&shorter));
                Some(shorter)
            });
        }
    }
    messages
}

/// The block in about `room` bytes, if that makes it smaller.
fn clipped(block: &Block, room: usize) -> Option<Block> {
    // The mark that `clip` leaves needs room too.
    let room = room.saturating_sub(64).max(CLIPPED_BYTES);
    if block_size(block) <= room + 64 {
        return None;
    }
    Some(match block {
        Block::Text(text) => Block::text(clip(&text.text, room)),
        Block::Call(call) => Block::Call(ToolCall { input: Json::empty_object(), ..call.clone() }),
        Block::Result(result) => {
            let text = Block::text(clip(&result.text(), room));
            let media = result.content.iter().filter(|part| part.as_text().is_none()).cloned();
            let content = [text].into_iter().chain(media).collect();
            Block::Result(ToolResult { content, ..result.clone() })
        }
        _ => return None,
    })
}
