//! One replacement in a file's text: where it applies, or why it does not.

use std::{io, ops::Range};

use memchr::memmem;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    document::Document,
    line_ends::{count_lines, with_lf},
    lookalike,
    read::split_number,
};
use crate::output::{HeadTail, counted};

/// How much of a look-alike an error shows.
const LOOKALIKE_BYTES: usize = 2_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Replacement {
    /// The text to replace, without the line numbers that read_file adds.
    pub(super) old_text: String,
    /// For a long span: its last lines. old_text then holds only its first lines, and both are
    /// replaced with all that lies between them.
    pub(super) through_text: Option<String>,
    /// What to put in its place.
    pub(super) new_text: String,
    /// Whether to replace every occurrence.
    #[serde(default)]
    pub(super) replace_all: bool,
}

impl Replacement {
    /// Changes the document, and returns what to tell the model.
    pub(super) fn apply(&self, document: &mut Document) -> io::Result<String> {
        let (text, old, new) = (
            document.text(),
            with_lf(self.old_text.clone(), false),
            with_lf(self.new_text.clone(), false),
        );
        if old.is_empty() {
            return Err(io::Error::other("the old text is empty. Give the text to replace."));
        }
        let through = self.through_text.as_deref().filter(|through| !through.is_empty());
        if self.replace_all && through.is_some() {
            return Err(io::Error::other("through_text cannot be used with replace_all."));
        }
        let mut first = find(text, 0, &old, "the old text")?;
        if !self.replace_all {
            check_is_only(text, &first, "the old text")?;
        }
        if let Some(through) = through {
            let name = "through_text, after the old text,";
            let through = with_lf(through.to_owned(), false);
            // The model may mean the span to end there, and not at a later occurrence.
            if text[first.start..].find(&through).is_some_and(|at| at < old.len()) {
                return Err(io::Error::other(
                    "through_text also begins within the old text, so the end of the span is in \
                     doubt. Give last lines that come only after the old text.",
                ));
            }
            let last = find(text, first.end, &through, name)?;
            check_is_only(text, &last, name)?;
            first.end = last.end;
        }
        if text[first.clone()] == new {
            return Err(io::Error::other("the old and the new text are the same."));
        }

        let line = line_at(text, first.start);
        if self.replace_all {
            let count = counted(document.replace_all(&old, &new)? as u64, "occurrence");
            return Ok(format!("replaced {count}, the first at line {line}"));
        }
        let summary = match through {
            Some(_) => format!("replaced lines {line} to {}", line_at(text, first.end - 1)),
            None => format!("replaced the text at line {line}"),
        };
        document.replace(first, &new)?;
        Ok(summary)
    }
}

/// The first place of `wanted` in `text`, at the offset `from` or later. An error calls it `name`.
fn find(text: &str, from: usize, wanted: &str, name: &str) -> io::Result<Range<usize>> {
    match offset_of(wanted, &text[from..]) {
        Some(at) => Ok(from + at..from + at + wanted.len()),
        None => {
            Err(io::Error::other(format!("{name} was not found. {}", hint(text, from, wanted))))
        }
    }
}

/// As `str::find`, but several times faster in a large file.
fn offset_of(wanted: &str, text: &str) -> Option<usize> {
    memmem::find(text.as_bytes(), wanted.as_bytes())
}

/// Fails if the text at `place` occurs again later.
fn check_is_only(text: &str, place: &Range<usize>, name: &str) -> io::Result<()> {
    let wanted = &text[place.clone()];
    // From the next character on, since two occurrences may overlap.
    let next = text.ceil_char_boundary(place.start + 1);
    let Some(second) = offset_of(wanted, &text[next..]) else { return Ok(()) };
    Err(io::Error::other(format!(
        "{name} occurs more than once ({} times), first on lines {} and {}. Include enough of the \
         text around it to single one out.",
        text[place.start..].matches(wanted).count().max(2),
        line_at(text, place.start),
        line_at(text, next + second),
    )))
}

/// What to do about text that was not found. It shows a look-alike, since the model may be unable
/// to see the difference.
fn hint(text: &str, from: usize, wanted: &str) -> String {
    let without_number = |line| split_number(line).map_or(line, |(_, rest)| rest);
    let plain: String = wanted.split_inclusive('\n').map(without_number).collect();
    if plain != wanted && lookalike::find_text(&text[from..], &plain).is_some() {
        return "It has the line numbers that read_file adds, which are not in the file. Leave out \
                each number and the tab after it, in the new text too."
            .into();
    }
    let Some(found) = lookalike::find_text(&text[from..], wanted) else {
        return "Read the file again, and copy the text exactly.".into();
    };
    let found = from + found.start..from + found.end;
    let line_start = text[..found.start].rfind('\n').map_or(0, |at| at + 1);
    let begins_line = text[line_start..found.start].trim().is_empty();
    let start = if begins_line { line_start } else { found.start };
    let mut shown = HeadTail::new(LOOKALIKE_BYTES);
    shown.push(&text.as_bytes()[start..found.end]);
    format!(
        "Line {} has a look-alike, with {}. Copy it exactly:\n{}",
        line_at(text, found.start),
        lookalike::difference(&text[found], wanted),
        shown.finish()
    )
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + count_lines(&text[..text.floor_char_boundary(offset)])
}
