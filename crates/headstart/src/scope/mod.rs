//! What a run shares with its calls, and hands down to the runs nested in them.

mod budget;
mod cancel;
mod context;
mod limits;

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

pub use self::budget::Budget;
pub(crate) use self::{budget::Meter, cancel::Cancel, context::Context, limits::Limits};
use crate::{
    effects::Effects,
    error::{Error, ErrorKind},
    event::{Emitter, RunId},
};

/// The run that a hook or a tool is part of. Cheap to clone.
#[derive(Clone)]
pub struct RunContext(pub(crate) Arc<Scope>);

pub(crate) struct Scope {
    pub(crate) session: Arc<str>,
    /// The text of the prompt that the run serves.
    pub(crate) task: Arc<str>,
    pub(crate) context: Context,
    pub(crate) cancel: Cancel,
    pub(crate) meter: Arc<Meter>,
    pub(crate) emitter: Arc<Emitter>,
    pub(crate) limits: Arc<Limits>,
    pub(crate) branch: Branch,
    /// The most that a call may do, in a nested run or a read-only fork.
    pub(crate) bound: Option<Effects>,
}

impl RunContext {
    /// The value of this type that was set on the run, its session, its agent or the run that it
    /// is nested in, in that order.
    pub fn get<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.0.context.get()
    }

    /// The id of the session.
    pub fn session_id(&self) -> &str {
        &self.0.session
    }

    /// The id of the run.
    pub fn run_id(&self) -> RunId {
        self.0.emitter.run
    }

    /// The text of the user's latest prompt when the run began.
    pub fn task(&self) -> &str {
        &self.0.task
    }

    /// How many runs this one is nested in.
    pub fn depth(&self) -> usize {
        self.0.branch.depth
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

/// A run's position in a tree of nested runs. The root's limits hold for all of it.
#[derive(Clone, Debug)]
pub(crate) struct Branch {
    pub(crate) depth: usize,
    max_depth: usize,
    max_runs: usize,
    runs: Arc<AtomicUsize>,
}

impl Branch {
    pub(crate) fn root(limits: &Limits) -> Self {
        let (max_depth, max_runs) = (limits.max_depth, limits.max_nested_runs);
        Self { depth: 0, max_depth, max_runs, runs: Arc::default() }
    }

    pub(crate) fn grow(&self) -> Result<Self, Error> {
        let Self { max_depth, max_runs, .. } = *self;
        let message = if self.depth >= max_depth {
            format!("sub-agents may be nested only {max_depth} deep")
        } else if self.runs.fetch_add(1, Ordering::Relaxed) >= max_runs {
            format!("one run may start only {max_runs} sub-agent runs in all")
        } else {
            return Ok(Self { depth: self.depth + 1, ..self.clone() });
        };
        Err(Error::new(ErrorKind::Limit, message))
    }
}
