//! The stages that give a call its one true result, and tell everyone of it.

use std::{convert::Infallible, future::pending, time::Duration};

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::{
    guess, hand_off,
    request::{Answer, CompleteCall, Done, OpenCall, Origin, Rejected},
    safe_batch,
    stage::Next,
    wording,
};
use crate::{
    context::{Call, CallState},
    error::BoxError,
    event::{CallTiming, EventKind, Wait},
    history::Entry,
    message::{CallStatus, ToolResult},
    read_ahead::{Claim, ReadAhead},
    schedule::Waited,
    tool::ToolOutput,
    util::{caught, lock, record_failure},
};

/// The outermost stage. It owns the call's place in line, drops a call that has not started when
/// the gate closes, and reports whatever becomes of the call.
pub(super) async fn report(
    complete: CompleteCall,
    next: impl Next<(Call, Origin), Output = Result<ToolResult, Rejected>>,
) -> Result<Done, Infallible> {
    let CompleteCall { open, input, origin, complete_at } = complete;
    let OpenCall { cx, index, reservation, opened_at, preparation } = open;
    let call = cx.call.clone();
    // A shutdown closes the gate too, and must not use up an approval that is still to come.
    let if_closed = match origin {
        Origin::StillDeferred => Rejected::Deferred(input.clone()),
        _ => Rejected::Closed,
    };
    let is_in_round = origin != Origin::Postponed;
    let as_written = Call { cx, input };
    guess::on_call(&as_written);
    let outcome = tokio::select! {
        biased;
        () = closed_before_start(&call) => Ok(Err(if_closed)),
        outcome = caught(next.run((as_written.clone(), origin))) => outcome,
    };
    drop(preparation);
    let mut outcome = outcome.unwrap_or_else(|panic| {
        Err(Rejected::failed(format!("The call could not be checked, because of a panic: {panic}")))
    });
    hand_off::settle(&call, index, outcome.as_mut().ok()).await;
    let answer = match outcome {
        Ok(result) => Answer::Result(result),
        Err(Rejected::WithResult(status, text)) => {
            let result = ToolResult::new(&*call.id, status, text);
            Answer::Result(wording::make_valid(result, call.agent().limits.max_result_bytes))
        }
        Err(Rejected::Closed) => Answer::Result(wording::not_run(&call.id)),
        Err(Rejected::Deferred(input)) => Answer::Deferred(input),
        Err(Rejected::External(input)) => Answer::External(input),
        Err(Rejected::BehindDeferred) => Answer::BehindDeferred,
    };
    let timing = timing(&call, &answer, opened_at, complete_at);

    let Answer::Result(result) = &answer else {
        call.ticket.defer();
        return Ok(Done { index, answer, timing, _reservation: Some(reservation) });
    };
    // The event comes first, so that readers see it before the start of any call that waited.
    call.emit(|_| EventKind::CallFinished {
        result: result.clone(),
        name: timing.name.clone(),
        duration: timing.started.map(|started| timing.ended.saturating_sub(started)),
    });
    if result.is_error() {
        safe_batch::note_failure(&call, result);
    }
    drop(reservation);
    guess::on_result(&as_written, result);
    if result.is_error() {
        record_failure(&Span::current(), result.status);
    }
    if call.agent().trace_content {
        Span::current().record("gen_ai.tool.call.result", result.text());
    }
    // The start of such a call is on record, so its result must follow.
    if is_in_round && call.runs_once() && call.ticket.has_started() {
        let finished = Entry::Finished(result.clone());
        call.session().journal.note(|_| vec![finished]).await;
    }
    Ok(Done { index, answer, timing, _reservation: None })
}

/// Completes if the reply's gate closes before the call has passed it, or a layer has answered for
/// it.
async fn closed_before_start(call: &CallState) {
    if !call.reply.is_closed() {
        // Most calls pass the gate in their first poll, and need not listen for its closing.
        tokio::task::yield_now().await;
        if !call.ticket.has_started() {
            call.reply.closed().await;
        }
    }
    if call.ticket.has_started() || call.ticket.is_withdrawn() {
        pending::<()>().await;
    }
}

fn timing(call: &CallState, answer: &Answer, opened: Duration, complete: Duration) -> CallTiming {
    let waits_in_line = call.ticket.take_waits().into_iter().map(|waited| match waited {
        Waited::Ticket(id) => Wait::Call(id.to_string()),
        Waited::Commit => Wait::MessageEnd,
    });
    let later_waits = std::mem::take(&mut *lock(&call.later_waits));
    let checks = *lock(&call.checks);
    CallTiming {
        id: call.id.to_string(),
        name: call.name.clone(),
        attempt: call.reply.attempt,
        opened,
        complete,
        started: call.ticket.started().map(|at| at - call.run().emitter.epoch),
        ended: call.now(),
        status: match answer {
            Answer::Result(result) => Some(result.status),
            Answer::Deferred(_) | Answer::External(_) | Answer::BehindDeferred => None,
        },
        effects: call.ticket.effects().cloned(),
        waited_for: waits_in_line.chain(later_waits).collect(),
        task_ended: None,
        nested: Vec::new(),
        checks,
    }
}

/// The stage around the application's layers. Whatever they respond, it words a result that says
/// what the tool really did, and passes that through the after-hooks.
pub(super) async fn finish(
    (call, claim): (Call, Option<Claim>),
    layers: impl Next<(Call, Option<Claim>), Output = Result<ToolOutput, BoxError>>,
) -> Result<ToolResult, Rejected> {
    let state = call.state();
    let cancel = &state.reply.cancel;
    let response = tokio::select! {
        biased;
        response = caught(layers.run((call.clone(), claim))) => {
            Some(response.unwrap_or_else(|panic| Err(format!("a layer panicked: {panic}").into())))
        }
        () = cancel.of_call(state.runs_once()).cancelled() => None,
        error = stuck_in_layers(state), if !state.agent().stacks.layers.is_empty() => Some(Err(error)),
    };
    // A layer may have kept the call, to pass it on from a task of its own.
    let has_started = state.ticket.withdraw();
    let has_output = match &response {
        Some(Ok(_)) if !has_started => {
            // A layer has answered in the tool's place, and may have done the tool's write.
            state.ticket.log_write();
            true
        }
        Some(_) => has_started && !state.in_background(),
        None => false,
    };
    let result = wording::of_response(&call, response);
    // The hooks see a guess's output when a real call takes it, and before that only if a model
    // may get to read it.
    let asks_ahead = || ReadAhead::of(state.run()).is_some_and(|it| it.asks_ahead());
    if has_output && state.guess.as_ref().is_none_or(|guess| guess.is_shown() || asks_ahead()) {
        Ok(after_hooks(&call, result, &cancel.abort).await)
    } else {
        Ok(wording::make_valid(result, state.agent().limits.max_result_bytes))
    }
}

/// Completes if the layers still have the call after `layer_timeout`, and its tool is not running.
async fn stuck_in_layers(call: &CallState) -> BoxError {
    let timeout = call.agent().limits.layer_timeout;
    loop {
        sleep(timeout).await;
        if call.in_background() || !call.ticket.is_working() {
            return wording::stuck_in_layer(timeout);
        }
    }
}

/// Runs the after-hooks, then bounds the result and makes it valid.
pub(super) async fn after_hooks(
    call: &Call,
    mut result: ToolResult,
    interrupted: &CancellationToken,
) -> ToolResult {
    let agent = call.state().agent();
    for hook in &agent.policy.hooks.after {
        let status = result.status;
        let changed = tokio::select! {
            biased;
            changed = hook.run((call.clone(), result)) => changed.map_err(|error| error.to_string()),
            () = interrupted.cancelled() => Err("the run was interrupted".to_owned()),
        };
        // A hook may turn "finished" into "failed" and back. Any other status is a fact.
        let is_known = |status| matches!(status, CallStatus::Finished | CallStatus::Failed);
        match changed {
            Ok(changed) if is_known(status) && is_known(changed.status) => result = changed,
            Ok(changed) => {
                result = changed;
                result.status = status;
            }
            Err(why) => {
                result = wording::withheld(call, status, &why);
                break;
            }
        }
    }
    result.id = call.id().to_owned();
    wording::make_valid(result, agent.limits.max_result_bytes)
}
