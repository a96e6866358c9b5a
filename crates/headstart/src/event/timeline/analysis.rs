//! What a timeline says about where the time went, and what would shorten the run.

use std::{cmp::Reverse, collections::BTreeMap, fmt, time::Duration};

use super::{
    breakdown::Breakdown,
    record::{CallTiming, GuessFate, Timeline, length, printable},
    round::TimedRound,
};
use crate::{Dispatch, effects::Effects};

/// How many undeclared tools get an estimate. Each estimate is one more pass over the calls.
const MAX_TOOLS_TRIED: usize = 16;
/// How many calls of the critical path are named in the text.
const MAX_CALLS_SHOWN: usize = 8;
/// The text gives hundredths of a second, so anything shorter would show as zero.
const LEAST_SHOWN: Duration = Duration::from_millis(5);

/// What decided a run's length, and what would shorten it. It displays as a few lines of text.
///
/// The estimates replay each round with the measured durations, and assume that a call takes as
/// long whenever it starts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Analysis<'a> {
    /// Where the whole of the run's time went.
    pub breakdown: Breakdown,
    /// The calls that the run waited for after a message had ended, and those that they waited
    /// for, in order.
    pub critical_path: Vec<&'a CallTiming>,
    /// An estimate of what starting calls early is worth to this run.
    ///
    /// If its calls did start early, this is the time saved against [`Dispatch::AfterMessage`].
    /// If it ran under that mode or [`Dispatch::Sequential`], this is the time that
    /// [`Dispatch::EagerReads`] would have saved.
    pub saved: Duration,
    /// Of the tools that have no classifier and whose calls wrote "everything", the one that cost
    /// the most, with an estimate of the most that declaring its effects could save.
    costliest_undeclared: Option<(&'a str, Duration)>,
    started_early: bool,
    timeline: &'a Timeline,
}

impl Timeline {
    /// Works out where the time went, the critical path, the time saved, and the tool most worth
    /// annotating.
    ///
    /// Of the tools whose effects are undeclared, it weighs the 16 that ran longest. Its text names
    /// the 8 longest calls of the critical path, and counts the others.
    pub fn analysis(&self) -> Analysis<'_> {
        let rounds = TimedRound::all(self);
        let started_early = matches!(self.dispatch, Dispatch::Eager | Dispatch::EagerReads);
        let (slow, fast) = if started_early {
            (Dispatch::AfterMessage, self.dispatch)
        } else {
            (self.dispatch, Dispatch::default())
        };
        let saved = rounds.iter().map(|round| {
            let end = |mode| round.estimated_end(mode, |_| false);
            end(slow).saturating_sub(end(fast))
        });
        Analysis {
            breakdown: Breakdown::of(self),
            critical_path: rounds.iter().flat_map(TimedRound::critical_path).collect(),
            saved: saved.sum(),
            costliest_undeclared: costliest_undeclared(&rounds, self.dispatch),
            started_early,
            timeline: self,
        }
    }
}

fn costliest_undeclared<'a>(
    rounds: &[TimedRound<'a>],
    mode: Dispatch,
) -> Option<(&'a str, Duration)> {
    let everything = Effects::everything();
    let is_undeclared = |call: &CallTiming| {
        call.checks.no_classifier && call.effects.as_ref().is_some_and(|it| it.covers(&everything))
    };
    let mut run_times = BTreeMap::<&str, Duration>::new();
    for call in rounds.iter().flat_map(|round| round.calls).filter(|call| is_undeclared(call)) {
        *run_times.entry(&call.name).or_default() += length(call.running());
    }
    let mut tools: Vec<_> = run_times.into_iter().collect();
    tools.sort_by_key(|&(_, run_time)| Reverse(run_time));
    tools.truncate(MAX_TOOLS_TRIED);

    let cost = |tool: &str, round: &TimedRound<'_>| {
        let declared = round.estimated_end(mode, |call| call.name == tool && is_undeclared(call));
        round.estimated_end(mode, |_| false).saturating_sub(declared)
    };
    tools
        .into_iter()
        .map(|(tool, _)| (tool, rounds.iter().map(|round| cost(tool, round)).sum::<Duration>()))
        .filter(|(_, cost)| !cost.is_zero())
        .max_by_key(|&(_, cost)| cost)
}

/// One part of a [`Breakdown`], with the words for it.
struct Share {
    name: &'static str,
    time: Duration,
    advice: &'static str,
}

impl Analysis<'_> {
    /// The parts of the run, the largest first.
    fn shares(&self) -> [Share; 9] {
        let parts = self.breakdown;
        let share = |name, time, advice| Share { name, time, advice };
        let mut shares = [
            share("first tokens", parts.first_tokens, "try fewer requests, or a faster model"),
            share("writing", parts.writing, "try shorter replies, or a faster model"),
            share("tools", parts.tools, "speed up the calls on the critical path"),
            share("contention", parts.contention, "name narrower resources, or per-session ones"),
            share("approvals", parts.approvals, "allow routine calls with a permission rule"),
            share("guards", parts.guards, "make the guards faster, or skip them for safe calls"),
            share("retries", parts.retries, "check the provider's errors and rate limits"),
            share("compaction", parts.compaction, "keep results short, or raise the threshold"),
            share("other", parts.other, "look at the hooks, classifiers, layers and the store"),
        ];
        shares.sort_by_key(|share| Reverse(share.time));
        shares
    }

    fn write_shares(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shares = self.shares();
        let total: Duration = shares.iter().map(|share| share.time).sum();
        if total < LEAST_SHOWN {
            return Ok(());
        }
        writeln!(f, "Where the {} went:", seconds(total))?;
        for Share { name, time, .. } in shares.iter().filter(|share| share.time >= LEAST_SHOWN) {
            let percent = 100.0 * time.div_duration_f64(total);
            writeln!(f, "  {name:<12} {:>10} {percent:>4.0}%", seconds(*time))?;
        }
        let Share { name, advice, .. } = &shares[0];
        writeln!(f, "The largest share is {name}: {advice}")
    }

    /// Names the call that waited longest for another session.
    fn write_contention(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let waits =
            self.timeline.calls.iter().map(|it| (length(it.behind_other_session()), &it.name));
        match waits.max().filter(|&(waited, _)| waited >= LEAST_SHOWN) {
            Some((waited, tool)) => {
                writeln!(f, "{} waited {} for another session", printable(tool), seconds(waited))
            }
            None => Ok(()),
        }
    }

    fn write_guesses(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Timeline { guesses, calls, .. } = self.timeline;
        if guesses.is_empty() {
            return Ok(());
        }
        let count = |has: fn(&GuessFate) -> bool| guesses.iter().filter(|it| has(&it.fate)).count();
        let taken = count(|fate| matches!(fate, GuessFate::Taken(_)));
        let head_start = seconds(calls.iter().map(|call| call.checks.head_start).sum());
        write!(f, "Guesses: {taken} taken, with {head_start} of their work done ahead")?;
        let others = [
            (count(|fate| *fate == GuessFate::Shown), "shown"),
            (count(|fate| *fate == GuessFate::Wasted), "wasted"),
            (count(|fate| *fate == GuessFate::Kept), "kept"),
        ];
        for (number, fate) in others.into_iter().filter(|&(number, _)| number > 0) {
            write!(f, "; {number} {fate}")?;
        }
        writeln!(f)
    }

    fn write_guessed_requests(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let requests = &self.timeline.guessed_requests;
        if requests.is_empty() {
            return Ok(());
        }
        let head_starts = requests.iter().filter_map(|request| request.head_start);
        let (taken, ahead) = (head_starts.clone().count(), seconds(head_starts.sum()));
        write!(f, "Guessed requests: {taken} taken, with {ahead} of their work done ahead")?;
        let wasted = requests.iter().filter(|request| request.head_start.is_none());
        let tokens: u64 = wasted.map(|request| request.usage.tokens().total()).sum();
        match requests.len() - taken {
            0 => writeln!(f),
            wasted => writeln!(f, "; {wasted} wasted, for {tokens} tokens"),
        }
    }

    fn write_critical_path(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The longest calls, in the order that they ran.
        let mut shown: Vec<_> = self.critical_path.iter().enumerate().collect();
        shown.sort_by_key(|(_, call)| Reverse(length(call.running())));
        shown.truncate(MAX_CALLS_SHOWN);
        shown.sort_by_key(|&(at, _)| at);

        write!(f, "Critical path: the model")?;
        for (_, call) in &shown {
            write!(f, ", {} ({})", printable(&call.name), seconds(length(call.running())))?;
        }
        match self.critical_path.len() - shown.len() {
            0 => writeln!(f),
            more => writeln!(f, ", and {more} more"),
        }
    }
}

impl fmt::Display for Analysis<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_shares(f)?;
        self.write_critical_path(f)?;
        self.write_contention(f)?;
        self.write_guesses(f)?;
        self.write_guessed_requests(f)?;
        let saved = seconds(self.saved);
        if self.started_early {
            writeln!(f, "Saved against waiting for each message: {saved} (an estimate)")?;
        } else {
            writeln!(f, "Starting reads early would have saved {saved} (an estimate)")?;
        }
        if let Some((tool, cost)) = self.costliest_undeclared {
            let (tool, cost) = (printable(tool), seconds(cost));
            writeln!(f, "Declaring the effects of {tool} could save up to {cost} more")?;
        }
        Ok(())
    }
}

fn seconds(time: Duration) -> String {
    format!("{:.2} s", time.as_secs_f64())
}
