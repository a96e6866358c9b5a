//! What a timeline says about where the time went.

use std::{collections::BTreeSet, fmt, time::Duration};

use super::{CallTiming, RequestTiming, Timeline, Wait, printable};
use crate::effects::Effects;

/// What decided a run's length, and what would shorten it. It displays as a few lines of text.
///
/// The estimates replay each round with the measured durations, and assume that a call takes as
/// long whenever it starts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Analysis<'a> {
    /// The calls that the run waited for after a message had ended, and those that they waited
    /// for, in order. The rest of the critical path is the model.
    pub critical_path: Vec<&'a CallTiming>,
    /// An estimate of the time saved against starting calls, in parallel, at the end of each
    /// message.
    pub saved: Duration,
    /// Of the tools whose calls wrote "everything", the one that cost the most, with an estimate
    /// of the most that declaring its effects could save.
    pub costliest_undeclared: Option<(&'a str, Duration)>,
}

impl Timeline {
    /// Works out the critical path, the time saved, and the tool most worth annotating.
    pub fn analysis(&self) -> Analysis<'_> {
        let rounds: Vec<Round<'_>> =
            self.requests.iter().filter_map(|request| self.round(request)).collect();
        let saved = rounds
            .iter()
            .map(|round| round.replay(|_| round.message_end, None).saturating_sub(round.end()));
        let calls = rounds.iter().flat_map(|round| &round.calls);
        let undeclared = calls.filter(|ran| ran.effects.covers(&Effects::everything()));
        let undeclared: BTreeSet<&str> = undeclared.map(|ran| ran.call.name.as_str()).collect();
        let costs = undeclared
            .into_iter()
            .map(|tool| (tool, rounds.iter().map(|round| round.cost_of(tool)).sum::<Duration>()));
        Analysis {
            critical_path: rounds.iter().flat_map(Round::critical_path).collect(),
            saved: saved.sum(),
            costliest_undeclared: costs
                .filter(|(_, cost)| !cost.is_zero())
                .max_by_key(|&(_, cost)| cost),
        }
    }

    fn round(&self, request: &RequestTiming) -> Option<Round<'_>> {
        let calls = self.calls.iter().filter(|call| call.attempt == request.attempt);
        let calls = calls.filter_map(|call| {
            Some(Ran {
                call,
                effects: call.effects.as_ref()?,
                took: call.ended.saturating_sub(call.started?),
            })
        });
        (!request.void).then(|| Round { message_end: request.ended, calls: calls.collect() })
    }
}

struct Round<'a> {
    message_end: Duration,
    calls: Vec<Ran<'a>>,
}

struct Ran<'a> {
    call: &'a CallTiming,
    effects: &'a Effects,
    took: Duration,
}

impl<'a> Round<'a> {
    fn end(&self) -> Duration {
        self.calls.iter().map(|ran| ran.call.ended).fold(self.message_end, Duration::max)
    }

    fn critical_path(&self) -> Vec<&'a CallTiming> {
        let last_of = |calls: &[Ran<'a>], counts: &dyn Fn(&CallTiming) -> bool| {
            (0..calls.len())
                .filter(|&at| counts(calls[at].call))
                .max_by_key(|&at| calls[at].call.ended)
        };
        let last = last_of(&self.calls, &|call| call.ended > self.message_end);
        let chain = std::iter::successors(last, |&at| {
            let waits = &self.calls[at].call.waited_for;
            let was_held = waits.contains(&Wait::MessageEnd);
            last_of(&self.calls[..at], &|earlier| {
                !was_held && waits.contains(&Wait::Call(earlier.id.clone()))
            })
        });
        let mut path: Vec<_> = chain.map(|at| self.calls[at].call).collect();
        path.reverse();
        path
    }

    /// How much sooner the round would end if the undeclared calls of `tool` touched nothing.
    fn cost_of(&self, tool: &str) -> Duration {
        let earliest = |ran: &Ran<'_>| match ran.call.waited_for.contains(&Wait::MessageEnd) {
            true => self.message_end,
            false => ran.call.complete,
        };
        self.replay(earliest, None).saturating_sub(self.replay(earliest, Some(tool)))
    }

    /// When the round ends if each call starts at its `earliest`, or when its conflicts are done.
    fn replay(&self, earliest: impl Fn(&Ran<'_>) -> Duration, declared: Option<&str>) -> Duration {
        let (everything, mut ends) = (Effects::everything(), Vec::<(&Effects, Duration)>::new());
        let mut last = self.message_end;
        for ran in &self.calls {
            let is_free = declared == Some(&ran.call.name) && ran.effects.covers(&everything);
            let conflicts =
                ends.iter().filter(|(earlier, _)| !is_free && earlier.conflicts_with(ran.effects));
            let end = conflicts.map(|&(_, end)| end).fold(earliest(ran), Duration::max) + ran.took;
            ends.extend((!is_free).then_some((ran.effects, end)));
            last = last.max(end);
        }
        last
    }
}

impl fmt::Display for Analysis<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Critical path: the model")?;
        for call in &self.critical_path {
            let took = call.ended.saturating_sub(call.started.unwrap_or(call.ended));
            write!(f, ", {} ({:.2} s)", printable(&call.name), took.as_secs_f64())?;
        }
        writeln!(f)?;
        writeln!(
            f,
            "Saved against waiting for each message: {:.2} s (an estimate)",
            self.saved.as_secs_f64()
        )?;
        if let Some((tool, cost)) = self.costliest_undeclared {
            let (tool, cost) = (printable(tool), cost.as_secs_f64());
            writeln!(f, "Declaring the effects of {tool} could save up to {cost:.2} s more")?;
        }
        Ok(())
    }
}
