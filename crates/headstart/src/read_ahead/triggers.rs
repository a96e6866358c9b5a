//! The points of a run at which guesses are made, shown and given up. Each does nothing unless the
//! agent reads ahead.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{
    config::{Guess, ReadAhead},
    guess::GuessState,
    key::Key,
    learn::{Asked, Observation},
    table::{Kept, decide, discard, timing, trim, with_guesses},
};
use crate::{
    call::spawn_guess,
    context::{Call, Profile, RunContext},
    error::BoxError,
    event::{GuessFate, GuessTiming},
    history::{Deferred, InboxItem, InboxKind},
    message::{Block, CallStatus, Notice, ToolResult},
    tool::Registry,
    util::{deadline, panic_text},
};

fn settings(run: &Profile) -> Option<&ReadAhead> {
    // A fork is not told of the writes of the session beside it.
    run.agent().read_ahead.as_ref().filter(|_| !run.session().is_aside)
}

/// Keeps the session's guesses for a new run only if it acts for the same caller.
pub(crate) fn begin_run(run: &Profile, is_same_caller: bool) {
    if settings(run).is_none() {
        return;
    }
    let context = run.values.identity();
    with_guesses(run, |guesses| {
        guesses.unused = 0;
        guesses.timings.clear();
        if is_same_caller {
            for kept in &mut guesses.kept {
                kept.context = context.clone();
            }
        }
    });
    discard(run, |kept| kept.context != context || !kept.state.is_usable(run));
}

/// Returns the run's guesses, for its timeline. Those that are still usable are kept for the
/// session's next run, if `is_last` does not rule one out.
pub(crate) fn end_run(run: &Profile, is_last: bool) -> Vec<GuessTiming> {
    if settings(run).is_none() {
        return Vec::new();
    }
    discard(run, |kept| is_last || !kept.state.is_usable(run));
    let mut timings = with_guesses(run, |guesses| {
        let kept = guesses.kept.iter().filter(|kept| kept.state.allowed.get().is_some());
        let kept = kept.map(|kept| timing(run, &kept.state, GuessFate::Kept));
        guesses.timings.drain(..).chain(kept).collect::<Vec<_>>()
    });
    timings.sort_by_key(|guess| guess.started);
    timings
}

/// Drops the guesses of an agent that has handed the session over. The next one may have other tools
/// under the same names.
pub(crate) fn on_hand_off(run: &Profile) {
    if settings(run).is_some() {
        discard(run, |_| true);
    }
}

/// Makes the guesses that follow from the run's prompt.
pub(crate) async fn on_prompt(cx: &RunContext, tools: impl Future<Output = Arc<Registry>>) {
    let run = cx.state();
    let Some(settings) = settings(run) else { return };
    let tools = tools.await;
    let mut guesses = Vec::new();
    for declare in &settings.on_prompt {
        guesses.extend(declared(|| declare(cx)));
    }
    if let Some(learner) = settings.learner.as_ref().filter(|_| tools.any_reads_ahead()) {
        let seen = Observation::of_prompt(cx.prompt());
        let version = run.session().scheduler.version();
        guesses.extend(with_guesses(run, |it| it.memory.observe(seen, version, learner)));
    }
    start_all(cx, &tools, guesses);
}

/// Notes that the model has asked for a call, so that it is not guessed from now on. The result
/// goes to [`on_result`].
pub(crate) fn on_call(call: &Call) -> Option<Asked> {
    let run = call.state().run();
    settings(run).filter(|_| !call.cx.is_guess())?;
    call.state().reply.tools.get(call.name())?.parts.read_ahead?;
    let key = Key::new(call.name(), call.input())?;
    Some(with_guesses(run, |guesses| guesses.memory.note_asked(key, run.emitter.run)))
}

/// Learns from a call as the model wrote it, and makes the guesses that follow from its result.
pub(crate) fn on_result(call: &Call, asked: Option<Asked>, result: &ToolResult) {
    let state = call.state();
    let (run, tools) = (state.run(), &state.reply.tools);
    let Some(settings) = settings(run).filter(|_| !call.cx.is_guess()) else { return };
    if call.effects().is_write() && state.ticket.has_started() {
        with_guesses(run, |guesses| guesses.memory.forget_asked());
    }
    if result.status != CallStatus::Finished || !tools.any_reads_ahead() {
        return;
    }
    let mut guesses = Vec::new();
    for (_, declare) in settings.after.iter().filter(|(tool, _)| tool == call.name()) {
        guesses.extend(declared(|| declare(call, result)));
    }
    if let Some(learner) = &settings.learner {
        let scheduler = &run.session().scheduler;
        let version = scheduler.version();
        if let Some(asked) = asked.filter(|_| !state.runs_once())
            && let Some(tool) = tools.get(call.name())
            && let Some(max_age) = tool.parts.read_ahead
        {
            asked.credit_patterns(max_age, |since| scheduler.is_current(since, call.effects()));
            with_guesses(run, |it| {
                it.memory.explain(&asked, call.input(), &tool.parts.spec, version, learner)
            });
        }
        let seen = Observation::of_call(call, result);
        guesses.extend(with_guesses(run, |it| it.memory.observe(seen, version, learner)));
    }
    start_all(&state.reply.run, tools, guesses);
}

/// Calls one of the application's functions that declare guesses.
fn declared(declare: impl FnOnce() -> Result<Vec<Guess>, BoxError>) -> Vec<Guess> {
    let error = match catch_unwind(AssertUnwindSafe(declare)) {
        Ok(Ok(guesses)) => return guesses,
        Ok(Err(error)) => error.to_string(),
        Err(panic) => format!("it panicked: {}", panic_text(&*panic)),
    };
    tracing::warn!(error, "a function that declares guesses failed");
    Vec::new()
}

/// Starts guesses in order, for as long as the limits allow.
pub(super) fn start_all(
    cx: &RunContext,
    tools: &Arc<Registry>,
    guesses: impl IntoIterator<Item = Guess>,
) {
    let run = cx.state();
    let Some(settings) = settings(run) else { return };
    // A call that runs elsewhere may be writing, unseen, for as long as it is pending.
    if run
        .session()
        .journal
        .read(|history| history.waiting().iter().any(Deferred::is_external_write))
    {
        return;
    }
    discard(run, |kept| !kept.state.is_usable(run));
    for guess in guesses {
        let Some(max_age) = tools.get(&guess.tool).and_then(|tool| tool.parts.read_ahead) else {
            tracing::debug!(tool = &*guess.tool, "a guess names no tool that reads ahead");
            continue;
        };
        let Some(key) = Key::new(&guess.tool, &guess.input) else { continue };
        let state = Arc::new(GuessState::new(guess, max_age, run));
        let context = run.values.identity();
        let verdict = with_guesses(run, |guesses| {
            let in_flight = guesses.kept.iter().filter(|kept| kept.state.is_running()).count();
            if in_flight >= settings.max_in_flight || guesses.unused >= settings.max_wasted {
                return Room::Full;
            }
            if guesses.memory.was_asked_in(&key, run.emitter.run)
                || guesses.kept.iter().any(|kept| kept.key == key)
            {
                return Room::Needless;
            }
            guesses.kept.push(Kept { state: state.clone(), key, context });
            guesses.unused += 1;
            guesses.made += 1;
            Room::For(guesses.made)
        });
        match verdict {
            Room::For(number) => {
                spawn_guess(cx, tools.clone(), number, state, settings.give_way_signal());
                trim(run);
            }
            Room::Needless => {}
            Room::Full => return,
        }
    }
}

enum Room {
    /// The guess is in the table, under this number.
    For(u64),
    /// The model has asked for the call in this run, or it is being guessed.
    Needless,
    Full,
}

/// Waits for the guesses that are to be shown, each for no longer than it asks, and returns a
/// notice for each one that is ready and current.
pub(crate) async fn show(run: &Profile) -> Vec<InboxItem> {
    if settings(run).is_none() {
        return Vec::new();
    }
    let to_show: Vec<Arc<GuessState>> = with_guesses(run, |guesses| {
        let states = guesses.kept.iter().map(|kept| &kept.state);
        states.filter(|guess| guess.is_shown()).cloned().collect()
    });
    for guess in &to_show {
        let limit = deadline(guess.began, guess.guess.show_within.unwrap_or_default());
        if guess.is_running() && limit > Instant::now() {
            _ = timeout_at(limit, guess.ended.cancelled()).await;
        }
    }

    let context = run.values.identity();
    let is_ready = |kept: &mut Kept| {
        kept.state.to_show.get().is_some() && kept.context == context && kept.state.is_usable(run)
    };
    let ready: Vec<Kept> = with_guesses(run, |guesses| {
        let ready: Vec<Kept> = guesses.kept.extract_if(.., is_ready).collect();
        for kept in &ready {
            // The model is about to have this result, so it is not guessed and shown again.
            guesses.memory.note_asked(kept.key.clone(), run.emitter.run);
        }
        ready
    });
    let mut notices = Vec::new();
    for Kept { state, .. } in ready {
        decide(run, &state, GuessFate::Shown);
        notices.extend(state.to_show.get().map(|result| notice(&state, result)));
    }
    notices
}

fn notice(guess: &GuessState, result: &ToolResult) -> InboxItem {
    let input: Value = guess.input().decode().unwrap_or_default();
    let payload = json!({"tool": guess.tool(), "input": input, "output": result.text()});
    let mut item = InboxItem::new(InboxKind::Quiet, &Notice::new("read_ahead", payload));
    let is_media = |block: &&Block| block.as_text().is_none();
    item.blocks.extend(result.content.iter().filter(is_media).cloned());
    item
}
