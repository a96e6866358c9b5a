//! Reads why a reply ended. Gateways pass on the words of the model behind them, so every wire
//! knows the words of all.

use headstart_model::{Error, ErrorKind, StopReason, internal::Words};

use super::failure::quote;

const FAILURE: &[&str] = &[
    "error",
    "fail",
    "abort",
    "interrupt",
    "cancel",
    "timeout",
    "timed out",
    "overload",
    "unavailable",
    "system resource",
];

const FILTER: &[&str] =
    &["refusal", "filter", "safety", "sensitive", "recitation", "block", "prohibited", "guardrail"];

/// The meaning of a reason. One that names a passing failure is an error, which is retried.
pub(crate) fn stop_reason(reason: String) -> Result<StopReason, Error> {
    let words = Words::new(&reason);
    let failure = |kind| {
        Err(Error::new(kind, format!("the provider ended the reply with `{}`", quote(&reason))))
    };
    Ok(match reason.to_ascii_lowercase().as_str() {
        "stop" | "eos" | "eos_token" | "end_turn" | "stop_sequence" | "complete" => {
            StopReason::Done
        }
        _ if promises_a_call(&reason) => StopReason::Done,
        "length" | "max_tokens" | "max_output_tokens" => StopReason::MaxTokens,
        "model_length" => StopReason::ContextFull,
        _ if words.says(&["context window", "context length"]) => StopReason::ContextFull,
        _ if words.says(FILTER) && !words.says(FAILURE) => StopReason::Refusal,
        _ if words.speak_of_a_rate() => return failure(ErrorKind::RateLimited),
        _ if words.says(FAILURE) => return failure(ErrorKind::Server),
        _ => StopReason::Other(reason),
    })
}

/// Whether the reason says that the reply has a call.
pub(crate) fn promises_a_call(reason: &str) -> bool {
    let names = ["tool_calls", "tool_call", "tool_use", "function_call"];
    names.iter().any(|name| reason.eq_ignore_ascii_case(name))
}
