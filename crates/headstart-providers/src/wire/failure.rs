//! Turns statuses and error bodies into errors.

use std::time::{Duration, SystemTime};

use headstart_model::{Error, ErrorKind};
use http::{HeaderMap, StatusCode, header::CONTENT_ENCODING};
use serde_json::Value;

use super::error_body::ErrorBody;

/// How much of a body that is not an event stream is read.
pub(super) const MAX_ERROR_BYTES: usize = 64 << 10;

/// How much of a server's own words an error repeats.
const MAX_QUOTE_BYTES: usize = 1_000;

/// The error for a response whose status is not a success.
pub(super) fn rejected(status: StatusCode, headers: &HeaderMap, body: &str) -> Error {
    let header = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let parsed = ErrorBody::parse(body);
    let mut message = format!("HTTP {}", status.as_u16());
    let text = quote(&parsed.text);
    if !text.is_empty() {
        message.extend([": ", &text]);
    } else if let Some(reason) = status.canonical_reason() {
        message.extend([" ", reason]);
    }
    if status.is_redirection() {
        message.push_str(" (redirects are not followed; check the base URL)");
    }
    if let Some(id) = header("request-id").or_else(|| header("x-request-id")) {
        message.extend([" (request ", &quote(id), ")"]);
    }
    let mut error = parsed.error(Some(status.as_u16()), message).with_status(status.as_u16());
    match header("x-should-retry") {
        Some("true") => error = error.with_retryable(true),
        Some("false") => error = error.with_retryable(false),
        _ => {}
    }
    match retry_delay(header("retry-after-ms"), header("retry-after")).max(parsed.wait) {
        Some(delay) => error.with_retry_after(delay),
        None => error,
    }
}

/// The error that a server reported after a good status. `data` is the whole event or body.
pub(crate) fn reported(data: &str) -> Error {
    let parsed = ErrorBody::parse(data);
    let message = format!("the provider reported {}", quote(&parsed.text));
    let error = parsed.error(parsed.status, message);
    match parsed.wait {
        Some(delay) => error.with_retry_after(delay),
        None => error,
    }
}

/// The error for an event that cannot be read.
pub(crate) fn malformed(cause: impl std::fmt::Display) -> Error {
    let message = format!("the reply has a malformed event: {}", quote(&cause.to_string()));
    Error::new(ErrorKind::Protocol, message).with_retryable(true)
}

/// The error for a good status whose body is not an event stream.
pub(super) fn not_a_stream(body: &str) -> Error {
    if serde_json::from_str::<Value>(body).is_ok_and(|body| !body["error"].is_null()) {
        return reported(body);
    }
    let what = if body.trim_start().starts_with('<') { "an HTML page" } else { "a body" };
    let message = format!(
        "the server answered with {what} that is not an event stream (check the base URL): {}",
        quote(body)
    );
    Error::new(ErrorKind::Protocol, message)
}

/// How a response's body is compressed, if it is.
pub(super) fn compression(headers: &HeaderMap) -> Option<String> {
    let encoding = quote(&String::from_utf8_lossy(headers.get(CONTENT_ENCODING)?.as_bytes()));
    // Some servers put a character set in this header, which does no harm.
    let is_compression = |name: &str| {
        let known = ["gzip", "x-gzip", "deflate", "br", "zstd", "compress"];
        known.iter().any(|known| name.trim().eq_ignore_ascii_case(known))
    };
    encoding.split(',').any(is_compression).then_some(encoding)
}

/// The error for a body that is compressed.
pub(super) fn compressed(encoding: &str) -> Error {
    let message = format!(
        "the response is compressed with {encoding}, which headstart neither asks for nor reads: \
         turn compression off for this route on the server or its proxy"
    );
    Error::new(ErrorKind::Protocol, message)
}

/// The start of a server's text, on one line and with no control characters.
pub(super) fn quote(text: &str) -> String {
    let head = &text[..text.floor_char_boundary(MAX_QUOTE_BYTES)];
    let words = head.split(|c: char| c.is_whitespace() || c.is_control());
    let mut words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    if head.len() < text.len() {
        // A key that is cut in half would not be recognised and hidden, so the cut word goes.
        if let Some(last) = words.last_mut() {
            *last = last.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "-_".contains(c));
        }
        words.push("…");
    }
    words.join(" ")
}

/// The delay that `retry-after-ms` or `retry-after` asks for.
fn retry_delay(millis: Option<&str>, after: Option<&str>) -> Option<Duration> {
    let number = |text: &str, per_second: f64| {
        Duration::try_from_secs_f64(text.parse::<f64>().ok()? / per_second).ok()
    };
    if let Some(delay) = millis.and_then(|millis| number(millis, 1e3)) {
        return Some(delay);
    }
    let after = after?;
    if let Some(delay) = number(after, 1.0) {
        return Some(delay);
    }
    let date = httpdate::parse_http_date(after).ok()?;
    Some(date.duration_since(SystemTime::now()).unwrap_or_default())
}
