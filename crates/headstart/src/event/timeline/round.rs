//! One reply with its calls, and how long it would have taken had they been dispatched otherwise.

use std::{collections::HashMap, time::Duration};

use super::record::{CallTiming, RequestTiming, Timeline, Wait, length};
use crate::{
    Dispatch,
    effects::{Effects, Resource},
};

/// A reply that entered the history, and its calls.
pub(super) struct TimedRound<'a> {
    pub(super) request: &'a RequestTiming,
    pub(super) calls: &'a [CallTiming],
}

impl<'a> TimedRound<'a> {
    /// The rounds of a run, in order.
    pub(super) fn all(timeline: &'a Timeline) -> Vec<Self> {
        let calls_by_attempt: HashMap<u32, &[CallTiming]> = timeline
            .calls
            .chunk_by(|a, b| a.attempt == b.attempt)
            .map(|calls| (calls[0].attempt, calls))
            .collect();
        let round = |request: &'a RequestTiming| {
            let calls = calls_by_attempt.get(&request.attempt).copied().unwrap_or_default();
            Self { request, calls }
        };
        timeline.requests.iter().filter(|request| !request.void).map(round).collect()
    }

    /// When the reply had ended and each call had its result.
    pub(super) fn end(&self) -> Duration {
        self.calls.iter().map(|call| call.ended).fold(self.request.ended, Duration::max)
    }

    /// The call that ended last, if that was after the reply, and the calls that it waited for.
    pub(super) fn critical_path(&self) -> Vec<&'a CallTiming> {
        let ran = || self.calls.iter().enumerate().filter(|(_, call)| call.started.is_some());
        let positions: HashMap<&str, usize> = ran().map(|(at, call)| (&*call.id, at)).collect();
        let last = ran().max_by_key(|(_, call)| call.ended);
        let mut next = last.filter(|(_, call)| call.ended > self.request.ended).map(|(at, _)| at);

        let mut path = Vec::new();
        while let Some(at) = next {
            let call = &self.calls[at];
            path.push(call);
            if call.waited_for.contains(&Wait::MessageEnd) {
                break;
            }
            let blockers = call.waited_for.iter().filter_map(|wait| match wait {
                Wait::Call(id) => positions.get(&**id).copied().filter(|&earlier| earlier < at),
                _ => None,
            });
            next = blockers.max_by_key(|&earlier| (self.calls[earlier].ended, earlier));
        }
        path.reverse();
        path
    }

    /// When the round would end in `mode`, if each call's checks and work took as long as they did.
    /// Calls for which `is_pure` holds are taken to conflict with nothing.
    pub(super) fn estimated_end(
        &self,
        mode: Dispatch,
        is_pure: impl Fn(&CallTiming) -> bool,
    ) -> Duration {
        static PURE: Effects = Effects::pure();
        let mut claims = Claims::default();
        let mut round_end = self.request.ended;
        for call in self.calls {
            let Some(effects) = &call.effects else { continue };
            let effects = if is_pure(call) { &PURE } else { effects };
            let earliest = match mode {
                Dispatch::Sequential => round_end,
                _ if mode.waits_for_commit(effects) => self.request.ended,
                _ => call.complete,
            };
            let took =
                length(call.in_guards()) + length(call.in_approval()) + length(call.running());
            let end = earliest.max(claims.free_at(effects)) + took;
            claims.hold(effects, end);
            round_end = round_end.max(end);
        }
        round_end
    }
}

/// Until when each resource is in use, so that a call need not be compared with every earlier one.
#[derive(Default)]
struct Claims<'a> {
    /// The claims on exactly this resource.
    on: HashMap<&'a str, InUse>,
    /// The claims on anything below it.
    below: HashMap<&'a str, InUse>,
}

#[derive(Clone, Copy, Default)]
struct InUse {
    read_until: Duration,
    written_until: Duration,
}

impl<'a> Claims<'a> {
    /// When the last claim that conflicts with `effects` ends.
    fn free_at(&self, effects: &Effects) -> Duration {
        let mut free_at = Duration::ZERO;
        for (resource, is_write) in effects.claims() {
            for in_use in self.overlapping(resource) {
                free_at = free_at.max(in_use.written_until);
                if is_write {
                    free_at = free_at.max(in_use.read_until);
                }
            }
        }
        free_at
    }

    fn overlapping(&self, resource: &Resource) -> impl Iterator<Item = InUse> {
        let covering = resource.keys_above().chain([resource.key()]);
        covering.filter_map(|key| self.on.get(key)).chain(self.below.get(resource.key())).copied()
    }

    fn hold(&mut self, effects: &'a Effects, end: Duration) {
        for (resource, is_write) in effects.claims() {
            let extend = |in_use: &mut InUse| {
                let until =
                    if is_write { &mut in_use.written_until } else { &mut in_use.read_until };
                *until = end.max(*until);
            };
            extend(self.on.entry(resource.key()).or_default());
            for key in resource.keys_above() {
                extend(self.below.entry(key).or_default());
            }
        }
    }
}
