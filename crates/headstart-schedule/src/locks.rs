//! The locks on resources that schedulers share.
//!
//! A call asks for all its resources at once, and waits for the earlier requests that conflict, so
//! calls that hold nothing cannot deadlock. A call can also work *under* calls that hold locks, as a
//! sub-agent's does. It does not wait for those, and goes ahead of the queue, which may be waiting
//! for them. Only such calls can wait for each other in a circle, and the one that would close the
//! circle is refused.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    task::{Context, Poll, Waker},
};

use crate::{
    effects::Effects,
    index::{Index, Marks},
    refused::{Reason, Refused},
    sync::{Mutex, lock},
    write_log::WriteLog,
};

/// Locks are numbered in the order that they were asked for.
pub(crate) type LockId = u64;

#[derive(Debug, Default)]
pub(crate) struct Table {
    last_id: LockId,
    requests: BTreeMap<LockId, Request>,
    claims: Index,
    /// The requests that work under others. There are seldom any.
    nested: BTreeSet<LockId>,
    pub(crate) writes: WriteLog,
}

#[derive(Debug)]
struct Request {
    effects: Arc<Effects>,
    marks: Marks,
    under: Vec<LockId>,
    is_granted: bool,
    /// The requests that wait for this one to go.
    waiters: BTreeMap<LockId, Waker>,
}

impl Table {
    /// The request that this one has to wait for next, if any.
    fn blocker(&self, id: LockId) -> Result<Option<LockId>, Reason> {
        if self.requests.len() == 1 {
            return Ok(None);
        }
        let request = &self.requests[&id];
        if request.under.is_empty() {
            let earlier = self.claims.latest_conflict(id, &request.effects);
            return Ok(earlier.or_else(|| self.holders_among(self.nested.iter(), id).next()));
        }
        let mut holders: Vec<_> = self.holders_among(self.requests.keys(), id).collect();
        let first = holders.first().copied();
        // A holder cannot end until the calls under it have their locks.
        let mut seen = BTreeSet::new();
        while let Some(holder) = holders.pop() {
            if request.under.contains(&holder) {
                return Err(Reason::Deadlock);
            }
            for &other in &self.nested {
                let Request { under, is_granted, .. } = &self.requests[&other];
                if !is_granted && under.contains(&holder) && seen.insert(other) {
                    holders.extend(self.holders_among(self.requests.keys(), other));
                }
            }
        }
        Ok(first)
    }

    /// Those of `candidates` that hold something which the request `id` must wait for.
    fn holders_among<'a>(
        &'a self,
        candidates: impl Iterator<Item = &'a LockId>,
        id: LockId,
    ) -> impl Iterator<Item = LockId> {
        let Request { effects, under, .. } = &self.requests[&id];
        candidates.copied().filter(move |candidate| {
            let other = &self.requests[candidate];
            other.is_granted && !under.contains(candidate) && other.effects.conflicts_with(effects)
        })
    }
}

/// A lock that is held or waited for, until it is dropped.
pub(crate) struct Lock {
    table: Arc<Mutex<Table>>,
    id: LockId,
}

impl Lock {
    pub(crate) fn request(
        table: &Arc<Mutex<Table>>,
        effects: Arc<Effects>,
        under: Vec<LockId>,
    ) -> Self {
        let mut locked = lock(table);
        locked.last_id += 1;
        let id = locked.last_id;
        if !under.is_empty() {
            locked.nested.insert(id);
        }
        let marks = locked.claims.insert(id, &effects);
        let request =
            Request { effects, marks, under, is_granted: false, waiters: BTreeMap::new() };
        locked.requests.insert(id, request);
        Self { table: table.clone(), id }
    }

    /// The lock's number, if it is one of `table`.
    pub(crate) fn id_in(&self, table: &Arc<Mutex<Table>>) -> Option<LockId> {
        Arc::ptr_eq(&self.table, table).then_some(self.id)
    }

    /// Takes the lock if nothing stands in its way. It is not polled again once it is ready.
    pub(crate) fn poll_granted(&self, cx: &Context<'_>) -> Poll<Result<(), Refused>> {
        let table = &mut *lock(&self.table);
        if let Some(blocker) = table.blocker(self.id).map_err(Refused)?
            && let Some(blocker) = table.requests.get_mut(&blocker)
        {
            blocker.waiters.insert(self.id, cx.waker().clone());
            return Poll::Pending;
        }
        if let Some(request) = table.requests.get_mut(&self.id) {
            request.is_granted = true;
            if request.effects.is_write() {
                table.writes.begin(self.id, request.effects.clone());
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let mut table = lock(&self.table);
        let Some(request) = table.requests.remove(&self.id) else { return };
        table.claims.remove(self.id, &request.marks);
        table.nested.remove(&self.id);
        table.writes.end(self.id);
        drop(table);
        request.waiters.into_values().for_each(Waker::wake);
    }
}
