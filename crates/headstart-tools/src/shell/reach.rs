//! Where a script's paths lead. Everything here blocks.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

use super::{
    readers::Reads,
    word::{Kind, Word},
};
use crate::Workspace;

const MAX_FOLDERS: usize = 8;
/// How many paths and folder entries are looked at for one script.
const MAX_LOOKS: usize = 50_000;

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

/// Proves that reads stay inside the workspace.
pub(super) struct Fence<'a> {
    workspace: &'a Workspace,
    folders: &'a [PathBuf],
    looks: usize,
}

impl<'a> Fence<'a> {
    pub(super) fn new(workspace: &'a Workspace, folders: &'a [PathBuf]) -> Self {
        Self { workspace, folders, looks: MAX_LOOKS }
    }

    /// Whether every path is inside, from whichever folder it starts.
    pub(super) fn holds(&mut self, reads: &Reads) -> bool {
        reads.paths.iter().all(|word| {
            self.folders.iter().all(|from| self.check(from, word, reads.follows_links).is_some())
        })
    }

    fn check(&mut self, from: &Path, word: &Word, follows_links: bool) -> Option<()> {
        let mut paths = vec![from.join(&word.text)];
        match word.kind {
            Kind::Literal if word.text == "/dev/null" => return Some(()),
            Kind::Literal => {}
            Kind::Glob => paths.extend(self.expand(from, &word.text)?),
            Kind::Status | Kind::Absolute | Kind::Dynamic => return None,
        }
        for path in paths {
            let real = self.inside(&path)?;
            if follows_links && real.is_dir() {
                return None;
            }
        }
        Some(())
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
                for entry in fs::read_dir(self.inside(&folder)?).into_iter().flatten() {
                    self.looks = self.looks.checked_sub(1)?;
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

    fn inside(&mut self, path: &Path) -> Option<PathBuf> {
        self.looks = self.looks.checked_sub(path.components().count())?;
        self.workspace.resolve(path).ok().filter(|real| self.workspace.contains(real))
    }
}
