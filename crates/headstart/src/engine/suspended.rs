//! Takes a suspended round up again, with a decision or with an external call's result.

use std::collections::HashMap;

use super::{
    opening::{announce, show_baseline},
    plan::{Action, Report},
    record::answer_calls,
};
use crate::{
    call::{Dispatcher, Origin},
    context::{RunContext, RunState},
    error::{Error, ErrorKind},
    event::EventKind,
    history::{Deferred, Entry},
    json::Json,
    message::{CallStatus, ToolCall, ToolResult},
    policy::Verdict,
    request::tools,
    scope::Cancel,
    tool::{ToolError, ToolOutput},
};

/// A verdict that decides a call.
pub(super) struct Decision {
    /// The reason, if the call is denied.
    pub(super) denial: Option<String>,
    /// The reason, if the run is to stop too.
    pub(super) stop: Option<String>,
}

impl Decision {
    pub(super) fn of(verdict: Verdict) -> Result<Self, Error> {
        let (denial, stop) = match verdict {
            Verdict::Allow => (None, None),
            Verdict::Deny(reason) => (Some(reason), None),
            Verdict::DenyAndStop(reason) => (Some(reason.clone()), Some(reason)),
            Verdict::Defer | Verdict::DeferAndContinue => {
                return Err(Error::new(ErrorKind::InvalidRequest, "deferring resolves nothing"));
            }
        };
        Ok(Self { denial, stop })
    }
}

pub(super) fn denied(id: &str, reason: &str) -> ToolResult {
    ToolResult::new(id, CallStatus::Denied, format!("Denied. {reason}"))
}

/// Records the decision, which only one process can, and goes on with the round.
pub(super) async fn resolve(
    cx: &RunContext,
    id: String,
    verdict: Verdict,
) -> Result<Report, Error> {
    let run = cx.state();
    let Decision { denial, stop } = Decision::of(verdict)?;
    let Some(decided) = waiting_call(run, &id) else {
        let message = format!("no call with the id {id:?} is waiting for approval");
        return Err(Error::new(ErrorKind::NotFound, message));
    };
    if decided.external.is_some() && denial.is_none() {
        let message = format!("call {id} runs elsewhere, and needs a result, not an approval");
        return Err(Error::new(ErrorKind::InvalidRequest, message));
    }
    let tools = tools(cx).await;
    let denial = denial.map(|why| denied(&id, &why));
    let mut entries = vec![Entry::Resolved { id }];
    entries.extend(denial.clone().map(Entry::Finished));
    run.session().journal.record(|_| Ok(entries)).await?;
    announce(run);
    show_baseline(run);

    let round = run.open_round();
    run.emitter.next_attempt();
    let calls = Dispatcher::new(cx, tools, &round);
    if let Some(result) = denial {
        run.emitter.emit(|| EventKind::CallFinished {
            result,
            name: decided.tool.clone(),
            duration: None,
        });
    }
    match stop {
        Some(reason) => calls.reply.stop(&reason),
        None => calls.reply.batch.commit(),
    }
    Ok(dispatch_unanswered(calls, &round, Some(decided)).await)
}

/// Records an external call's result, which only one process can, and goes on with the round.
pub(super) async fn supply(
    cx: &RunContext,
    id: String,
    response: Result<ToolOutput, ToolError>,
) -> Result<Report, Error> {
    let run = cx.state();
    let Some(waiting) = waiting_call(run, &id) else {
        let message = format!("no call with the id {id:?} is waiting for its result");
        return Err(Error::new(ErrorKind::NotFound, message));
    };
    // Otherwise whoever may send results could answer for a call that nobody has approved.
    if waiting.external.is_none() {
        let message = format!("call {id} needs an approval, not a result");
        return Err(Error::new(ErrorKind::InvalidRequest, message));
    }
    let tools = tools(cx).await;
    let round = run.open_round();
    run.emitter.next_attempt();
    let calls = Dispatcher::new(cx, tools, &round);
    let name = waiting.tool.clone();
    let result = calls.result_of_external(waiting, response).await;
    let supplied = Entry::Supplied(result.clone());
    run.session().journal.record(|_| Ok(vec![supplied])).await?;
    announce(run);
    show_baseline(run);
    run.emitter.emit(|| EventKind::CallFinished { result, name, duration: None });
    calls.reply.batch.commit();
    Ok(dispatch_unanswered(calls, &round, None).await)
}

fn waiting_call(run: &RunState, id: &str) -> Option<Deferred> {
    run.session()
        .journal
        .read(|history| history.waiting().iter().find(|call| call.id == id).cloned())
}

/// Puts the round's calls that have no result back in line, and waits for them. If the `decided`
/// call is among them, it has been approved.
async fn dispatch_unanswered(
    mut calls: Dispatcher,
    round: &Cancel,
    decided: Option<Deferred>,
) -> Report {
    let cx = calls.reply.run.clone();
    let run = cx.state();
    let mut waiting: HashMap<String, Json> = run.session().journal.read(|history| {
        history.waiting().iter().map(|call| (call.id.clone(), call.input.clone())).collect()
    });
    let unanswered: Vec<ToolCall> = run.session().journal.read(|history| {
        history.round.iter().flat_map(|round| round.unanswered()).cloned().collect()
    });
    for (index, call) in unanswered.into_iter().enumerate() {
        let (input, origin) = if let Some(approved) = decided.as_ref().filter(|it| it.id == call.id)
        {
            (approved.input.clone(), Origin::Approved)
        } else if let Some(input) = waiting.remove(&call.id) {
            (input, Origin::StillDeferred)
        } else {
            (call.input.clone(), Origin::New)
        };
        calls.open(index, &call.id, call.name.clone());
        let call = ToolCall::new(call.id, call.name, input).with_vendor(call.vendor);
        calls.complete(index, call, origin);
    }
    answer_calls(run, calls, round, None, Report::empty(Action::Ask)).await
}
