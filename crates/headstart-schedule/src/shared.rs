//! Exclusion between schedulers, on the resources that their calls name.

use std::{future::poll_fn, sync::Arc, task::Poll, time::Duration};

use crate::{
    effects::Effects,
    locks::{Lock, LockId, Table},
    refused::{Reason, Refused},
    resource::Resource,
    sync::{Mutex, lock},
    ticket::Ticket,
    write_log::Version,
};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Keeps the conflicting calls of different sessions from overlapping, on every resource that is
/// not [per session](Resource::per_session). Each agent has one. Clones are the same locks, so
/// several agents can share them.
///
/// A call locks all its resources at once, and keeps them until its tool has really ended. Reads
/// overlap with each other, and calls get a lock in the order that they asked.
///
/// This is exclusion for one call in one process, not a transaction. Another session can write
/// between a session's read and its next write, and another process is not held back.
///
/// In an agent, a call lets go of its lock while it waits for a layer's permit. The guards of a
/// call that needs approval run before the approver is asked, and again under the lock if another
/// session has written its resources meanwhile. A background call holds its lock for all of its
/// work. The calls of a sub-agent, and those after a hand-off, are ordered with the sessions of
/// every agent involved, and an agent that a tool runs works under that tool's lock.
#[derive(Clone, Debug)]
pub struct SharedResources {
    listed: Arc<[Resource]>,
    table: Arc<Mutex<Table>>,
    timeout: Duration,
}

impl SharedResources {
    /// Like the [default](Self::default), but a call also locks these resources if it only might
    /// touch them, as that of a tool which declares nothing might.
    ///
    /// ```
    /// use headstart_schedule::{Resource, SharedResources};
    ///
    /// let shared = SharedResources::new([Resource::new("stock")]);
    /// ```
    pub fn new(resources: impl IntoIterator<Item = Resource>) -> Self {
        Self { listed: resources.into_iter().collect(), table: Arc::default(), timeout: TIMEOUT }
    }

    /// Sets how long a call waits for its lock before it is refused. The default is 30 seconds.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Locks the resources of the ticket's call, until its tool has really ended. Call it between
    /// the [`OrderLayer`](crate::OrderLayer) and the [`GateLayer`](crate::GateLayer), after any wait
    /// for a person. Calling it again does nothing.
    ///
    /// # Errors
    ///
    /// If the timeout passes first, or the call is not classified yet or already has its response.
    pub async fn lock(&self, ticket: &Ticket) -> Result<(), Refused> {
        self.lock_under(ticket, &[]).await
    }

    /// Like [`lock`](Self::lock), for a call that works on behalf of the calls `above`.
    #[doc(hidden)]
    pub async fn lock_under(&self, ticket: &Ticket, above: &[&Ticket]) -> Result<(), Refused> {
        let effects = ticket.0.effects.get().ok_or(Refused(Reason::OutOfTurn))?;
        if !self.concerns(effects) || self.lock_of(ticket).is_some() {
            return Ok(());
        }
        let claims = if effects.claims().any(|(resource, _)| resource.is_per_session()) {
            Arc::new(effects.between_sessions(&self.listed))
        } else {
            effects.clone()
        };
        let mut under = self.locks_of(above);
        under.extend(ticket.0.line.lock().locks_passed_by(ticket.0.id, &self.table));

        let lock = Lock::request(&self.table, claims, under);
        // A lock that is free sets no timer.
        match poll_fn(|cx| Poll::Ready(lock.poll_granted(cx))).await {
            Poll::Ready(granted) => granted?,
            Poll::Pending => {
                let waiting =
                    tokio::time::timeout(self.timeout, poll_fn(|cx| lock.poll_granted(cx)));
                waiting.await.map_err(|_| Refused(Reason::SharedBusy(self.timeout)))??;
            }
        }
        let kept = ticket.0.line.lock().keep_lock(ticket.0.id, lock);
        kept.map_err(|_| Refused(Reason::OutOfTurn))
    }

    /// Whether a call with these effects needs a lock.
    #[doc(hidden)]
    pub fn concerns(&self, effects: &Effects) -> bool {
        effects.concerns_other_sessions(&self.listed)
    }

    /// Whether the two are the same locks.
    #[doc(hidden)]
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.table, &other.table)
    }

    /// The version of what all sessions have written under these locks.
    #[doc(hidden)]
    pub fn version(&self) -> Version {
        lock(&self.table).writes.version()
    }

    /// Whether no call but those `above` has held a lock for a write that conflicts with `effects`
    /// at any time since `since`.
    #[doc(hidden)]
    pub fn is_current(&self, since: Version, effects: &Effects, above: &[&Ticket]) -> bool {
        let own = self.locks_of(above);
        lock(&self.table).writes.is_current(since, effects, &own)
    }

    fn lock_of(&self, ticket: &Ticket) -> Option<LockId> {
        ticket.0.line.lock().lock_of(ticket.0.id, &self.table)
    }

    fn locks_of(&self, tickets: &[&Ticket]) -> Vec<LockId> {
        tickets.iter().filter_map(|ticket| self.lock_of(ticket)).collect()
    }
}

impl Default for SharedResources {
    /// Locks the resources that calls name. A claim on [everything](Resource::everything) names
    /// none.
    fn default() -> Self {
        Self::new([])
    }
}
