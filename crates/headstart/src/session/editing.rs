//! Changing a history from outside a run: beginning it from messages, forking it, and taking part
//! of it back.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::{lifecycle::open, queue::Waiting};
use crate::{
    context::{AgentState, Session},
    error::{Error, ErrorKind},
    history::{Entry, History, Journal},
    message::{ToolCall, ToolResult},
    util::lock,
};

/// What a [rewind](Session::rewind) could not take back.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rewound {
    /// The writes and background calls that had started in the removed messages, in call order,
    /// each with its result. Whatever they did stays done.
    ///
    /// The effects of the calls that a session began with, as a fork or from messages, are not
    /// known. Each of those that ran is listed.
    pub writes: Vec<(ToolCall, ToolResult)>,
}

/// A new session with this id, whose journal begins with `entries`.
pub(crate) async fn create(
    agent: &Arc<AgentState>,
    id: &str,
    entries: Vec<Entry>,
) -> Result<Session, Error> {
    let session = open(agent, id).await?;
    let taken = Error::new(ErrorKind::Conflict, format!("a session with the id {id:?} exists"));
    // Any attempt to write would fence off a process that is running the existing session.
    if session.0.journal.read(|history| history.seq > 0) {
        return Err(taken);
    }
    let plan = move |history: &History| if history.seq == 0 { Ok(entries) } else { Err(taken) };
    session.0.journal.record(plan).await?;
    Ok(session)
}

/// Fails if `index` was chosen after this many `compactions`, and another has moved the messages.
fn check_index(history: &History, index: usize, compactions: u64) -> Result<(), Error> {
    if index == 0 || history.compactions == compactions {
        return Ok(());
    }
    let message = "the history was compacted meanwhile, so its messages have new indices";
    Err(Error::new(ErrorKind::Conflict, message))
}

impl Session {
    /// A new session with this `id` that begins with the first `keep` of this one's
    /// [messages](Self::messages), and with its context and budget. This one does not change.
    ///
    /// As after a [rewind](Self::rewind), the fork's model is told of the writes in the messages
    /// that are left out.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Conflict`] if a session with the id exists, or if the history was compacted
    /// meanwhile. [`ErrorKind::InvalidRequest`] if
    /// the id is not legal, there are fewer messages, or a call would be parted from its result. It
    /// also fails if this session is closed, or the store fails.
    pub async fn fork_at(&self, id: &str, keep: usize) -> Result<Self, Error> {
        self.check_open()?;
        let compactions = self.0.journal.read(|history| history.compactions);
        let copy = move |history: &History| {
            check_index(history, keep, compactions)?;
            history.forking_at(keep)
        };
        let entries = self.0.journal.read_recovered(copy).await??;
        let fork = create(&self.0.agent, id, entries).await?;
        fork.copy_settings(self);
        Ok(fork)
    }

    /// Removes all but the first `keep` [messages](Self::messages), and any reply that is
    /// [suspended](Self::pending). To edit a prompt, rewind to its index and [`send`](Self::send).
    /// To regenerate a reply, rewind to its index and [`resume`](Self::resume).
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
        let compactions = self.0.journal.read(|history| history.compactions);
        let plan = move |history: &History| {
            check_index(history, keep, compactions)?;
            let entry = history.rewinding(keep)?;
            Ok((vec![entry], Rewound { writes: history.writes_after(keep) }))
        };
        self.edit(move |journal| async move { journal.record_with(plan).await }).await
    }

    /// Cuts the text of the last answer to what was really spoken or shown, so that the model does
    /// not take the user to know the rest. Calls and their results stay.
    ///
    /// `delivered` is the start of the answer's text; white space need not match. An answer can
    /// span several replies, with calls in between. If `delivered` begins with a later one, those
    /// before it stay whole. If it is empty, all of the answer's text goes.
    ///
    /// It waits its turn as a `send` does, so it can follow [`wind_down`](Self::wind_down) at once.
    /// Call it before sending the next prompt. After a run that was stopped before it began, an
    /// empty `delivered` leaves the answer before it whole.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidRequest`] if the answer does not begin with `delivered`. It also fails if
    /// the session is closed or its queue is full, or the store fails.
    pub async fn truncate_answer(&self, delivered: impl Into<String>) -> Result<(), Error> {
        let (delivered, session) = (delivered.into(), self.clone());
        let plan = move || {
            let is_earlier_answer =
                delivered.trim().is_empty() && lock(&session.0.queue).last_run_said_nothing;
            move |history: &History| match is_earlier_answer {
                true => Ok((Vec::new(), ())),
                false => Ok((Vec::from_iter(history.truncating(&delivered)?), ())),
            }
        };
        self.edit(move |journal| async move { journal.record_with(plan()).await }).await
    }

    /// Makes a `change` once the runs that were asked for earlier have ended.
    async fn edit<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send>(
        &self,
        change: impl FnOnce(Arc<Journal>) -> F + Send + 'static,
    ) -> Result<T, Error> {
        let (reply_to, changed) = oneshot::channel();
        let session = self.clone();
        let edit = async move {
            let changing = async {
                session.take_over().await?;
                change(session.0.journal.clone()).await
            };
            // Whoever asked may have stopped waiting.
            _ = reply_to.send(changing.await);
        };

        self.check_open()?;
        {
            let mut queue = lock(&self.0.queue);
            queue.check_room(self.0.agent.limits.inbox_capacity)?;
            queue.waiting.push_back(Waiting::Edit(Box::pin(edit)));
        }
        self.wake();
        let lost = |_| Error::new(ErrorKind::Closed, "the runtime shut down during the change");
        changed.await.map_err(lost)?
    }
}
