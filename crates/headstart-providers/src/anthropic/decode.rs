//! From the events of one message to model events.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
};

use headstart_model::{
    Error, ErrorKind, ModelEvent, StopReason,
    internal::{Members, check_block_count, check_reply_size},
    message::{Block, VendorRole},
};
use serde::Deserialize;
use serde_json::{json, value::RawValue};

use super::{
    CONTAINER,
    block::{Delta, Open, read, vendor},
    usage::{Counts, Meter},
};
use crate::{
    sse,
    wire::{Decoder, Events, malformed, missing_call, promises_a_call, reported, stop_reason},
};

/// The fields of all events.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Frame<'a> {
    #[serde(rename = "type", borrow)]
    kind: Cow<'a, str>,
    index: Option<u64>,
    delta: Option<Delta<'a>>,
    content_block: Option<&'a RawValue>,
    incomplete: Option<bool>,
    message: Option<&'a RawValue>,
    usage: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

/// The `message` of a `message_start`. A member of another type than expected counts as absent.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Head<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    model: Option<&'a RawValue>,
    stop_reason: Option<&'a RawValue>,
    usage: Option<&'a RawValue>,
    container: Option<&'a RawValue>,
    content: Option<&'a RawValue>,
}

#[derive(Debug)]
pub(super) struct MessageDecoder {
    /// The message's id, once it has started.
    id: Option<String>,
    /// By the wire's index, which a fallback can reuse. Calls stay here after their stop.
    open: BTreeMap<u64, Open>,
    /// How many positions have been given out.
    blocks: usize,
    /// The bytes that have been kept here, where the runtime cannot count them.
    held: usize,
    /// Whether the last block was a call that closed with no input.
    after_empty_call: bool,
    has_call: bool,
    /// Server calls that were left out. Their results must be too.
    dropped: HashSet<String>,
    /// The container that has been reported, and the one that the message's end named.
    container: Option<String>,
    last_container: Option<String>,
    /// The stop reason, in the wire's words.
    stop: Option<String>,
    /// Whether that came after the content, and so shows that the content is whole.
    has_ended: bool,
    /// The index of the latest block, for events that give none.
    latest: u64,
    meter: Meter,
}

impl Decoder for MessageDecoder {
    fn event(&mut self, event: &sse::Event<'_>, out: &mut Events) -> Result<(), Error> {
        let frame: Frame = match serde_json::from_str(&event.data) {
            Ok(frame) => frame,
            Err(error) => return unreadable(event, error),
        };
        let kind = if frame.kind.is_empty() { &event.name } else { &*frame.kind };
        let lacks = |field| malformed(format_args!("a `{kind}` has no `{field}`"));
        let index = frame.index.unwrap_or(self.latest);
        match kind {
            "content_block_delta" => {
                self.delta(index, frame.delta.ok_or_else(|| lacks("delta"))?, out)
            }
            "content_block_start" => {
                self.start(index, frame.content_block.ok_or_else(|| lacks("content_block"))?, out)
            }
            "content_block_stop" => self.close(index, frame.incomplete == Some(true), out),
            "message_start" => self.begin(frame.message.ok_or_else(|| lacks("message"))?, out),
            "message_delta" => {
                let delta = frame.delta.unwrap_or_default();
                let stop = delta.stop_reason.filter(|reason| !reason.is_empty());
                self.has_ended |= stop.is_some();
                self.stop = stop.or(self.stop.take());
                self.last_container = container_id(delta.container).or(self.last_container.take());
                self.count(frame.usage.or(delta.usage), out);
                Ok(())
            }
            "message_stop" => self.end(out),
            "error" => Err(reported(&event.data)),
            _ if event.name == "error" || (frame.kind.is_empty() && frame.error.is_some()) => {
                Err(reported(&event.data))
            }
            _ => Ok(()),
        }
    }

    fn finish(&mut self, out: &mut Events) -> Result<(), Error> {
        if self.has_ended {
            return self.end(out);
        }
        let missing = if self.id.is_some() { "message_stop" } else { "message_start" };
        Err(Error::new(ErrorKind::Connection, format!("the reply ended with no `{missing}`")))
    }
}

impl MessageDecoder {
    /// `model` stands in if the reply names none.
    pub(super) fn new(model: &str) -> Self {
        Self {
            id: None,
            open: BTreeMap::new(),
            blocks: 0,
            held: 0,
            after_empty_call: false,
            has_call: false,
            dropped: HashSet::new(),
            container: None,
            last_container: None,
            stop: None,
            has_ended: false,
            latest: 0,
            meter: Meter::new(model),
        }
    }

    /// The id that the server gave the message, if it gave one.
    pub(super) fn message_id(&self) -> Option<&str> {
        self.id.as_deref().filter(|id| !id.is_empty())
    }

    fn begin(&mut self, message: &RawValue, out: &mut Events) -> Result<(), Error> {
        let message: Head = serde_json::from_str(message.get()).map_err(malformed)?;
        let id: String = member(message.id).unwrap_or_default();
        match &self.id {
            None => self.id = Some(id),
            Some(known) if *known == id && self.blocks == 0 => return Ok(()),
            Some(_) => {
                let message = "a second `message_start` arrived inside the reply";
                return Err(Error::new(ErrorKind::Protocol, message).with_retryable(true));
            }
        }
        if let Some(model) = member::<String>(message.model).filter(|model| !model.is_empty()) {
            self.meter = Meter::new(&model);
        }
        self.stop = member(message.stop_reason);
        self.count(message.usage, out);
        self.report_container(container_id(message.container), out)?;
        for (index, block) in (0..).zip(member::<Vec<_>>(message.content).unwrap_or_default()) {
            self.start(index, block, out)?;
            self.close(index, false, out)?;
        }
        Ok(())
    }

    fn start(&mut self, index: u64, block: &RawValue, out: &mut Events) -> Result<(), Error> {
        self.hold(block.get().len())?;
        let fields = read(block)?;
        if fields.get::<String>("type").as_deref() == Some("fallback") {
            if let Some(model) = fields.get::<Members>("to").and_then(|to| to.get("model")) {
                self.meter.fall_back_to(model);
            }
            self.open.clear();
            self.after_empty_call = false;
            out.push_back(ModelEvent::Fallback(self.position()?, Block::Vendor(vendor(block)?)));
            return Ok(());
        }
        self.close(index, false, out)?;
        let open = Open::start(self.position()?, block, fields, out)?;
        self.has_call |= open.is_call();
        // The call before this block is complete now, however long its first delta takes.
        if std::mem::take(&mut self.after_empty_call) {
            out.extend(open.announce());
        }
        self.latest = index;
        if let Some(mut replaced) = self.open.insert(index, open) {
            replaced.settle(out)?;
        }
        Ok(())
    }

    fn delta(&mut self, index: u64, delta: Delta<'_>, out: &mut Events) -> Result<(), Error> {
        // Text and reasoning need no announced block.
        if let Some(start) = delta.implied_start()
            && self.open.get(&index).is_none_or(|open| open.is_left_by(&delta))
        {
            self.start(index, serde_json::from_str(start).map_err(malformed)?, out)?;
        }
        let Some(open) = self.open.get_mut(&index) else {
            let kind = delta.kind;
            return Err(malformed(format_args!("a `{kind}` for block {index}, which is not open")));
        };
        let bytes = open.push(delta, out)?;
        if bytes > 0 && out.is_empty() {
            out.push_back(ModelEvent::Working);
        }
        self.hold(bytes)
    }

    fn close(&mut self, index: u64, incomplete: bool, out: &mut Events) -> Result<(), Error> {
        if let Some(call) = self.open.get_mut(&index).filter(|open| open.is_call()) {
            call.close_call(incomplete, out)?;
            self.after_empty_call = call.is_empty_call() && !incomplete;
            return Ok(());
        }
        let Some(open) = self.open.remove(&index) else { return Ok(()) };
        let server_call = open.server_call();
        match open.finish(incomplete)? {
            Some((at, block)) => match block.vendor_role() {
                Some(VendorRole::ServerResult(id)) if self.dropped.contains(id) => {}
                _ => out.push_back(ModelEvent::Block(at, block)),
            },
            None => self.dropped.extend(server_call),
        }
        Ok(())
    }

    fn end(&mut self, out: &mut Events) -> Result<(), Error> {
        let stop = self.stop.take().ok_or_else(|| malformed("the message has no stop reason"))?;
        let stop = match stop.as_str() {
            reason if promises_a_call(reason) && !self.has_call => missing_call(),
            "pause_turn" | "compaction" => StopReason::Paused,
            "schema_enforcement_failed" => StopReason::Withdrawn,
            // It takes a quarter of an hour at least, so asking again is for the user to decide.
            "server_timeout" => StopReason::Other(stop),
            _ => stop_reason(stop)?,
        };
        let is_clean = stop == StopReason::Done;
        let left = self.open.iter().filter(|(_, open)| is_clean || !open.is_call());
        for index in left.map(|(&index, _)| index).collect::<Vec<_>>() {
            self.close(index, !is_clean, out)?;
        }
        if is_clean {
            self.open.values_mut().try_for_each(|open| open.settle(out))?;
        }
        // One more block would pass for the model moving on from a call that may have been cut.
        if is_clean || !self.after_empty_call {
            let id = self.last_container.take();
            self.report_container(id, out)?;
        }
        out.push_back(ModelEvent::End(stop));
        Ok(())
    }

    /// Counts that cannot be read are no reason to lose the reply.
    fn count(&mut self, usage: Option<&RawValue>, out: &mut Events) {
        match usage.map(|usage| serde_json::from_str::<Counts>(usage.get())) {
            Some(Ok(counts)) => self.meter.report(&counts, out),
            Some(Err(error)) => tracing::warn!(%error, "the reply's usage cannot be read"),
            None => {}
        }
    }

    fn report_container(&mut self, id: Option<String>, out: &mut Events) -> Result<(), Error> {
        if id.is_some() && id != self.container {
            let container = vendor(&json!({ "type": CONTAINER, "id": id }))?;
            let block = Block::Vendor(container.with_role(VendorRole::Metadata));
            out.push_back(ModelEvent::Block(self.position()?, block));
            self.container = id;
        }
        Ok(())
    }

    fn position(&mut self) -> Result<usize, Error> {
        self.blocks += 1;
        check_block_count(self.blocks)?;
        Ok(self.blocks - 1)
    }

    fn hold(&mut self, bytes: usize) -> Result<(), Error> {
        self.held += bytes;
        check_reply_size(self.held)
    }
}

/// Judges an event that is no [`Frame`]: one of an unknown kind may have any form.
fn unreadable(event: &sse::Event<'_>, error: serde_json::Error) -> Result<(), Error> {
    let kind = serde_json::from_str::<Members>(&event.data).ok().and_then(|data| data.get("type"));
    let kind: Option<String> = kind;
    match kind.as_deref().unwrap_or(&event.name) {
        "error" => Err(reported(&event.data)),
        // With neither a type nor a name, it may be a delta that was damaged.
        "message" if event.data.trim_start().starts_with('{') => Err(malformed(error)),
        "message_start"
        | "message_delta"
        | "message_stop"
        | "content_block_start"
        | "content_block_delta"
        | "content_block_stop" => Err(malformed(error)),
        _ => Ok(()),
    }
}

fn member<'a, T: Deserialize<'a>>(value: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(value?.get()).ok()
}

fn container_id(container: Option<&RawValue>) -> Option<String> {
    read(container?).ok()?.get("id")
}
