//! One locked JSON Lines file. Everything here blocks.

use std::{
    fs::{self, DirBuilder, File, Metadata, TryLockError},
    io::{self, BufReader, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use super::{
    Record,
    line::{self, Content, MAX_RECORD_BYTES},
};
use crate::error::{Error, ErrorKind};

/// Roughly how much of a file is read at a time.
const PART_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(super) struct Lines {
    file: File,
    path: PathBuf,
    count: u64,
    /// For each blank line, how many records come before it.
    blanks: Vec<u64>,
    /// How much of the file has been read, and how much of that is left without a torn record.
    length: u64,
    sound: u64,
    lacks_newline: bool,
    is_at_end: bool,
    has_been_written: bool,
}

impl Lines {
    /// Locks a file. `None` if there is none, and `create` is not set.
    pub(super) fn open(path: PathBuf, create: bool) -> Result<Option<Self>, Error> {
        let Some(lines) = Self::open_unlocked(path, create)? else { return Ok(None) };
        match lines.file.try_lock() {
            Ok(()) => Ok(Some(lines)),
            Err(TryLockError::WouldBlock) => Err(Self::in_use(&lines.path)),
            Err(TryLockError::Error(error)) => Err(failed("lock", &lines.path, error)),
        }
    }

    /// The number of records in a file that someone else may hold.
    pub(super) fn count_unlocked(path: PathBuf) -> Result<u64, Error> {
        let Some(mut lines) = Self::open_unlocked(path, false)? else { return Ok(0) };
        lines.skip_to_end()?;
        Ok(lines.count)
    }

    fn open_unlocked(path: PathBuf, create: bool) -> Result<Option<Self>, Error> {
        let file = match open_private(&path, create) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !create => return Ok(None),
            opened => opened.map_err(|error| failed("open", &path, error))?,
        };
        Ok(Some(Self {
            file,
            path,
            count: 0,
            blanks: vec![],
            length: 0,
            sound: 0,
            lacks_newline: false,
            is_at_end: false,
            has_been_written: false,
        }))
    }

    pub(super) fn in_use(path: &Path) -> Error {
        Error::new(ErrorKind::Conflict, format!("{} is already open elsewhere", path.display()))
    }

    pub(super) fn moved_on(path: &Path) -> Error {
        Error::new(ErrorKind::Conflict, format!("another writer has changed {}", path.display()))
    }

    pub(super) fn count(&self) -> u64 {
        self.count
    }

    /// The line that holds the record at `index`, counting lines from 1.
    pub(super) fn line_of(&self, index: u64) -> u64 {
        index + 1 + self.blanks.partition_point(|&before| before <= index) as u64
    }

    pub(super) fn append(&mut self, records: &[Record]) -> Result<(), Error> {
        if records.iter().any(|record| record.as_str().len() as u64 > MAX_RECORD_BYTES) {
            return Err(failed("write", &self.path, io::Error::other("a record is over 1 GiB")));
        }
        // An editor takes no notice of the lock, and what goes to a replaced file is lost.
        match (self.file.metadata(), fs::metadata(&self.path)) {
            (Ok(ours), Ok(named)) if is_same(&ours, &named) && named.len() == self.length => {}
            (Err(error), _) | (_, Err(error)) => return Err(failed("write", &self.path, error)),
            _ => return Err(Self::moved_on(&self.path)),
        }
        let mut text = String::from(if self.lacks_newline { "\n" } else { "" });
        text.extend(records.iter().flat_map(|record| [record.as_str(), "\n"]));
        self.write(text.as_bytes()).map_err(|error| failed("write", &self.path, error))?;
        self.count += records.len() as u64;
        self.sound += text.len() as u64;
        (self.length, self.lacks_newline) = (self.sound, false);
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if !std::mem::replace(&mut self.has_been_written, true) {
            make_private(&self.file);
        }
        if self.count == 0 {
            sync_name(&self.path)?;
        }
        if self.sound < self.length {
            self.file.set_len(self.sound)?;
        }
        self.file.seek(SeekFrom::Start(self.sound))?;
        self.file.write_all(bytes)?;
        self.file.sync_data()
    }

    /// Whether all of the file has been read.
    pub(super) fn is_at_end(&self) -> bool {
        self.is_at_end
    }

    /// Reads the next few records.
    pub(super) fn read_part(&mut self) -> Result<Vec<Record>, Error> {
        let unreadable = |error| failed("read", &self.path, error);
        let mut reader = BufReader::with_capacity(64 << 10, &self.file);
        reader.seek(SeekFrom::Start(self.length)).map_err(unreadable)?;
        let part_end = self.length + PART_BYTES;
        let mut records = Vec::new();
        while self.length < part_end {
            let Some(line) = line::read(&mut reader, self.count > 0).map_err(unreadable)? else {
                self.is_at_end = true;
                break;
            };
            let is_torn = matches!(line.content, Content::Torn);
            match line.content {
                Content::Record(record) => {
                    records.push(record);
                    self.count += 1;
                }
                Content::Blank => self.blanks.push(self.count),
                Content::Torn => {}
                Content::Damaged(why) => return Err(self.damaged(why)),
            }
            self.length += line.length;
            if !is_torn {
                self.sound = self.length;
                self.lacks_newline = !line.is_ended;
            }
        }
        Ok(records)
    }

    /// Counts the records that have not been read, which an append has to follow.
    pub(super) fn skip_to_end(&mut self) -> Result<(), Error> {
        while !self.is_at_end {
            self.read_part()?;
        }
        Ok(())
    }

    /// Removes the file, whatever it holds.
    pub(super) fn delete(self) -> Result<(), Error> {
        let removed = fs::remove_file(&self.path).and_then(|()| sync_name(&self.path));
        removed.map_err(|error| failed("delete", &self.path, error))
    }

    fn damaged(&self, why: &str) -> Error {
        let (line, path) = (self.line_of(self.count), self.path.display());
        let message = match self.count {
            0 => format!("{path} is not a session's journal: line {line} is {why}"),
            _ => format!("line {line} of {path} is damaged: it is {why}"),
        };
        Error::new(ErrorKind::Store, message)
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        // Closing is not enough: a child process shares the lock between its fork and its exec.
        _ = self.file.unlock();
    }
}

pub(super) fn failed(verb: &str, path: &Path, error: io::Error) -> Error {
    let message = format!("cannot {verb} {}: {error}", path.display());
    Error::new(ErrorKind::Store, message).with_source(error)
}

fn open_private(path: &Path, create: bool) -> io::Result<File> {
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let (mut options, mut folders) = (File::options(), DirBuilder::new());
    #[cfg(unix)]
    {
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
    }
    if create {
        let folder = folder_of(path);
        let is_missing = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.exists();
        let missing: Vec<_> = folder.ancestors().take_while(is_missing).collect();
        folders.recursive(true).create(folder)?;
        missing.into_iter().try_for_each(sync_name)?;
    }
    options.read(true).write(true).create(create).truncate(false).open(path)
}

/// Someone else may have made the file, with `touch`, `cp` or an editor.
#[cfg(unix)]
fn make_private(file: &File) {
    use std::os::unix::fs::PermissionsExt;
    // Some file systems have no modes to set.
    _ = file.set_permissions(fs::Permissions::from_mode(0o600));
}

#[cfg(not(unix))]
fn make_private(_file: &File) {}

/// Makes the entry for `path` in its folder durable, where a folder can be synced.
fn sync_name(path: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder_of(path))?.sync_all() } else { Ok(()) }
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(unix)]
fn is_same(one: &Metadata, other: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

#[cfg(not(unix))]
fn is_same(one: &Metadata, other: &Metadata) -> bool {
    one.len() == other.len()
}
