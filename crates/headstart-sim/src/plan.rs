//! Lays a turn out as timed cues that belong to no wire. No I/O, no clock.

use std::{collections::HashSet, ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use headstart::model::StopReason;

use crate::{
    BYTES_PER_TOKEN, Fault, Gate, Turn,
    fault::Rejection,
    turn::{Item, Kind, Part},
};

/// Later than any test waits, and early enough to add to an `Instant`.
pub(crate) const NEVER: Duration = Duration::from_secs(30 * 365 * 86_400);

/// A block and its position in the reply.
#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub(crate) at: usize,
    pub(crate) part: Arc<Part>,
}

/// What a wire turns into events or bytes.
#[derive(Debug)]
pub(crate) enum Event {
    Start,
    Open(Slot),
    Delta(Slot, Range<usize>),
    /// The block closes, with this many bytes of its body sent.
    Close(Slot, usize),
    /// The block closes as incomplete, and leaves the reply.
    Withdraw(Slot),
    Stop(StopReason),
    End,
    /// Part of a recording.
    Chunk(Bytes),
    Ping,
    Error,
    Disconnect,
    Reject(Box<Rejection>),
}

#[derive(Debug)]
pub(crate) enum Act {
    Send(Event),
    Hold(Gate),
    /// Nothing more, or only pings at an interval.
    Stall(Option<Duration>),
    Eof,
}

#[derive(Debug)]
pub(crate) struct Cue {
    /// Time since the request in whole milliseconds, which is the grain of tokio's timers.
    pub(crate) due: Duration,
    pub(crate) act: Act,
}

impl Cue {
    /// The event, if it is one of those that a script counts.
    pub(crate) fn event(&self) -> Option<&Event> {
        match &self.act {
            Act::Send(Event::Error | Event::Disconnect | Event::Reject(_)) => None,
            Act::Send(event) => Some(event),
            _ => None,
        }
    }
}

pub(crate) fn cues(turn: &Turn) -> Vec<Cue> {
    let mut plan =
        Plan { turn, cues: Vec::new(), now: turn.first_token, late: Vec::new(), next: 0 };
    match plan.add_items(&turn.items) {
        Some(fault) => plan.fail(fault),
        None => plan.finish(turn.stop.clone()),
    }
    if let Some((events, fault)) = turn.fault_after
        && plan.rewind(events)
    {
        plan.fail(fault);
    }
    for (events, gate) in &turn.gates_after {
        let at = plan.index_after(*events).unwrap_or(plan.cues.len());
        let due = plan.cues[..at].last().map_or(Duration::ZERO, |cue| cue.due);
        plan.cues.insert(at, Cue { due, act: Act::Hold(gate.clone()) });
    }
    plan.cues.shrink_to_fit();
    plan.cues
}

struct Plan<'a> {
    turn: &'a Turn,
    cues: Vec<Cue>,
    now: Duration,
    /// Calls whose stops are put off.
    late: Vec<Slot>,
    /// The next block's position.
    next: usize,
}

impl Plan<'_> {
    fn push(&mut self, act: Act) {
        let millis = (self.now.min(NEVER).as_micros() as u64 + 500) / 1000;
        self.cues.push(Cue { due: Duration::from_millis(millis), act });
    }

    fn send(&mut self, event: Event) {
        self.push(Act::Send(event));
    }

    fn events(&self) -> impl Iterator<Item = &Event> {
        self.cues.iter().filter_map(Cue::event)
    }

    fn is_replay(&self) -> bool {
        matches!(self.turn.items.first(), Some(Item::Replay(_)))
    }

    /// Adds items up to the first fault, and returns that.
    fn add_items(&mut self, items: &[Item]) -> Option<Fault> {
        for item in items {
            match item {
                Item::Part(_) if self.turn.rejection.is_some() => {}
                Item::Part(part) => self.add_part(part.clone()),
                Item::Wait(time) => self.now = self.now.saturating_add(*time),
                Item::Gate(gate) => self.push(Act::Hold(gate.clone())),
                Item::Fault(fault) => return Some(*fault),
                Item::Replay(recording) => {
                    let from = self.now;
                    for (at, chunk) in &recording.chunks {
                        self.now = self.now.max(from.saturating_add(*at));
                        self.send(Event::Chunk(chunk.clone()));
                    }
                }
            }
        }
        None
    }

    fn start(&mut self) {
        if self.events().next().is_none() {
            self.send(Event::Start);
        }
    }

    fn add_part(&mut self, part: Arc<Part>) {
        self.start();
        let size = part.body.len();
        let written = match &part.kind {
            Kind::Call { name, .. } | Kind::ServerCall { name, .. } => name.len() + size,
            Kind::Fallback => {
                self.send_late_stops();
                0
            }
            _ => size,
        };
        let seconds = written as f64 / BYTES_PER_TOKEN as f64 / self.turn.tokens_per_second;
        let at_rate = Duration::try_from_secs_f64(seconds).unwrap_or(NEVER);
        let (from, lasting) = (self.now.min(NEVER), part.lasting.unwrap_or(at_rate).min(NEVER));
        let slot = Slot { at: self.next, part };
        self.next += 1;

        self.send(Event::Open(slot.clone()));
        let mut sent = 0;
        while sent < size {
            let end = slot.part.body.ceil_char_boundary(sent.saturating_add(self.turn.delta_size));
            self.now = from + lasting.mul_f64(end as f64 / size as f64);
            self.send(Event::Delta(slot.clone(), sent..end));
            sent = end;
        }
        self.now = from + lasting;
        match &slot.part {
            part if part.unclosed => {}
            part if part.is_call() && self.turn.late_stops => self.late.push(slot),
            _ => self.send(Event::Close(slot, size)),
        }
    }

    fn send_late_stops(&mut self) {
        for slot in std::mem::take(&mut self.late) {
            let size = slot.part.body.len();
            self.send(Event::Close(slot, size));
        }
    }

    fn finish(&mut self, stop: StopReason) {
        if let Some(rejection) = &self.turn.rejection {
            return self.send(Event::Reject(rejection.clone().into()));
        }
        if self.is_replay() {
            return self.push(Act::Eof);
        }
        self.start();
        self.send_late_stops();
        self.send(Event::Stop(stop));
        self.send(Event::End);
    }

    /// The index of the cue that follows the first `events` events.
    fn index_after(&self, events: usize) -> Option<usize> {
        let ends = self.cues.iter().zip(1..).filter_map(|(cue, end)| cue.event().map(|_| end));
        std::iter::once(0).chain(ends).nth(events)
    }

    /// Keeps the first `events` events, and returns whether there were more.
    fn rewind(&mut self, events: usize) -> bool {
        let more = self.events().nth(events).is_some();
        let Some(end) = self.index_after(events).filter(|_| more) else { return false };
        self.cues.truncate(end);
        self.now = self.cues.last().map_or(self.turn.first_token, |cue| cue.due);
        self.next = self.events().filter(|event| matches!(event, Event::Open(_))).count();
        true
    }

    fn fail(&mut self, fault: Fault) {
        match fault {
            Fault::Disconnect => self.send(Event::Disconnect),
            Fault::Error => self.send(Event::Error),
            Fault::Stall => self.push(Act::Stall(None)),
            Fault::Pings(interval) => self.push(Act::Stall(Some(interval))),
            Fault::Eof => self.push(Act::Eof),
            _ if self.is_replay() => self.push(Act::Eof),
            Fault::MaxTokens => self.stop_short(StopReason::MaxTokens),
            Fault::Refusal => self.stop_short(StopReason::Refusal),
            Fault::Fallback => self.start_over(),
        }
    }

    /// Takes back any ending, and returns the blocks that are open with the bytes sent of each.
    fn interrupt(&mut self) -> Vec<(Slot, usize)> {
        self.cues.pop_if(|cue| matches!(cue.event(), Some(Event::Stop(_))));
        self.late.clear();
        let mut open: Vec<(Slot, usize)> = Vec::new();
        for event in self.events() {
            match (event, open.last_mut()) {
                (Event::Open(slot), _) => open.push((slot.clone(), 0)),
                (Event::Delta(_, range), Some((_, sent))) => *sent = range.end,
                (Event::Close(slot, _) | Event::Withdraw(slot), _) => {
                    open.retain(|(other, _)| other.at != slot.at);
                }
                _ => {}
            }
        }
        open
    }

    fn stop_short(&mut self, stop: StopReason) {
        for (slot, sent) in self.interrupt() {
            let needs_more = matches!(slot.part.kind, Kind::Thinking | Kind::ServerCall { .. });
            if !needs_more && !slot.part.unclosed {
                self.send(Event::Close(slot, sent));
            }
        }
        self.finish(stop);
    }

    fn start_over(&mut self) {
        for (slot, sent) in self.interrupt() {
            let is_whole = match slot.part.kind {
                Kind::Call { .. } if sent == 0 => slot.at + 1 < self.next,
                Kind::Call { .. } => sent == slot.part.body.len(),
                Kind::Thinking | Kind::ServerCall { .. } => false,
                _ => true,
            };
            self.send(if is_whole { Event::Close(slot, sent) } else { Event::Withdraw(slot) });
        }
        let again = self.said_again();
        self.add_part(Part::new(Kind::Fallback, ""));
        self.add_items(&again);
        self.finish(self.turn.stop.clone());
    }

    /// The turn as a second model gives it. Answered server calls outlive a fallback and are not
    /// repeated. One that was cut off from its result is made again, under a new id.
    fn said_again(&self) -> Vec<Item> {
        let (mut begun, mut answered) = (HashSet::new(), HashSet::new());
        for event in self.events() {
            let Event::Open(slot) = event else { continue };
            match &slot.part.kind {
                Kind::ServerCall { id, .. } => begun.insert(id),
                Kind::ServerResult { id, .. } => answered.insert(id),
                _ => false,
            };
        }
        let has_result = |call: &str| {
            self.turn.items.iter().any(|item| {
                let Item::Part(part) = item else { return false };
                matches!(&part.kind, Kind::ServerResult { id, .. } if id == call)
            })
        };
        let mut items = self.turn.items.clone();
        items.retain_mut(|item| match item {
            Item::Part(part) => match &mut Arc::make_mut(part).kind {
                Kind::ServerCall { id, .. } | Kind::ServerResult { id, .. } => {
                    let is_repeated = !answered.contains(id);
                    if begun.contains(id) && has_result(id) {
                        id.push_str("_again");
                    }
                    is_repeated
                }
                _ => true,
            },
            Item::Fault(_) => false,
            _ => true,
        });
        items
    }
}
