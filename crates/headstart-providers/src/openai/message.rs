//! One message of the history, as the Chat Completions messages that stand for it.

use bytes::Bytes;
use headstart_model::{
    Error, ErrorKind, Json,
    internal::Members,
    message::{Block, Media, MediaSource, Message, Role, ToolCall, ToolResult, VendorRole},
};
use serde::Serialize;

use super::{WIRE, reasoning::Reasoning, unknown::Unknown};
use crate::wire::{Object, THINK, THINK_END, left_out, legal_name, push_json};

/// Any number of JSON objects, with commas between them.
pub(super) struct Encoded(pub(super) Bytes);

pub(super) fn encode(message: &Message) -> Result<Encoded, Error> {
    let mut out = Vec::new();
    match message.role() {
        Role::Assistant => assistant(message, &mut out)?,
        _ => user(message, &mut out)?,
    }
    Ok(Encoded(out.into()))
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part<'a> {
    Text {
        text: String,
    },
    ImageUrl {
        image_url: Image,
    },
    File {
        file: File,
    },
    #[serde(untagged)]
    Vendor(&'a Json),
}

#[derive(Serialize)]
struct Image {
    url: String,
}

#[derive(Serialize)]
struct File {
    filename: &'static str,
    file_data: String,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    arguments: &'a str,
}

/// Writes a `tool` message for each result, and then a `user` message with everything else. A
/// `tool` message takes only text, so a result's images and documents are in the latter.
fn user(message: &Message, out: &mut Vec<u8>) -> Result<(), Error> {
    let mut parts = Vec::new();
    for result in message.results() {
        let media = result.content.iter().filter(|block| block.as_text().is_none());
        let note = |error| Some(Part::Text { text: left_out(&error) });
        let media: Vec<_> = media.filter_map(|block| part(block).unwrap_or_else(note)).collect();
        begin(out, "tool")
            .field("tool_call_id", &result.id)
            .field("content", &result_text(result, !media.is_empty()))
            .end();
        if !media.is_empty() {
            let text = format!("Attached to the result of the tool call {}:", result.id);
            parts.push(Part::Text { text });
            parts.extend(media);
        }
    }
    for block in message.blocks().iter().filter(|block| !matches!(block, Block::Result(_))) {
        parts.extend(part(block)?);
    }
    // Plain text is the one form that every chat template takes.
    let texts = parts.iter().map(|part| match part {
        Part::Text { text } => Some(text.as_str()),
        _ => None,
    });
    match texts.collect::<Option<Vec<_>>>() {
        Some(texts) if texts.is_empty() => {}
        Some(texts) => begin(out, "user").field("content", &texts.join("\n\n")).end(),
        None => begin(out, "user").field("content", &parts).end(),
    }
    Ok(())
}

/// The wire has no flag for an error, so the text says it.
fn result_text(result: &ToolResult, has_media: bool) -> String {
    let mark = if result.is_error() { "Error: " } else { "" };
    let note = if has_media { "\n[Its attachments follow the tool results.]" } else { "" };
    format!("{mark}{}{note}", result.text())
}

fn part(block: &Block) -> Result<Option<Part<'_>>, Error> {
    Ok(Some(match block {
        Block::Text(_) if block.is_blank() => return Ok(None),
        Block::Text(text) => Part::Text { text: text.text.clone() },
        Block::Image(image) => Part::ImageUrl { image_url: Image { url: media_url(image) } },
        Block::Document(Media { source: MediaSource::Url(_), .. }) => {
            return Err(unsupported("a document given by URL"));
        }
        Block::Document(pdf) if pdf.is_inline_pdf() => {
            Part::File { file: File { filename: "document.pdf", file_data: media_url(pdf) } }
        }
        Block::Document(other) => {
            let binary = || unsupported(&format!("a document of type `{}`", other.media_type));
            Part::Text { text: other.plain_text().ok_or_else(binary)? }
        }
        Block::Vendor(vendor) if vendor.wire == WIRE => Part::Vendor(&vendor.json),
        Block::Call(_) => return Err(unsupported("a call outside the assistant's message")),
        Block::Result(_) => return Err(unsupported("a result inside a result")),
        _ => return Ok(None),
    }))
}

/// The URL of the media, which is a data URL if its bytes are at hand.
pub(crate) fn media_url(media: &Media) -> String {
    match &media.source {
        MediaSource::Base64(data) => format!("data:{};base64,{data}", media.essence()),
        MediaSource::Url(url) => url.clone(),
        _ => String::new(),
    }
}

fn assistant(message: &Message, out: &mut Vec<u8>) -> Result<(), Error> {
    let mut unknown = Unknown::default();
    for block in message.blocks() {
        let what = match block {
            Block::Image(_) => "an image",
            Block::Document(_) => "a document",
            Block::Result(_) => "a result",
            Block::Vendor(vendor) if vendor.wire == WIRE => {
                if vendor.role == Some(VendorRole::Metadata) {
                    unknown.extend(vendor.json.decode()?);
                    continue;
                }
                "a vendor block"
            }
            _ => continue,
        };
        return Err(unsupported(&format!("{what} in the assistant's message")));
    }
    let mut text = Some(message.text()).filter(|text| !text.trim().is_empty());
    let calls = message.calls().map(call).collect::<Result<Vec<_>, _>>()?;
    if text.is_none() && calls.is_empty() {
        return Ok(());
    }
    let (reasoning, tagged) = Reasoning::gather(message.blocks())?;
    // A model needs the reasoning that led to its calls, and not that of an earlier answer.
    if let Some(tagged) = tagged.filter(|_| !calls.is_empty()) {
        text = Some(format!("{THINK}{tagged}{THINK_END}\n\n{}", text.unwrap_or_default()));
    }
    let mut object = begin(out, "assistant");
    // A text that is there and blank is sent as "", which recovery uses for a server that refuses null.
    let has_text = message.blocks().iter().any(|block| block.as_text().is_some());
    object.field("content", &text.or_else(|| has_text.then(String::new)));
    if let Some(field) = reasoning.field {
        object.field(field.name(), &reasoning.text);
    }
    for (name, value) in reasoning.members.0.iter().chain(&unknown.0) {
        object.field(name, value);
    }
    if !calls.is_empty() {
        object.array("tool_calls", calls);
    }
    object.end();
    Ok(())
}

fn call(call: &ToolCall) -> Result<Vec<u8>, Error> {
    let mut out = Vec::new();
    let mut object = Object::new(&mut out);
    let function = Function { name: &legal_name(call), arguments: call.input.as_str() };
    object.field("id", &call.id).field("type", "function").field("function", &function);
    if let Some(vendor) = call.vendor.as_ref().filter(|vendor| vendor.wire == WIRE) {
        for (name, value) in vendor.json.decode::<Members<'_>>()?.0 {
            if name != "id" {
                push_json(object.key(&name), value);
            }
        }
    }
    object.end();
    Ok(out)
}

/// Opens the next message.
pub(super) fn begin<'a>(out: &'a mut Vec<u8>, role: &str) -> Object<'a> {
    if !out.is_empty() {
        out.push(b',');
    }
    let mut object = Object::new(out);
    object.field("role", role);
    object
}

fn unsupported(what: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("Chat Completions cannot carry {what}"))
}
