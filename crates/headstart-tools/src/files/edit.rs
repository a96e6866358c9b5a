//! `edit_file`.

use std::{borrow::Cow, io};

use headstart::{
    Effects,
    message::ToolSpec,
    tool::{Access, DynTool, ToolOutput},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Cancellation, EDIT_FILE, READ_FILE, Request, Target, atomic, diff, document::Document,
    line_ends::with_lf, named_encoding, replace::Replacement, request::path_tool, seen,
};
use crate::{output::counted, workspace::files};

/// The most replacements in one call. Each passes over the whole file.
const MAX_EDITS: usize = 100;

/// The tool `edit_file {path, old_text, new_text, replace_all?, encoding?}`, which replaces text in
/// a file and shows the changed lines.
///
/// With `edits`, a list of such replacements, it makes all of them or none. One of those may name a
/// long span by its first lines and its last, `through_text`.
///
/// Only the bytes of the replaced text change. The file is saved as
/// [`write_file`](crate::write_file) saves it.
///
/// Each edit applies to the text that the previous one left. `old_text` must occur once, unless
/// `replace_all` is set. `through_text` must occur once after it, and must not also begin within
/// it.
///
/// # Look-alikes
///
/// If `old_text` is not in the file, the error shows the first text that differs from it only in
/// white space, invisible characters, the style of quotes and dashes, or Unicode normalization. The
/// tool never uses that text by itself: the model has to ask again.
///
/// Every file tool does the same for a path that does not exist, which may also differ in case. It
/// compares the first 10,000 entries of a folder, and names no path that lies behind a link or that
/// a deny or ask rule for `read_file` matches. It can miss a file that another call is still
/// creating.
///
/// # Limits
///
/// A call fails if it has over 100 edits, or if the file or the added text is over 16 MiB. The
/// result shows 4 kB of the changed lines, and 500 bytes of one line.
pub fn edit_file() -> DynTool {
    path_tool::<Replace>(
        ToolSpec::of::<Input>(
            EDIT_FILE,
            "Replace text in a file. Give edits, which are applied in order, all or none, or give \
             old_text and new_text for a single one. Write line ends as \\n: the file keeps its \
             own line ends and its encoding. Several calls in one reply are applied in order.",
        )
        .with_limits(
            "old_text must match exactly, indentation included, and only once unless replace_all \
             is set. through_text must occur only once after it. Text files up to 16 MiB.",
        )
        .with_output_format(
            "The changed lines as they are now, so there is no need to read them. After an error \
             the file is unchanged.",
        ),
        Effects::writes(files()),
    )
}

/// A change to a file's text.
trait Edit: Send + Sync + 'static {
    fn file(&self) -> &str;

    /// The encoding that the call names.
    fn encoding(&self) -> Option<&str>;

    /// Changes the document, and returns what to tell the model.
    fn apply(&self, document: &mut Document) -> io::Result<String>;

    /// The text that the model wants out, and the text that it wants in.
    fn texts(&self) -> (String, String);

    /// Makes the change in memory.
    fn plan(&self, target: &Target) -> io::Result<Plan> {
        let mut new = Document::load(target, named_encoding(self.encoding())?)?;
        let old_text = new.text().to_owned();
        let summary = self.apply(&mut new)?;
        Ok(Plan { old_text, new, summary })
    }
}

/// What an edit would do to the file as it is now.
struct Plan {
    old_text: String,
    new: Document,
    summary: String,
}

impl<E: Edit> Request for E {
    fn path(&self) -> Cow<'_, str> {
        self.file().into()
    }

    fn effects(&self, target: &Target) -> Effects {
        target.writes()
    }

    fn access(&self, target: &Target) -> Access {
        let name = target.name();
        let preview = match self.plan(target) {
            Ok(plan) => diff::preview(&name, &plan.old_text, plan.new.text()),
            Err(error) => {
                let (old, new) = self.texts();
                let diff = diff::preview(&name, &old, &new);
                format!("As the file is now, this edit fails: {error}\n{diff}")
            }
        };
        // An edit's result tells what the file holds, so the rules against reading apply too.
        let actions = [target.barred_as(READ_FILE), target.writing().also_as_tool(EDIT_FILE)];
        Access::new(actions).with_preview(preview)
    }

    fn run(&self, target: &Target, _: &Cancellation) -> io::Result<ToolOutput> {
        let old = atomic::existing(target)?;
        let Plan { old_text, new, summary } = self.plan(target)?;
        atomic::write(&target.real, &new.to_bytes()?, old.as_ref())?;
        if seen::first_unseen_line(target, &old_text).is_none() {
            seen::remember(target, new.text());
        }
        let lines = diff::changed_lines(&old_text, new.text());
        Ok(format!("Edited {}: {summary}.\n{lines}", target.name()).into())
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Input {
    /// The file: absolute, or relative to the working folder.
    path: String,
    /// The replacements. Each applies to the text that the one before it left.
    edits: Option<Vec<Replacement>>,
    /// Without edits: the text to replace, without the line numbers that read_file adds.
    old_text: Option<String>,
    /// Without edits: what to put in its place.
    new_text: Option<String>,
    /// Without edits: whether to replace every occurrence.
    #[serde(default)]
    replace_all: bool,
    /// Only for a file that is not UTF-8: its encoding, such as windows-1252.
    encoding: Option<String>,
}

/// Replacements in one file, which are made all or none.
#[derive(Deserialize)]
#[serde(try_from = "Input")]
pub(super) struct Replace {
    pub(super) path: String,
    pub(super) encoding: Option<String>,
    pub(super) replacements: Vec<Replacement>,
}

impl TryFrom<Input> for Replace {
    type Error = String;

    fn try_from(input: Input) -> Result<Self, String> {
        let Input { path, edits, old_text, new_text, replace_all, encoding } = input;
        // Some models fill in every field, with blanks for those that they do not use.
        let replacements = edits.unwrap_or_default();
        if replacements.is_empty() {
            let (Some(old_text), Some(new_text)) = (old_text, new_text) else {
                return Err("give either edits, or both old_text and new_text".into());
            };
            let only = Replacement { old_text, through_text: None, new_text, replace_all };
            return Ok(Self { path, encoding, replacements: vec![only] });
        }
        if replace_all || [old_text, new_text].iter().flatten().any(|text| !text.is_empty()) {
            return Err("with edits, put old_text, new_text and replace_all in each edit".into());
        }
        if replacements.len() > MAX_EDITS {
            return Err(format!("one call takes at most {MAX_EDITS} edits"));
        }
        Ok(Self { path, encoding, replacements })
    }
}

impl Edit for Replace {
    fn file(&self) -> &str {
        &self.path
    }

    fn encoding(&self) -> Option<&str> {
        self.encoding.as_deref()
    }

    fn apply(&self, document: &mut Document) -> io::Result<String> {
        let count = self.replacements.len();
        if let [only] = self.replacements.as_slice() {
            return only.apply(document);
        }
        for (number, replacement) in (1..).zip(&self.replacements) {
            replacement.apply(document).map_err(|error| {
                io::Error::other(format!("no edit was made. In edit {number} of {count}, {error}"))
            })?;
        }
        Ok(format!("made {count} edits"))
    }

    fn texts(&self) -> (String, String) {
        let (mut old, mut new) = (String::new(), String::new());
        for replacement in &self.replacements {
            old.extend([&replacement.old_text, "\n"]);
            if let Some(through) = &replacement.through_text {
                old.extend(["[…]\n", through, "\n"]);
            }
            new.extend([&replacement.new_text, "\n"]);
        }
        (old, new)
    }
}

/// Whole lines to add after a line, or at the top for line 0.
pub(super) struct Insert {
    pub(super) path: String,
    pub(super) encoding: Option<String>,
    pub(super) after: usize,
    pub(super) lines: String,
}

impl Edit for Insert {
    fn file(&self) -> &str {
        &self.path
    }

    fn encoding(&self) -> Option<&str> {
        self.encoding.as_deref()
    }

    fn apply(&self, document: &mut Document) -> io::Result<String> {
        let (text, after) = (document.text(), self.after);
        let lines = text.split_inclusive('\n');
        let count = lines.clone().count();
        if after > count {
            let count = counted(count as u64, "line");
            return Err(io::Error::other(format!("there is no line {after}: it has {count}.")));
        }
        let at = lines.take(after).map(str::len).sum();
        let new = with_lf(self.lines.clone(), false);
        let new = new.strip_suffix('\n').unwrap_or(&new);
        let added = counted(new.split('\n').count() as u64, "line");
        // A file that ends without a line end still does afterwards.
        let is_mid_line = at > 0 && !text[..at].ends_with('\n');
        let new = if is_mid_line { format!("\n{new}") } else { format!("{new}\n") };
        document.replace(at..at, &new)?;
        Ok(format!("inserted {added} after line {after}"))
    }

    fn texts(&self) -> (String, String) {
        (String::new(), self.lines.clone())
    }
}
