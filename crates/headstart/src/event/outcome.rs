//! How a run ended.

use std::{fmt, sync::Arc, time::Duration};

use serde::{Serialize, Serializer};

use super::{RunId, Timeline};
use crate::{
    error::{Error, ErrorKind},
    json::Json,
    message::{Message, Usage},
};

/// What a run leaves behind.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The answer: the text of the run's last reply, or the result of a tool that ends the run.
    pub text: String,
    /// All that the model said in the run, what it wrote beside its calls included. A blank line parts
    /// one reply from the next.
    pub full_text: String,
    /// Why the run ended.
    pub stop: Stop,
    /// What the run used, with its void attempts, compaction and nested runs.
    pub usage: Usage,
    /// The session's whole history.
    pub messages: Arc<Vec<Message>>,
    /// When each request and call took place.
    pub timeline: Timeline,
    /// The session's calls that wait for an approval or a result. Unless `stop` is
    /// [`Stop::Suspended`], they wait [in the background](PendingCall::in_background).
    pub pending: Vec<PendingCall>,
    /// The ids of the background calls that were cancelled because the run could wait no longer.
    pub cancelled_tasks: Vec<String>,
    /// The run's id.
    pub run: RunId,
    /// The id of its session.
    pub session: String,
    /// How many rounds it had, unless it sent no request and ran no call.
    pub(crate) rounds: Option<u32>,
}

impl Outcome {
    /// How long the run took to say its first word, if it said any. The wait for an earlier run of the
    /// session does not count.
    pub fn time_to_first_word(&self) -> Option<Duration> {
        self.timeline.time_to_first_word()
    }
}

/// Why a run ended.
///
/// A run is `Ok` if it is [`Done`](Self::Done), or if the application stopped it: it is
/// [`Interrupted`](Self::Interrupted), [`Denied`](Self::Denied) or [`Suspended`](Self::Suspended). Any
/// other end is a [`RunError`].
///
/// It displays and serializes as its name alone, such as `max_rounds`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// The model finished.
    Done,
    /// The answer was cut at the token limit or the end of the context window.
    MaxTokens,
    /// The model or a filter refused.
    Refusal,
    /// The run used all its rounds.
    MaxRounds,
    /// A budget is spent.
    Budget,
    /// The run was interrupted or dropped, or its session closed.
    Interrupted,
    /// A call was denied with an order to stop, for this reason.
    Denied(String),
    /// A call waits until someone resolves it, or supplies its result.
    Suspended,
    /// The run failed.
    Failed,
    /// The provider gave this stop reason, which the runtime does not know.
    Other(String),
}

impl Stop {
    /// The reason of a [`Denied`](Self::Denied) or an [`Other`](Self::Other).
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Denied(reason) | Self::Other(reason) => Some(reason),
            _ => None,
        }
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Done => "done",
            Self::MaxTokens => "max_tokens",
            Self::Refusal => "refusal",
            Self::MaxRounds => "max_rounds",
            Self::Budget => "budget",
            Self::Interrupted => "interrupted",
            Self::Denied(_) => "denied",
            Self::Suspended => "suspended",
            Self::Failed => "failed",
            Self::Other(_) => "other",
        })
    }
}

impl Serialize for Stop {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A call that waits for an approval or for its result. Either may come from another process.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PendingCall {
    /// The call's id.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The exact input that an approval lets run, after any rewrite hooks.
    pub input: Json,
    /// Whether the call is to an [external tool](crate::tool::external_tool), and is now to be run
    /// and its result [supplied](crate::session::Session::supply). If not, it waits for approval.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_external: bool,
    /// Whether the conversation [goes on](crate::policy::Verdict::DeferAndContinue) while the call
    /// waits. If not, its run is suspended.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_background: bool,
}

/// A run that failed, or whose answer was cut, refused, or out of rounds or budget. It has the text,
/// history and usage that the run had reached.
#[derive(Clone)]
pub struct RunError(Box<(Error, Outcome)>);

impl RunError {
    pub(crate) fn new(error: Error, outcome: Outcome) -> Self {
        Self(Box::new((error, outcome)))
    }

    /// The class of the cause.
    pub fn kind(&self) -> ErrorKind {
        self.error().kind()
    }

    /// The cause.
    pub fn error(&self) -> &Error {
        &self.0.0
    }

    /// What the run had done. Its history is valid.
    pub fn outcome(&self) -> &Outcome {
        &self.0.1
    }
}

impl From<RunError> for Error {
    fn from(failure: RunError) -> Self {
        failure.0.0
    }
}

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.error(), f)
    }
}

impl fmt::Debug for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.error(), f)
    }
}

impl std::error::Error for RunError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error().source()
    }
}
