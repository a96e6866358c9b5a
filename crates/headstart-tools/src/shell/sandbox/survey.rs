//! Searches of a folder tree that are repeated for each command, and go again only where something
//! has changed or was found. Every function here blocks.

use std::{
    collections::{BTreeMap, VecDeque},
    ffi::OsString,
    fs::{self, DirEntry},
    io,
    ops::RangeInclusive,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use super::watcher::{Changes, Watch, Watcher};

/// How many searches are remembered. Each holds one of the user's inotify instances.
const MAX_SURVEYS: usize = 16;
/// How many folder entries one search examines.
const MAX_ENTRIES: usize = 1_000_000;

/// What a search makes of one entry of a folder. It must depend on that folder's listing alone.
pub(super) enum Seen {
    Wanted,
    /// The entry shows that its folder is wanted.
    FolderIsWanted,
    /// Not wanted. If it is a folder, the search goes into it.
    Other,
    Skipped,
}

#[derive(Clone, Debug)]
pub(super) struct Found {
    pub(super) path: PathBuf,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Plain,
    Link,
    /// A folder that may not be listed. A command could hide a file from the search with `chmod`.
    Unlistable,
}

/// Which search is meant. Equal searches see the same in each entry.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Search {
    pub(super) workspace: PathBuf,
    pub(super) sought: Sought,
    pub(super) top: PathBuf,
    /// How many levels of entries below `top` are examined.
    pub(super) levels: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Sought {
    ProtectedNames,
    KeyStores,
    /// What the patterns of rules match.
    Matches(Vec<String>),
}

/// The latest searches, the most recent last.
#[derive(Debug, Default)]
pub(super) struct Surveys(Mutex<VecDeque<(Search, Arc<Mutex<Survey>>)>>);

impl Surveys {
    /// What a search finds, as things stand.
    pub(super) fn find(
        &self,
        search: &Search,
        see: &dyn Fn(&DirEntry) -> Seen,
    ) -> io::Result<Vec<Found>> {
        let Ok(top) = fs::metadata(&search.top) else { return Ok(Vec::new()) };
        if search.levels == 0 || !top.is_dir() {
            return Ok(Vec::new());
        }
        let survey = self.survey(search);
        let mut survey = survey.lock().unwrap_or_else(PoisonError::into_inner);
        // The tree is taken out, so that a search that fails leaves none that has missed changes.
        let known = survey.top.take().filter(|(id, _)| *id == (top.dev(), top.ino()));
        let (changes, mut folder) = match (survey.watcher.changes(), known) {
            (Some(changes), Some((_, folder))) => (changes, folder),
            _ => Default::default(),
        };
        let watcher = &mut survey.watcher;
        let mut walk = Walk { watcher, changes, see, entries: 0, found: Vec::new() };
        walk.visit(&mut folder, &mut search.top.clone(), search.levels, true)?;
        let found = walk.found;
        survey.top = Some(((top.dev(), top.ino()), folder));
        Ok(found)
    }

    fn survey(&self, search: &Search) -> Arc<Mutex<Survey>> {
        let mut surveys = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = surveys.iter().position(|(known, _)| known == search);
        let known = known.and_then(|at| surveys.remove(at));
        let survey = known.map(|(_, survey)| survey).unwrap_or_default();
        if surveys.len() == MAX_SURVEYS {
            surveys.pop_front();
        }
        surveys.push_back((search.clone(), survey.clone()));
        survey
    }
}

#[derive(Debug, Default)]
struct Survey {
    watcher: Watcher,
    /// The top folder, with its device and inode.
    top: Option<((u64, u64), Folder)>,
}

/// What the last listing of a folder showed.
#[derive(Debug, Default)]
struct Folder {
    /// Without a watch, the folder is listed every time.
    watch: Option<Watch>,
    entries: usize,
    found: Vec<Found>,
    folders: BTreeMap<OsString, Folder>,
    /// Set if nothing was found at or below it, and every folder there is watched.
    barren: Option<Barren>,
}

/// A tree that a search can pass over until one of its folders changes.
#[derive(Debug)]
struct Barren {
    /// Includes the watch of each folder. Watches are numbered as they are made, so it includes
    /// few others.
    watches: RangeInclusive<Watch>,
    entries: usize,
}

struct Walk<'a> {
    watcher: &'a mut Watcher,
    changes: Changes,
    see: &'a dyn Fn(&DirEntry) -> Seen,
    entries: usize,
    found: Vec<Found>,
}

impl Walk<'_> {
    fn visit(
        &mut self,
        folder: &mut Folder,
        path: &mut PathBuf,
        levels: usize,
        may_watch: bool,
    ) -> io::Result<()> {
        if let Some(Barren { watches, entries }) = &folder.barren
            && self.changes.range(watches.clone()).next().is_none()
        {
            self.entries += entries;
            return Ok(());
        }
        let entries_before = self.entries;
        match folder.watch.map(|watch| self.changes.get(&watch)) {
            Some(None) => {}
            Some(Some(names)) => {
                // Another folder may have taken the place of one that a change names.
                folder.folders.retain(|name, _| !names.contains(name));
                self.list(folder, path, levels, may_watch);
            }
            None => {
                folder.folders.clear();
                self.list(folder, path, levels, may_watch);
            }
        }
        self.entries += folder.entries;
        if self.entries > MAX_ENTRIES {
            return Err(io::Error::other(format!(
                "the search for protected files passed {MAX_ENTRIES} files, at {}. Choose a \
                 smaller workspace, or start each rule's pattern with a smaller folder or `./`",
                path.display()
            )));
        }
        self.found.extend_from_slice(&folder.found);
        let mut watches = folder.watch.filter(|_| folder.found.is_empty()).map(|it| it..=it);
        for (name, inner) in &mut folder.folders {
            path.push(name);
            self.visit(inner, path, levels - 1, folder.watch.is_some())?;
            path.pop();
            watches = watches.zip(inner.barren.as_ref()).map(|(ours, Barren { watches, .. })| {
                *ours.start().min(watches.start())..=*ours.end().max(watches.end())
            });
        }
        let entries = self.entries - entries_before;
        folder.barren = watches.map(|watches| Barren { watches, entries });
        Ok(())
    }

    fn list(&mut self, folder: &mut Folder, path: &Path, levels: usize, may_watch: bool) {
        let mut known = std::mem::take(folder).folders;
        // The watch comes first, so that no change falls between it and the listing.
        folder.watch = if may_watch { self.watcher.watch(path) } else { None };
        let entries = match fs::read_dir(path) {
            Ok(entries) => entries,
            Err(error) => {
                folder.watch = None;
                if error.kind() == io::ErrorKind::PermissionDenied {
                    folder.found.push(Found { path: path.to_owned(), kind: Kind::Unlistable });
                }
                return;
            }
        };
        for entry in entries.flatten().take(MAX_ENTRIES + 1) {
            folder.entries += 1;
            let kind = entry.file_type().ok();
            match (self.see)(&entry) {
                Seen::Wanted => {
                    let is_link = kind.is_none_or(|kind| kind.is_symlink());
                    let kind = if is_link { Kind::Link } else { Kind::Plain };
                    folder.found.push(Found { path: entry.path(), kind });
                }
                Seen::FolderIsWanted => {
                    folder.found.push(Found { path: path.to_owned(), kind: Kind::Plain });
                }
                Seen::Other if levels > 1 && kind.is_some_and(|kind| kind.is_dir()) => {
                    let inner = known.remove(&entry.file_name()).unwrap_or_default();
                    folder.folders.insert(entry.file_name(), inner);
                }
                Seen::Other | Seen::Skipped => {}
            }
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn keys(surveys: &Surveys, top: &Path) -> BTreeSet<PathBuf> {
        let search =
            Search { workspace: top.into(), sought: Sought::KeyStores, top: top.into(), levels: 9 };
        let see = |it: &DirEntry| if it.file_name() == "key" { Seen::Wanted } else { Seen::Other };
        surveys.find(&search, &see).unwrap().into_iter().map(|found| found.path).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 24,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_repeated_search_finds_what_a_fresh_one_does(
            steps in prop::collection::vec((0..5, "[ab](/[ab]){0,2}", "[ab](/[ab]){0,2}"), 40),
        ) {
            let (top, surveys) = (tempfile::tempdir().unwrap(), Surveys::default());
            for (step, from, to) in steps {
                let (from, to) = (top.path().join(from), top.path().join(to));
                _ = match step {
                    0 => fs::create_dir_all(&from).and_then(|()| fs::write(from.join("key"), "")),
                    1 => fs::rename(from, to),
                    2 => fs::remove_dir_all(from),
                    3 => fs::remove_file(from.join("key")),
                    _ => {
                        let fresh = keys(&Surveys::default(), top.path());
                        prop_assert_eq!(keys(&surveys, top.path()), fresh);
                        Ok(())
                    }
                };
            }
        }
    }
}
