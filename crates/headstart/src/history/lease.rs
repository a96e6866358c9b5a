//! Keeps two processes from overlapping the writes of one session.
//!
//! The lease is the journal itself, so it needs nothing of a store but `append` and `count`. While a
//! process has a write running, it appends a heartbeat every third of the lease's term. Another
//! process that finds a write under way changes nothing until the journal has stood still for a whole
//! term, by its own clock. A holder that has stored nothing for two thirds of the term stops its
//! writes. From then on, the count of records fences off whichever process appends second.

use std::{
    sync::{
        Arc, Mutex, OnceLock, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{Entry, History, Journal};
use crate::{
    error::Error,
    message::CallStatus,
    util::{deadline, lock},
};

/// How often a waiting process asks the store, and a holder looks at its tools.
const POLL: Duration = Duration::from_millis(250);
/// How far the clocks of two machines may differ. A lease that is older still needs no wait.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(600);

/// The session whose writes a lease covers.
pub(crate) trait Holder: Send + Sync {
    fn has_runs(&self) -> bool;
    fn has_running_tools(&self) -> bool;
    fn stop_writes(&self);
}

/// What a record says of the lease of the process that appended it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Stamp {
    /// Seconds since 1970.
    at: u64,
    term_ms: u64,
}

#[derive(Debug, Default)]
pub(super) struct Lease {
    /// `None` if the store locks its sessions.
    term: Option<Duration>,
    holder: OnceLock<Weak<dyn Holder>>,
    /// When the lease that the loaded journal shows runs out, unless it is renewed.
    others_until: OnceLock<Instant>,
    /// When the last append that succeeded was sent.
    renewed: Mutex<Option<Instant>>,
    /// Whether a task is renewing the lease.
    is_kept: AtomicBool,
}

impl History {
    /// Whether a write or a background call may be running.
    pub(super) fn is_writing(&self) -> bool {
        let in_round = self.round.as_ref().is_some_and(|round| !round.running.is_empty());
        in_round || self.lingering || !self.tasks.is_empty()
    }
}

impl Lease {
    pub(super) fn new(term: Option<Duration>) -> Self {
        Self { term, ..Self::default() }
    }

    pub(super) fn set_holder(&self, holder: Weak<dyn Holder>) {
        _ = self.holder.set(holder);
    }

    /// Notes the lease in the `last` record of a journal that has been loaded.
    pub(super) fn found(&self, history: &History, last: Option<Stamp>) {
        let Some(stamp) = last.filter(|_| self.term.is_some() && history.is_writing()) else {
            return;
        };
        let term = Duration::from_millis(stamp.term_ms);
        let age = Duration::from_secs(unix_time().saturating_sub(stamp.at));
        if age <= term + MAX_CLOCK_SKEW {
            _ = self.others_until.set(deadline(Instant::now(), term));
        }
    }

    /// Waits until no other process can be writing. It fails as soon as one proves to be alive.
    pub(super) async fn wait_for_others(&self, journal: &Journal) -> Result<(), Error> {
        let Some(&until) = self.others_until.get() else { return Ok(()) };
        while Instant::now() < until {
            journal.check_not_stale().await?;
            journal.check()?;
            sleep_until(until.min(Instant::now() + POLL)).await;
        }
        Ok(())
    }

    /// Readies `entries` to be appended. Returns the stamp that their records need, if any.
    pub(super) fn prepare(&self, is_writing: bool, entries: &mut Vec<Entry>) -> Option<Stamp> {
        let term = self.term?;
        let gives_up = |entry: &Entry| match entry {
            Entry::Finished(result) => result.status == CallStatus::MayHaveTakenEffect,
            Entry::Concluded { status, .. } => *status == CallStatus::MayHaveTakenEffect,
            _ => false,
        };
        if entries.iter().any(gives_up) && self.has_running_tools() {
            entries.push(Entry::Heartbeat { lingering: true });
        }
        let begins = |entry: &Entry| {
            matches!(
                entry,
                Entry::Started { .. } | Entry::Approved { .. } | Entry::Heartbeat { .. }
            )
        };
        let term_ms = term.as_millis().try_into().unwrap_or(u64::MAX);
        (is_writing || entries.iter().any(begins)).then(|| Stamp { at: unix_time(), term_ms })
    }

    /// Notes an append that was `sent` then and has been applied, and keeps the lease if it is needed.
    pub(super) fn renewed(&self, sent: Instant, journal: &Arc<Journal>) {
        *lock(&self.renewed) = Some(sent);
        if let Some(term) = self.term
            && journal.read(History::is_writing)
            && let Some(holder) = self.holder.get().and_then(Weak::upgrade)
            && !self.is_kept.swap(true, Ordering::Relaxed)
        {
            tokio::spawn(keep(journal.clone(), holder, term));
        }
    }

    /// Whether the journal says that a write of this process lingers, and none does.
    pub(super) fn is_outdated(&self, journal: &Journal) -> bool {
        self.is_kept.load(Ordering::Relaxed)
            && journal.read(|history| history.lingering)
            && !self.has_running_tools()
    }

    fn has_running_tools(&self) -> bool {
        self.holder.get().and_then(Weak::upgrade).is_some_and(|holder| holder.has_running_tools())
    }

    fn after_renewal(&self, time: Duration) -> Instant {
        deadline(lock(&self.renewed).unwrap_or_else(Instant::now), time)
    }
}

/// Renews the lease until no write is left.
async fn keep(journal: Arc<Journal>, holder: Arc<dyn Holder>, term: Duration) {
    let lease = &journal.lease;
    let until_idle = || journal.until(|history| !history.is_writing());
    loop {
        let due = lease.after_renewal(term / 3);
        _ = timeout_at(due.min(Instant::now() + POLL), until_idle()).await;
        // Under the history's lock, so that a write which starts now finds the lease unkept.
        let is_needed = journal.read(|history| {
            lease.is_kept.store(history.is_writing(), Ordering::Relaxed);
            history.is_writing()
        });
        if !is_needed {
            return;
        }
        let is_outdated = lease.is_outdated(&journal);
        if !is_outdated && !holder.has_runs() && !holder.has_running_tools() {
            // The run has panicked, and will never store its results.
            return;
        }
        if !is_outdated && Instant::now() < lease.after_renewal(term / 3) {
            continue;
        }
        let last_moment = lease.after_renewal(term / 3 * 2);
        if !matches!(timeout_at(last_moment, beat(&journal)).await, Ok(Ok(()))) {
            if timeout_at(last_moment, until_idle()).await.is_err() {
                holder.stop_writes();
            }
            lease.is_kept.store(false, Ordering::Relaxed);
            return;
        }
    }
}

/// Appends a heartbeat.
pub(super) async fn beat(journal: &Arc<Journal>) -> Result<(), Error> {
    let own = journal.clone();
    let plan = move |history: &History| {
        let lingering = history.lingering && own.lease.has_running_tools();
        Ok((vec![Entry::Heartbeat { lingering }], ()))
    };
    journal.record_with(plan).await
}

fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
