//! Which writes ran when, so that anyone can ask whether a read is still current.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use crate::effects::Effects;

/// How many ended writes are remembered. A version from before those is taken to be stale.
const MAX_ENDED: usize = 1024;

/// A moment in the history of one scheduler's writes. See
/// [`Scheduler::is_current`](crate::Scheduler::is_current).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version(u64);

#[derive(Debug, Default)]
pub(crate) struct WriteLog {
    /// Goes up when a write is admitted, and again when it has really ended.
    version: u64,
    /// The writes that are running, by ticket.
    running: BTreeMap<u64, Arc<Effects>>,
    /// The latest writes that have ended, oldest first, each with the version that its end made.
    ended: VecDeque<(u64, Arc<Effects>)>,
    /// The version made by the newest write that `ended` has no room for.
    forgotten: u64,
    /// Whether anyone has taken a version. Until then no ended write can matter, so none is kept.
    is_watched: bool,
}

impl WriteLog {
    pub(crate) fn version(&mut self) -> Version {
        self.is_watched = true;
        Version(self.version)
    }

    pub(crate) fn begin(&mut self, ticket: u64, effects: Arc<Effects>) {
        self.version += 1;
        self.running.insert(ticket, effects);
    }

    /// Records the end of the ticket's write, if it began one.
    pub(crate) fn end(&mut self, ticket: u64) {
        let Some(effects) = self.running.remove(&ticket) else { return };
        self.version += 1;
        if self.running.is_empty() {
            // An emptied map keeps a node, which every idle session would pay for.
            self.running = BTreeMap::new();
        }
        if !self.is_watched {
            return;
        }
        self.ended.push_back((self.version, effects));
        if self.ended.len() > MAX_ENDED
            && let Some((version, _)) = self.ended.pop_front()
        {
            self.forgotten = version;
        }
    }

    /// Whether no write that conflicts with `effects` was running at any time since `since`. The
    /// running writes of the tickets in `except` do not count.
    pub(crate) fn is_current(&self, since: Version, effects: &Effects, except: &[u64]) -> bool {
        if since.0 < self.forgotten {
            return false;
        }
        for (&ticket, write) in &self.running {
            if !except.contains(&ticket) && write.conflicts_with(effects) {
                return false;
            }
        }
        let mut ended_since = self.ended.iter().rev().take_while(|(version, _)| *version > since.0);
        !ended_since.any(|(_, write)| write.conflicts_with(effects))
    }
}
