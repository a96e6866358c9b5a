//! `read_file`.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, BufRead, Read as _, Seek, SeekFrom},
    num::{NonZeroU64, NonZeroUsize},
};

use headstart::{
    Effects,
    message::ToolSpec,
    tool::{Access, DynTool, ToolOutput},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Cancellation, Decoded, READ_FILE, Request, Target, media, named_encoding, reader, text::NotText,
};
use crate::output::{HeadTail, Lines, counted};

const HEAD_BYTES: usize = 60_000;
const TAIL_BYTES: usize = 2_000;
const LINE_BYTES: usize = 8_000;

/// The most that one call reads after its offset. The end of a larger file is found by seeking,
/// so its lines cannot be numbered.
const SCAN_BYTES: u64 = 16 << 20;

/// The tool `read_file {path, offset?, limit?, encoding?}`, which reads text, images and PDFs.
///
/// Text is returned with line numbers. It must be in UTF-8, or in UTF-16 with a byte-order mark,
/// unless the call names its `encoding`. A file of any size is read in bounded memory.
///
/// PNG, JPEG, GIF and WebP images are told by their content, not by their names.
///
/// # Encodings
///
/// No encoding is guessed. `encoding` takes any label of the WHATWG Encoding Standard, such as
/// `windows-1250`, `shift_jis` or `utf-16le`. If a file has a byte-order mark, or is valid UTF-8
/// beyond ASCII, a write or an edit refuses a legacy label and `grep` ignores it.
///
/// | the file has | without `encoding` | with `encoding` |
/// |---|---|---|
/// | a legacy encoding | an error names the first line that is not UTF-8 | is read, searched and edited exactly |
/// | a zero byte in its first 8 KiB, as binary files and unmarked UTF-16 have | an error says so | is read, searched and edited exactly |
/// | damaged bytes | an error names the line | is read with `�` and a note, and is not edited |
/// | UTF-32 | an error says so | is not supported |
///
/// # Limits
///
/// One call returns 60 kB of text, and 8 kB of one line. A result that is cut gives the offset to
/// continue from and the end of the file, whose lines have no numbers if over 16 MiB follow the
/// offset. The call fails for an image of over 3.75 MB or 8,000 pixels a side, and for a PDF of
/// over 10 MB.
pub fn read_file() -> DynTool {
    reader::<Read>(
        ToolSpec::of::<Read>(
            READ_FILE,
            "Read a text file, an image (PNG, JPEG, GIF or WebP) or a PDF. Reads in one reply run \
             at the same time, so ask for all the files you need at once.",
        )
        .with_limits(
            "About 60 KB of text a call, and 8 KB a line. Beyond that you get the start and the \
             end, and the offset to continue from. To list a folder use glob.",
        )
        .with_output_format(
            "Each line as its number, a tab and its text. Notes are in [brackets], with no number.",
        ),
    )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Read {
    /// The file: absolute, or relative to the working folder.
    pub(super) path: String,
    /// The first line to read, counted from 1.
    pub(super) offset: Option<u64>,
    /// The most lines to read.
    pub(super) limit: Option<NonZeroU64>,
    /// Only for a file that is not UTF-8: its encoding, such as windows-1252.
    pub(super) encoding: Option<String>,
}

impl Request for Read {
    fn path(&self) -> Cow<'_, str> {
        Cow::from(&self.path)
    }

    fn effects(&self, target: &Target) -> Effects {
        target.reads()
    }

    fn access(&self, target: &Target) -> Access {
        Access::new([target.reading().also_as_tool(READ_FILE)]).with_preview(target.name())
    }

    fn run(&self, target: &Target, cancellation: &Cancellation) -> io::Result<ToolOutput> {
        let (file, size) = target.open()?;
        let mut start = Vec::new();
        (&file).take(media::SIGNATURE).read_to_end(&mut start)?;
        let whole = start.as_slice().chain(&file);
        if let Some(kind) = media::Kind::of(&start) {
            return Ok(kind.load(whole)?.into());
        }
        let named = named_encoding(self.encoding.as_deref())?;
        let mut text = Decoded::new(whole, named, cancellation)?;
        if text.has_zeros() && (named.is_none() || text.malformed().is_some()) {
            return Err(NotText::ZeroBytes.into());
        }
        if text.fill_buf()?.is_empty() {
            return Ok("[The file is empty.]".into());
        }

        let is_huge = size > SCAN_BYTES;
        let (mut page, next) = self.page(&mut text, self.limit.is_none() && !is_huge)?;
        match next {
            Some(next) if self.limit.is_none() && is_huge => {
                let end = end_of(&file, size, &text)?;
                page += &format!(
                    "\n[The rest of the file's {size} bytes is left out, up to its end below. \
                     Continue with offset {next}.]\n{end}"
                );
                if end.contains(char::REPLACEMENT_CHARACTER) {
                    page += "\n[\u{FFFD} stands for bytes that do not fit the encoding.]";
                }
            }
            Some(next) => page += &format!("\n[More follows. Continue with offset {next}.]"),
            None => {}
        }
        match text.malformed() {
            Some(cause) if named.is_none() => return Err(cause.into()),
            // So a log with a few damaged bytes can be read as `utf-8`.
            Some(cause) => {
                page += &format!("\n[\u{FFFD} stands for bytes that do not fit: {cause}.]")
            }
            None => {}
        }
        Ok(page.into())
    }
}

impl Read {
    /// The numbered lines, and the number of the next if the file goes on. With `to_end`, a full
    /// page is followed by the file's last lines.
    fn page(&self, mut text: impl BufRead, to_end: bool) -> io::Result<(String, Option<u64>)> {
        let first = self.offset.unwrap_or(1).max(1);
        for passed in 1..first {
            text.skip_until(b'\n')?;
            if text.fill_buf()?.is_empty() {
                let count = counted(passed, "line");
                return Err(io::Error::other(format!("there is no line {first}: it has {count}.")));
            }
        }

        let end = self.limit.map_or(u64::MAX, |limit| first.saturating_add(limit.get()));
        // Decoding makes a byte three at most.
        let mut text = text.take(3 * SCAN_BYTES);
        let mut lines = Lines::new(HEAD_BYTES, TAIL_BYTES);
        let (mut number, mut after_head) = (first, first);
        let mut skipped = 0;
        while number < end
            && (to_end || !lines.is_head_full())
            && let Some(line) = next_line(&mut text)?
        {
            let is_in_head = !lines.is_head_full();
            after_head += u64::from(is_in_head);
            lines.push(numbered(number, &line));
            number += 1;
            // The line just pushed will be left out too, so `finish` marks the gap.
            if !is_in_head {
                let count = skip_towards_tail(&mut text)?;
                (number, skipped) = (number + count, skipped + count);
            }
        }
        let page = lines.finish(|left_out| {
            let count = counted(left_out + skipped, "line");
            format!("[{count} left out. Continue with offset {after_head}.]")
        });
        let goes_on = !text.into_inner().fill_buf()?.is_empty();
        Ok((page, goes_on.then_some(number)))
    }
}

/// Passes over the buffered lines that have more than a tail after them, and returns their number.
fn skip_towards_tail(text: &mut impl BufRead) -> io::Result<u64> {
    let chunk = text.fill_buf()?;
    let far = &chunk[..chunk.len().saturating_sub(2 * TAIL_BYTES)];
    let whole_lines = &far[..memchr::memrchr(b'\n', far).map_or(0, |end| end + 1)];
    let (bytes, count) = (whole_lines.len(), memchr::memchr_iter(b'\n', whole_lines).count());
    text.consume(bytes);
    Ok(count as u64)
}

/// A line as the model is shown it.
pub(super) fn numbered(number: u64, line: &str) -> String {
    format!("{number:>6}\t{line}")
}

/// The number and the text of a line that is [`numbered`].
pub(super) fn split_number(line: &str) -> Option<(NonZeroUsize, &str)> {
    let (number, text) = line.split_once('\t')?;
    Some((number.trim_start().parse().ok()?, text))
}

/// The next line without its line end, and without its middle if it is long.
fn next_line(text: &mut impl BufRead) -> io::Result<Option<String>> {
    if text.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut line = HeadTail::new(LINE_BYTES);
    loop {
        let chunk = text.fill_buf()?;
        let end = memchr::memchr(b'\n', chunk);
        line.push(&chunk[..end.unwrap_or(chunk.len())]);
        let used = end.map_or(chunk.len(), |end| end + 1);
        text.consume(used);
        if end.is_some() || used == 0 {
            return Ok(Some(line.finish()));
        }
    }
}

/// The last lines of a huge file.
fn end_of(mut file: &File, size: u64, text: &Decoded<'_, impl io::Read>) -> io::Result<String> {
    // An even offset is between two units of UTF-16.
    file.seek(SeekFrom::Start(size.saturating_sub(TAIL_BYTES as u64) / 2 * 2))?;
    let mut bytes = Vec::new();
    file.take(2 * TAIL_BYTES as u64).read_to_end(&mut bytes)?;
    let end = text.decode_part(&bytes);
    // The start may be inside a line, and even inside a character.
    let end = end.trim_end_matches('\n');
    Ok(end.split_once('\n').map_or_else(|| end.chars().skip(3).collect(), |(_, rest)| rest.into()))
}
