//! Finds the files that a command must not read or change. Every function here blocks.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs::DirEntry,
    io,
    path::PathBuf,
};

use super::survey::{Kind, Search, Seen, Sought, Surveys};
use crate::{protected, rules::PathPatterns, workspace::Workspace};

/// How many levels of folders below the workspace are searched for protected names.
const PROTECTED_DEPTH: usize = 3;
/// Folders that are searched for neither those nor key stores: they are large, hold what was
/// installed or built, and their tools must be able to replace them.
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
        } else if is_generated(&name) {
            Seen::Skipped
        } else {
            Seen::Other
        }
    };
    find_in(workspace, surveys, Sought::ProtectedNames, PROTECTED_DEPTH + 1, &see)
}

/// The real paths of the key stores, such as `.ssh`, at any depth of the workspace.
pub(super) fn key_stores(
    surveys: &Surveys,
    workspace: &Workspace,
) -> io::Result<BTreeSet<PathBuf>> {
    let see = |entry: &DirEntry| match entry.file_name() {
        name if protected::is_key_store(&name) => Seen::Wanted,
        name if is_generated(&name) => Seen::Skipped,
        _ => Seen::Other,
    };
    find_in(workspace, surveys, Sought::KeyStores, usize::MAX, &see)
}

fn is_generated(name: &OsStr) -> bool {
    GENERATED.iter().any(|generated| name == *generated)
}

/// The real paths of what a search of the workspace finds.
fn find_in(
    workspace: &Workspace,
    surveys: &Surveys,
    sought: Sought,
    levels: usize,
    see: &dyn Fn(&DirEntry) -> Seen,
) -> io::Result<BTreeSet<PathBuf>> {
    let top = workspace.path();
    let search = Search { workspace: top.into(), sought, top: top.into(), levels };
    let found = surveys.find(&search, see)?.into_iter().filter_map(|found| match found.kind {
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
        let sought = Sought::Matches(patterns.clone());
        let search = Search { workspace: workspace.path().into(), sought, top, levels };
        for found in surveys.find(&search, &see)? {
            let Ok(real) = workspace.resolve(found.path) else { continue };
            if found.kind != Kind::Unlistable || workspace.contains(&real) {
                paths.push(real);
            }
        }
    }
    Ok(paths)
}
