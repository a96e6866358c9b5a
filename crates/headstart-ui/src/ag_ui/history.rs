//! AG-UI's messages.

use headstart::message::{Block, MediaSource, ToolResult};
use serde_json::{Value, json};

use crate::transcript::{Exchange, text_of, visible_text};

/// The messages of `exchanges`, up to and with the last prompt.
pub(super) fn before_last_answer(exchanges: &[Exchange]) -> Vec<Value> {
    let Some((last, earlier)) = exchanges.split_last() else { return Vec::new() };
    let mut messages = Vec::new();
    for exchange in earlier {
        messages.extend(prompt(exchange));
        messages.extend(from_hooks(exchange));
        messages.extend(answer(exchange));
    }
    messages.extend(prompt(last));
    messages.extend(from_hooks(last));
    messages
}

fn prompt(exchange: &Exchange) -> Option<Value> {
    let blocks = &exchange.prompt;
    if blocks.is_empty() {
        return None;
    }
    let id = format!("prompt-{}", exchange.id());
    Some(json!({"id": id, "role": "user", "content": content(blocks)}))
}

fn from_hooks(exchange: &Exchange) -> Option<Value> {
    if exchange.from_hooks.is_empty() {
        return None;
    }
    let id = format!("hooks-{}", exchange.id());
    Some(json!({"id": id, "role": "system", "content": exchange.from_hooks.join("\n")}))
}

fn content(blocks: &[Block]) -> Value {
    if blocks.iter().all(|block| block.as_text().is_some()) {
        text_of(blocks).into()
    } else {
        blocks.iter().filter_map(content_part).collect()
    }
}

fn content_part(block: &Block) -> Option<Value> {
    let (kind, media) = match block {
        Block::Image(media) => ("image", media),
        Block::Document(media) => ("document", media),
        _ => return Some(json!({"type": "text", "text": block.as_text()?})),
    };
    let (source, value) = match &media.source {
        MediaSource::Base64(data) => ("data", &**data),
        MediaSource::Url(url) => ("url", url.as_str()),
        _ => return None,
    };
    let source = json!({"type": source, "value": value, "mimeType": media.media_type});
    Some(json!({"type": kind, "source": source}))
}

fn answer(exchange: &Exchange) -> Vec<Value> {
    let mut messages = Vec::new();
    for (number, reply) in exchange.replies.iter().enumerate() {
        for (index, block) in reply.blocks().iter().enumerate() {
            if let Block::Call(call) = block {
                messages.push(call_message(&call.id, &call.name, call.input.as_str()));
                messages.extend(exchange.results.get(&call.id).map(result_message));
            } else if let Some((text, is_reasoning)) = visible_text(block) {
                let id = format!("{}-{number}-{index}", exchange.id());
                messages.push(text_message(&id, is_reasoning, text));
            }
        }
    }
    messages
}

pub(super) fn text_message(id: &str, is_reasoning: bool, text: &str) -> Value {
    let role = if is_reasoning { "reasoning" } else { "assistant" };
    json!({"id": id, "role": role, "content": text})
}

/// Each call has a message of its own.
pub(super) fn call_message(id: &str, name: &str, arguments: &str) -> Value {
    let function = json!({"name": name, "arguments": arguments});
    let call = json!({"id": id, "type": "function", "function": function});
    json!({"id": call_message_id(id), "role": "assistant", "toolCalls": [call]})
}

pub(super) fn call_message_id(call: &str) -> String {
    format!("call-{call}")
}

pub(super) fn result_message(result: &ToolResult) -> Value {
    let id = format!("result-{}", result.id);
    let content = content(&result.content);
    let mut message =
        json!({"id": id, "role": "tool", "toolCallId": result.id, "content": content});
    if result.is_error() {
        message["error"] = result.text().into();
    }
    message
}
