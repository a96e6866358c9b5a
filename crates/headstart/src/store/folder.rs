//! A folder of journals: the names of its files, and their listing. The listing blocks.

use std::{
    collections::BTreeMap,
    fmt::Write,
    fs, io,
    path::{Path, PathBuf},
};

use super::StoredSession;

const EXTENSION: &str = ".jsonl";
/// File systems allow 255 bytes. A longer name is split, and its first parts become folders.
const MAX_NAME_BYTES: usize = 240;
const SPLIT: &str = "/+";

/// A relative path that no other id shares, even where case is ignored, and that names no device.
pub(super) fn file_name(session: &str) -> String {
    let is_device = matches!(
        session.as_bytes(),
        b"con" | b"prn" | b"aux" | b"nul" | [b'c', b'o', b'm', _] | [b'l', b'p', b't', _]
    );
    let mut name = String::new();
    for byte in session.bytes() {
        match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' if !is_device => name.push(byte.into()),
            _ => _ = write!(name, "%{byte:02X}"),
        }
    }
    for at in (MAX_NAME_BYTES..name.len()).step_by(MAX_NAME_BYTES).rev() {
        name.insert_str(at, SPLIT);
    }
    name + EXTENSION
}

/// The id of the session whose file has this relative path, if there can be one.
pub(super) fn session_of(name: &str) -> Option<String> {
    let whole = name.strip_suffix(EXTENSION)?.replace(SPLIT, "");
    let mut parts = whole.split('%');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (hex, plain) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(hex, 16).ok()?);
        bytes.extend(plain.bytes());
    }
    String::from_utf8(bytes).ok().filter(|session| file_name(session) == name)
}

/// The folders that hold parts of a session's split name, from the inside out.
pub(super) fn folders_of_name(folder: &Path, session: &str) -> Vec<PathBuf> {
    let name = file_name(session);
    name.rmatch_indices(SPLIT).map(|(at, _)| folder.join(&name[..at])).collect()
}

/// The first `limit` sessions in `folder`, in the order of their ids. `wanted` gives the id that a
/// file's relative path stands for, if that session is to be listed.
pub(super) fn list(
    folder: &Path,
    wanted: impl Fn(&str) -> Option<String>,
    limit: usize,
) -> io::Result<Vec<StoredSession>> {
    let mut page = BTreeMap::new();
    let mut unread = vec![String::new()];
    while let Some(start) = unread.pop() {
        let Some(entries) = unless_missing(fs::read_dir(folder.join(&start).join(".")))? else {
            continue;
        };
        for entry in entries {
            let entry = entry?;
            let Ok(name) = entry.file_name().into_string() else { continue };
            let path = format!("{start}{name}");
            if name.len() >= MAX_NAME_BYTES && entry.file_type()?.is_dir() {
                unread.push(path + "/");
                continue;
            }
            let Some(id) = wanted(&path) else { continue };
            if page.len() == limit && page.keys().next_back() < Some(&id) {
                continue;
            }
            let Some(metadata) = unless_missing(fs::metadata(entry.path()))? else { continue };
            if metadata.is_file() && metadata.len() > 0 {
                page.insert(id, metadata.modified().ok());
            }
            if page.len() > limit {
                page.pop_last();
            }
        }
    }
    Ok(page.into_iter().map(|(id, modified)| StoredSession::new(id, modified)).collect())
}

fn unless_missing<T>(found: io::Result<T>) -> io::Result<Option<T>> {
    match found {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}
