//! Turns a [`Turn`] into a list of timed actions, the same for every wire. No I/O, no clock.

use std::{collections::HashSet, ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use headstart::model::StopReason;

use crate::{
    BYTES_PER_TOKEN, Fault, Gate, Turn,
    fault::Rejection,
    turn::{Kind, Part, Step},
};

/// Later than any test waits, and early enough to add to an `Instant`.
pub(crate) const NEVER: Duration = Duration::from_secs(30 * 365 * 86_400);

/// A block and its position in the reply.
#[derive(Clone, Debug)]
pub(crate) struct PlacedPart {
    pub(crate) at: usize,
    pub(crate) part: Arc<Part>,
}

/// What a wire turns into events or bytes.
#[derive(Debug)]
pub(crate) enum Event {
    Start,
    Open(PlacedPart),
    Delta(PlacedPart, Range<usize>),
    /// The block closes, with this many bytes of its body sent.
    Close(PlacedPart, usize),
    /// The block closes as incomplete, and leaves the reply.
    Withdraw(PlacedPart),
    Stop(StopReason),
    End,
    /// Part of a recording.
    Chunk(Bytes),
    Ping,
    Error,
    Disconnect,
    Reject(Box<Rejection>),
}

/// What the player does at one moment of a reply.
#[derive(Debug)]
pub(crate) enum Act {
    Send(Event),
    /// Waits until the gate opens.
    Hold(Gate),
    /// Sends nothing more, or only pings at an interval.
    Stall(Option<Duration>),
    /// Ends the body with no terminator.
    Eof,
}

/// An action, and when it is due.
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

/// The actions that play the turn, with its faults and gates in place.
pub(crate) fn cues(turn: &Turn) -> Vec<Cue> {
    let mut plan = Planner {
        turn,
        cues: Vec::with_capacity(usual_cues(turn)),
        now: turn.first_token,
        late_stops: Vec::new(),
        next_position: 0,
    };
    match plan.add_steps(&turn.steps) {
        Some(fault) => plan.fail(fault),
        None => plan.finish(turn.stop.clone()),
    }
    if let Some((events, fault)) = turn.fault_after
        && plan.truncate(events)
    {
        plan.fail(fault);
    }
    for (events, gate) in &turn.gates_after {
        let at = plan.index_after(*events).unwrap_or(plan.cues.len());
        let due = plan.cues[..at].last().map_or(Duration::ZERO, |cue| cue.due);
        plan.cues.insert(at, Cue { due, act: Act::Hold(gate.clone()) });
    }
    plan.cues
}

/// How many cues a turn with no faults or gates has: a start, an end, a stop reason, and each block's.
fn usual_cues(turn: &Turn) -> usize {
    let of_step = |step: &Step| match step {
        Step::Part(part) => part.body.len().div_ceil(turn.delta_size) + 2,
        _ => 0,
    };
    turn.steps.iter().map(of_step).sum::<usize>() + 3
}

/// Builds the list of cues, and keeps track of the time that they have taken.
struct Planner<'a> {
    turn: &'a Turn,
    cues: Vec<Cue>,
    now: Duration,
    /// Calls whose stops are put off.
    late_stops: Vec<PlacedPart>,
    /// The next block's position.
    next_position: usize,
}

impl Planner<'_> {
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
        matches!(self.turn.steps.first(), Some(Step::Replay(_)))
    }

    /// Adds steps up to the first fault, and returns that.
    fn add_steps(&mut self, steps: &[Step]) -> Option<Fault> {
        for step in steps {
            match step {
                Step::Part(_) if self.turn.rejection.is_some() => {}
                Step::Part(part) => self.add_part(part.clone()),
                Step::Wait(time) => self.now = self.now.saturating_add(*time),
                Step::Gate(gate) => self.push(Act::Hold(gate.clone())),
                Step::Fault(fault) => return Some(*fault),
                Step::Replay(recording) => {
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
        let from = self.now.min(NEVER);
        let lasting = part.lasting.unwrap_or(at_rate).min(NEVER);
        let placed = PlacedPart { at: self.next_position, part };
        self.next_position += 1;

        self.send(Event::Open(placed.clone()));
        let mut sent = 0;
        while sent < size {
            let end =
                placed.part.body.ceil_char_boundary(sent.saturating_add(self.turn.delta_size));
            self.now = from + lasting.mul_f64(end as f64 / size as f64);
            self.send(Event::Delta(placed.clone(), sent..end));
            sent = end;
        }
        self.now = from + lasting;
        if placed.part.unclosed {
            return;
        }
        if placed.part.is_call() && self.turn.late_stops {
            self.late_stops.push(placed);
        } else {
            self.send(Event::Close(placed, size));
        }
    }

    fn send_late_stops(&mut self) {
        for placed in std::mem::take(&mut self.late_stops) {
            let size = placed.part.body.len();
            self.send(Event::Close(placed, size));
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
    fn truncate(&mut self, events: usize) -> bool {
        if self.events().nth(events).is_none() {
            return false;
        }
        let Some(end) = self.index_after(events) else { return false };
        self.cues.truncate(end);
        self.now = self.cues.last().map_or(self.turn.first_token, |cue| cue.due);
        self.next_position = self.events().filter(|event| matches!(event, Event::Open(_))).count();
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
            Fault::MaxTokens => self.end_early(StopReason::MaxTokens),
            Fault::Refusal => self.end_early(StopReason::Refusal),
            Fault::Fallback => self.fall_back(),
        }
    }

    /// Takes back any ending, and returns the blocks that are open with the bytes sent of each.
    fn open_blocks_at_break(&mut self) -> Vec<(PlacedPart, usize)> {
        self.cues.pop_if(|cue| matches!(cue.event(), Some(Event::Stop(_))));
        self.late_stops.clear();
        let mut open: Vec<(PlacedPart, usize)> = Vec::new();
        for event in self.events() {
            match (event, open.last_mut()) {
                (Event::Open(placed), _) => open.push((placed.clone(), 0)),
                (Event::Delta(_, range), Some((_, sent))) => *sent = range.end,
                (Event::Close(placed, _) | Event::Withdraw(placed), _) => {
                    open.retain(|(other, _)| other.at != placed.at);
                }
                _ => {}
            }
        }
        open
    }

    /// Ends the reply here. Text and calls are closed where they stand, as real servers close them.
    fn end_early(&mut self, stop: StopReason) {
        for (placed, sent) in self.open_blocks_at_break() {
            let needs_more = matches!(placed.part.kind, Kind::Thinking | Kind::ServerCall { .. });
            if !needs_more && !placed.part.unclosed {
                self.send(Event::Close(placed, sent));
            }
        }
        self.finish(stop);
    }

    /// Withdraws the blocks that are not whole, and has a second model give the turn again.
    fn fall_back(&mut self) {
        for (placed, sent) in self.open_blocks_at_break() {
            let is_whole = match placed.part.kind {
                Kind::Call { .. } if sent == 0 => placed.at + 1 < self.next_position,
                Kind::Call { .. } => sent == placed.part.body.len(),
                Kind::Thinking | Kind::ServerCall { .. } => false,
                _ => true,
            };
            self.send(if is_whole { Event::Close(placed, sent) } else { Event::Withdraw(placed) });
        }
        let again = self.steps_after_fallback();
        self.add_part(Part::new(Kind::Fallback, ""));
        self.add_steps(&again);
        self.finish(self.turn.stop.clone());
    }

    /// The turn as a second model gives it. Answered server calls outlive a fallback and are not
    /// repeated. One that was cut off from its result is made again, under a new id.
    fn steps_after_fallback(&self) -> Vec<Step> {
        let mut begun = HashSet::new();
        let mut answered = HashSet::new();
        for event in self.events() {
            let Event::Open(placed) = event else { continue };
            match &placed.part.kind {
                Kind::ServerCall { id, .. } => begun.insert(id),
                Kind::ServerResult { id, .. } => answered.insert(id),
                _ => false,
            };
        }
        let has_result = |call: &str| {
            self.turn.steps.iter().any(|step| {
                let Step::Part(part) = step else { return false };
                matches!(&part.kind, Kind::ServerResult { id, .. } if id == call)
            })
        };
        let mut steps = self.turn.steps.clone();
        steps.retain_mut(|step| match step {
            Step::Part(part) => match &mut Arc::make_mut(part).kind {
                Kind::ServerCall { id, .. } | Kind::ServerResult { id, .. } => {
                    let is_repeated = !answered.contains(id);
                    if begun.contains(id) && has_result(id) {
                        id.push_str("_again");
                    }
                    is_repeated
                }
                _ => true,
            },
            Step::Fault(_) => false,
            _ => true,
        });
        steps
    }
}
