//! One guess, as its task and its session's table share it.

use std::{
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{config::Guess, key::Key};
use crate::{
    context::{Call, Profile, SharedVersions},
    effects::{Effects, Resource},
    json::Json,
    message::ToolResult,
    schedule::Version,
    scope::Cancel,
    tool::ToolOutput,
    util::{deadline, lock},
};

/// It holds no context, so a session can keep its guesses without keeping itself alive.
pub(crate) struct GuessState {
    pub(super) guess: Guess,
    pub(super) began: Instant,
    max_age: Duration,
    versions: Versions,
    /// What the classifier looked at on the way to the call's effects.
    also_reads: Mutex<Effects>,
    /// Set once the guess has passed the rules and the guards.
    pub(super) allowed: OnceLock<Allowed>,
    /// What the tool returned through the layers, and when. A failure sets nothing.
    pub(super) output: OnceLock<(ToolOutput, Instant)>,
    /// Its result as the model would read it, if it has finished.
    result: OnceLock<ToolResult>,
    /// Whether a real call is waiting for it, which makes it no longer one that gives way.
    is_claimed: AtomicBool,
    /// Whether it is past all the layers.
    reached_tool: AtomicBool,
    pub(crate) cancel: Cancel,
    /// Cancelled when the guess's task has ended.
    pub(crate) ended: CancellationToken,
    /// Cancelled as soon as it has its output, or has ended without one.
    pub(super) settled: CancellationToken,
}

/// A guess as it runs.
pub(super) struct Allowed {
    /// The call as the rewrite hooks left it.
    pub(super) key: Key,
    pub(super) effects: Effects,
}

/// What had been written when the guess began, wherever a write that concerns it can come from.
struct Versions {
    session: Version,
    /// Those of the sessions that the run is nested in, from the inside out.
    ancestors: Vec<Version>,
    shared: SharedVersions,
}

impl GuessState {
    pub(super) fn new(guess: Guess, max_age: Duration, run: &Profile) -> Self {
        let ancestors = run.ancestors().map(|(above, _)| above.session().scheduler.version());
        let versions = Versions {
            session: run.session().scheduler.version(),
            ancestors: ancestors.collect(),
            shared: SharedVersions::now(run),
        };
        let ended = CancellationToken::new();
        Self {
            guess,
            began: Instant::now(),
            max_age,
            versions,
            also_reads: Mutex::new(Effects::pure()),
            allowed: OnceLock::new(),
            output: OnceLock::new(),
            result: OnceLock::new(),
            is_claimed: AtomicBool::new(false),
            reached_tool: AtomicBool::new(false),
            cancel: run.cancel.child(),
            settled: ended.child_token(),
            ended,
        }
    }

    pub(crate) fn tool(&self) -> &str {
        &self.guess.tool
    }

    pub(crate) fn input(&self) -> &Json {
        &self.guess.input
    }

    pub(crate) fn is_shown(&self) -> bool {
        self.guess.show_within.is_some()
    }

    /// Until when a request waits for the result, if that is to be shown.
    pub(crate) fn show_by(&self) -> Instant {
        deadline(self.began, self.guess.show_within.unwrap_or_default())
    }

    pub(crate) fn expires(&self) -> Instant {
        deadline(self.began, self.max_age)
    }

    pub(crate) fn is_claimed(&self) -> bool {
        self.is_claimed.load(Ordering::Relaxed)
    }

    pub(super) fn mark_claimed(&self) {
        self.is_claimed.store(true, Ordering::Relaxed);
    }

    pub(super) fn has_reached_tool(&self) -> bool {
        self.reached_tool.load(Ordering::Relaxed)
    }

    pub(crate) fn mark_reached_tool(&self) {
        self.reached_tool.store(true, Ordering::Relaxed);
    }

    pub(crate) fn also_reads(&self, resource: Resource) {
        let mut effects = lock(&self.also_reads);
        *effects = effects.clone().and(Effects::reads(resource));
    }

    /// Records that the guess is about to run as `call`. Returns false if it is stale already.
    pub(crate) fn begin(&self, call: &Call) -> bool {
        let Some(key) = Key::new(call.name(), call.input()) else { return false };
        if !self.is_current_for(call.effects(), call.state().run()) {
            return false;
        }
        self.allowed.get_or_init(|| Allowed { key, effects: call.effects().clone() });
        true
    }

    pub(crate) fn set_output(&self, output: ToolOutput) {
        self.output.get_or_init(|| (output, Instant::now()));
        self.settled.cancel();
    }

    pub(crate) fn set_result(&self, result: ToolResult) {
        self.result.get_or_init(|| result);
    }

    pub(crate) fn result(&self) -> Option<&ToolResult> {
        self.result.get()
    }

    pub(super) fn is_running(&self) -> bool {
        !self.ended.is_cancelled()
    }

    /// Whether it has ended with no output.
    pub(super) fn has_failed(&self) -> bool {
        // In this order, because the output is set before the task ends.
        !self.is_running() && self.output.get().is_none()
    }

    /// Whether a call could still take the guess: it has not failed, and it is current.
    pub(super) fn is_usable(&self, run: &Profile) -> bool {
        if self.has_failed() {
            return false;
        }
        match self.allowed.get() {
            Some(allowed) => self.is_current_for(&allowed.effects, run),
            None => Instant::now() <= self.expires(),
        }
    }

    /// Whether the guess is young enough, and no write that conflicts with `effects` has been
    /// running since it began.
    fn is_current_for(&self, effects: &Effects, run: &Profile) -> bool {
        let reads = lock(&self.also_reads).clone().and(effects.clone());
        let Versions { session, ancestors, shared } = &self.versions;
        let mut above = run.ancestors().zip(ancestors);
        Instant::now() <= self.expires()
            && ancestors.len() == run.ancestors().count()
            && run.session().scheduler.is_current(*session, &reads)
            && above.all(|((_, call), version)| call.is_current(*version, &reads))
            && shared.is_current(&reads, run)
    }
}
