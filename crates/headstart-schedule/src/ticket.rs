//! One call's place in line, and the handles on it.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use tokio::time::Instant;

use crate::{
    effects::Effects,
    line::Line,
    refused::Refused,
    state::{BatchId, Kind, Phase, TicketId, Waited},
    turn::Turn,
    write_log::Version,
};

/// A place in line for a call that the model has begun to write. It covers every resource until an
/// [`OrderLayer`](crate::OrderLayer) has classified the call.
///
/// Dropping it gives the place up, which is what becomes of a call that was cut.
#[derive(Debug)]
#[must_use = "dropping a reservation gives its place up"]
pub struct Reservation {
    ticket: Ticket,
}

impl Reservation {
    pub(crate) fn new(line: &Arc<Line>, batch: BatchId, label: Option<Arc<str>>) -> Self {
        let id = line.lock().state.reserve(batch, label);
        let inner =
            Inner { line: line.clone(), id, effects: OnceLock::new(), started: OnceLock::new() };
        Self { ticket: Ticket(Arc::new(inner)) }
    }

    /// Joins the place to its call, once that is complete.
    pub fn with<R>(self, request: R) -> Ticketed<R> {
        Ticketed { ticket: self.ticket.clone(), request, reservation: Some(self) }
    }

    /// The place's ticket. Keep a clone to ask later whether the call has started.
    pub fn ticket(&self) -> &Ticket {
        &self.ticket
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let Inner { line, id, .. } = &*self.ticket.0;
        let now = Instant::now();
        line.change_ticket(*id, |state| state.answer(*id, now));
    }
}

/// A view of one call's place in line. Cheap to clone, and keeping it holds nobody up.
#[derive(Clone)]
pub struct Ticket(pub(crate) Arc<Inner>);

/// The line forgets a ticket that is done, so the facts that outlast it are kept here.
pub(crate) struct Inner {
    pub(crate) line: Arc<Line>,
    pub(crate) id: TicketId,
    pub(crate) effects: OnceLock<Arc<Effects>>,
    started: OnceLock<Instant>,
}

impl Ticket {
    /// The call's effects, once it has been classified.
    pub fn effects(&self) -> Option<&Effects> {
        self.0.effects.get().map(Arc::as_ref)
    }

    /// Whether the call has passed the gate. After a timeout, this tells a write that may have
    /// taken effect from one that never ran.
    ///
    /// The answer is final once the call has its response, or its batch has been aborted.
    pub fn has_started(&self) -> bool {
        self.started().is_some()
    }

    /// When the call first passed the gate.
    #[doc(hidden)]
    pub fn started(&self) -> Option<Instant> {
        // The lock keeps this from looking in between an admission and its record.
        let _locked = self.0.line.lock();
        self.0.started.get().copied()
    }

    /// Whether the ticket is in a phase from which it could pass the gate.
    #[doc(hidden)]
    pub fn may_start(&self) -> bool {
        matches!(self.0.line.lock().state.phase(self.0.id), Some(Phase::Ready | Phase::Running))
    }

    #[doc(hidden)]
    pub fn is_withdrawn(&self) -> bool {
        self.0.line.lock().state.phase(self.0.id) == Some(Phase::Withdrawn)
    }

    /// Keeps the call from passing the gate from now on, and says whether it has passed it.
    #[doc(hidden)]
    pub fn withdraw(&self) -> bool {
        self.0.line.lock().state.withdraw(self.0.id);
        self.0.started.get().is_some()
    }

    /// Whether the tool, or a run nested in the call, is at work.
    #[doc(hidden)]
    pub fn is_working(&self) -> bool {
        self.0.line.lock().state.is_held(self.0.id)
    }

    /// A request for the layers, from a caller that keeps the reservation itself.
    #[doc(hidden)]
    pub fn with<R>(&self, request: R) -> Ticketed<R> {
        Ticketed { ticket: self.clone(), request, reservation: None }
    }

    /// Call it before the ticket is classified.
    #[doc(hidden)]
    pub fn set_kind(&self, kind: Kind) {
        self.0.line.lock().state.set_kind(self.0.id, kind);
    }

    /// Narrows the place to `effects`. Only the first classification counts.
    #[doc(hidden)]
    pub fn classify(&self, effects: Effects) {
        let Inner { line, id, .. } = &*self.0;
        let effects = self.0.effects.get_or_init(|| Arc::new(effects)).clone();
        line.change_ticket(*id, |state| state.classify(*id, effects));
    }

    pub(crate) fn turn(&self) -> Turn {
        Turn::new(&self.0.line, self.0.id, None)
    }

    /// Waits until no earlier call can still conflict with `effects`.
    #[doc(hidden)]
    pub async fn wait_for_conflicts(&self, effects: Effects) -> Result<(), Refused> {
        Turn::new(&self.0.line, self.0.id, Some(effects)).await
    }

    /// Passes the gate.
    #[doc(hidden)]
    pub fn pass_gate(&self) -> Result<GatePass, Refused> {
        let mut locked = self.0.line.lock();
        let runs_once = locked.state.pass_gate(self.0.id).map_err(Refused)?;
        self.0.started.get_or_init(Instant::now);
        drop(locked);
        Ok(GatePass { hold: Hold { ticket: self.clone() }, runs_once })
    }

    /// Keeps the place for more work. `None` if the place is gone.
    #[doc(hidden)]
    pub fn hold(&self) -> Option<Hold> {
        let is_held = self.0.line.lock().state.hold(self.0.id);
        is_held.then(|| Hold { ticket: self.clone() })
    }

    /// Sends away whoever waits for the ticket, until its reservation is dropped. Its shared
    /// resources are given up at once, since a decision may take hours.
    #[doc(hidden)]
    pub fn defer(&self) {
        let Inner { line, id, .. } = &*self.0;
        line.change_ticket(*id, |state| state.defer(*id));
        self.unlock();
    }

    /// Gives up the call's locks on shared resources.
    #[doc(hidden)]
    pub fn unlock(&self) {
        let locks = self.0.line.lock().take_locks(self.0.id);
        drop(locks);
    }

    /// Counts the call as a write that ran, although it never reached the gate.
    #[doc(hidden)]
    pub fn log_write(&self) {
        self.0.line.lock().state.log_write(self.0.id);
    }

    /// Like [`Scheduler::is_current`](crate::Scheduler::is_current), for a read made on this call's
    /// behalf: the call's own writes do not count.
    #[doc(hidden)]
    pub fn is_current(&self, since: Version, effects: &Effects) -> bool {
        self.0.line.lock().state.writes.is_current(since, effects, &[self.0.id])
    }

    /// Whether this ticket's place comes before that of `other`, in the same line.
    #[doc(hidden)]
    pub fn is_before(&self, other: &Self) -> bool {
        self.0.id < other.0.id
    }

    /// Hands over what the call has waited for so far, in order.
    #[doc(hidden)]
    pub fn take_waits(&self) -> Vec<Waited> {
        self.0.line.lock().state.take_waits(self.0.id)
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket")
            .field("number", &self.0.id)
            .field("effects", &self.effects())
            .finish_non_exhaustive()
    }
}

/// What a call gets for passing the gate.
#[derive(Debug)]
pub struct GatePass {
    pub(crate) hold: Hold,
    /// Whether the call is one that is never repeated, and so must not be dropped part-way.
    pub(crate) runs_once: bool,
}

/// Keeps a ticket's place until it is dropped, even after the call has its answer.
#[derive(Debug)]
pub struct Hold {
    ticket: Ticket,
}

impl Drop for Hold {
    fn drop(&mut self) {
        let Inner { line, id, .. } = &*self.ticket.0;
        line.change_ticket(*id, |state| state.release(*id));
    }
}

/// A request with its place in line: what the layers from [`OrderLayer`](crate::OrderLayer) to
/// [`GateLayer`](crate::GateLayer) are called with.
///
/// A clone names the same place, so a retry layer between the two can send it again.
#[derive(Debug)]
pub struct Ticketed<R> {
    pub(crate) ticket: Ticket,
    pub(crate) request: R,
    /// The order layer takes it, and keeps it until the call has its response.
    pub(crate) reservation: Option<Reservation>,
}

impl<R> Ticketed<R> {
    /// The request.
    pub fn request(&self) -> &R {
        &self.request
    }

    /// The request's ticket.
    pub fn ticket(&self) -> &Ticket {
        &self.ticket
    }

    #[doc(hidden)]
    pub fn into_request(self) -> R {
        self.request
    }
}

impl<R: Clone> Clone for Ticketed<R> {
    fn clone(&self) -> Self {
        self.ticket.with(self.request.clone())
    }
}
