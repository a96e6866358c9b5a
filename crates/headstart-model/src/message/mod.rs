//! What a conversation is made of, in a form that belongs to no provider.
//!
//! The serialized form of these types is part of the stored format.

mod author;
mod block;
mod notice;
mod spec;
mod transcript;
mod usage;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::{
    author::Author,
    block::{
        Block, CallStatus, Media, MediaSource, Text, Thinking, ToolCall, ToolResult, Vendor,
        VendorRole,
    },
    notice::{Notice, Urgency},
    spec::ToolSpec,
    usage::{ModelUsage, Price, Tokens, Usage},
};
use crate::memo::Memo;

/// Who a [`Message`] is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// The application's side: prompts, tool results and notices.
    User,
    /// The model.
    Assistant,
}

/// One immutable message, cheap to clone. Several in a row may have the same role.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Message(Arc<Inner>);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Inner {
    role: Role,
    blocks: Vec<Block>,
    #[serde(skip)]
    memo: Memo,
}

impl Message {
    /// A message made of `blocks`.
    pub fn new(role: Role, blocks: impl IntoIterator<Item = Block>) -> Self {
        let blocks = blocks.into_iter().collect();
        Self(Arc::new(Inner { role, blocks, memo: Memo::default() }))
    }

    /// A text message from the user.
    pub fn user(text: impl Into<String>) -> Self {
        Self::new(Role::User, [Block::text(text)])
    }

    /// A text message from the model.
    pub fn assistant(text: impl Into<String>) -> Self {
        Self::new(Role::Assistant, [Block::text(text)])
    }

    /// Who the message is from.
    pub fn role(&self) -> Role {
        self.0.role
    }

    /// The message's content.
    pub fn blocks(&self) -> &[Block] {
        &self.0.blocks
    }

    /// The text blocks, joined with nothing between them.
    pub fn text(&self) -> String {
        self.blocks().iter().filter_map(Block::as_text).collect()
    }

    /// The tool calls, in order.
    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.blocks().iter().filter_map(Block::as_call)
    }

    /// The tool results, in order.
    pub fn results(&self) -> impl Iterator<Item = &ToolResult> {
        self.blocks().iter().filter_map(|block| match block {
            Block::Result(result) => Some(result),
            _ => None,
        })
    }

    #[doc(hidden)]
    pub fn memo(&self) -> &Memo {
        &self.0.memo
    }
}
