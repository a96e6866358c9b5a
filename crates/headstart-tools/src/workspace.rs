//! The working folder, and what a path in it really names.

use std::{
    env, fs, io,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use headstart::{
    Effects, Error, ErrorKind, Resource, RunContext,
    policy::Rule,
    tool::{ToolContext, ToolError},
};

use crate::{files::READ_FILE, rules::PathPatterns};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;
/// A search resolves paths in each folder above its own, so the depth counts twice.
const MAX_DEPTH: usize = 256;

/// The folder that the tools work in: where relative paths start, where commands run, and what
/// the permission modes call "inside". Cheap to clone.
///
/// It is typed context, so `.context(workspace)` sets it for an agent, a session or a run. With
/// none set, the tools use the process's current folder.
///
/// ```
/// use headstart_tools::Workspace;
///
/// let workspace = Workspace::new(".")?;
/// assert!(workspace.path().is_absolute());
/// # Ok::<(), headstart::Error>(())
/// ```
///
/// # Paths
///
/// A file call's resource is the place that its path leads to, with links followed. So two
/// spellings of one file conflict, a folder conflicts with the files in it, and a search conflicts
/// with a write to an ignore file above it. A call resolves its path only after the earlier calls
/// that could change a link, such as `ln -s`, have ended.
///
/// Names that differ only in case count as one file, since many file systems treat them so. Names
/// that differ in how their accents are composed count as two.
///
/// A workspace is no sandbox. The tools check a path before they use it, and another process can
/// change a link in between.
///
/// A call fails if its path is over 256 folders deep, or passes over 40 links or a link under
/// `/proc`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workspace {
    root: Arc<Path>,
    protected: Arc<[PathBuf]>,
    hidden: Arc<[PathBuf]>,
    ignored: Arc<[PathBuf]>,
}

impl Workspace {
    /// The workspace at `folder`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] if `folder` does not exist or is no folder.
    pub fn new(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let folder = folder.as_ref();
        let unusable = |error: io::Error| {
            let message = format!("cannot work in {}: {error}", folder.display());
            Error::new(ErrorKind::Config, message).with_source(error)
        };
        let root = fs::canonicalize(folder).map_err(unusable)?;
        if !root.is_dir() {
            return Err(unusable(io::ErrorKind::NotADirectory.into()));
        }
        Ok(Self::at(root))
    }

    fn at(root: PathBuf) -> Self {
        Self {
            root: root.into(),
            protected: Arc::default(),
            hidden: Arc::default(),
            ignored: Arc::default(),
        }
    }

    /// The folder's absolute path, with no links in it.
    pub fn path(&self) -> &Path {
        &self.root
    }

    /// Adds a file or a folder to those that make programs run later, such as the application's
    /// own file of MCP servers. A [`Sandbox`](crate::Sandbox) keeps it read-only, as it does `.git`
    /// and `.envrc`. A relative path starts at the workspace.
    #[must_use]
    pub fn protect(self, path: impl AsRef<Path>) -> Self {
        let protected = self.protected.iter().cloned().chain([self.root.join(path)]).collect();
        Self { protected, ..self }
    }

    /// Adds a file or a folder to those that hold credentials, such as the application's own tokens.
    /// The tools treat it as they do `~/.ssh`. A relative path starts at the workspace.
    #[must_use]
    pub fn hide(self, path: impl AsRef<Path>) -> Self {
        let hidden = self.hidden.iter().cloned().chain([self.root.join(path)]).collect();
        Self { hidden, ..self }
    }

    /// Leaves a file or a folder out of [`glob`](crate::glob) and [`grep`](crate::grep), as a
    /// `.gitignore` would, such as the application's own journal. A relative path starts at the
    /// workspace.
    #[must_use]
    pub fn ignore(self, path: impl AsRef<Path>) -> Self {
        let ignored = self.ignored.iter().cloned().chain([self.root.join(path)]).collect();
        Self { ignored, ..self }
    }

    /// Whether `rule`, as a deny rule, keeps [`read_file`](crate::read_file) from `path`. Ask this
    /// before you put a file into a prompt yourself. A relative path starts at the workspace. It
    /// blocks.
    pub fn is_unreadable_under(&self, rule: &Rule, path: impl AsRef<Path>) -> bool {
        if !rule.names(READ_FILE) {
            return false;
        }
        let Some(pattern) = rule.pattern() else { return true };
        let patterns = PathPatterns::restricting(&[pattern.to_owned()], self);
        patterns.matches(&self.root.join(&path))
            || self.resolve(path).is_ok_and(|real| patterns.matches(&real))
    }

    /// The workspace of a run: the one in its context, or else the process's current folder.
    ///
    /// # Errors
    ///
    /// If none is set and the current folder is gone.
    pub fn of(cx: &RunContext) -> io::Result<Self> {
        match cx.get::<Self>() {
            Some(workspace) => Ok(workspace.clone()),
            None => Ok(Self::at(env::current_dir()?)),
        }
    }

    /// For the classifier of your own tool: the effects of reading a file, or a folder with all
    /// that is in it. See [`writes`](Self::writes).
    ///
    /// # Errors
    ///
    /// If the path cannot be resolved, as when its links form a loop.
    pub async fn reads(
        &self,
        path: impl AsRef<Path>,
        cx: &ToolContext,
    ) -> Result<Effects, ToolError> {
        self.effects_on(path.as_ref().to_owned(), cx, Effects::reads).await
    }

    /// For the classifier of your own tool: the effects of writing a file, or a folder with all
    /// that is in it. The call then takes its turn with this crate's tools.
    ///
    /// A relative path starts at the workspace. Links are followed, once the earlier calls that
    /// could change one have ended. The tool itself must add, move and remove no symbolic link.
    /// Effects order calls and grant or check no permission.
    ///
    /// ```
    /// use headstart::tool::tool_fn;
    /// use headstart_tools::Workspace;
    ///
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Clear {
    ///     path: String,
    /// }
    ///
    /// let clear = tool_fn("clear", "Empty a file.", |input: Clear, cx| async move {
    ///     tokio::fs::write(Workspace::of(&cx)?.path().join(input.path), "").await?;
    ///     Ok("Emptied.")
    /// })
    /// .classify(|input, cx| async move { Workspace::of(&cx)?.writes(input.path, &cx).await });
    /// ```
    ///
    /// # Errors
    ///
    /// If the path cannot be resolved, as when its links form a loop.
    pub async fn writes(
        &self,
        path: impl AsRef<Path>,
        cx: &ToolContext,
    ) -> Result<Effects, ToolError> {
        self.effects_on(path.as_ref().to_owned(), cx, Effects::writes).await
    }

    async fn effects_on(
        &self,
        path: PathBuf,
        cx: &ToolContext,
        effects: fn(Resource) -> Effects,
    ) -> Result<Effects, ToolError> {
        cx.settled(links()).await?;
        let workspace = self.clone();
        let real = blocking(move || workspace.resolve(path)).await?;
        Ok(effects(resource(&real)).and(Effects::reads(links())))
    }

    /// Where `path` really lands: absolute, with every link followed, even one that dangles.
    /// Names that do not exist are taken as written, so creating files and folders never changes
    /// the answer. It blocks.
    pub(crate) fn resolve(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        let mut real = self.root.to_path_buf();
        follow(&mut real, path.as_ref(), &mut 0)?;
        Ok(real)
    }

    /// The absolute paths that were given to [`protect`](Self::protect).
    pub(crate) fn protected(&self) -> &[PathBuf] {
        &self.protected
    }

    pub(crate) fn hidden(&self) -> &[PathBuf] {
        &self.hidden
    }

    /// Where the paths that were given to [`ignore`](Self::ignore) land. It blocks.
    pub(crate) fn ignored(&self) -> Vec<PathBuf> {
        self.ignored.iter().filter_map(|path| self.resolve(path).ok()).collect()
    }

    /// Where a program that this crate runs for its own ends is installed. Folders of `PATH` that
    /// lie in the workspace are passed over, since a command could put its own program there. If
    /// there is no other, it is the usual place, which may not exist. It blocks.
    pub(crate) fn installed_program(&self, name: &str) -> PathBuf {
        let path = env::var_os("PATH").unwrap_or_default();
        for folder in env::split_paths(&path) {
            if folder.is_absolute()
                && !self.contains(&folder)
                && let Ok(real) = fs::canonicalize(folder.join(name))
                && real.is_file()
                && !self.contains(&real)
            {
                return folder.join(name);
            }
        }
        Path::new("/usr/bin").join(name)
    }

    /// Whether a resolved path is the workspace or lies in it.
    pub(crate) fn contains(&self, real: &Path) -> bool {
        real.starts_with(&self.root)
    }

    /// A resolved path as the model reads it: relative if it is inside, and otherwise absolute.
    pub(crate) fn name_of(&self, real: &Path) -> String {
        match real.strip_prefix(&self.root) {
            Ok(relative) if relative.as_os_str().is_empty() => ".".into(),
            Ok(relative) => relative.to_string_lossy().into_owned(),
            Err(_) => real.to_string_lossy().into_owned(),
        }
    }
}

fn follow(real: &mut PathBuf, path: &Path, links: &mut usize) -> io::Result<()> {
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = real.pop(),
            Component::Prefix(_) | Component::RootDir => real.push(component),
            Component::Normal(name) => {
                real.push(name);
                if real.components().count() > MAX_DEPTH {
                    return Err(io::Error::other(format!("it is over {MAX_DEPTH} folders deep")));
                }
                let target = match fs::read_link(&real) {
                    Ok(target) => target,
                    // It may still be a link, which a shorter path through other links can reach.
                    Err(error) if error.kind() == io::ErrorKind::InvalidFilename => {
                        return Err(error);
                    }
                    Err(_) => continue,
                };
                // /proc/self is another process to a command than it is here.
                if real.starts_with("/proc") {
                    return Err(io::Error::other("links under /proc are not followed"));
                }
                *links += 1;
                if *links > MAX_LINKS {
                    return Err(io::Error::other("its symbolic links go round in a loop"));
                }
                real.pop();
                follow(real, &target, links)?;
            }
        }
    }
    Ok(())
}

/// Typed context of a sub-agent's run whose calls may only read. A sandbox shows the commands of
/// such a run a read-only workspace, so any command counts as a read.
pub(crate) struct ReadOnlyRun;

/// Every file and folder. It stands for a path that is not known, so it holds up no other session.
pub(crate) fn files() -> Resource {
    Resource::new("files").per_session()
}

/// The file or folder at a resolved path, with everything in it.
///
/// Case is folded, because on many file systems `a` and `A` are one file.
pub(crate) fn resource(real: &Path) -> Resource {
    real.components().fold(Resource::new("files"), |above, component| match component {
        Component::Normal(name) => above.child(name.to_string_lossy().to_lowercase()),
        _ => above,
    })
}

/// The links along any path. Whatever may add, move or remove a link writes it. Whatever resolves
/// a path reads it, and first waits until it has settled.
pub(crate) fn links() -> Resource {
    Resource::new("file-links").per_session()
}

/// Runs file system work off the async runtime.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
