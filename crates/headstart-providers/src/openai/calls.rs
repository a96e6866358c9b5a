//! Sorts the fragments of `tool_calls` into calls.
//!
//! Servers leave out indexes, ids or both, give every call index 0, repeat the id and the name, and
//! send the name late. So no one member can be the key.

use std::mem;

use headstart_model::{
    CallStart, Error, ErrorKind, Json, ModelEvent,
    internal::{Scan, Scanner},
    message::Vendor,
};
use serde_json::value::RawValue;

use super::{WIRE, chunk::Fragment};
use crate::wire::{Events, malformed};

const MAX_CALLS: usize = 4_096;
/// Stands in for a name that never came. The model reads it in the error result.
const NO_NAME: &str = "tool_name_missing";

#[derive(Debug, Default)]
struct Call {
    at: usize,
    index: Option<i64>,
    id: String,
    name: String,
    vendor: Option<Vendor>,
    /// Input that has not been passed on.
    held: String,
    /// For a call with no id, whose end is the only sign that what follows is another call.
    scanner: Scanner,
    input: Input,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Input {
    #[default]
    Empty,
    Open,
    Closed,
    /// The name came again after the close. If input follows, that began the next call.
    Renamed,
}

/// A fragment, with empty text for whatever it lacks.
struct Piece {
    index: Option<i64>,
    id: String,
    name: String,
    input: String,
}

#[derive(Debug, Default)]
pub(super) struct Calls {
    calls: Vec<Call>,
    /// How many have been opened. They open in order, each once it has a name.
    opened: usize,
    wait_for_finish: bool,
    /// The bytes that have been held back so far.
    pub(super) held: usize,
}

impl Calls {
    pub(super) fn new(wait_for_finish: bool) -> Self {
        Self { wait_for_finish, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// Takes a fragment. `open_block` gives a new call its position.
    pub(super) fn push(
        &mut self,
        fragment: Fragment<'_>,
        open_block: impl FnOnce(&mut Events) -> Result<usize, Error>,
        out: &mut Events,
    ) -> Result<(), Error> {
        let function = fragment.function.unwrap_or_default();
        let mut piece = Piece {
            index: fragment.index,
            id: fragment.id.unwrap_or_default(),
            name: function.name.unwrap_or_default(),
            input: function.arguments.map_or(Ok(String::new()), arguments)?,
        };
        let number = match self.owner(&mut piece) {
            Some(number) => number,
            None if piece.id.is_empty() && piece.name.is_empty() && piece.is_blank() => {
                return Ok(());
            }
            None if self.calls.len() == MAX_CALLS => {
                let message = format!("the reply has over {MAX_CALLS} calls");
                return Err(Error::new(ErrorKind::Limit, message));
            }
            None => {
                let at = open_block(out)?;
                self.calls.push(Call { at, index: piece.index, ..Call::default() });
                self.calls.len() - 1
            }
        };
        let call = &mut self.calls[number];
        if let Some(extra) = fragment.extra_content {
            self.held += extra.as_str().len();
            let members: Json = format!(r#"{{"extra_content":{extra}}}"#).parse()?;
            call.vendor = Some(Vendor::new(WIRE, members));
        }
        call.follow(&piece)?;
        for (known, given) in [(&mut call.id, piece.id), (&mut call.name, piece.name)] {
            if known.is_empty() {
                self.held += given.len();
                *known = given;
            }
        }
        let is_open = number < self.opened;
        if self.wait_for_finish || !is_open {
            self.held += piece.input.len();
            call.held.push_str(&mem::take(&mut piece.input));
        }
        if !piece.input.is_empty() {
            out.push_back(ModelEvent::CallInput(call.at, piece.input));
        }
        self.open_named(out);
        Ok(())
    }

    /// Passes on whatever was held back, now that no more will come.
    pub(super) fn release(&mut self, out: &mut Events) {
        for call in self.calls.iter_mut().filter(|call| call.name.is_empty()) {
            call.name = NO_NAME.into();
        }
        self.open_named(out);
        for call in self.calls.iter_mut().filter(|call| !call.held.is_empty()) {
            out.push_back(ModelEvent::CallInput(call.at, last_revision(mem::take(&mut call.held))));
        }
    }

    fn open_named(&mut self, out: &mut Events) {
        while let Some(call) = self.calls.get_mut(self.opened).filter(|call| !call.name.is_empty())
        {
            self.opened += 1;
            let (id, name, vendor) = (call.id.clone(), call.name.clone(), call.vendor.take());
            out.push_back(ModelEvent::CallStart(
                call.at,
                CallStart::new(id, name).with_vendor(vendor),
            ));
            if !self.wait_for_finish && !call.held.is_empty() {
                out.push_back(ModelEvent::CallInput(call.at, mem::take(&mut call.held)));
            }
        }
    }

    /// The call that a piece belongs to, or `None` if it begins one.
    fn owner(&self, piece: &mut Piece) -> Option<usize> {
        let index = piece.index;
        let at_index =
            |call: &Call| index.is_none() || call.index.is_none_or(|_| call.index == index);
        let is_renamed = |call: &Call| {
            !piece.name.is_empty() && !call.name.is_empty() && piece.name != call.name
        };
        if !piece.id.is_empty() {
            let same = |call: &Call| call.id == piece.id && at_index(call) && !is_renamed(call);
            if let Some(number) = self.calls.iter().rposition(same) {
                return Some(number);
            }
        }
        let number = self.calls.iter().rposition(at_index)?;
        let call = &self.calls[number];
        if !call.id.is_empty() {
            return (piece.id.is_empty() && !is_renamed(call)).then_some(number);
        }
        let is_named = !piece.name.is_empty() && !call.name.is_empty();
        let begins = match call.input {
            _ if is_renamed(call) => true,
            _ if call.name.is_empty() => false,
            Input::Empty | Input::Open => false,
            _ if !piece.id.is_empty() => true,
            Input::Closed => is_named && !piece.is_blank(),
            Input::Renamed => !piece.is_blank(),
        };
        if begins && piece.name.is_empty() && call.input == Input::Renamed {
            piece.name.clone_from(&call.name);
        }
        (!begins).then_some(number)
    }
}

impl Piece {
    fn is_blank(&self) -> bool {
        self.input.trim().is_empty()
    }
}

impl Call {
    /// Follows the input of a call that has no id, to know when it has closed.
    fn follow(&mut self, piece: &Piece) -> Result<(), Error> {
        match self.input {
            _ if !self.id.is_empty() || !piece.id.is_empty() => {}
            Input::Closed if !piece.name.is_empty() && !self.name.is_empty() => {
                self.input = Input::Renamed;
            }
            Input::Empty if piece.input.trim() == "null" => self.input = Input::Closed,
            Input::Empty | Input::Open if !piece.is_blank() => {
                let mut rest = piece.input.as_str();
                self.input = loop {
                    match self.scanner.push(rest)? {
                        Scan::Open => break Input::Open,
                        Scan::Member(read) => rest = &rest[read..],
                        Scan::Closed(_) => break Input::Closed,
                    }
                };
            }
            _ => {}
        }
        Ok(())
    }
}

fn arguments(raw: &RawValue) -> Result<String, Error> {
    match raw.get() {
        string if string.starts_with('"') => serde_json::from_str(string).map_err(malformed),
        object => Ok(object.to_owned()),
    }
}

/// What follows the last whole object that has another after it.
fn last_revision(mut input: String) -> String {
    let mut values = serde_json::Deserializer::from_str(&input).into_iter::<&RawValue>();
    let mut start = 0;
    while values.next().is_some_and(|value| value.is_ok())
        && input[values.byte_offset()..].trim_start().starts_with('{')
    {
        start = values.byte_offset();
    }
    input.drain(..start);
    input
}
