//! The guessed requests that a session has under way, and what becomes of each.

use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use super::{
    allowance::Basis,
    config::ReadAhead,
    inbox,
    reply::{Fate, GuessedRequest, Taken},
};
use crate::{
    context::Profile,
    event::{EventKind, GuessedRequestTiming},
    model::{Model, Request},
    scope::Meter,
    util::lock,
};

/// How many guessed requests a session holds at once, answered or not. Further ones are not made.
const MAX_HELD: usize = 8;
/// How many of them one timeline lists.
const MAX_LISTED: usize = 1024;

#[derive(Default)]
struct Replies {
    /// Each with the settings of the agent that paid for it.
    held: Vec<(Arc<GuessedRequest>, Arc<ReadAhead>)>,
    /// Those that are over, and are in no timeline yet.
    over: Vec<Over>,
}

struct Over {
    fate: Fate,
    likelihood: f64,
    meter: Arc<Meter>,
}

/// A session drops its slots when it closes, which must cancel and charge its guesses.
impl Drop for Replies {
    fn drop(&mut self) {
        for (guess, _) in &self.held {
            guess.stop();
        }
    }
}

fn with_replies<T>(run: &Profile, work: impl FnOnce(&mut Replies) -> T) -> T {
    work(&mut lock(&run.session().slots.get::<Mutex<Replies>>()))
}

/// Makes room for a guessed request, if the session has any and the agent can afford it.
pub(crate) fn admit(run: &Profile, basis: Basis, likelihood: f64) -> Option<Arc<GuessedRequest>> {
    let settings = ReadAhead::of(run)?;
    let is_admitted = !run.meter.is_spent()
        && with_replies(run, |it| it.held.len() < MAX_HELD)
        && settings.allowance().spend(basis, likelihood, Instant::now());
    if !is_admitted {
        return None;
    }
    let guess = Arc::new(GuessedRequest::new(run, basis, likelihood));
    with_replies(run, |it| it.held.push((guess.clone(), settings.clone())));
    // Asked last, so that a run which ends meanwhile either finds the guess or is noticed here.
    if inbox::starts_afresh(run.session()) {
        settle(run, &guess);
        return None;
    }
    Some(guess)
}

/// Takes the reply to a real request, if that very request has been guessed for the same caller.
pub(crate) fn take(run: &Profile, model: &Arc<dyn Model>, request: &Request) -> Option<Taken> {
    let is_unsigned = !ReadAhead::of(run)?.has_seen_signatures();
    held(run).into_iter().filter(|guess| guess.caller.is_served_by(run)).find_map(|guess| {
        let taken = guess.take(model, request, is_unsigned)?;
        settle(run, &guess);
        Some(taken)
    })
}

pub(crate) fn held(run: &Profile) -> Vec<Arc<GuessedRequest>> {
    with_replies(run, |it| it.held.iter().map(|(guess, _)| guess.clone()).collect())
}

/// Stops a guess, unless it has been taken, and records which it was. Only the first call has an effect.
pub(crate) fn settle(run: &Profile, guess: &Arc<GuessedRequest>) {
    // It is held until it has been charged, so a run that ends meanwhile waits for the charge.
    let fate = guess.stop();
    let settings = with_replies(run, |it| {
        let at = it.held.iter().position(|(held, _)| Arc::ptr_eq(held, guess))?;
        if let Some(fate) = fate.filter(|_| it.over.len() < MAX_LISTED) {
            it.over.push(Over { fate, likelihood: guess.likelihood, meter: guess.meter.clone() });
        }
        Some(it.held.remove(at).1)
    });
    let Some(settings) = settings else { return };
    let Some(Fate { sent, ended, is_taken }) = fate else {
        // A hook or a layer kept it from being sent, so it has cost nothing.
        return settings.allowance().refund();
    };
    settings.allowance().settle(guess.basis, guess.likelihood, is_taken);
    if is_taken {
        let head_start = ended - sent;
        guess.span.record("headstart.guess", "taken");
        guess.span.record("headstart.guess.head_start", head_start.as_secs_f64());
        run.emitter.emit(|| EventKind::GuessedReplyTaken { head_start });
    } else {
        guess.span.record("headstart.guess", "wasted");
        run.emitter.emit(|| EventKind::GuessedReplyWasted { usage: guess.meter.usage() });
    }
}

/// Gives up all the session's guessed requests, and lists those since the last such list.
pub(crate) fn wind_up(run: &Profile) -> Vec<GuessedRequestTiming> {
    held(run).iter().for_each(|guess| settle(run, guess));
    let mut over = with_replies(run, |it| std::mem::take(&mut it.over));
    over.sort_by_key(|it| it.fate.sent);
    let on_clock = |at: Instant| at.saturating_duration_since(run.emitter.epoch);
    let timings = over.into_iter().map(|Over { fate, likelihood, meter }| GuessedRequestTiming {
        sent: on_clock(fate.sent),
        ended: on_clock(fate.ended),
        likelihood,
        head_start: fate.is_taken.then(|| fate.ended - fate.sent),
        usage: meter.usage(),
    });
    timings.collect()
}
