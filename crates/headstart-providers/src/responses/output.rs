//! Follows the output items of one reply, from their opening to their close. No I/O, no clock.
//!
//! Other servers change, repeat or leave out ids and indexes, so an event finds its item by either.
//! The list in the last event counts only for items that are still open, and for messages or calls
//! if no event has shown any.

use std::collections::HashSet;

use headstart_model::{
    Error, ErrorKind, Json, ModelEvent,
    internal::{check_block_count, check_reply_size},
    message::{Block, Thinking},
};
use serde_json::value::RawValue;

use super::{
    item::{CallKind, FreeText, Parts},
    streamed::{Address, Item, Kind, OpenItem},
};
use crate::wire::{Arguments, Events, malformed, pass_input};

/// How many items may be open at once, since each delta is matched against them. A reply with more
/// fails, and is not retried.
const MAX_OPEN_ITEMS: usize = 1_000;

const FUNCTION: Kind = Kind::Call(CallKind::Function);

/// The output of one reply.
#[derive(Debug, Default)]
pub(super) struct Output {
    open: Vec<OpenItem>,
    /// The keys of the items that have closed.
    closed_keys: HashSet<(Kind, String)>,
    /// Every id that a delta could name a closed call by.
    closed_call_ids: HashSet<String>,
    /// Their indexes, each with the item's digest.
    closed_places: HashSet<(u64, u64)>,
    /// The kinds of item that have opened.
    kinds: Vec<Kind>,
    item_count: usize,
    bytes: usize,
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
        let key = item.key();
        let is_same = |open: &OpenItem| {
            let is_same_key = open.key == key || (open.key.is_none() && !item.kind.is_call());
            open.kind == item.kind && open.address.index == index && is_same_key
        };
        let is_open = (index.is_some() || key.is_some()) && self.open.iter().any(is_same);
        let has_closed =
            key.clone().is_some_and(|key| self.closed_keys.contains(&(item.kind, key)));
        if item.kind.is_call() && (has_closed || (is_open && key.is_none())) {
            return Err(malformed("a call opened twice"));
        }
        if !is_open {
            let open = self.begin(index, &item, out)?;
            self.open.push(open);
        }
        Ok(())
    }

    pub(super) fn add_text(
        &mut self,
        address: Address,
        piece: String,
        out: &mut Events,
    ) -> Result<(), Error> {
        if !piece.is_empty() {
            let open = self.find_or_open(address, Kind::Message, out)?;
            open.streamed.push_str(&piece);
            out.push_back(ModelEvent::Text(open.position, piece));
        }
        Ok(())
    }

    pub(super) fn add_reasoning(
        &mut self,
        address: Address,
        summary_index: Option<u64>,
        mut piece: String,
        out: &mut Events,
    ) -> Result<(), Error> {
        let open = self.find_or_open(address, Kind::Reasoning, out)?;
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
        piece: &str,
        out: &mut Events,
    ) -> Result<(), Error> {
        self.count(piece.len())?;
        let Some(at) = self.find(address, FUNCTION) else {
            return Err(malformed("arguments belong to no open call"));
        };
        let open = &mut self.open[at];
        pass_input(open.position, open.arguments.push(piece)?, out);
        Ok(())
    }

    /// Takes the whole arguments of a call, which some servers send in place of any delta.
    pub(super) fn set_arguments(
        &mut self,
        address: &Address,
        whole: &str,
        out: &mut Events,
    ) -> Result<(), Error> {
        self.count(whole.len())?;
        // The item's close has them too, whether it has come or is still to come.
        if let Some(at) = self.find(address, FUNCTION) {
            let open = &mut self.open[at];
            pass_input(open.position, open.arguments.restate(whole)?, out);
        }
        Ok(())
    }

    /// Takes the final form of an item. One that never opened opens and closes here.
    pub(super) fn close_item(
        &mut self,
        index: Option<u64>,
        item: &RawValue,
        out: &mut Events,
    ) -> Result<(), Error> {
        let item = Item::parse(item)?;
        let open = match self.find_by_key(index, &item) {
            Some(at) => self.open.remove(at),
            // Taking a misnumbered or a repeated event for a new item would run a call twice.
            None if self.has_closed(index, &item) => return Ok(()),
            None => match self.find_by_place(index, &item) {
                Some(at) => self.open.remove(at),
                None if item.kind == Kind::Message && item.parts()?.text().is_empty() => {
                    return Ok(());
                }
                None => self.begin(index, &item, out)?,
            },
        };
        self.close(open, index, &item, out)
    }

    /// Takes the list of items in the reply's last event. It can be empty, in another order or have
    /// other ids, so it serves only for items that are open, and kinds that no event has shown.
    pub(super) fn close_remaining(
        &mut self,
        listed: &[&RawValue],
        out: &mut Events,
    ) -> Result<(), Error> {
        let shown = self.kinds.clone();
        for (index, raw) in (0..).zip(listed) {
            let (index, item) = (Some(index), Item::parse(raw)?);
            let is_content = item.kind == Kind::Message || item.kind.is_call();
            let is_unshown = shown.is_empty() || (is_content && !shown.contains(&item.kind));
            let is_open = self.find_by_key(index, &item).is_some()
                || (!item.kind.is_call() && self.find_by_place(index, &item).is_some());
            if is_unshown || is_open {
                self.close_item(index, raw, out)?;
            }
        }
        for mut open in self.open.drain(..) {
            match open.kind {
                // With no input, such a call would be taken for one that has no arguments.
                Kind::Call(_) if open.arguments.is_blank() => {
                    out.push_back(ModelEvent::CallCut(open.position));
                }
                Kind::Call(_) => pass_input(open.position, open.arguments.settle()?, out),
                Kind::Reasoning if !open.streamed.is_empty() => {
                    let block = Block::Thinking(Thinking::new(open.streamed));
                    out.push_back(ModelEvent::Block(open.position, block));
                }
                _ => {}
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
        self.count(item.raw.get().len())?;
        let mut open = self.new_item(Address { index, id: item.text("id") }, item.kind, out)?;
        (open.key, open.name) = (item.key(), item.text("name"));
        out.push_back(match item.kind {
            Kind::Call(kind) => ModelEvent::CallStart(open.position, open.call_start(kind, item)?),
            _ => ModelEvent::Working,
        });
        Ok(open)
    }

    fn new_item(
        &mut self,
        address: Address,
        kind: Kind,
        out: &mut Events,
    ) -> Result<OpenItem, Error> {
        if self.open.len() == MAX_OPEN_ITEMS {
            let message = format!("the reply has over {MAX_OPEN_ITEMS} items open at once");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        self.release_held_call(out);
        let open = OpenItem {
            position: self.item_count,
            kind,
            key: address.id.clone(),
            address,
            name: None,
            after_reasoning: self.kinds.contains(&Kind::Reasoning),
            streamed: String::new(),
            arguments: Arguments::default(),
            summary_index: 0,
        };
        if !self.kinds.contains(&kind) {
            self.kinds.push(kind);
        }
        self.item_count += 1;
        check_block_count(self.item_count)?;
        Ok(open)
    }

    /// Counts what the runtime cannot: an item is kept whole, beside the text that it shows.
    fn count(&mut self, bytes: usize) -> Result<(), Error> {
        self.bytes += bytes;
        check_reply_size(self.bytes)
    }

    /// The open item that a delta belongs to: by its id, else by its index, else the latest.
    fn find(&self, address: &Address, kind: Kind) -> Option<usize> {
        let fit = |open: &OpenItem| {
            let has_id =
                address.id.is_some() && [&open.address.id, &open.key].contains(&&address.id);
            (has_id, address.index.is_none() || address.index == open.address.index)
        };
        let fits = self.open.iter().enumerate().filter(|(_, open)| open.kind == kind);
        let (best, at) = fits.map(|(at, open)| (fit(open), at)).max()?;
        let (has_id, has_index) = best;
        // A late event of a closed call must not give its input to the next call at that index.
        let is_late = kind.is_call()
            && address.id.as_ref().is_some_and(|id| self.closed_call_ids.contains(id));
        (has_id || (has_index && !is_late)).then_some(at)
    }

    /// Text and reasoning need no announced item.
    fn find_or_open(
        &mut self,
        address: Address,
        kind: Kind,
        out: &mut Events,
    ) -> Result<&mut OpenItem, Error> {
        let found = self.find(&address, kind);
        if found.is_none() {
            let open = self.new_item(address, kind, out)?;
            self.open.push(open);
        }
        let at = found.unwrap_or(self.open.len() - 1);
        Ok(&mut self.open[at])
    }

    /// The open item with this item's key. Among several, the index decides.
    fn find_by_key(&self, index: Option<u64>, item: &Item<'_>) -> Option<usize> {
        let key = item.key();
        let is_same = |open: &OpenItem| key.is_some() && open.key == key && open.kind == item.kind;
        let at_index = self.open.iter().position(|it| is_same(it) && it.address.index == index);
        at_index.or_else(|| self.open.iter().position(is_same))
    }

    /// The open item of this kind and name at this index, or else the earliest that has none.
    fn find_by_place(&self, index: Option<u64>, item: &Item<'_>) -> Option<usize> {
        let name = item.text("name");
        let at = |index| {
            self.open.iter().position(|open| {
                open.kind == item.kind
                    && open.address.index == index
                    && (name.is_none() || open.name == name)
            })
        };
        at(index).or_else(|| at(None))
    }

    fn has_closed(&self, index: Option<u64>, item: &Item<'_>) -> bool {
        item.key().is_some_and(|key| self.closed_keys.contains(&(item.kind, key)))
            || (self.find_by_place(index, item).is_none()
                && index.is_some_and(|at| self.closed_places.contains(&(at, item.digest()))))
    }

    fn close(
        &mut self,
        open: OpenItem,
        index: Option<u64>,
        item: &Item<'_>,
        out: &mut Events,
    ) -> Result<(), Error> {
        self.count(item.raw.get().len())?;
        let keys = [item.key(), open.key.clone()].into_iter().flatten();
        if item.kind.is_call() {
            let ids = [item.text("id"), open.address.id.clone()].into_iter().flatten();
            self.closed_call_ids.extend(ids.chain(keys.clone()));
        }
        self.closed_keys.extend(keys.map(|key| (item.kind, key)));
        self.closed_places.extend(index.map(|index| (index, item.digest())));
        match item.kind {
            Kind::Call(kind) => self.close_call(open, kind, item, out),
            kind => {
                self.has_refusal |= kind == Kind::Message && item.parts()?.has_refusal();
                open.close(item, out)
            }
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
                match item.arguments()? {
                    Some(whole) => pass_input(open.position, open.arguments.restate(&whole)?, out),
                    None if open.arguments.is_blank() => return Err(missing()),
                    None => {}
                }
                pass_input(open.position, open.arguments.settle()?, out);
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
}
