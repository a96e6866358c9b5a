//! The state machine behind a lock, with the tasks that wait for it to change.

use std::{
    collections::BTreeMap,
    fmt,
    sync::Arc,
    task::{Context, Waker},
    time::Duration,
};

use crate::{
    locks::{Lock, LockId, Table},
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
    /// The locks that this line's tickets hold on shared resources.
    locks: BTreeMap<TicketId, Vec<Lock>>,
}

/// What a task can wait to hear of. An abort wakes every waiter, whatever its topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Topic {
    Ticket(TicketId),
    Commit(BatchId),
    Abort,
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
        let locks = if after.is_none() { locked.take_locks(id) } else { None };
        drop(locked);
        drop(locks);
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
    /// Keeps a lock until the ticket is done. Hands it back if the ticket already is, so that it can
    /// be dropped outside the line's mutex.
    pub(crate) fn keep_lock(&mut self, id: TicketId, lock: Lock) -> Result<(), Lock> {
        if self.state.phase(id).is_none() {
            return Err(lock);
        }
        self.locks.entry(id).or_default().push(lock);
        Ok(())
    }

    pub(crate) fn lock_of(&self, id: TicketId, table: &Arc<Mutex<Table>>) -> Option<LockId> {
        self.locks.get(&id)?.iter().find_map(|lock| lock.id_in(table))
    }

    /// The locks of this line that the ticket does not wait for: a barrier passes background work.
    pub(crate) fn locks_passed_by(&self, id: TicketId, table: &Arc<Mutex<Table>>) -> Vec<LockId> {
        if !self.state.is_barrier(id) {
            return Vec::new();
        }
        self.locks.values().flatten().filter_map(|lock| lock.id_in(table)).collect()
    }

    pub(crate) fn take_locks(&mut self, id: TicketId) -> Option<Vec<Lock>> {
        let locks = self.locks.remove(&id)?;
        if self.locks.is_empty() {
            // An emptied map keeps a node, which every idle session would pay for.
            self.locks = BTreeMap::new();
        }
        Some(locks)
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
