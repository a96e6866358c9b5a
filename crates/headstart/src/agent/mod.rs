//! The agent, and its builder.

mod builder;

use std::{fmt, sync::Arc, time::Duration};

pub use self::builder::AgentBuilder;
use crate::{
    context::{AgentState, RunContext},
    effects::Effects,
    error::{Error, ErrorKind},
    history,
    message::Message,
    model::{Model, Request, WarmUp},
    session::{self, Directory, Run, Session},
    store::StoredSession,
    tool::RuleTargets,
    util::within,
};

/// A model, tools and policies, ready to serve any number of sessions. Cheap to clone.
#[derive(Clone)]
pub struct Agent(Arc<AgentState>);

impl Agent {
    /// Begins an agent on `model`.
    pub fn builder(model: impl Model) -> AgentBuilder {
        AgentBuilder::new(Arc::new(model))
    }

    /// Answers one prompt, in a session that lives only for it and is never stored. Nothing happens
    /// until the [`Run`] is awaited, read or started.
    ///
    /// To store a query, [`open`](Self::open) a session, `send` the prompt and call
    /// [`Run::into_query`].
    ///
    /// Before a query is done, it answers the notices that it has accepted, and waits for their
    /// forks. After that, a post fails with [`ErrorKind::Closed`]. A call that it leaves pending
    /// can be decided only while you hold the handle from [`Run::session`].
    pub fn query(&self, prompt: impl Into<String>) -> Run {
        self.ephemeral_session().send(prompt).into_query()
    }

    /// Begins a conversation under a fresh id.
    pub fn session(&self) -> Session {
        session::start(&self.0, self.0.store.clone())
    }

    /// Begins a conversation that is never stored, even if the agent has a store. Neither are its
    /// [forks](Session::fork) and sub-agents.
    pub fn ephemeral_session(&self) -> Session {
        session::start(&self.0, None)
    }

    /// Begins a conversation that works for `parent`, as a sub-agent's does. Its id is `parent`'s,
    /// `~` and 16 random hex digits.
    ///
    /// It is stored if this agent has a store and `parent` is stored. It then goes to `parent`'s store,
    /// so that it is [deleted](Self::delete) with `parent`.
    pub fn session_under(&self, parent: &Session) -> Session {
        session::start_under(&self.0, parent)
    }

    /// The session with this id: the one in memory, or else the one in the store, or else a new
    /// one. An id has 1 to 256 bytes and no control characters. A session in memory that another
    /// process has moved on is closed and loaded again.
    ///
    /// Opening writes nothing and starts nothing. Before the session's first change, calls that a
    /// dead process left unanswered get their results: "may have taken effect" or "not run". That
    /// change waits while another process may have a write [running](crate::store::Store::lease).
    /// After a store error or a conflict with another process, open the session again.
    ///
    /// # Errors
    ///
    /// If the id is not legal, the agent has been shut down, another agent has the session open, or
    /// the store fails or holds a damaged journal.
    pub async fn open(&self, id: &str) -> Result<Session, Error> {
        session::open(&self.0, id).await
    }

    /// Begins a session with this id from `messages`, such as a history that was kept elsewhere.
    /// If they end on the user's side, [`resume`](Session::resume) answers them.
    ///
    /// They are checked, and put in the form that every wire accepts. A call's id changes if it is
    /// not legal or not unique. The results of a reply become one message, in call order. Blank text
    /// is left out, and so is reasoning without its provider's data. No hook sees the messages, and
    /// none of their calls runs.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidRequest`], naming the message by its index, if a call has no result, a
    /// result has no call, or a block does not fit its message's role. [`ErrorKind::Conflict`] if a
    /// session with the id exists. It also fails as [`open`](Self::open) does.
    pub async fn create(
        &self,
        id: &str,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Session, Error> {
        let first_entry = history::import(messages)?;
        session::create(&self.0, id, vec![first_entry]).await
    }

    /// A page of the stored sessions whose ids begin with `prefix`: at most `limit`, in the order of
    /// their ids' bytes. For the next page, pass the last id as `after`. Without a store it is empty.
    ///
    /// # Errors
    ///
    /// The store's own error.
    pub async fn list(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<StoredSession>, Error> {
        session::list(&self.0, prefix, after, limit).await
    }

    /// [Closes](Session::close) the session with this id, and removes it from the store for good, with
    /// the forks and sub-agents [under](Self::session_under) it. An unknown id is no error.
    ///
    /// Another process that still has the session in memory can add nothing to it. That check
    /// compares numbers of records, so do not reuse the id while a process may hold the old
    /// session.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Conflict`] if another agent has the session open in the same directory, or has
    /// its file locked. Otherwise the store's own error. It is safe to call again.
    pub async fn delete(&self, id: &str) -> Result<(), Error> {
        session::delete(&self.0, id).await
    }

    /// [Deletes](Self::delete) every session whose id begins with `prefix`, such as all of one
    /// user's, with their forks and sub-agents. End the prefix with your separator: `"ada"` would
    /// also match `"adam/1"`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidRequest`] if the prefix is empty, and any error of [`list`](Self::list)
    /// or [`delete`](Self::delete). After a conflict, the other sessions are still deleted. It is
    /// safe to call again.
    pub async fn delete_prefix(&self, prefix: &str) -> Result<(), Error> {
        session::delete_prefix(&self.0, prefix).await
    }

    /// The directory of the agent's sessions that are in memory.
    pub fn directory(&self) -> &Directory {
        &self.0.directory
    }

    /// The most that the agent's tools can do, all together, with those of the agents that it can
    /// [hand off to](AgentBuilder::hand_off_to). These are the effects of a call that runs the agent
    /// as a sub-agent.
    pub fn max_effects(&self) -> Effects {
        let of_each = self.0.team().map(|agent| agent.tools.max_effects());
        of_each.fold(Effects::pure(), Effects::and).outward()
    }

    /// What permission rules can name among the agent's tools. A tool that runs the agent returns
    /// this from [`Tool::rule_targets`](crate::tool::Tool::rule_targets), so that the rules of its
    /// own agent can name them too.
    pub fn rule_targets(&self) -> RuleTargets {
        self.0.policy.roster.targets()
    }

    /// The agent that a tool or a hook is running in.
    pub fn of(cx: &RunContext) -> Self {
        Self(cx.state().agent.clone())
    }

    /// Opens the connection to the model, so that the first prompt does not wait for it.
    ///
    /// # Errors
    ///
    /// If the model cannot be reached, or is silent for `silence_timeout`.
    pub async fn warm_up(&self) -> Result<(), Error> {
        self.warm(self.0.model.warm_up(None)).await
    }

    /// Like [`warm_up`](Self::warm_up), and also fills the provider's prompt cache with the tools
    /// and the system prompt. The provider bills this as a cache write.
    ///
    /// # Errors
    ///
    /// If the model cannot be reached, refuses the request, or is silent for `silence_timeout`.
    pub async fn warm_up_cache(&self) -> Result<(), Error> {
        let mut prefix = Request::new([Message::user("Warming up.")]);
        prefix.system = self.0.system.clone();
        prefix.tools =
            self.0.tools.registry().await.offer(self.0.model.info().searches_tools(), &[]);
        self.warm(self.0.model.warm_up(Some(prefix))).await
    }

    /// Takes no new work, closes the streams, drops the reads, lets started writes end, and stores
    /// everything. Every session is closed afterwards.
    ///
    /// Writes that are still running at `deadline` are signalled and recorded as "may have taken
    /// effect". Returns whether everything ended in time.
    ///
    /// It returns at most two seconds after the deadline.
    pub async fn shutdown(&self, deadline: Duration) -> bool {
        session::shut_down(&self.0, deadline).await
    }

    async fn warm(&self, warming: WarmUp) -> Result<(), Error> {
        let timeout = self.0.limits.silence_timeout;
        let silent =
            || Err(Error::new(ErrorKind::Timeout, format!("the model was silent for {timeout:?}")));
        within(timeout, warming).await.unwrap_or_else(silent)
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent")
            .field("name", &self.0.name)
            .field("model", &self.0.model)
            .finish_non_exhaustive()
    }
}
