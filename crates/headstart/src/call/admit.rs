//! The stage that decides whether a call whose turn has come may run.
//!
//! The conflicting calls have ended by now, so rules, guards and the approver see the world as
//! serial execution would.

use tokio::sync::{AcquireError, SemaphorePermit};

use super::{
    execution::Execution,
    postponed,
    request::{Origin, Rejected, ValidCall},
    safe_batch, shared,
    stage::Next,
};
use crate::{
    context::{Call, CallState, SharedVersions},
    event::{EventKind, Wait},
    message::ToolResult,
    policy::{RulesSay, Verdict},
    read_ahead::{Claim, GuessState, table},
    schedule::Ticketed,
    util::lock,
};

/// Judges the call, and takes one of the session's slots for it, or else a guess that has its
/// output.
pub(super) async fn admit(
    request: Ticketed<ValidCall>,
    next: impl Next<(Call, Option<Claim>), Output = Result<ToolResult, Rejected>>,
) -> Result<ToolResult, Rejected> {
    let valid = request.into_request();
    let state = valid.call.cx.call.clone();
    match valid.origin {
        Origin::StillDeferred => return Err(Rejected::Deferred(valid.call.input)),
        Origin::New => {
            if state.effects().is_write() {
                safe_batch::check(&valid.call).await?;
            }
            postponed::check(&valid.call).await?;
        }
        _ => {}
    }
    let is_plain_read =
        !state.effects().is_write() && !valid.in_background && !valid.tool.parts.barrier;
    if state.guess.is_some() && !is_plain_read {
        return Err(Rejected::Closed);
    }
    lock(&state.checks).began = Some(state.now());
    let verdict = judge(&valid).await;
    lock(&state.checks).ended.get_or_insert(state.now());
    obey(verdict?, &valid)?;
    if valid.tool.parts.external {
        // A nested run or a fork cannot be suspended.
        return Err(match state.run().max_effects {
            Some(_) => Rejected::denied("The tool runs elsewhere, and cannot be waited for here."),
            None => {
                // The write may happen elsewhere from now on, whether or not its result ever comes.
                state.ticket.log_write();
                Rejected::External(valid.call.input)
            }
        });
    }

    // The slot is taken last, so that no call holds one while it waits for a call that needs it.
    let claim = table::claim(&valid.call);
    let _slot = match (&state.guess, &claim) {
        (Some(guess), _) => Some(slot_for_guess(&state, &valid.call, guess)?),
        (None, Some(_)) => None,
        (None, None) => Some(slot(&state).await.map_err(|it| Rejected::failed(it.to_string()))?),
    };

    if valid.origin == Origin::Postponed {
        // Boxed, so that this rare step does not add to the size of every call's task.
        Box::pin(postponed::record_approval(&state)).await?;
    }
    let (execution, call) = Execution::of(valid);
    state.execution.get_or_init(|| execution);
    next.run((call, claim)).await
}

/// Waits for one of the session's slots. Guesses that hold any give way.
pub(super) async fn slot(call: &CallState) -> Result<SemaphorePermit<'_>, AcquireError> {
    let slots = &call.session().call_slots;
    if let Ok(slot) = slots.try_acquire() {
        return Ok(slot);
    }
    table::free_slots(call.run());
    call.note_wait(Wait::Slot);
    slots.acquire().await
}

/// A guess starts only if a slot is free, and nothing has made it stale yet.
fn slot_for_guess<'a>(
    state: &'a CallState,
    call: &Call,
    guess: &GuessState,
) -> Result<SemaphorePermit<'a>, Rejected> {
    let slot = state.session().call_slots.try_acquire().map_err(|_| Rejected::Closed)?;
    if !guess.begin(call) {
        return Err(Rejected::Closed);
    }
    let started =
        || EventKind::GuessStarted { name: guess.tool().to_owned(), input: guess.input().clone() };
    state.run().emitter.emit(started);
    Ok(slot)
}

/// Applies the rules, the guards and, if a rule says so, the approver. A call that was approved
/// earlier is not asked about or deferred again, but can still be denied.
async fn judge(valid: &ValidCall) -> Result<Verdict, Rejected> {
    let ValidCall { call, tool, parsed, origin, .. } = valid;
    let state = call.state();
    let policies = &state.run().policies;
    let is_approved = origin.is_approved();
    let needs_lock = shared::needs_lock(state);
    let mut before_guards = None;

    let rules = policies.apply_rules(call, tool, parsed).await;
    match rules.map_err(|error| Rejected::failed(error.to_string()))? {
        RulesSay::Deny(reason) => return Ok(Verdict::Deny(reason)),
        // Nobody is asked about a guess.
        RulesSay::Ask(_) if state.guess.is_some() => return Err(Rejected::Closed),
        RulesSay::Ask(question) if !is_approved => {
            before_guards = needs_lock.then(|| SharedVersions::now(state.run()));
            // The guards go first, so that nobody is asked about a call that would be denied anyway.
            let mut verdict = policies.run_guards(call).await;
            if verdict == Verdict::Allow {
                verdict = policies.ask(question, call).await;
            }
            if verdict != Verdict::Allow || !needs_lock {
                return Ok(verdict);
            }
            lock(&state.checks).ended = Some(state.now());
        }
        RulesSay::Ask(_) | RulesSay::Run => {}
    }

    // No other session may wait for a person, so the lock comes after the approval. The guards run
    // under it, unless they have run already and no other session has changed what they saw.
    if needs_lock {
        // Boxed, so that this step does not add to the size of every call's task.
        Box::pin(shared::lock_resources(state)).await?;
        match before_guards {
            Some(versions) if versions.is_current_for(state) => return Ok(Verdict::Allow),
            Some(_) => {}
            None => lock(&state.checks).began = Some(state.now()),
        }
    }
    match policies.run_guards(call).await {
        Verdict::Defer | Verdict::DeferAndContinue if is_approved => Ok(Verdict::Allow),
        verdict => Ok(verdict),
    }
}

fn obey(verdict: Verdict, valid: &ValidCall) -> Result<(), Rejected> {
    let call = &valid.call;
    match verdict {
        Verdict::Allow => Ok(()),
        Verdict::Deny(reason) => Err(Rejected::denied(&reason)),
        Verdict::DenyAndStop(reason) => {
            call.state().reply.stop(&reason);
            Err(Rejected::denied(&reason))
        }
        // A nested run or a fork cannot be suspended.
        Verdict::Defer | Verdict::DeferAndContinue if call.state().run().max_effects.is_some() => {
            Err(Rejected::denied("The call needs an approval that cannot be waited for here."))
        }
        // An external tool's result can be supplied only to a round that is open.
        Verdict::DeferAndContinue if !valid.tool.parts.external => Err(postponed::postpone(call)),
        Verdict::Defer | Verdict::DeferAndContinue => Err(Rejected::Deferred(call.input.clone())),
    }
}
