//! The application's code, run at fixed points of a run.

mod authorship;

use std::{fmt, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;

use self::authorship::credit_hooks;
use super::{Round, Verdict};
use crate::{
    context::RunContext,
    error::{BoxError, Error, ErrorKind},
    event::{Event, Observer},
    json::Json,
    message::{Block, Notice, ToolResult, Urgency},
    model::Request,
    tool::Call,
    util::caught,
};

type Prompt = Vec<Block>;
type Callback<A, T> = dyn Fn(A) -> BoxFuture<'static, Result<T, BoxError>> + Send + Sync;

/// One callback, which fails if it panics or takes too long.
pub(crate) struct Hook<A, T> {
    callback: Arc<Callback<A, T>>,
    name: &'static str,
    timeout: Duration,
}

impl<A, T> Hook<A, T> {
    pub(super) fn new<Fut>(
        name: &'static str,
        timeout: Duration,
        callback: impl Fn(A) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<T, BoxError>> + Send + 'static,
    {
        Self { callback: Arc::new(move |args| Box::pin(callback(args))), name, timeout }
    }

    pub(super) fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    pub(crate) async fn run(&self, args: A) -> Result<T, Error> {
        let Self { name, timeout, .. } = self;
        let failed = |how| Error::new(ErrorKind::Hook, format!("{name} {how}"));
        match tokio::time::timeout(*timeout, caught(async { (self.callback)(args).await })).await {
            Ok(Ok(Ok(value))) => Ok(value),
            Ok(Ok(Err(error))) => Err(failed(format!("failed: {error}")).with_source(error)),
            Ok(Err(panic)) => Err(failed(format!("panicked: {panic}"))),
            Err(_) => Err(failed(format!("gave no answer in {timeout:?}"))),
        }
    }
}

impl<A, T> Clone for Hook<A, T> {
    fn clone(&self) -> Self {
        Self { callback: self.callback.clone(), ..*self }
    }
}

/// A set of hooks, to give to [`AgentBuilder::hooks`](crate::AgentBuilder::hooks).
///
/// Hooks of one kind run in the order that they were added. Each says what follows if it fails,
/// which includes panicking and timing out.
///
/// ```
/// use headstart::policy::{Hooks, Verdict};
///
/// let hooks = Hooks::new().guard(|call| async move {
///     let input: serde_json::Value = call.input().decode()?;
///     Ok(match input["cents"].as_u64() {
///         Some(10_000..) => Verdict::deny("Refunds of $100 or more go to a person."),
///         _ => Verdict::Allow,
///     })
/// });
/// ```
#[derive(Clone)]
pub struct Hooks {
    pub(crate) prompt: Vec<Hook<(Prompt, RunContext), Prompt>>,
    pub(crate) before_round: Vec<Hook<(Round, RunContext), Round>>,
    pub(crate) request: Vec<Hook<(Request, RunContext), Request>>,
    pub(crate) rewrite: Vec<Hook<Call, Option<Json>>>,
    pub(crate) guard: Vec<Hook<Call, Verdict>>,
    pub(crate) after: Vec<Hook<(Call, ToolResult), ToolResult>>,
    pub(crate) round: Vec<Hook<RunContext, Option<Notice>>>,
    pub(crate) stop: Vec<Hook<(String, RunContext), Option<String>>>,
    pub(crate) triage: Option<Hook<(Notice, RunContext), Urgency>>,
    pub(crate) observers: Vec<Observer>,
    timeout: Duration,
}

impl Hooks {
    /// No hooks.
    pub fn new() -> Self {
        Self {
            prompt: Vec::new(),
            before_round: Vec::new(),
            request: Vec::new(),
            rewrite: Vec::new(),
            guard: Vec::new(),
            after: Vec::new(),
            round: Vec::new(),
            stop: Vec::new(),
            triage: None,
            observers: Vec::new(),
            timeout: Duration::from_secs(120),
        }
    }

    /// Sets how long each hook added after this may take. The default is two minutes.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sees and may replace the user's words before they are stored: a prompt, or a
    /// [`Notice::user`]. If it fails, they are refused.
    #[must_use]
    pub fn on_prompt<F, Fut>(mut self, hook: F) -> Self
    where
        F: Fn(Vec<Block>, RunContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Vec<Block>, BoxError>> + Send + 'static,
    {
        self.prompt
            .push(Hook::new("a prompt hook", self.timeout, move |(blocks, cx)| hook(blocks, cx)));
        self
    }

    /// Chooses the model, the system prompt and the tools of each round, before its request is made.
    /// A change to any of them costs the provider's prompt cache. If it fails, so does the run.
    #[must_use]
    pub fn before_round<F, Fut>(mut self, hook: F) -> Self
    where
        F: Fn(Round, RunContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Round, BoxError>> + Send + 'static,
    {
        self.before_round
            .push(Hook::new("a round hook", self.timeout, move |(round, cx)| hook(round, cx)));
        self
    }

    /// Sees and may replace each request. The history is not changed by it, but editing earlier
    /// messages defeats the prompt cache and can invalidate signed thinking. A tool that it takes out
    /// cannot be called in that reply. If it fails, so does the run.
    #[must_use]
    pub fn before_request<F, Fut>(mut self, hook: F) -> Self
    where
        F: Fn(Request, RunContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Request, BoxError>> + Send + 'static,
    {
        self.request.push(Hook::new("a request hook", self.timeout, move |(request, cx)| {
            hook(request, cx)
        }));
        self
    }

    /// May replace a call's input, which is then validated again. The history keeps the model's
    /// own.
    ///
    /// It runs before earlier calls have ended, and for calls that may never start, so it must be
    /// repeatable. If it fails, the call is denied.
    #[must_use]
    pub fn rewrite<F, Fut>(mut self, hook: F) -> Self
    where
        F: Fn(Call) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<Json>, BoxError>> + Send + 'static,
    {
        self.rewrite.push(Hook::new("a rewrite hook", self.timeout, hook));
        self
    }

    /// Judges a call, and every call of a nested run. It runs after the conflicting calls have
    /// ended, so it sees the world as serial execution would. If it fails, the call is denied.
    #[must_use]
    pub fn guard<F, Fut>(mut self, hook: F) -> Self
    where
        F: Fn(Call) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Verdict, BoxError>> + Send + 'static,
    {
        self.guard.push(Hook::new("a guard", self.timeout, hook));
        self
    }

    /// Sees the result of a call that ran, while the call still holds its place, and may change
    /// its content, or turn "finished" into "failed" and back.
    ///
    /// If it fails, the model learns what became of the call but not its output.
    #[must_use]
    pub fn after_call<F, Fut>(mut self, hook: F) -> Self
    where
        F: Fn(Call, ToolResult) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<ToolResult, BoxError>> + Send + 'static,
    {
        self.after.push(Hook::new("an after-call hook", self.timeout, move |(call, result)| {
            hook(call, result)
        }));
        self
    }

    /// Runs when all the calls of a reply have their results, unless the run has been interrupted or
    /// stopped by a denial. A notice that it returns goes along with the next request, as data and
    /// whatever its urgency. If it fails, the model is told nothing.
    #[must_use]
    pub fn after_round<F, Fut>(mut self, hook: F) -> Self
    where
        F: Fn(RunContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<Notice>, BoxError>> + Send + 'static,
    {
        self.round.push(Hook::new("an after-round hook", self.timeout, hook));
        self
    }

    /// Sees the model's final answer, and may send it back to work with a message. The limit on
    /// rounds still holds. If it fails, so does the run.
    #[must_use]
    pub fn on_stop<F, Fut>(mut self, hook: F) -> Self
    where
        F: Fn(String, RunContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<String>, BoxError>> + Send + 'static,
    {
        self.stop
            .push(Hook::new("a stop hook", self.timeout, move |(answer, cx)| hook(answer, cx)));
        self
    }

    /// Decides the urgency of a notice whose sender stated none, in place of any earlier triage
    /// hook. If it fails, the notice is regular.
    #[must_use]
    pub fn triage<F, Fut>(mut self, hook: F) -> Self
    where
        F: Fn(Notice, RunContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Urgency, BoxError>> + Send + 'static,
    {
        self.triage =
            Some(Hook::new("the triage hook", self.timeout, move |(notice, cx)| hook(notice, cx)));
        self
    }

    /// Sees every event of every run, with none merged or lost. It is called in the run's own
    /// tasks, so it must return at once. Each event names its [session](Event::session), so one hook
    /// can feed a dashboard of all the agent's conversations.
    #[must_use]
    pub fn on_event(mut self, hook: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.observers.push(Arc::new(hook));
        self
    }

    /// Passes the user's words through the prompt hooks, and checks that something is left.
    pub(crate) async fn vet_prompt(
        &self,
        mut blocks: Vec<Block>,
        cx: &RunContext,
    ) -> Result<Vec<Block>, Error> {
        if !self.prompt.is_empty() {
            let typed = blocks.clone();
            for hook in &self.prompt {
                blocks = hook.run((blocks, cx.clone())).await?;
            }
            blocks = credit_hooks(typed, blocks);
        }
        blocks.retain(|block| !block.is_blank());
        let is_input =
            |block: &Block| matches!(block, Block::Text(_) | Block::Image(_) | Block::Document(_));
        let message = match blocks.iter().all(is_input) {
            true if blocks.is_empty() => "the prompt is empty",
            true => return Ok(blocks),
            false => "a prompt holds only text, images and documents",
        };
        Err(Error::new(ErrorKind::InvalidRequest, message))
    }

    pub(super) fn time_allowed(&self) -> Duration {
        self.timeout
    }

    pub(crate) fn append(&mut self, other: Self) {
        self.prompt.extend(other.prompt);
        self.before_round.extend(other.before_round);
        self.request.extend(other.request);
        self.rewrite.extend(other.rewrite);
        self.guard.extend(other.guard);
        self.after.extend(other.after);
        self.round.extend(other.round);
        self.stop.extend(other.stop);
        self.triage = other.triage.or(self.triage.take());
        self.observers.extend(other.observers);
    }
}

impl Default for Hooks {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks").finish_non_exhaustive()
    }
}
