//! The resources that a run shares with other sessions, and whether those have written them.

use super::{call::CallState, profile::Profile};
use crate::{
    effects::Effects,
    schedule::{SharedResources, Ticket, Version},
};

impl Profile {
    /// The locks of every agent that the run works for, from the inside out. Some may come twice.
    pub(crate) fn shared_locks(&self) -> impl Iterator<Item = &SharedResources> {
        let runs = std::iter::once(self).chain(self.ancestors().map(|(above, _)| above));
        runs.flat_map(|run| [&run.agent().shared_resources, &run.session().agent.shared_resources])
    }

    /// The calls that the run is nested in, from the inside out.
    pub(crate) fn calls_above(&self) -> Vec<&Ticket> {
        self.ancestors().map(|(_, ticket)| ticket).collect()
    }
}

/// What the other sessions had written at some moment, such as the start of a guess.
pub(crate) struct SharedVersions(Vec<(SharedResources, Version)>);

impl SharedVersions {
    pub(crate) fn now(run: &Profile) -> Self {
        let mut all: Vec<_> = run.shared_locks().collect();
        all.dedup_by(|one, other| one.is(other));
        Self(all.into_iter().map(|locks| (locks.clone(), locks.version())).collect())
    }

    /// Whether no session has since written a resource that `reads` conflict with.
    pub(crate) fn is_current(&self, reads: &Effects, run: &Profile) -> bool {
        self.is_current_except(reads, run, &run.calls_above())
    }

    /// Whether no other call has since written what this one touches.
    pub(crate) fn is_current_for(&self, call: &CallState) -> bool {
        let mut own = call.run().calls_above();
        own.push(&call.ticket);
        self.is_current_except(call.effects(), call.run(), &own)
    }

    fn is_current_except(&self, reads: &Effects, run: &Profile, own: &[&Ticket]) -> bool {
        run.shared_locks().all(|locks| self.0.iter().any(|(known, _)| known.is(locks)))
            && self.0.iter().all(|(locks, since)| locks.is_current(*since, reads, own))
    }
}
