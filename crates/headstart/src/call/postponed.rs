//! Calls that wait for approval while the conversation goes on, as the stack sees them.

use super::{request::Rejected, safe_batch::classify_again};
use crate::{
    context::{Call, CallState},
    history::{Entry, Postponed},
    message::CallStatus,
    read_ahead::key::Key,
    util::lock,
};

/// How many postponed calls a session may have.
const MAX_POSTPONED: usize = 32;

/// Adds the call to those that its reply postpones, which go on record with its round. Returns what
/// the model is told.
pub(super) fn postpone(call: &Call) -> Rejected {
    let state = call.state();
    let on_record = state.session().journal.read(|history| history.postponed.len());
    let mut of_reply = lock(&state.reply.postponed);
    // Two calls that do not conflict can get here together.
    if let Some(earlier) = of_reply.iter().find(|earlier| is_same_call(earlier, call)) {
        return behind(earlier);
    }
    if on_record + of_reply.len() >= MAX_POSTPONED {
        return not_run(format!(
            "Not run: it needs approval, and {MAX_POSTPONED} calls are waiting for theirs, which is \
             the limit."
        ));
    }
    of_reply.push(Postponed {
        id: call.id().to_owned(),
        tool: call.name().to_owned(),
        input: call.input.clone(),
        agent: state.agent().name.clone(),
        options: state.run().options.stored(),
        seq: 0,
    });
    not_run(format!(
        "Pending: call {} waits for approval, and has not run yet. Do not make it again. Go on with \
         the conversation: the decision and the result will come as a notice.",
        call.id()
    ))
}

/// Rejects a call that repeats a postponed one, and a write that would overtake one.
pub(super) async fn check(call: &Call) -> Result<(), Rejected> {
    for earlier in call.state().session().journal.read(|history| history.postponed.clone()) {
        // Boxed, so that this rare step does not add to the size of every call's task.
        if is_same_call(&earlier, call) || Box::pin(overtakes(call, &earlier)).await {
            return Err(behind(&earlier));
        }
    }
    Ok(())
}

/// Stores that an approved call is about to run, which only one process can. That comes before the
/// application's layers, since one of them may do the write in the tool's place.
pub(super) async fn record_approval(call: &CallState) -> Result<(), Rejected> {
    let approved = Entry::Approved { id: call.id.to_string() };
    if let Err(error) = call.session().journal.record(|_| Ok(vec![approved])).await {
        call.run().store_failure.get_or_init(|| error);
        return Err(Rejected::Closed);
    }
    Ok(())
}

fn is_same_call(earlier: &Postponed, call: &Call) -> bool {
    let key = |input| Key::new(call.name(), input);
    earlier.tool == call.name()
        && (earlier.input == call.input
            || key(&earlier.input).is_some_and(|it| Some(it) == key(&call.input)))
}

/// Whether both are writes that must keep their order. As with background work, a catch-all holds up no
/// other tool, or one tool that declares nothing would stop them all until the decision.
async fn overtakes(call: &Call, earlier: &Postponed) -> bool {
    let state = call.state();
    if !call.effects().is_write() {
        return false;
    }
    let asker = state.session().agent.member(&earlier.agent);
    let effects =
        classify_again(&asker.tools.last_known(), &earlier.tool, &earlier.input, call).await;
    if !effects.is_write() {
        return false;
    }
    if earlier.tool == call.name() {
        return effects.conflicts_with(call.effects());
    }
    effects.named().conflicts_with(&call.effects().clone().named())
}

fn behind(earlier: &Postponed) -> Rejected {
    not_run(format!(
        "Not run: it repeats or conflicts with {} ({}), which still waits for approval. Wait for \
         the notice of that call.",
        earlier.tool, earlier.id
    ))
}

fn not_run(text: String) -> Rejected {
    Rejected::WithResult(CallStatus::NotRun, text)
}
