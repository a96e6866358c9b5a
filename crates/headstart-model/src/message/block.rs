//! The blocks of a message.

use std::{collections::HashSet, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

use super::Author;
use crate::json::Json;

/// The longest call id that every wire takes.
const MAX_ID_CHARS: usize = 40;

/// One part of a message or of a tool's result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Block {
    /// Plain text.
    Text(Text),
    /// A picture.
    Image(Media),
    /// A document, such as a PDF.
    Document(Media),
    /// The model's reasoning.
    Thinking(Thinking),
    /// A call to one of the application's tools. No other block is ever run.
    Call(ToolCall),
    /// The answer to a call.
    Result(ToolResult),
    /// A block that only its own wire understands, such as a server tool's call or result.
    Vendor(Vendor),
}

impl Block {
    /// A block of plain text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(Text::new(text))
    }

    /// The text, if this is a text block.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(&text.text),
            _ => None,
        }
    }

    /// The call, if this is one.
    #[doc(hidden)]
    pub fn as_call(&self) -> Option<&ToolCall> {
        match self {
            Self::Call(call) => Some(call),
            _ => None,
        }
    }

    /// The text blocks among `blocks`, a line break between each two.
    #[doc(hidden)]
    pub fn join_text(blocks: &[Self]) -> String {
        blocks.iter().filter_map(Self::as_text).collect::<Vec<_>>().join("\n")
    }

    /// Whether this is text with nothing to read, which providers reject.
    #[doc(hidden)]
    pub fn is_blank(&self) -> bool {
        self.as_text().is_some_and(|text| text.trim().is_empty())
    }

    #[doc(hidden)]
    pub fn vendor_role(&self) -> Option<&VendorRole> {
        match self {
            Self::Vendor(vendor) => vendor.role.as_ref(),
            _ => None,
        }
    }

    /// The ids of the server calls among `blocks` that have no result there.
    #[doc(hidden)]
    pub fn unanswered<'a>(blocks: impl IntoIterator<Item = &'a Self>) -> HashSet<String> {
        let mut ids = HashSet::new();
        blocks.into_iter().for_each(|block| block.track_server_calls(&mut ids));
        ids
    }

    /// Adds a server call to `pending`, or removes the one that this block answers.
    #[doc(hidden)]
    pub fn track_server_calls(&self, pending: &mut HashSet<String>) {
        match self.vendor_role() {
            Some(VendorRole::ServerCall(id)) => pending.insert(id.clone()),
            Some(VendorRole::ServerResult(id)) => pending.remove(id),
            Some(VendorRole::Metadata) | None => false,
        };
    }

    /// Whether this is one of the given server calls.
    #[doc(hidden)]
    pub fn is_among(&self, server_calls: &HashSet<String>) -> bool {
        matches!(self.vendor_role(), Some(VendorRole::ServerCall(id)) if server_calls.contains(id))
    }
}

/// Text, with whatever its provider attached to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Text {
    /// The text.
    pub text: String,
    /// Provider data to send back with it, such as citations.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vendor: Option<Vendor>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) added_by: Option<Author>,
}

impl Text {
    /// Text with no provider data.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), vendor: None, added_by: None }
    }

    /// Attaches what a wire needs to send this back as it came.
    #[must_use]
    pub fn with_vendor(self, vendor: impl Into<Option<Vendor>>) -> Self {
        Self { vendor: vendor.into(), ..self }
    }
}

/// The model's reasoning. A wire sends back only the reasoning that came from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Thinking {
    /// What may be shown of it, which can be nothing.
    pub text: String,
    /// Provider data to send back with it, such as a signature.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vendor: Option<Vendor>,
}

impl Thinking {
    /// Reasoning with no provider data.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), vendor: None }
    }

    /// Attaches what a wire needs to send this back as it came.
    #[must_use]
    pub fn with_vendor(self, vendor: impl Into<Option<Vendor>>) -> Self {
        Self { vendor: vendor.into(), ..self }
    }
}

/// The content of an image or a document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Media {
    /// Its media type, such as `image/png`.
    pub media_type: String,
    /// Where its bytes are.
    pub source: MediaSource,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) added_by: Option<Author>,
}

/// Where the bytes of a [`Media`] are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MediaSource {
    /// Here, in standard base64.
    Base64(Arc<str>),
    /// At a URL, which the provider fetches.
    Url(String),
}

impl Media {
    /// Media from its bytes.
    pub fn from_bytes(media_type: impl Into<String>, bytes: impl AsRef<[u8]>) -> Self {
        Self::from_base64(media_type, BASE64_STANDARD.encode(bytes))
    }

    /// Media from bytes that are already in standard base64.
    pub fn from_base64(media_type: impl Into<String>, data: impl Into<Arc<str>>) -> Self {
        Self {
            media_type: media_type.into(),
            source: MediaSource::Base64(data.into()),
            added_by: None,
        }
    }

    /// Media that the provider fetches.
    pub fn from_url(media_type: impl Into<String>, url: impl Into<String>) -> Self {
        Self { media_type: media_type.into(), source: MediaSource::Url(url.into()), added_by: None }
    }

    /// The media type without its parameters.
    #[doc(hidden)]
    pub fn essence(&self) -> String {
        self.media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
    }

    #[doc(hidden)]
    pub fn is_inline_pdf(&self) -> bool {
        matches!(self.source, MediaSource::Base64(_)) && self.essence() == "application/pdf"
    }

    /// Its bytes, if they are at hand and are UTF-8.
    #[doc(hidden)]
    pub fn plain_text(&self) -> Option<String> {
        let MediaSource::Base64(data) = &self.source else { return None };
        String::from_utf8(BASE64_STANDARD.decode(&**data).ok()?).ok()
    }
}

/// A call, as the model wrote it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// Unique in its session, and made of ASCII letters, digits, `_` and `-`.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// Always an object: `{}` stands in for input that was not valid.
    pub input: Json,
    /// Provider data to send back with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vendor: Option<Vendor>,
}

impl ToolCall {
    /// A call with no provider data.
    pub fn new(id: impl Into<String>, name: impl Into<String>, input: impl Into<Json>) -> Self {
        Self { id: id.into(), name: name.into(), input: input.into(), vendor: None }
    }

    /// Attaches what a wire needs to send this back as it came.
    #[must_use]
    pub fn with_vendor(self, vendor: impl Into<Option<Vendor>>) -> Self {
        Self { vendor: vendor.into(), ..self }
    }

    /// `wanted` in a form that every wire takes. A long one keeps its ends, where ids differ.
    #[doc(hidden)]
    pub fn legal_id(wanted: &str) -> String {
        let legal = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let mut id: String = wanted.chars().map(legal).collect();
        if id.len() > MAX_ID_CHARS {
            id.replace_range(MAX_ID_CHARS / 2..id.len() - MAX_ID_CHARS / 2, "");
        }
        id
    }

    /// `wanted` if it is legal on every wire and free, and otherwise the nearest id that is.
    #[doc(hidden)]
    pub fn unique_id(wanted: &str, taken: impl Fn(&str) -> bool) -> String {
        let mut id = Self::legal_id(wanted);
        while id.is_empty() || taken(&id) {
            id = "call_"
                .chars()
                .chain(std::iter::repeat_with(fastrand::alphanumeric).take(16))
                .collect();
        }
        id
    }
}

/// The one answer that every call in a history has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolResult {
    /// The id of the call.
    pub id: String,
    /// What became of the call.
    pub status: CallStatus,
    /// What the model reads: text, images and documents. The runtime never leaves it empty, and
    /// uses only text unless the call finished.
    pub content: Arc<[Block]>,
    /// Deferred tools that this result makes available.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loads: Vec<String>,
    /// The agent that this result hands the session to, if the
    /// call finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hand_off: Option<String>,
    /// Whether its text is repeated beside a summary that replaces it, as a skill's instructions are.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pinned: bool,
}

impl ToolResult {
    /// A result that consists of text.
    pub fn new(id: impl Into<String>, status: CallStatus, text: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            status,
            content: [Block::text(text)].into(),
            loads: Vec::new(),
            hand_off: None,
            pinned: false,
        }
    }

    /// Adds text after the content.
    #[must_use]
    pub fn with_text(self, text: impl Into<String>) -> Self {
        Self { content: self.content.iter().cloned().chain([Block::text(text)]).collect(), ..self }
    }

    /// Replaces the content.
    #[must_use]
    pub fn with_content(self, content: impl Into<Arc<[Block]>>) -> Self {
        Self { content: content.into(), ..self }
    }

    /// Whether the model is to take this for an error.
    pub fn is_error(&self) -> bool {
        self.status != CallStatus::Finished
    }

    /// The text blocks, a line break between each two.
    pub fn text(&self) -> String {
        Block::join_text(&self.content)
    }
}

/// What became of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallStatus {
    /// The tool ran and succeeded.
    Finished,
    /// The call was invalid, the tool reported an error, or a read was stopped part-way.
    Failed,
    /// A guard, a rule or an approver refused it.
    Denied,
    /// It never started.
    NotRun,
    /// A write started and its end is not known: it timed out, was interrupted or crashed.
    MayHaveTakenEffect,
}

/// Data that one wire produced and gets back unchanged. Other wires leave it out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Vendor {
    /// The wire's name, such as `anthropic`.
    pub wire: String,
    /// The data.
    pub json: Json,
    /// The part that it plays in the conversation, if the runtime needs to know.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<VendorRole>,
}

impl Vendor {
    /// Data that plays no part the runtime needs to know of.
    pub fn new(wire: impl Into<String>, json: impl Into<Json>) -> Self {
        Self { wire: wire.into(), json: json.into(), role: None }
    }

    /// Sets the part that the data plays.
    #[must_use]
    pub fn with_role(mut self, role: VendorRole) -> Self {
        self.role = Some(role);
        self
    }
}

/// What the runtime must know of a [`Vendor`] block to keep a history valid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum VendorRole {
    /// A call that the provider runs, with its id.
    ServerCall(String),
    /// The result of the server call with this id.
    ServerResult(String),
    /// No content: the wire keeps it here, and sends it back outside the message.
    Metadata,
}
