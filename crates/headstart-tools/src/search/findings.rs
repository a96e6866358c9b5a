//! What a search has found, and what it could not search.
//!
//! Threads find things in any order, and memory is bounded. The text depends on neither.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use crate::output::counted;

/// How much is shown of the first lines and of the last, in the order of their paths.
const HEAD_BYTES: usize = 24_000;
const TAIL_BYTES: usize = 4_000;

/// How much gathers before the lines in the middle are dropped.
const BATCH_BYTES: usize = 256 << 10;

/// How many paths a note names.
const EXAMPLES: usize = 3;

#[derive(Default)]
pub(super) struct Findings {
    lines: Vec<Line>,
    bytes: usize,
    left_out: u64,
    /// For each kind of gap, how many there were, and the first by name.
    gaps: BTreeMap<Gap, (u64, BTreeSet<String>)>,
}

struct Line {
    /// Its path with zeros for slashes, so that a folder's files sort right after the folder.
    key: Vec<u8>,
    text: String,
}

/// Why a path was not searched in full.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Gap {
    Unreadable,
    Malformed,
    Binary,
    Special,
}

impl Findings {
    /// Adds a line about `path`. The lines about one path keep their order.
    pub(super) fn add(&mut self, path: &Path, text: String) {
        let path = path.as_os_str().as_encoded_bytes();
        let key = path.iter().map(|&byte| if byte == b'/' { 0 } else { byte }).collect();
        self.bytes += text.len();
        self.lines.push(Line { key, text });
        if self.bytes >= BATCH_BYTES {
            self.drop_middle();
        }
    }

    /// Notes a path that was not searched in full.
    pub(super) fn note(&mut self, gap: Gap, example: String) {
        self.note_many(gap, 1, [example]);
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.lines.extend(other.lines);
        self.left_out += other.left_out;
        for (gap, (count, examples)) in other.gaps {
            self.note_many(gap, count, examples);
        }
    }

    /// The lines, or `nothing`, and then the notes.
    pub(super) fn finish(mut self, nothing: &str) -> String {
        let head = self.drop_middle();
        let mut lines: Vec<_> = self.lines.into_iter().map(|line| line.text).collect();
        if self.left_out > 0 {
            let count = counted(self.left_out, "line");
            lines.insert(head, format!("[{count} left out. Narrow the search to see them.]"));
        }
        if lines.is_empty() {
            lines.push(nothing.into());
        }
        for (gap, (count, examples)) in self.gaps {
            lines.push(gap.note(count, &Vec::from_iter(examples).join(", ")));
        }
        lines.join("\n")
    }

    fn note_many(&mut self, gap: Gap, count: u64, examples: impl IntoIterator<Item = String>) {
        let (total, first) = self.gaps.entry(gap).or_default();
        *total += count;
        first.extend(examples);
        while first.len() > EXAMPLES {
            first.pop_last();
        }
    }

    /// Sorts the lines, and keeps the fewest that fill the head and the tail. Lines that come later
    /// cannot bring a dropped one back into either. It returns the number of lines in the head.
    fn drop_middle(&mut self) -> usize {
        self.lines.sort_by(|one, other| one.key.cmp(&other.key));
        let head = lines_to_fill(HEAD_BYTES, self.lines.iter());
        let tail = lines_to_fill(TAIL_BYTES, self.lines[head..].iter().rev());
        let middle = head..self.lines.len() - tail;
        self.left_out += self.lines.drain(middle).count() as u64;
        self.bytes = self.lines.iter().map(|line| line.text.len()).sum();
        head
    }
}

fn lines_to_fill<'a>(limit: usize, lines: impl Iterator<Item = &'a Line>) -> usize {
    let (mut count, mut bytes) = (0, 0);
    for line in lines {
        if bytes >= limit {
            break;
        }
        count += 1;
        bytes += line.text.len() + 1;
    }
    count
}

impl Gap {
    fn note(self, count: u64, examples: &str) -> String {
        let (files, paths) = (counted(count, "file"), counted(count, "path"));
        match self {
            Self::Unreadable => format!("[{paths} could not be read, such as {examples}]"),
            Self::Malformed => format!(
                "[Text beyond ASCII may have been missed in {files} in another encoding, such as \
                 {examples}. Name it in `encoding`.]"
            ),
            Self::Binary => format!(
                "[Not searched: {files} with zero bytes, such as {examples}. If one is text, give \
                 its `path` and `encoding`.]"
            ),
            Self::Special => format!(
                "[Not searched: {paths} of links or special files, such as {examples}. To follow \
                 a link, give it as `path`.]"
            ),
        }
    }
}
