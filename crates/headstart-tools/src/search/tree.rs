//! The files under a folder, without those that ignore files exclude, visited on several threads.

use std::{
    ffi::OsStr,
    fs, io, mem,
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::{Mutex, PoisonError},
};

use globset::{GlobBuilder, GlobSet};
use headstart::Effects;
use ignore::{DirEntry, ParallelVisitor, ParallelVisitorBuilder, WalkBuilder, WalkState};

use super::findings::{Findings, Gap};
use crate::{
    files::{Cancellation, Target},
    protected::is_key_store,
    workspace::resource,
};

/// Compiling a glob recurses once for each `{` that is open.
const MAX_GLOB_BYTES: usize = 1024;

/// The entries in a parent folder that change what a search ignores.
const IGNORE_FILES: [&str; 3] = [".gitignore", ".ignore", ".git"];

/// One walk over a folder, and the lines that it yields.
pub(crate) struct Tree<'a> {
    target: &'a Target,
    walk: WalkBuilder,
}

impl<'a> Tree<'a> {
    /// What a walk reads: the folder, and the ignore files above it.
    pub(crate) fn effects(target: &Target) -> Effects {
        let above = target.real.ancestors().skip(1);
        let rules = above.flat_map(|folder| IGNORE_FILES.map(|name| folder.join(name)));
        rules
            .filter_map(|path| target.workspace.resolve(path).ok())
            .fold(target.reads(), |effects, path| effects.and(Effects::reads(resource(&path))))
    }

    /// A walk that follows no link, so it stays where permission was given for.
    pub(crate) fn new(target: &'a Target, max_depth: Option<usize>) -> io::Result<Self> {
        fs::metadata(&target.real)?;
        // In a repository the rules end at its root. Outside one, a .gitignore still counts.
        let in_repository = target.real.ancestors().any(|folder| folder.join(".git").exists());
        let ignored = target.workspace.ignored();
        let is_ignored = move |path: &Path| ignored.iter().any(|it| it.as_os_str() == path);
        let mut walk = WalkBuilder::new(&target.real);
        walk.hidden(false)
            .git_global(false)
            .require_git(in_repository)
            .max_depth(max_depth)
            .filter_entry(move |entry| entry.file_name() != ".git" && !is_ignored(entry.path()));
        Ok(Self { target, walk })
    }

    /// Every entry's name, a folder's with a `/`.
    pub(crate) fn outline(self, cancellation: &Cancellation) -> io::Result<String> {
        self.report(
            cancellation,
            "[The folder is empty.]",
            |entry: &Entry<'_>, found: &mut Findings| {
                if entry.depth > 0 {
                    entry.list_in(found);
                }
                Ok(())
            },
        )
    }

    /// The lines that `visit` adds for the entries, in the order of their paths, or `nothing`.
    /// Each thread gets a clone of `visit`. An entry that cannot be read is noted at the end.
    pub(super) fn report(
        self,
        cancellation: &Cancellation,
        nothing: &str,
        visit: impl Visit + Clone,
    ) -> io::Result<String> {
        let (target, all) = (self.target, Mutex::default());
        let mut first =
            Worker { target, cancellation, visit, found: Findings::default(), all: &all };
        self.walk.build_parallel().visit(&mut first);
        drop(first);
        cancellation.check()?;
        Ok(all.into_inner().unwrap_or_else(PoisonError::into_inner).finish(nothing))
    }
}

/// What a search does with each entry.
pub(super) trait Visit: FnMut(&Entry<'_>, &mut Findings) -> io::Result<()> + Send {}

impl<F: FnMut(&Entry<'_>, &mut Findings) -> io::Result<()> + Send> Visit for F {}

/// One thread's part of a walk. Dropping it adds its findings to those of the others.
struct Worker<'a, V> {
    target: &'a Target,
    cancellation: &'a Cancellation,
    visit: V,
    found: Findings,
    all: &'a Mutex<Findings>,
}

impl<'a, V: Visit + Clone + 'a> ParallelVisitorBuilder<'a> for Worker<'a, V> {
    fn build(&mut self) -> Box<dyn ParallelVisitor + 'a> {
        Box::new(Self { visit: self.visit.clone(), found: Findings::default(), ..*self })
    }
}

impl<V: Visit> ParallelVisitor for Worker<'_, V> {
    fn visit(&mut self, entry: Result<DirEntry, ignore::Error>) -> WalkState {
        if self.cancellation.check().is_err() {
            return WalkState::Quit;
        }
        match entry {
            Ok(entry) => {
                if let Some(entry) = Entry::new(self.target, &entry)
                    && let Err(error) = (self.visit)(&entry, &mut self.found)
                {
                    self.found.note(Gap::Unreadable, format!("{}: {error}", entry.name()));
                }
            }
            Err(error) if error.is_io() => self.found.note(Gap::Unreadable, error.to_string()),
            // Git too passes over a malformed line of an ignore file.
            Err(_) => {}
        }
        WalkState::Continue
    }
}

impl<V> Drop for Worker<'_, V> {
    fn drop(&mut self) {
        let mut all = self.all.lock().unwrap_or_else(PoisonError::into_inner);
        all.merge(mem::take(&mut self.found));
    }
}

/// One file, folder or link of a walk.
pub(super) struct Entry<'a> {
    target: &'a Target,
    pub(super) path: &'a Path,
    pub(super) kind: fs::FileType,
    /// Zero for the walk's own root.
    pub(super) depth: usize,
}

impl<'a> Entry<'a> {
    fn new(target: &'a Target, found: &'a DirEntry) -> Option<Self> {
        Some(Self { target, path: found.path(), kind: found.file_type()?, depth: found.depth() })
    }

    /// Its path from the walk's root.
    pub(super) fn relative(&self) -> &Path {
        // Every path of the walk begins with the root's bytes, and this is done for each of them.
        let below = &self.path.as_os_str().as_bytes()[self.target.real.as_os_str().len()..];
        Path::new(OsStr::from_bytes(below.strip_prefix(b"/").unwrap_or(below)))
    }

    /// Whether it lies below the walk's root, and holds credentials or falls under a deny or ask
    /// rule for `read_file`.
    pub(super) fn is_restricted(&self) -> bool {
        self.depth > 0
            && (self.target.may_hide_files() || self.relative().iter().any(is_key_store))
            && self.target.below(self.relative()).is_restricted()
    }

    /// Its name in results.
    pub(super) fn name(&self) -> String {
        self.target.workspace.name_of(self.path)
    }

    /// Adds its name as a line, a folder's with a `/`.
    pub(super) fn list_in(&self, found: &mut Findings) {
        found.add(self.relative(), self.name() + if self.kind.is_dir() { "/" } else { "" });
    }
}

/// A glob in which only `**` crosses folders.
pub(super) fn matcher(pattern: &str) -> io::Result<GlobSet> {
    if pattern.len() > MAX_GLOB_BYTES {
        return Err(io::Error::other(format!("the glob has more than {MAX_GLOB_BYTES} bytes.")));
    }
    let glob = GlobBuilder::new(pattern).literal_separator(true).empty_alternates(true).build();
    // A `GlobSet` returns an error for a glob that cannot be compiled, where a `GlobMatcher` panics.
    glob.and_then(|glob| GlobSet::builder().add(glob).build()).map_err(io::Error::other)
}
