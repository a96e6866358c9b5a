//! Gathers what an error body says, in any of the shapes that servers and gateways use.

use std::time::Duration;

use headstart_model::{Error, ErrorKind, internal::Words};
use serde_json::Value;

/// How deep a body is searched. A gateway's error can hold another as a string, and so on.
const MAX_DEPTH: usize = 12;

/// A larger number after "retry after" is a timestamp, and not a wait.
const MAX_WAIT: Duration = Duration::from_secs(366 * 86_400);

/// The members that hold words, or hold more members that do.
const TELLING_MEMBERS: &[&str] = &[
    "message",
    "msg",
    "error",
    "errors",
    "detail",
    "details",
    "metadata",
    "raw",
    "innererror",
    "inner_error",
    "cause",
    "fieldViolations",
    "description",
    "field",
    "loc",
    "param",
    "code",
    "error_code",
    "reason",
];

/// How servers say that reasoning was signed for another conversation or account.
const STALE_THINKING: &[&str] = &[
    "invalid signature in thinking block",
    "bound to a different conversation",
    "invalid encrypted content",
    "without its required following item",
];

const OUTAGE: &[&str] = &["unavailable", "timeout", "timed out", "internal error"];

/// How they say that an account may spend no more.
const SPENDING_CAP: &[&str] = &[
    "insufficient quota",
    "insufficient balance",
    "insufficient credit",
    "insufficient funds",
    "credit balance",
    "out of credit",
    "spend limit",
    "spend cap",
    "spending limit",
    "spending cap",
    "billing hard limit",
    "budget has been exceeded",
];

/// How they say that an account may not use them at all. Some give that the status of a rate limit.
const ACCOUNT_BARRED: &[&str] = &[
    "billing not active",
    "account is not active",
    "account deactivated",
    "account has been suspended",
    "account suspended",
    "access terminated",
    "organization on hold",
    "organization has been disabled",
    "data residency mismatch",
    "unsupported country",
];

/// What an error body says.
#[derive(Debug, Default)]
pub(super) struct ErrorBody {
    /// The error's type and message, then whatever else tells of the cause.
    pub(super) text: String,
    /// A status given inside the body.
    pub(super) status: Option<u16>,
    /// The longest wait that the body names.
    pub(super) wait: Option<Duration>,
}

impl ErrorBody {
    /// Reads any text at all. One that is not JSON is its own message.
    pub(super) fn parse(body: &str) -> Self {
        let json = serde_json::from_str::<Value>(body).unwrap_or_default();
        let json = json.get(0).unwrap_or(&json);
        let error = json.get("error").unwrap_or(json);
        let mut parts = Vec::new();
        gather(error, 0, &mut parts);
        gather(json, 0, &mut parts);
        let mut text = match (error["type"].as_str(), parts.first()) {
            (Some(kind), Some(message)) => format!("{kind}: {message}"),
            (None, Some(message)) => message.clone(),
            (_, None) => body.to_owned(),
        };
        parts.retain(|part| !text.contains(part.as_str()));
        if !parts.is_empty() {
            text = format!("{text} ({})", parts.join("; "));
        }
        let status = [&error["code"], &error["status_code"]]
            .into_iter()
            .filter_map(|code| u16::try_from(code.as_u64()?).ok())
            .find(|code| (400..600).contains(code));
        Self { text, status, wait: longest_wait(body) }
    }

    /// The error with this message, given the status that the body came with.
    pub(super) fn error(&self, status: Option<u16>, message: String) -> Error {
        let words = Words::new(&self.text);
        let error = Error::new(self.kind(&words, status), message);
        if error.kind() == ErrorKind::RateLimited && words.say_never_within_the_rate() {
            return error.with_retryable(false);
        }
        error
    }

    fn kind(&self, words: &Words, status: Option<u16>) -> ErrorKind {
        // These statuses have a meaning of their own, which only plain words can outweigh.
        let is_too_long = match status {
            Some(403 | 408 | 409 | 503..) => words.name_the_context(),
            _ => words.say_too_long(),
        };
        let is_outage = status > Some(500) || words.says(OUTAGE);
        match status {
            Some(401 | 402) => ErrorKind::Auth,
            _ if words.says(ACCOUNT_BARRED) => ErrorKind::Auth,
            Some(429) if self.wait.is_some() => ErrorKind::RateLimited,
            _ if words.says(SPENDING_CAP) => ErrorKind::Auth,
            Some(429) => ErrorKind::RateLimited,
            _ if self.wait.is_some() && words.speak_of_a_rate() => ErrorKind::RateLimited,
            // An outage of the filter itself is no block.
            _ if words.speak_of_a_filter() && !is_outage => ErrorKind::InvalidRequest,
            _ if is_too_long => ErrorKind::ContextTooLong,
            Some(403) => ErrorKind::Auth,
            _ if words.says(STALE_THINKING) => ErrorKind::StaleThinking,
            Some(413) => ErrorKind::ContextTooLong,
            Some(408 | 504) => ErrorKind::Timeout,
            Some(409 | 500..) => ErrorKind::Server,
            Some(400..) if words.says(&["api key not valid", "invalid api key"]) => ErrorKind::Auth,
            // With a 429, these words are also used of limits that soon pass.
            Some(400..) if words.says(&["usage limit", "extra usage"]) => ErrorKind::Auth,
            Some(400..) => ErrorKind::InvalidRequest,
            Some(_) => ErrorKind::Config,
            None if words.says(&["authentication ", "permission ", "billing "]) => ErrorKind::Auth,
            None if words.speak_of_a_rate() => ErrorKind::RateLimited,
            None if words.says(&["timeout error"]) => ErrorKind::Timeout,
            None if words.says(&["invalid request", "not found error"]) => {
                ErrorKind::InvalidRequest
            }
            None => ErrorKind::Server,
        }
    }
}

/// Adds the distinct texts in `value` to `parts`. Members that echo the request are passed over.
fn gather(value: &Value, depth: usize, parts: &mut Vec<String>) {
    if depth > MAX_DEPTH || parts.len() >= 32 {
        return;
    }
    match value {
        Value::String(text) => {
            let before = parts.len();
            if let Ok(inner @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(text) {
                gather(&inner, depth + 1, parts);
            }
            let is_known = parts.len() > before || parts.contains(text);
            if !is_known && !text.trim().is_empty() && (depth < 2 || !text.starts_with('{')) {
                parts.push(text.clone());
            }
        }
        Value::Array(items) => items.iter().for_each(|item| gather(item, depth + 1, parts)),
        Value::Object(members) => {
            for member in TELLING_MEMBERS.iter().filter_map(|name| members.get(*name)) {
                gather(member, depth + 1, parts);
            }
        }
        _ => {}
    }
}

/// The longest wait that `body` names, in a sentence or in a member, however deeply it is quoted.
fn longest_wait(body: &str) -> Option<Duration> {
    let body = body.to_lowercase().replace(['_', '-'], " ");
    let cues = ["again in", "again after", "retry in", "retry after", "retrydelay", "retry delay"];
    let cues =
        cues.into_iter().chain(["retryafter", "wait", "reset in", "resets in", "reset after"]);
    let rests = cues.flat_map(|cue| body.split(cue).skip(1));
    rests.filter_map(duration_at_start).filter(|wait| *wait <= MAX_WAIT).max()
}

/// Reads `18.2s`, `6m0s`, `250 ms` or `2 minutes`. A number with no unit is seconds.
fn duration_at_start(text: &str) -> Option<Duration> {
    let is_filler = |c: char| c.is_whitespace() || "\"\\:=~".contains(c);
    let mut rest = text.trim_start_matches(is_filler);
    for word in ["about", "approximately", "for", "seconds"] {
        rest = rest.strip_prefix(word).unwrap_or(rest).trim_start_matches(is_filler);
    }
    if let Some(millis) = rest.strip_prefix("ms") {
        return Some(duration_at_start(millis.split([',', '}', 'm']).next()?)? / 1_000);
    }
    let mut seconds = None;
    loop {
        let digits = rest.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(rest.len());
        let Ok(number) = rest[..digits].trim_end_matches('.').parse::<f64>() else { break };
        rest = rest[digits..].trim_start();
        let letters = rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len());
        let unit = match &rest[..letters] {
            "ms" | "millisecond" | "milliseconds" => 0.001,
            "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hr" | "hour" | "hours" => 3_600.0,
            // A bare number that goes on, as in a date or a time of day, is no wait.
            "" if seconds.is_none()
                && !rest.starts_with(|c: char| c.is_ascii_digit() || c == ':') =>
            {
                return Duration::try_from_secs_f64(number).ok();
            }
            _ => break,
        };
        seconds = Some(seconds.unwrap_or(0.0) + number * unit);
        rest = rest[letters..].trim_start();
    }
    Duration::try_from_secs_f64(seconds?).ok()
}
