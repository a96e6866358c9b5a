//! The model sees `\n` for each line end, and a file gets its own line ends back.

use std::{borrow::Cow, ops::Range};

use super::diff;

/// How the lines of a file end.
pub(crate) enum LineEnds {
    Same(&'static str),
    /// For each line, whether it ends in CRLF and not in LF.
    Mixed(Vec<bool>),
}

impl LineEnds {
    /// Takes the line ends out of a file's text, and leaves `\n` for each.
    pub(crate) fn take_from(text: String) -> (String, Self) {
        if memchr::memchr(b'\r', text.as_bytes()).is_none() {
            return (text, Self::Same("\n"));
        }
        let is_crlf = |at| text[..at].ends_with('\r');
        let ends: Vec<_> = memchr::memchr_iter(b'\n', text.as_bytes()).map(is_crlf).collect();
        let text = with_lf(text, ends.is_empty());
        let ends = match (ends.contains(&true), ends.contains(&false)) {
            (true, true) => Self::Mixed(ends),
            (true, false) => Self::Same("\r\n"),
            (false, true) => Self::Same("\n"),
            (false, false) => Self::Same("\r"),
        };
        (text, ends)
    }

    /// The text with its own line ends.
    pub(super) fn restore<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let ends = match self {
            Self::Same("\n") => return text.into(),
            Self::Same(end) => return text.replace('\n', end).into(),
            Self::Mixed(ends) => ends,
        };
        let mut restored = String::with_capacity(text.len() + ends.len());
        for (row, line) in text.split_inclusive('\n').enumerate() {
            match line.strip_suffix('\n') {
                Some(content) if ends[row] => restored.extend([content, "\r\n"]),
                _ => restored.push_str(line),
            }
        }
        restored.into()
    }

    /// Follows the replacement of each of `places` in `text` by `new`. A line that stays keeps its
    /// end, and a new line takes that of the line in whose place it stands.
    pub(super) fn replace(
        &mut self,
        text: &str,
        places: impl Iterator<Item = Range<usize>>,
        new: &str,
    ) {
        let Self::Mixed(ends) = self else { return };
        let new_lines = ended_lines(new);
        let mut replaced = Vec::with_capacity(ends.len());
        let (mut at, mut row) = (0, 0);
        for place in places {
            let before = count_lines(&text[at..place.start]);
            replaced.extend(&ends[row..row + before]);
            row += before;

            let old_lines = ended_lines(&text[place.clone()]);
            for change in diff::changes(&old_lines, &new_lines) {
                let old = change.old_range();
                for index in 0..change.new_range().len() {
                    let old_row = row + old.end.min(old.start + index);
                    replaced.push(ends.get(old_row).or(ends.last()) == Some(&true));
                }
            }
            (at, row) = (place.end, row + old_lines.len());
        }
        replaced.extend(&ends[row..]);
        *ends = replaced;
    }
}

/// The lines of `text`, each with its end. It is several times faster than `split_inclusive`.
pub(super) fn lines(text: &str) -> Vec<&str> {
    let (mut lines, mut start) = (Vec::with_capacity(count_lines(text) + 1), 0);
    for end in memchr::memchr_iter(b'\n', text.as_bytes()) {
        lines.push(&text[start..=end]);
        start = end + 1;
    }
    if start < text.len() {
        lines.push(&text[start..]);
    }
    lines
}

/// The lines of `text` that have an end.
fn ended_lines(text: &str) -> Vec<&str> {
    lines(&text[..text.rfind('\n').map_or(0, |end| end + 1)])
}

/// `text` with `\n` for each CRLF and, if `lone_cr` is set, for each other CR.
pub(super) fn with_lf(text: String, lone_cr: bool) -> String {
    if memchr::memchr(b'\r', text.as_bytes()).is_none() {
        return text;
    }
    let (mut plain, mut start) = (String::with_capacity(text.len()), 0);
    for at in memchr::memchr_iter(b'\r', text.as_bytes()) {
        let is_crlf = text[at + 1..].starts_with('\n');
        if is_crlf || lone_cr {
            plain.extend([&text[start..at], if is_crlf { "" } else { "\n" }]);
            start = at + 1;
        }
    }
    plain + &text[start..]
}

/// How many lines end in `text`.
pub(super) fn count_lines(text: &str) -> usize {
    memchr::memchr_iter(b'\n', text.as_bytes()).count()
}
