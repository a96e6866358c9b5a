//! What goes into the stack, what its stages pass to each other, and what comes out.

use std::{sync::Arc, time::Duration};

use tokio_util::task::AbortOnDropHandle;

use crate::{
    context::{Call, ToolContext},
    event::CallTiming,
    json::Json,
    message::{CallStatus, ToolResult},
    schedule::{Reason, Refused, Reservation},
    tool::{Parsed, Registered},
};

/// A call that the model has begun to write.
pub(super) struct OpenCall {
    pub(super) cx: ToolContext,
    /// The call's position in its reply.
    pub(super) index: usize,
    pub(super) reservation: Reservation,
    pub(super) opened_at: Duration,
    /// The task of the tool's `prepare` function, which ends with the call.
    pub(super) preparation: Option<AbortOnDropHandle<()>>,
}

/// A call whose input is whole: the stack's request.
pub(super) struct CompleteCall {
    pub(super) open: OpenCall,
    pub(super) input: Json,
    pub(super) origin: Origin,
    pub(super) complete_at: Duration,
}

/// Where a call comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// The model has just written it.
    New,
    /// The model wrote something that is not a JSON object. The text says what is wrong.
    Malformed(String),
    /// It was deferred, and has been approved. Its input is past the rewrite hooks.
    Approved,
    /// Like `Approved`, but the conversation has gone on, so the call is part of no round.
    Postponed,
    /// It was deferred, and still is. It only takes its place in line again.
    StillDeferred,
}

impl Origin {
    pub(super) fn is_approved(&self) -> bool {
        matches!(self, Self::Approved | Self::Postponed)
    }
}

/// A call whose input has passed its tool's schema.
#[derive(Clone)]
pub(super) struct ValidCall {
    pub(super) call: Call,
    pub(super) origin: Origin,
    pub(super) tool: Arc<Registered>,
    /// Shared, because the classifier is given a clone of the request.
    pub(super) parsed: Arc<Parsed>,
    pub(super) in_background: bool,
}

/// Why a call does not reach the application's layers.
pub(super) enum Rejected {
    /// The model gets a result with this status and text.
    WithResult(CallStatus, String),
    /// The reply's gate was closed first, or the call is a guess that is given up.
    Closed,
    /// The call waits for an approval of this input.
    Deferred(Json),
    /// The call may run with this input, but elsewhere.
    External(Json),
    /// The call conflicts with a deferred one.
    BehindDeferred,
}

impl Rejected {
    pub(super) fn failed(text: String) -> Self {
        Self::WithResult(CallStatus::Failed, text)
    }

    pub(super) fn denied(reason: &str) -> Self {
        Self::WithResult(CallStatus::Denied, format!("Denied. {reason}"))
    }
}

impl From<Refused> for Rejected {
    fn from(refused: Refused) -> Self {
        match refused.0 {
            Reason::Aborted => Self::Closed,
            Reason::BehindDeferred => Self::BehindDeferred,
            _ => Self::WithResult(CallStatus::NotRun, format!("Not run: {refused}.")),
        }
    }
}

#[derive(Debug)]
pub(crate) enum Answer {
    Result(ToolResult),
    /// The call waits for an approval of this input.
    Deferred(Json),
    /// The call may run with this input, but elsewhere.
    External(Json),
    /// The call conflicts with a deferred one, and waits with it.
    BehindDeferred,
}

/// The stack's response.
#[derive(Debug)]
pub(crate) struct Done {
    pub(super) index: usize,
    pub(crate) answer: Answer,
    pub(crate) timing: CallTiming,
    /// A call with no result keeps its place until the round is over.
    pub(super) _reservation: Option<Reservation>,
}
