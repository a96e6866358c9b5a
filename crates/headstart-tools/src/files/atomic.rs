//! Writes that happen whole or not at all.
//!
//! On Linux the content is written and synced in a file with no name, which vanishes if the process
//! is killed. It gets a name only when it is complete.

use std::{
    fs::{self, File, Metadata},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use rustix::fs::Access;
use tempfile::Builder;

use super::{Target, attributes, unnamed};

const PREFIX: &str = ".headstart-";

/// The metadata of the target's file, if it has one. Take it before the content is read.
pub(super) fn existing(target: &Target) -> io::Result<Option<Metadata>> {
    match target.regular() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

/// Gives the file at `path` this content, unless it has changed since [`existing`] returned `old`.
///
/// The file is replaced by a rename, so its other hard links keep the old content. That is also
/// why calls on two hard links of one file do not conflict.
pub(super) fn write(path: &Path, content: &[u8], old: Option<&Metadata>) -> io::Result<()> {
    // A rename asks only the folder for permission.
    if let Some(old) = old
        && (old.permissions().readonly() || rustix::fs::access(path, Access::WRITE_OK).is_err())
    {
        return Err(io::Error::other("the file is read-only."));
    }
    let folder = path.ancestors().skip(1).find(|folder| folder.exists());
    let folder = folder.ok_or(io::ErrorKind::NotFound)?;
    let written = Staged::new(folder, content, old.map(|old| (path, old))).and_then(|staged| {
        if path.parent() == Some(folder) {
            put_in_place(folder, path, &staged)
        } else {
            create_with_folders(folder, path, &staged)
        }
    });
    written.map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => io::Error::other(
            "not written: it has just been changed by somebody else. Read it again.",
        ),
        _ if error.raw_os_error().is_some() => error,
        // The cause alone, without the random name of a temporary file.
        kind => kind.into(),
    })
}

/// The new content of a file, ready to be given a name.
struct Staged<'a> {
    content: &'a [u8],
    /// The file that it replaces.
    old: Option<(&'a Path, &'a Metadata)>,
    /// The content on disk, if the system has files with no name.
    unnamed: Option<File>,
}

impl<'a> Staged<'a> {
    fn new(
        folder: &Path,
        content: &'a [u8],
        old: Option<(&'a Path, &'a Metadata)>,
    ) -> io::Result<Self> {
        let mut staged = Self { content, old, unnamed: None };
        if let Ok(file) = unnamed::create(folder, staged.first_mode()) {
            staged.fill(&file)?;
            staged.unnamed = Some(file);
        }
        Ok(staged)
    }

    /// A replacement is private until it has the old file's owner and mode.
    fn first_mode(&self) -> u32 {
        if self.old.is_some() { 0o600 } else { 0o666 }
    }

    fn fill(&self, mut file: &File) -> io::Result<()> {
        file.write_all(self.content)?;
        if let Some((path, old)) = self.old {
            attributes::copy(path, old, file)?;
        }
        file.sync_data()
    }

    /// Gives the content a path that does not exist yet, in one step. It returns whether it could.
    fn link_at(&self, path: &Path) -> bool {
        self.unnamed.as_ref().is_some_and(|file| unnamed::link(file, path).is_ok())
    }

    /// Makes the content appear at a temporary path.
    fn create_at(&self, path: &Path) -> io::Result<()> {
        if self.link_at(path) {
            return Ok(());
        }
        let file =
            File::options().write(true).create_new(true).mode(self.first_mode()).open(path)?;
        self.fill(&file).inspect_err(|_| _ = fs::remove_file(path))
    }
}

/// A link cannot replace a file, so a replacement has a temporary name just before its rename.
/// It fails with `AlreadyExists` if the path holds a file other than the one to replace.
fn put_in_place(folder: &Path, path: &Path, staged: &Staged<'_>) -> io::Result<()> {
    if staged.old.is_none() && staged.link_at(path) {
        return Ok(());
    }
    let named = Builder::new().prefix(PREFIX).make_in(folder, |path| staged.create_at(path))?;
    let version = |file: &Metadata| (file.ino(), file.len(), file.modified().ok());
    if fs::metadata(path).ok().as_ref().map(version) != staged.old.map(|(_, old)| version(old)) {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    Ok(named.persist(path)?)
}

/// Builds the missing folders and the file aside, and moves them in with one rename. So a failure
/// has no folder to take back, which a write of another file might be using by then.
fn create_with_folders(folder: &Path, path: &Path, staged: &Staged<'_>) -> io::Result<()> {
    let missing = path.strip_prefix(folder).map_err(io::Error::other)?;
    let stage = Builder::new().prefix(PREFIX).tempdir_in(folder)?;
    let file = stage.path().join(missing);
    file.parent().map_or(Ok(()), fs::create_dir_all)?;
    staged.create_at(&file)?;

    let mut top = PathBuf::new();
    for name in missing {
        top.push(name);
        match fs::rename(stage.path().join(&top), folder.join(&top)) {
            // Another write has just made this folder.
            Err(_) if top != missing && folder.join(&top).is_dir() => {}
            moved => return moved,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(folder: &Path) -> Vec<std::ffi::OsString> {
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name()).collect()
    }

    /// So a process that is killed while it writes leaves nothing.
    #[cfg(target_os = "linux")]
    #[test]
    fn content_has_no_name_until_it_is_complete() {
        let folder = tempfile::tempdir().unwrap();
        unnamed::create(folder.path(), 0o600).expect("TMPDIR's file system must have O_TMPFILE");
        let staged = Staged::new(folder.path(), b"new", None).unwrap();
        assert!(names(folder.path()).is_empty());
        assert!(staged.link_at(&folder.path().join("a")));
        assert_eq!(fs::read(folder.path().join("a")).unwrap(), b"new");
    }

    #[test]
    fn what_is_saved_while_the_content_is_staged_is_not_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        fs::write(&path, "old").unwrap();
        let old = fs::metadata(&path).unwrap();
        fs::write(&path, "the user's").unwrap();
        for old in [None, Some(&old)] {
            let error = write(&path, b"new", old).unwrap_err();
            assert!(error.to_string().contains("just been changed"), "{error}");
            assert_eq!(fs::read(&path).unwrap(), b"the user's");
            assert_eq!(names(folder.path()), ["a"]);
        }
    }

    #[test]
    fn a_system_without_unnamed_files_uses_a_temporary_name() {
        let folder = tempfile::tempdir().unwrap();
        let staged = Staged { content: b"new", old: None, unnamed: None };
        put_in_place(folder.path(), &folder.path().join("a"), &staged).unwrap();
        assert_eq!(names(folder.path()), ["a"]);
        assert_eq!(fs::read(folder.path().join("a")).unwrap(), b"new");
    }
}
