//! A path from the model, resolved.

use std::{
    fs::{self, File, Metadata},
    io,
    path::{Component, Path, PathBuf},
    sync::{Arc, OnceLock},
};

use headstart::{
    Effects,
    tool::{Action, Match, ToolContext},
};

use super::{READ_FILE, WRITE_FILE};
use crate::{
    protected,
    rules::{self, PathPatterns},
    workspace::{Workspace, resource},
};

/// The file or folder that a call names.
pub(crate) struct Target {
    pub(crate) workspace: Workspace,
    /// Where the path lands.
    pub(crate) real: PathBuf,
    /// The absolute path with its links not followed.
    spelled: PathBuf,
    pub(super) cx: ToolContext,
    /// The paths of the target that the call named, and what is hidden below it.
    origin: Arc<Origin>,
}

struct Origin {
    real: PathBuf,
    spelled: PathBuf,
    hidden: OnceLock<Hidden>,
}

/// What a search from one target leaves out. The target itself has passed the rules, so a rule or
/// a folder of credentials that covers it is not among these.
struct Hidden {
    patterns: PathPatterns,
    credentials: Vec<PathBuf>,
}

impl Target {
    pub(crate) fn resolve(path: &Path, cx: &ToolContext) -> io::Result<Self> {
        if path.starts_with("~") {
            return Err(io::Error::other("`~` is not expanded here. Give the absolute path."));
        }
        let workspace = Workspace::of(cx)?;
        let mut spelled = workspace.path().to_owned();
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => _ = spelled.pop(),
                _ => spelled.push(component),
            }
        }
        let real = workspace.resolve(path)?;
        let origin =
            Origin { real: real.clone(), spelled: spelled.clone(), hidden: OnceLock::new() };
        Ok(Self { real, spelled, workspace, cx: cx.clone(), origin: Arc::new(origin) })
    }

    /// What lies at a path in this folder that goes through no link.
    pub(crate) fn below(&self, path: &Path) -> Self {
        let (real, spelled) = (self.real.join(path), self.spelled.join(path));
        let (workspace, cx) = (self.workspace.clone(), self.cx.clone());
        Self { workspace, real, spelled, cx, origin: self.origin.clone() }
    }

    /// Whether a search that comes upon it must leave it out, because it holds credentials or a
    /// deny or ask rule covers it.
    pub(crate) fn is_restricted(&self) -> bool {
        let hidden = self.hidden();
        self.matches(&hidden.patterns)
            || hidden.credentials.iter().any(|it| self.real.starts_with(it))
            || protected::in_key_store(&self.workspace, &self.real)
                && !protected::in_key_store(&self.workspace, &self.origin.real)
    }

    /// Whether anything below it can be [restricted](Self::is_restricted), key stores apart.
    pub(crate) fn may_hide_files(&self) -> bool {
        let Hidden { patterns, credentials } = self.hidden();
        !patterns.is_empty() || !credentials.is_empty()
    }

    fn hidden(&self) -> &Hidden {
        self.origin.hidden.get_or_init(|| {
            let mut credentials = protected::credentials(&self.workspace);
            credentials.retain(|path| !self.origin.real.starts_with(path) && path.exists());
            Hidden { patterns: self.left_out_by(&[READ_FILE, "grep"]), credentials }
        })
    }

    /// The patterns of the deny and ask rules for `tools`, less those that the call has passed
    /// because they match the very path that it named.
    pub(crate) fn left_out_by(&self, tools: &[&str]) -> PathPatterns {
        let Origin { real, spelled, .. } = &*self.origin;
        let mut patterns = rules::restrictions(&self.cx, tools);
        patterns.retain(|pattern| {
            rules::fit(pattern, &self.workspace, real, spelled, real.is_dir()) < Match::Resembles
        });
        PathPatterns::restricting(&patterns, &self.workspace)
    }

    /// Whether a pattern matches it, where it lands or as it was spelled.
    pub(crate) fn matches(&self, patterns: &PathPatterns) -> bool {
        !patterns.is_empty()
            && (patterns.matches(&self.real)
                || self.spelled != self.real && patterns.matches(&self.spelled))
    }

    /// Its name in results.
    pub(crate) fn name(&self) -> String {
        self.workspace.name_of(&self.real)
    }

    pub(crate) fn reads(&self) -> Effects {
        Effects::reads(resource(&self.real))
    }

    pub(super) fn writes(&self) -> Effects {
        Effects::writes(resource(&self.real))
    }

    /// The action of reading it.
    pub(crate) fn reading(&self) -> Action {
        let inside = self.workspace.contains(&self.real) && !self.is_credential();
        self.action(if inside { Action::read } else { Action::read_outside })
    }

    /// The action of writing it.
    pub(super) fn writing(&self) -> Action {
        let is_special = || self.steers_git() || self.is_protected() || self.is_credential();
        let plain = self.workspace.contains(&self.real) && !is_special();
        self.action(if plain { Action::edit } else { Action::other }).restricted_as(WRITE_FILE)
    }

    /// The action of discarding content that the model has not seen, which is more than an edit.
    /// No "always" covers it.
    pub(super) fn overwriting(&self) -> Action {
        self.action(Action::other).with_narrow_pattern(None)
    }

    /// An action that needs no allow rule, but that the deny and ask rules of `tool` catch.
    pub(crate) fn barred_as(&self, tool: &str) -> Action {
        self.action(Action::read).restricted_as(tool)
    }

    fn action(&self, of_kind: fn(String) -> Action) -> Action {
        let (workspace, real, spelled) =
            (self.workspace.clone(), self.real.clone(), self.spelled.clone());
        // Patterns are matched on the runtime, which must not look at the file system.
        let is_folder = real.is_dir();
        of_kind(self.name())
            .with_narrow_pattern(rules::narrow_pattern(&workspace, &real))
            .with_matcher(move |pattern| {
                rules::fit(pattern, &workspace, &real, &spelled, is_folder)
            })
    }

    fn is_credential(&self) -> bool {
        protected::in_key_store(&self.workspace, &self.real)
            || protected::in_key_store(&self.workspace, &self.spelled)
            || protected::credentials(&self.workspace)
                .iter()
                .any(|path| self.real.starts_with(path))
    }

    /// Whether it is one of the files that make programs run later. If that cannot be told, it
    /// counts as one.
    fn is_protected(&self) -> bool {
        let has_protected_name = |path: &Path| {
            path.strip_prefix(self.workspace.path()).is_ok_and(protected::has_protected_name)
        };
        if has_protected_name(&self.real) || has_protected_name(&self.spelled) {
            return true;
        }
        let Ok(known) = protected::known_paths(&self.workspace) else { return true };
        // Case is folded, because on many file systems `Hooks` is `hooks`.
        let real = PathBuf::from(self.real.as_os_str().to_ascii_lowercase());
        known.iter().any(|path| real.starts_with(path.as_os_str().to_ascii_lowercase()))
    }

    /// Whether git may read its settings or hooks here. Those can make a command as harmless as
    /// `git status` run any program.
    fn steers_git(&self) -> bool {
        let is_named = |path: &Path, name| {
            path.file_name().is_some_and(|found| found.eq_ignore_ascii_case(name))
        };
        let mut inside = self.real.ancestors().take_while(|path| self.workspace.contains(path));
        // Under any name, a folder with a `HEAD` can be a repository.
        is_named(&self.real, "HEAD")
            || is_named(&self.real, ".gitconfig")
            || self.real.ends_with(".config/git/config")
            || self.real.ancestors().chain(self.spelled.ancestors()).any(|at| is_named(at, ".git"))
            || inside.any(|folder| folder.join("HEAD").is_file())
    }

    /// Its metadata, if it is a regular file. Opening anything else could block for ever.
    pub(super) fn regular(&self) -> io::Result<Metadata> {
        let metadata = fs::metadata(&self.real)?;
        if metadata.is_dir() {
            Err(io::Error::other("this is a folder, not a file."))
        } else if !metadata.is_file() {
            Err(io::Error::other("this is a pipe, a socket or a device, not a regular file."))
        } else {
            Ok(metadata)
        }
    }

    /// The open file, and its size.
    pub(super) fn open(&self) -> io::Result<(File, u64)> {
        let size = self.regular()?.len();
        Ok((File::open(&self.real)?, size))
    }
}
