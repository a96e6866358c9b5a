//! How a file spells its text. The model always sees UTF-8, with `\n` for each line end.

use std::{
    io::{self, BufRead, Read},
    sync::LazyLock,
};

use memchr::memchr;

use crate::output::without_cut_end;

/// How much is read at once. The first chunk decides a stream's format.
const CHUNK: u64 = 64 * 1024;

/// Zero bytes this early mark a binary file.
const BINARY_PROBE: usize = 8 * 1024;

/// The most bytes that one step of decoding looks at: a CRLF in UTF-32.
const LOOKAHEAD: usize = 8;

/// The characters of the bytes from 0x80 up. Each has its own, so decoding loses nothing.
static WINDOWS_1252: LazyLock<Vec<char>> = LazyLock::new(|| {
    let bytes: Vec<u8> = (0x80..=0xFF).collect();
    encoding_rs::WINDOWS_1252.decode_without_bom_handling(&bytes).0.chars().collect()
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    /// A stray byte in it is read as Windows-1252.
    Utf8,
    /// It has every printable character of Latin-1 at the same place.
    Windows1252,
    Utf16(Endian),
    Utf32(Endian),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Endian {
    Little,
    Big,
}

impl Endian {
    fn read(self, unit: &[u8]) -> u32 {
        let shift_in = |value, byte: &u8| value << 8 | u32::from(*byte);
        match self {
            Self::Big => unit.iter().fold(0, shift_in),
            Self::Little => unit.iter().rev().fold(0, shift_in),
        }
    }

    fn write(self, value: u32, width: usize, bytes: &mut Vec<u8>) {
        match self {
            Self::Big => bytes.extend(&value.to_be_bytes()[4 - width..]),
            Self::Little => bytes.extend(&value.to_le_bytes()[..width]),
        }
    }
}

impl Encoding {
    /// The first character of `bytes` and its length. A broken unit is U+FFFD.
    fn first(self, bytes: &[u8]) -> Option<(char, usize)> {
        let byte = *bytes.first()?;
        let single = || (WINDOWS_1252[usize::from(byte - 0x80)], 1);
        let broken = |length| (char::REPLACEMENT_CHARACTER, bytes.len().min(length));
        Some(match self {
            Self::Utf8 | Self::Windows1252 if byte.is_ascii() => (byte.into(), 1),
            Self::Windows1252 => single(),
            Self::Utf8 => {
                let chunk = bytes[..bytes.len().min(4)].utf8_chunks().next()?;
                chunk.valid().chars().next().map_or_else(single, |c| (c, c.len_utf8()))
            }
            Self::Utf16(endian) => {
                let units = bytes.chunks_exact(2).map(|unit| endian.read(unit) as u16);
                let found = char::decode_utf16(units).next().and_then(Result::ok);
                found.map_or(broken(2), |c| (c, c.len_utf16() * 2))
            }
            Self::Utf32(endian) => {
                let found = bytes.get(..4).and_then(|unit| char::from_u32(endian.read(unit)));
                found.map_or(broken(4), |c| (c, 4))
            }
        })
    }

    /// Appends the bytes of `text`.
    pub(super) fn encode(self, text: &str, bytes: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::Utf8 => bytes.extend(text.as_bytes()),
            Self::Utf16(endian) => {
                text.encode_utf16().for_each(|unit| endian.write(unit.into(), 2, bytes));
            }
            Self::Utf32(endian) => text.chars().for_each(|c| endian.write(c.into(), 4, bytes)),
            Self::Windows1252 => {
                for c in text.chars() {
                    bytes.push(windows_1252(c).ok_or_else(|| {
                        io::Error::other(format!(
                            "the file is in Windows-1252, which has no {c:?}. Leave it out, or \
                             write the whole file anew, which makes it UTF-8."
                        ))
                    })?);
                }
            }
        }
        Ok(())
    }

    /// Whichever of the two byte encodings explains more of `bytes`.
    fn of_bytes(bytes: &[u8]) -> Self {
        if str::from_utf8(bytes).is_ok() {
            return Self::Utf8;
        }
        let (mut sequences, mut strays) = (0, 0);
        for chunk in bytes.utf8_chunks() {
            sequences += chunk.valid().chars().filter(|c| !c.is_ascii()).count();
            strays += chunk.invalid().len();
        }
        if strays > sequences { Self::Windows1252 } else { Self::Utf8 }
    }

    /// Whether `bytes`, which have no byte order mark, read as lines of text.
    fn makes_sense_of(self, bytes: &[u8]) -> bool {
        let format = Format { encoding: self, bom: 0, lone_cr: false };
        let text: Vec<char> = format.chars(bytes).map(|(c, _)| c).collect();
        let is_odd = |c: &char| c.is_control() && !c.is_whitespace() || *c == '\u{FFFD}';
        let ascii = text.iter().filter(|c| c.is_ascii()).count();
        // The last character may have been cut.
        !text.iter().rev().skip(1).any(is_odd)
            && ascii * if text.contains(&'\n') { 20 } else { 2 } > text.len()
    }
}

/// Whether `bytes` are lines of text with the odd zero byte, as some exports leave after a field.
fn has_only_stray_zeros(bytes: &[u8]) -> bool {
    let count = |wanted| memchr::memchr_iter(wanted, bytes).count();
    let is_odd = |byte: &u8| *byte != 0 && byte.is_ascii_control() && !byte.is_ascii_whitespace();
    count(0) * 32 <= bytes.len()
        && count(b'\n') > 1
        && str::from_utf8(without_cut_end(bytes)).is_ok()
        && !bytes.iter().any(is_odd)
}

fn windows_1252(c: char) -> Option<u8> {
    let high = || (0x80..=0xFF).zip(WINDOWS_1252.iter()).find(|(_, known)| **known == c);
    if c.is_ascii() { u8::try_from(c).ok() } else { high().map(|(byte, _)| byte) }
}

/// A text file's conventions.
#[derive(Clone, Copy, Debug)]
pub(super) struct Format {
    pub(super) encoding: Encoding,
    /// The length of its byte order mark.
    pub(super) bom: usize,
    /// Whether a lone CR ends a line, as it does in a file with no LF.
    lone_cr: bool,
}

impl Format {
    /// The format of a file that begins with `bytes`, or `None` if it is binary.
    pub(super) fn sniff(bytes: &[u8]) -> Option<Self> {
        use Encoding::{Utf8, Utf16, Utf32};
        use Endian::{Big, Little};

        let probe = &bytes[..bytes.len().min(BINARY_PROBE)];
        let (encoding, bom) = match bytes {
            [0xFF, 0xFE, 0, 0, ..] => (Utf32(Little), 4),
            [0, 0, 0xFE, 0xFF, ..] => (Utf32(Big), 4),
            [0xFF, 0xFE, ..] => (Utf16(Little), 2),
            [0xFE, 0xFF, ..] => (Utf16(Big), 2),
            [0xEF, 0xBB, 0xBF, ..] => (Utf8, 3),
            _ if memchr(0, probe).is_none() || has_only_stray_zeros(probe) => {
                (Encoding::of_bytes(bytes), 0)
            }
            _ if probe.len() < 4 || probe.len() % 2 == 1 => return None,
            _ => ([Utf16(Little), Utf16(Big)].into_iter().find(|it| it.makes_sense_of(probe))?, 0),
        };
        let format = Self { encoding, bom, lone_cr: false };
        let lone_cr = match encoding {
            Utf16(_) | Utf32(_) => !format.chars(&bytes[bom..]).any(|(c, _)| c == '\n'),
            _ => memchr(b'\n', bytes).is_none(),
        };
        Some(Self { lone_cr, ..format })
    }

    /// Each character with the bytes that spell it. Any line end is one `\n`.
    pub(super) fn chars(self, mut bytes: &[u8]) -> impl Iterator<Item = (char, &[u8])> {
        std::iter::from_fn(move || {
            let (c, length) = match self.encoding.first(bytes)? {
                ('\r', cr) => match self.encoding.first(&bytes[cr..]) {
                    Some(('\n', lf)) => ('\n', cr + lf),
                    _ => (if self.lone_cr { '\n' } else { '\r' }, cr),
                },
                other => other,
            };
            Some((c, bytes.split_off(..length)?))
        })
    }

    /// Appends the text of `bytes` and returns how many it used. Unless they are the `last`, it
    /// leaves those that the next could give another meaning.
    pub(super) fn decode(self, bytes: &[u8], last: bool, text: &mut String) -> usize {
        let end = if last { bytes.len() } else { bytes.len().saturating_sub(LOOKAHEAD) };
        let mut used = 0;
        if self.encoding == Encoding::Utf8 {
            // Most files need no change, so copy up to the first byte that does.
            let plain = &bytes[..memchr(b'\r', bytes).unwrap_or(bytes.len())];
            let valid = str::from_utf8(plain)
                .unwrap_or_else(|_| plain.utf8_chunks().next().map_or("", |chunk| chunk.valid()));
            text.push_str(valid);
            used = valid.len();
        }
        let mut chars = self.chars(&bytes[used..]);
        while used < end
            && let Some((c, spelling)) = chars.next()
        {
            text.push(c);
            used += spelling.len();
        }
        used
    }
}

/// A text file of any size, as a stream of UTF-8 with `\n` for each line end.
pub(crate) struct Decoded<R> {
    source: R,
    format: Format,
    undecoded: Vec<u8>,
    source_ended: bool,
    text: String,
    consumed: usize,
}

impl<R: Read> Decoded<R> {
    /// Starts on a file, unless it is binary.
    pub(crate) fn new(mut source: R) -> io::Result<Option<Self>> {
        let mut start = Vec::with_capacity(CHUNK as usize);
        let source_ended = (source.by_ref().take(CHUNK).read_to_end(&mut start)? as u64) < CHUNK;
        // A cut character would count against UTF-8.
        let sample = if source_ended { &start[..] } else { without_cut_end(&start) };
        let Some(format) = Format::sniff(sample) else { return Ok(None) };
        start.drain(..format.bom);
        Ok(Some(Self { undecoded: start, source_ended, ..Self::within(format, source) }))
    }

    /// Starts in the middle of a file.
    pub(super) fn within(format: Format, source: R) -> Self {
        let (undecoded, text) = Default::default();
        Self { source, format, undecoded, source_ended: false, text, consumed: 0 }
    }

    pub(super) fn format(&self) -> Format {
        self.format
    }
}

impl<R: Read> BufRead for Decoded<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.consumed == self.text.len() && !(self.source_ended && self.undecoded.is_empty())
        {
            if !self.source_ended {
                let read = self.source.by_ref().take(CHUNK).read_to_end(&mut self.undecoded)?;
                self.source_ended = (read as u64) < CHUNK;
            }
            self.text.clear();
            self.consumed = 0;
            let used = self.format.decode(&self.undecoded, self.source_ended, &mut self.text);
            self.undecoded.drain(..used);
        }
        Ok(&self.text.as_bytes()[self.consumed..])
    }

    fn consume(&mut self, amount: usize) {
        self.consumed += amount;
    }
}

impl<R: Read> Read for Decoded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.fill_buf()?.read(buffer)?;
        self.consume(read);
        Ok(read)
    }
}
