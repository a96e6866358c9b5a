//! The sessions that are in memory, by id.

use std::{
    fmt,
    sync::{Arc, Weak},
};

use dashmap::DashMap;
use tokio::sync::{Mutex, MutexGuard};

use super::{Receipt, Session, Shared};
use crate::{
    error::{Error, ErrorKind},
    message::Notice,
};

const LOCKS: usize = 256;

/// The sessions that are in memory, by id. It does not keep them there. Cheap to clone.
///
/// Each agent has one of its own, unless it is [given](crate::AgentBuilder::directory) one to share
/// with others.
#[derive(Clone)]
pub struct Directory(Arc<Inner>);

struct Inner {
    sessions: DashMap<Arc<str>, Weak<Shared>>,
    /// Keeps one id from being loaded twice at once.
    opening: Vec<Mutex<()>>,
}

pub(super) enum Entry {
    Live(Session),
    /// Its last handle is gone, but it has not let go of the store yet.
    Leaving,
    Absent,
}

impl Directory {
    /// An empty directory.
    pub fn new() -> Self {
        let opening = std::iter::repeat_with(Mutex::default).take(LOCKS).collect();
        Self(Arc::new(Inner { sessions: DashMap::new(), opening }))
    }

    /// The session with this id, if it is in memory.
    pub fn get(&self, id: &str) -> Option<Session> {
        match self.entry(id) {
            Entry::Live(session) => Some(session),
            Entry::Leaving | Entry::Absent => None,
        }
    }

    /// [Posts](Session::post) a notice to the session with this id.
    pub async fn post(&self, id: &str, notice: Notice) -> Result<Receipt, Error> {
        let absent =
            || Error::new(ErrorKind::NotFound, format!("no open session has the id {id:?}"));
        self.get(id).ok_or_else(absent)?.post(notice).await
    }

    /// All the sessions in memory, in no order.
    pub fn sessions(&self) -> Vec<Session> {
        self.0.sessions.iter().filter_map(|entry| entry.upgrade().map(Session)).collect()
    }

    pub(super) fn entry(&self, id: &str) -> Entry {
        match self.0.sessions.get(id) {
            Some(entry) => {
                entry.upgrade().map_or(Entry::Leaving, |shared| Entry::Live(Session(shared)))
            }
            None => Entry::Absent,
        }
    }

    pub(super) async fn lock(&self, id: &str) -> MutexGuard<'_, ()> {
        self.0.opening[self.0.sessions.hash_usize(&id) % LOCKS].lock().await
    }

    pub(super) fn add(&self, session: &Session) {
        self.0.sessions.insert(session.0.id.clone(), Arc::downgrade(&session.0));
    }

    pub(super) fn remove(&self, shared: &Shared) {
        self.0.sessions.remove_if(&shared.id, |_, entry| std::ptr::eq(entry.as_ptr(), shared));
    }
}

impl Default for Directory {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Directory").field("sessions", &self.0.sessions.len()).finish()
    }
}
