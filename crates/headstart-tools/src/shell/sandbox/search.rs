//! Finds the files that a command must not read or change. Every function here blocks.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::DirEntry,
    io,
    path::PathBuf,
};

use super::survey::{Kind, Search, Seen, Surveys};
use crate::{protected, rules::PathPatterns, workspace::Workspace};

/// How many levels of folders below the workspace are searched for protected names.
const PROTECTED_DEPTH: usize = 3;
/// Folders that are not searched for them: they are large, and their tools must be able to replace
/// them.
const GENERATED: [&str; 4] = ["node_modules", "target", ".venv", "venv"];

/// The real paths of the protected names and the bare repositories in the workspace.
pub(super) fn protected_paths(
    surveys: &Surveys,
    workspace: &Workspace,
) -> io::Result<BTreeSet<PathBuf>> {
    let top = workspace.path();
    let see = |entry: &DirEntry| {
        let name = entry.file_name();
        if protected::may_end_protected_name(&name)
            && entry.path().strip_prefix(top).is_ok_and(protected::has_protected_name)
        {
            Seen::Wanted
        } else if name == "HEAD"
            && entry.path().with_file_name("objects").symlink_metadata().is_ok()
        {
            Seen::FolderIsWanted
        } else if GENERATED.iter().any(|generated| name == *generated) {
            Seen::Skipped
        } else {
            Seen::Other
        }
    };
    let levels = PROTECTED_DEPTH + 1;
    let search = Search { workspace: top.into(), patterns: Vec::new(), top: top.into(), levels };
    let found = surveys.find(&search, &see)?.into_iter().filter_map(|found| match found.kind {
        Kind::Link => workspace.resolve(found.path).ok(),
        Kind::Plain | Kind::Unlistable => Some(found.path),
    });
    Ok(found.collect())
}

/// The real paths of the files and folders that the patterns of deny and ask rules match.
pub(super) fn matching_paths(
    surveys: &Surveys,
    workspace: &Workspace,
    patterns: Vec<String>,
) -> io::Result<Vec<PathBuf>> {
    // Patterns that start at the same folder share one walk.
    let mut places = BTreeMap::<PathBuf, usize>::new();
    for (top, levels) in patterns.iter().flat_map(|it| PathPatterns::places(it, workspace)) {
        let deepest = places.entry(top).or_default();
        *deepest = levels.max(*deepest);
    }
    let compiled = PathPatterns::restricting(&patterns, workspace);
    let see = |it: &DirEntry| if compiled.matches(&it.path()) { Seen::Wanted } else { Seen::Other };

    let mut paths = Vec::new();
    for (top, levels) in places {
        if compiled.matches(&top) {
            paths.extend(workspace.resolve(top));
            continue;
        }
        let search =
            Search { workspace: workspace.path().into(), patterns: patterns.clone(), top, levels };
        for found in surveys.find(&search, &see)? {
            let Ok(real) = workspace.resolve(found.path) else { continue };
            if found.kind != Kind::Unlistable || workspace.contains(&real) {
                paths.push(real);
            }
        }
    }
    Ok(paths)
}
