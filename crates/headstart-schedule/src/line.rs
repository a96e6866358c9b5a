//! The state machine behind a lock, with the tasks that wait for it to change.

use std::{
    collections::BTreeMap,
    fmt,
    sync::Arc,
    task::{Context, Waker},
    time::Duration,
};

use crate::{
    state::{BatchId, State, TicketId},
    sync::{Mutex, MutexGuard, lock},
};

/// One scheduler's line. Nothing is called, woken or dropped under its lock but the state machine.
pub(crate) struct Line {
    locked: Mutex<Locked>,
    /// How long a call waits for an overdue one.
    pub(crate) grace_period: Duration,
    /// How long a call waits for background work.
    pub(crate) background_timeout: Duration,
}

#[derive(Default)]
pub(crate) struct Locked {
    pub(crate) state: State,
    wakers: BTreeMap<(Topic, u64), Waker>,
    last_waiter: u64,
    /// The places that this line's tickets have in lines of shared resources.
    shared_places: BTreeMap<TicketId, Vec<SharedPlace>>,
}

/// What a task can wait to hear of. An abort wakes every waiter, whatever its topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Topic {
    Ticket(TicketId),
    Commit(BatchId),
    Abort,
}

/// A place in another line, given up when it is dropped.
pub(crate) struct SharedPlace {
    pub(crate) line: Arc<Line>,
    pub(crate) _reservation: Box<dyn Send>,
}

impl Line {
    pub(crate) fn new(grace_period: Duration, background_timeout: Duration) -> Self {
        Self { locked: Mutex::new(Locked::default()), grace_period, background_timeout }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Locked> {
        lock(&self.locked)
    }

    /// Applies a transition to a ticket, and wakes those who wait for it if its phase has changed.
    pub(crate) fn change_ticket(&self, id: TicketId, transition: impl FnOnce(&mut State)) {
        let mut locked = self.lock();
        let before = locked.state.phase(id);
        transition(&mut locked.state);
        let after = locked.state.phase(id);
        if before == after {
            return;
        }
        let wakers = locked.take_wakers(Topic::Ticket(id));
        let shared_places = if after.is_none() { locked.take_shared_places(id) } else { None };
        drop(locked);
        drop(shared_places);
        wakers.into_iter().for_each(Waker::wake);
    }

    pub(crate) fn commit(&self, id: BatchId) {
        let mut locked = self.lock();
        if let Some(batch) = locked.state.batch(id) {
            batch.committed = true;
        }
        let wakers = locked.take_wakers(Topic::Commit(id));
        drop(locked);
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Closes the batch's gate, and says whether a write had passed it.
    pub(crate) fn abort(&self, id: BatchId) -> bool {
        let mut locked = self.lock();
        let Some(batch) = locked.state.batch(id) else { return false };
        let write_started = batch.write_started;
        if !batch.aborted {
            batch.aborted = true;
            let wakers = std::mem::take(&mut locked.wakers);
            drop(locked);
            wakers.into_values().for_each(Waker::wake);
        }
        write_started
    }
}

impl Locked {
    /// Keeps a place in another line until the ticket is done. Hands it back if the ticket already
    /// is, so that it can be dropped outside the lock.
    pub(crate) fn keep_shared_place(
        &mut self,
        id: TicketId,
        place: SharedPlace,
    ) -> Result<(), SharedPlace> {
        if self.state.phase(id).is_none() {
            return Err(place);
        }
        self.shared_places.entry(id).or_default().push(place);
        Ok(())
    }

    pub(crate) fn has_shared_place(&self, id: TicketId, line: &Arc<Line>) -> bool {
        let mut places = self.shared_places.get(&id).into_iter().flatten();
        places.any(|place| Arc::ptr_eq(&place.line, line))
    }

    pub(crate) fn take_shared_places(&mut self, id: TicketId) -> Option<Vec<SharedPlace>> {
        self.shared_places.remove(&id)
    }

    fn take_wakers(&mut self, topic: Topic) -> Vec<Waker> {
        let waiting = self.wakers.extract_if((topic, 0)..=(topic, u64::MAX), |_, _| true);
        waiting.map(|(_, waker)| waker).collect()
    }
}

impl fmt::Debug for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Line").field("grace_period", &self.grace_period).finish_non_exhaustive()
    }
}

/// One future's subscription to a topic, which ends when it is dropped.
#[derive(Debug)]
pub(crate) struct Waiter {
    line: Arc<Line>,
    key: Option<(Topic, u64)>,
}

impl Waiter {
    pub(crate) fn new(line: Arc<Line>) -> Self {
        Self { line, key: None }
    }

    /// Looks at the state, and subscribes to the topic that `look` returns, if any. Both happen
    /// under one lock, so no change can fall between them.
    pub(crate) fn poll<T>(
        &mut self,
        cx: &Context<'_>,
        look: impl FnOnce(&mut State) -> (T, Option<Topic>),
    ) -> T {
        let mut locked = self.line.lock();
        let (seen, topic) = look(&mut locked.state);
        let old_waker = self.key.take().and_then(|key| locked.wakers.remove(&key));
        if let Some(topic) = topic {
            locked.last_waiter += 1;
            let key = (topic, locked.last_waiter);
            locked.wakers.insert(key, cx.waker().clone());
            self.key = Some(key);
        }
        drop(locked);
        drop(old_waker);
        seen
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let Some(key) = self.key else { return };
        let mut locked = self.line.lock();
        let waker = locked.wakers.remove(&key);
        if locked.wakers.is_empty() {
            // An emptied map keeps a node, which every idle session would pay for.
            locked.wakers = BTreeMap::new();
        }
        drop(locked);
        drop(waker);
    }
}
