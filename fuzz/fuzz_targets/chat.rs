//! The Chat Completions decoder in both its modes, through the assembler.

#![no_main]

use std::sync::LazyLock;

use headstart_fuzz::{CHAT, PATIENT_CHAT, as_events, check_wire, chunk_size, expand};

static PIECES: LazyLock<Vec<String>> =
    LazyLock::new(|| as_events(include_str!("../pieces/chat.txt")));

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let body = expand(data, &PIECES);
    check_wire(&*CHAT, &body, chunk_size(data));
    check_wire(&*PATIENT_CHAT, &body, chunk_size(data));
});
