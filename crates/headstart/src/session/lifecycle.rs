//! How sessions come into memory, and how they leave it.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;

use super::directory::Entry;
use crate::{
    context::{AgentState, Session, SessionState},
    error::{Error, ErrorKind},
    history::{History, Holder, Journal},
    store::{DynStore, detached, id},
    util::{lock, within},
};

/// How long tools get to react once a shutdown's deadline has passed, and the store as long again.
const LAST_CALL: Duration = Duration::from_secs(1);

/// The session with this id: the one in memory, or else the one in the store, or else a new one.
pub(crate) async fn open(agent: &Arc<AgentState>, id: &str) -> Result<Session, Error> {
    id::check(id)?;
    loop {
        if agent.cancel.wind_down.is_cancelled() {
            return Err(Error::new(ErrorKind::Closed, "the agent has been shut down"));
        }
        let opening = agent.directory.lock(id).await;
        match agent.directory.entry(id) {
            Entry::Live(session) if !Arc::ptr_eq(&session.0.agent, agent) => {
                return Err(open_elsewhere(id));
            }
            Entry::Live(session) if session.check_open().is_ok() => {
                drop(opening);
                session.0.journal.check_not_stale().await?;
                if session.check_open().is_ok() {
                    return Ok(session);
                }
            }
            Entry::Live(spent) => {
                drop(opening);
                spent.close().await;
            }
            // Another thread is in the middle of dropping the session.
            Entry::Leaving => tokio::task::yield_now().await,
            Entry::Absent => {
                let agent = agent.clone();
                return detached(async move {
                    let journal = journal(&agent, opening.id(), agent.store.clone());
                    journal.load().await?;
                    Ok(Session::listed(&agent, opening.id(), journal))
                })
                .await;
            }
        }
    }
}

/// Lets the agent's sessions finish their writes, and closes them. Returns whether everything ended
/// in time.
pub(crate) async fn shut_down(agent: &Arc<AgentState>, deadline: Duration) -> bool {
    agent.cancel.wind_down.cancel();
    let mut sessions = agent.directory.sessions();
    sessions.retain(|session| Arc::ptr_eq(&session.0.agent, agent));
    let drained = within(deadline, join_all(sessions.iter().map(Session::drained))).await;
    agent.cancel.interrupt();
    // In tasks of their own, so that the sessions still close after a store has kept them too long.
    let close =
        |session: Session| tokio::spawn(async move { session.close_within(LAST_CALL).await });
    let closed = within(2 * LAST_CALL, join_all(sessions.into_iter().map(close))).await;
    drained.is_some() && closed.is_some()
}

pub(super) fn open_elsewhere(id: &str) -> Error {
    Error::new(ErrorKind::Conflict, format!("session {id:?} is open in another agent"))
}

fn journal(agent: &AgentState, id: &str, store: Option<Arc<dyn DynStore>>) -> Journal {
    Journal::new(id.into(), store, agent.limits.store_timeout)
}

impl Holder for SessionState {
    fn has_runs(&self) -> bool {
        !self.run_tasks.is_empty()
    }

    fn has_running_tools(&self) -> bool {
        !self.tool_tasks.is_empty()
    }

    fn stop_writes(&self) {
        self.cancel.interrupt();
    }
}

impl Session {
    /// A new session under a fresh id, which is kept in `store` if there is one.
    pub(crate) fn start(agent: &Arc<AgentState>, store: Option<Arc<dyn DynStore>>) -> Self {
        let id = id::fresh();
        Self::listed(agent, &id, journal(agent, &id, store))
    }

    /// A new session under `parent`. If `agent` stores its sessions, this one goes where its parent
    /// is, so that the two are deleted together.
    pub(crate) fn start_under(agent: &Arc<AgentState>, parent: &Self) -> Self {
        let id = id::fresh_under(parent.id());
        let store = parent.0.journal.store().filter(|_| agent.store.is_some()).cloned();
        Self::listed(agent, &id, journal(agent, &id, store))
    }

    fn listed(agent: &Arc<AgentState>, id: &str, journal: Journal) -> Self {
        let state = Arc::new(SessionState::new(agent, id.into(), journal, None));
        state.journal.set_holder(Arc::<SessionState>::downgrade(&state));
        let session = Self(state);
        agent.directory.add(&session);
        session
    }

    /// An empty session in which to answer an independent notice. It is neither stored nor listed.
    pub(super) fn start_aside(&self) -> Self {
        let (agent, id) = (&self.0.agent, id::fresh_under(self.id()));
        let journal = journal(agent, &id, None);
        Self(Arc::new(SessionState::new(agent, id.into(), journal, Some(&self.0))))
    }

    /// Waits until no other process can have a write of this session running, or until it is closed.
    pub(super) async fn take_over(&self) -> Result<(), Error> {
        let taking = self.0.cancel.wind_down.run_until_cancelled(self.0.journal.take_over());
        taking.await.transpose()?;
        self.check_open()
    }

    /// Gives an empty session the settings and the finished rounds of another.
    pub(super) async fn inherit(&self, from: &Self) -> Result<(), Error> {
        self.copy_settings(from);
        let forked = from.0.journal.read_recovered(History::forking).await?;
        self.0.journal.record(|_| Ok(forked)).await?;
        Ok(())
    }

    pub(super) fn copy_settings(&self, from: &Self) {
        let settings = lock(&from.0.settings).clone();
        // The old settings hold the application's values, so they are dropped after the lock.
        let _old = std::mem::replace(&mut *lock(&self.0.settings), settings);
    }

    pub(super) fn check_open(&self) -> Result<(), Error> {
        if lock(&self.0.queue).is_closed() || self.0.cancel.wind_down.is_cancelled() {
            return Err(Error::new(ErrorKind::Closed, "the session is closed"));
        }
        self.0.journal.check()
    }

    /// Completes when no run and no tool is left.
    async fn drained(&self) {
        for tracker in [&self.0.run_tasks, &self.0.tool_tasks] {
            tracker.close();
            tracker.wait().await;
        }
    }

    pub(super) async fn close_within(&self, grace: Duration) {
        self.0.cancel.interrupt();
        self.0.run_tasks.close();
        // An interrupted run waits for nothing but the store, which has its own deadline.
        self.0.run_tasks.wait().await;
        within(grace, self.drained()).await;
        lock(&self.0.queue).close();
        self.0.journal.close().await;
        self.0.leave();
        self.end_subscriptions();
        // These hold the application's values, so they are dropped after the locks.
        let _inherited = lock(&self.0.queue).inherited.take();
        let _suspended = lock(&self.0.queue).suspended.take();
        self.0.slots.clear();
    }
}
