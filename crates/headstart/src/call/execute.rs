//! The stages on both sides of the gate: they start a call, and run its tool.

use std::{
    future::{pending, poll_fn},
    pin::pin,
};

use tokio::sync::OwnedSemaphorePermit;
use tower::Service;
use tracing::Instrument;

use super::{
    background, execution::Phase, guess::ahead_of_guesses, handover::Handover, stage::Next, wording,
};
use crate::{
    context::{Call, ToolContext},
    error::{BoxError, Error},
    event::EventKind,
    history::Entry,
    schedule::Gate,
    scope::Cancel,
    tool::{ToolError, ToolOutput},
    util::{caught, within},
};

const NOT_ADMITTED: &str = "the call is not ready to run";

/// What passes the gate: one try of a call.
pub(super) struct Work {
    /// The call, with a signal to stop that is this try's own.
    call: Call,
    /// The try's share of the limit on background calls, if it is one.
    task_permit: Option<OwnedSemaphorePermit>,
}

/// The stage just outside the gate. The application's layers may call it late, more than once or
/// never.
pub(super) async fn start<S>(call: Call, gate: Gate<S>) -> Result<ToolOutput, BoxError>
where
    S: Service<Work, Response = Handover, Error = BoxError, Future: Send + 'static>,
{
    let response = try_once(&call.cx, gate).await;
    if response.is_err() {
        // A layer that retries for ever must not keep the call from being interrupted.
        tokio::task::consume_budget().await;
    }
    response
}

async fn try_once<S>(cx: &ToolContext, mut gate: Gate<S>) -> Result<ToolOutput, BoxError>
where
    S: Service<Work, Response = Handover, Error = BoxError, Future: Send + 'static>,
{
    let state = &cx.call;
    let limits = &state.agent().limits;
    let execution = state.execution.get().ok_or(NOT_ADMITTED)?;
    execution.leave_outer_layers();
    if state.runs_once() && state.ticket.has_started() {
        return Err(execution.already_tried());
    }
    // Background work outlives its reply, but not an interrupt of its run.
    let (cancel, task_permit) = if execution.in_background {
        (state.run().cancel.child(), Some(background::reserve(state)?))
    } else {
        (state.reply.cancel.child(), None)
    };
    // A postponed call's approval is the record of its start.
    if state.runs_once()
        && !execution.was_postponed
        && !state.reply.is_closed()
        && let Err(error) = record_start(cx).await
    {
        state.run().store_failure.get_or_init(|| error.clone());
        state.reply.batch.abort();
        return Err(error.into());
    }

    poll_fn(|task| gate.poll_ready(task)).await?;
    if state.reply.is_closed() {
        return Err("the reply was stopped".into());
    }
    let cx = ToolContext { call: state.clone(), cancel: cancel.clone() };
    let work = Work { call: Call { cx, input: execution.input.clone() }, task_permit };
    // A read is stopped by its signal, so that it hears of that before `work` drops it.
    let running = gate.call(state.ticket.with(work)).without_cancel_on_drop();
    if execution.in_background && state.ticket.has_started() {
        return Ok(background::started(state));
    }

    let mut signal = SignalOnDrop(Some(cancel));
    let timed_out = async {
        // The tool's task goes first, and one that ends at once needs no timer.
        tokio::task::yield_now().await;
        tokio::time::sleep(limits.tool_timeout).await;
    };
    let ended = tokio::select! {
        biased;
        ended = running => ended,
        () = timed_out => {
            return Err(format!("It timed out after {:?}.", limits.tool_timeout).into());
        }
    };
    signal.0 = None;
    Ok(ended?.take())
}

/// Tells a tool to stop when whoever was waiting for it gives up.
struct SignalOnDrop(Option<Cancel>);

impl Drop for SignalOnDrop {
    fn drop(&mut self) {
        if let Some(cancel) = &self.0 {
            cancel.interrupt();
        }
    }
}

/// Stores that a write is about to start, with the blocks of its reply so far. After a crash, this
/// record is what keeps the write from running again.
async fn record_start(cx: &ToolContext) -> Result<(), Error> {
    // A sub-agent writes on behalf of sessions that another process may have taken over since.
    for (ancestor, _) in cx.call.run().ancestors() {
        ancestor.session().journal.check_not_stale().await?;
    }
    cx.call.run().check_stores()?;
    let call = cx.call.clone();
    let plan = move |history: &_| {
        // A layer may pass the call on from a task of its own, when the call's round is over.
        if !call.ticket.may_start() {
            return Ok(Vec::new());
        }
        let mut entries = call.reply.take_drafts(history);
        entries.push(Entry::Started {
            id: call.id.to_string(),
            tool: call.name.clone(),
            background: call.in_background(),
        });
        Ok(entries)
    };
    cx.call.session().journal.record(plan).await?;
    Ok(())
}

/// The stage just inside the gate. The gate calls it as it admits a call, and runs the future that
/// it returns in the tool's task.
pub(super) fn work(
    work: Work,
    inner_layers: impl Next<Call, Output = Result<ToolOutput, BoxError>>,
) -> impl Future<Output = Result<Handover, BoxError>> + Send + 'static {
    let Work { call, task_permit } = work;
    let state = call.state();
    state.emit(|id| EventKind::CallStarted { id });
    let task = task_permit.map(|permit| background::Running::new(&call, permit));
    let mut handover = Handover::new(&call);

    let in_tool_task = async move {
        let state = call.state();
        let tool_has_not_begun =
            || state.execution.get().is_some_and(|it| it.phase() != Phase::Tool);
        let running = pin!(inner_layers.run(call.clone()));
        let running = ahead_of_guesses(state, running, tool_has_not_begun);
        let response = tokio::select! {
            biased;
            response = caught(running) => {
                response.unwrap_or_else(|panic| Err(format!("a layer panicked: {panic}").into()))
            }
            () = call.cx.cancelled(), if !call.effects().is_write() => {
                Err("The call was cancelled.".into())
            }
            error = stuck_in_inner_layers(&call.cx) => Err(error),
        };
        match task {
            // Boxed, so that this rare step does not add to the size of every tool's task.
            Some(task) => Box::pin(task.finish(&call, response)).await,
            None => handover.put(response?),
        }
        Ok(handover)
    };
    in_tool_task.in_current_span()
}

/// Completes if the inner layers have not passed the call to its tool by the time that it is
/// cancelled, or that `layer_timeout` has passed. The tool is then never called.
async fn stuck_in_inner_layers(cx: &ToolContext) -> BoxError {
    let agent = cx.call.agent();
    if !agent.stacks.inner_layers.is_empty()
        && let Some(execution) = cx.call.execution.get()
    {
        let timeout = agent.limits.layer_timeout;
        let was_cancelled = within(timeout, cx.cancelled()).await.is_some();
        let error = if was_cancelled {
            "The call was cancelled before its tool began.".into()
        } else {
            wording::stuck_in_layer(timeout)
        };
        if execution.abandon(&error) {
            return error;
        }
    }
    pending().await
}

/// The innermost service: calls the tool.
pub(super) async fn run_tool(call: Call) -> Result<ToolOutput, BoxError> {
    let state = call.state();
    let execution = state.execution.get().ok_or(NOT_ADMITTED)?;
    // An inner layer may have moved the call to a task of its own.
    let _place = state.ticket.hold().ok_or(NOT_ADMITTED)?;
    let tool = &execution.tool.parts.tool;
    let input = match execution.begin_tool(call.effects().is_write()) {
        Ok(input) => input,
        Err(error) => {
            // A layer that retries for ever must not keep the call from being interrupted.
            tokio::task::consume_budget().await;
            return Err(error);
        }
    };
    if let Some(guess) = &state.guess {
        guess.mark_reached_tool();
    }
    let error = match caught(tool.clone().call(input, call.cx.clone())).await {
        Ok(Ok(output)) => return Ok(output),
        Ok(Err(error)) => error,
        Err(panic) => ToolError::uncertain(format!("The tool panicked: {panic}")),
    };
    // A write that was told to stop may have got part of the way.
    if !error.uncertain && !call.cx.is_cancelled() {
        execution.fail_for_certain(error.to_string());
    }
    Err(error.into_inner())
}
