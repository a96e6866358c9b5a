//! Text files, as editors save them.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

const MAX_KIB: u64 = 256;

/// Reads a small file of UTF-8 or UTF-16, and makes every line end in `\n`. It blocks.
pub(super) fn read(path: &Path) -> io::Result<String> {
    // Opening a FIFO would wait for a writer.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    if File::open(path)?.take((MAX_KIB << 10) + 1).read_to_end(&mut bytes)? as u64 > MAX_KIB << 10 {
        return Err(io::Error::other(format!("it is larger than {MAX_KIB} KiB")));
    }
    decode(&bytes).map_err(io::Error::other)
}

fn decode(bytes: &[u8]) -> Result<String, String> {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or(match bytes {
        [1..0x80, 0, 1..0x80, 0, ..] => (UTF_16LE, 0),
        [0, 1..0x80, 0, 1..0x80, ..] => (UTF_16BE, 0),
        _ => (UTF_8, 0),
    });
    let (text, is_malformed) = encoding.decode_without_bom_handling(&bytes[mark..]);
    if text.contains('\0') {
        return Err("it is not text in UTF-8 or UTF-16".into());
    }
    let text = text.trim_start_matches('\u{FEFF}');
    let text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n");
    if is_malformed {
        let line = 1 + text.lines().take_while(|line| !line.contains('\u{FFFD}')).count();
        return Err(format!(
            "line {line} is not valid {}: save the file as UTF-8",
            encoding.name()
        ));
    }
    Ok(text)
}

/// The words of `text` with one space between them, and nothing that a terminal would obey.
pub(super) fn on_one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}
