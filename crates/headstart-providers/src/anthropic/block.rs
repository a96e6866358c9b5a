//! One content block, from its start to its stop.

use std::borrow::Cow;

use headstart_model::{
    CallStart, Error, Json, ModelEvent,
    internal::Members,
    message::{Block, Text, Thinking, Vendor, VendorRole},
};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::WIRE;
use crate::wire::{Arguments, Events, malformed, needs_keeping, pass_input};

/// The `delta` of a block or of the message. One flat struct reads them all in a single pass, where
/// a tagged enum would buffer each.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Delta<'a> {
    #[serde(rename = "type", borrow)]
    pub(super) kind: Cow<'a, str>,
    text: Option<String>,
    partial_json: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    citation: Option<&'a RawValue>,
    content: Option<&'a RawValue>,
    encrypted_content: Option<&'a RawValue>,
    pub(super) stop_reason: Option<String>,
    pub(super) container: Option<&'a RawValue>,
    pub(super) usage: Option<&'a RawValue>,
}

impl Delta<'_> {
    /// The start of the block that this delta implies, if it is text or reasoning.
    pub(super) fn implied_start(&self) -> Option<&'static str> {
        match &*self.kind {
            "text_delta" => Some(r#"{"type":"text"}"#),
            "thinking_delta" => Some(r#"{"type":"thinking"}"#),
            _ => None,
        }
    }
}

/// A block that has started.
#[derive(Debug)]
pub(super) struct Open {
    at: usize,
    /// The block as it started.
    start: Box<RawValue>,
    state: State,
}

#[derive(Debug)]
enum State {
    Text {
        text: String,
        citations: Vec<Box<RawValue>>,
    },
    Thinking {
        text: String,
        signature: String,
    },
    /// A client call. `preset` is the input that it started with, which any delta overrides.
    Call {
        preset: Option<String>,
        arguments: Arguments,
        is_closed: bool,
    },
    /// Any other block, known or not, with what its deltas have set.
    Other {
        input: String,
        content: Option<Box<RawValue>>,
        encrypted: Option<Box<RawValue>>,
    },
}

impl Open {
    /// `fields` are the members of `start`.
    pub(super) fn start(
        at: usize,
        start: &RawValue,
        mut fields: Members<'_>,
        out: &mut Events,
    ) -> Result<Self, Error> {
        let string = |name| fields.get::<String>(name).unwrap_or_default();
        let state = match string("type").as_str() {
            "text" => {
                let (text, citations) = (string("text"), fields.get("citations"));
                out.extend((!text.is_empty()).then(|| ModelEvent::Text(at, text.clone())));
                State::Text { text, citations: citations.unwrap_or_default() }
            }
            "thinking" => {
                let text = string("thinking");
                out.extend((!text.is_empty()).then(|| ModelEvent::Thinking(at, text.clone())));
                State::Thinking { text, signature: string("signature") }
            }
            "tool_use" if string("name").is_empty() => return Err(malformed("a call has no name")),
            "tool_use" => {
                let mut call = CallStart::new(string("id"), string("name"));
                let preset = fields.get::<Option<&RawValue>>("input").flatten();
                let preset = preset.filter(|input| !read(input).is_ok_and(|f| f.0.is_empty()));
                fields.remove(&["type", "name", "input"]);
                if !needs_keeping(&call.id) {
                    fields.remove(&["id"]);
                }
                call.vendor = (!fields.0.is_empty()).then(|| vendor(&fields)).transpose()?;
                if fields.0.keys().eq(["id"]) {
                    call.vendor = call.vendor.map(|id| id.with_role(VendorRole::Metadata));
                }
                out.push_back(ModelEvent::CallStart(at, call));
                State::Call {
                    preset: preset.map(ToString::to_string),
                    arguments: Arguments::default(),
                    is_closed: false,
                }
            }
            "" => return Err(malformed("a block has no type")),
            _ => State::Other { input: String::new(), content: None, encrypted: None },
        };
        Ok(Self { at, start: start.to_owned(), state })
    }

    pub(super) fn is_call(&self) -> bool {
        matches!(self.state, State::Call { .. })
    }

    pub(super) fn is_empty_call(&self) -> bool {
        matches!(&self.state, State::Call { preset: None, arguments, .. }
            if arguments.is_blank() || arguments.is_placeholder())
    }

    /// Whether `delta` is text for a block of reasoning, or the reverse.
    pub(super) fn is_left_by(&self, delta: &Delta<'_>) -> bool {
        matches!(
            (&self.state, &*delta.kind),
            (State::Text { .. }, "thinking_delta") | (State::Thinking { .. }, "text_delta")
        )
    }

    /// An event with no content, which tells the runtime that this block has opened.
    pub(super) fn announce(&self) -> Option<ModelEvent> {
        match self.state {
            State::Call { .. } => None,
            State::Text { .. } => Some(ModelEvent::Text(self.at, String::new())),
            _ => Some(ModelEvent::Thinking(self.at, String::new())),
        }
    }

    /// Takes a delta, and returns how many more bytes the block holds. Unknown deltas are skipped.
    pub(super) fn push(&mut self, delta: Delta<'_>, out: &mut Events) -> Result<usize, Error> {
        let required = |field: Option<String>| {
            field.ok_or_else(|| malformed(format_args!("a `{}` has no text", delta.kind)))
        };
        let mut append = |so_far: &mut String, piece: String, event: fn(_, _) -> ModelEvent| {
            let bytes = piece.len();
            so_far.push_str(&piece);
            out.extend((bytes > 0).then(|| event(self.at, piece)));
            bytes
        };
        Ok(match (&mut self.state, &*delta.kind) {
            (State::Call { preset, arguments, .. }, "input_json_delta") => {
                let piece = required(delta.partial_json)?;
                pass_input(self.at, arguments.push(&piece)?, out);
                if !arguments.is_blank() && !arguments.is_placeholder() {
                    *preset = None;
                }
                piece.len()
            }
            (State::Text { text, .. }, "text_delta") => {
                append(text, required(delta.text)?, ModelEvent::Text)
            }
            (State::Thinking { text, .. }, "thinking_delta") => {
                append(text, required(delta.thinking)?, ModelEvent::Thinking)
            }
            (State::Thinking { signature, .. }, "signature_delta") => {
                *signature = delta.signature.unwrap_or_default();
                signature.len()
            }
            (State::Text { citations, .. }, "citations_delta") => {
                citations.extend(delta.citation.map(ToOwned::to_owned));
                delta.citation.map_or(0, |citation| citation.get().len())
            }
            (State::Other { input, .. }, "input_json_delta") => {
                let piece = required(delta.partial_json)?;
                input.push_str(&piece);
                piece.len()
            }
            (State::Other { content, encrypted, .. }, "compaction_delta") => {
                *content = delta.content.map(ToOwned::to_owned);
                *encrypted = delta.encrypted_content.map(ToOwned::to_owned);
                content.iter().chain(&*encrypted).map(|raw| raw.get().len()).sum()
            }
            (State::Other { .. }, _) => 0,
            (_, kind @ ("input_json_delta" | "text_delta" | "thinking_delta")) => {
                return Err(malformed(format_args!("a `{kind}` for a block of another type")));
            }
            _ => 0,
        })
    }

    /// Closes a call. It still takes deltas, since some gateways stop a block too soon.
    pub(super) fn close_call(&mut self, incomplete: bool, out: &mut Events) -> Result<(), Error> {
        let State::Call { preset, arguments, is_closed } = &mut self.state else { return Ok(()) };
        if std::mem::replace(is_closed, true) {
            return Ok(());
        }
        if incomplete {
            out.push_back(ModelEvent::CallCut(self.at));
            return Ok(());
        }
        if let Some(input) = preset.take() {
            pass_input(self.at, arguments.push(&input)?, out);
        }
        // A call whose input is held back must not pass for one that has none.
        if !arguments.is_held() {
            out.push_back(ModelEvent::CallEnd(self.at));
        }
        Ok(())
    }

    /// Passes on the input that a call has held back, once the message has ended cleanly.
    pub(super) fn settle(&mut self, out: &mut Events) -> Result<(), Error> {
        match &mut self.state {
            State::Call { arguments, .. } if arguments.is_held() => {
                pass_input(self.at, arguments.settle()?, out);
            }
            _ => {}
        }
        Ok(())
    }

    /// The id that a result would name, if this is a server call.
    pub(super) fn server_call(&self) -> Option<String> {
        match role(&read(&self.start).ok()?)? {
            VendorRole::ServerCall(id) => Some(id),
            _ => None,
        }
    }

    /// The whole block and its position, unless it is a call or cannot be sent back.
    pub(super) fn finish(self, incomplete: bool) -> Result<Option<(usize, Block)>, Error> {
        let mut fields = read(&self.start)?;
        let block = match self.state {
            State::Text { text, citations } => {
                let cited = raw(&citations)?;
                fields.remove(&["type", "text", "citations"]);
                if !citations.is_empty() {
                    fields.set("citations", &cited);
                }
                let vendor = (!fields.0.is_empty()).then(|| vendor(&fields)).transpose()?;
                Block::Text(Text::new(text).with_vendor(vendor))
            }
            State::Call { .. } => return Ok(None),
            _ if incomplete => return Ok(None),
            State::Thinking { text, signature } if text.is_empty() && signature.is_empty() => {
                return Ok(None);
            }
            State::Thinking { text, signature } => {
                let (thinking, signed) = (raw(&text)?, raw(&signature)?);
                fields.set("thinking", &thinking);
                // Other makers' models sign nothing, and want their reasoning back all the same.
                if !signature.is_empty() {
                    fields.set("signature", &signed);
                }
                Block::Thinking(Thinking::new(text).with_vendor(vendor(&fields)?))
            }
            State::Other { input, content, encrypted } => {
                if !input.trim().is_empty() {
                    match serde_json::from_str::<&RawValue>(&input) {
                        Ok(input) if input.get().starts_with('{') => fields.set("input", input),
                        _ => return Ok(None),
                    }
                }
                for (name, value) in [("content", &content), ("encrypted_content", &encrypted)] {
                    value.iter().for_each(|value| fields.set(name, value));
                }
                let mut whole = vendor(&fields)?;
                whole.role = role(&fields);
                match fields.get::<String>("type").as_deref() {
                    Some("redacted_thinking") => {
                        Block::Thinking(Thinking::new("").with_vendor(whole))
                    }
                    _ => Block::Vendor(whole),
                }
            }
        };
        Ok(Some((self.at, block)))
    }
}

/// Goes by the ending of the type, so that future server tools are paired too.
fn role(block: &Members<'_>) -> Option<VendorRole> {
    match block.get::<String>("type")? {
        kind if kind.ends_with("_tool_use") => block.get("id").map(VendorRole::ServerCall),
        _ => block.get("tool_use_id").map(VendorRole::ServerResult),
    }
}

pub(super) fn read(object: &RawValue) -> Result<Members<'_>, Error> {
    serde_json::from_str(object.get()).map_err(malformed)
}

pub(super) fn vendor(data: &(impl Serialize + ?Sized)) -> Result<Vendor, Error> {
    Json::encode(data).map(|json| Vendor::new(WIRE, json))
}

fn raw(value: &impl Serialize) -> Result<Box<RawValue>, Error> {
    to_raw_value(value).map_err(malformed)
}
