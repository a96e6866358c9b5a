//! A store that lasts as long as the process.

use std::{sync::Arc, time::SystemTime};

use dashmap::{DashMap, Entry};
use futures_core::Stream;
use futures_util::stream;

use super::{Record, Store, StoredSession};
use crate::error::{Error, ErrorKind};

/// Keeps sessions in memory, for tests and short-lived programs. Clones share their contents.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<DashMap<String, Kept>>);

#[derive(Debug)]
struct Kept {
    records: Vec<Record>,
    modified: SystemTime,
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Store for MemoryStore {
    fn load(&self, session: &str) -> impl Stream<Item = Result<Vec<Record>, Error>> + Send {
        stream::iter(self.0.get(session).map(|kept| Ok(kept.records.clone())))
    }

    async fn append(&self, session: &str, expected: u64, records: &[Record]) -> Result<(), Error> {
        let modified = SystemTime::now();
        match self.0.entry(session.to_owned()) {
            Entry::Occupied(mut entry) if entry.get().records.len() as u64 == expected => {
                let kept = entry.get_mut();
                kept.records.extend_from_slice(records);
                kept.modified = modified;
            }
            Entry::Vacant(entry) if expected == 0 => {
                if !records.is_empty() {
                    entry.insert(Kept { records: records.to_vec(), modified });
                }
            }
            _ => {
                let message = format!("another writer has moved session {session:?} on");
                return Err(Error::new(ErrorKind::Conflict, message));
            }
        }
        Ok(())
    }

    async fn count(&self, session: &str) -> Result<u64, Error> {
        Ok(self.0.get(session).map_or(0, |kept| kept.records.len() as u64))
    }

    async fn list(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<StoredSession>, Error> {
        let mut page = Vec::new();
        for kept in self.0.iter() {
            let id = kept.key().as_str();
            if id.starts_with(prefix) && after.is_none_or(|after| id > after) {
                page.push(StoredSession::new(id, Some(kept.modified)));
            }
        }
        page.sort_unstable_by(|one, other| one.id.cmp(&other.id));
        page.truncate(limit);
        Ok(page)
    }

    async fn delete(&self, session: &str) -> Result<(), Error> {
        self.0.remove(session);
        Ok(())
    }
}
