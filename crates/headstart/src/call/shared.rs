//! Order between sessions: a call's locks on the resources that it names.

use std::pin::pin;

use futures_util::FutureExt;

use crate::{
    context::{Call, CallState},
    error::BoxError,
    event::Wait,
    policy::Verdict,
    schedule::Refused,
    util::lock,
};

/// Whether the call names a resource that other sessions share. A guess locks nothing.
pub(super) fn needs_lock(call: &CallState) -> bool {
    call.guess.is_none() && call.run().shared_locks().any(|locks| locks.concerns(call.effects()))
}

/// Locks the call's resources, and tells the timeline if that means a wait.
pub(super) async fn lock_resources(call: &CallState) -> Result<(), Refused> {
    let mut locking = pin!(async {
        let above = call.run().calls_above();
        let mut all: Vec<_> = call.run().shared_locks().collect();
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
        Verdict::Defer | Verdict::DeferAndContinue
            if state.execution.get().is_some_and(|it| it.was_approved) =>
        {
            Ok(())
        }
        Verdict::Defer | Verdict::DeferAndContinue => {
            Err("it has come to need an approval.".into())
        }
        Verdict::Deny(reason) => Err(reason.into()),
        Verdict::DenyAndStop(reason) => {
            state.reply.stop(&reason);
            Err(reason.into())
        }
    }
}
