//! Conversations: one history, many runs, and notices in between.

mod directory;
mod driver;
mod editing;
mod inbox;
mod inherited;
mod lifecycle;
mod queue;
mod run;
mod settings;
mod stored;
mod subscription;
mod suspended;
mod timer;
mod typed;

use std::{fmt, future::IntoFuture, sync::Arc};

use futures_core::Stream;
use futures_util::StreamExt;

pub use self::{
    directory::Directory, editing::Rewound, inbox::Receipt, run::Run, subscription::Events,
    timer::Timer,
};
pub(crate) use self::{
    editing::create,
    lifecycle::{open, shut_down},
    queue::RunQueue,
    stored::{delete, delete_prefix, list},
};
pub use crate::{call::Task, context::Session, history::Transcript};
use crate::{
    context::RunContext,
    engine::Opening,
    error::Error,
    event::{Outcome, PendingCall, RunError, RunId},
    history::History,
    message::{Block, Message},
    policy::Verdict,
    scope::{Budget, TypeMap},
    tool::{ToolError, ToolOutput},
    util::lock,
};

impl Session {
    /// Sends a prompt. Nothing happens until the [`Run`] is awaited, read or started.
    ///
    /// A session has one run at a time. If one is under way, this one waits its turn and then sees
    /// all that came before. To add to the run that is under way, [`post`](Self::post) a
    /// [`Notice::user`](crate::message::Notice::user).
    pub fn send(&self, prompt: impl Into<String>) -> Run {
        Run::new(self.clone(), Opening::Prompt(vec![Block::text(prompt)]))
    }

    /// Sends each prompt of a stream, taking the next when the last has been answered.
    pub fn send_each<P>(
        &self,
        prompts: P,
    ) -> impl Stream<Item = Result<Outcome, RunError>> + Send + use<P>
    where
        P: Stream<Item: Into<String>> + Send,
    {
        let session = self.clone();
        prompts.then(move |prompt| IntoFuture::into_future(session.send(prompt)))
    }

    /// Goes on without a new prompt, after an interrupt, a failure or a crash. If the model has
    /// nothing to answer, the run ends at once.
    pub fn resume(&self) -> Run {
        Run::new(self.clone(), Opening::Resume)
    }

    /// The calls that wait for approval, or for a result from elsewhere. While there are any, prompts
    /// are refused and notices wait.
    pub fn pending(&self) -> Vec<PendingCall> {
        self.0.journal.read(History::pending)
    }

    /// The reply whose calls are [pending](Self::pending), and then a message with the results that
    /// its other calls have so far, if any. They join [`messages`](Self::messages) once every call
    /// has its result. Empty if nothing is pending.
    pub fn pending_messages(&self) -> Vec<Message> {
        self.0.journal.read(History::pending_messages)
    }

    /// Decides a [pending](Self::pending) call, and goes on with the work that it held up.
    ///
    /// A call is decided once: a second try fails, here or in another process. An approved call
    /// passes the rules and guards again, and then runs with exactly the input that was listed.
    ///
    /// The run has the suspended run's options, but for those that you set on it. `tools`,
    /// `single_call` and `max_tokens` are stored. The model, the context and the budgets last only
    /// while the session is in memory, so set them again after opening it. The time that the call
    /// waited does not count against the run's budgets.
    pub fn resolve(&self, call: impl Into<String>, verdict: Verdict) -> Run {
        Run::new(self.clone(), Opening::Resolve(call.into(), verdict))
    }

    /// Gives a [pending](Self::pending) call to an [external tool](crate::tool::external_tool) what
    /// it returned, and goes on with the work that it held up. The after-hooks see the result first.
    ///
    /// A result is taken once: a second fails, here or in another process. So does one for a call
    /// that waits for approval. The run has the suspended run's options, as that of
    /// [`resolve`](Self::resolve) has.
    pub fn supply(&self, call: impl Into<String>, result: Result<ToolOutput, ToolError>) -> Run {
        Run::new(self.clone(), Opening::Supply(call.into(), result))
    }

    /// Interrupts the run that is under way, with its nested runs and the background work that it
    /// began. Returns its id, if there was one. Runs and notices that are waiting still get their
    /// turn.
    pub fn interrupt(&self) -> Option<RunId> {
        let run = lock(&self.0.queue).foremost()?;
        self.interrupt_run(run).then_some(run)
    }

    /// Like [`interrupt`](Self::interrupt), but writes that have started are not signalled: the run
    /// waits for them, and they get their true results. It is for a user who talks over the answer.
    ///
    /// The reply stops at once, reads are dropped and no other call starts. The wait for a write is
    /// bounded by `tool_timeout`, and an `interrupt` ends it. A write in the background goes on, and
    /// its result goes with the next request.
    pub fn wind_down(&self) -> Option<RunId> {
        let run = lock(&self.0.queue).foremost()?;
        self.stop_run(run, |cancel| cancel.wind_down.cancel()).then_some(run)
    }

    /// A new session that begins with this one's finished rounds, context and budget. It hangs
    /// [under](crate::Agent::session_under) this one, and is deleted with it. For a copy that is not,
    /// see [`fork_at`](Self::fork_at).
    ///
    /// # Errors
    ///
    /// If this session is closed, or the store fails.
    pub async fn fork(&self) -> Result<Self, Error> {
        self.check_open()?;
        let fork = Self::start_under(&self.0.agent, self);
        fork.inherit(self).await?;
        Ok(fork)
    }

    /// Interrupts everything, stores what happened and lets go of the store. Tools that are still
    /// running get the grace period to end.
    pub async fn close(&self) {
        self.close_within(self.0.agent.limits.grace_period).await;
    }

    /// Sets typed data for the session's runs from now on, whichever handle or notice starts them.
    /// It is never stored, so set it again after opening. For one run's, see [`Run::context`].
    pub fn set_context<T: Send + Sync + 'static>(&self, value: T) {
        let mut new = TypeMap::default();
        new.insert(value);
        self.override_suspended_context(&new);
        let mut settings = lock(&self.0.settings);
        // The old value is the application's, so it is dropped after the lock.
        let _old = settings.values.clone();
        settings.values.extend(&new);
        drop(settings);
    }

    /// Sets a budget for the session's runs from now on. It is never stored.
    pub fn set_budget(&self, budget: Budget) {
        lock(&self.0.settings).budget = Some(budget);
    }

    /// The session that a tool or a hook is running in. A query has one too.
    pub fn of(cx: &RunContext) -> &Self {
        &cx.state().session
    }

    /// The session's own value of this type, for a tool that remembers something between calls.
    /// Name it in the tool's effects as a [local](crate::Resource::local) resource.
    ///
    /// It is made on first use and lasts until the session is closed or leaves memory. It is never
    /// stored, and neither forks nor sub-agents inherit it.
    pub fn state<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        self.0.slots.get()
    }

    /// The session's id.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The history, up to the last finished round. Every call in it has its result.
    pub fn messages(&self) -> Arc<Vec<Message>> {
        self.0.journal.read(|history| history.messages.clone())
    }

    /// The whole conversation as the person had it, with the messages that summaries have replaced.
    /// Show [`Message::user_blocks`] of the user's side.
    ///
    /// Of the replaced messages, a session keeps the latest 4 MiB, and 8 MiB of their attachments.
    /// An older attachment is only named.
    pub fn transcript(&self) -> Transcript {
        self.0.journal.read(History::transcript)
    }

    /// The background calls that have not ended, oldest first.
    pub fn tasks(&self) -> Vec<Task> {
        self.0.background.list()
    }

    /// The directory in which this session finds others.
    pub fn directory(&self) -> &Directory {
        &self.0.agent.directory
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(&self.id()).finish()
    }
}
