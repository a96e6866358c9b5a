//! Resolves the paths that a script names, and checks them. Every function here blocks.

use std::{
    env, fs,
    path::{Component, Path, PathBuf},
};

use ignore::WalkBuilder;

use super::{
    reads::{GitUse, Reads},
    word::{Kind, Word},
};
use crate::{Workspace, protected, rules::PathPatterns};

const MAX_FOLDERS: usize = 8;
/// How many paths and folder entries are looked at for one script.
const MAX_LOOKUPS: usize = 50_000;
/// How many folder entries are searched for key stores, for one script. Build folders are large.
const MAX_ENTRIES: usize = 1_000_000;

/// Every folder that a script can be in, if they can be told. A `cd` may fail or be skipped, so
/// each adds to the folders before it.
pub(super) fn folders<'a>(
    workspace: &Workspace,
    entered: impl IntoIterator<Item = &'a Word>,
) -> Option<Vec<PathBuf>> {
    let mut folders = vec![workspace.path().to_owned()];
    for word in entered {
        let path = Path::new(word.as_literal().filter(|text| *text != "-")?);
        // `cd` undoes a link with `..`, where other programs go on from the link's target.
        if path.components().any(|component| component == Component::ParentDir) {
            return None;
        }
        for from in folders.clone() {
            let folder = workspace.resolve(from.join(path)).ok()?;
            if folder.is_dir() && !folders.contains(&folder) {
                folders.push(folder);
            }
        }
        if folders.len() > MAX_FOLDERS {
            return None;
        }
    }
    Some(folders)
}

/// Proves that reads stay inside the workspace, and clear of its credentials.
pub(super) struct PathChecker<'a> {
    workspace: &'a Workspace,
    folders: &'a [PathBuf],
    /// The credentials that lie in the workspace, once they have been looked for.
    credentials: Option<Vec<PathBuf>>,
    lookups_left: usize,
    entries_left: usize,
}

impl<'a> PathChecker<'a> {
    pub(super) fn new(workspace: &'a Workspace, folders: &'a [PathBuf]) -> Self {
        Self {
            workspace,
            folders,
            credentials: None,
            lookups_left: MAX_LOOKUPS,
            entries_left: MAX_ENTRIES,
        }
    }

    /// Whether every path is inside the workspace, from each folder that the script can be in.
    pub(super) fn is_inside(&mut self, reads: &Reads) -> bool {
        reads
            .paths
            .iter()
            .all(|word| self.folders.iter().all(|from| self.check(from, word, reads).is_some()))
    }

    /// Every path that a word can stand for, from any folder of the script, if they can be told.
    pub(super) fn named(&mut self, word: &Word) -> Option<Vec<PathBuf>> {
        if word.kind == Kind::Absolute {
            if word.text.starts_with("/dev/fd/") {
                return Some(Vec::new());
            }
            let rest = word.text.strip_prefix("~/").filter(|it| !it.contains(['*', '?', '[', '$']));
            return Some(vec![env::home_dir()?.join(rest?)]);
        }
        let mut paths = Vec::new();
        for from in self.folders {
            paths.extend(self.paths(from, word)?);
        }
        Some(paths)
    }

    /// Whether a pattern matches anything below a path, if that can be told.
    pub(super) fn holds_any(
        &mut self,
        path: &Path,
        follows_links: bool,
        patterns: &PathPatterns,
    ) -> Option<bool> {
        let real = self.workspace.resolve(path).ok()?;
        let walk =
            WalkBuilder::new(real).standard_filters(false).follow_links(follows_links).build();
        for entry in walk.flatten().filter(|entry| entry.depth() > 0) {
            self.lookups_left = self.lookups_left.checked_sub(1)?;
            if patterns.matches(entry.path())
                || follows_links && patterns.matches(&self.workspace.resolve(entry.path()).ok()?)
            {
                return Some(true);
            }
        }
        Some(false)
    }

    fn check(&mut self, from: &Path, word: &Word, reads: &Reads) -> Option<()> {
        // Of git's reads only `git grep` shows the working tree's files. The rest show history.
        let shows_files = reads.git.map_or(!reads.names_only, |git| git == GitUse::Searches);
        for path in self.paths(from, word)? {
            let real = self.resolve_inside(&path)?;
            if reads.follows_links && real.is_dir() {
                return None;
            }
            if shows_files
                && (protected::in_key_store(self.workspace, &path)
                    || self.has_credentials(&real)
                    || self.may_reach_key_store(&real, reads))
            {
                return None;
            }
        }
        Some(())
    }

    /// Whether a path lies in a key store, or is a folder in which the command may come upon one.
    fn may_reach_key_store(&mut self, real: &Path, reads: &Reads) -> bool {
        if protected::in_key_store(self.workspace, real) {
            return true;
        }
        if !real.is_dir() {
            return false;
        }
        let mut walk = WalkBuilder::new(real);
        walk.standard_filters(reads.skips_ignored).hidden(false);
        for entry in walk.filter_entry(|entry| entry.file_name() != ".git").build().flatten() {
            if self.entries_left == 0
                || entry.depth() > 0 && protected::is_key_store(entry.file_name())
            {
                return true;
            }
            self.entries_left -= 1;
        }
        false
    }

    /// Whether a path lies among the credentials at known places, or is a folder that holds some.
    fn has_credentials(&mut self, real: &Path) -> bool {
        let credentials = self.credentials.get_or_insert_with(|| {
            let all = protected::credentials(self.workspace).into_iter();
            all.filter(|path| path.starts_with(self.workspace.path()) && path.exists()).collect()
        });
        credentials.iter().any(|path| real.starts_with(path) || path.starts_with(real))
    }

    /// Every path that a word can stand for, if they can be told.
    fn paths(&mut self, from: &Path, word: &Word) -> Option<Vec<PathBuf>> {
        let mut paths = vec![from.join(&word.text)];
        match word.kind {
            Kind::Literal if word.text == "/dev/null" => paths.clear(),
            Kind::Literal => {}
            Kind::Glob => paths.extend(self.expand(from, &word.text)?),
            Kind::Status | Kind::Absolute | Kind::Dynamic => return None,
        }
        Some(paths)
    }

    /// Every path that a glob matches, and perhaps more. `None` if it lists a folder outside.
    fn expand(&mut self, from: &Path, glob: &str) -> Option<Vec<PathBuf>> {
        let mut paths = vec![if glob.starts_with('/') { "/".into() } else { from.to_owned() }];
        for part in glob.split('/') {
            let Some(first) = part.find(['*', '?', '[', '$']) else {
                paths.iter_mut().for_each(|path| path.push(part));
                continue;
            };
            // Whatever lies between the first wildcard and the last is taken to match.
            let start = &part[..first];
            let end = part.rsplit(['*', '?', '[', ']', '$']).next()?;
            let fits = |name: &str| name.starts_with(start) && name.ends_with(end);
            // Before bash 5.2, `.*` matches `..`.
            if !start.is_empty() && fits("..") {
                return None;
            }
            let mut found = Vec::new();
            for folder in paths {
                for entry in fs::read_dir(self.resolve_inside(&folder)?).into_iter().flatten() {
                    self.lookups_left = self.lookups_left.checked_sub(1)?;
                    let name = entry.ok()?.file_name();
                    let text = name.to_string_lossy();
                    if !fits(&text) || text.starts_with('.') && start.is_empty() {
                        continue;
                    }
                    // The program would take it for a flag.
                    if text.starts_with('-') && folder == from && !glob.starts_with("./") {
                        return None;
                    }
                    found.push(folder.join(name));
                }
            }
            paths = found;
        }
        Some(paths)
    }

    fn resolve_inside(&mut self, path: &Path) -> Option<PathBuf> {
        self.lookups_left = self.lookups_left.checked_sub(path.components().count())?;
        self.workspace.resolve(path).ok().filter(|real| self.workspace.contains(real))
    }
}
