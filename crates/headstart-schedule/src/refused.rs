//! The scheduler's one error.

use std::{fmt, sync::Arc, time::Duration};

/// The scheduler did not let a call start. Its text says why, in words that a model can act on.
///
/// The tool was not called, unless a retry layer had already called it once:
/// [`Ticket::has_started`](crate::Ticket::has_started) tells.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refused(#[doc(hidden)] pub Reason);

/// Why a call was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The call's batch was aborted.
    Aborted,
    /// An earlier call, with this label if it has one, conflicts and has run on for too long.
    StillRunning(Option<Arc<str>>),
    /// An earlier call conflicts, and is deferred.
    BehindDeferred,
    /// Other schedulers' calls kept a shared resource for this long.
    SharedBusy(Duration),
    /// The call and one of another scheduler would each wait for the other.
    Deadlock,
    /// The call is a write that has already been admitted.
    Repeated,
    /// The call reached the gate before its turn, or after its answer.
    OutOfTurn,
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Reason::Aborted => {
                f.write_str("the reply was broken off or stopped before this call could start")
            }
            Reason::StillRunning(label) => {
                let call = label.as_deref().unwrap_or("an earlier call");
                write!(f, "it conflicts with {call}, whose work is still going on")
            }
            Reason::BehindDeferred => f.write_str("it conflicts with a call that awaits approval"),
            Reason::SharedBusy(waited) => {
                write!(
                    f,
                    "another session was still using a resource that it needs after {waited:?}"
                )
            }
            Reason::Deadlock => f.write_str(
                "another session holds a resource that it needs, and is waiting for this one",
            ),
            Reason::Repeated => {
                f.write_str("the call was already tried, and a write is never run twice")
            }
            Reason::OutOfTurn => {
                f.write_str("the call has not had its turn, or already has its result")
            }
        }
    }
}

impl std::error::Error for Refused {}
