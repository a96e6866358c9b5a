//! Sorts the fragments of `tool_calls` into calls.
//!
//! Servers leave out indexes, ids or both, give every call index 0, repeat the id and the name,
//! change the id with every fragment, and send the name late. So no one member can be the key.
//!
//! Some also restate a call with a new id or none, which looks just like a second call with the same
//! input. A write must never run twice, so only another index makes that a second call. A call that
//! may yet prove to be a restatement is not opened until it differs.

use std::{cell::OnceCell, collections::BTreeMap, mem};

use headstart_model::{
    CallStart, Error, ErrorKind, Json, ModelEvent, StopReason,
    message::{Vendor, VendorRole},
};
use serde_json::value::RawValue;

use super::{WIRE, chunk::Fragment};
use crate::wire::{Arguments, Events, needs_keeping, pass_input};

/// A reply with more calls than this fails, and is not retried.
const MAX_CALLS: usize = 4_096;
/// Stands in for a name that never came. The model reads it in the error result.
const NO_NAME: &str = "tool_name_missing";

#[derive(Debug, Default)]
struct Call {
    at: usize,
    index: Option<i64>,
    id: String,
    name: String,
    /// The members that go back with the call.
    others: BTreeMap<String, Json>,
    arguments: Arguments,
    /// The digest of the arguments, once they have been compared with another call's.
    digest: OnceCell<Option<u64>>,
    /// Input that waits for the call to open, or for the finish reason.
    held: String,
    /// Whether a later fragment had another id, so that a new id is no sign of a new call.
    has_changed_id: bool,
    /// Whether the name came again, with no input. Input that follows a whole one is then the next call's.
    is_named_again: bool,
}

#[derive(Debug, Default)]
pub(super) struct Calls {
    calls: Vec<Call>,
    /// How many have been opened. They open in order, each once it has a name and is known to be new.
    opened: usize,
    wait_for_finish: bool,
    /// The bytes that have arrived so far, some of which the runtime has not seen.
    pub(super) bytes: usize,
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
        mut fragment: Fragment<'_>,
        open_block: impl FnOnce(&mut Events) -> Result<usize, Error>,
        out: &mut Events,
    ) -> Result<(), Error> {
        let number = match self.owner(&mut fragment) {
            Some(number) => number,
            None if fragment.id.is_empty() && fragment.name.is_empty() && fragment.is_blank() => {
                return Ok(());
            }
            None if self.calls.len() == MAX_CALLS => {
                let message = format!("the reply has over {MAX_CALLS} calls");
                return Err(Error::new(ErrorKind::Limit, message));
            }
            None => {
                let at = open_block(out)?;
                self.calls.push(Call { at, index: fragment.index, ..Call::default() });
                self.calls.len() - 1
            }
        };
        let call = &mut self.calls[number];
        let was_blank = call.arguments.is_blank();
        self.bytes += call.take(fragment)?;
        // This server sends no placeholders, so an earlier `{}` was a call's real input.
        if was_blank && call.arguments.began_directly() && !self.wait_for_finish {
            for (place, earlier) in self.calls[..number].iter_mut().enumerate() {
                if earlier.arguments.is_placeholder() {
                    earlier.held = earlier.arguments.settle()?;
                    if place < self.opened {
                        pass_input(earlier.at, mem::take(&mut earlier.held), out);
                    }
                }
            }
        }
        if number < self.opened && !self.wait_for_finish {
            let call = &mut self.calls[number];
            pass_input(call.at, mem::take(&mut call.held), out);
        }
        self.open_new(None, out)
    }

    /// Passes on whatever was held back, now that no more will come.
    pub(super) fn release(&mut self, stop: &StopReason, out: &mut Events) -> Result<(), Error> {
        for call in &mut self.calls {
            if call.name.is_empty() {
                call.name = NO_NAME.into();
            }
            if *stop == StopReason::Done {
                call.held.push_str(&call.arguments.settle()?);
                call.digest.take();
            }
        }
        self.open_new(Some(stop), out)?;
        for call in &mut self.calls {
            pass_input(call.at, last_revision(mem::take(&mut call.held)), out);
        }
        Ok(())
    }

    /// Opens the calls that are known to be new, and drops those that restate earlier ones. `stop`
    /// is how the reply ended, if it has.
    fn open_new(&mut self, stop: Option<&StopReason>, out: &mut Events) -> Result<(), Error> {
        while let Some(restated) = self.count_restated(stop) {
            if restated > 0 {
                self.calls.drain(self.opened..self.opened + restated);
                continue;
            }
            let call = &mut self.calls[self.opened];
            self.opened += 1;
            out.push_back(ModelEvent::CallStart(call.at, call.start()?));
            if !self.wait_for_finish {
                pass_input(call.at, mem::take(&mut call.held), out);
            }
        }
        Ok(())
    }

    /// How many of the next calls to open only restate earlier ones. `None` if no call is next, or
    /// if it is too soon to tell.
    fn count_restated(&self, stop: Option<&StopReason>) -> Option<usize> {
        let (opened, waiting) = self.calls.split_at(self.opened);
        let next = waiting.first().filter(|call| !call.name.is_empty())?;
        let has_ended = stop.is_some();

        // A server may restate all the calls so far. Only some of them, as in `test, edit, test`,
        // are new calls, unless the reply was cut before the rest could follow.
        let mut repeated = 0;
        for (call, earlier) in waiting.iter().zip(opened) {
            if !call.repeats(earlier, has_ended)? {
                break;
            }
            repeated += 1;
        }
        let may_go_on = repeated == waiting.len() && stop != Some(&StopReason::Done);
        if repeated == opened.len() || may_go_on && has_ended {
            return Some(repeated);
        }
        if may_go_on {
            return None;
        }

        // Or it restates one: the latest at its index, or any if it leaves out the id that it gave.
        let latest = opened.iter().rfind(|call| call.is_at(next.index));
        let with_ids = opened.iter().filter(|call| next.id.is_empty() && !call.id.is_empty());
        for earlier in latest.into_iter().chain(with_ids) {
            if next.repeats(earlier, has_ended)? {
                return Some(1);
            }
        }
        Some(0)
    }

    /// The call that a fragment belongs to, or `None` if it begins one.
    fn owner(&self, fragment: &mut Fragment<'_>) -> Option<usize> {
        let index = fragment.index;
        let at_index = |call: &Call| call.is_at(index);
        if !fragment.id.is_empty() {
            let same = |call: &Call| {
                call.id == fragment.id && at_index(call) && !call.is_renamed_by(fragment)
            };
            if let Some(number) = self.calls.iter().rposition(same) {
                return Some(number);
            }
        }
        let number = self.calls.iter().rposition(at_index)?;
        let call = &self.calls[number];
        if !call.is_followed_by(fragment) {
            return Some(number);
        }
        if fragment.name.is_empty() && call.is_named_again {
            fragment.name.clone_from(&call.name);
        }
        None
    }
}

impl Call {
    fn is_at(&self, index: Option<i64>) -> bool {
        index.is_none() || self.index.is_none() || self.index == index
    }

    /// Whether this call only says `earlier` again. `None` if that depends on input yet to come.
    fn repeats(&self, earlier: &Self, has_ended: bool) -> Option<bool> {
        if self.name != earlier.name || !earlier.is_at(self.index) {
            return Some(false);
        }
        if !has_ended && (!self.arguments.is_closed() || earlier.arguments.is_held()) {
            return None;
        }
        let digest = |call: &Self| *call.digest.get_or_init(|| call.arguments.digest());
        Some(self.arguments.is_blank() || digest(self).is_some() && digest(self) == digest(earlier))
    }

    fn is_renamed_by(&self, fragment: &Fragment<'_>) -> bool {
        !fragment.name.is_empty() && !self.name.is_empty() && fragment.name != self.name
    }

    /// Whether a fragment at this call's index, with another id or none, begins the next call.
    fn is_followed_by(&self, fragment: &Fragment<'_>) -> bool {
        let has_name = !fragment.name.is_empty();
        let has_other_id = !fragment.id.is_empty() && !self.id.is_empty();
        if self.is_renamed_by(fragment) {
            return true;
        }
        if self.name.is_empty() {
            return has_other_id && has_name;
        }
        if !self.arguments.is_whole() {
            let has_begun = !self.arguments.is_blank();
            return has_other_id && has_name && has_begun && fragment.index.is_none();
        }
        let ids_tell = !self.has_changed_id && (!self.id.is_empty() || !fragment.id.is_empty());
        if !ids_tell {
            let may_go_on = self.arguments.is_placeholder()
                || self.arguments.is_held() && self.arguments.is_restated_by(&fragment.input);
            let is_named_anew = has_name && !(self.has_changed_id && may_go_on);
            return (is_named_anew || self.is_named_again) && !fragment.is_blank();
        }
        let has_other_input = fragment.input.trim_start().starts_with('{')
            && !self.arguments.is_held()
            && !self.arguments.is_placeholder()
            && !self.arguments.is_restated_by(&fragment.input);
        !fragment.id.is_empty() && (has_name || has_other_input)
    }

    /// Takes a fragment of this call, and returns how many bytes it has added.
    fn take(&mut self, fragment: Fragment<'_>) -> Result<usize, Error> {
        let has_other_id = !self.id.is_empty() && !fragment.id.is_empty() && self.id != fragment.id;
        self.has_changed_id |=
            has_other_id && fragment.index.is_some() && !self.arguments.is_whole();
        self.is_named_again |= (self.arguments.is_whole()
            || has_other_id && self.arguments.is_blank())
            && fragment.is_blank()
            && !self.name.is_empty()
            && !fragment.name.is_empty();
        if !fragment.is_blank() {
            self.digest.take();
        }
        let mut bytes = fragment.input.len();
        self.held.push_str(&self.arguments.push(&fragment.input)?);
        for (known, given) in [(&mut self.id, fragment.id), (&mut self.name, fragment.name)] {
            if known.is_empty() {
                bytes += given.len();
                *known = given;
            }
        }
        for (name, value) in fragment.others.0 {
            bytes += name.len() + value.get().len();
            self.others.insert(name, Json::encode(value)?);
        }
        Ok(bytes)
    }

    fn start(&mut self) -> Result<CallStart, Error> {
        let mut members = mem::take(&mut self.others);
        let role = members.is_empty().then_some(VendorRole::Metadata);
        if needs_keeping(&self.id) {
            members.insert("id".to_owned(), Json::encode(&self.id)?);
        }
        let mut start = CallStart::new(&self.id, &self.name);
        if !members.is_empty() {
            let mut vendor = Vendor::new(WIRE, Json::encode(&members)?);
            vendor.role = role;
            start.vendor = Some(vendor);
        }
        Ok(start)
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
