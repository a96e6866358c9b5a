//! Bytes as text: in UTF-8, in what a byte-order mark says, or in the encoding that a call names.
//!
//! No encoding is guessed, because a wrong guess puts wrong letters into a file.

use std::{
    fmt,
    io::{self, BufRead, Read},
};

use encoding_rs::{Decoder, Encoding, UTF_8};

use super::{
    Cancellation,
    line_ends::{count_lines, with_lf},
};

/// How much is read at once.
const CHUNK: usize = 64 * 1024;

/// A zero this early in the text marks a binary file.
const BINARY_PROBE: usize = 8 * 1024;

/// The encoding that a call's `encoding` input names, if it names one.
pub(crate) fn named_encoding(label: Option<&str>) -> io::Result<Option<&'static Encoding>> {
    let Some(label) = label.filter(|label| !label.is_empty()) else { return Ok(None) };
    match Encoding::for_label_no_replacement(label.as_bytes()) {
        Some(encoding) => Ok(Some(encoding)),
        None => Err(io::Error::other(format!(
            "the encoding {label:?} is not known. Give a name of the web's Encoding Standard, such \
             as windows-1252, shift_jis or utf-16le, or convert the file with iconv."
        ))),
    }
}

/// Whether an encoding is neither UTF-8 nor UTF-16.
pub(crate) fn is_legacy(encoding: &'static Encoding) -> bool {
    encoding.output_encoding() != UTF_8
}

/// Whether a file is plainly in no legacy encoding: it is valid UTF-8 or marked UTF-16, and goes
/// beyond ASCII.
pub(crate) fn is_unicode(source: impl Read, cancellation: &Cancellation) -> io::Result<bool> {
    let mut decoded = Decoded::new(source, None, cancellation)?;
    let mut is_ascii = true;
    while decoded.malformed.is_none() {
        is_ascii &= decoded.text.is_ascii();
        if decoded.source_ended {
            return Ok(!is_ascii);
        }
        decoded.decode_next_chunk()?;
    }
    Ok(false)
}

/// Refuses to change a file in a legacy encoding that its bytes contradict.
pub(super) fn check_named(bytes: &[u8], named: Option<&'static Encoding>) -> io::Result<()> {
    let Some(named) = named.filter(|named| is_legacy(named)) else { return Ok(()) };
    let actual = match Encoding::for_bom(bytes) {
        Some((marked, _)) => format!("has the byte-order mark of {}", marked.name()),
        None if !bytes.is_ascii() && str::from_utf8(bytes).is_ok() => {
            "is valid UTF-8 with characters beyond ASCII".to_owned()
        }
        None => return Ok(()),
    };
    let named = named.name();
    Err(io::Error::other(format!("it {actual}, so it is not {named}. Leave out `encoding`.")))
}

/// Why bytes are not text.
#[derive(Clone, Copy, Debug)]
pub(crate) enum NotText {
    ZeroBytes,
    Malformed { line: usize, encoding: &'static Encoding },
}

impl NotText {
    /// `text` has U+FFFD for the bytes that did not fit, and follows `lines_before` lines.
    fn malformed(text: &str, lines_before: usize, encoding: &'static Encoding) -> Self {
        let at = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
        Self::Malformed { line: 1 + lines_before + count_lines(&text[..at]), encoding }
    }
}

impl fmt::Display for NotText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ZeroBytes => f.write_str(
                "it has zero bytes, as binary files, UTF-32 and UTF-16 with no byte-order mark do",
            ),
            Self::Malformed { line, encoding } => {
                write!(f, "line {line} is not {}", encoding.name())
            }
        }
    }
}

/// The error of a tool that has an `encoding` input.
impl From<NotText> for io::Error {
    fn from(cause: NotText) -> Self {
        let examples = match cause {
            NotText::ZeroBytes => "utf-16le, or utf-8 for text with stray zeros",
            NotText::Malformed { .. } => "windows-1252 or shift_jis",
        };
        let message =
            format!("{cause}. If it is text, name its encoding in `encoding`, such as {examples}.");
        Self::new(io::ErrorKind::InvalidData, message)
    }
}

/// The text of a whole file with its own line ends, and the encoding that it was read in.
pub(crate) fn decode(
    bytes: &[u8],
    named: Option<&'static Encoding>,
) -> Result<(String, &'static Encoding), NotText> {
    let (text, encoding, is_malformed) = named.unwrap_or(UTF_8).decode(bytes);
    if named.is_none() && starts_with_zeros(&text) {
        return Err(NotText::ZeroBytes);
    }
    if is_malformed {
        return Err(NotText::malformed(&text, 0, encoding));
    }
    Ok((text.into_owned(), encoding))
}

fn starts_with_zeros(text: &str) -> bool {
    memchr::memchr(0, &text.as_bytes()[..text.len().min(BINARY_PROBE)]).is_some()
}

/// A file of any size, as a stream of UTF-8 with `\n` for each line end. Bytes that do not fit the
/// encoding become U+FFFD, and [`malformed`](Self::malformed) tells of them.
pub(crate) struct Decoded<'a, R> {
    source: R,
    cancellation: &'a Cancellation,
    source_ended: bool,
    decoder: Decoder,
    has_zeros: bool,
    malformed: Option<NotText>,
    /// Whether a lone CR ends a line, as it does in a file with no LF. The first chunk decides.
    lone_cr: Option<bool>,
    /// Whether a CR was held back from the last chunk, since an LF may follow it.
    holds_cr: bool,
    lines_before: usize,
    text: String,
    consumed: usize,
}

impl<'a, R: Read> Decoded<'a, R> {
    /// Reads the start of a file. Reading on fails once the call is cancelled.
    pub(crate) fn new(
        source: R,
        named: Option<&'static Encoding>,
        cancellation: &'a Cancellation,
    ) -> io::Result<Self> {
        let mut decoded = Self {
            source,
            cancellation,
            source_ended: false,
            decoder: named.unwrap_or(UTF_8).new_decoder(),
            has_zeros: false,
            malformed: None,
            lone_cr: None,
            holds_cr: false,
            lines_before: 0,
            text: String::new(),
            consumed: 0,
        };
        decoded.decode_next_chunk()?;
        decoded.has_zeros = starts_with_zeros(&decoded.text);
        Ok(decoded)
    }

    /// Whether the start of the text has zeros, as that of a binary file does.
    pub(crate) fn has_zeros(&self) -> bool {
        self.has_zeros
    }

    /// The first bytes so far that did not fit the encoding.
    pub(crate) fn malformed(&self) -> Option<NotText> {
        self.malformed
    }

    /// The text of bytes from the middle of the same file.
    pub(super) fn decode_part(&self, bytes: &[u8]) -> String {
        let (text, _) = self.decoder.encoding().decode_without_bom_handling(bytes);
        with_lf(text.into_owned(), self.lone_cr == Some(true))
    }

    fn decode_next_chunk(&mut self) -> io::Result<()> {
        self.cancellation.check()?;
        let mut bytes = Vec::with_capacity(CHUNK);
        self.source_ended =
            self.source.by_ref().take(CHUNK as u64).read_to_end(&mut bytes)? < CHUNK;

        let mut text = String::from(if self.holds_cr { "\r" } else { "" });
        text.reserve(self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        let (_, _, is_malformed) =
            self.decoder.decode_to_string(&bytes, &mut text, self.source_ended);
        self.holds_cr = !self.source_ended && text.ends_with('\r');
        if self.holds_cr {
            text.pop();
        }

        let lone_cr = *self.lone_cr.get_or_insert_with(|| !text.contains('\n'));
        self.lines_before += count_lines(&self.text);
        self.text = with_lf(text, lone_cr);
        self.consumed = 0;
        if is_malformed && self.malformed.is_none() {
            let encoding = self.decoder.encoding();
            self.malformed = Some(NotText::malformed(&self.text, self.lines_before, encoding));
        }
        Ok(())
    }
}

impl<R: Read> BufRead for Decoded<'_, R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.consumed == self.text.len() && !self.source_ended {
            self.decode_next_chunk()?;
        }
        Ok(&self.text.as_bytes()[self.consumed..])
    }

    fn consume(&mut self, amount: usize) {
        self.consumed += amount;
    }
}

impl<R: Read> Read for Decoded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.fill_buf()?.read(buffer)?;
        self.consume(read);
        Ok(read)
    }
}
