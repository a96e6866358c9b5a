//! Writes updates as AG-UI's events.
//!
//! The protocol takes a message back only by a snapshot of all the others, so the encoder keeps a
//! copy of what the client has.

use std::collections::BTreeMap;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use headstart::{
    event::{PendingCall, Stop},
    message::ToolCall,
};
use serde_json::{Value, json};

use super::history::{
    before_last_answer, call_message, call_message_id, result_message, text_message,
};
use crate::{
    transcript::Exchange,
    update::{EventData, TextPart, Update},
};

const PROTOCOL_VERSION: &str = "1.0";

pub(super) struct Encoder {
    thread_id: String,
    run_id: String,
    is_replay: bool,
    /// The client's messages, but for the calls that are open.
    messages: Vec<Value>,
    /// How many of them came before the current step.
    before_step: usize,
    /// The arguments that have been sent of each open call, by its id.
    open_calls: BTreeMap<String, String>,
    /// Whether a call has failed. Only a snapshot can mark a result as an error.
    has_failed_call: bool,
}

impl Encoder {
    pub(super) fn new(
        thread_id: String,
        run_id: String,
        messages: Vec<Value>,
        is_replay: bool,
    ) -> Self {
        let before_step = messages.len();
        Self {
            thread_id,
            run_id,
            is_replay,
            messages,
            before_step,
            open_calls: BTreeMap::new(),
            has_failed_call: false,
        }
    }

    pub(super) fn encode(mut self, updates: BoxStream<'static, Update>) -> EventData {
        let events = updates.flat_map(move |update| stream::iter(self.events(update)));
        Box::pin(events.map(|event| event.to_string()))
    }

    fn events(&mut self, update: Update) -> Vec<Value> {
        match update {
            Update::Started(exchanges) => self.start(&exchanges),
            Update::StepStarted => {
                self.before_step = self.messages.len();
                Vec::new()
            }
            Update::TextStarted(part) => self.start_text(&part),
            Update::TextDelta(part, text) => vec![self.add_text(&part, &text)],
            Update::TextEnded(TextPart { id, is_reasoning: true }) => vec![
                json!({"type": "REASONING_MESSAGE_END", "messageId": id}),
                json!({"type": "REASONING_END", "messageId": id}),
            ],
            Update::TextEnded(part) => {
                vec![json!({"type": "TEXT_MESSAGE_END", "messageId": part.id})]
            }
            Update::CallOpened { id, name } => {
                self.open_calls.insert(id.clone(), String::new());
                vec![json!({
                    "type": "TOOL_CALL_START",
                    "toolCallId": id,
                    "toolCallName": name,
                    "parentMessageId": call_message_id(&id),
                })]
            }
            Update::InputDelta { id, text } => {
                let Some(sent) = self.open_calls.get_mut(&id) else { return Vec::new() };
                sent.push_str(&text);
                vec![arguments(&id, &text)]
            }
            Update::CallComplete(call) => self.complete_call(&call),
            Update::Result(result) => {
                self.has_failed_call |= result.is_error();
                let message = result_message(&result);
                let event = json!({
                    "type": "TOOL_CALL_RESULT",
                    "messageId": message["id"],
                    "toolCallId": result.id,
                    "content": message["content"],
                });
                self.messages.push(message);
                vec![event]
            }
            Update::StepTakenBack => {
                let mut events = self.end_open_calls();
                let removed = self.messages.split_off(self.before_step);
                events.push(self.snapshot(&removed));
                events
            }
            Update::StepFinished => self.end_open_calls(),
            Update::Finished { stop, pending } => self.end(self.finish(&stop, &pending)),
            Update::Failed(text) => self.end(json!({"type": "RUN_ERROR", "message": text})),
        }
    }

    fn end(&self, last: Value) -> Vec<Value> {
        if self.has_failed_call { vec![self.snapshot(&[]), last] } else { vec![last] }
    }

    fn start(&mut self, exchanges: &[Exchange]) -> Vec<Value> {
        let mut events = vec![json!({
            "type": "RUN_STARTED",
            "threadId": self.thread_id,
            "runId": self.run_id,
            "protocolVersion": PROTOCOL_VERSION,
        })];
        if self.is_replay {
            // A client leaves the messages that it knows in place, and adds the others at the end.
            // So its list is emptied first, or they would be out of order.
            let removed = std::mem::take(&mut self.messages);
            events.push(self.snapshot(&removed));
            self.messages = before_last_answer(exchanges);
            events.push(self.snapshot(&[]));
        }
        events
    }

    fn start_text(&mut self, TextPart { id, is_reasoning }: &TextPart) -> Vec<Value> {
        self.messages.push(text_message(id, *is_reasoning, ""));
        if *is_reasoning {
            vec![
                json!({"type": "REASONING_START", "messageId": id}),
                json!({"type": "REASONING_MESSAGE_START", "messageId": id, "role": "reasoning"}),
            ]
        } else {
            vec![json!({"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"})]
        }
    }

    fn add_text(&mut self, part: &TextPart, text: &str) -> Value {
        let message = self.messages.iter_mut().rfind(|message| message["id"] == part.id);
        if let Some(Value::String(content)) = message.and_then(|it| it.get_mut("content")) {
            content.push_str(text);
        }
        let kind =
            if part.is_reasoning { "REASONING_MESSAGE_CONTENT" } else { "TEXT_MESSAGE_CONTENT" };
        json!({"type": kind, "messageId": part.id, "delta": text})
    }

    fn complete_call(&mut self, call: &ToolCall) -> Vec<Value> {
        let input = call.input.as_str();
        let sent = self.open_calls.remove(&call.id).unwrap_or_default();
        self.messages.push(call_message(&call.id, &call.name, input));
        let mut events = Vec::new();
        if sent.is_empty() {
            events.push(arguments(&call.id, input));
        }
        events.push(json!({"type": "TOOL_CALL_END", "toolCallId": call.id}));
        // The input was not valid.
        let is_garbled = !sent.is_empty() && sent.trim() != input;
        if is_garbled && self.open_calls.is_empty() {
            events.push(self.snapshot(&[]));
        }
        events
    }

    fn end_open_calls(&mut self) -> Vec<Value> {
        let ids = std::mem::take(&mut self.open_calls).into_keys();
        ids.map(|id| json!({"type": "TOOL_CALL_END", "toolCallId": id})).collect()
    }

    /// A snapshot that makes the client drop the `removed` messages.
    fn snapshot(&self, removed: &[Value]) -> Value {
        let mut messages = self.messages.clone();
        // A client keeps all its reasoning if a snapshot has none, so the snapshot gets an empty one.
        let is_reasoning = |message: &Value| message["role"] == "reasoning";
        if removed.iter().any(is_reasoning) && !messages.iter().any(is_reasoning) {
            messages.push(text_message("no-reasoning", true, ""));
        }
        json!({"type": "MESSAGES_SNAPSHOT", "messages": messages})
    }

    fn finish(&self, stop: &Stop, pending: &[PendingCall]) -> Value {
        let (external, unapproved): (Vec<&PendingCall>, Vec<&PendingCall>) =
            pending.iter().partition(|call| call.is_external);
        let outcome = match stop {
            _ if !unapproved.is_empty() => {
                let interrupts: Vec<Value> = unapproved.into_iter().map(interrupt).collect();
                json!({"type": "interrupt", "interrupts": interrupts})
            }
            _ if !external.is_empty() => {
                let ids: Vec<&str> = external.iter().map(|call| call.id.as_str()).collect();
                json!({"type": "success", "pendingToolCallIds": ids})
            }
            Stop::Interrupted => json!({"type": "cancelled"}),
            _ => json!({"type": "success"}),
        };
        json!({
            "type": "RUN_FINISHED",
            "threadId": self.thread_id,
            "runId": self.run_id,
            "outcome": outcome,
            "result": {"stop": stop.to_string()},
        })
    }
}

fn arguments(call: &str, text: &str) -> Value {
    json!({"type": "TOOL_CALL_ARGS", "toolCallId": call, "delta": text})
}

/// The `arguments` in its metadata are those that would run, which a hook may have rewritten.
fn interrupt(call: &PendingCall) -> Value {
    json!({
        "id": call.id,
        "reason": "tool_call",
        "toolCallId": call.id,
        "responseSchema": {
            "type": "object",
            "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
            "required": ["approved"],
        },
        "metadata": {"name": call.name, "arguments": call.input.as_str()},
    })
}
