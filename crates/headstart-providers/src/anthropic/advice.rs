//! Names the option behind a rejected request.
//!
//! Which model takes which option changes with each release, so nothing is refused in advance. The
//! provider's error speaks of the request's JSON, and this adds what the user actually set.

use headstart_model::{Error, ErrorKind, ToolChoice};

use super::{ThinkingMode, options::Settings};

/// Adds the option to change, if `error` rejects one that was set.
pub(super) fn name_the_option(error: Error, settings: &Settings, choice: &ToolChoice) -> Error {
    if error.kind() != ErrorKind::InvalidRequest {
        return error;
    }
    let Some(advice) = advice(&error.to_string().to_lowercase(), settings, choice) else {
        return error;
    };
    let message = format!("{error} ({} rejected {advice})", settings.model);
    error.with_message(message)
}

fn advice(text: &str, settings: &Settings, choice: &ToolChoice) -> Option<String> {
    if matches!(choice, ToolChoice::Any | ToolChoice::Tool(_)) && text.contains("tool_choice") {
        return Some(format!(
            "the option `tool_choice(ToolChoice::{choice:?})`: leave it out, and ask for the call \
             in the prompt"
        ));
    }
    if let Some(display) = settings.display
        && text.contains("thinking")
        && text.contains("display")
    {
        return Some(format!("the option `thinking_display(ThinkingDisplay::{display:?})`"));
    }
    let is_about_mode =
        text.contains("thinking.type") || (text.contains("thinking") && text.contains("support"));
    if let Some(mode) = settings.thinking
        && is_about_mode
    {
        let remedy = match mode {
            ThinkingMode::Adaptive => "leave it out, or use `ThinkingMode::Budget`",
            _ => "leave it out, and set how much the model thinks with `effort`",
        };
        return Some(format!("the option `thinking(ThinkingMode::{mode:?})`: {remedy}"));
    }
    match settings.effort {
        Some(effort) if text.contains("effort") => {
            Some(format!("the option `effort(Effort::{effort:?})`"))
        }
        _ => None,
    }
}
