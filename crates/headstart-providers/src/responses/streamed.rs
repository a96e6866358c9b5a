//! One output item: as an event gives it, and as it stands between its opening and its close.

use std::hash::{DefaultHasher, Hash, Hasher};

use headstart_model::{
    CallStart, Error, Json, ModelEvent,
    internal::Members,
    message::{Block, Text, Thinking, Vendor},
};
use serde_json::{Value, value::RawValue};

use super::item::{CallKind, Kept, Parts, WIRE};
use crate::wire::{Arguments, Events, arguments_text, malformed, needs_keeping};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Message,
    Reasoning,
    Call(CallKind),
    /// An item that the server runs, or one that is unknown.
    Other,
}

impl Kind {
    pub(super) fn is_call(self) -> bool {
        matches!(self, Self::Call(_))
    }
}

/// How an event says which item it is about. Some servers change an item's id with every event,
/// some give several items one index, and some leave either out.
#[derive(Clone, Debug, Default)]
pub(super) struct Address {
    pub(super) index: Option<u64>,
    pub(super) id: Option<String>,
}

/// An item in an event, read as far as is the same for every type.
pub(super) struct Item<'a> {
    pub(super) raw: &'a RawValue,
    pub(super) members: Members<'a>,
    pub(super) kind: Kind,
}

impl<'a> Item<'a> {
    pub(super) fn parse(raw: &'a RawValue) -> Result<Self, Error> {
        let members: Members<'a> = serde_json::from_str(raw.get()).map_err(malformed)?;
        let kind = match members.get::<String>("type").as_deref() {
            Some("message") => Kind::Message,
            Some("reasoning") => Kind::Reasoning,
            Some(other) => CallKind::from_item_type(other).map_or(Kind::Other, Kind::Call),
            None => return Err(malformed("an output item has no type")),
        };
        Ok(Self { raw, members, kind })
    }

    pub(super) fn text(&self, member: &str) -> Option<String> {
        self.members.get::<String>(member).filter(|text| !text.is_empty())
    }

    /// The id that tells the item from others. A call's `call_id` is the more stable of its two.
    pub(super) fn key(&self) -> Option<String> {
        self.text("call_id").filter(|_| self.kind.is_call()).or_else(|| self.text("id"))
    }

    pub(super) fn parts(&self) -> Result<Parts, Error> {
        serde_json::from_str(self.raw.get()).map_err(malformed)
    }

    /// A function's arguments.
    pub(super) fn arguments(&self) -> Result<Option<String>, Error> {
        self.members.get::<Option<&RawValue>>("arguments").flatten().map(arguments_text).transpose()
    }

    /// Stands for what the item says, whatever its ids are.
    pub(super) fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for name in ["type", "name", "arguments", "input", "operation", "action", "summary"] {
            self.members.get::<Value>(name).hash(&mut hasher);
        }
        self.parts().ok().map(|parts| parts.text()).hash(&mut hasher);
        hasher.finish()
    }
}

#[derive(Debug)]
pub(super) struct OpenItem {
    /// Its block's position in the reply.
    pub(super) position: usize,
    pub(super) kind: Kind,
    pub(super) address: Address,
    /// See [`Item::key`].
    pub(super) key: Option<String>,
    pub(super) name: Option<String>,
    pub(super) after_reasoning: bool,
    /// The text or reasoning that has been passed on.
    pub(super) streamed: String,
    pub(super) arguments: Arguments,
    /// Which part of a reasoning summary is being written.
    pub(super) summary_index: u64,
}

impl OpenItem {
    pub(super) fn call_start(&self, kind: CallKind, item: &Item<'_>) -> Result<CallStart, Error> {
        let id = item.text("call_id").unwrap_or_default();
        let name = match kind {
            CallKind::ApplyPatch => CallKind::APPLY_PATCH.to_owned(),
            _ => item.text("name").ok_or_else(|| malformed("a call has no name"))?,
        };
        // The block itself holds these.
        let mut members = item.members.clone();
        members.remove(&["call_id", "name", kind.input_member()]);
        let kept = Kept {
            item: Json::encode(&members)?,
            after_reasoning: self.after_reasoning,
            id: needs_keeping(&id).then(|| id.clone()),
        };
        Ok(CallStart::new(id, name).with_vendor(kept.into_vendor()?))
    }

    /// Closes an item that is no call.
    pub(super) fn close(&self, item: &Item<'_>, out: &mut Events) -> Result<(), Error> {
        let json = Json::encode(item.raw)?;
        // What no delta has shown.
        let unseen = |text: &str| {
            text.strip_prefix(&self.streamed).filter(|rest| !rest.is_empty()).map(str::to_owned)
        };
        let block = match item.kind {
            Kind::Message => {
                let mut text = item.parts()?.text();
                if text.is_empty() {
                    text.clone_from(&self.streamed);
                }
                out.extend(unseen(&text).map(|rest| ModelEvent::Text(self.position, rest)));
                let kept = Kept { item: json, after_reasoning: self.after_reasoning, id: None };
                Block::Text(Text::new(text).with_vendor(kept.into_vendor()?))
            }
            Kind::Reasoning => {
                let text = item.parts()?.reasoning();
                out.extend(unseen(&text).map(|rest| ModelEvent::Thinking(self.position, rest)));
                Block::Thinking(Thinking::new(text).with_vendor(Vendor::new(WIRE, json)))
            }
            _ => Block::Vendor(Vendor::new(WIRE, json)),
        };
        out.push_back(ModelEvent::Block(self.position, block));
        Ok(())
    }
}
