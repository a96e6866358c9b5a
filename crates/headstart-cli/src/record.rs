//! `--record`: the session's timing, as one more line of a trace file.

use std::{
    fs::{File, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use headstart::event::{Outcome, TimingTrace};

/// How much of an existing file is looked at, to tell whether it is a trace.
const BYTES_CHECKED: u64 = 4096;

/// Gathers a session's runs. Clones share them.
#[derive(Clone, Debug)]
pub(crate) struct Recorder {
    pub(crate) path: PathBuf,
    with_content: bool,
    /// There is none until a run has had a reply.
    trace: Arc<Mutex<Option<TimingTrace>>>,
}

impl Recorder {
    /// Fails if the file holds something else, such as a stored session, that a line would spoil.
    pub(crate) fn new(path: &Path, with_content: bool) -> io::Result<Self> {
        if path.is_file() {
            let mut start = Vec::new();
            File::open(path)?.take(BYTES_CHECKED).read_to_end(&mut start)?;
            let start = String::from_utf8_lossy(&start);
            if !start.trim().is_empty() && !start.contains(r#""rounds""#) {
                return Err(io::Error::other("that file exists, and is no timing trace in UTF-8"));
            }
        }
        Ok(Self { path: path.to_owned(), with_content, trace: Arc::default() })
    }

    pub(crate) fn add(&self, outcome: &Outcome) {
        if outcome.timeline.requests.iter().all(|request| request.void) {
            return;
        }
        let mut trace = self.trace();
        let trace = trace.get_or_insert_default();
        if self.with_content {
            trace.add_with_content(&outcome.timeline, &outcome.messages);
        } else {
            trace.add(&outcome.timeline);
        }
    }

    /// Appends the session in one write, so that several processes can share the file.
    pub(crate) fn save(&self) -> io::Result<()> {
        let Some(trace) = self.trace().take() else { return Ok(()) };
        let mut file = File::options().create(true).append(true).mode(0o600).open(&self.path)?;
        // The file may have begun as a trace of timing alone, which others could read.
        if self.with_content && file.metadata()?.is_file() {
            file.set_permissions(Permissions::from_mode(0o600))?;
        }
        let line_break = if has_open_line(&self.path)? { "\n" } else { "" };
        file.write_all(format!("{line_break}{trace}\n").as_bytes())
    }

    fn trace(&self) -> MutexGuard<'_, Option<TimingTrace>> {
        self.trace.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether the file's last line has no line break, as some editors leave it.
fn has_open_line(path: &Path) -> io::Result<bool> {
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() == 0 {
        return Ok(false);
    }
    let mut last = [0];
    File::open(path)?.read_exact_at(&mut last, metadata.len() - 1)?;
    Ok(last != *b"\n")
}
