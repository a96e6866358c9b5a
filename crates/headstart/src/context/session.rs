//! What the runs of one conversation share.

use std::sync::{Arc, Mutex};

use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use super::agent::AgentState;
use crate::{
    call::Tasks,
    event::Subscribers,
    history::Journal,
    schedule::Scheduler,
    scope::{Budget, Cancel, Slots, TypeMap},
    session::RunQueue,
};

/// One conversation. A cheap handle: clones are the same session.
///
/// An idle session has no task. It stays in memory for as long as a handle, a subscription or some
/// work of its own exists; with a store, [`Agent::open`](crate::Agent::open) brings it back.
///
/// ```
/// # async fn chat(agent: headstart::Agent) -> Result<(), headstart::Error> {
/// let session = agent.session();
/// session.send("My name is Ada.").await?;
/// let outcome = session.send("What is my name?").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Session(
    pub(crate) Arc<SessionState>,
    /// In the handle that a guess gets: the signal that gives the guess up.
    pub(crate) Option<Cancel>,
);

impl Session {
    pub(crate) fn new(state: Arc<SessionState>) -> Self {
        Self(state, None)
    }
}

pub(crate) struct SessionState {
    pub(crate) id: Arc<str>,
    pub(crate) agent: Arc<AgentState>,
    pub(crate) journal: Arc<Journal>,
    pub(crate) subscribers: Arc<Subscribers>,
    /// Whether this is a fork that answers an independent notice. Its subscribers are then those of
    /// the session that got the notice.
    pub(crate) is_aside: bool,
    pub(crate) cancel: Cancel,
    pub(crate) settings: Mutex<SessionSettings>,
    /// What features keep with the session, and tools through [`Session::state`].
    pub(crate) slots: Slots,

    /// The run that is under way, and those that wait.
    pub(crate) queue: Mutex<RunQueue>,
    /// Cancels the round in progress, for an urgent notice.
    pub(crate) round: Mutex<Option<Cancel>>,
    /// The task that drives the runs, and the forks that answer independent notices.
    pub(crate) run_tasks: TaskTracker,

    pub(crate) scheduler: Scheduler,
    /// One permit for each call that may run at once.
    pub(crate) call_slots: Semaphore,
    pub(crate) background: Tasks,
    /// Every tool that is still running, answered or not, those of nested runs included.
    pub(crate) tool_tasks: TaskTracker,
}

/// What the application has set on a session, for its runs from now on.
#[derive(Clone, Default)]
pub(crate) struct SessionSettings {
    pub(crate) values: TypeMap,
    pub(crate) budget: Option<Budget>,
    pub(crate) is_spoken: bool,
}

impl SessionState {
    /// With a `main` session, the new one is closed with it and speaks to its subscribers.
    pub(crate) fn new(
        agent: &Arc<AgentState>,
        id: Arc<str>,
        journal: Journal,
        main: Option<&Self>,
    ) -> Self {
        let limits = &agent.limits;
        Self {
            id,
            agent: agent.clone(),
            journal: Arc::new(journal),
            subscribers: main.map(|main| main.subscribers.clone()).unwrap_or_default(),
            is_aside: main.is_some(),
            cancel: main.map_or(&agent.cancel, |main| &main.cancel).child(),
            settings: Mutex::default(),
            slots: Slots::default(),
            queue: Mutex::default(),
            round: Mutex::default(),
            run_tasks: TaskTracker::new(),
            scheduler: Scheduler::with_limits(limits.grace_period, limits.task_conflict_timeout),
            call_slots: Semaphore::new(limits.max_concurrent_calls.min(Semaphore::MAX_PERMITS)),
            background: Tasks::new(limits.max_tasks),
            tool_tasks: TaskTracker::new(),
        }
    }

    /// Lets go of the store, and leaves the directory.
    pub(crate) fn leave(&self) {
        self.journal.release();
        self.agent.directory.remove(&self.id, self);
    }
}

impl Drop for SessionState {
    fn drop(&mut self) {
        // The session's timers outlive it, and end on this signal.
        self.cancel.wind_down.cancel();
        self.leave();
    }
}
