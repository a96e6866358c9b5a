//! Corrects or drops a server's malformed messages before rmcp reads them.
//!
//! rmcp drops an answer that it cannot parse, so the call would wait out its whole timeout. It also
//! replies to a log line in JSON, which the server may log in turn, for ever.

use std::{collections::HashMap, io::Cursor};

use futures_util::stream;
use rmcp::{
    ErrorData,
    model::{RequestId, ServerJsonRpcMessage},
    transport::async_rw::DEFAULT_MAX_LINE_LENGTH,
};
use serde_json::value::RawValue;
use tokio::io::{self, AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio_util::io::StreamReader;

use super::{exact, listing};

/// A program's output, with each line [sanitized](message) or left out.
pub(super) fn lines(output: impl AsyncRead + Send + Unpin) -> impl AsyncRead + Send + Unpin {
    let lines = stream::try_unfold(
        (BufReader::new(output), false),
        |(mut output, is_continuation)| async move {
            let mut line = Vec::new();
            (&mut output)
                .take(DEFAULT_MAX_LINE_LENGTH as u64 + 1)
                .read_until(b'\n', &mut line)
                .await?;
            let Some(&last) = line.last() else { return io::Result::Ok(None) };
            // A line that is too long passes in pieces, and rmcp fails the call that it answers.
            let is_cut = last != b'\n';
            if !is_cut && !is_continuation {
                let sanitized = message(String::from_utf8_lossy(&line).into_owned());
                line = sanitized.map(|text| text + "\n").unwrap_or_default().into_bytes();
            }
            Ok(Some((Cursor::new(line), (output, is_cut))))
        },
    );
    StreamReader::new(Box::pin(lines))
}

/// The message in `text`, if there is one. An answer that cannot be read becomes an error.
pub(super) fn message(mut text: String) -> Option<String> {
    replace_lone_surrogates(&mut text);
    let text = text.trim_start_matches('\u{feff}').trim();
    let page = listing::quote(text);
    let Err(error) = serde_json::from_str::<ServerJsonRpcMessage>(page.as_deref().unwrap_or(text))
    else {
        return page.or_else(|| Some(exact::quote_structured_content(text)));
    };
    let fields: HashMap<String, &RawValue> = serde_json::from_str(text).unwrap_or_default();
    let id = fields.get("id").and_then(|id| serde_json::from_str::<RequestId>(id.get()).ok());
    if id.is_none() || !fields.contains_key("jsonrpc") || fields.contains_key("method") {
        tracing::debug!(?text, "not a message");
        return None;
    }
    let why = fields.get("error").map_or_else(|| error.to_string(), |error| error.to_string());
    let error = ErrorData::internal_error(format!("its answer is malformed: {why}"), None);
    serde_json::to_string(&ServerJsonRpcMessage::error(error, id)).ok()
}

/// JavaScript writes half of a surrogate pair when a text is cut in the middle of an emoji.
fn replace_lone_surrogates(json: &mut String) {
    let unit_at = |json: &str, at: usize| {
        u16::from_str_radix(json.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok()
    };
    let mut from = 0;
    while let Some(at) = json.get(from..).and_then(|rest| rest.find('\\')).map(|n| from + n) {
        from = match (unit_at(json, at), unit_at(json, at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => at + 12,
            (Some(0xd800..0xe000), _) => {
                json.replace_range(at..at + 6, "\\ufffd");
                at + 6
            }
            _ => json.ceil_char_boundary(at + 2),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::replace_lone_surrogates;

    #[test]
    fn only_a_lone_surrogate_is_replaced() {
        for (json, expected) in [
            (r"\ud83e", r"\ufffd"),
            (r"\uDD80\ud83e\ud83e\udd80", r"\ufffd\ufffd\ud83e\udd80"),
            (r"\\ud83e \u00e9 \é \u12", r"\\ud83e \u00e9 \é \u12"),
            (r"\\\ud83e\", r"\\\ufffd\"),
        ] {
            let mut json = json.to_owned();
            replace_lone_surrogates(&mut json);
            assert_eq!(json, expected);
        }
    }
}
