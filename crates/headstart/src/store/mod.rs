//! Where sessions are kept.

mod file;
mod lines;
mod memory;

use std::{fmt, sync::Arc};

use futures_util::future::BoxFuture;

pub use self::{file::FileStore, memory::MemoryStore};
use crate::error::Error;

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

/// An append-only list of records for each session.
///
/// A write's start is appended before the write starts, so the check in
/// [`append`](Self::append) is what keeps two processes from running it twice. Test a store of
/// your own with `headstart_sim::check_store`.
pub trait Store: Send + Sync + 'static {
    /// All of a session's records, in order; none if it is unknown.
    ///
    /// A store that locks sessions takes the lock here or at the first append, and fails with
    /// [`ErrorKind::Conflict`](crate::ErrorKind::Conflict) if it is held.
    fn load(&self, session: &str) -> impl Future<Output = Result<Vec<Record>, Error>> + Send;

    /// Adds records if the session has exactly `expected` of them, and otherwise fails with
    /// [`ErrorKind::Conflict`](crate::ErrorKind::Conflict) and adds none.
    ///
    /// They must be durable when this returns. A crash may leave any prefix of them.
    fn append(
        &self,
        session: &str,
        expected: u64,
        records: &[Record],
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// How many records a session has now, so that [`Agent::open`](crate::Agent::open) can tell
    /// when its copy in memory is stale. A store that locks sessions can leave this at `None`.
    fn count(&self, _session: &str) -> impl Future<Output = Result<Option<u64>, Error>> + Send {
        async { Ok(None) }
    }

    /// Gives up whatever is held for a session that has left memory. It must not block.
    fn release(&self, _session: &str) {}

    /// Where a person would find the loaded record at `index`, for an error about it.
    fn locate(&self, session: &str, index: u64) -> String {
        format!("record {} of session {session:?}", index + 1)
    }
}

impl<S: Store> Store for Arc<S> {
    fn load(&self, session: &str) -> impl Future<Output = Result<Vec<Record>, Error>> + Send {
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

    fn count(&self, session: &str) -> impl Future<Output = Result<Option<u64>, Error>> + Send {
        S::count(self, session)
    }

    fn release(&self, session: &str) {
        S::release(self, session);
    }

    fn locate(&self, session: &str, index: u64) -> String {
        S::locate(self, session, index)
    }
}

type Answer<'a, T> = BoxFuture<'a, Result<T, Error>>;

/// A [`Store`] without its type.
pub(crate) trait DynStore: Send + Sync {
    fn read<'a>(&'a self, session: &'a str) -> Answer<'a, Vec<Record>>;
    fn write<'a>(&'a self, session: &'a str, at: u64, records: &'a [Record]) -> Answer<'a, ()>;
    fn tally<'a>(&'a self, session: &'a str) -> Answer<'a, Option<u64>>;
    fn let_go(&self, session: &str);
    fn place_of(&self, session: &str, index: u64) -> String;
}

impl<S: Store> DynStore for S {
    fn read<'a>(&'a self, session: &'a str) -> Answer<'a, Vec<Record>> {
        Box::pin(self.load(session))
    }

    fn write<'a>(&'a self, session: &'a str, at: u64, records: &'a [Record]) -> Answer<'a, ()> {
        Box::pin(self.append(session, at, records))
    }

    fn tally<'a>(&'a self, session: &'a str) -> Answer<'a, Option<u64>> {
        Box::pin(self.count(session))
    }

    fn let_go(&self, session: &str) {
        self.release(session);
    }

    fn place_of(&self, session: &str, index: u64) -> String {
        self.locate(session, index)
    }
}

impl fmt::Debug for dyn DynStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Store")
    }
}
