//! The same tools, in the shape of Anthropic's text editor.

use std::{borrow::Cow, io, num::NonZeroU64};

use headstart::{
    Effects,
    message::{ToolSpec, Vendor},
    tool::{Access, DynTool, ToolOutput},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{
    Cancellation, Request, Target,
    edit::{Insert, Replace},
    read::Read,
    replace::Replacement,
    request::path_tool,
    write::Write,
};
use crate::{search::Tree, workspace::files};

/// How deep `view` lists a folder.
const LEVELS: usize = 2;

/// Anthropic's text editor tool, `str_replace_based_edit_tool`, which Claude models are trained
/// on. Other providers get it as an ordinary tool with a schema.
///
/// Its commands run the code of the file tools, and permission rules for those apply to it:
///
/// | command | tool |
/// |---|---|
/// | `view` | [`read_file`](crate::read_file); it also lists a folder, two levels deep |
/// | `create` | [`write_file`](crate::write_file) |
/// | `str_replace`, `insert` | [`edit_file`](crate::edit_file) |
pub fn text_editor() -> DynTool {
    path_tool::<Command>(
        ToolSpec::of::<Input>(
            "str_replace_based_edit_tool",
            "View a file with line numbers or list a folder, create a file, replace text that \
             occurs once in a file, or insert lines into one.",
        )
        .with_vendor(Vendor::new("anthropic", json!({"type": "text_editor_20250728"}))),
        Effects::writes(files()).irreversible(),
    )
}

// A misspelt `new_str` would otherwise delete the text.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Input {
    command: Verb,
    /// The file or folder: absolute, or relative to the working folder.
    path: String,
    /// For view: the first and the last line, counted from 1. A last line of -1 means the end.
    view_range: Option<[i64; 2]>,
    /// For create: the whole content.
    file_text: Option<String>,
    /// For str_replace: the exact text to replace.
    old_str: Option<String>,
    /// For str_replace: what to put in its place.
    new_str: Option<String>,
    /// For insert: the line to insert after, or 0 for the top.
    insert_line: Option<usize>,
    /// For insert: the lines to insert.
    insert_text: Option<String>,
    /// For create: whether to discard content that you have not seen, with the user's approval.
    #[serde(default)]
    overwrite: bool,
    /// Only for a file that is not UTF-8: its encoding, such as windows-1252.
    encoding: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Verb {
    View,
    Create,
    StrReplace,
    Insert,
}

#[derive(Deserialize)]
#[serde(try_from = "Input")]
struct Command(Box<dyn Request>);

impl TryFrom<Input> for Command {
    type Error = &'static str;

    fn try_from(input: Input) -> Result<Self, Self::Error> {
        let (path, encoding) = (input.path, input.encoding);
        Ok(Self(match input.command {
            Verb::View => {
                let (offset, limit) = match input.view_range {
                    Some(range) => lines(range).ok_or(
                        "view_range must be [first, last], counted from 1, with -1 for the end",
                    )?,
                    None => (None, None),
                };
                Box::new(View(Read { path, offset, limit, encoding }))
            }
            Verb::Create => Box::new(Write {
                path,
                content: input.file_text.ok_or("create needs file_text")?,
                overwrite: input.overwrite,
                encoding,
                claimed_no_loss: false.into(),
            }),
            Verb::StrReplace => {
                let only = Replacement {
                    old_text: input.old_str.ok_or("str_replace needs old_str")?,
                    through_text: None,
                    new_text: input.new_str.unwrap_or_default(),
                    replace_all: false,
                };
                Box::new(Replace { path, encoding, replacements: vec![only] })
            }
            Verb::Insert => Box::new(Insert {
                path,
                encoding,
                after: input.insert_line.ok_or("insert needs insert_line")?,
                // Earlier versions of the tool called it `new_str`.
                lines: input.insert_text.or(input.new_str).ok_or("insert needs insert_text")?,
            }),
        }))
    }
}

/// A `view_range` as an offset and a limit.
fn lines([first, last]: [i64; 2]) -> Option<(Option<u64>, Option<NonZeroU64>)> {
    let positive = |number: i64| NonZeroU64::new(number.try_into().ok()?);
    let offset = positive(first)?;
    let limit = if last == -1 { None } else { Some(positive(last.checked_sub(first - 1)?)?) };
    Some((Some(offset.get()), limit))
}

impl Request for Command {
    fn path(&self) -> Cow<'_, str> {
        self.0.path()
    }

    fn effects(&self, target: &Target) -> Effects {
        self.0.effects(target)
    }

    fn access(&self, target: &Target) -> Access {
        self.0.access(target)
    }

    fn run(&self, target: &Target, cancellation: &Cancellation) -> io::Result<ToolOutput> {
        self.0.run(target, cancellation)
    }
}

/// A read that also takes a folder.
struct View(Read);

impl Request for View {
    fn path(&self) -> Cow<'_, str> {
        self.0.path()
    }

    fn effects(&self, target: &Target) -> Effects {
        // An earlier call may yet make the path a folder, so claim what a listing would read.
        Tree::effects(target)
    }

    fn access(&self, target: &Target) -> Access {
        self.0.access(target)
    }

    fn run(&self, target: &Target, cancellation: &Cancellation) -> io::Result<ToolOutput> {
        if target.real.is_dir() {
            Ok(Tree::new(target, Some(LEVELS))?.outline(cancellation)?.into())
        } else {
            self.0.run(target, cancellation)
        }
    }
}
