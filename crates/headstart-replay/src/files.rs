//! Finds trace files and reads them.

use std::{
    fmt,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use headstart::{Error, ErrorKind};
use walkdir::{DirEntry, WalkDir};

use crate::trace::{Session, Trace};

const MAX_FILE_BYTES: u64 = 256 << 20;

/// Reads every file before any is played, so that a mistake is reported at once.
pub(crate) fn read_all(paths: &[impl AsRef<Path>]) -> Result<Vec<Trace>, Error> {
    let mut traces = Vec::new();
    for path in paths {
        for file in find(path.as_ref())? {
            traces.push(read(file)?);
        }
    }
    if traces.iter().all(|trace| trace.sessions.is_empty()) {
        let paths: Vec<_> = paths.iter().map(|path| path.as_ref().display().to_string()).collect();
        return Err(bad_input(format!("there is no session in {}", paths.join(", "))));
    }
    Ok(traces)
}

/// The path itself or, for a folder, the `.jsonl` files below it that are not hidden.
fn find(path: &Path) -> Result<Vec<PathBuf>, Error> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let is_shown = |entry: &DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_shown) {
        let file = entry.map_err(|error| unreadable(path, error))?.into_path();
        if file.extension().is_some_and(|it| it.eq_ignore_ascii_case("jsonl")) && !file.is_dir() {
            files.push(file);
        }
    }
    if files.is_empty() {
        return Err(bad_input(format!("there is no .jsonl file below {}", path.display())));
    }
    Ok(files)
}

fn read(path: PathBuf) -> Result<Trace, Error> {
    let bytes = read_bytes(&path).map_err(|error| unreadable(&path, error))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(unreadable(&path, "it is not UTF-8; save it as UTF-8"));
    }
    let lines = text.lines().flat_map(|line| line.trim_end().split('\r'));
    let mut sessions = Vec::new();
    for (number, line) in (1..).zip(lines) {
        let line = line.trim_end();
        if line.starts_with('\u{FEFF}') {
            let why = "has a byte-order mark, as if files were joined; give them one by one";
            return Err(unreadable(&path, format!("line {number} {why}")));
        }
        if !line.is_empty() {
            let session = Session::parse(line)
                .map_err(|why| bad_input(format!("{}, line {number}: {why}", path.display())))?;
            sessions.push((number, session));
        }
    }
    Ok(Trace { path, sessions })
}

fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is over 256 MiB; split it between two lines"));
    }
    Ok(bytes)
}

fn unreadable(path: &Path, cause: impl fmt::Display) -> Error {
    bad_input(format!("cannot read {}: {cause}", path.display()))
}

fn bad_input(message: String) -> Error {
    Error::new(ErrorKind::Config, message)
}
