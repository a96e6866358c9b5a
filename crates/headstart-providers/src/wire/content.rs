//! What every wire does to a history's content before it sends it.

use std::borrow::Cow;

use headstart_model::{Error, message::ToolCall};

/// A longer name, which only a model can have made up, is shortened when its call is sent back.
const MAX_NAME_CHARS: usize = 64;

/// The call's name, made legal. A model can make up any name, and a provider that rejects it would
/// reject every later request of the session.
pub(crate) fn legal_name(call: &ToolCall) -> Cow<'_, str> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    if call.name.len() <= MAX_NAME_CHARS && call.name.chars().all(is_legal) {
        return call.name.as_str().into();
    }
    call.name.chars().take(MAX_NAME_CHARS).map(|c| if is_legal(c) { c } else { '_' }).collect()
}

/// What stands in for a part of a result that the wire cannot carry. Failing would fail every later
/// request too, since the result stays in the history.
pub(crate) fn left_out(cause: &Error) -> String {
    format!("[left out: {cause}]")
}
