//! What the loop does next, from the way that a round went. No I/O.

use crate::{
    context::Profile,
    error::{Error, ErrorKind},
    event::Stop,
    history::InboxItem,
    model::StopReason,
    refusal::{NonAnswer, is_blocked},
    request::Retries,
};

/// What the loop does next.
#[derive(Debug)]
pub(super) enum Action {
    /// Ask the model.
    Ask,
    /// Ask it, with this note.
    Tell(InboxItem),
    /// Ask again at once after an unfinished reply, or fail like this if that happens too often.
    Continue(Error),
    /// Wait and ask again, if the failure allows it.
    Retry(Error),
    /// Make the history shorter and ask. With an error, the request did not fit.
    Compact(Option<Error>),
    /// Take this text as the answer, and conclude.
    Answer(String),
    /// The model has answered. See whether that is the end.
    Conclude,
    Stop(Stop),
    Fail(Error),
}

/// How a round went. The loop and its policies decide from this.
#[derive(Debug)]
pub(super) struct Report {
    /// Whether the model finished its reply, with no call cut.
    pub(super) is_clean: bool,
    /// The text of the reply, if it entered the history.
    pub(super) text: Option<String>,
    /// Whether that text was spoken, and the next reply is to go on from it.
    pub(super) is_continued: bool,
    /// Whether the history has gained results of calls, or calls that wait for theirs.
    pub(super) has_calls: bool,
    /// Whether one of those calls is a write that finished.
    pub(super) has_written: bool,
    /// What follows, unless a policy steps in.
    pub(super) next: Action,
}

impl Report {
    /// The report of a step that added no reply and ran no call.
    pub(super) fn empty(next: Action) -> Self {
        Self {
            is_clean: false,
            text: None,
            is_continued: false,
            has_calls: false,
            has_written: false,
            next,
        }
    }
}

/// How far a run has come.
#[derive(Debug, Default)]
pub(super) struct Progress {
    pub(super) rounds: u32,
    pub(super) has_asked: bool,
    pub(super) has_run_calls: bool,
    /// The answer so far.
    pub(super) text: String,
    /// The text of all the replies that were kept.
    pub(super) full_text: String,
    /// What was spoken of the broken replies that the next one goes on from.
    pub(super) spoken: String,
    /// Retries and continuations since the last clean reply.
    pub(super) retries: Retries,
}

impl Progress {
    pub(super) fn count(&mut self, report: &Report) {
        self.has_run_calls |= report.has_calls;
        // A broken reply whose calls are answered is a round too, or a forced call would be forced
        // again.
        self.rounds += u32::from(report.text.is_some() && (report.is_clean || report.has_calls));
        self.text.clear();
        if let Some(text) = &report.text {
            let is_new_reply = self.spoken.is_empty() && !text.is_empty();
            let gap = if is_new_reply && !self.full_text.is_empty() { "\n\n" } else { "" };
            self.full_text.extend([gap, text]);
            self.text = std::mem::take(&mut self.spoken) + text;
            if report.is_continued {
                self.spoken.clone_from(&self.text);
            }
        }
        if report.is_clean {
            self.retries.reset();
        }
    }

    pub(super) fn must_stop(&self, run: &Profile) -> Option<Stop> {
        if run.meter.is_spent() {
            Some(Stop::Budget)
        } else if run.cancel.wind_down.is_cancelled() {
            Some(Stop::Interrupted)
        } else {
            let rounds = self.rounds.saturating_add(run.options.earlier_rounds);
            (rounds >= run.agent().limits.max_rounds).then_some(Stop::MaxRounds)
        }
    }

    /// What follows a request that the stack gave up with `error`, or that was cancelled before its
    /// reply began.
    pub(super) fn after_no_reply(&mut self, run: &Profile, error: Option<Error>) -> Action {
        self.text.clear();
        let reason = error.as_ref().map_or("the request was cancelled".into(), Error::to_string);
        run.emitter.fail_attempt(reason);
        match error {
            Some(error) if error.kind() == ErrorKind::ContextTooLong => {
                Action::Compact(Some(error))
            }
            Some(error) if self.must_stop(run).is_none() => Action::Fail(error),
            _ => Action::Ask,
        }
    }
}

#[derive(Debug)]
pub(super) enum Ending {
    /// The wire's terminator arrived.
    Stopped(StopReason),
    /// The stream failed.
    Broke(Error),
    /// The reply ended as if it were an answer, and is none.
    NoAnswer(NonAnswer),
    /// The gate was closed from outside: an interrupt, an urgent notice or a deny-and-stop.
    Halted,
    /// A fallback came, or a complete call was withdrawn, after a write had started.
    TakenBack,
}

/// What a reply that did not end cleanly had got to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reached {
    /// A write has started, or a call was denied with an order to stop. Either must go on record,
    /// so the same request can never be sent again.
    pub(super) committed: bool,
    /// Some of its text has been spoken, and cannot be taken back.
    pub(super) has_spoken: bool,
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
    pub(super) next: Action,
}

pub(super) fn after_clean(has_calls: bool) -> Plan {
    if has_calls {
        Plan { keep: Keep::Turn, tell: false, next: Action::Ask }
    } else {
        Plan { keep: Keep::Blocks, tell: false, next: Action::Conclude }
    }
}

pub(super) fn after_unclean(ending: Ending, reached: Reached) -> Plan {
    let Reached { committed, has_spoken, has_calls, has_cut_call } = reached;
    // A provider would refuse every later request whose replies held the words that it has refused.
    // So those are stored apart from the reply, where a note can take their place.
    let is_refused = match &ending {
        Ending::Stopped(stop) => *stop == StopReason::Refusal,
        Ending::Broke(error) => is_blocked(error),
        _ => false,
    };
    let keeps_words = has_spoken && !is_refused;
    let so_far = || if keeps_words { Keep::BlocksAndOpenText } else { Keep::Blocks };
    let plan = |keep, tell, next| Plan { keep, tell, next };
    let broken = |reason: String, tell: bool, next| {
        if committed || keeps_words {
            plan(so_far(), tell || has_cut_call, next)
        } else {
            plan(Keep::Nothing(reason), tell, next)
        }
    };
    let again = |how: &str| {
        Action::Continue(Error::new(ErrorKind::Limit, format!("too many replies in a row {how}")))
    };
    let only_words = !has_calls && !has_cut_call;
    let stop = match ending {
        Ending::Stopped(stop) => stop,
        Ending::Halted => return plan(Keep::BlocksAndOpenText, has_cut_call, Action::Ask),
        Ending::TakenBack => {
            return plan(so_far(), has_cut_call, again("were taken back by the provider"));
        }
        Ending::NoAnswer(why) => {
            let fault = why.fault();
            let error = format!("too many replies in a row were no answer: the last one {fault}");
            let next = Action::Continue(Error::new(ErrorKind::Limit, error));
            return broken(format!("the reply {fault}"), false, next);
        }
        Ending::Broke(error) if error.kind() == ErrorKind::ContextTooLong => {
            return broken(error.to_string(), false, Action::Compact(Some(error)));
        }
        Ending::Broke(error) => return broken(error.to_string(), false, Action::Retry(error)),
    };
    match stop {
        StopReason::Paused if !has_cut_call => plan(Keep::Turn, false, again("paused")),
        StopReason::MaxTokens if only_words => plan(so_far(), false, Action::Stop(Stop::MaxTokens)),
        StopReason::Other(why) if only_words => {
            plan(so_far(), false, Action::Stop(Stop::Other(why)))
        }
        StopReason::Other(why) => {
            broken(format!("the reply stopped with {why:?}"), false, Action::Stop(Stop::Other(why)))
        }
        StopReason::Refusal => {
            broken("the model refused".into(), false, Action::Stop(Stop::Refusal))
        }
        StopReason::Withdrawn => {
            let error = Error::new(ErrorKind::Server, "the provider withdrew the reply");
            broken(error.to_string(), false, Action::Retry(error))
        }
        StopReason::ContextFull => {
            let error =
                Error::new(ErrorKind::ContextTooLong, "the reply filled the context window");
            broken(error.to_string(), false, Action::Compact(Some(error)))
        }
        _ => broken("the reply was cut".into(), true, again("were cut in a tool call")),
    }
}
