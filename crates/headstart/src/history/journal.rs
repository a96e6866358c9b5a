//! Keeps a history and its store in step.

use std::{
    sync::{
        Arc, Mutex, OnceLock, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::TryStreamExt;
use tokio::{sync::Notify, time::Instant};

use super::{
    Entry, History, envelope,
    lease::{self, Holder, Lease, Stamp},
};
use crate::{
    error::{Error, ErrorKind},
    store::{DynStore, bounded, detached},
    util::lock,
};

/// A history, each change to which is stored before it is applied.
///
/// After a store fails nobody knows what it holds, so the journal takes nothing more: the session
/// has to be opened again.
#[derive(Debug)]
pub(crate) struct Journal {
    history: Mutex<History>,
    changed: Notify,
    failure: OnceLock<Error>,
    /// Set when a query has given its last answer. A notice that came later would never be read.
    sealed: AtomicBool,
    backing: Option<Backing>,
    pub(super) lease: Lease,
}

#[derive(Debug)]
struct Backing {
    store: Arc<dyn DynStore>,
    session: Arc<str>,
    timeout: Duration,
    /// Held for each append. It tells whether what the last process left open is closed yet.
    recovered: Arc<tokio::sync::Mutex<bool>>,
    released: AtomicBool,
}

impl Journal {
    pub(crate) fn new(
        session: Arc<str>,
        store: Option<Arc<dyn DynStore>>,
        timeout: Duration,
    ) -> Self {
        let lease = Lease::new(store.as_ref().and_then(|store| store.lease_term()));
        let backing = store.map(|store| Backing {
            store,
            session,
            timeout,
            recovered: Arc::default(),
            released: AtomicBool::new(false),
        });
        let (history, changed, failure, sealed) = Default::default();
        Self { history, changed, failure, sealed, backing, lease }
    }

    /// The store, unless the session is not stored.
    pub(crate) fn store(&self) -> Option<&Arc<dyn DynStore>> {
        self.backing.as_ref().map(|backing| &backing.store)
    }

    /// Names the session whose writes the journal's lease covers.
    pub(crate) fn set_holder(&self, holder: Weak<dyn Holder>) {
        self.lease.set_holder(holder);
    }

    /// Waits until the journal can be changed, because no other process can have a write running.
    /// Every change does so, but this wait can be cancelled.
    pub(crate) async fn take_over(&self) -> Result<(), Error> {
        self.lease.wait_for_others(self).await
    }

    /// Replays the stored records. Nothing is written until the first change, so that looking at a
    /// session does not fence off a process that is running it.
    pub(crate) async fn load(&self) -> Result<(), Error> {
        let Some(backing) = &self.backing else { return Ok(()) };
        let (mut history, mut stamp) = (History::default(), None);
        let mut parts = backing.bounded(async { Ok(backing.store.read(&backing.session)) }).await?;
        let first = backing.bounded(parts.try_next()).await;
        // If the load failed at once, any lock on the session is someone else's.
        let mut part = first.inspect_err(|_| backing.released.store(true, Ordering::Relaxed))?;
        while let Some(records) = part {
            for record in records {
                let seq = history.seq;
                let applied = envelope::decode(&record, seq).and_then(|envelope| {
                    stamp = envelope.lease;
                    history.audit(&envelope.entry)?;
                    Ok(history.apply(envelope.entry)?)
                });
                applied.map_err(|why| {
                    let place = backing.store.place_of(&backing.session, seq);
                    Error::new(ErrorKind::Store, format!("{place} {why}"))
                })?;
                tokio::task::consume_budget().await;
            }
            part = backing.bounded(parts.try_next()).await?;
        }
        self.lease.found(&history, stamp);
        *lock(&self.history) = history;
        Ok(())
    }

    /// Asks the store whether another writer has moved the session on, or deleted it. If so,
    /// [`check`](Self::check) fails from now on.
    pub(crate) async fn check_not_stale(&self) -> Result<(), Error> {
        let Some(backing) = &self.backing else { return Ok(()) };
        let applied = self.read(|history| history.seq);
        let stored = backing.bounded(backing.store.tally(&backing.session)).await?;
        if stored < applied {
            let message = format!("session {:?} has been deleted", backing.session);
            self.fail(Error::new(ErrorKind::Conflict, message));
        }
        let is_behind = || stored > self.read(|history| history.seq);
        if is_behind() {
            // The extra records may be this journal's own, stored and not yet applied.
            let _no_append = backing.recovered.lock().await;
            if is_behind() {
                let message = format!("another writer has moved session {:?} on", backing.session);
                self.fail(Error::new(ErrorKind::Conflict, message));
            }
        }
        Ok(())
    }

    pub(crate) fn read<T>(&self, look: impl FnOnce(&History) -> T) -> T {
        look(&lock(&self.history))
    }

    /// Looks at the history as it will be once what the last process left open is closed. Without
    /// that, a copy's model would ask again for a write that had started. Nothing is written here.
    pub(crate) async fn read_recovered<T>(
        &self,
        look: impl FnOnce(&History) -> T,
    ) -> Result<T, Error> {
        let Some(backing) = &self.backing else { return Ok(self.read(look)) };
        let recovered = backing.recovered.lock().await;
        if *recovered {
            return Ok(self.read(look));
        }
        let mut copy = self.read(History::clone);
        let entries = copy.recovery();
        apply_new(&mut copy, entries)?;
        Ok(look(&copy))
    }

    /// Waits until the history satisfies `done`.
    pub(crate) async fn until(&self, done: impl Fn(&History) -> bool) {
        loop {
            let changed = self.changed.notified();
            if self.read(&done) {
                return;
            }
            changed.await;
        }
    }

    /// Stores and applies the entries that `plan` draws up from the current history, and returns
    /// the sequence number of the first. On an error nothing is applied.
    pub(crate) async fn record<P>(self: &Arc<Self>, plan: P) -> Result<u64, Error>
    where
        P: FnOnce(&History) -> Result<Vec<Entry>, Error> + Send + 'static,
    {
        self.record_with(|history| Ok((plan(history)?, history.seq))).await
    }

    /// Like [`record`](Self::record), and returns the plan's other value.
    pub(crate) async fn record_with<P, T>(self: &Arc<Self>, plan: P) -> Result<T, Error>
    where
        P: FnOnce(&History) -> Result<(Vec<Entry>, T), Error> + Send + 'static,
        T: Send + 'static,
    {
        self.commit(plan, false).await
    }

    /// Records what has already happened. It is applied even if the store fails, so that the run
    /// hands back a true history; [`check`](Self::check) then fails.
    pub(crate) async fn note<P>(self: &Arc<Self>, plan: P)
    where
        P: FnOnce(&History) -> Vec<Entry> + Send + 'static,
    {
        if let Err(error) = self.commit(|history| Ok((plan(history), ())), true).await {
            tracing::warn!(%error, "a record was not stored");
        }
    }

    /// Fails if the store has failed, or the session has let go of it.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Seals the inbox, unless it has items to answer, or one that a fork holds. Returns whether it did.
    pub(crate) async fn seal(self: &Arc<Self>) -> Result<bool, Error> {
        let journal = self.clone();
        let plan = move |history: &History| {
            let is_due = history.has_items_to_answer() || history.has_held_items();
            journal.sealed.store(!is_due, Ordering::Relaxed);
            Ok((Vec::new(), !is_due))
        };
        self.record_with(plan).await
    }

    /// Whether the inbox is sealed. Call it within a plan, which no other plan overlaps.
    pub(crate) fn is_sealed(&self) -> bool {
        self.sealed.load(Ordering::Relaxed)
    }

    /// Lets go of the store once the appends that are under way have ended.
    pub(crate) async fn close(self: &Arc<Self>) {
        if self.lease.is_outdated(self) {
            // If this fails, the next process only waits for the lease to run out.
            _ = lease::beat(self).await;
        }
        if let Some(backing) = &self.backing {
            let _no_append = backing.recovered.lock().await;
            self.release();
        }
    }

    /// Lets go of the store, for good.
    pub(crate) fn release(&self) {
        if let Some(backing) = &self.backing
            && !backing.released.swap(true, Ordering::Relaxed)
        {
            self.fail(Error::new(ErrorKind::Closed, "the session is closed"));
            backing.store.let_go(&backing.session);
        }
    }

    async fn commit<P, T>(self: &Arc<Self>, plan: P, regardless: bool) -> Result<T, Error>
    where
        P: FnOnce(&History) -> Result<(Vec<Entry>, T), Error> + Send + 'static,
        T: Send + 'static,
    {
        let Some(backing) = &self.backing else {
            let mut history = lock(&self.history);
            let (entries, value) = plan(&history)?;
            return self.apply(&mut history, entries).map(|()| value);
        };
        // Boxed, so that it does not add to the size of every run and call.
        Box::pin(self.commit_to(backing, plan, regardless)).await
    }

    async fn commit_to<P, T>(
        self: &Arc<Self>,
        backing: &Backing,
        plan: P,
        regardless: bool,
    ) -> Result<T, Error>
    where
        P: FnOnce(&History) -> Result<(Vec<Entry>, T), Error> + Send + 'static,
        T: Send + 'static,
    {
        self.take_over().await?;
        let mut recovered = backing.recovered.clone().lock_owned().await;
        let journal = self.clone();
        detached(async move {
            if !std::mem::replace(&mut *recovered, true) {
                journal.append(journal.read(History::recovery), false).await?;
            }
            let (entries, value) = journal.read(plan)?;
            journal.append(entries, regardless).await.map(|()| value)
        })
        .await
    }

    async fn append(
        self: &Arc<Self>,
        mut entries: Vec<Entry>,
        regardless: bool,
    ) -> Result<(), Error> {
        let mut stored = self.check();
        let Some(backing) = self.backing.as_ref().filter(|_| !entries.is_empty()) else {
            return stored;
        };
        let sent = Instant::now();
        if stored.is_ok() {
            let (first, is_writing) = self.read(|history| (history.seq, history.is_writing()));
            let stamp = self.lease.prepare(is_writing, &mut entries);
            stored = backing.append(first, &entries, stamp).await.map_err(|error| self.fail(error));
        }
        if !regardless {
            stored.clone()?;
        }
        let applied = self.apply(&mut lock(&self.history), entries);
        stored.and(applied).inspect(|()| self.lease.renewed(sent, self))
    }

    fn apply(&self, history: &mut History, entries: Vec<Entry>) -> Result<(), Error> {
        let applied = apply_new(history, entries);
        self.changed.notify_waiters();
        applied.map_err(|error| self.fail(error))
    }

    /// Keeps the first failure, which is the cause of any others.
    fn fail(&self, error: Error) -> Error {
        self.failure.get_or_init(|| error).clone()
    }
}

impl Backing {
    async fn append(
        &self,
        first: u64,
        entries: &[Entry],
        lease: Option<Stamp>,
    ) -> Result<(), Error> {
        let records =
            (first..).zip(entries).map(|(seq, entry)| envelope::encode(entry, seq, lease));
        let records: Result<Vec<_>, Error> = records.collect();
        let write = async { self.store.write(&self.session, first, &records?).await };
        self.bounded(write).await
    }

    async fn bounded<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        bounded(self.timeout, work).await
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.release();
    }
}

fn apply_new(history: &mut History, entries: Vec<Entry>) -> Result<(), Error> {
    let applied = entries.into_iter().try_for_each(|entry| history.apply(entry));
    applied.map_err(|why| Error::new(ErrorKind::Store, format!("a new record {why}")))
}
