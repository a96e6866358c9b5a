//! What the runtime records of a run.

use std::{ops::Range, time::Duration};

use crate::{
    Dispatch,
    effects::Effects,
    message::{CallStatus, Usage},
};

/// The measured course of a run. Times count from the start of the outermost run, on tokio's
/// clock.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Timeline {
    /// When the run began: zero, unless it is nested.
    pub started: Duration,
    /// When it ended.
    pub ended: Duration,
    /// Its attempts, in order.
    pub requests: Vec<RequestTiming>,
    /// Its complete calls, in the order that the model wrote them.
    pub calls: Vec<CallTiming>,
    /// The reads that were [made ahead](crate::read_ahead), in the order that they began. One that
    /// was kept from an earlier run is here too.
    pub guesses: Vec<GuessTiming>,
    /// The requests that were made ahead, in the order that they were sent. Those of the drafts before
    /// the run are here too.
    pub guessed_requests: Vec<GuessedRequestTiming>,
    /// When the first word of any of its replies came.
    pub first_word: Option<Duration>,
    /// The mode that its calls were dispatched in.
    pub(crate) dispatch: Dispatch,
    /// Whether a prompt began it, rather than a notice or a decision on a deferred call.
    pub(crate) prompted: bool,
    /// Its waits before retries.
    pub(crate) backoffs: Vec<Range<Duration>>,
    /// When it was waiting for a summary of its history.
    pub(crate) compactions: Vec<Range<Duration>>,
}

impl Timeline {
    /// How long the run took to say its first word, if it said any.
    pub(crate) fn time_to_first_word(&self) -> Option<Duration> {
        Some(length(self.started..self.first_word?))
    }
}

/// One attempt at a reply.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RequestTiming {
    /// The attempt's number, from 1.
    pub attempt: u32,
    /// When the request was sent.
    pub sent: Duration,
    /// When the reply's first content arrived.
    pub first_content: Option<Duration>,
    /// When the reply ended or broke.
    pub ended: Duration,
    /// Whether the attempt was left out of the history.
    pub void: bool,
}

/// One call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CallTiming {
    /// The call's id.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The attempt that made the call.
    pub attempt: u32,
    /// When the model began to write it.
    pub opened: Duration,
    /// When its input was whole.
    pub complete: Duration,
    /// When it passed the gate, if it did.
    pub started: Option<Duration>,
    /// When it had its result, or was deferred.
    pub ended: Duration,
    /// When its background work ended, if it began any and the run lasted that long.
    pub task_ended: Option<Duration>,
    /// What became of it, unless it was deferred.
    pub status: Option<CallStatus>,
    /// Its effects, if it got as far as the classifier.
    pub effects: Option<Effects>,
    /// What it waited for between being complete and starting, in order.
    pub waited_for: Vec<Wait>,
    /// The runs nested in it.
    pub nested: Vec<Timeline>,
    pub(crate) checks: Checks,
}

/// One read that was made before the model asked for it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GuessTiming {
    /// The tool's name.
    pub name: String,
    /// When it began, or zero if that was before the run.
    pub started: Duration,
    /// When it had its output. If it had none, when it was given up or the run ended.
    pub ended: Duration,
    /// What became of it.
    pub fate: GuessFate,
}

/// One request that was sent before the loop made it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GuessedRequestTiming {
    /// When it was sent, or zero if that was before the run.
    pub sent: Duration,
    /// When its reply ended, or it was taken or given up.
    pub ended: Duration,
    /// How likely it was thought to be needed.
    pub likelihood: f64,
    /// If its reply was taken, how long it had been under way by then.
    pub head_start: Option<Duration>,
    /// What it used, which is part of the run's usage.
    pub usage: Usage,
}

/// What became of a guess by the end of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GuessFate {
    /// The call with this id took its output.
    Taken(String),
    /// Its result was shown to the model.
    Shown,
    /// It failed, went stale, gave way, or was never asked for.
    Wasted,
    /// The session keeps it for its next run.
    Kept,
}

/// Something that kept a complete call from starting.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wait {
    /// The earlier call with this id, which conflicts with it.
    Call(String),
    /// The end of the model's message.
    MessageEnd,
    /// The approver.
    Approval,
    /// A free slot under the limit on concurrent calls.
    Slot,
    /// Another session's call, on a [shared resource](crate::schedule::SharedResources).
    SharedResource,
}

/// What a call went through before it could start: its classifier and, once its turn had come, the
/// rules, the guards and the approver.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Checks {
    /// Whether the tool has the same effects for every call.
    pub(crate) no_classifier: bool,
    /// When the rules and guards began.
    pub(crate) began: Option<Duration>,
    /// When the approver was asked, which is the last check.
    pub(crate) asked: Option<Duration>,
    /// When the verdict was in. There is none if the call was cancelled first.
    pub(crate) ended: Option<Duration>,
    /// When the call began to wait for another session, if it had to.
    pub(crate) lock_asked: Option<Duration>,
    /// When that wait ended with the lock.
    pub(crate) lock_granted: Option<Duration>,
    /// How long a guess that the call took had run before the call came.
    pub(crate) head_start: Duration,
}

impl CallTiming {
    /// When the rules and guards were judging the call.
    pub(super) fn in_guards(&self) -> Range<Duration> {
        let Checks { began, asked, ended, .. } = self.checks;
        began.unwrap_or(self.ended)..asked.or(ended).unwrap_or(self.ended)
    }

    /// When the call was waiting for another session's call.
    pub(super) fn behind_other_session(&self) -> Range<Duration> {
        let Checks { lock_asked, lock_granted, .. } = self.checks;
        lock_asked.unwrap_or(self.ended)..lock_granted.unwrap_or(self.ended)
    }

    /// When the call was waiting for the approver.
    pub(super) fn in_approval(&self) -> Range<Duration> {
        match self.checks.asked {
            Some(asked) => asked..self.checks.ended.unwrap_or(self.ended),
            None => self.ended..self.ended,
        }
    }

    /// When the tool and the after-hooks were running.
    pub(super) fn running(&self) -> Range<Duration> {
        self.started.unwrap_or(self.ended)..self.ended
    }
}

pub(super) fn length(span: Range<Duration>) -> Duration {
    span.end.saturating_sub(span.start)
}

/// A tool's name, fit for a terminal. The model may have made it up.
pub(super) fn printable(name: &str) -> String {
    name.chars().map(|c| if c.is_ascii_graphic() { c } else { '?' }).collect()
}
