//! How the API's output items are kept in a history.
//!
//! | item | block | its vendor data |
//! |---|---|---|
//! | `message` | text | a [`Kept`] with the whole item |
//! | a call that the client runs | call | a [`Kept`] with the item as it opened |
//! | `reasoning` | thinking | the whole item |
//! | any other | vendor | the whole item |

use headstart_model::{
    Error, Json,
    message::{Vendor, VendorRole},
};
use serde::{Deserialize, Serialize};

/// The name on the vendor data of this wire.
pub(super) const WIRE: &str = "responses";

/// The data, if it is this wire's.
pub(super) fn own_data(vendor: Option<&Vendor>) -> Option<&Json> {
    vendor.filter(|vendor| vendor.wire == WIRE).map(|vendor| &vendor.json)
}

/// The vendor data of text or a call. It is part of the stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Kept {
    pub(super) item: Json,
    /// Whether reasoning came earlier in the reply. The API ties the item's id to that reasoning,
    /// and rejects the one without the other.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) after_reasoning: bool,
    /// A call's `call_id`, if the history cannot hold it as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) id: Option<String>,
}

impl Kept {
    pub(super) fn read(vendor: Option<&Vendor>) -> Result<Option<Self>, Error> {
        own_data(vendor).map(Json::decode).transpose()
    }

    pub(super) fn into_vendor(self) -> Result<Vendor, Error> {
        let vendor = Vendor::new(WIRE, Json::encode(&self)?);
        Ok(if self.after_reasoning { vendor } else { vendor.with_role(VendorRole::Metadata) })
    }
}

/// The kinds of call that the client runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum CallKind {
    /// Its `arguments` are a JSON object, written as a string.
    Function,
    /// Its `input` is free text. The tool gets it as a [`FreeText`].
    Custom,
    /// Its `operation` is an object, which is the tool's input. The item has no name.
    ApplyPatch,
}

impl CallKind {
    /// The name of the one tool that an `apply_patch_call` can be for.
    pub(super) const APPLY_PATCH: &str = "apply_patch";

    pub(super) fn from_item_type(item_type: &str) -> Option<Self> {
        match item_type {
            "function_call" => Some(Self::Function),
            "custom_tool_call" => Some(Self::Custom),
            "apply_patch_call" => Some(Self::ApplyPatch),
            _ => None,
        }
    }

    /// The member of the item that holds the call's input.
    pub(super) fn input_member(self) -> &'static str {
        match self {
            Self::Function => "arguments",
            Self::Custom => "input",
            Self::ApplyPatch => "operation",
        }
    }

    /// The type of the item that answers the call.
    pub(super) fn output_type(self) -> &'static str {
        match self {
            Self::Function => "function_call_output",
            Self::Custom => "custom_tool_call_output",
            Self::ApplyPatch => "apply_patch_call_output",
        }
    }
}

/// The input of a custom tool, since every tool's input is an object.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct FreeText {
    pub(super) input: String,
}

/// The parts of a `message` or `reasoning` item.
#[derive(Debug, Deserialize)]
pub(super) struct Parts {
    content: Option<Vec<Part>>,
    summary: Option<Vec<Part>>,
}

#[derive(Debug, Deserialize)]
struct Part {
    text: Option<String>,
    refusal: Option<String>,
}

impl Parts {
    /// What goes between two parts of reasoning, each of which is a paragraph.
    pub(super) const PARAGRAPH_BREAK: &str = "\n\n";

    /// The text of a message, refusals included.
    pub(super) fn text(&self) -> String {
        let parts = self.content.iter().flatten();
        parts.filter_map(|part| part.text.as_deref().or(part.refusal.as_deref())).collect()
    }

    pub(super) fn has_refusal(&self) -> bool {
        self.content.iter().flatten().any(|part| part.refusal.is_some())
    }

    /// What can be shown of reasoning: its own words if the server gives them, or else its summary.
    pub(super) fn reasoning(&self) -> String {
        let content = self.content.as_ref().filter(|parts| !parts.is_empty());
        let parts = content.or(self.summary.as_ref()).into_iter().flatten();
        let texts: Vec<&str> = parts.filter_map(|part| part.text.as_deref()).collect();
        texts.join(Self::PARAGRAPH_BREAK)
    }
}
