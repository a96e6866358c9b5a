//! Exclusion between schedulers, on the resources that they share.

use std::{sync::Arc, time::Duration};

use crate::{
    effects::{Effects, Resource},
    line::SharedPlace,
    mode::Dispatch,
    refused::{Reason, Refused},
    scheduler::Scheduler,
    ticket::Ticket,
    write_log::Version,
};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Resources on which the calls of different sessions must not overlap, such as a shop's stock.
/// Clones are the same lock, so several agents can share
/// one.
///
/// A call locks all the shared resources that it touches at once, and keeps them until its tool has
/// really ended. Reads overlap with each other, and calls get the lock in the order that they asked.
///
/// **This is exclusion for one call in one process, not a transaction.** Another session can write
/// between a session's read and its next write, and another process is not held back at all.
///
/// ```
/// use headstart_schedule::{Resource, SharedResources};
///
/// let shared = SharedResources::new([Resource::new("stock")]);
/// ```
#[derive(Clone, Debug)]
pub struct SharedResources {
    resources: Arc<[Resource]>,
    /// A line of its own. A call joins it already classified and with its turn come, so a slow
    /// reply or a pending approval in one session never holds up another.
    scheduler: Scheduler,
    timeout: Duration,
}

impl SharedResources {
    /// Shares these resources and all that lies below them. A [local](Resource::local) resource
    /// belongs to one session, and is never shared.
    pub fn new(resources: impl IntoIterator<Item = Resource>) -> Self {
        let resources = resources.into_iter().collect();
        Self { resources, scheduler: Scheduler::new(), timeout: TIMEOUT }
    }

    /// Sets how long a call waits for the lock before it is refused. The default is 30 seconds.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Locks the shared resources that the ticket's call touches, until its tool has really ended.
    /// Call it between the [`OrderLayer`](crate::OrderLayer) and the
    /// [`GateLayer`](crate::GateLayer), after any wait for a person. Calling it again does nothing.
    ///
    /// # Errors
    ///
    /// If the timeout passes first, or the call is not classified yet or already has its response.
    pub async fn lock(&self, ticket: &Ticket) -> Result<(), Refused> {
        let effects = ticket.effects().ok_or(Refused(Reason::OutOfTurn))?;
        let claims = effects.restricted_to(&self.resources);
        if claims == Effects::pure() || self.is_locked_by(ticket) {
            return Ok(());
        }
        let batch = self.scheduler.batch(Dispatch::Eager);
        batch.commit();
        let reservation = batch.reserve();
        reservation.ticket().classify(claims);
        match tokio::time::timeout(self.timeout, reservation.ticket().turn()).await {
            Ok(turn) => turn?,
            Err(_) => return Err(Refused(Reason::SharedBusy(self.timeout))),
        }
        reservation.ticket().log_write();

        let line = self.scheduler.line.clone();
        let place = SharedPlace { line, _reservation: Box::new(reservation) };
        let kept = ticket.0.line.lock().keep_shared_place(ticket.0.id, place);
        kept.map_err(|_| Refused(Reason::OutOfTurn))
    }

    #[doc(hidden)]
    pub fn is_locked_by(&self, ticket: &Ticket) -> bool {
        ticket.0.line.lock().has_shared_place(ticket.0.id, &self.scheduler.line)
    }

    /// The version of what all sessions have written to these resources.
    #[doc(hidden)]
    pub fn version(&self) -> Version {
        self.scheduler.version()
    }

    /// Whether no session has had the lock for a write that conflicts with `effects` since `since`.
    #[doc(hidden)]
    pub fn is_current(&self, since: Version, effects: &Effects) -> bool {
        self.scheduler.is_current(since, effects)
    }

    /// Whether a call with these effects needs the lock.
    #[doc(hidden)]
    pub fn concerns(&self, effects: &Effects) -> bool {
        effects.restricted_to(&self.resources) != Effects::pure()
    }
}
