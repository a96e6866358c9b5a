//! The working folder, and what a path in it really names.

use std::{
    fs, io,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use headstart::{Resource, RunContext};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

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
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workspace {
    root: Arc<Path>,
}

impl Workspace {
    /// The workspace at `folder`.
    ///
    /// # Errors
    ///
    /// If `folder` does not exist or is no folder.
    pub fn new(folder: impl AsRef<Path>) -> io::Result<Self> {
        let folder = folder.as_ref();
        let unusable = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot work in {}: {error}", folder.display()))
        };
        let root = fs::canonicalize(folder).map_err(unusable)?;
        if !root.is_dir() {
            return Err(unusable(io::ErrorKind::NotADirectory.into()));
        }
        Ok(Self { root: root.into() })
    }

    /// The folder's absolute path, with no links in it.
    pub fn path(&self) -> &Path {
        &self.root
    }

    /// The workspace of a run.
    pub(crate) fn of(cx: &RunContext) -> io::Result<Self> {
        match cx.get::<Self>() {
            Some(workspace) => Ok(workspace.clone()),
            None => Ok(Self { root: std::env::current_dir()?.into() }),
        }
    }

    /// Where `path` really lands: absolute, with every link followed, even one that dangles.
    /// Names that do not exist are taken as written, so creating files and folders never changes
    /// the answer. It blocks.
    pub(crate) fn resolve(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        let mut real = self.root.to_path_buf();
        follow(&mut real, path.as_ref(), &mut 0)?;
        Ok(real)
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
                let Ok(target) = fs::read_link(&real) else { continue };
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

/// Every file and folder.
pub(crate) fn files() -> Resource {
    Resource::new("files")
}

/// The file or folder at a resolved path, with everything in it.
///
/// Case is folded, because on many file systems `a` and `A` are one file.
pub(crate) fn resource(real: &Path) -> Resource {
    real.components().fold(files(), |above, component| match component {
        Component::Normal(name) => above.child(name.to_string_lossy().to_lowercase()),
        _ => above,
    })
}

/// The links along any path. Whatever may add, move or remove a link writes it. Whatever resolves
/// a path reads it, and first waits until it has settled.
pub(crate) fn links() -> Resource {
    Resource::new("file-links")
}

/// Runs file system work off the async runtime.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
