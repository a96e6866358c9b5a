//! A session's history as the AI SDK's `UIMessage`s.

use std::collections::HashMap;

use headstart::{
    event::PendingCall,
    message::{Block, MediaSource, ToolCall, ToolResult},
};
use serde_json::{Value, json};

use super::chunks::{answer_id, input_value, output};
use crate::{
    transcript::{Exchange, visible_text},
    view::View,
};

/// The whole conversation as `UIMessage`s, for a page that is loading. It has what the view shows,
/// and the calls that wait for this person.
pub fn messages(view: impl Into<View>) -> Vec<Value> {
    let view = view.into();
    let mut exchanges = Exchange::all_of(&view).into_iter().peekable();
    let mut messages = Vec::new();
    while let Some(exchange) = exchanges.next() {
        if !exchange.prompt.is_empty() {
            let parts: Vec<Value> = exchange.prompt.iter().filter_map(prompt_part).collect();
            let id = format!("prompt-{}", exchange.id());
            messages.push(json!({"id": id, "role": "user", "parts": parts}));
        }
        if !exchange.from_hooks.is_empty() {
            let part = json!({"type": "text", "text": exchange.from_hooks.join("\n")});
            let id = format!("hooks-{}", exchange.id());
            messages.push(json!({"id": id, "role": "system", "parts": [part]}));
        }
        let pending = if exchanges.peek().is_none() { view.pending() } else { Vec::new() };
        let parts = answer_parts(&exchange, &pending);
        if !parts.is_empty() {
            messages.push(json!({"id": answer_id(&exchange), "role": "assistant", "parts": parts}));
        }
    }
    messages
}

fn prompt_part(block: &Block) -> Option<Value> {
    let (Block::Image(media) | Block::Document(media)) = block else {
        return Some(json!({"type": "text", "text": block.as_text()?}));
    };
    let url = match &media.source {
        MediaSource::Base64(data) => format!("data:{};base64,{data}", media.media_type),
        MediaSource::Url(url) => url.clone(),
        _ => return None,
    };
    Some(json!({"type": "file", "mediaType": media.media_type, "url": url}))
}

fn answer_parts(exchange: &Exchange, pending: &[PendingCall]) -> Vec<Value> {
    let mut unlisted: HashMap<_, _> = pending.iter().map(|call| (&call.id, call)).collect();
    let mut parts = Vec::new();
    for reply in exchange.replies.iter().filter(|reply| !reply.blocks().is_empty()) {
        parts.push(json!({"type": "step-start"}));
        for block in reply.blocks() {
            if let Block::Call(call) = block {
                let waiting = unlisted.remove(&call.id);
                parts.push(tool_part(call, exchange.results.get(&call.id), waiting));
            } else if let Some((text, is_reasoning)) = visible_text(block) {
                let kind = if is_reasoning { "reasoning" } else { "text" };
                parts.push(json!({"type": kind, "text": text, "state": "done"}));
            }
        }
    }
    // A call that waits for the person is listed even if its tool is not shown.
    for waiting in pending.iter().filter(|call| unlisted.contains_key(&call.id)) {
        let call = ToolCall::new(&waiting.id, &waiting.name, waiting.input.clone());
        parts.push(tool_part(&call, None, Some(waiting)));
    }
    parts
}

fn tool_part(call: &ToolCall, result: Option<&ToolResult>, waiting: Option<&PendingCall>) -> Value {
    let mut part = json!({
        "type": format!("tool-{}", call.name),
        "toolCallId": call.id,
        "state": "input-available",
        "input": input_value(&call.input),
        "providerExecuted": true,
    });
    match (result, waiting) {
        (Some(result), _) if result.is_error() => {
            part["state"] = "output-error".into();
            part["errorText"] = result.text().into();
        }
        (Some(result), _) => {
            part["state"] = "output-available".into();
            part["output"] = output(result);
        }
        (None, Some(waiting)) if waiting.is_external => {
            part["providerExecuted"] = false.into();
            part["input"] = input_value(&waiting.input);
        }
        (None, Some(waiting)) => {
            part["state"] = "approval-requested".into();
            part["input"] = input_value(&waiting.input);
            part["approval"] = json!({"id": call.id});
        }
        (None, None) => {}
    }
    part
}
