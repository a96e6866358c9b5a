//! Turns what a user has piped or saved into text: UTF-8, or what a byte-order mark says.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

pub(crate) const MAX_PROMPT_BYTES: u64 = 16 << 20;

/// All of `source`, which may have up to `limit` bytes.
pub(crate) fn read(source: impl Read, limit: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    decoder(source).take(limit + 1).read_to_end(&mut bytes)?;
    checked(bytes, limit)
}

/// Drops a byte-order mark and decodes what follows one. Other bytes pass, for [`checked`].
pub(crate) fn decoder(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

pub(crate) fn checked(bytes: Vec<u8>, limit: u64) -> io::Result<String> {
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!("it is longer than {} KiB", limit >> 10)));
    }
    let cause = match String::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => return Ok(text),
        Ok(_) => "it has NUL bytes, as binary data and UTF-16 without a byte-order mark do",
        Err(_) => "it is neither UTF-8 nor UTF-16 with a byte-order mark",
    };
    Err(io::Error::other(format!("{cause}; convert it to UTF-8, as with iconv")))
}
