//! A store without its type, as an agent keeps it.

use std::{fmt, time::Duration};

use futures_util::{future::BoxFuture, stream::BoxStream};

use super::{Record, Store, StoredSession};
use crate::{
    error::{Error, ErrorKind},
    util::caught,
};

type StoreFuture<'a, T> = BoxFuture<'a, Result<T, Error>>;

/// A [`Store`] without its type. The methods have other names, so that no call is ambiguous.
pub(crate) trait DynStore: Send + Sync {
    fn read<'a>(&'a self, session: &'a str) -> BoxStream<'a, Result<Vec<Record>, Error>>;
    fn write<'a>(&'a self, session: &'a str, at: u64, records: &'a [Record])
    -> StoreFuture<'a, ()>;
    fn tally<'a>(&'a self, session: &'a str) -> StoreFuture<'a, u64>;
    fn page<'a>(
        &'a self,
        prefix: &'a str,
        after: Option<&'a str>,
        limit: usize,
    ) -> StoreFuture<'a, Vec<StoredSession>>;
    fn remove<'a>(&'a self, session: &'a str) -> StoreFuture<'a, ()>;
    fn lease_term(&self) -> Option<Duration>;
    fn let_go(&self, session: &str);
    fn place_of(&self, session: &str, index: u64) -> String;
}

impl<S: Store> DynStore for S {
    fn read<'a>(&'a self, session: &'a str) -> BoxStream<'a, Result<Vec<Record>, Error>> {
        Box::pin(self.load(session))
    }

    fn write<'a>(
        &'a self,
        session: &'a str,
        at: u64,
        records: &'a [Record],
    ) -> StoreFuture<'a, ()> {
        Box::pin(self.append(session, at, records))
    }

    fn tally<'a>(&'a self, session: &'a str) -> StoreFuture<'a, u64> {
        Box::pin(self.count(session))
    }

    fn page<'a>(
        &'a self,
        prefix: &'a str,
        after: Option<&'a str>,
        limit: usize,
    ) -> StoreFuture<'a, Vec<StoredSession>> {
        Box::pin(self.list(prefix, after, limit))
    }

    fn remove<'a>(&'a self, session: &'a str) -> StoreFuture<'a, ()> {
        Box::pin(self.delete(session))
    }

    fn lease_term(&self) -> Option<Duration> {
        self.lease()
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

/// Awaits a store's `work`. A panic, or silence for `timeout`, becomes an error.
pub(crate) async fn bounded<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let message = match tokio::time::timeout(timeout, caught(work)).await {
        Ok(Ok(done)) => return done,
        Ok(Err(panic)) => format!("the store panicked: {panic}"),
        Err(_) => format!("the store gave no answer in {timeout:?}"),
    };
    Err(Error::new(ErrorKind::Store, message))
}

/// Does `work` in a task of its own. A store's work that was dropped half-way might or might not have
/// landed, and might still hold a lock.
pub(crate) async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    let ended = tokio::spawn(work).await;
    ended.unwrap_or_else(|error| Err(Error::new(ErrorKind::Closed, error.to_string())))
}
