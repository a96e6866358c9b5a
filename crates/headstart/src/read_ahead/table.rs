//! The guessed reads that a session holds, and what becomes of each.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    config::{Guess, ReadAhead},
    guess::GuessState,
    key::Key,
};
use crate::{
    context::{AgentState, Call, Profile, RunContext},
    event::{EventKind, GuessFate, GuessTiming},
    scope::Identity,
    tool::ToolOutput,
    util::lock,
};

/// How many guesses a session keeps, finished or not. The oldest gives way.
const MAX_KEPT: usize = 64;
/// How many of the model's calls are remembered, and how many guesses one timeline lists.
const MAX_REMEMBERED: usize = 1024;

#[derive(Default)]
struct Reads {
    /// The guesses that no call has claimed, oldest first.
    kept: Vec<Kept>,
    /// The guesses that have been made since the last run ended, less those that were used.
    unused: usize,
    /// The guesses whose fate was decided in the current run.
    timings: Vec<GuessTiming>,
    /// How many guesses the session has made, which gives each an id.
    made: u64,
    /// The reads that the model has asked for, and the guesses that have failed, since the latest
    /// write or the end of a run. They are not guessed again.
    asked: HashSet<Key>,
}

struct Kept {
    state: Arc<GuessState>,
    /// The call as it was guessed, before any rewrite hook.
    key: Key,
    caller: Caller,
}

/// Whom a guess is for: the agent, and the application's very data. It keeps neither alive.
#[derive(Clone)]
pub(crate) struct Caller {
    agent: Weak<AgentState>,
    values: Identity,
}

impl Caller {
    pub(crate) fn of(run: &Profile) -> Self {
        Self { agent: Arc::downgrade(&run.agent), values: run.values.identity() }
    }

    /// Whether `run` may take this caller's guesses.
    pub(crate) fn is_served_by(&self, run: &Profile) -> bool {
        std::ptr::eq(self.agent.as_ptr(), run.agent())
            && (run.options.same_caller || self.values == run.values.identity())
    }
}

/// Works on the session's guesses under their lock. Nothing of the application's may be called, and
/// no event emitted, in `work`.
fn with_reads<T>(run: &Profile, work: impl FnOnce(&mut Reads) -> T) -> T {
    work(&mut lock(&run.session().slots.get::<Mutex<Reads>>()))
}

/// What has become of a wish for a guess.
pub(crate) enum Added {
    /// It is in the table under this number, and has yet to be started.
    New(u64, Arc<GuessState>),
    /// The same call is being guessed already.
    Known(Arc<GuessState>),
}

/// Puts a guess in the table, unless a limit is reached or the call has been tried.
pub(crate) fn add(run: &Profile, guess: Guess, max_age: Duration) -> Option<Added> {
    let (settings, key) = (ReadAhead::of(run)?, Key::new(&guess.tool, &guess.input)?);
    discard(run, |kept| !kept.caller.is_served_by(run) || !kept.state.is_usable(run));
    let state = Arc::new(GuessState::new(guess, max_age, run));
    let (added, oldest) = with_reads(run, |reads| {
        if let Some(kept) = reads.kept.iter().find(|kept| kept.key == key) {
            return Some((Added::Known(kept.state.clone()), None));
        }
        let in_flight = reads.kept.iter().filter(|kept| kept.state.is_running()).count();
        let is_full = in_flight >= settings.max_in_flight || reads.unused >= settings.max_wasted;
        if is_full || reads.asked.contains(&key) {
            return None;
        }
        reads.kept.push(Kept { state: state.clone(), key, caller: Caller::of(run) });
        reads.unused += 1;
        reads.made += 1;
        let oldest = (reads.kept.len() > MAX_KEPT).then(|| reads.kept.remove(0));
        Some((Added::New(reads.made, state), oldest))
    })?;
    if let Some(oldest) = oldest {
        decide(run, &oldest.state, GuessFate::Wasted);
    }
    Some(added)
}

/// Notes that the model has asked for a call, so that it is not guessed from now on.
pub(crate) fn note_asked(run: &Profile, key: Key) {
    with_reads(run, |reads| {
        reads.asked.extend((reads.asked.len() < MAX_REMEMBERED).then_some(key))
    });
}

/// After a write, the model may well ask for the same read again.
pub(crate) fn forget_asked(run: &Profile) {
    with_reads(run, |reads| reads.asked.clear());
}

/// Gives up the guesses that the run cannot take, and makes the others its own.
pub(crate) fn begin_run(run: &Profile) {
    discard(run, |kept| !kept.caller.is_served_by(run) || !kept.state.is_usable(run));
    with_reads(run, |reads| reads.kept.iter_mut().for_each(|kept| kept.caller = Caller::of(run)));
}

/// Returns the run's guesses. Those that are still usable are kept, if the session has a next run.
pub(crate) fn end_run(run: &Profile) -> Vec<GuessTiming> {
    discard(run, |kept| run.options.self_contained || !kept.state.is_usable(run));
    let mut timings = with_reads(run, |reads| {
        reads.unused = 0;
        reads.asked.clear();
        let kept = reads.kept.iter().filter(|kept| kept.state.allowed.get().is_some());
        let kept = kept.map(|kept| timing(run, &kept.state, GuessFate::Kept));
        reads.timings.drain(..).chain(kept).collect::<Vec<_>>()
    });
    timings.sort_by_key(|guess| guess.started);
    timings
}

/// The guesses whose results are to be shown to the model.
pub(crate) fn to_show(run: &Profile) -> Vec<Arc<GuessState>> {
    with_reads(run, |reads| {
        let states = reads.kept.iter().map(|kept| &kept.state);
        states.filter(|guess| guess.is_shown()).cloned().collect()
    })
}

/// Takes the guesses to be shown that are ready and current.
pub(crate) fn take_to_show(run: &Profile) -> Vec<Arc<GuessState>> {
    let is_ready = |Kept { state, caller, .. }: &mut Kept| {
        state.is_shown()
            && state.result().is_some()
            && caller.is_served_by(run)
            && state.is_usable(run)
    };
    let ready: Vec<Kept> = with_reads(run, |reads| reads.kept.extract_if(.., is_ready).collect());
    let show = |Kept { state, key, .. }| {
        // The model is about to have this result, so it is not guessed and shown again.
        note_asked(run, key);
        decide(run, &state, GuessFate::Shown);
        state
    };
    ready.into_iter().map(show).collect()
}

/// Gives up the guesses that `is_useless` picks.
fn discard(run: &Profile, mut is_useless: impl FnMut(&Kept) -> bool) {
    let useless: Vec<Kept> =
        with_reads(run, |reads| reads.kept.extract_if(.., |kept| is_useless(kept)).collect());
    for kept in useless {
        if kept.state.has_failed() {
            note_asked(run, kept.key);
        }
        decide(run, &kept.state, GuessFate::Wasted);
    }
}

/// Cancels the session's running guesses, because a real call needs a slot.
pub(crate) fn free_slots(run: &Profile) {
    if ReadAhead::of(run).is_some() {
        discard(run, |kept| kept.state.is_running());
    }
}

/// Records a guess's fate, and stops the guess if it is still running.
fn decide(run: &Profile, guess: &GuessState, fate: GuessFate) {
    guess.cancel.interrupt();
    // A guess that the rules, a guard or a limit turned away has cost nothing.
    if guess.allowed.get().is_none() {
        with_reads(run, |reads| reads.unused = reads.unused.saturating_sub(1));
        return;
    }
    match &fate {
        GuessFate::Wasted => {
            tracing::debug!(tool = guess.tool(), "a guess was wasted");
            run.emitter.emit(|| EventKind::GuessWasted {
                name: guess.tool().to_owned(),
                input: guess.input().clone(),
            });
        }
        GuessFate::Taken(id) => run.emitter.emit(|| EventKind::GuessTaken { id: id.clone() }),
        GuessFate::Shown | GuessFate::Kept => {}
    }
    with_reads(run, |reads| {
        if fate != GuessFate::Wasted {
            reads.unused = reads.unused.saturating_sub(1);
        }
        if reads.timings.len() < MAX_REMEMBERED {
            reads.timings.push(timing(run, guess, fate));
        }
    });
}

fn timing(run: &Profile, guess: &GuessState, fate: GuessFate) -> GuessTiming {
    let on_clock = |at: Instant| at.saturating_duration_since(run.emitter.epoch);
    let ended = guess.output.get().map_or_else(Instant::now, |(_, at)| *at);
    GuessTiming {
        name: guess.tool().to_owned(),
        started: on_clock(guess.began),
        ended: on_clock(ended),
        fate,
    }
}

/// Takes the guess for a real call whose turn has come, if there is one that is still current.
pub(crate) fn claim(call: &Call) -> Option<Claim> {
    let state = call.state();
    let run = state.run();
    let settings = ReadAhead::of(run).filter(|_| state.guess.is_none())?;
    state.reply.tools.get(call.name())?.parts.read_ahead?;
    let key = Key::new(call.name(), call.input())?;
    let is_for_call = |kept: &Kept| match kept.state.allowed.get() {
        Some(allowed) => allowed.key == key,
        None => kept.key == key,
    };
    let kept = with_reads(run, |reads| {
        let position = reads.kept.iter().position(is_for_call)?;
        Some(reads.kept.remove(position))
    })?;
    let has_same_effects = kept.state.allowed.get().is_some_and(|it| it.effects == *call.effects());
    if !has_same_effects || !kept.caller.is_served_by(run) || !kept.state.is_usable(run) {
        decide(run, &kept.state, GuessFate::Wasted);
        return None;
    }
    kept.state.mark_claimed();
    if !kept.state.has_reached_tool() && run.agent().stacks.has_layers() {
        // The guess may be queued in a layer behind others, for which no real call may wait.
        settings.give_way();
    }
    Some(Claim { guess: kept.state, cx: state.reply.run.clone(), fate: GuessFate::Wasted })
}

/// A guess that a real call has taken from the table. Its fate is recorded when this is dropped.
pub(crate) struct Claim {
    guess: Arc<GuessState>,
    cx: RunContext,
    fate: GuessFate,
}

impl Claim {
    /// Waits for the guess's output on behalf of the call `id`, and says how long the guess had run
    /// before the call came. There is no output if the guess fails.
    pub(crate) async fn output(mut self, id: &str) -> Option<(ToolOutput, Duration)> {
        let claimed = Instant::now();
        self.guess.settled.cancelled().await;
        let (output, ended) = self.guess.output.get()?;
        self.fate = GuessFate::Taken(id.to_owned());
        Some((output.clone(), claimed.min(*ended) - self.guess.began))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        decide(self.cx.state(), &self.guess, self.fate.clone());
    }
}
