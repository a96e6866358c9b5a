//! Where sessions are kept.

mod erased;
mod file;
mod folder;
pub(crate) mod id;
mod line;
mod lines;
mod memory;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_core::Stream;

pub(crate) use self::erased::{DynStore, bounded, detached};
pub use self::{file::FileStore, memory::MemoryStore};
use crate::error::Error;

/// The term of a [lease](Store::lease), unless a store sets another.
pub const DEFAULT_LEASE: Duration = Duration::from_secs(30);

/// One entry of a session's journal: a JSON object on one line, which a store keeps byte for byte and need not
/// understand. It holds no line break and no U+0000. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record(Arc<str>);

impl Record {
    /// A record from the text that was stored.
    pub fn new(text: impl Into<Arc<str>>) -> Self {
        Self(text.into())
    }

    /// The text to store.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A session in a store's [listing](Store::list).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredSession {
    /// The session's id.
    pub id: String,
    /// When its last record was appended, if the store knows.
    pub modified: Option<SystemTime>,
}

impl StoredSession {
    /// An entry of a listing.
    pub fn new(id: impl Into<String>, modified: Option<SystemTime>) -> Self {
        Self { id: id.into(), modified }
    }
}

/// An append-only list of records for each session.
///
/// A write's start is appended before the write starts, so the check in
/// [`append`](Self::append) is what keeps two processes from running it twice. Test a store of
/// your own with `headstart_sim::check_store`.
/// A session's id has up to 1,024 bytes.
pub trait Store: Send + Sync + 'static {
    /// A session's records in order, in parts of any size; none if it is unknown. With small parts,
    /// an agent never holds all of a long journal.
    ///
    /// A store that locks sessions holds the lock from the first part, or the first append, until it
    /// is told to [`release`](Self::release) it.
    ///
    /// # Errors
    ///
    /// [`Conflict`](crate::ErrorKind::Conflict) if someone else holds the lock, or [`Store`](crate::ErrorKind::Store) if the records
    /// cannot be read.
    fn load(&self, session: &str) -> impl Stream<Item = Result<Vec<Record>, Error>> + Send;

    /// Adds records if the session has exactly `expected` of them.
    ///
    /// They must be durable when this returns. A crash may leave any prefix of them.
    ///
    /// # Errors
    ///
    /// [`Conflict`](crate::ErrorKind::Conflict) if the session has another number of records, and then none is added.
    /// [`Store`](crate::ErrorKind::Store) if they cannot be written.
    fn append(
        &self,
        session: &str,
        expected: u64,
        records: &[Record],
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// How many records a session has now, whoever appended them. It tells an agent that its copy
    /// in memory is stale, or that another process is still at work.
    ///
    /// # Errors
    ///
    /// [`Store`](crate::ErrorKind::Store) if the store cannot be read.
    fn count(&self, session: &str) -> impl Future<Output = Result<u64, Error>> + Send;

    /// The first `limit` sessions whose ids begin with `prefix` and are greater than `after`. Ids
    /// are compared and ordered by their bytes. A session with no records is not listed.
    ///
    /// # Errors
    ///
    /// [`Store`](crate::ErrorKind::Store) if the store cannot be read.
    fn list(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<StoredSession>, Error>> + Send;

    /// Removes all of a session's records for good. An unknown session is no error.
    ///
    /// # Errors
    ///
    /// [`Conflict`](crate::ErrorKind::Conflict) if the store locks sessions and the lock is held. [`Store`](crate::ErrorKind::Store)
    /// if the records cannot be removed.
    fn delete(&self, session: &str) -> impl Future<Output = Result<(), Error>> + Send;

    /// How long a journal with a write under way must stand still before another process takes the
    /// session over. The agent renews the lease by appending, so the store has nothing to do.
    ///
    /// `None` suits only a store that locks sessions, and whose locks end with their process.
    fn lease(&self) -> Option<Duration> {
        Some(DEFAULT_LEASE)
    }

    /// Gives up whatever is held for a session that has left memory. It must not block.
    fn release(&self, _session: &str) {}

    /// Where a person would find the loaded record at `index`, for an error about it.
    fn locate(&self, session: &str, index: u64) -> String {
        format!("record {} of session {session:?}", index + 1)
    }
}

impl<S: Store> Store for Arc<S> {
    fn load(&self, session: &str) -> impl Stream<Item = Result<Vec<Record>, Error>> + Send {
        S::load(self, session)
    }

    fn append(
        &self,
        session: &str,
        expected: u64,
        records: &[Record],
    ) -> impl Future<Output = Result<(), Error>> + Send {
        S::append(self, session, expected, records)
    }

    fn count(&self, session: &str) -> impl Future<Output = Result<u64, Error>> + Send {
        S::count(self, session)
    }

    fn list(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<StoredSession>, Error>> + Send {
        S::list(self, prefix, after, limit)
    }

    fn delete(&self, session: &str) -> impl Future<Output = Result<(), Error>> + Send {
        S::delete(self, session)
    }

    fn lease(&self) -> Option<Duration> {
        S::lease(self)
    }

    fn release(&self, session: &str) {
        S::release(self, session);
    }

    fn locate(&self, session: &str, index: u64) -> String {
        S::locate(self, session, index)
    }
}
