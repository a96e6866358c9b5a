//! Whether the model has seen a file's text, which `write_file` may then replace.
//!
//! What it has read is taken from the conversation, not noted when a read runs. So a read counts
//! only if its result reached the model: not if it was a guess, belongs to a broken reply or to the
//! write's own, or was compacted away. And it still counts in a session that is resumed.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
};

use headstart::{message::Block, session::Session};

use super::{Target, line_ends::lines, read::split_number};

/// How many written files a session remembers. A forgotten one has to be read again.
const MAX_WRITTEN: usize = 4096;

/// The hash of each text that the model has written, or has made by editing one that it had seen.
#[derive(Default)]
struct Written {
    hasher: RandomState,
    hashes: Mutex<HashMap<PathBuf, u64>>,
}

impl Written {
    fn hashes(&self) -> MutexGuard<'_, HashMap<PathBuf, u64>> {
        self.hashes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Notes that the model knows all of `text`, which it has just saved at `target`.
pub(super) fn remember(target: &Target, text: &str) {
    let written = Session::of(&target.cx).state::<Written>();
    let hash = written.hasher.hash_one(text);
    let mut hashes = written.hashes();
    if hashes.len() == MAX_WRITTEN {
        hashes.clear();
    }
    hashes.insert(target.real.clone(), hash);
}

/// The number of the first line of `text`, the content of `target`, that the model has not seen.
pub(super) fn first_unseen_line(target: &Target, text: &str) -> Option<usize> {
    let session = Session::of(&target.cx);
    let written = session.state::<Written>();
    let hash = written.hashes().get(&target.real).copied();
    if text.is_empty() || hash.is_some_and(|hash| hash == written.hasher.hash_one(text)) {
        return None;
    }

    let lines = lines(text);
    let line_at = |row: usize| lines.get(row).map(|line| line.trim_end_matches('\n'));
    let mut is_seen = vec![false; lines.len()];
    let messages = session.messages();
    let results = messages.iter().flat_map(|message| message.results());
    for shown in results.flat_map(|result| result.content.iter()).filter_map(Block::as_text) {
        // `cat` shows a file with no numbers.
        if shown == text {
            return None;
        }
        // One line that differs means that the result is of another file, or of an older version.
        let numbered = shown.split('\n').filter_map(split_number);
        if numbered.clone().all(|(number, line)| line_at(number.get() - 1) == Some(line)) {
            for (number, _) in numbered {
                is_seen[number.get() - 1] = true;
            }
        }
    }
    is_seen.iter().position(|is_seen| !is_seen).map(|row| row + 1)
}
