//! The failure rule of safe batches: a write is not run if an earlier write of its reply, which it
//! conflicts with, did not succeed.

use super::request::Rejected;
use crate::{
    context::{Call, CallState, FailedWrite},
    effects::Effects,
    json::Json,
    message::{CallStatus, ToolResult},
    tool::Registry,
    util::{caught, clip, lock, within},
};

/// Records a call that has ended in an error, before the calls that wait for it are let go.
pub(super) fn note_failure(call: &CallState, result: &ToolResult) {
    // A call with invalid input was never classified, so it may have been any call of its tool. A
    // call of a tool that does not exist may have been meant to do anything.
    let effects = match (call.ticket.effects(), call.reply.tools.get(&call.name)) {
        (Some(effects), _) => effects.clone(),
        (None, Some(tool)) => tool.parts.max_effects(),
        (None, None) => Effects::everything(),
    };
    note(call, effects, result);
}

/// Records that a call's background work has failed. It holds up only the calls that conflict on the
/// resources that it names, so it stops only those.
pub(super) fn note_task_failure(call: &CallState, result: &ToolResult) {
    note(call, call.effects().clone().named(), result);
}

fn note(call: &CallState, effects: Effects, result: &ToolResult) {
    if effects.is_write() {
        let failed = FailedWrite {
            call: call.ticket.clone(),
            id: call.id.clone(),
            name: call.name.clone(),
            effects,
            denial: (result.status == CallStatus::Denied)
                .then(|| clip(&result.text(), 400).into_owned()),
        };
        // In call order, so that the failure which a result names does not depend on timing.
        let mut writes = lock(&call.reply.failed_writes);
        let position = writes.partition_point(|earlier| earlier.call.is_before(&call.ticket));
        writes.insert(position, failed);
    }
}

/// Rejects a write that follows a failed one. Its turn has come, so the earlier calls that conflict
/// with it have all ended.
pub(super) async fn check(call: &Call) -> Result<(), Rejected> {
    let state = call.state();
    for failed in lock(&state.reply.failed_writes).iter() {
        if failed.call.is_before(&state.ticket) && failed.effects.conflicts_with(call.effects()) {
            return Err(skipped(&failed.name, &failed.id, failed.denial.as_deref()));
        }
    }
    // A reply that was suspended has failures from before that, of which only the results remain.
    for failed in state.session().journal.read(|history| history.failed_before_resuming(call.id()))
    {
        // Boxed, so that this rare step does not add to the size of every call's task.
        let effects =
            Box::pin(classify_again(&state.reply.tools, &failed.name, &failed.input, call)).await;
        if effects.is_write() && effects.conflicts_with(call.effects()) {
            return Err(skipped(&failed.name, &failed.id, None));
        }
    }
    Ok(())
}

/// The effects of an earlier call of one of `tools`, worked out on behalf of `later`.
pub(super) async fn classify_again(
    tools: &Registry,
    name: &str,
    input: &Json,
    later: &Call,
) -> Effects {
    let state = later.state();
    let Some(tool) = tools.get(name) else { return Effects::everything() };
    if let Ok(parsed) = tool.parts.tool.parse(input) {
        let classifying = caught(tool.parts.classify(&parsed, input, &later.cx));
        if let Some(Ok(Ok(effects))) = within(state.agent().limits.tool_timeout, classifying).await
        {
            return effects;
        }
    }
    tool.parts.max_effects()
}

/// A denial is repeated, since its reason may well hold for the skipped call too.
fn skipped(name: &str, id: &str, denial: Option<&str>) -> Rejected {
    let mut text = format!("Not run: it comes after {name} ({id}), which did not succeed.");
    if let Some(denial) = denial {
        text += &format!(" Its result was: {denial}");
    }
    Rejected::WithResult(CallStatus::NotRun, text)
}
