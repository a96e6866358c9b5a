//! All that an application can ask of a session. The other modules do the work.

use std::{fmt, future::IntoFuture, sync::Arc, time::Duration};

use futures_core::Stream;
use futures_util::StreamExt;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Directory, Events, Receipt, Rewound, Run, Stored, Task, Timer, Transcript, driver, editing,
    inbox, lifecycle, speech, timer,
};
use crate::{
    context::{RunContext, Session},
    engine::Opening,
    error::{Error, ErrorKind},
    event::{Outcome, PendingCall, RunError, RunId},
    history::History,
    message::{Block, Message, Notice},
    policy::Verdict,
    read_ahead::Guess,
    scope::Budget,
    tool::{ToolError, ToolOutput},
    util::lock,
};

impl Session {
    /// Sends a prompt. Nothing happens until the [`Run`] is awaited, read or started.
    ///
    /// A session has one run at a time. If one is under way, this one waits its turn and then sees
    /// all that came before. To add to the run that is under way, [`post`](Self::post) a
    /// [`Notice::user`].
    pub fn send(&self, prompt: impl Into<String>) -> Run {
        Run::new(self.clone(), Opening::Prompt(vec![Block::text(prompt)]))
    }

    /// Says what the person has said or typed so far in this turn. The reads that those words make
    /// likely start now. It returns at once, and nothing is stored.
    ///
    /// # Errors
    ///
    /// As for [`draft`](Self::draft).
    pub fn partial(&self, words: impl Into<String>) -> Result<(), Error> {
        speech::hear(self, words.into(), false)
    }

    /// Says that these words may be the whole turn, as when the person has paused. If the agent may
    /// send [extra requests](crate::read_ahead::ReadAhead::extra_requests), the model is asked now, and goes on through
    /// its reads. Then [`send`](Self::send) the turn as ever: whatever matches is already under way.
    ///
    /// Until then nothing is said, written or stored. Other words replace these, and 30 seconds of
    /// silence drop them. If a run is under way, guessing begins when it has ended. Guesses have the
    /// session's [context](Self::set_context), and a run with its own takes them only if it is
    /// [for the same caller](crate::session::Run::same_caller).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] if the agent does not [read ahead](crate::AgentBuilder::read_ahead),
    /// and [`ErrorKind::Closed`] if the session is closed.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn draft(&self, words: impl Into<String>) -> Result<(), Error> {
        speech::hear(self, words.into(), true)
    }

    /// Starts reads now that the model is expected to ask for, such as that of the caller's account
    /// when a chat is opened. It returns without waiting for them. They have the same context as the
    /// guesses of a [draft](Self::draft).
    ///
    /// # Errors
    ///
    /// As for a draft. Also [`ErrorKind::Config`] if a guess names no tool that has opted in, or has
    /// an input that the tool does not take. None of the reads starts then.
    pub async fn read_ahead(&self, guesses: impl IntoIterator<Item = Guess>) -> Result<(), Error> {
        speech::read_ahead(self, Vec::from_iter(guesses)).await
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
    ///
    /// It has the `tools`, `single_call` and `max_tokens` of the run that it goes on from. If that run
    /// had a model, a context or a budget, this one needs them too, or fails with
    /// [`ErrorKind::Config`].
    pub fn resume(&self) -> Run {
        Run::new(self.clone(), Opening::Resume)
    }

    /// The calls that wait for approval, or for a result from elsewhere. While any of them is not
    /// [in the background](PendingCall::in_background), prompts are refused and notices wait.
    pub fn pending(&self) -> Vec<PendingCall> {
        self.0.journal.read(History::pending)
    }

    /// The reply whose calls are [pending](Self::pending), and then a message with the results that
    /// its other calls have so far, if any. They join [`messages`](Self::messages) once every call
    /// has its result. Empty if no run is suspended.
    pub fn pending_messages(&self) -> Vec<Message> {
        self.0.journal.read(History::pending_messages)
    }

    /// Decides a [pending](Self::pending) call, and goes on with the work that it held up.
    ///
    /// A call is decided once: a second try fails, here or in another process. An approved call
    /// passes the rules and guards again, and then runs with exactly the input that was listed.
    ///
    /// A call that waits [in the background](Verdict::DeferAndContinue) runs when the runs before this
    /// one have ended, under the agent that asked for it. The model then answers the notice of its
    /// result, in this run. If the run is interrupted before the call has passed its guards, the call
    /// stays pending.
    ///
    /// The run has the options of the run that made the call. Its own can narrow the tools, add budgets and add
    /// context of other types. The time that the call waited does not count against the budgets.
    ///
    /// A model, a context or a budget lasts only while the session is in memory. If that run
    /// or its session had one, set it again after opening. Until then the run fails with
    /// [`ErrorKind::Config`], unless the verdict is to deny and stop.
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

    /// Interrupts one run, under way or waiting, and no other. Returns whether it was found.
    ///
    /// A run that was waiting its turn ends at once, and its prompt is dropped.
    pub fn interrupt_run(&self, run: RunId) -> bool {
        driver::interrupt(self, run)
    }

    /// Like [`interrupt`](Self::interrupt), but writes that have started are not signalled: the run
    /// waits for them, and they get their true results. It is for a stop button, or a caller who
    /// hangs up. For a user who talks over the answer, see [`barge_in`](Self::barge_in).
    ///
    /// The reply stops at once, reads are dropped and no other call starts. The wait for a write is
    /// bounded by `tool_timeout`, and an `interrupt` ends it. A write in the background goes on, and
    /// its result goes with the next request. The run's prompt is stored, even if it had not begun.
    pub fn wind_down(&self) -> Option<RunId> {
        let run = lock(&self.0.queue).foremost()?;
        driver::wind_down(self, run).then_some(run)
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
        let fork = lifecycle::start_under(&self.0.agent, self);
        lifecycle::inherit(&fork, self).await?;
        Ok(fork)
    }

    /// Interrupts everything, stores what happened and lets go of the store. Tools that are still
    /// running get the grace period to end.
    pub async fn close(&self) {
        lifecycle::close_within(self, self.0.agent.limits.grace_period).await;
    }

    /// Sets typed data for the session's runs from now on, whichever handle or notice starts them.
    /// It is never stored, so set it again after opening. For one run's, see [`Run::context`].
    pub fn set_context<T: Send + Sync + 'static>(&self, value: T) {
        let mut settings = lock(&self.0.settings);
        // The old value is the application's, so it is dropped after the lock.
        let _old = settings.values.clone();
        settings.values.insert(value);
        drop(settings);
    }

    /// Sets a budget for the session's runs from now on. It is never stored.
    pub fn set_budget(&self, budget: Budget) {
        lock(&self.0.settings).budget = Some(budget);
    }

    /// The session that a tool or a hook is running in. A query has one too.
    pub fn of(cx: &RunContext) -> &Self {
        cx.state().guess_handle.as_ref().unwrap_or(&cx.state().session)
    }

    /// The session's own value of this type, for a tool that remembers something between calls.
    /// Name it in the tool's effects as a [local](crate::Resource::local) resource.
    ///
    /// It is made on first use and lasts until the session is closed or leaves memory. It is never
    /// stored, and neither forks nor sub-agents inherit it. For a value that lasts, see [`Stored`].
    pub fn state<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        self.0.slots.get()
    }

    /// The value that tools have [stored](Stored) under this key, as it is now. Code that is part of a
    /// call uses [`Stored::get`], which is ordered with the other calls.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Json`] if what is stored is not a `T`.
    pub fn stored<T: Serialize + DeserializeOwned>(
        &self,
        key: Stored<T>,
    ) -> Result<Option<T>, Error> {
        key.read(self)
    }

    /// The [name](crate::AgentBuilder::name) of the agent that has the conversation: the one that it
    /// was last handed to, or else the first.
    pub fn current_agent(&self) -> &str {
        &self.0.current_agent().name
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

    /// Posts a notice once, after `delay`.
    pub fn post_after(&self, delay: Duration, notice: Notice) -> Timer {
        timer::start(self, delay, notice, false)
    }

    /// Posts a notice after each `period`.
    pub fn post_every(&self, period: Duration, notice: Notice) -> Timer {
        timer::start(self, period, notice, true)
    }

    /// A new session with this `id` that begins with the first `keep` of this one's
    /// [messages](Self::messages), and with its context and budget. This one does not change.
    ///
    /// As after a [rewind](Self::rewind), the fork's model is told of the writes in the messages
    /// that are left out.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Conflict`] if a session with the id exists, or if the history was compacted
    /// meanwhile. [`ErrorKind::InvalidRequest`] if the id is not legal, there are fewer messages, or a
    /// call would be parted from its result. It also fails if this session is closed, or the store fails.
    pub async fn fork_at(&self, id: &str, keep: usize) -> Result<Self, Error> {
        editing::fork_at(self, id, keep).await
    }

    /// Removes all but the first `keep` [messages](Self::messages), and any reply that is
    /// [suspended](Self::pending). To edit a prompt, rewind to its index and [`send`](Self::send).
    /// To regenerate a reply, rewind to its index and [`resume`](Self::resume), which goes on from
    /// the latest run's options.
    ///
    /// Writes are not undone. They are returned, and the next request tells the model of them, so
    /// that it does not repeat them.
    ///
    /// A rewind waits its turn as a `send` does, so a tool must not await one in its own session.
    /// The store keeps the removed messages until the session is deleted.
    ///
    /// ```
    /// # async fn edit(session: headstart::session::Session) -> Result<(), headstart::Error> {
    /// let prompt = session.messages().len();
    /// session.send("Book a table for two.").await?;
    ///
    /// for (call, _result) in session.rewind(prompt).await?.writes {
    ///     println!("{} stays done", call.name);
    /// }
    /// session.send("Book a table for four.").await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidRequest`] if there are fewer messages, or a call would be parted from its
    /// result. [`ErrorKind::Conflict`] if the history was compacted while the rewind waited. It also
    /// fails if the session is closed or its queue is full, or the store fails.
    pub async fn rewind(&self, keep: usize) -> Result<Rewound, Error> {
        editing::rewind(self, keep).await
    }

    /// The events of all the session's runs from now on, until it is closed.
    pub fn subscribe(&self) -> Events {
        Events::new(self, self.0.subscribers.join())
    }

    /// Like [`subscribe`](Self::subscribe), but if a
    /// [live](Run::live) run is under way, it begins at that run's start, with no gap or repeat.
    pub fn subscribe_live(&self) -> Events {
        Events::new(self, self.0.subscribers.join_live())
    }

    /// The events of the [live](Run::live) run that is under way, from its start to its end, with no
    /// gap or repeat. It is for a client that reconnects. Returns `None` if there is no such run.
    ///
    /// In a run of thousands of events, a `Lost` event stands for the earlier rounds, and the
    /// [`Baseline`](crate::event::EventKind::Baseline) holds their messages.
    pub fn watch(&self) -> Option<Events> {
        Some(Events::new(self, self.0.subscribers.join_run()?))
    }

    /// Tells the session that something has happened. Its [`Urgency`](crate::message::Urgency) says when the model hears of
    /// it.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Full`] if the inbox is full, and [`ErrorKind::Closed`] if the session is closed.
    /// It also fails if the store does, or if a prompt hook refuses a user's notice.
    pub async fn post(&self, notice: Notice) -> Result<Receipt, Error> {
        inbox::post(self, notice).await
    }

    /// Makes sure that the driver looks for work.
    pub(crate) fn wake(&self) {
        driver::wake(self);
    }

    pub(super) fn check_open(&self) -> Result<(), Error> {
        if lock(&self.0.queue).is_closed() || self.0.cancel.wind_down.is_cancelled() {
            return Err(Error::new(ErrorKind::Closed, "the session is closed"));
        }
        self.0.journal.check()
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(&self.id()).finish()
    }
}
