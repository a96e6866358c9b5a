//! Encodes a message, once.

use std::borrow::Cow;

use bytes::Bytes;
use headstart_model::{
    Error, ErrorKind, Json,
    internal::Members,
    message::{Block, Media, MediaSource, Message, Role, ToolResult, Vendor},
};
use serde::Serialize;

use super::{CONTAINER, WIRE};
use crate::wire::{Object, left_out, legal_name, push_json};

const IMAGE_TYPES: [&str; 4] = ["image/jpeg", "image/png", "image/gif", "image/webp"];

/// A message as this wire sends it. It depends on nothing but the message, so a request's messages
/// extend the last one's byte for byte.
#[derive(Debug)]
pub(super) struct Encoded {
    /// Empty if the message has nothing for this wire.
    pub(super) json: Bytes,
    /// The code execution container that the reply used.
    pub(super) container: Option<String>,
    /// Whether it is from the user and answers no call.
    pub(super) opens_turn: bool,
}

pub(super) fn encoded(message: &Message) -> Result<&Encoded, Error> {
    message.memo().get_or_try(|| {
        let is_user = message.role() == Role::User;
        let mut blocks: Vec<&Block> = message.blocks().iter().filter(|b| is_sent(b)).collect();
        // The API rejects a message that ends in thinking.
        while let Some(Block::Thinking(_)) = blocks.last() {
            blocks.pop();
        }
        let mut json = Vec::new();
        if !blocks.is_empty() {
            let content: Vec<_> = blocks.into_iter().map(block).collect::<Result<_, _>>()?;
            let role = if is_user { "user" } else { "assistant" };
            Object::new(&mut json).field("role", role).array("content", content).end();
        }
        let container = message.blocks().iter().rev().find_map(container);
        let opens_turn = is_user && message.results().next().is_none();
        Ok(Encoded { json: json.into(), container, opens_turn })
    })
}

/// The data, if it is this wire's.
pub(super) fn ours(vendor: Option<&Vendor>) -> Option<&Json> {
    vendor.filter(|vendor| vendor.wire == WIRE).map(|vendor| &vendor.json)
}

/// The members of this wire's data, less those named in `own`.
pub(super) fn attached<'a>(vendor: Option<&'a Vendor>, own: &[&str]) -> Result<Members<'a>, Error> {
    let mut fields: Members = ours(vendor).map(Json::decode).transpose()?.unwrap_or_default();
    fields.remove(own);
    Ok(fields)
}

fn container(block: &Block) -> Option<String> {
    let Block::Vendor(vendor) = block else { return None };
    let fields = attached(Some(vendor), &[]).ok()?;
    (fields.get::<String>("type")? == CONTAINER).then(|| fields.get("id"))?
}

fn is_sent(block: &Block) -> bool {
    match block {
        Block::Thinking(thinking) => ours(thinking.vendor.as_ref()).is_some(),
        Block::Vendor(vendor) => vendor.wire == WIRE && container(block).is_none(),
        _ => !block.is_blank(),
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Typed<'a> {
    Text {
        text: &'a str,
        #[serde(flatten)]
        rest: Members<'a>,
    },
    Image {
        source: Source<'a>,
    },
    Document {
        source: Source<'a>,
    },
    ToolUse {
        id: &'a str,
        name: Cow<'a, str>,
        input: &'a Json,
        #[serde(flatten)]
        rest: Members<'a>,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Source<'a> {
    Base64 { media_type: &'a str, data: &'a str },
    Text { media_type: &'a str, data: String },
    Url { url: &'a str },
}

fn block(block: &Block) -> Result<Vec<u8>, Error> {
    let verbatim = |vendor| Ok(ours(vendor).map_or("", Json::as_str).into());
    let typed = match block {
        Block::Text(text) => Typed::Text {
            text: &text.text,
            rest: attached(text.vendor.as_ref(), &["type", "text"])?,
        },
        Block::Call(call) => Typed::ToolUse {
            id: &call.id,
            name: legal_name(call),
            input: &call.input,
            rest: attached(call.vendor.as_ref(), &["type", "id", "name", "input"])?,
        },
        Block::Image(media) => Typed::Image { source: image(media)? },
        Block::Document(media) => Typed::Document { source: document(media)? },
        Block::Thinking(thinking) => return verbatim(thinking.vendor.as_ref()),
        Block::Vendor(vendor) => return verbatim(Some(vendor)),
        Block::Result(result) => return tool_result(result),
        _ => return Ok(Vec::new()),
    };
    let mut json = Vec::new();
    push_json(&mut json, &typed);
    Ok(json)
}

fn tool_result(result: &ToolResult) -> Result<Vec<u8>, Error> {
    let mut json = Vec::new();
    let mut object = Object::new(&mut json);
    object.field("type", "tool_result").field("tool_use_id", &result.id);
    let parts: Vec<&Block> = result.content.iter().filter(|part| is_sent(part)).collect();
    // An error must be text, and not empty.
    if result.is_error() || matches!(parts[..], [] | [Block::Text(_)]) {
        let text = Some(Cow::from(result.text())).filter(|text| !text.trim().is_empty());
        object.field("content", &text.unwrap_or("(no output)".into()));
    } else {
        let note = |error| block(&Block::text(left_out(&error)));
        let parts = parts.into_iter().map(|part| block(part).or_else(note));
        object.array("content", parts.collect::<Result<Vec<_>, _>>()?);
    }
    object.optional("is_error", result.is_error().then_some(true)).end();
    Ok(json)
}

fn image(media: &Media) -> Result<Source<'_>, Error> {
    let essence = media.essence();
    match (&media.source, IMAGE_TYPES.iter().find(|known| **known == essence)) {
        (MediaSource::Url(url), _) => Ok(Source::Url { url }),
        (MediaSource::Base64(data), Some(media_type)) => Ok(Source::Base64 { media_type, data }),
        _ => Err(unsupported(media, "JPEG, PNG, GIF and WebP images")),
    }
}

fn document(media: &Media) -> Result<Source<'_>, Error> {
    match &media.source {
        MediaSource::Url(url) => Ok(Source::Url { url }),
        MediaSource::Base64(data) if media.is_inline_pdf() => {
            Ok(Source::Base64 { media_type: "application/pdf", data })
        }
        _ => media
            .plain_text()
            .map(|data| Source::Text { media_type: "text/plain", data })
            .ok_or_else(|| unsupported(media, "PDF and UTF-8 text documents")),
    }
}

fn unsupported(media: &Media, taken: &str) -> Error {
    let message = format!("the Messages API takes {taken}, and not this `{}`", media.media_type);
    Error::new(ErrorKind::Unsupported, message)
}
