//! Reasoning, in the members that different servers send it in and want it back in.

use headstart_model::{
    Error, Json,
    message::{Block, Thinking, Vendor},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::WIRE;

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
    /// OpenRouter's `reasoning_details`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) details: Vec<Detail>,
}

pub(super) type Detail = Map<String, Value>;

impl Reasoning {
    /// The reasoning among `blocks` that came from this wire.
    pub(super) fn gather(blocks: &[Block]) -> Result<Self, Error> {
        let mut all = Self::default();
        for block in blocks {
            if let Block::Thinking(Thinking { text, vendor: Some(vendor), .. }) = block
                && vendor.wire == WIRE
            {
                let Self { field, details, .. } = vendor.json.decode()?;
                all.text.push_str(text);
                all.field = all.field.or(field);
                details.into_iter().for_each(|detail| all.add_detail(detail));
            }
        }
        Ok(all)
    }

    /// Adds an entry, or the next piece of the last one: its text grows, and the rest is repeated.
    pub(super) fn add_detail(&mut self, piece: Detail) {
        let is_set = |value: &Value| !value.is_null() && value != "";
        let continues = |last: &&mut Detail| {
            ["type", "index"].iter().all(|key| last.get(*key) == piece.get(*key))
                && !["data", "signature"].iter().any(|key| last.get(*key).is_some_and(is_set))
        };
        let Some(last) = self.details.last_mut().filter(continues) else {
            return self.details.push(piece);
        };
        for (key, value) in piece.into_iter().filter(|(_, value)| is_set(value)) {
            match (last.get_mut(&key), value) {
                (Some(Value::String(so_far)), Value::String(more))
                    if key == "text" || key == "summary" =>
                {
                    so_far.push_str(&more);
                }
                (_, value) => drop(last.insert(key, value)),
            }
        }
    }

    pub(super) fn into_block(self) -> Result<Block, Error> {
        let vendor = Some(Vendor::new(WIRE, Json::encode(&self)?));
        Ok(Block::Thinking(Thinking::new(self.text).with_vendor(vendor)))
    }
}
