//! The protocol's frames. Each is one JSON object in a text message.

use std::collections::BTreeMap;

use headstart::{Error, ErrorKind};
use serde::Deserialize;
use serde_json::{Value, json};

const MAX_FRAME_BYTES: usize = 64 << 10;

/// A frame from the carrier.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum Frame {
    Setup(Setup),
    Prompt {
        voice_prompt: String,
        last: bool,
    },
    Interrupt {
        utterance_until_interrupt: Option<String>,
    },
    Dtmf {
        digit: char,
    },
    Error {
        description: String,
    },
    /// A report that the call's `events` or `debug` attribute has asked for.
    #[serde(alias = "debug")]
    Info {},
}

/// What the carrier says of a call at its start.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Setup {
    /// The call's id, which suits a session's id.
    pub call_sid: String,
    /// The caller's number. It can be forged, so it does not prove who is calling.
    pub from: Option<String>,
    /// The number that was called.
    pub to: Option<String>,
    /// The values of the `<Parameter>` elements, by name.
    #[serde(default, deserialize_with = "null_as_empty")]
    pub custom_parameters: BTreeMap<String, Value>,
    /// Only Telnyx sends this.
    pub(super) call_control_id: Option<String>,
}

fn null_as_empty<'de, D: serde::Deserializer<'de>>(
    field: D,
) -> Result<BTreeMap<String, Value>, D::Error> {
    Ok(Option::deserialize(field)?.unwrap_or_default())
}

impl Frame {
    pub(super) fn parse(text: &str) -> Result<Self, Error> {
        if text.len() > MAX_FRAME_BYTES {
            let message = format!("a frame has {} bytes, over {MAX_FRAME_BYTES}", text.len());
            return Err(Error::new(ErrorKind::Limit, message));
        }
        serde_json::from_str(text).map_err(|cause| {
            let cause = cause.to_string();
            protocol(format!("a frame is not one of ConversationRelay: {}", cause.escape_debug()))
        })
    }
}

pub(super) fn protocol(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Protocol, message.into())
}

/// Text to speak. The `last` one makes the carrier speak all that it holds.
pub(super) fn text(token: &str, last: bool) -> String {
    json!({"type": "text", "token": token, "last": last}).to_string()
}

pub(super) fn end(handoff_data: Option<&str>) -> String {
    let mut frame = json!({"type": "end"});
    if let Some(data) = handoff_data {
        frame["handoffData"] = data.into();
    }
    frame.to_string()
}
