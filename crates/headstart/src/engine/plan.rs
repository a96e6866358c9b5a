//! What follows from the way that a reply ended. No I/O.

use super::Next;
use crate::{
    error::{Error, ErrorKind},
    event::Stop,
    model::StopReason,
    refusal::NonAnswer,
};

#[derive(Debug)]
pub(super) enum Ending {
    /// The wire's terminator arrived.
    Stopped(StopReason),
    /// The stream failed.
    Broke(Error),
    /// The request failed before any of a reply came.
    Refused(Error),
    /// The reply ended as if it were an answer, and is none.
    NoAnswer(NonAnswer),
    /// The gate was closed from outside: an interrupt, an urgent notice or a deny-and-stop.
    Halted,
    /// A fallback came, or a complete call was withdrawn, after a write had started.
    TakenBack,
}

/// What a reply that did not end cleanly had got to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Progress {
    /// A write has started, or a call was denied with an order to stop. Either must go on record,
    /// so the same request can never be sent again.
    pub(super) committed: bool,
    pub(super) has_calls: bool,
    pub(super) has_cut_call: bool,
}

/// How much of a reply enters the history.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Keep {
    /// Nothing: the attempt is void, for this reason.
    Nothing(String),
    /// Its whole blocks.
    Blocks,
    /// Those, and the text that the user has seen of an unfinished one.
    BlocksAndOpenText,
    /// Everything, because the provider will go on from it.
    Turn,
}

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) keep: Keep,
    /// Whether the model is told that its reply was cut.
    pub(super) tell: bool,
    pub(super) next: Next,
}

pub(super) fn after_unclean(ending: Ending, progress: Progress) -> Plan {
    let Progress { committed, has_calls, has_cut_call } = progress;
    let plan = |keep, tell, next| Plan { keep, tell, next };
    let broken = |reason: String, tell: bool, next| {
        let keep = if committed { Keep::Blocks } else { Keep::Nothing(reason) };
        plan(keep, tell || (committed && has_cut_call), next)
    };
    let again = |how: &str| {
        Next::Continue(Error::new(ErrorKind::Limit, format!("too many replies in a row {how}")))
    };
    let only_words = !has_calls && !has_cut_call;
    let stop = match ending {
        Ending::Stopped(stop) => stop,
        Ending::Halted => return plan(Keep::BlocksAndOpenText, has_cut_call, Next::Ask),
        Ending::TakenBack => {
            return plan(Keep::Blocks, has_cut_call, again("were taken back by the provider"));
        }
        Ending::Refused(error) => return broken(error.to_string(), false, Next::Recover(error)),
        Ending::NoAnswer(why) => {
            let fault = why.fault();
            let error = format!("too many replies in a row were no answer: the last one {fault}");
            let next = Next::Continue(Error::new(ErrorKind::Limit, error));
            return broken(format!("the reply {fault}"), false, next);
        }
        Ending::Broke(error) if error.kind() == ErrorKind::ContextTooLong => {
            return broken(error.to_string(), false, Next::Shrink(error));
        }
        Ending::Broke(error) => return broken(error.to_string(), false, Next::Retry(error)),
    };
    match stop {
        StopReason::Paused if !has_cut_call => plan(Keep::Turn, false, again("paused")),
        StopReason::MaxTokens if only_words => {
            plan(Keep::Blocks, false, Next::Stop(Stop::MaxTokens))
        }
        StopReason::Other(why) if only_words => {
            plan(Keep::Blocks, false, Next::Stop(Stop::Other(why)))
        }
        StopReason::Other(why) => {
            broken(format!("the reply stopped with {why:?}"), false, Next::Stop(Stop::Other(why)))
        }
        StopReason::Refusal => broken("the model refused".into(), false, Next::Stop(Stop::Refusal)),
        StopReason::Withdrawn => {
            let error = Error::new(ErrorKind::Server, "the provider withdrew the reply");
            broken(error.to_string(), false, Next::Retry(error))
        }
        StopReason::ContextFull => {
            let error =
                Error::new(ErrorKind::ContextTooLong, "the reply filled the context window");
            broken(error.to_string(), false, Next::Shrink(error))
        }
        _ => broken("the reply was cut".into(), true, again("were cut in a tool call")),
    }
}
