//! The scanner closes a value where serde_json does, and a call starts only on a valid object.

#![no_main]

use headstart::model::{CallStart, ModelEvent, fuzzing};
use headstart_fuzz::{chunk_size, expand, pieces};
use serde_json::{Deserializer, Value, value::RawValue};

const PIECES: &[&str] =
    &["{", "}", "[", "]", "\"", "\\", ",", ":", " ", "\n", "1", "é", "{\"a\":", "\"b\"", "\\ud83e"];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let bytes = expand(data, PIECES);
    let text = &*String::from_utf8_lossy(&bytes);
    let pieces = pieces(text, chunk_size(data));
    let close = fuzzing::close([text]).ok();
    assert_eq!(close, fuzzing::close(pieces.iter().copied()).ok());
    let Some(close) = close else { return };

    let mut values = Deserializer::from_str(text).into_iter::<&RawValue>();
    let first = values.next().and_then(Result::ok).map(RawValue::get);
    if first.is_some_and(|first| first.starts_with(['{', '['])) {
        assert_eq!(close, Some(values.byte_offset()));
    }

    let input = pieces.iter().map(|&piece| ModelEvent::CallInput(0, piece.into()));
    let start = ModelEvent::CallStart(0, CallStart::new("id", "tool"));
    match &fuzzing::started([start].into_iter().chain(input))[..] {
        [] => assert!(!serde_json::from_str(text).is_ok_and(|all: Value| all.is_object())),
        [(_, call)] => {
            let written = text[..close.unwrap()].trim_start();
            assert_eq!(call.input.as_str(), written.replace(['\n', '\r'], " "));
            assert!(written.starts_with('{') && serde_json::from_str::<&RawValue>(written).is_ok());
        }
        calls => panic!("one call started as {calls:?}"),
    }
});
