//! One message of the history, as the input items that stand for it.

use std::collections::HashMap;

use bytes::Bytes;
use headstart_model::{
    Error, ErrorKind, Json,
    internal::Members,
    message::{Block, Media, MediaSource, Message, Role, Text, ToolCall, ToolResult},
};
use serde::Serialize;
use serde_json::json;

use super::item::{CallKind, FreeText, Kept, Parts, WIRE, own_data};
use crate::{
    openai::media_url,
    wire::{Object, left_out, legal_name, push_json, with_server_ids},
};

/// A message as this wire sends it.
#[derive(Debug, Default)]
pub(super) struct Encoded {
    /// Any number of items, with commas between them.
    pub(super) items: Bytes,
    /// The message's calls, by id.
    calls: HashMap<String, Answered>,
}

/// What a result repeats of its call.
#[derive(Debug)]
struct Answered {
    kind: CallKind,
    /// The program that made the call, if the model did not make it directly.
    caller: Option<Json>,
}

/// Encodes each message from the position `from` on, or takes what an earlier request encoded.
pub(super) fn encode(messages: &[Message], from: usize) -> Result<Vec<&Encoded>, Error> {
    // A result is in the message after its call, so that one is needed even if it is not sent.
    let first = from.saturating_sub(1);
    let mut encoded: Vec<&Encoded> = Vec::with_capacity(messages.len() - first);
    for message in with_server_ids(&messages[first..], WIRE) {
        let previous = encoded.last().copied();
        encoded.push(message.memo().get_or_try(|| match message.role() {
            Role::Assistant => assistant(message),
            _ => user(message, previous),
        })?);
    }
    encoded.drain(..from - first);
    Ok(encoded)
}

/// A list of items that is being written.
#[derive(Default)]
struct Items(Vec<u8>);

impl Items {
    /// The buffer, ready for the caller to append one item.
    fn next(&mut self) -> &mut Vec<u8> {
        if !self.0.is_empty() {
            self.0.push(b',');
        }
        &mut self.0
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part<'a> {
    InputText {
        text: String,
    },
    InputImage {
        image_url: String,
        detail: &'static str,
    },
    InputFile {
        filename: &'static str,
        file_data: String,
    },
    #[serde(rename = "input_file")]
    FileUrl {
        file_url: &'a str,
    },
    #[serde(untagged)]
    Vendor(&'a Json),
}

/// An output item for each result, and then a `user` message with everything else.
fn user(message: &Message, previous: Option<&Encoded>) -> Result<Encoded, Error> {
    let mut items = Items::default();
    let mut parts = Vec::new();
    for block in message.blocks() {
        if let Block::Result(result) = block {
            let call = previous.and_then(|previous| previous.calls.get(&result.id));
            write_result(items.next(), result, call);
        } else {
            parts.extend(part(block)?);
        }
    }
    if !parts.is_empty() {
        let mut item = Object::new(items.next());
        item.field("type", "message").field("role", "user").field("content", &parts).end();
    }
    Ok(Encoded { items: items.0.into(), ..Encoded::default() })
}

fn write_result(out: &mut Vec<u8>, result: &ToolResult, call: Option<&Answered>) {
    let kind = call.map_or(CallKind::Function, |call| call.kind);
    let mut item = Object::new(out);
    item.field("type", kind.output_type()).field("call_id", &result.id);
    item.optional("caller", call.and_then(|call| call.caller.as_ref()));
    if kind == CallKind::ApplyPatch {
        let status = if result.is_error() { "failed" } else { "completed" };
        item.field("status", status).field("output", &result.text());
    } else if result.is_error() {
        // The item has no flag for an error, so the text says it.
        item.field("output", &format!("Error: {}", result.text()));
    } else if result.content.iter().all(|block| block.as_text().is_some()) {
        item.field("output", &result.text());
    } else {
        let note = |error| Some(Part::InputText { text: left_out(&error) });
        let parts = result.content.iter().filter_map(|block| part(block).unwrap_or_else(note));
        item.field("output", &parts.collect::<Vec<_>>());
    }
    item.end();
}

fn part(block: &Block) -> Result<Option<Part<'_>>, Error> {
    Ok(Some(match block {
        Block::Text(_) if block.is_blank() => return Ok(None),
        Block::Text(text) => Part::InputText { text: text.text.clone() },
        Block::Image(image) => Part::InputImage { image_url: media_url(image), detail: "auto" },
        Block::Document(Media { source: MediaSource::Url(url), .. }) => {
            Part::FileUrl { file_url: url }
        }
        Block::Document(pdf) if pdf.is_inline_pdf() => {
            Part::InputFile { filename: "document.pdf", file_data: media_url(pdf) }
        }
        Block::Document(other) => match other.plain_text() {
            Some(text) => Part::InputText { text },
            None => return Err(unsupported(&format!("a document of type `{}`", other.media_type))),
        },
        Block::Vendor(vendor) => return Ok(own_data(Some(vendor)).map(Part::Vendor)),
        Block::Call(_) => return Err(unsupported("a call outside the assistant's message")),
        Block::Result(_) => return Err(unsupported("a result inside a result")),
        _ => return Ok(None),
    }))
}

/// An item for each block, in order, so that all the calls come before any of their results.
fn assistant(message: &Message) -> Result<Encoded, Error> {
    let mut blocks: Vec<&Block> = message.blocks().iter().filter(|it| is_sent(it)).collect();
    // The API rejects reasoning that no item follows.
    while let Some(Block::Thinking(_)) = blocks.last() {
        blocks.pop();
    }
    let keep_ids = !has_lost_reasoning(&blocks)?;
    let mut items = Items::default();
    let mut calls = HashMap::new();
    for block in blocks {
        let item = match block {
            Block::Text(text) => text_item(text)?,
            Block::Call(call) => {
                let (answered, item) = call_item(call)?;
                calls.insert(call.id.clone(), answered);
                item
            }
            Block::Thinking(thinking) => match &thinking.vendor {
                Some(vendor) => vendor.json.clone(),
                None => continue,
            },
            Block::Vendor(vendor) => vendor.json.clone(),
            Block::Image(_) | Block::Document(_) | Block::Result(_) => {
                return Err(unsupported("media or a result in the assistant's message"));
            }
            _ => continue,
        };
        if keep_ids {
            push_json(items.next(), &item);
        } else {
            let mut members: Members<'_> = item.decode()?;
            members.remove(&["id"]);
            push_json(items.next(), &members);
        }
    }
    Ok(Encoded { items: items.0.into(), calls })
}

fn is_sent(block: &Block) -> bool {
    match block {
        Block::Thinking(thinking) => own_data(thinking.vendor.as_ref()).is_some(),
        Block::Vendor(vendor) => own_data(Some(vendor)).is_some(),
        _ => !block.is_blank(),
    }
}

/// Whether the reply had reasoning that the history has dropped, as a compaction does. The API then
/// takes the other items only without their ids.
fn has_lost_reasoning(blocks: &[&Block]) -> Result<bool, Error> {
    for block in blocks {
        let vendor = match block {
            Block::Thinking(_) => return Ok(false),
            Block::Text(text) => &text.vendor,
            Block::Call(call) => &call.vendor,
            _ => continue,
        };
        if Kept::read(vendor.as_ref())?.is_some_and(|kept| kept.after_reasoning) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The item that the text came in. Text from another wire, or that a hook has edited, gets a new one.
fn text_item(text: &Text) -> Result<Json, Error> {
    let Some(Kept { item, .. }) = Kept::read(text.vendor.as_ref())? else {
        return Ok(json!({"type": "message", "role": "assistant", "content": text.text}).into());
    };
    if item.decode::<Parts>()?.text() == text.text {
        return Ok(item);
    }
    let content =
        Json::from(json!([{"type": "output_text", "text": text.text, "annotations": []}]));
    let mut members: Members<'_> = item.decode()?;
    members.set("content", content.decode()?);
    Json::encode(&members)
}

fn call_item(call: &ToolCall) -> Result<(Answered, Json), Error> {
    let opened = match Kept::read(call.vendor.as_ref())? {
        Some(kept) => kept.item,
        None => json!({"type": "function_call"}).into(),
    };
    let members: Members<'_> = opened.decode()?;
    let kind = members.get("type").and_then(CallKind::from_item_type);
    let kind = kind.unwrap_or(CallKind::Function);

    let mut out = Vec::new();
    let mut item = Object::new(&mut out);
    for (name, value) in &members.0 {
        // The item was kept as it opened, and only a whole call is in a history.
        if name == "status" {
            item.field(name, "completed");
        } else {
            item.field(name, value);
        }
    }
    item.field("call_id", &call.id);
    if kind != CallKind::ApplyPatch {
        item.field("name", &legal_name(call));
    }
    let member = kind.input_member();
    match (kind, call.input.decode::<FreeText>()) {
        (CallKind::Custom, Ok(text)) => item.field(member, &text.input),
        (CallKind::ApplyPatch, _) => item.field(member, &call.input),
        _ => item.field(member, call.input.as_str()),
    };
    item.end();
    let answered = Answered { kind, caller: members.get::<Option<Json>>("caller").flatten() };
    Ok((answered, String::from_utf8_lossy(&out).parse()?))
}

fn unsupported(what: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("the Responses API cannot carry {what}"))
}
