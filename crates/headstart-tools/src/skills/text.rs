//! Text files, as editors save them.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use crate::files::{LineEnds, decode};

const MAX_KIB: u64 = 256;

/// Reads a small file of text, decoded as `read_file` decodes it. It blocks.
pub(super) fn read(path: &Path) -> io::Result<String> {
    // Opening a FIFO would wait for a writer.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    if File::open(path)?.take((MAX_KIB << 10) + 1).read_to_end(&mut bytes)? as u64 > MAX_KIB << 10 {
        return Err(io::Error::other(format!("it is larger than {MAX_KIB} KiB")));
    }
    let (text, _) = decode(&bytes, None)
        .map_err(|cause| io::Error::other(format!("{cause}; save it as UTF-8")))?;
    Ok(LineEnds::take_from(text).0)
}

/// The words of `text` with one space between them, and no control characters.
pub(super) fn on_one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}
