//! Carries out the decision on a call that has waited while the conversation went on.

use super::{
    opening::{announce, deliver, queue, show_baseline},
    plan::{Action, Report},
    suspended::{Decision, denied},
};
use crate::{
    call::{Answer, Dispatcher, Origin, not_run},
    context::{RunContext, RunState},
    error::Error,
    event::{EventKind, Stop},
    history::{Entry, History, InboxItem, InboxKind, Postponed},
    message::{CallStatus, ToolCall, ToolResult},
    policy::Verdict,
    request::tools,
};

/// Runs or denies the call, and has the model answer the notice of its result. `first` is the run
/// under the profile of the session's first agent.
pub(super) async fn resolve(
    first: &RunContext,
    call: Postponed,
    verdict: Verdict,
) -> Result<Report, Error> {
    let run = first.state();
    let journal = &run.session().journal;
    let Decision { denial, mut stop } = Decision::of(verdict)?;
    announce(run);
    show_baseline(run);
    run.emitter.next_attempt();
    if let Some(reason) = denial {
        let (result, name) = (denied(&call.id, &reason), call.tool.clone());
        conclude(run, call, result.clone(), stop.is_some()).await?;
        run.emitter.emit(|| EventKind::CallFinished { result, name, duration: None });
    } else {
        stop = run_approved(&first.as_agent(&call.agent)?, call).await?;
    }

    let next = if !journal.read(|history| history.waiting().is_empty()) {
        Action::Stop(Stop::Suspended)
    } else if let Some(reason) = stop {
        Action::Stop(Stop::Denied(reason))
    } else if run.cancel.wind_down.is_cancelled() {
        // The loop says why the run stops.
        Action::Ask
    } else if journal.read(History::has_items_to_answer) {
        let options = run.options.stored();
        journal.record(|history| queue(history, None, options)).await?;
        deliver(run).await?;
        Action::Ask
    } else if run.options.self_contained {
        // The tool runs in the background, and no later run will come for its result.
        Action::Conclude
    } else {
        Action::Stop(Stop::Done)
    };
    Ok(Report { has_calls: true, ..Report::empty(next) })
}

/// Sends the call through the stack. Returns the reason, if a guard has ordered the run to stop.
async fn run_approved(cx: &RunContext, call: Postponed) -> Result<Option<String>, Error> {
    let run = cx.state();
    let session = run.session();
    // Not under a round's signal: an urgent notice is about the conversation, and not this call.
    let mut calls = Dispatcher::new(cx, tools(cx).await, &run.cancel);
    calls.reply.batch.commit();
    calls.open(0, &call.id, call.tool.clone());
    calls.complete(0, ToolCall::new(&call.id, &call.tool, call.input.clone()), Origin::Postponed);
    let mut result = not_run(&call.id);
    for done in calls.finish().await {
        if let Answer::Result(answer) = done.answer {
            result = answer;
        }
        run.emitter.timeline().calls.push(done.timing);
    }
    run.check_stores()?;

    let stop = calls.reply.stop_reason().map(str::to_owned);
    // A background tool reports its own end.
    if !session.background.list().iter().any(|task| task.id() == call.id) {
        conclude(run, call, result, stop.is_some()).await?;
    }
    Ok(stop)
}

/// Puts the call's result in the inbox. If the run `is_stopped` or interrupted, it wakes nobody.
async fn conclude(
    run: &RunState,
    call: Postponed,
    result: ToolResult,
    is_stopped: bool,
) -> Result<(), Error> {
    let is_interrupted = run.cancel.wind_down.is_cancelled() && !is_stopped;
    let kind = if is_interrupted || is_stopped { InboxKind::Quiet } else { InboxKind::Waking };
    let plan = move |history: &History| {
        // An interrupt before the approval is on record leaves the call pending.
        let was_cut_off = is_interrupted && result.status == CallStatus::NotRun;
        let is_refused = history.postponed_call(&call.id).is_some() && !was_cut_off;
        if !is_refused && !history.tasks.contains_key(&call.id) {
            return Ok(Vec::new());
        }
        let item = InboxItem::decided_call(kind, &call, &result);
        Ok(vec![Entry::Concluded { id: call.id, status: result.status, item }])
    };
    run.session().journal.record(plan).await.map(drop)
}
