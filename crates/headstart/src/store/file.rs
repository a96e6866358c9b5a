//! A store of JSON Lines files.

use std::{
    fmt::Write,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use dashmap::{DashMap, Entry};

use super::{Record, Store, lines::Lines};
use crate::{
    error::{Error, ErrorKind},
    util::lock,
};

/// Keeps each session in a JSON Lines file that only its owner can read.
///
/// A file is created with its first record, and locked for as long as its session is in memory:
/// a second opener, in this process or another, gets [`ErrorKind::Conflict`]. Each append is synced
/// to the disk. A record that a crash tore is ignored; any other damage is an error, and the file
/// is left as it is. Clones are the same store.
///
/// ```no_run
/// # async fn chat(model: impl headstart::model::Model) -> Result<(), headstart::Error> {
/// use headstart::{Agent, store::FileStore};
///
/// let agent = Agent::builder(model).store(FileStore::new("sessions")).build()?;
/// agent.open("ada").await?.send("Where were we?").await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct FileStore {
    layout: Layout,
    held: Arc<DashMap<String, Hold>>,
}

#[derive(Clone, Debug)]
enum Layout {
    Folder(PathBuf),
    Single(PathBuf),
}

/// A session that is in use, and its file if it has one yet.
type Hold = Arc<Mutex<Option<Lines>>>;

impl FileStore {
    /// A store with one file for each session in `folder`, which is created when it is needed.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { layout: Layout::Folder(folder.into()), held: Arc::default() }
    }

    /// A store for one session, kept at `path` whatever its id.
    pub fn single(path: impl Into<PathBuf>) -> Self {
        Self { layout: Layout::Single(path.into()), held: Arc::default() }
    }

    /// Where a session's file is, or will be.
    pub fn path(&self, session: &str) -> PathBuf {
        match &self.layout {
            Layout::Folder(folder) => folder.join(file_name(session)),
            Layout::Single(path) => path.clone(),
        }
    }
}

impl Store for FileStore {
    async fn load(&self, session: &str) -> Result<Vec<Record>, Error> {
        let path = self.path(session);
        let hold = match self.held.entry(session.to_owned()) {
            Entry::Occupied(_) => return Err(Lines::in_use(&path)),
            Entry::Vacant(vacant) => vacant.insert(Hold::default()).clone(),
        };
        let mut claim = Claim { store: self, session, kept: false };
        let records = off_the_runtime(move || {
            let mut hold = lock(&hold);
            let (lines, records) = Lines::open(path, false)?.unzip();
            *hold = lines;
            Ok(records.unwrap_or_default())
        });
        records.await.inspect(|_| claim.kept = true)
    }

    async fn append(&self, session: &str, expected: u64, records: &[Record]) -> Result<(), Error> {
        let hold = self.held.entry(session.to_owned()).or_default().clone();
        let (path, records) = (self.path(session), records.to_vec());
        off_the_runtime(move || {
            let mut hold = lock(&hold);
            if hold.is_none() {
                *hold = Lines::open(path.clone(), expected == 0)?.map(|(lines, _)| lines);
            }
            match &mut *hold {
                // Nobody knows what a failed write has left, so the file has to be read again.
                Some(lines) if lines.count() == expected => {
                    lines.append(&records).inspect_err(|_| *hold = None)
                }
                _ => Err(Lines::moved_on(&path)),
            }
        })
        .await
    }

    fn release(&self, session: &str) {
        self.held.remove(session);
    }

    fn locate(&self, session: &str, index: u64) -> String {
        let hold = self.held.get(session).map(|hold| hold.clone());
        let line = hold.and_then(|hold| Some(hold.try_lock().ok()?.as_ref()?.line_of(index)));
        format!("line {} of {}", line.unwrap_or(index + 1), self.path(session).display())
    }
}

/// Releases a session whose load fails or is dropped.
struct Claim<'a> {
    store: &'a FileStore,
    session: &'a str,
    kept: bool,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if !self.kept {
            self.store.release(self.session);
        }
    }
}

async fn off_the_runtime<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|error| Err(Error::new(ErrorKind::Store, error.to_string())))
}

/// A name that no other id shares, even where case is ignored, and that names no device.
fn file_name(session: &str) -> String {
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
    name + ".jsonl"
}
