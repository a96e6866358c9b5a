//! Order between sessions: a call's locks on the resources that it names, and what the writes of
//! other sessions mean for a guess.

use std::pin::pin;

use futures_util::FutureExt;

use crate::{
    context::{Call, CallState, Profile},
    effects::Effects,
    error::BoxError,
    event::Wait,
    policy::Verdict,
    schedule::{Refused, SharedResources, Ticket, Version},
    util::lock,
};

/// The locks of every agent that a run works for, from the inside out. Some may come twice.
fn locks_of(run: &Profile) -> impl Iterator<Item = &SharedResources> {
    let runs = std::iter::once(run).chain(run.ancestors().map(|(above, _)| above));
    runs.flat_map(|run| [&run.agent().shared_resources, &run.session().agent.shared_resources])
}

fn calls_above(run: &Profile) -> Vec<&Ticket> {
    run.ancestors().map(|(_, ticket)| ticket).collect()
}

/// Whether the call names a resource that other sessions share. A guess locks nothing.
pub(super) fn needs_lock(call: &CallState) -> bool {
    call.guess.is_none() && locks_of(call.run()).any(|locks| locks.concerns(call.effects()))
}

/// Locks the call's resources, and tells the timeline if that means a wait.
pub(super) async fn lock_resources(call: &CallState) -> Result<(), Refused> {
    let mut locking = pin!(async {
        let above = calls_above(call.run());
        let mut all: Vec<_> = locks_of(call.run()).collect();
        all.dedup_by(|one, other| one.is(other));
        // Every call takes the outer agent's locks first, so no two wait for each other.
        for locks in all.into_iter().rev() {
            locks.lock_under(&call.ticket, &above).await?;
        }
        Ok(())
    });
    if let Some(locked) = locking.as_mut().now_or_never() {
        return locked;
    }
    call.note_wait(Wait::SharedResource);
    lock(&call.checks).lock_asked = Some(call.now());
    locking.await?;
    lock(&call.checks).lock_granted = Some(call.now());
    Ok(())
}

/// Waits for the application's layers to be `ready`. A call that has to wait for a permit gives its
/// locks up meanwhile, since the permits may be held by sub-agents that need those locks.
pub(super) async fn unlocked_while_waiting<T>(
    call: &Call,
    ready: impl Future<Output = Result<T, BoxError>>,
) -> Result<(), BoxError> {
    let state = call.state();
    let mut ready = pin!(ready);
    if state.ticket.has_started() || !needs_lock(state) {
        return ready.await.map(drop);
    }
    if let Some(readiness) = ready.as_mut().now_or_never() {
        return readiness.map(drop);
    }
    state.ticket.unlock();
    ready.await?;
    lock_resources(state).await?;
    // Other sessions have gone on meanwhile, so the guards look again.
    match state.run().policies.run_guards(call).await {
        Verdict::Allow => Ok(()),
        Verdict::Defer if state.execution.get().is_some_and(|it| it.was_approved) => Ok(()),
        Verdict::Defer => Err("it has come to need an approval.".into()),
        Verdict::Deny(reason) => Err(reason.into()),
        Verdict::DenyAndStop(reason) => {
            state.reply.stop(&reason);
            Err(reason.into())
        }
    }
}

/// What the other sessions had written at some moment, such as the start of a guess.
pub(crate) struct SharedVersions(Vec<(SharedResources, Version)>);

impl SharedVersions {
    pub(crate) fn now(run: &Profile) -> Self {
        let mut all: Vec<_> = locks_of(run).collect();
        all.dedup_by(|one, other| one.is(other));
        Self(all.into_iter().map(|locks| (locks.clone(), locks.version())).collect())
    }

    /// Whether no session has since written a resource that `reads` conflict with.
    pub(crate) fn is_current(&self, reads: &Effects, run: &Profile) -> bool {
        self.is_current_except(reads, run, &calls_above(run))
    }

    /// Whether no other call has since written what this one touches.
    pub(super) fn is_current_for(&self, call: &CallState) -> bool {
        let mut own = calls_above(call.run());
        own.push(&call.ticket);
        self.is_current_except(call.effects(), call.run(), &own)
    }

    fn is_current_except(&self, reads: &Effects, run: &Profile, own: &[&Ticket]) -> bool {
        locks_of(run).all(|locks| self.0.iter().any(|(known, _)| known.is(locks)))
            && self.0.iter().all(|(locks, since)| locks.is_current(*since, reads, own))
    }
}
