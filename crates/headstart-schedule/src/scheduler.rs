//! The handles on a line and on one reply's calls.

use std::{future::poll_fn, sync::Arc, task::Poll, time::Duration};

use crate::{
    effects::Effects,
    line::{Line, Topic, Waiter},
    mode::Dispatch,
    state::{BatchId, BatchState},
    ticket::Reservation,
    write_log::Version,
};

const GRACE_PERIOD: Duration = Duration::from_secs(30);

/// The line in which the calls of one conversation wait for each other. Clones are the same line.
///
/// Keep it from one reply to the next: a write that has timed out may still be running when the
/// model asks for something that conflicts with it.
#[derive(Clone, Debug)]
pub struct Scheduler {
    pub(crate) line: Arc<Line>,
}

impl Scheduler {
    /// An empty line. A call in it waits up to 30 seconds for a conflicting one that has its
    /// response, as after a timeout, but is still running. It is then [refused](crate::Refused).
    pub fn new() -> Self {
        Self::with_limits(GRACE_PERIOD, GRACE_PERIOD)
    }

    #[doc(hidden)]
    pub fn with_limits(grace_period: Duration, background_timeout: Duration) -> Self {
        Self { line: Arc::new(Line::new(grace_period, background_timeout)) }
    }

    /// Begins the calls of one reply.
    pub fn batch(&self, mode: Dispatch) -> Batch {
        let id = self.line.lock().state.open_batch(mode);
        Batch { line: self.line.clone(), id }
    }

    /// The version of all that has been written so far. Take it just before a read that has no
    /// ticket, such as one that fills a cache.
    pub fn version(&self) -> Version {
        self.line.lock().state.writes.version()
    }

    /// Whether a read with these effects, begun at `since`, is still current: no write that
    /// conflicts with it has been running at any time since then. `since` must be a version of this
    /// scheduler.
    ///
    /// The last 1,024 writes are remembered. For a version older than those, the answer is no.
    pub fn is_current(&self, since: Version, effects: &Effects) -> bool {
        self.line.lock().state.writes.is_current(since, effects, &[])
    }
}

impl Default for Scheduler {
    fn default() -> Self {
        Self::new()
    }
}

/// The calls of one reply. [Commit](Self::commit) it when the reply has ended cleanly, and
/// [abort](Self::abort) it otherwise. Dropping it without a commit aborts it.
#[derive(Debug)]
pub struct Batch {
    line: Arc<Line>,
    id: BatchId,
}

impl Batch {
    /// Takes the next place in line. Call it in the order that the model wrote the calls, as each
    /// begins.
    pub fn reserve(&self) -> Reservation {
        Reservation::new(&self.line, self.id, None)
    }

    /// Like [`reserve`](Self::reserve), with a name for the waits and refusals that the call causes.
    #[doc(hidden)]
    pub fn reserve_labelled(&self, label: Arc<str>) -> Reservation {
        Reservation::new(&self.line, self.id, Some(label))
    }

    /// Says that the reply has ended cleanly, which lets the calls start that its [`Dispatch`] mode
    /// holds back.
    pub fn commit(&self) {
        self.line.commit(self.id);
    }

    /// Closes the gate: no call of this batch starts from now on, even after a commit. Calls that
    /// are running go on.
    pub fn abort(&self) -> Aborted {
        Aborted { write_started: self.line.abort(self.id) }
    }

    #[doc(hidden)]
    pub fn is_committed(&self) -> bool {
        self.state().is_some_and(|batch| batch.committed)
    }

    #[doc(hidden)]
    pub fn is_aborted(&self) -> bool {
        self.state().is_some_and(|batch| batch.aborted)
    }

    /// Completes when the batch is aborted.
    #[doc(hidden)]
    pub async fn aborted(&self) {
        let mut waiter = Waiter::new(self.line.clone());
        poll_fn(|cx| {
            waiter.poll(cx, |state| match state.batch(self.id) {
                Some(batch) if !batch.aborted => (Poll::Pending, Some(Topic::Abort)),
                _ => (Poll::Ready(()), None),
            })
        })
        .await;
    }

    fn state(&self) -> Option<BatchState> {
        self.line.lock().state.batch(self.id).copied()
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        if !self.is_committed() {
            self.abort();
        }
        self.line.lock().state.drop_batch(self.id);
    }
}

/// What had happened when a batch was [aborted](Batch::abort). It cannot change afterwards.
#[derive(Clone, Copy, Debug)]
pub struct Aborted {
    write_started: bool,
}

impl Aborted {
    /// Whether a write had passed the gate. If none had, the reply can be dropped and the same
    /// request sent again. If one had, keep the reply and its results, or the model will ask for
    /// that write a second time.
    pub fn write_started(&self) -> bool {
        self.write_started
    }
}
