//! The scheduler's rules, as a state machine with no I/O. It takes no lock, reads no clock and
//! wakes nobody.
//!
//! A ticket's life:
//!
//! ```text
//!       classify            take_turn        pass_gate          answer, while work goes on
//! Open ─────────► Classified ─────────► Ready ───────► Running ───► Overdue or Background
//!                                         │                                  │
//!                                         │ defer                            │ release the last hold
//!                                         ▼                                  ▼
//!                                      Deferred ──────── answer ─────────► done
//! ```
//!
//! A ticket that is ready or running can be withdrawn ahead of its answer. One that is answered
//! while no work goes on is done at once, from any phase. A ticket that is done is forgotten.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::time::Instant;

use crate::{
    effects::Effects,
    index::{Index, Marks},
    mode::Dispatch,
    refused::Reason,
    write_log::WriteLog,
};

/// Tickets are numbered in the order of their places in line.
pub(crate) type TicketId = u64;
pub(crate) type BatchId = u64;

#[derive(Debug, Default)]
pub(crate) struct State {
    last_id: u64,
    batches: BTreeMap<BatchId, BatchState>,
    tickets: BTreeMap<TicketId, TicketState>,
    /// The claims of the tickets that have been classified.
    claims: Index,
    /// The tickets that cover everything: the open ones, and barriers that have no answer yet.
    covering_all: BTreeSet<TicketId>,
    pub(crate) writes: WriteLog,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct BatchState {
    mode: Dispatch,
    pub(crate) committed: bool,
    pub(crate) aborted: bool,
    pub(crate) write_started: bool,
    /// Whether its owner has let go of it. It is forgotten with its last ticket then.
    dropped: bool,
    tickets: usize,
}

#[derive(Debug)]
struct TicketState {
    batch: BatchId,
    label: Option<Arc<str>>,
    phase: Phase,
    kind: Kind,
    /// `None` while the ticket is open.
    effects: Option<Arc<Effects>>,
    marks: Marks,
    /// How much work keeps the place: each try of the tool, and each run nested in the call.
    holds: usize,
    waited: Vec<Waited>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Nobody knows yet what the call touches, so it covers everything.
    Open,
    /// The call waits for its turn.
    Classified,
    /// The call's turn has come, and it is on its way to the gate.
    Ready,
    /// The call has passed the gate, and has no answer yet.
    Running,
    /// The call can no longer pass the gate, but keeps its place while its answer is worked on.
    Withdrawn,
    /// The call was answered, as by a timeout, but its work has not stopped.
    Overdue { since: Instant },
    /// The call has answered "started", and its work goes on as it should.
    Background { since: Instant },
    /// The call awaits a decision from outside, and so does whatever conflicts with it.
    Deferred,
}

/// How a call takes part in the order, apart from its effects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Kind {
    /// It waits for the answers of all earlier calls, and all later calls wait for its answer. Pure
    /// calls in the foreground are left out of both. It never waits for background work.
    pub barrier: bool,
    /// It answers as soon as its work has begun. Like a write, it is admitted only once.
    pub background: bool,
}

/// Something that kept a ticket from its turn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Waited {
    /// The earlier ticket with this label.
    Ticket(Arc<str>),
    /// The commit of its batch.
    Commit,
}

/// What stands between a ticket and its turn.
#[derive(Debug)]
pub(crate) enum Obstacle {
    Ticket { id: TicketId, label: Option<Arc<str>>, phase: Phase },
    Commit(BatchId),
}

impl TicketState {
    fn is_answered(&self) -> bool {
        matches!(self.phase, Phase::Overdue { .. } | Phase::Background { .. })
    }

    /// Whether the call is pure and in the foreground, so that no order concerns it.
    fn is_independent(&self) -> bool {
        self.kind == Kind::default() && self.phase != Phase::Open && self.marks.is_empty()
    }

    fn runs_once(&self) -> bool {
        self.kind.background || self.effects.as_ref().is_some_and(|effects| effects.is_write())
    }
}

impl State {
    pub(crate) fn open_batch(&mut self, mode: Dispatch) -> BatchId {
        self.last_id += 1;
        let batch = BatchState {
            mode,
            committed: false,
            aborted: false,
            write_started: false,
            dropped: false,
            tickets: 0,
        };
        self.batches.insert(self.last_id, batch);
        self.last_id
    }

    pub(crate) fn batch(&mut self, id: BatchId) -> Option<&mut BatchState> {
        self.batches.get_mut(&id)
    }

    pub(crate) fn drop_batch(&mut self, id: BatchId) {
        if let Some(batch) = self.batches.get_mut(&id) {
            batch.dropped = true;
        }
        self.forget_batch_if_unused(id);
    }

    /// Takes the next place in line.
    pub(crate) fn reserve(&mut self, batch: BatchId, label: Option<Arc<str>>) -> TicketId {
        self.last_id += 1;
        let ticket = TicketState {
            batch,
            label,
            phase: Phase::Open,
            kind: Kind::default(),
            effects: None,
            marks: Marks::new(),
            holds: 0,
            waited: Vec::new(),
        };
        self.tickets.insert(self.last_id, ticket);
        self.covering_all.insert(self.last_id);
        if let Some(batch) = self.batches.get_mut(&batch) {
            batch.tickets += 1;
        }
        self.last_id
    }

    /// The ticket's phase, or `None` once it is done.
    pub(crate) fn phase(&self, id: TicketId) -> Option<Phase> {
        self.tickets.get(&id).map(|ticket| ticket.phase)
    }

    pub(crate) fn is_held(&self, id: TicketId) -> bool {
        self.tickets.get(&id).is_some_and(|ticket| ticket.holds > 0)
    }

    pub(crate) fn is_barrier(&self, id: TicketId) -> bool {
        self.tickets.get(&id).is_some_and(|ticket| ticket.kind.barrier)
    }

    pub(crate) fn set_kind(&mut self, id: TicketId, kind: Kind) {
        if let Some(ticket) = self.tickets.get_mut(&id) {
            ticket.kind = kind;
        }
    }

    /// Narrows an open ticket to `effects`.
    pub(crate) fn classify(&mut self, id: TicketId, effects: Arc<Effects>) {
        let Some(ticket) = self.tickets.get_mut(&id) else { return };
        if ticket.phase != Phase::Open {
            return;
        }
        ticket.phase = Phase::Classified;
        ticket.marks = self.claims.insert(id, &effects);
        ticket.effects = Some(effects);
        if !ticket.kind.barrier {
            self.covering_all.remove(&id);
        }
    }

    /// Makes a classified ticket ready, or says what it has to wait for first.
    pub(crate) fn take_turn(&mut self, id: TicketId) -> Result<Option<Obstacle>, Reason> {
        let (ticket, batch) = self.ticket_in_live_batch(id)?;
        let (Phase::Classified, Some(effects)) = (ticket.phase, &ticket.effects) else {
            return Err(Reason::OutOfTurn);
        };
        if let Some(blocker) = self.latest_blocker(id, ticket, effects, batch.mode) {
            return self.wait_for(id, blocker).map(Some);
        }
        if batch.mode.waits_for_commit(effects) && !batch.committed {
            let obstacle = Obstacle::Commit(ticket.batch);
            self.note_wait(id, Waited::Commit);
            return Ok(Some(obstacle));
        }
        self.set_phase(id, Phase::Ready);
        Ok(None)
    }

    /// Says which earlier ticket could still conflict with `effects`, if any. It changes no phase.
    pub(crate) fn look_ahead(
        &mut self,
        id: TicketId,
        effects: &Effects,
    ) -> Result<Option<Obstacle>, Reason> {
        if !self.tickets.contains_key(&id) {
            return Ok(None);
        }
        let covering = self.covering_all.range(..id).next_back().copied();
        match covering.max(self.claims.latest_conflict(id, effects)) {
            Some(blocker) => self.wait_for(id, blocker).map(Some),
            None => Ok(None),
        }
    }

    /// Lets a ticket through the gate, and adds a hold for the work that follows. Returns whether
    /// the ticket is one that passes only once.
    pub(crate) fn pass_gate(&mut self, id: TicketId) -> Result<bool, Reason> {
        let (ticket, _) = self.ticket_in_live_batch(id)?;
        let (batch, runs_once) = (ticket.batch, ticket.runs_once());
        match ticket.phase {
            Phase::Running if runs_once => return Err(Reason::Repeated),
            Phase::Ready | Phase::Running => {}
            _ => return Err(Reason::OutOfTurn),
        }
        self.set_phase(id, Phase::Running);
        self.hold(id);
        self.log_write(id);
        if let Some(batch) = self.batches.get_mut(&batch) {
            batch.write_started |= runs_once;
        }
        Ok(runs_once)
    }

    /// Counts the ticket's write, if it is one, as running from now until the ticket is done.
    pub(crate) fn log_write(&mut self, id: TicketId) {
        if let Some(TicketState { effects: Some(effects), .. }) = self.tickets.get(&id)
            && effects.is_write()
        {
            self.writes.begin(id, effects.clone());
        }
    }

    /// Keeps the ticket's place for one more piece of work. Returns false if the ticket is done.
    pub(crate) fn hold(&mut self, id: TicketId) -> bool {
        let Some(ticket) = self.tickets.get_mut(&id) else { return false };
        ticket.holds += 1;
        true
    }

    /// Takes back one hold.
    pub(crate) fn release(&mut self, id: TicketId) {
        let Some(ticket) = self.tickets.get_mut(&id) else { return };
        ticket.holds -= 1;
        if ticket.holds == 0 && ticket.is_answered() {
            self.remove(id);
        }
    }

    /// Keeps a ticket that is ready or running from passing the gate, for the first time or again.
    pub(crate) fn withdraw(&mut self, id: TicketId) {
        if matches!(self.phase(id), Some(Phase::Ready | Phase::Running)) {
            self.set_phase(id, Phase::Withdrawn);
        }
    }

    pub(crate) fn defer(&mut self, id: TicketId) {
        self.set_phase(id, Phase::Deferred);
    }

    /// Records that the call has its answer. Work that goes on holds up only the calls that
    /// conflict with it.
    pub(crate) fn answer(&mut self, id: TicketId, now: Instant) {
        let Some(ticket) = self.tickets.get_mut(&id) else { return };
        if ticket.holds == 0 {
            return self.remove(id);
        }
        if ticket.phase != Phase::Open {
            self.covering_all.remove(&id);
        }
        if !ticket.kind.background {
            ticket.phase = Phase::Overdue { since: now };
            return;
        }
        ticket.phase = Phase::Background { since: now };
        // Background work that kept a claim on everything would stop the whole session.
        if let Some(effects) = &ticket.effects {
            self.claims.remove(id, &ticket.marks);
            ticket.marks = self.claims.insert(id, &Effects::clone(effects).named());
        }
    }

    /// Hands over what the ticket has waited for so far, in order.
    pub(crate) fn take_waits(&mut self, id: TicketId) -> Vec<Waited> {
        match self.tickets.get_mut(&id) {
            Some(ticket) => std::mem::take(&mut ticket.waited),
            None => Vec::new(),
        }
    }

    /// The last ticket before this one that it must wait for. Waiting for the last first means that
    /// a ticket is seldom woken in vain.
    fn latest_blocker(
        &self,
        id: TicketId,
        ticket: &TicketState,
        effects: &Effects,
        mode: Dispatch,
    ) -> Option<TicketId> {
        if self.tickets.first_key_value().is_some_and(|(&first, _)| first == id) {
            return None;
        }
        let mut blocker = self.claims.latest_conflict(id, effects);
        if ticket.kind.barrier {
            while let Some(earlier) = blocker
                && matches!(self.phase(earlier), Some(Phase::Background { .. }))
            {
                blocker = self.claims.latest_conflict(earlier, effects);
            }
            blocker = blocker.max(self.latest_unanswered(id, |other| !other.is_independent()));
        }
        if mode == Dispatch::Sequential {
            blocker = blocker.max(self.latest_unanswered(id, |_| true));
        }
        if !ticket.is_independent() {
            blocker = blocker.max(self.covering_all.range(..id).next_back().copied());
        }
        blocker
    }

    fn latest_unanswered(
        &self,
        before: TicketId,
        counts: impl Fn(&TicketState) -> bool,
    ) -> Option<TicketId> {
        let mut earlier = self.tickets.range(..before);
        earlier.rfind(|(_, ticket)| !ticket.is_answered() && counts(ticket)).map(|(&id, _)| id)
    }

    fn wait_for(&mut self, id: TicketId, blocker: TicketId) -> Result<Obstacle, Reason> {
        let ticket = self.tickets.get(&blocker).ok_or(Reason::OutOfTurn)?;
        let (phase, label) = (ticket.phase, ticket.label.clone());
        // An open ticket may turn out not to conflict, so that wait is not put down to it.
        if phase != Phase::Open
            && let Some(label) = &label
        {
            self.note_wait(id, Waited::Ticket(label.clone()));
        }
        if phase == Phase::Deferred {
            return Err(Reason::BehindDeferred);
        }
        Ok(Obstacle::Ticket { id: blocker, label, phase })
    }

    fn note_wait(&mut self, id: TicketId, wait: Waited) {
        if let Some(ticket) = self.tickets.get_mut(&id)
            && ticket.waited.last() != Some(&wait)
        {
            ticket.waited.push(wait);
        }
    }

    fn ticket_in_live_batch(&self, id: TicketId) -> Result<(&TicketState, &BatchState), Reason> {
        let ticket = self.tickets.get(&id).ok_or(Reason::OutOfTurn)?;
        match self.batches.get(&ticket.batch) {
            Some(batch) if !batch.aborted => Ok((ticket, batch)),
            _ => Err(Reason::Aborted),
        }
    }

    fn set_phase(&mut self, id: TicketId, phase: Phase) {
        if let Some(ticket) = self.tickets.get_mut(&id) {
            ticket.phase = phase;
        }
    }

    fn remove(&mut self, id: TicketId) {
        let Some(ticket) = self.tickets.remove(&id) else { return };
        self.claims.remove(id, &ticket.marks);
        self.covering_all.remove(&id);
        self.writes.end(id);
        if let Some(batch) = self.batches.get_mut(&ticket.batch) {
            batch.tickets -= 1;
        }
        self.forget_batch_if_unused(ticket.batch);
    }

    fn forget_batch_if_unused(&mut self, id: BatchId) {
        if self.batches.get(&id).is_some_and(|batch| batch.dropped && batch.tickets == 0) {
            self.batches.remove(&id);
        }
        if self.batches.is_empty() {
            // Emptied maps keep a node each, which every idle session would pay for.
            let writes = std::mem::take(&mut self.writes);
            *self = Self { last_id: self.last_id, writes, ..Self::default() };
        }
    }
}
