//! A rule's pattern for paths: a line of `.gitignore` that may also start at `~/` or at the root.

use std::{
    env, fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::workspace::Workspace;

/// Compiling a glob recurses once for each `{` that is open.
const MAX_BYTES: usize = 1024;
const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];

/// The home folder, and where it lands if it is reached through a link.
static HOMES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let mut homes = Vec::from_iter(env::home_dir().filter(|home| home.is_absolute()));
    homes.extend(homes.first().and_then(|home| fs::canonicalize(home).ok()));
    homes.dedup();
    homes
});

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Case {
    Exact,
    Folded,
}

/// The folder that a pattern starts at.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    /// Any folder, for a pattern with no `/` before its end.
    Anywhere,
    Workspace,
    Home,
    Root,
}

/// Some patterns, compiled for one workspace.
#[derive(Debug, Default)]
pub(crate) struct PathPatterns {
    workspace: PathBuf,
    /// The patterns that match at any depth.
    names: Option<Gitignore>,
    /// The other patterns, each with the folder that it starts at.
    anchored: Vec<(PathBuf, Gitignore)>,
    /// The folders that a pattern such as `./*` covers whole.
    whole: Vec<PathBuf>,
}

impl PathPatterns {
    /// The patterns of deny and ask rules. If one cannot be read, they match everything.
    pub(crate) fn restricting(patterns: &[String], workspace: &Workspace) -> Self {
        Self::compile(patterns, Case::Folded, workspace)
            .unwrap_or_else(|_| Self { whole: vec!["/".into()], ..Self::default() })
    }

    pub(super) fn compile(
        patterns: &[impl AsRef<str>],
        case: Case,
        workspace: &Workspace,
    ) -> Result<Self, String> {
        let mut compiled = Self { workspace: workspace.path().to_owned(), ..Self::default() };
        let mut globs = Vec::new();
        for pattern in patterns {
            globs.extend(readings(pattern.as_ref())?);
        }
        for start in [Start::Anywhere, Start::Workspace, Start::Home, Start::Root] {
            let globs: Vec<_> = globs.iter().filter(|it| it.0 == start).map(|it| it.1).collect();
            if globs.is_empty() {
                continue;
            }
            let matcher = gitignore(start, &globs, case)?;
            let folders = start.folders(workspace);
            if globs.iter().any(|glob| matches!(*glob, "*" | "**")) {
                compiled.whole.extend(folders.iter().cloned());
            }
            if start == Start::Anywhere {
                compiled.names = Some(matcher);
            } else {
                compiled.anchored.extend(folders.into_iter().map(|it| (it, matcher.clone())));
            }
        }
        Ok(compiled)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.names.is_none() && self.anchored.is_empty() && self.whole.is_empty()
    }

    /// Whether a pattern matches an absolute path or a folder above it. It may block.
    pub(crate) fn matches(&self, path: &Path) -> bool {
        self.matches_as(path, true) && (self.matches_as(path, false) || path.is_dir())
    }

    pub(super) fn matches_as(&self, path: &Path, is_folder: bool) -> bool {
        let matches_from = |folder: &Path, matcher: &Gitignore| {
            path.strip_prefix(folder).is_ok_and(|rest| {
                !rest.as_os_str().is_empty()
                    && matcher.matched_path_or_any_parents(rest, is_folder).is_ignore()
            })
        };
        if self.whole.iter().any(|folder| path.starts_with(folder)) {
            return true;
        }
        // The names of the folders above the workspace say nothing about the files in it.
        let matches_name = self.names.as_ref().is_some_and(|names| {
            let is_inside = path.starts_with(&self.workspace);
            matches_from(if is_inside { &self.workspace } else { Path::new("/") }, names)
        });
        matches_name || self.anchored.iter().any(|(folder, matcher)| matches_from(folder, matcher))
    }

    /// Where to look for what a pattern matches: paths, each with how many levels below it count.
    /// A pattern that names no folder is looked for only in the workspace.
    pub(crate) fn places(pattern: &str, workspace: &Workspace) -> Vec<(PathBuf, usize)> {
        let Ok(readings) = readings(pattern) else { return vec![(workspace.path().into(), 0)] };
        let mut places = Vec::new();
        for (start, glob) in readings {
            let parts: Vec<_> = glob.split_terminator('/').collect();
            let fixed = parts.iter().take_while(|part| !part.contains(WILDCARDS)).count();
            if start == Start::Anywhere || start == Start::Root && fixed == 0 {
                places.push((workspace.path().to_owned(), usize::MAX));
                continue;
            }
            let depth = if glob.contains("**") { usize::MAX } else { parts.len() - fixed };
            let below: PathBuf = parts[..fixed].iter().collect();
            places.extend(start.folders(workspace).iter().map(|it| (it.join(&below), depth)));
        }
        places
    }
}

impl Start {
    fn folders(self, workspace: &Workspace) -> Vec<PathBuf> {
        match self {
            Self::Anywhere | Self::Workspace => vec![workspace.path().to_owned()],
            Self::Root => vec!["/".into()],
            Self::Home => HOMES.clone(),
        }
    }
}

/// Says why a pattern is refused, if it is.
pub(super) fn check(pattern: &str) -> Result<(), String> {
    readings(pattern)?
        .into_iter()
        .try_for_each(|(start, glob)| gitignore(start, &[glob], Case::Exact).map(drop))
}

/// Whether a pattern says that it is for paths outside the workspace.
pub(super) fn is_absolute(pattern: &str) -> bool {
    pattern.starts_with(['/', '~'])
}

/// What a pattern can mean, as globs that start at a folder. `/etc/*` is an absolute path to some,
/// and a path from the top of the project to `.gitignore`, so it is read both ways.
fn readings(pattern: &str) -> Result<Vec<(Start, &str)>, String> {
    if let Some(why) = foreign_syntax(pattern) {
        return Err(why.to_owned());
    }
    let (starts, glob): (&[Start], _) = if let Some(rest) = pattern.strip_prefix("//") {
        (&[Start::Root], rest)
    } else if let Some(rest) = pattern.strip_prefix('/') {
        (&[Start::Root, Start::Workspace], rest)
    } else if let Some(rest) = pattern.strip_prefix("~/").or((pattern == "~").then_some("")) {
        (&[Start::Home], rest)
    } else if let Some(rest) = pattern.strip_prefix("./").or((pattern == ".").then_some("")) {
        (&[Start::Workspace], rest)
    } else if pattern.starts_with("**/") || !pattern.trim_end_matches('/').contains('/') {
        (&[Start::Anywhere], pattern)
    } else {
        (&[Start::Workspace], pattern)
    };
    if glob.split_terminator('/').any(|part| matches!(part, "" | "." | "..")) {
        return Err("has `.`, `..` or `//` in it. Write the plain or the absolute path".to_owned());
    }
    let glob = if glob.is_empty() { "*" } else { glob };
    Ok(starts.iter().map(|&start| (start, glob)).collect())
}

/// Recognises the ways of writing paths that would be taken literally, and so match nothing.
fn foreign_syntax(pattern: &str) -> Option<&'static str> {
    let escapes_plain_text = (pattern.split('\\').skip(1))
        .any(|rest| rest.starts_with(|next: char| next.is_alphanumeric() || next == '.'));
    if pattern.len() > MAX_BYTES {
        Some("is longer than 1,024 bytes")
    } else if pattern.starts_with('!') {
        Some("is negated. A rule has no exceptions, so list the paths that it is for")
    } else if pattern.starts_with('^') || pattern.ends_with('$') || escapes_plain_text {
        Some("reads as a regular expression or a Windows path. Write it as in `.gitignore`")
    } else if pattern.contains('|') || pattern.contains(", ") {
        Some("reads as a list. Write one rule for each path, or use `{a,b}`")
    } else if pattern.starts_with(['"', '\'']) {
        Some("is in quotes, which would be taken for part of the name")
    } else if pattern.ends_with(":*") {
        Some("ends in `:*`, which is for commands. A folder's name covers all that is in it")
    } else if pattern.starts_with('$') || pattern.starts_with('~') && !is_in_home(pattern) {
        Some("is not expanded by a shell. Write the absolute path, or start it with `~/`")
    } else {
        None
    }
}

fn is_in_home(pattern: &str) -> bool {
    pattern == "~" || pattern.starts_with("~/")
}

fn gitignore(start: Start, globs: &[&str], case: Case) -> Result<Gitignore, String> {
    let invalid = |error: ignore::Error| format!("is not valid: {error}");
    let mut builder = GitignoreBuilder::new(".");
    builder.allow_unclosed_class(false).case_insensitive(case == Case::Folded).map_err(invalid)?;
    let anchor = if start == Start::Anywhere { "**/" } else { "/" };
    for glob in globs {
        builder.add_line(None, &format!("{anchor}{glob}")).map_err(invalid)?;
        // A rule for all that a folder holds is one for the folder too, as the root of a search.
        if let Some(folder) = glob.strip_suffix("/*").or(glob.strip_suffix("/**")) {
            builder.add_line(None, &format!("{anchor}{folder}/")).map_err(invalid)?;
        }
    }
    builder.build().map_err(invalid)
}
