//! The guard reads the events that a plain reading of the standard does, at any chunking.

#![no_main]

use headstart::model::fuzzing::events;
use headstart_fuzz::{chunk_size, expand};

const PIECES: &[&str] = &["data", "event", "id", ":", " ", "\n", "\r", "\u{feff}", "é", "\0", LONG];
/// A few of these make the guard feed an event in runs.
const LONG: &str =
    "data: 東京東京東京東京東京東京東京東京東京東京東京東京東京東京東京東京東京東京東京東京\n";

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let body = expand(data, PIECES);
    let whole = events(&body, usize::MAX).ok();
    assert_eq!(whole, events(&body, chunk_size(data)).ok());
    // The guard also strips a byte order mark from events after the first.
    if let Ok(text) = str::from_utf8(&body)
        && let text = text.strip_prefix('\u{feff}').unwrap_or(text)
        && !text.contains('\u{feff}')
    {
        assert_eq!(whole, Some(plainly(text)));
    }
});

fn plainly(text: &str) -> Vec<(String, String)> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n") + "\n";
    let (mut events, mut name, mut data) = (Vec::new(), "", Vec::new());
    for line in text.split('\n') {
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        if line.is_empty() {
            let named = if name.is_empty() { "message" } else { name };
            events.extend((!data.is_empty()).then(|| (named.to_owned(), data.join("\n"))));
            (name, data) = ("", Vec::new());
        } else if field == "event" {
            name = value;
        } else if field == "data" {
            data.push(value);
        }
    }
    events
}
