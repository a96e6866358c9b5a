//! Words a call's result, so that it is true and every wire accepts it.

use std::time::Duration;

use crate::{
    context::Call,
    error::BoxError,
    message::{Block, CallStatus, ToolResult},
    tool::ToolOutput,
    util::clip,
};

pub(super) const ALREADY_TRIED: &str =
    "The call was already tried, and a write is never run twice.";
const CHECK_FIRST: &str = "It may have taken effect: check before you repeat it.";

/// The result of a call that the gate turned back.
pub(crate) fn not_run(id: &str) -> ToolResult {
    let text = "Not run: the reply was broken off or stopped before this call could start.";
    ToolResult::new(id, CallStatus::NotRun, text)
}

pub(super) fn stuck_in_layer(timeout: Duration) -> BoxError {
    format!("a layer kept the call waiting for {timeout:?}").into()
}

/// The result of a call that reached the layers. There is no `response` if it was interrupted.
pub(super) fn of_response(
    call: &Call,
    response: Option<Result<ToolOutput, BoxError>>,
) -> ToolResult {
    let state = call.state();
    match response {
        Some(Ok(output)) => of_output(call, output),
        Some(Err(error)) if state.ticket.has_started() => {
            let is_certain = state.execution.get().is_some_and(|it| it.has_failed_for_certain());
            of_error(call, &error.to_string(), !is_certain)
        }
        None if state.ticket.has_started() => of_error(call, "The call was interrupted.", true),
        Some(Err(error)) if !state.reply.is_closed() => {
            ToolResult::new(call.id(), CallStatus::NotRun, format!("Not run: {error}"))
        }
        Some(Err(_)) | None => not_run(call.id()),
    }
}

pub(super) fn of_output(call: &Call, output: ToolOutput) -> ToolResult {
    let ToolOutput { content, loads, hand_off, pinned } = output;
    let mut result = ToolResult::new(call.id(), CallStatus::Finished, "").with_content(content);
    result.loads = loads;
    result.hand_off = hand_off;
    result.pinned = pinned;
    result
}

pub(super) fn of_error(call: &Call, error: &str, uncertain: bool) -> ToolResult {
    if uncertain && call.effects().is_write() {
        let text = format!("{error}\n{CHECK_FIRST}");
        return ToolResult::new(call.id(), CallStatus::MayHaveTakenEffect, text);
    }
    ToolResult::new(call.id(), CallStatus::Failed, error)
}

/// The result of a call whose after-hook failed. The hook may have been there to take secrets out,
/// so only the status is kept.
pub(super) fn withheld(call: &Call, status: CallStatus, why: &str) -> ToolResult {
    let mut text = format!("The call ran, but its output is withheld: {why}.");
    if status == CallStatus::MayHaveTakenEffect {
        text.extend(["\n", CHECK_FIRST]);
    }
    ToolResult::new(call.id(), status, text)
}

/// Bounds a result's text, and leaves out what a provider would reject.
pub(super) fn make_valid(result: ToolResult, max_bytes: usize) -> ToolResult {
    let fits = |block: &Block| match block {
        Block::Text(_) => !block.is_blank(),
        Block::Image(_) | Block::Document(_) => !result.is_error(),
        _ => false,
    };
    let bytes: usize = result.content.iter().filter_map(Block::as_text).map(str::len).sum();
    if bytes <= max_bytes && !result.content.is_empty() && result.content.iter().all(fits) {
        return result;
    }
    let mut content: Vec<Block> =
        result.content.iter().filter(|block| fits(block)).cloned().collect();
    if bytes > max_bytes {
        content.retain(|block| block.as_text().is_none());
        content.insert(0, Block::text(clip(&result.text(), max_bytes)));
    }
    if content.is_empty() {
        content.push(Block::text(if result.is_error() {
            "The tool failed."
        } else {
            "(no output)"
        }));
    }
    result.with_content(content)
}
