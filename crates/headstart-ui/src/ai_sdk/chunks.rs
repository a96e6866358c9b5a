//! Writes updates as the chunks of a UI message stream.

use std::collections::HashSet;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use headstart::{
    Json,
    event::{PendingCall, Stop},
    message::{CallStatus, ToolResult},
};
use serde_json::{Value, json};

use crate::{
    transcript::Exchange,
    update::{EventData, TextPart, Update},
};

pub(super) fn encode(updates: BoxStream<'static, Update>, encoder: Encoder) -> EventData {
    let chunks = updates.flat_map(move |update| stream::iter(encoder.chunks(update)));
    Box::pin(chunks.map(|chunk| chunk.to_string()).chain(stream::iter(["[DONE]".to_owned()])))
}

#[derive(Default)]
pub(super) struct Encoder {
    /// Whether the response adds to the client's last message, which keeps its id.
    pub(super) continues_message: bool,
    /// The calls that the request has denied.
    pub(super) refused: HashSet<String>,
}

impl Encoder {
    fn chunks(&self, update: Update) -> Vec<Value> {
        let chunk = match update {
            Update::Started(exchanges) => match exchanges.last() {
                Some(last) if !self.continues_message => {
                    json!({"type": "start", "messageId": answer_id(last)})
                }
                _ => json!({"type": "start"}),
            },
            Update::StepStarted => json!({"type": "start-step"}),
            Update::TextStarted(part) => json!({"type": type_of(&part, "start"), "id": part.id}),
            Update::TextDelta(part, text) => {
                json!({"type": type_of(&part, "delta"), "id": part.id, "delta": text})
            }
            Update::TextEnded(part) => json!({"type": type_of(&part, "end"), "id": part.id}),
            // Without `providerExecuted`, the client would take a call for its own to run.
            Update::CallOpened { id, name } => json!({
                "type": "tool-input-start",
                "toolCallId": id,
                "toolName": name,
                "providerExecuted": true,
            }),
            Update::InputDelta { id, text } => {
                json!({"type": "tool-input-delta", "toolCallId": id, "inputTextDelta": text})
            }
            Update::CallComplete(call) => input_available(&call.id, &call.name, &call.input),
            Update::Result(result) => self.result(&result),
            Update::StepTakenBack => json!({"type": "reset-step"}),
            Update::StepFinished => json!({"type": "finish-step"}),
            Update::Finished { stop, pending } => return ending(&stop, &pending),
            Update::Failed(text) => json!({"type": "error", "errorText": text}),
        };
        vec![chunk]
    }

    fn result(&self, result: &ToolResult) -> Value {
        let id = &result.id;
        if result.status == CallStatus::Denied && self.refused.contains(id) {
            json!({"type": "tool-output-denied", "toolCallId": id})
        } else if result.is_error() {
            json!({"type": "tool-output-error", "toolCallId": id, "errorText": result.text()})
        } else {
            json!({"type": "tool-output-available", "toolCallId": id, "output": output(result)})
        }
    }
}

fn ending(stop: &Stop, pending: &[PendingCall]) -> Vec<Value> {
    let mut chunks = Vec::new();
    for PendingCall { id, name, input, is_external, .. } in pending {
        // This is the input that would run, which a hook may have rewritten.
        let mut available = input_available(id, name, input);
        available["providerExecuted"] = (!is_external).into();
        chunks.push(available);
        if !is_external {
            chunks
                .push(json!({"type": "tool-approval-request", "approvalId": id, "toolCallId": id}));
        }
    }
    let finish = |reason: &str| json!({"type": "finish", "finishReason": reason});
    chunks.push(match stop {
        Stop::Done => finish("stop"),
        Stop::Suspended => finish("tool-calls"),
        Stop::MaxTokens | Stop::MaxRounds | Stop::Budget => finish("length"),
        Stop::Refusal => finish("content-filter"),
        Stop::Interrupted => json!({"type": "abort"}),
        _ => finish("other"),
    });
    chunks
}

fn type_of(part: &TextPart, stage: &str) -> String {
    format!("{}-{stage}", if part.is_reasoning { "reasoning" } else { "text" })
}

fn input_available(id: &str, name: &str, input: &Json) -> Value {
    json!({
        "type": "tool-input-available",
        "toolCallId": id,
        "toolName": name,
        "input": input_value(input),
        "providerExecuted": true,
    })
}

/// A call's input. One that is nested too deeply to decode is shown as text.
pub(super) fn input_value(input: &Json) -> Value {
    input.decode().unwrap_or_else(|_| input.as_str().into())
}

/// A result's text, or the object or array that the text spells.
pub(super) fn output(result: &ToolResult) -> Value {
    let text = result.text();
    match serde_json::from_str(&text) {
        Ok(value @ (Value::Object(_) | Value::Array(_))) => value,
        _ => text.into(),
    }
}

pub(super) fn answer_id(exchange: &Exchange) -> String {
    format!("answer-{}", exchange.id())
}
