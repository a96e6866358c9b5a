//! One call, as its tool, the hooks and the layers see it.

use std::{
    fmt,
    ops::Deref,
    sync::{Arc, LazyLock, Mutex, OnceLock},
    time::Duration,
};

use super::{
    agent::AgentState, profile::Profile, reply::ReplyState, run::RunContext, session::SessionState,
};
use crate::{
    call::Execution,
    effects::{Effects, Resource},
    event::{Checks, EventKind, Wait},
    json::Json,
    message::ToolSpec,
    read_ahead::GuessState,
    schedule::Ticket,
    scope::Cancel,
    tool::{Action, ToolError},
    util::lock,
};

/// What everyone who handles a call shares. Its effects, and whether it has started, are its
/// ticket's to know.
pub(crate) struct CallState {
    pub(crate) reply: Arc<ReplyState>,
    pub(crate) id: Arc<str>,
    pub(crate) name: String,
    pub(crate) ticket: Ticket,
    /// Set if the model has not asked for the call, and it is only a guess.
    pub(crate) guess: Option<Arc<GuessState>>,
    /// Set once the call may run.
    pub(crate) execution: OnceLock<Execution>,
    /// For the timeline: what the call waited for after its turn had come.
    pub(crate) later_waits: Mutex<Vec<Wait>>,
    /// For the timeline: when the call was being judged.
    pub(crate) checks: Mutex<Checks>,
}

impl CallState {
    pub(crate) fn new(reply: Arc<ReplyState>, id: Arc<str>, name: String, ticket: Ticket) -> Self {
        Self {
            reply,
            id,
            name,
            ticket,
            guess: None,
            execution: OnceLock::new(),
            later_waits: Mutex::default(),
            checks: Mutex::default(),
        }
    }

    pub(crate) fn run(&self) -> &Profile {
        self.reply.run.state()
    }

    pub(crate) fn session(&self) -> &SessionState {
        self.run().session()
    }

    pub(crate) fn agent(&self) -> &AgentState {
        self.run().agent()
    }

    /// The time on the run's clock.
    pub(crate) fn now(&self) -> Duration {
        self.run().emitter.now()
    }

    /// The call's effects, which are "everything" until it has been classified.
    pub(crate) fn effects(&self) -> &Effects {
        static UNKNOWN: LazyLock<Effects> = LazyLock::new(Effects::everything);
        self.ticket.effects().unwrap_or(&UNKNOWN)
    }

    pub(crate) fn in_background(&self) -> bool {
        self.execution.get().is_some_and(|execution| execution.in_background)
    }

    /// Whether the call must not be repeated or dropped part-way. Background work counts even if it
    /// only reads, because its result will reach the model.
    pub(crate) fn runs_once(&self) -> bool {
        self.in_background() || self.effects().is_write()
    }

    pub(crate) fn note_wait(&self, wait: Wait) {
        lock(&self.later_waits).push(wait);
    }

    /// Tells the timeline that the call's effects did not come from a classifier.
    pub(crate) fn note_no_classifier(&self) {
        lock(&self.checks).no_classifier = true;
    }

    /// Emits an event of the call's attempt. `kind` is given the call's id. A guess has none of a
    /// call's events.
    pub(crate) fn emit(&self, kind: impl FnOnce(String) -> EventKind) {
        if self.guess.is_none() {
            self.run().emitter.emit_in(self.reply.attempt, || kind(self.id.to_string()));
        }
    }
}

/// A tool's view of its call. Cheap to clone. It dereferences to the [`RunContext`], which has the
/// application's data.
#[derive(Clone)]
pub struct ToolContext {
    pub(crate) call: Arc<CallState>,
    pub(crate) cancel: Cancel,
}

impl ToolContext {
    /// The call's id.
    pub fn call_id(&self) -> &str {
        &self.call.id
    }

    /// A key that names this call in every process, to pass to a service that removes duplicates.
    pub fn idempotency_key(&self) -> String {
        format!("{}:{}", self.session_id(), self.call.id)
    }

    /// Completes when the call should stop: on a timeout or an interrupt.
    pub async fn cancelled(&self) {
        self.cancel.of_call(self.call.effects().is_write()).cancelled().await;
    }

    /// Whether the call should stop.
    pub fn is_cancelled(&self) -> bool {
        self.cancel.of_call(self.call.effects().is_write()).is_cancelled()
    }

    /// Shows text to the readers of events. The model does not see it, and it never waits.
    pub fn progress(&self, text: impl Into<String>) {
        self.call.emit(|id| EventKind::CallProgress { id, text: text.into() });
    }

    /// For a classifier: waits until no earlier call can still write `resource`.
    ///
    /// Use it where a name depends on the world, as a path does on the links along it.
    ///
    /// # Errors
    ///
    /// If such a call is deferred, or is still running when the wait for it runs out.
    pub async fn settled(&self, resource: Resource) -> Result<(), ToolError> {
        if let Some(guess) = &self.call.guess {
            // A guess waits for nothing, so a write to the resource has to make it stale instead.
            guess.also_reads(resource.clone());
        }
        let waited = self.call.ticket.wait_for_conflicts(Effects::reads(resource)).await;
        waited.map_err(|_| ToolError::new("an earlier call has not ended"))
    }

    /// Whether a deny or ask rule for `tool`, of this run or one above it, catches `action`. For an
    /// [opaque](Action::opaque) action, that is whether the tool has any such rule.
    ///
    /// It is for a tool that learns what it touches as it works: a search can leave out the files
    /// that the rules keep from `read_file`.
    pub fn is_restricted(&self, tool: &str, action: &Action) -> bool {
        self.call.run().policies.restricts(tool, action)
    }

    /// Every tool of the run, the deferred ones included. The `Arc` stays the same for as long as
    /// the tools do.
    pub fn tools(&self) -> &Arc<[ToolSpec]> {
        self.call.reply.tools.catalogue()
    }
}

impl Deref for ToolContext {
    type Target = RunContext;

    fn deref(&self) -> &RunContext {
        &self.call.reply.run
    }
}

impl fmt::Debug for ToolContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolContext").field("call", &self.call.id).finish_non_exhaustive()
    }
}

/// A valid call: what hooks are given, and the request of the tower stack. Cheap to clone.
#[derive(Clone)]
pub struct Call {
    pub(crate) cx: ToolContext,
    pub(crate) input: Json,
}

impl Call {
    /// The call's id.
    pub fn id(&self) -> &str {
        self.cx.call_id()
    }

    /// The tool's name.
    pub fn name(&self) -> &str {
        &self.cx.call.name
    }

    /// The input, as the rewrite hooks so far have left it.
    pub fn input(&self) -> &Json {
        &self.input
    }

    /// The call's effects. A rewrite hook runs before the classifier, and sees "everything".
    pub fn effects(&self) -> &Effects {
        self.cx.call.effects()
    }

    /// The call's context.
    pub fn context(&self) -> &ToolContext {
        &self.cx
    }

    pub(crate) fn state(&self) -> &CallState {
        &self.cx.call
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("id", &self.id())
            .field("name", &self.name())
            .finish_non_exhaustive()
    }
}
