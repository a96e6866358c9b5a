//! The sessions that are in memory, by id.

use std::{
    fmt,
    sync::{Arc, Weak},
};

use dashmap::DashMap;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::inbox::Receipt;
use crate::{
    context::{Session, SessionState},
    error::{Error, ErrorKind},
    message::Notice,
};

/// The sessions that are in memory, by id. It does not keep them there. Cheap to clone.
///
/// Each agent has one of its own, unless it is [given](crate::AgentBuilder::directory) one to share
/// with others.
#[derive(Clone)]
pub struct Directory(Arc<Inner>);

struct Inner {
    sessions: DashMap<Arc<str>, Weak<SessionState>>,
    /// A lock for each id that is being opened, which keeps it from being loaded twice at once.
    opening: DashMap<String, Arc<Mutex<()>>>,
}

/// The right to open one id, or a place in the queue for it.
pub(super) struct IdLock {
    directory: Directory,
    id: String,
    guard: Option<OwnedMutexGuard<()>>,
}

impl IdLock {
    pub(super) fn id(&self) -> &str {
        &self.id
    }
}

impl Drop for IdLock {
    fn drop(&mut self) {
        self.guard = None;
        // The last to leave takes the lock out of the map.
        self.directory.0.opening.remove_if(&self.id, |_, lock| Arc::strong_count(lock) == 1);
    }
}

pub(super) enum Presence {
    Live(Session),
    /// The session's last handle is gone, but it has not let go of the store yet.
    Leaving,
    Absent,
}

impl Directory {
    /// An empty directory.
    pub fn new() -> Self {
        Self(Arc::new(Inner { sessions: DashMap::new(), opening: DashMap::new() }))
    }

    /// The session with this id, if it is in memory.
    pub fn get(&self, id: &str) -> Option<Session> {
        match self.entry(id) {
            Presence::Live(session) => Some(session),
            Presence::Leaving | Presence::Absent => None,
        }
    }

    /// [Posts](Session::post) a notice to the session with this id.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotFound`] if no such session is in memory, and any error of [`Session::post`].
    pub async fn post(&self, id: &str, notice: Notice) -> Result<Receipt, Error> {
        let absent =
            || Error::new(ErrorKind::NotFound, format!("no open session has the id {id:?}"));
        self.get(id).ok_or_else(absent)?.post(notice).await
    }

    /// All the sessions in memory, in no order.
    pub fn sessions(&self) -> Vec<Session> {
        self.0.sessions.iter().filter_map(|entry| entry.upgrade().map(Session::new)).collect()
    }

    pub(super) fn entry(&self, id: &str) -> Presence {
        match self.0.sessions.get(id) {
            Some(entry) => entry
                .upgrade()
                .map_or(Presence::Leaving, |shared| Presence::Live(Session::new(shared))),
            None => Presence::Absent,
        }
    }

    pub(super) async fn lock(&self, id: &str) -> IdLock {
        let mut id_lock = IdLock { directory: self.clone(), id: id.to_owned(), guard: None };
        let mutex = self.0.opening.entry(id.to_owned()).or_default().clone();
        id_lock.guard = Some(mutex.lock_owned().await);
        id_lock
    }

    pub(super) fn add(&self, session: &Session) {
        self.0.sessions.insert(session.0.id.clone(), Arc::downgrade(&session.0));
    }

    /// Removes the session, unless another has taken its id since.
    pub(crate) fn remove(&self, id: &str, session: &SessionState) {
        self.0.sessions.remove_if(id, |_, entry| std::ptr::eq(entry.as_ptr(), session));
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
