//! `glob`.

use std::{borrow::Cow, io, path::Path};

use headstart::{
    Effects,
    message::ToolSpec,
    tool::{Access, DynTool, ToolOutput},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    findings::Findings,
    tree::{Entry, Tree, matcher},
};
use crate::files::{Cancellation, Request, Target, reader};

/// The tool `glob {pattern, path?}`, which finds files by name.
///
/// It honours `.gitignore` and `.ignore` files, follows no symbolic link, and sorts by path.
///
/// It includes hidden files and skips `.git`. Ignore files and `.git/info/exclude` count up to the
/// repository's root, and so does [`Workspace::ignore`](crate::Workspace::ignore), but the user's
/// global ignore file does not. To search an ignored folder, the model names it in `path`.
///
/// A pattern has at most 1,024 bytes. Output of over 28 kB keeps its start and its end.
pub fn glob() -> DynTool {
    reader::<Glob>(
        ToolSpec::of::<Glob>("glob", "Find files by name, or list the files in a folder.")
            .with_limits(
                "It skips .git and what .gitignore names, unless the path leads into such a \
                 folder. It does not follow links to folders. A long list loses its middle.",
            )
            .with_output_format("One path a line, sorted, relative to the working folder."),
    )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Glob {
    /// A pattern such as `**/*.rs` or `src/*.{ts,tsx}`. Only `**` crosses folders.
    pattern: String,
    /// The folder where the pattern starts. The default is the working folder.
    path: Option<String>,
}

impl Glob {
    /// Splits the pattern into its leading folder names and the rest. Those folders count as part
    /// of the path, for permissions as well as for effects.
    fn split(&self) -> (&str, &str) {
        let plain = self.pattern.split(['*', '?', '[', '{', '\\']).next().unwrap_or_default();
        self.pattern.split_at(plain.rfind('/').map_or(0, |slash| slash + 1))
    }
}

impl Request for Glob {
    fn path(&self) -> Cow<'_, str> {
        let folder = Path::new(self.path.as_deref().unwrap_or_default()).join(self.split().0);
        folder.to_string_lossy().into_owned().into()
    }

    fn effects(&self, target: &Target) -> Effects {
        Tree::effects(target)
    }

    fn access(&self, target: &Target) -> Access {
        Access::new([target.reading()])
    }

    fn run(&self, target: &Target, cancellation: &Cancellation) -> io::Result<ToolOutput> {
        let pattern = match self.split().1 {
            "" => "*",
            pattern => pattern,
        };
        let (wanted, is_deep) = (matcher(pattern)?, pattern.contains("**"));
        let tree = Tree::new(target, (!is_deep).then(|| pattern.split('/').count()))?;
        if !target.real.is_dir() {
            return Err(io::Error::other("this is a file, not a folder."));
        }
        let nothing = if is_deep {
            "[No files match.]"
        } else {
            "[No files match. To look in subfolders too, use `**/`.]"
        };
        let left_out = target.left_out_by(&["glob"]);
        let found =
            tree.report(cancellation, nothing, |entry: &Entry<'_>, found: &mut Findings| {
                // A deep search shows folders through their files; a shallow one would hide them.
                let is_folder = entry.kind.is_dir();
                if entry.depth > 0 && !(is_folder && is_deep) && wanted.is_match(entry.relative()) {
                    if !left_out.is_empty() && left_out.matches(entry.path) {
                        return Err(io::Error::other(
                            "a permission rule keeps it out of searches.",
                        ));
                    }
                    entry.list_in(found);
                }
                Ok(())
            });
        Ok(found?.into())
    }
}
