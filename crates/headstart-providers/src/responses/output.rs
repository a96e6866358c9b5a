//! Follows the output items of one reply, from their opening to their close. No I/O, no clock.

use std::collections::HashSet;

use headstart_model::{
    CallStart, Error, ErrorKind, Json, ModelEvent,
    internal::{Members, check_block_count, check_reply_size},
    message::{Block, Text, Thinking, Vendor},
};
use serde_json::{Value, value::RawValue};

use super::item::{CallKind, FreeText, Kept, Parts, WIRE};
use crate::wire::{Events, malformed};

/// How many items may be open at once. Each delta is matched against them.
const MAX_OPEN_ITEMS: usize = 1_000;

/// How an event says which item it is about. Some servers change an item's id with every event, so
/// the index counts wherever there is one. Others give no index.
#[derive(Debug)]
pub(super) enum Address {
    Index(u64),
    Id(String),
    Unstated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Message,
    Reasoning,
    Call(CallKind),
    /// An item that the server runs, or one that is unknown.
    Other,
}

/// An item in an event, read as far as is the same for every type.
struct Item<'a> {
    raw: &'a RawValue,
    members: Members<'a>,
    kind: Kind,
}

impl<'a> Item<'a> {
    fn parse(raw: &'a RawValue) -> Result<Self, Error> {
        let members: Members<'a> = serde_json::from_str(raw.get()).map_err(malformed)?;
        let kind = match members.get::<String>("type").as_deref() {
            Some("message") => Kind::Message,
            Some("reasoning") => Kind::Reasoning,
            Some(other) => CallKind::from_item_type(other).map_or(Kind::Other, Kind::Call),
            None => return Err(malformed("an output item has no type")),
        };
        Ok(Self { raw, members, kind })
    }

    fn ids(&self) -> Vec<String> {
        let ids = ["id", "call_id"].into_iter().filter_map(|name| self.members.get::<String>(name));
        ids.filter(|id| !id.is_empty()).collect()
    }

    /// The id that pairs a call with its result.
    fn call_id(&self) -> Option<String> {
        let id = self.members.get::<String>("call_id");
        id.filter(|id| !id.is_empty() && matches!(self.kind, Kind::Call(_)))
    }

    fn parts(&self) -> Result<Parts, Error> {
        serde_json::from_str(self.raw.get()).map_err(malformed)
    }
}

#[derive(Debug)]
struct OpenItem {
    /// Its block's position in the reply.
    position: usize,
    index: Option<u64>,
    ids: Vec<String>,
    call_id: Option<String>,
    kind: Kind,
    after_reasoning: bool,
    /// The text, reasoning or arguments that have been passed on.
    streamed: String,
    /// Which part of a reasoning summary is being written.
    summary_index: u64,
}

/// The output of one reply.
#[derive(Debug, Default)]
pub(super) struct Output {
    open: Vec<OpenItem>,
    closed_indexes: HashSet<u64>,
    closed_ids: HashSet<String>,
    item_count: usize,
    item_bytes: usize,
    has_reasoning: bool,
    has_refusal: bool,
    /// The position and input of a closed call that is not a function's. Nothing in such input shows
    /// whether it was cut, so it is held until the model moves on or the reply completes.
    held_call: Option<(usize, Json)>,
}

impl Output {
    pub(super) fn has_refusal(&self) -> bool {
        self.has_refusal
    }

    pub(super) fn open_item(
        &mut self,
        index: Option<u64>,
        item: &RawValue,
        out: &mut Events,
    ) -> Result<(), Error> {
        let item = Item::parse(item)?;
        let is_open = index.is_some() && self.open.iter().any(|open| open.index == index);
        let has_closed = index.is_none_or(|index| self.closed_indexes.contains(&index))
            && item.ids().iter().any(|id| self.closed_ids.contains(id));
        if is_open || has_closed {
            return Err(malformed("an output item opened twice"));
        }
        if self.open.len() == MAX_OPEN_ITEMS {
            let message = format!("the reply has over {MAX_OPEN_ITEMS} items open at once");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let open = self.begin(index, &item, out)?;
        self.open.push(open);
        Ok(())
    }

    pub(super) fn add_text(
        &mut self,
        address: &Address,
        piece: String,
        out: &mut Events,
    ) -> Result<(), Error> {
        let open = self.find(address, Kind::Message)?;
        open.streamed.push_str(&piece);
        out.push_back(ModelEvent::Text(open.position, piece));
        Ok(())
    }

    pub(super) fn add_reasoning(
        &mut self,
        address: &Address,
        summary_index: Option<u64>,
        mut piece: String,
        out: &mut Events,
    ) -> Result<(), Error> {
        let open = self.find(address, Kind::Reasoning)?;
        if let Some(summary_index) = summary_index
            && summary_index > open.summary_index
        {
            open.summary_index = summary_index;
            piece.insert_str(0, Parts::PARAGRAPH_BREAK);
        }
        open.streamed.push_str(&piece);
        out.push_back(ModelEvent::Thinking(open.position, piece));
        Ok(())
    }

    pub(super) fn add_arguments(
        &mut self,
        address: &Address,
        piece: String,
        out: &mut Events,
    ) -> Result<(), Error> {
        let open = self.find(address, Kind::Call(CallKind::Function))?;
        open.streamed.push_str(&piece);
        out.push_back(ModelEvent::CallInput(open.position, piece));
        Ok(())
    }

    /// Takes the whole arguments of a call, which some servers send in place of any delta.
    pub(super) fn set_arguments(
        &mut self,
        address: &Address,
        arguments: &str,
        out: &mut Events,
    ) -> Result<(), Error> {
        self.find(address, Kind::Call(CallKind::Function))?.complete_arguments(arguments, out)
    }

    /// Takes the final form of an item. One that never opened opens and closes here.
    pub(super) fn close_item(
        &mut self,
        index: Option<u64>,
        item: &RawValue,
        out: &mut Events,
    ) -> Result<(), Error> {
        let item = Item::parse(item)?;
        let ids = item.ids();
        let addressed = match index {
            Some(_) => self.open.iter().position(|open| open.index == index),
            None => self.open.iter().position(|open| open.ids.iter().any(|id| ids.contains(id))),
        };
        // Taking a misnumbered or a repeated event for a new item would run a call twice.
        let call_id = item.call_id();
        let is_same_call = |open: &OpenItem| call_id.is_some() && open.call_id == call_id;
        let same_call = match addressed {
            Some(at) if is_same_call(&self.open[at]) => Some(at),
            _ => self.open.iter().position(is_same_call),
        };
        let has_closed = ids.iter().all(|id| self.closed_ids.contains(id));
        if call_id.is_some() && same_call.is_none() && has_closed {
            return Ok(());
        }
        let found = same_call.or(addressed);
        let is_repeat = match index {
            Some(index) => !self.closed_indexes.insert(index),
            None => ids.iter().any(|id| self.closed_ids.contains(id)),
        };
        if found.is_none() && is_repeat {
            return Ok(());
        }
        let earliest = self.open.iter().position(|it| it.index.is_none() && it.kind == item.kind);
        let open = match found.or(earliest) {
            Some(at) => self.open.remove(at),
            None => self.begin(index, &item, out)?,
        };
        self.closed_ids.extend(ids);
        if open.kind != item.kind {
            return Err(malformed("an output item closed with another type than it opened with"));
        }
        self.count(&item)?;
        match item.kind {
            Kind::Call(kind) => self.close_call(open, kind, &item, out),
            _ => self.close_block(&open, &item, out),
        }
    }

    /// Takes the list of items in the reply's last event. It can be empty or in another order, so it
    /// serves only for items that had no closing event of their own.
    pub(super) fn close_remaining(
        &mut self,
        listed: &[&RawValue],
        out: &mut Events,
    ) -> Result<(), Error> {
        let had_no_items = self.item_count == 0;
        for (index, item) in (0..).zip(listed) {
            if had_no_items || self.open.iter().any(|open| open.index == Some(index)) {
                self.close_item(Some(index), item, out)?;
            }
        }
        // With no input, such a call would be taken for one that has no arguments.
        for open in &self.open {
            if matches!(open.kind, Kind::Call(_)) && open.streamed.is_empty() {
                out.push_back(ModelEvent::CallCut(open.position));
            }
        }
        Ok(())
    }

    /// Passes on the input of the held call, if there is one.
    pub(super) fn release_held_call(&mut self, out: &mut Events) {
        if let Some((position, input)) = self.held_call.take() {
            out.push_back(ModelEvent::CallInput(position, input.as_str().to_owned()));
            out.push_back(ModelEvent::CallEnd(position));
        }
    }

    fn begin(
        &mut self,
        index: Option<u64>,
        item: &Item<'_>,
        out: &mut Events,
    ) -> Result<OpenItem, Error> {
        self.release_held_call(out);
        let open = OpenItem {
            position: self.item_count,
            index,
            ids: item.ids(),
            call_id: item.call_id(),
            kind: item.kind,
            after_reasoning: self.has_reasoning,
            streamed: String::new(),
            summary_index: 0,
        };
        self.item_count += 1;
        self.has_reasoning |= item.kind == Kind::Reasoning;
        self.count(item)?;
        out.push_back(match item.kind {
            Kind::Call(kind) => ModelEvent::CallStart(open.position, open.call_start(kind, item)?),
            _ => ModelEvent::Working,
        });
        Ok(open)
    }

    /// Counts what the runtime cannot: an item is kept whole, beside the text that it shows.
    fn count(&mut self, item: &Item<'_>) -> Result<(), Error> {
        self.item_bytes += item.raw.get().len();
        check_reply_size(self.item_bytes)?;
        check_block_count(self.item_count)
    }

    /// The open item that a delta belongs to. The latest of its kind stands in for an unknown id.
    fn find(&mut self, address: &Address, kind: Kind) -> Result<&mut OpenItem, Error> {
        let latest = || self.open.iter().rposition(|open| open.kind == kind);
        let found = match address {
            Address::Index(index) => self.open.iter().position(|open| open.index == Some(*index)),
            Address::Id(id) => {
                self.open.iter().position(|open| open.ids.contains(id)).or_else(latest)
            }
            Address::Unstated => latest(),
        };
        match found {
            Some(at) if self.open[at].kind == kind => Ok(&mut self.open[at]),
            _ => Err(malformed("a delta belongs to no open item of its type")),
        }
    }

    fn close_call(
        &mut self,
        mut open: OpenItem,
        kind: CallKind,
        item: &Item<'_>,
        out: &mut Events,
    ) -> Result<(), Error> {
        // A whole call can still say `in_progress`, so only this status means anything.
        if item.members.get::<&str>("status") == Some("incomplete") {
            out.push_back(ModelEvent::CallCut(open.position));
            return Ok(());
        }
        let member = kind.input_member();
        let missing = || malformed(format_args!("a call closed without its `{member}`"));
        let input = match kind {
            CallKind::Function => {
                match item.members.get::<String>(member) {
                    Some(arguments) => open.complete_arguments(&arguments, out)?,
                    None if open.streamed.is_empty() => return Err(missing()),
                    None => {}
                }
                out.push_back(ModelEvent::CallEnd(open.position));
                return Ok(());
            }
            CallKind::Custom => {
                Json::encode(&FreeText { input: item.members.get(member).ok_or_else(missing)? })?
            }
            CallKind::ApplyPatch => item.members.get(member).ok_or_else(missing)?,
        };
        self.release_held_call(out);
        self.held_call = Some((open.position, input));
        Ok(())
    }

    fn close_block(
        &mut self,
        open: &OpenItem,
        item: &Item<'_>,
        out: &mut Events,
    ) -> Result<(), Error> {
        let json = Json::encode(item.raw)?;
        // What no delta has shown.
        let unseen = |text: &str| {
            text.strip_prefix(&open.streamed).filter(|rest| !rest.is_empty()).map(str::to_owned)
        };
        let block = match item.kind {
            Kind::Message => {
                let parts = item.parts()?;
                self.has_refusal |= parts.has_refusal();
                let mut text = parts.text();
                if text.is_empty() {
                    text.clone_from(&open.streamed);
                }
                out.extend(unseen(&text).map(|rest| ModelEvent::Text(open.position, rest)));
                let kept = Kept { item: json, after_reasoning: open.after_reasoning };
                Block::Text(Text::new(text).with_vendor(kept.into_vendor()?))
            }
            Kind::Reasoning => {
                let text = item.parts()?.reasoning();
                out.extend(unseen(&text).map(|rest| ModelEvent::Thinking(open.position, rest)));
                Block::Thinking(Thinking::new(text).with_vendor(Vendor::new(WIRE, json)))
            }
            _ => Block::Vendor(Vendor::new(WIRE, json)),
        };
        out.push_back(ModelEvent::Block(open.position, block));
        Ok(())
    }
}

impl OpenItem {
    fn call_start(&self, kind: CallKind, item: &Item<'_>) -> Result<CallStart, Error> {
        let id: String = item.members.get("call_id").unwrap_or_default();
        let name = match kind {
            CallKind::ApplyPatch => CallKind::APPLY_PATCH.to_owned(),
            _ => item.members.get("name").unwrap_or_default(),
        };
        if name.is_empty() {
            return Err(malformed("a call has no name"));
        }
        // The block itself holds these.
        let mut members = item.members.clone();
        members.remove(&["call_id", "name", kind.input_member()]);
        let kept = Kept { item: Json::encode(&members)?, after_reasoning: self.after_reasoning };
        Ok(CallStart::new(id, name).with_vendor(kept.into_vendor()?))
    }

    /// Passes on whatever the deltas have left out of the whole `arguments`.
    fn complete_arguments(&mut self, arguments: &str, out: &mut Events) -> Result<(), Error> {
        if let Some(rest) = arguments.strip_prefix(&self.streamed) {
            if !rest.is_empty() {
                self.streamed.push_str(rest);
                out.push_back(ModelEvent::CallInput(self.position, rest.to_owned()));
            }
            return Ok(());
        }
        // A gateway may write the same value again in its own way, or not repeat it.
        let value = |text: &str| serde_json::from_str::<Value>(text).ok();
        if arguments.is_empty() || value(arguments) == value(&self.streamed) {
            return Ok(());
        }
        Err(malformed("a call's final arguments differ from those that were streamed"))
    }
}
