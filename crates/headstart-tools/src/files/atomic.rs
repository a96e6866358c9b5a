//! Writes that happen whole or not at all.

use std::{
    fs::{self, File, Metadata, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use rustix::fs::Access;
use tempfile::Builder;

use super::Target;

const PREFIX: &str = ".headstart-";

/// Gives the target this content, and tells whether it is a new file.
///
/// The file is replaced by a rename, so its other hard links keep the old content. That is also
/// why calls on two hard links of one file do not conflict.
pub(super) fn write(target: &Target, content: &[u8]) -> io::Result<bool> {
    let path = &target.real;
    let old = match target.regular() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        found => Some(found?),
    };
    // A rename asks only the folder for permission.
    if let Some(old) = &old
        && (old.permissions().readonly() || rustix::fs::access(path, Access::WRITE_OK).is_err())
    {
        return Err(io::Error::other("the file is read-only."));
    }
    let folder = path.ancestors().skip(1).find(|folder| folder.exists());
    let folder = folder.ok_or(io::ErrorKind::NotFound)?;
    let written = match path.parent() == Some(folder) {
        true => replace(folder, path, old.as_ref(), content),
        false => create_with_folders(folder, path, content),
    };
    // The cause alone, without the random name of a temporary file.
    written.map_err(|error| match error.raw_os_error() {
        Some(_) => error,
        None => error.kind().into(),
    })?;
    Ok(old.is_none())
}

fn replace(folder: &Path, path: &Path, old: Option<&Metadata>, content: &[u8]) -> io::Result<()> {
    let mode = Permissions::from_mode(if old.is_some() { 0o600 } else { 0o666 });
    let mut staged = Builder::new().prefix(PREFIX).permissions(mode).tempfile_in(folder)?;
    let file = staged.as_file_mut();
    file.write_all(content)?;
    if let Some(old) = old {
        // Only root may give a file away, but anyone may pick among their own groups.
        _ = fchown(&*file, Some(old.uid()), Some(old.gid()))
            .or_else(|_| fchown(&*file, None, Some(old.gid())));
        file.set_permissions(old.permissions())?;
    }
    file.sync_data()?;
    staged.persist(path)?;
    Ok(())
}

/// Builds the missing folders and the file aside, and moves them in with one rename. So a failure
/// has no folder to take back, which a write of another file might be using by then.
fn create_with_folders(folder: &Path, path: &Path, content: &[u8]) -> io::Result<()> {
    let missing = path.strip_prefix(folder).map_err(io::Error::other)?;
    let stage = Builder::new().prefix(PREFIX).tempdir_in(folder)?;
    let staged = stage.path().join(missing);
    staged.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut file = File::create_new(staged)?;
    file.write_all(content)?;
    file.sync_data()?;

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
