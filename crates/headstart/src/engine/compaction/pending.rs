//! A summary that is written in the background, from its start until it enters the history.
//!
//! It belongs to the session, so the end or the interruption of a run does not lose it. A run applies
//! it, so that messages keep their indices while the session is idle. Nothing is stored until then:
//! after a crash the history is whole, and the summary is begun again.

use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

use super::room::Room;
use crate::{
    context::RunState,
    error::Error,
    event::EventKind,
    history::{History, Journal},
    message::Message,
    util::lock,
};

#[derive(Default)]
pub(super) struct PendingSummary {
    state: Mutex<State>,
}

#[derive(Default)]
enum State {
    #[default]
    None,
    Writing {
        cancel: CancellationToken,
        ended: CancellationToken,
        source: Source,
    },
    Written(Box<Summary>),
    /// The last one failed. No other is begun until the history has been compacted in the foreground.
    Failed,
}

pub(super) struct Summary {
    pub(super) text: String,
    pub(super) source: Source,
    /// How many of the source's messages it can replace: those of whole rounds.
    pub(super) covers: usize,
    pub(super) room: Room,
}

/// The history as it was when a summary was begun. The summary may tell of any of it, including a
/// prompt that had no answer yet.
#[derive(Clone)]
pub(super) struct Source(pub(super) Arc<Vec<Message>>);

impl Source {
    /// Whether the history still begins with these messages, reasoning aside. It may have been
    /// rewound since.
    fn is_current(&self, history: &History) -> bool {
        let is_same =
            |(then, now): (&Message, &Message)| then == now || then.to_string() == now.to_string();
        self.0.len() <= history.messages.len()
            && self.0.iter().zip(history.messages.iter()).all(is_same)
    }
}

impl PendingSummary {
    pub(super) fn can_begin(&self) -> bool {
        matches!(*lock(&self.state), State::None)
    }

    pub(super) fn is_written(&self) -> bool {
        matches!(*lock(&self.state), State::Written(_))
    }

    pub(super) fn is_being_written(&self) -> bool {
        matches!(*lock(&self.state), State::Writing { .. })
    }

    /// Notes that a task is writing the summary, and ends when `cancel` tells it to.
    pub(super) fn begin(&self, source: Source, cancel: CancellationToken) {
        *lock(&self.state) = State::Writing { cancel, ended: CancellationToken::new(), source };
    }

    /// Takes what the task came to, which is `None` if it was cancelled.
    pub(super) fn finish(&self, written: Option<Result<Summary, String>>) {
        let state = match written {
            None => State::None,
            Some(Ok(summary)) => State::Written(Box::new(summary)),
            Some(Err(error)) => {
                tracing::warn!(%error, "a summary was not written in the background");
                State::Failed
            }
        };
        let before = std::mem::replace(&mut *lock(&self.state), state);
        if let State::Writing { ended, .. } = before {
            ended.cancel();
        }
    }

    /// Waits until no summary is being written.
    pub(super) async fn ended(&self) {
        let ended = match &*lock(&self.state) {
            State::Writing { ended, .. } => ended.clone(),
            _ => return,
        };
        ended.cancelled().await;
    }

    pub(super) fn cancel(&self) {
        if let State::Writing { cancel, .. } = &*lock(&self.state) {
            cancel.cancel();
        }
    }

    /// Closes the request for a summary that could no longer be applied, so that no run waits for it.
    pub(super) fn cancel_if_stale(&self, journal: &Journal) {
        let (cancel, source) = match &*lock(&self.state) {
            State::Writing { cancel, source, .. } => (cancel.clone(), source.clone()),
            _ => return,
        };
        if !journal.read(|history| source.is_current(history)) {
            cancel.cancel();
        }
    }

    /// Forgets a failure, now that the history has been compacted in another way.
    pub(super) fn reset(&self) {
        let _before = std::mem::take(&mut *lock(&self.state));
    }

    /// Puts a summary that is written into the history, and returns whether there was one. Call it
    /// only between rounds: a reply is bound to the history that it answers.
    pub(super) async fn apply(&self, run: &RunState) -> Result<bool, Error> {
        let journal = &run.session().journal;
        let Some(summary) = self.take_written() else { return Ok(false) };
        if !journal.read(|history| summary.source.is_current(history)) {
            return Ok(false);
        }
        let (dropped, entry) = journal.read(|history| {
            // The rounds that have passed meanwhile count among those that stay.
            let older = history.older_rounds(summary.room).unwrap_or(usize::MAX);
            let dropped = older.min(summary.covers);
            let allowance = summary.room.allowance(false);
            (dropped, history.compacting(dropped, &summary.text, &history.task, allowance))
        });
        journal.record(|_| Ok(vec![entry])).await?;
        run.emitter.emit(|| EventKind::Compacted { messages: dropped });
        Ok(true)
    }

    fn take_written(&self) -> Option<Box<Summary>> {
        let mut state = lock(&self.state);
        match std::mem::take(&mut *state) {
            State::Written(summary) => Some(summary),
            other => {
                *state = other;
                None
            }
        }
    }
}
