//! How sessions come into memory, and how they leave it.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;

use super::{directory::Presence, subscription};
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
            Presence::Live(session) if !Arc::ptr_eq(&session.0.agent, agent) => {
                return Err(open_elsewhere(id));
            }
            Presence::Live(session) if session.check_open().is_ok() => {
                drop(opening);
                session.0.journal.check_not_stale().await?;
                if session.check_open().is_ok() {
                    return Ok(session);
                }
            }
            Presence::Live(spent) => {
                drop(opening);
                spent.close().await;
            }
            // Another thread is in the middle of dropping the session.
            Presence::Leaving => tokio::task::yield_now().await,
            Presence::Absent => {
                let agent = agent.clone();
                return detached(async move {
                    let journal = journal(&agent, opening.id(), agent.store.clone());
                    journal.load().await?;
                    Ok(listed(&agent, opening.id(), journal))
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
    let drained = within(deadline, join_all(sessions.iter().map(drained))).await;
    agent.cancel.interrupt();
    // In tasks of their own, so that the sessions still close after a store has kept them too long.
    let close =
        |session: Session| tokio::spawn(async move { close_within(&session, LAST_CALL).await });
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

/// A new session under a fresh id, which is kept in `store` if there is one.
pub(crate) fn start(agent: &Arc<AgentState>, store: Option<Arc<dyn DynStore>>) -> Session {
    let id = id::fresh();
    listed(agent, &id, journal(agent, &id, store))
}

/// A new session under `parent`. If `agent` stores its sessions, this one goes where its parent
/// is, so that the two are deleted together.
pub(crate) fn start_under(agent: &Arc<AgentState>, parent: &Session) -> Session {
    let id = id::fresh_under(parent.id());
    let store = parent.0.journal.store().filter(|_| agent.store.is_some()).cloned();
    listed(agent, &id, journal(agent, &id, store))
}

fn listed(agent: &Arc<AgentState>, id: &str, journal: Journal) -> Session {
    let state = Arc::new(SessionState::new(agent, id.into(), journal, None));
    state.journal.set_holder(Arc::<SessionState>::downgrade(&state));
    let session = Session::new(state);
    agent.directory.add(&session);
    session
}

/// An empty session in which to answer an independent notice. It is neither stored nor listed.
pub(super) fn start_aside(session: &Session) -> Session {
    let (agent, id) = (&session.0.agent, id::fresh_under(session.id()));
    let journal = journal(agent, &id, None);
    Session::new(Arc::new(SessionState::new(agent, id.into(), journal, Some(&session.0))))
}

/// Waits until no other process can have a write of this session running, or until it is closed.
pub(super) async fn take_over(session: &Session) -> Result<(), Error> {
    let taking = session.0.cancel.wind_down.run_until_cancelled(session.0.journal.take_over());
    taking.await.transpose()?;
    session.check_open()
}

/// Gives an empty session the settings and the finished rounds of another.
pub(super) async fn inherit(session: &Session, from: &Session) -> Result<(), Error> {
    copy_settings(session, from);
    let forked = from.0.journal.read_recovered(History::forking).await?;
    session.0.journal.record(|_| Ok(forked)).await?;
    Ok(())
}

pub(super) fn copy_settings(session: &Session, from: &Session) {
    let settings = lock(&from.0.settings).clone();
    // The old settings hold the application's values, so they are dropped after the lock.
    let _old = std::mem::replace(&mut *lock(&session.0.settings), settings);
}

/// Completes when no run and no tool is left.
async fn drained(session: &Session) {
    for tracker in [&session.0.run_tasks, &session.0.tool_tasks] {
        tracker.close();
        tracker.wait().await;
    }
}

pub(super) async fn close_within(session: &Session, grace: Duration) {
    session.0.cancel.interrupt();
    session.0.run_tasks.close();
    // An interrupted run waits for nothing but the store, which has its own deadline.
    session.0.run_tasks.wait().await;
    within(grace, drained(session)).await;
    lock(&session.0.queue).close();
    session.0.journal.close().await;
    session.0.leave();
    subscription::end_subscriptions(session);
    // These hold the application's values, so they are dropped after the locks.
    let _inherited = lock(&session.0.queue).inherited.take();
    let _suspended = lock(&session.0.queue).suspended.take();
    session.0.slots.clear();
}
