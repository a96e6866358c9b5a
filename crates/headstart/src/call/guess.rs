//! Reading ahead, as the stack sees it: sending a guess through it, and letting a real call take
//! the guess's output.

use std::{
    future::pending,
    pin::{Pin, pin},
    sync::Arc,
};

use futures_util::FutureExt;
use tokio::time::sleep_until;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::{
    admit,
    execution::Phase,
    request::{Answer, CompleteCall, OpenCall, Origin},
    span,
    stage::Next,
};
use crate::{
    context::{Call, CallState, ReplyState, RunContext, ToolContext},
    error::BoxError,
    event::EventKind,
    history::Deferred,
    message::{CallStatus, ToolResult},
    read_ahead::{
        Claim, Guess, GuessState, ReadAhead, inbox,
        key::Key,
        table::{self, Added},
    },
    schedule::{Dispatch, Scheduler},
    tool::{Registry, ToolOutput},
    util::lock,
};

/// Notes that the model has asked for a call, so that it is not guessed from now on.
pub(super) fn on_call(call: &Call) {
    let state = call.state();
    if ReadAhead::of(state.run()).is_some()
        && state.guess.is_none()
        && state.reply.tools.get(call.name()).is_some_and(|it| it.parts.read_ahead.is_some())
        && let Some(key) = Key::new(call.name(), call.input())
    {
        table::note_asked(state.run(), key);
    }
}

/// Starts the reads that are declared to follow from a real call's result.
pub(super) fn on_result(call: &Call, result: &ToolResult) {
    let state = call.state();
    let Some(settings) = ReadAhead::of(state.run()).filter(|_| state.guess.is_none()) else {
        return;
    };
    if call.effects().is_write() && state.ticket.has_started() {
        table::forget_asked(state.run());
    }
    if result.status == CallStatus::Finished {
        start_declared(&state.reply.run, &state.reply.tools, settings.declared_after(call, result));
    }
}

/// Starts the reads that the application has declared, and warns of each that could never run.
pub(crate) fn start_declared(cx: &RunContext, tools: &Arc<Registry>, guesses: Vec<Guess>) {
    for guess in guesses {
        // A run may leave out a tool that the agent has.
        match guess.check(&cx.state().agent().tools.last_known()) {
            Ok(()) => _ = start_guess(cx, tools, guess),
            Err(error) => {
                tracing::warn!("{error}");
                cx.state().emitter.emit(|| EventKind::Warning {
                    message: error.to_string(),
                    is_prompt_cut: false,
                });
            }
        }
    }
}

/// Starts a read as a guess, if its tool has opted in and the limits allow. Returns the guess, which
/// may be one of the same call that was under way already.
pub(crate) fn start_guess(
    cx: &RunContext,
    tools: &Arc<Registry>,
    guess: Guess,
) -> Option<Arc<GuessState>> {
    let (run, max_age) = (cx.state(), tools.get(&guess.tool)?.parts.read_ahead?);
    // A call that runs elsewhere may be writing, unseen, for as long as it is pending.
    if run.session().journal.read(|it| it.waiting().iter().any(Deferred::is_external_write)) {
        return None;
    }
    let give_way = ReadAhead::of(run)?.give_way_signal();
    Some(match table::add(run, guess, max_age)? {
        Added::Known(guess) => guess,
        Added::New(number, guess) => {
            let guessing = cx.for_guess_until(guess.cancel.clone());
            spawn_guess(&guessing, tools.clone(), number, guess.clone(), give_way);
            guess
        }
    })
}

/// Sends a guess through the same stack as a real call. It has a line of its own, so it waits for
/// nothing and nothing waits for it.
fn spawn_guess(
    cx: &RunContext,
    tools: Arc<Registry>,
    number: u64,
    guess: Arc<GuessState>,
    give_way: CancellationToken,
) {
    let run = cx.state();
    let batch = Scheduler::new().batch(Dispatch::Eager);
    let reservation = batch.reserve();
    let reply =
        ReplyState::new(cx.clone(), run.emitter.attempt(), tools, batch, guess.cancel.clone());
    let id = format!("guess_{number}").into();
    let ticket = reservation.ticket().clone();
    let mut call = CallState::new(Arc::new(reply), id, guess.tool().to_owned(), ticket);
    call.guess = Some(guess.clone());

    let span = span::of_call(&call, guess.input());
    span.record("headstart.guess", "made");
    let now = call.now();
    let cx = ToolContext { call: Arc::new(call), cancel: guess.cancel.clone() };
    let open = OpenCall { cx, index: 0, reservation, opened_at: now, preparation: None };
    let input = guess.input().clone();
    let done = run.stack.run(CompleteCall { open, input, origin: Origin::New, complete_at: now });

    let session = run.session.clone();
    let task = async move {
        let _ended = guess.ended.clone().drop_guard();
        let is_unwanted = async {
            give_way.run_until_cancelled(sleep_until(guess.expires())).await;
            if guess.is_claimed() {
                pending::<()>().await;
            }
        };
        tokio::select! {
            biased;
            done = done => {
                if let Answer::Result(result) = done.answer
                    && result.status == CallStatus::Finished
                {
                    guess.set_result(result);
                    inbox::wake(&session.0);
                }
            }
            () = is_unwanted => {}
        }
    };
    run.session().tool_tasks.spawn(task.instrument(span));
}

/// The stage just outside the application's layers. A real call that has claimed a guess takes its
/// output here, and so does not pass the layers a second time.
pub(super) async fn take_guess(
    (call, claim): (Call, Option<Claim>),
    layers: impl Next<Call, Output = Result<ToolOutput, BoxError>>,
) -> Result<ToolOutput, BoxError> {
    let state = call.cx.call.clone();
    if let Some(guess) = &state.guess {
        let output = layers.run(call).await?;
        // A tool that was told to stop may have returned only part of its output.
        if !guess.cancel.wind_down.is_cancelled() {
            guess.set_output(output.clone());
        }
        return Ok(output);
    }
    let mut _slot = None;
    if let Some(claim) = claim {
        drop(state.ticket.pass_gate()?);
        state.emit(|id| EventKind::CallStarted { id });
        if let Some((output, head_start)) = claim.output(&state.id).await {
            lock(&state.checks).head_start = head_start;
            Span::current().record("headstart.guess", "taken");
            return Ok(output);
        }
        // The guess has failed, so the call runs after all, and needs the slot that it went without.
        _slot = Some(admit::slot(&state).await?);
    }
    let has_layers = !state.agent().stacks.layers.is_empty();
    let is_held_up =
        || has_layers && state.execution.get().is_some_and(|it| it.phase() == Phase::OuterLayers);
    ahead_of_guesses(&state, pin!(layers.run(call)), is_held_up).await
}

/// Runs a real call's way through some layers. If it `is_held_up` there, guesses may be holding what
/// it waits for, so they are cancelled. A layer's reasons cannot be seen, so any wait counts.
pub(super) async fn ahead_of_guesses<T>(
    call: &CallState,
    mut through_layers: Pin<&mut impl Future<Output = T>>,
    is_held_up: impl FnOnce() -> bool,
) -> T {
    if let Some(settings) = ReadAhead::of(call.run()).filter(|_| call.guess.is_none()) {
        if let Some(response) = through_layers.as_mut().now_or_never() {
            return response;
        }
        if is_held_up() {
            settings.give_way();
        }
    }
    through_layers.await
}
