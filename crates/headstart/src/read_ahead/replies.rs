//! The guessed requests that a session has under way, and what becomes of each.

use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use super::{
    allowance::Basis,
    config::ReadAhead,
    reply::{GuessedRequest, Taken},
};
use crate::{
    context::Profile,
    event::{EventKind, GuessedRequestTiming},
    model::{Model, Request},
    util::lock,
};

/// How many guessed requests a session holds at once, answered or not.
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
    guess: Arc<GuessedRequest>,
    sent: Instant,
    ended: Instant,
    was_taken: bool,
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
    Some(guess)
}

/// Takes the reply to a real request, if that very request has been guessed for the same caller.
pub(crate) fn take(run: &Profile, model: &Arc<dyn Model>, request: &Request) -> Option<Taken> {
    let is_unsigned = !ReadAhead::of(run)?.has_seen_signatures();
    held(run).into_iter().filter(|guess| guess.caller.is_served_by(run)).find_map(|guess| {
        let taken = guess.take(model, request, is_unsigned)?;
        settle(run, &guess, true);
        Some(taken)
    })
}

pub(crate) fn held(run: &Profile) -> Vec<Arc<GuessedRequest>> {
    with_replies(run, |it| it.held.iter().map(|(guess, _)| guess.clone()).collect())
}

/// Stops a guess, unless it is over already.
pub(crate) fn give_up(run: &Profile, guess: &Arc<GuessedRequest>) {
    settle(run, guess, false);
}

fn settle(run: &Profile, guess: &Arc<GuessedRequest>, was_taken: bool) {
    let is_it = |(held, _): &mut (Arc<GuessedRequest>, _)| Arc::ptr_eq(held, guess);
    let Some((_, settings)) = with_replies(run, |it| it.held.extract_if(.., is_it).next()) else {
        return;
    };
    let Some((sent, lasted)) = guess.stop() else {
        // A hook or a layer kept it from being sent, so it has cost nothing.
        return settings.allowance().refund();
    };
    settings.allowance().settle(guess.basis, guess.likelihood, was_taken);
    if was_taken {
        guess.span.record("headstart.guess", "taken");
        guess.span.record("headstart.guess.head_start", lasted.as_secs_f64());
        run.emitter.emit(|| EventKind::GuessedReplyTaken { head_start: lasted });
    } else {
        guess.span.record("headstart.guess", "wasted");
        run.emitter.emit(|| EventKind::GuessedReplyWasted { usage: guess.meter.usage() });
    }
    let over = Over { guess: guess.clone(), sent, ended: sent + lasted, was_taken };
    with_replies(run, |it| it.over.extend((it.over.len() < MAX_LISTED).then_some(over)));
}

/// Gives up all the session's guessed requests, and lists those since the last such list.
pub(crate) fn wind_up(run: &Profile) -> Vec<GuessedRequestTiming> {
    held(run).iter().for_each(|guess| give_up(run, guess));
    let mut over = with_replies(run, |it| std::mem::take(&mut it.over));
    over.sort_by_key(|it| it.sent);
    let on_clock = |at: Instant| at.saturating_duration_since(run.emitter.epoch);
    let timings =
        over.into_iter().map(|Over { guess, sent, ended, was_taken }| GuessedRequestTiming {
            sent: on_clock(sent),
            ended: on_clock(ended),
            likelihood: guess.likelihood,
            head_start: was_taken.then(|| ended - sent),
            usage: guess.meter.usage(),
        });
    timings.collect()
}
