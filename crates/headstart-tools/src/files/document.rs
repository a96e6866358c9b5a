//! A text file in memory, and changes to its text that leave every other byte alone.

use std::{
    collections::{HashMap, VecDeque},
    io::{self, Read},
    ops::Range,
};

use super::{Target, encoding::Format};

/// The largest file that is edited, and the most that an edit adds.
const MAX_MIB: usize = 16;
const MAX_SIZE: usize = MAX_MIB << 20;

pub(super) struct Document {
    bytes: Vec<u8>,
    format: Format,
    text: String,
}

impl Document {
    pub(super) fn load(target: &Target) -> io::Result<Self> {
        let (file, size) = target.open()?;
        let mut bytes = Vec::new();
        if size > MAX_SIZE as u64
            || file.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes)? > MAX_SIZE
        {
            return Err(io::Error::other(format!("a file over {MAX_MIB} MiB cannot be edited.")));
        }
        let format = Format::sniff(&bytes);
        let format = format.ok_or_else(|| io::Error::other("this is a binary file, not text."))?;
        Ok(Self::new(bytes, format))
    }

    fn new(bytes: Vec<u8>, format: Format) -> Self {
        let mut text = String::with_capacity(bytes.len());
        format.decode(&bytes[format.bom..], true, &mut text);
        Self { bytes, format, text }
    }

    /// The text, with `\n` for each line end.
    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The document with `new` in the place of each of `places`, which are ranges of the text in
    /// rising order.
    pub(super) fn replaced(
        &self,
        places: impl IntoIterator<Item = Range<usize>>,
        new: &str,
    ) -> io::Result<Self> {
        let mut bytes = self.bytes[..self.format.bom].to_vec();
        let mut cursor = self.cursor();
        let mut line_ends = LineEnds { cursor: self.cursor(), latest: None };
        for place in places {
            let (place, new) = self.narrowed(place, new);
            bytes.extend(cursor.advance_to(place.start));

            let mut old = OldLines::read(&self.text[place.clone()], &mut cursor);
            for (row, line) in new.split_inclusive('\n').enumerate() {
                let line_end = line_ends.next_from(old.rows.get(row).map_or(place.end, |it| it.at));
                match (old.spelling_of(line, row), line.strip_suffix('\n').zip(line_end)) {
                    (Some(spelling), _) => bytes.extend(spelling),
                    (None, Some((content, line_end))) => {
                        self.format.encoding.encode(content, &mut bytes)?;
                        bytes.extend(line_end);
                    }
                    (None, None) => self.format.encoding.encode(line, &mut bytes)?,
                }
            }
            if bytes.len() > self.bytes.len() + MAX_SIZE {
                return Err(io::Error::other(format!("the edit would add over {MAX_MIB} MiB.")));
            }
        }
        bytes.extend(cursor.rest);
        Ok(Self::new(bytes, self.format))
    }

    /// A replacement without what the old and the new text share at each end.
    fn narrowed<'a>(&self, place: Range<usize>, new: &'a str) -> (Range<usize>, &'a str) {
        fn shared(pairs: impl Iterator<Item = (char, char)>) -> usize {
            pairs.take_while(|(old, new)| old == new).map(|(c, _)| c.len_utf8()).sum()
        }
        let old = &self.text[place.clone()];
        let front = shared(old.chars().zip(new.chars()));
        let back = shared(old[front..].chars().rev().zip(new[front..].chars().rev()));
        (place.start + front..place.end - back, &new[front..new.len() - back])
    }

    fn cursor(&self) -> Cursor<'_> {
        Cursor { format: self.format, at: 0, rest: &self.bytes[self.format.bom..] }
    }
}

/// A place in the text, and the bytes from there on. It only moves forward.
struct Cursor<'a> {
    format: Format,
    at: usize,
    rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    fn step(&mut self) -> Option<(char, &'a [u8])> {
        let (c, spelling) = self.format.chars(self.rest).next()?;
        self.at += c.len_utf8();
        self.rest = &self.rest[spelling.len()..];
        Some((c, spelling))
    }

    /// Moves to an offset in the text, and returns the bytes passed.
    fn advance_to(&mut self, offset: usize) -> &'a [u8] {
        let from = self.rest;
        while self.at < offset && self.step().is_some() {}
        &from[..from.len() - self.rest.len()]
    }
}

/// The lines that an edit replaces. One that it only repeats keeps its bytes, line end and all.
#[derive(Default)]
struct OldLines<'a> {
    rows: Vec<OldLine<'a>>,
    by_text: HashMap<&'a str, VecDeque<&'a [u8]>>,
}

struct OldLine<'a> {
    at: usize,
    text: &'a str,
    spelling: &'a [u8],
}

impl<'a> OldLines<'a> {
    /// Moves the cursor over `text`, which begins there.
    fn read(text: &'a str, cursor: &mut Cursor<'a>) -> Self {
        let mut lines = Self::default();
        for text in text.split_inclusive('\n') {
            let at = cursor.at;
            let spelling = cursor.advance_to(at + text.len());
            lines.rows.push(OldLine { at, text, spelling });
            lines.by_text.entry(text).or_default().push_back(spelling);
        }
        lines
    }

    /// The bytes of an equal line: the one in the same row, or else the next that is left.
    fn spelling_of(&mut self, text: &str, row: usize) -> Option<&'a [u8]> {
        let next = self.by_text.get_mut(text).and_then(VecDeque::pop_front);
        self.rows.get(row).filter(|old| old.text == text).map(|old| old.spelling).or(next)
    }
}

/// Finds the line end that is in use around each of a rising series of offsets.
struct LineEnds<'a> {
    cursor: Cursor<'a>,
    latest: Option<&'a [u8]>,
}

impl<'a> LineEnds<'a> {
    /// The bytes of the first line end from `offset` on, or else of the file's last.
    fn next_from(&mut self, offset: usize) -> Option<&'a [u8]> {
        while self.cursor.at <= offset && !self.cursor.rest.is_empty() {
            let found = std::iter::from_fn(|| self.cursor.step()).find(|(c, _)| *c == '\n');
            self.latest = found.map(|(_, spelling)| spelling).or(self.latest);
        }
        self.latest
    }
}
