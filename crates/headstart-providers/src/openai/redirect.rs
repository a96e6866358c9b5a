//! Tells the user where to go when Chat Completions will not serve a model, or not with tools.

use headstart_model::{Error, ErrorKind};

const ADVICE: &str =
    "use the Responses API: `headstart::model::Responses`, or `--provider responses`";

/// Adds the advice to a rejection that the Responses API would not have made.
pub(super) fn point_to_responses(error: Error) -> Error {
    if error.kind() != ErrorKind::InvalidRequest {
        return error;
    }
    let text = error.to_string().to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    let names_responses = says(&["/responses", "responses api"]);
    let refuses_tools = says(&["tools", "function calling"])
        && says(&["not supported", "unsupported", "does not support"])
        && says(&["chat/completions", "chat completions", "reasoning_effort"]);
    if !names_responses && !refuses_tools {
        return error;
    }
    let message = format!("{error}; {ADVICE}");
    error.with_message(message)
}
