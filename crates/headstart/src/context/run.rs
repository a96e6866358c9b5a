//! What the replies and calls of one run share, and hand down to the runs nested in them.

use std::{
    fmt,
    sync::{Arc, OnceLock, Weak},
};

use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    options::Options,
    profile::Profile,
    session::{Session, SessionState},
};
use crate::{
    effects::Effects,
    error::Error,
    event::{Emitter, RunId},
    schedule::{Hold, Ticket},
    scope::{Cancel, Children, Nesting, Slots},
    util::lock,
};

/// The run that a hook or a tool is part of. Cheap to clone.
#[derive(Clone)]
pub struct RunContext(pub(crate) Arc<Profile>);

pub(crate) struct RunState {
    pub(crate) session: Session,
    pub(crate) options: Options,
    /// The run that this one is nested in, and the ticket of the call that began it.
    pub(crate) parent: Option<(RunContext, Ticket)>,
    /// Alive for as long as this run or one of its tools is at work.
    pub(crate) parent_hold: Weak<ParentHold>,
    /// The text of the prompt that the run serves.
    pub(crate) prompt: Arc<str>,
    /// The prompt as the prompt hooks left it. What they took out must reach no model.
    pub(crate) vetted_prompt: OnceLock<Arc<str>>,
    /// The most that a call may do, in a nested run or a read-only fork.
    pub(crate) max_effects: Option<Effects>,
    pub(crate) cancel: Cancel,
    pub(crate) emitter: Arc<Emitter>,
    pub(crate) nesting: Nesting,
    pub(crate) children: Children,
    /// What features keep for as long as the run lasts.
    pub(crate) slots: Slots,
    /// Why a write's start could not be put on record. It ends the run.
    pub(crate) store_failure: OnceLock<Error>,
}

/// Makes the call that a run is nested in count as still at work: the call keeps its place in line,
/// and its session is not drained. It does the same for each call above that one.
pub(crate) struct ParentHold {
    _place: Option<Hold>,
    _work: TaskTrackerToken,
    _above: Option<Arc<Self>>,
}

impl ParentHold {
    /// Holds the call of `run` that has this ticket.
    pub(crate) fn new(run: &RunState, call: &Ticket) -> Arc<Self> {
        Arc::new(Self {
            _place: call.hold(),
            _work: run.session().tool_tasks.token(),
            _above: run.parent_hold.upgrade(),
        })
    }
}

impl RunState {
    pub(crate) fn session(&self) -> &SessionState {
        &self.session.0
    }

    /// Whether a prompt began the run, rather than a notice or a decision on a deferred call.
    pub(crate) fn is_prompted(&self) -> bool {
        self.vetted_prompt.get().is_some()
    }

    /// The signal that cancels what the run does next. An urgent notice gives it too.
    pub(crate) fn open_round(&self) -> Cancel {
        lock(&self.session().round).insert(self.cancel.child()).clone()
    }

    pub(crate) fn unless_cancelled<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> impl Future<Output = Option<T>> {
        self.cancel.wind_down.run_until_cancelled(work)
    }

    /// The runs that this one is nested in, from the inside out, each with the ticket of its call
    /// that leads here.
    pub(crate) fn ancestors(&self) -> impl Iterator<Item = (&Profile, &Ticket)> {
        let parents = std::iter::successors(self.parent.as_ref(), |(run, _)| run.0.parent.as_ref());
        parents.map(|(run, ticket)| (&*run.0, ticket))
    }

    /// Fails if the run's history, or that of a run above it, can no longer be stored.
    pub(crate) fn check_stores(&self) -> Result<(), Error> {
        self.session().journal.check()?;
        for (ancestor, _) in self.ancestors() {
            ancestor.session().journal.check()?;
        }
        match self.store_failure.get() {
            Some(failure) => Err(failure.clone()),
            None => Ok(()),
        }
    }

    fn prompt(&self) -> &str {
        self.vetted_prompt.get().unwrap_or(&self.prompt)
    }
}

impl RunContext {
    /// The value of this type that was set on the run, its session, its agent or the run that it
    /// is nested in, in that order.
    pub fn get<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.0.values.get()
    }

    /// The id of the session.
    pub fn session_id(&self) -> &str {
        &self.0.session().id
    }

    /// The id of the run.
    pub fn run_id(&self) -> RunId {
        self.0.emitter.run
    }

    /// The text of the user's latest prompt when the run began, as the prompt hooks left it.
    pub fn prompt(&self) -> &str {
        self.0.prompt()
    }

    /// How many runs this one is nested in.
    pub fn depth(&self) -> usize {
        self.0.nesting.depth
    }

    /// The patterns of the deny and ask rules for `tool`, of this run and those above it. A rule
    /// with no pattern gives `*`.
    ///
    /// It is for code that must find what the rules catch before it starts, as a sandbox does. The
    /// patterns say where to look, and [`is_restricted`](crate::tool::ToolContext::is_restricted)
    /// decides.
    pub fn restricted_patterns(&self, tool: &str) -> Vec<String> {
        self.0.policies.restricted_patterns(tool)
    }

    /// What the user asked for. A nested run's own prompt is a model's words.
    pub(crate) fn root_prompt(&self) -> &str {
        match self.0.ancestors().last() {
            Some((root, _)) => root.prompt(),
            None => self.prompt(),
        }
    }

    pub(crate) fn state(&self) -> &Profile {
        &self.0
    }
}

impl fmt::Debug for RunContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunContext")
            .field("session", &self.session_id())
            .field("run", &self.run_id())
            .finish_non_exhaustive()
    }
}
