//! The stages that look at a call's input: they validate it, and work out its effects.
//!
//! Both run before the earlier calls have ended, and neither has a visible effect.

use std::sync::Arc;

use super::{
    request::{Origin, Rejected, ValidCall},
    stage::Next,
};
use crate::{
    context::{Call, CallState},
    effects::Effects,
    message::{ToolResult, ToolSpec},
    schedule::{Kind, Ticketed},
    tool::Registry,
    util::{caught, clip, within},
};

/// How many tools are named to a model that called one which does not exist.
const MAX_LISTED_TOOLS: usize = 40;

/// Finds the call's tool, and checks the input against its schema, before and after each rewrite
/// hook. The input is converted first, so no later stage sees the model's spelling.
pub(super) async fn validate(
    (mut call, origin): (Call, Origin),
    next: impl Next<Ticketed<ValidCall>, Output = Result<ToolResult, Rejected>>,
) -> Result<ToolResult, Rejected> {
    let state = call.cx.call.clone();
    let Some(tool) = state.reply.tools.get(&state.name).cloned() else {
        // A write that is running elsewhere goes on waiting, even if this run lacks its tool.
        if state.session().journal.read(|history| history.has_started(&state.id)) {
            return Err(Rejected::Deferred(call.input));
        }
        return Err(unknown_tool(&state.name, &state.reply.tools));
    };
    if let Origin::Malformed(why) = origin {
        return Err(Rejected::failed(why));
    }
    let mut parsed = tool.convert_and_validate(&mut call.input).map_err(Rejected::failed)?;
    if origin == Origin::New {
        for hook in &state.agent().policy.hooks.rewrite {
            let rewritten = hook.run(call.clone()).await;
            let blocked = |error| Rejected::denied(&format!("The call is blocked: {error}."));
            if let Some(input) = rewritten.map_err(blocked)? {
                let invalid = |why| Rejected::failed(format!("A hook rewrote the input. {why}"));
                parsed = tool.validate(&input).map_err(invalid)?;
                call.input = input;
            }
        }
    }
    let in_background = tool.parts.in_background(&parsed, &call.input);
    let kind = Kind { barrier: tool.parts.barrier, background: in_background };
    if kind != Kind::default() {
        state.ticket.set_kind(kind);
    }
    let valid = ValidCall { call, origin, tool, parsed: Arc::new(parsed), in_background };
    next.run(state.ticket.with(valid)).await
}

/// The order layer's classifier: asks the tool what the call touches, and denies a call that goes
/// beyond what its run may do.
pub(super) async fn classify(valid: ValidCall) -> Result<Effects, Rejected> {
    let ValidCall { call, tool, parsed, .. } = &valid;
    let state = call.state();
    let classifying = caught(tool.parts.classify(parsed, &call.input, &call.cx));
    if let Some(Ok(Ok(effects))) = within(state.agent().limits.tool_timeout, classifying).await {
        return within_bounds(effects, state);
    }
    tracing::debug!("a classifier failed, so its call conflicts with everything");
    let most = tool.parts.max_effects();
    if !most.is_write() {
        return within_bounds(Effects::read_only().and(most), state);
    }
    // The classifier might have called the write irreversible, so it is held as if it had.
    Ok(within_bounds(Effects::everything_and_local().and(most), state)?.irreversible())
}

/// Denies a call whose effects go beyond the most that its run may do.
fn within_bounds(effects: Effects, call: &CallState) -> Result<Effects, Rejected> {
    let Some(most) = call.run().max_effects.as_ref().filter(|most| !most.covers(&effects)) else {
        return Ok(effects);
    };
    let reason = if effects.is_write() && !most.clone().outward().is_write() {
        "Only calls that change nothing may run here."
    } else {
        "The call goes beyond what this sub-agent may touch."
    };
    // The timeline shows the effects for which the call was denied.
    call.ticket.classify(effects);
    Err(Rejected::denied(reason))
}

/// Names the tools that the model might have meant. Deferred ones are for a search to find.
fn unknown_tool(name: &str, tools: &Registry) -> Rejected {
    let offered = tools.offer(false, &[]);
    let names: Vec<&str> = offered.iter().take(MAX_LISTED_TOOLS).map(ToolSpec::name).collect();
    let listing = match offered.len() - names.len() {
        _ if names.is_empty() => String::new(),
        0 => format!(" The tools are: {}.", names.join(", ")),
        more => format!(" The tools are: {}, and {more} more.", names.join(", ")),
    };
    Rejected::failed(format!("There is no tool named {:?}.{listing}", clip(name, 200)))
}
