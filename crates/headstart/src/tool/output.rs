//! What a tool hands back.

use std::fmt;

use serde::Serialize;

use crate::{error::BoxError, json::Json, message::Block};

/// A tool's answer: text, images and documents.
///
/// It converts from a string, from `()`, from JSON, and from blocks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolOutput {
    pub(crate) content: Vec<Block>,
    pub(crate) loads: Vec<String>,
    pub(crate) hand_off: Option<String>,
    pub(crate) pinned: bool,
}

impl ToolOutput {
    /// A value, as JSON text.
    ///
    /// # Errors
    ///
    /// If the value cannot be written as JSON, as with a map whose keys are lists.
    pub fn json<T: Serialize + ?Sized>(value: &T) -> Result<Self, ToolError> {
        Ok(serde_json::to_string(value)?.into())
    }

    /// Makes deferred tools available from the next round on, as a tool search does.
    #[must_use]
    pub fn loading(mut self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.loads.extend(tools.into_iter().map(Into::into));
        self
    }

    /// Keeps the text before the model when a summary replaces the call, as instructions need. If
    /// there is no room for the text, the model is told to make the call again.
    #[must_use]
    pub fn pinned(self) -> Self {
        Self { pinned: true, ..self }
    }

    /// The content.
    pub fn blocks(&self) -> &[Block] {
        &self.content
    }
}

impl From<Vec<Block>> for ToolOutput {
    fn from(content: Vec<Block>) -> Self {
        Self { content, ..Self::default() }
    }
}

impl From<Block> for ToolOutput {
    fn from(block: Block) -> Self {
        vec![block].into()
    }
}

impl From<String> for ToolOutput {
    fn from(text: String) -> Self {
        Block::text(text).into()
    }
}

impl From<&str> for ToolOutput {
    fn from(text: &str) -> Self {
        Block::text(text).into()
    }
}

impl From<Json> for ToolOutput {
    fn from(json: Json) -> Self {
        json.as_str().into()
    }
}

impl From<serde_json::Value> for ToolOutput {
    fn from(value: serde_json::Value) -> Self {
        value.to_string().into()
    }
}

impl From<()> for ToolOutput {
    fn from((): ()) -> Self {
        Self::default()
    }
}

/// A tool's failure. The model reads its text, and the run goes on.
///
/// Any error and any string converts to it, so `?` works. That is why it does not itself
/// implement [`std::error::Error`].
pub struct ToolError {
    pub(crate) error: BoxError,
    pub(crate) uncertain: bool,
}

impl ToolError {
    /// A failure.
    pub fn new(error: impl Into<BoxError>) -> Self {
        Self { error: error.into(), uncertain: false }
    }

    /// A failure after which nobody knows whether the work was done, such as a lost connection. A
    /// write is reported as [may have taken effect](crate::message::CallStatus).
    pub fn uncertain(error: impl Into<BoxError>) -> Self {
        Self { error: error.into(), uncertain: true }
    }

    /// The underlying error.
    pub fn into_inner(self) -> BoxError {
        self.error
    }
}

impl<E: Into<BoxError>> From<E> for ToolError {
    fn from(error: E) -> Self {
        Self::new(error)
    }
}

impl fmt::Display for ToolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl fmt::Debug for ToolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}
