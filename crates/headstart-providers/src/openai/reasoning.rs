//! Reasoning, in the members that different servers send it in and want it back in.

use headstart_model::{
    Error, Json,
    message::{Block, Thinking, Vendor},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{WIRE, unknown::Unknown};

/// The member of a message that holds the text of its reasoning.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Field {
    ReasoningContent,
    Reasoning,
}

impl Field {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::ReasoningContent => "reasoning_content",
            Self::Reasoning => "reasoning",
        }
    }
}

/// Serialized, this is the vendor data of a thinking block, and so part of the stored format.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Reasoning {
    #[serde(skip)]
    pub(super) text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) field: Option<Field>,
    /// Whether the text came in `<think>` tags, at the start of the content.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    in_tags: bool,
    /// The member `reasoning_details`, as journals of formats 1 and 2 have it.
    #[serde(default, skip_serializing)]
    details: Vec<Value>,
    /// The other members that hold reasoning or its signature.
    #[serde(default, skip_serializing_if = "Unknown::is_empty")]
    pub(super) members: Unknown,
}

impl Reasoning {
    /// Whether a member of a message is part of its reasoning, by its name.
    pub(super) fn includes(member: &str) -> bool {
        ["reasoning", "think", "thought", "signature"].iter().any(|word| member.contains(word))
    }

    /// The vendor data of reasoning that came in tags.
    pub(super) fn tagged() -> Option<Vendor> {
        Some(Vendor::new(WIRE, json!({ "in_tags": true })))
    }

    /// The reasoning among `blocks` that came from this wire: that in members, and that in tags.
    pub(super) fn gather(blocks: &[Block]) -> Result<(Self, Option<&str>), Error> {
        let (mut all, mut tagged) = (Self::default(), None);
        for block in blocks {
            if let Block::Thinking(Thinking { text, vendor: Some(vendor), .. }) = block
                && vendor.wire == WIRE
            {
                let Self { field, in_tags, details, members, .. } = vendor.json.decode()?;
                if in_tags {
                    tagged = Some(text.as_str());
                    continue;
                }
                all.text.push_str(text);
                all.field = all.field.or(field);
                if !details.is_empty() {
                    all.members.add("reasoning_details".to_owned(), details.into());
                }
                all.members.extend(members);
            }
        }
        Ok((all, tagged))
    }

    pub(super) fn into_block(self) -> Result<Block, Error> {
        let vendor = Some(Vendor::new(WIRE, Json::encode(&self)?));
        Ok(Block::Thinking(Thinking::new(self.text).with_vendor(vendor)))
    }
}
