//! Changing a history from outside a run: beginning it from messages, forking it, and taking part
//! of it back.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::{
    lifecycle::{self, open},
    value,
};
use crate::{
    context::{AgentState, Session},
    error::{Error, ErrorKind},
    event::RunId,
    history::{Entry, History},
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

pub(super) async fn fork_at(session: &Session, id: &str, keep: usize) -> Result<Session, Error> {
    session.check_open()?;
    let compactions = session.0.journal.read(|history| history.compactions);
    let copy = move |history: &History| {
        check_index(history, keep, compactions)?;
        history.forking_at(keep)
    };
    let entries = session.0.journal.read_recovered(copy).await??;
    let fork = create(&session.0.agent, id, entries).await?;
    lifecycle::copy_settings(&fork, session);
    Ok(fork)
}

pub(super) async fn rewind(session: &Session, keep: usize) -> Result<Rewound, Error> {
    let compactions = session.0.journal.read(|history| history.compactions);
    let plan = move |history: &History| {
        check_index(history, keep, compactions)?;
        let entry = history.rewinding(keep)?;
        Ok((vec![entry], Rewound { writes: history.writes_after(keep) }))
    };
    let change = async move |session: Session| {
        let rewound = session.0.journal.record_with(plan).await;
        value::note_change(&session.0);
        rewound
    };
    edit(session, Turn::Last, change).await
}

/// When an edit is made.
#[derive(Clone, Copy)]
pub(super) enum Turn {
    /// After all the runs that have been asked for.
    Last,
    /// After this run and the one under way, and before any other that waits.
    After(RunId),
}

/// Puts a `change` in the session's queue. It is made whether or not the future is awaited.
pub(super) fn edit<T, F, C>(
    session: &Session,
    turn: Turn,
    change: C,
) -> impl Future<Output = Result<T, Error>> + use<T, F, C>
where
    T: Send + 'static,
    F: Future<Output = Result<T, Error>> + Send,
    C: FnOnce(Session) -> F + Send + 'static,
{
    let (reply_to, changed) = oneshot::channel();
    let edited = session.clone();
    let edit = async move {
        let changing = async {
            lifecycle::take_over(&edited).await?;
            change(edited).await
        };
        // Whoever asked may have stopped waiting.
        _ = reply_to.send(changing.await);
    };

    let queued = session.check_open().and_then(|()| {
        let mut queue = lock(&session.0.queue);
        queue.check_room(session.0.agent.limits.inbox_capacity)?;
        queue.add_edit(turn, Box::pin(edit));
        drop(queue);
        session.wake();
        Ok(())
    });
    async move {
        queued?;
        let lost = |_| Error::new(ErrorKind::Closed, "the runtime shut down during the change");
        changed.await.map_err(lost)?
    }
}
