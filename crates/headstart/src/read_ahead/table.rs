//! The guesses that a session holds, and what becomes of each.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{guess::GuessState, key::Key, learn::SessionMemory};
use crate::{
    context::{Call, Profile, RunContext},
    event::{EventKind, GuessFate, GuessTiming},
    scope::Identity,
    tool::ToolOutput,
    util::lock,
};

/// How many guesses a session keeps, finished or not. The oldest gives way.
const MAX_KEPT: usize = 64;

#[derive(Default)]
pub(crate) struct SessionGuesses {
    /// The guesses that no call has claimed, oldest first.
    pub(super) kept: Vec<Kept>,
    /// The guesses that the current run has made, less those that it has used.
    pub(super) unused: usize,
    /// The guesses whose fate was decided in the current run.
    pub(super) timings: Vec<GuessTiming>,
    /// How many guesses the session has made, which gives each an id.
    pub(super) made: u64,
    pub(super) memory: SessionMemory,
}

pub(super) struct Kept {
    pub(super) state: Arc<GuessState>,
    /// The call as it was guessed, before any rewrite hook.
    pub(super) key: Key,
    /// The application's data under which the guess was made.
    pub(super) context: Identity,
}

/// Works on the session's guesses under their lock. Nothing of the application's may be called, and
/// no event emitted, in `work`.
pub(super) fn with_guesses<T>(run: &Profile, work: impl FnOnce(&mut SessionGuesses) -> T) -> T {
    work(lock(&run.session().guesses).get_or_insert_default())
}

/// Gives up the guesses that `is_useless` picks.
pub(super) fn discard(run: &Profile, mut is_useless: impl FnMut(&Kept) -> bool) {
    let useless: Vec<Kept> =
        with_guesses(run, |guesses| guesses.kept.extract_if(.., |kept| is_useless(kept)).collect());
    for kept in useless {
        decide(run, &kept.state, GuessFate::Wasted);
    }
}

/// Gives up the oldest guess if the session has too many.
pub(super) fn trim(run: &Profile) {
    let oldest = with_guesses(run, |it| (it.kept.len() > MAX_KEPT).then(|| it.kept.remove(0)));
    if let Some(oldest) = oldest {
        decide(run, &oldest.state, GuessFate::Wasted);
    }
}

/// Cancels the session's running guesses, because a real call needs a slot.
pub(crate) fn free_slots(run: &Profile) {
    if run.agent().read_ahead.is_some() {
        discard(run, |kept| kept.state.is_running());
    }
}

/// Records a guess's fate, and stops the guess if it is still running.
pub(super) fn decide(run: &Profile, guess: &GuessState, fate: GuessFate) {
    guess.cancel.interrupt();
    // A guess that the rules, a guard or a limit turned away has cost nothing.
    if guess.allowed.get().is_none() {
        with_guesses(run, |guesses| guesses.unused = guesses.unused.saturating_sub(1));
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
    with_guesses(run, |guesses| {
        if fate != GuessFate::Wasted {
            guesses.unused = guesses.unused.saturating_sub(1);
        }
        guesses.timings.push(timing(run, guess, fate));
    });
}

pub(super) fn timing(run: &Profile, guess: &GuessState, fate: GuessFate) -> GuessTiming {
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
    let settings = run.agent().read_ahead.as_ref().filter(|_| state.guess.is_none())?;
    state.reply.tools.get(call.name())?.parts.read_ahead?;
    let key = Key::new(call.name(), call.input())?;
    let is_for_call = |kept: &Kept| match kept.state.allowed.get() {
        Some(allowed) => allowed.key == key,
        None => kept.key == key,
    };
    let kept = with_guesses(run, |guesses| {
        let position = guesses.kept.iter().position(is_for_call)?;
        Some(guesses.kept.remove(position))
    })?;
    let has_same_effects = kept.state.allowed.get().is_some_and(|it| it.effects == *call.effects());
    if !has_same_effects || kept.context != run.values.identity() || !kept.state.is_usable(run) {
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
        if self.guess.output.get().is_none() {
            self.guess.ended.cancelled().await;
        }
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
