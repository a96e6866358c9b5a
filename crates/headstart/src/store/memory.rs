//! A store that lasts as long as the process.

use std::sync::Arc;

use dashmap::DashMap;

use super::{Record, Store};
use crate::error::{Error, ErrorKind};

/// Keeps sessions in memory, for tests and short-lived programs. Clones share their contents.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<DashMap<String, Vec<Record>>>);

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Store for MemoryStore {
    async fn load(&self, session: &str) -> Result<Vec<Record>, Error> {
        Ok(self.0.get(session).map(|records| records.clone()).unwrap_or_default())
    }

    async fn append(&self, session: &str, expected: u64, records: &[Record]) -> Result<(), Error> {
        let mut stored = self.0.entry(session.to_owned()).or_default();
        if stored.len() as u64 != expected {
            let message = format!("another writer has moved session {session:?} on");
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        stored.extend_from_slice(records);
        Ok(())
    }

    async fn count(&self, session: &str) -> Result<Option<u64>, Error> {
        Ok(Some(self.0.get(session).map_or(0, |records| records.len() as u64)))
    }
}
