//! A store of JSON Lines files.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use dashmap::{DashMap, Entry};
use futures_core::Stream;
use futures_util::stream;

use super::{
    Record, Store, StoredSession,
    folder::{self, file_name},
    id,
    lines::{Lines, failed, folder_of},
};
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
/// Files get mode 0600, and new folders 0700. A file's name is the session's id, with every byte
/// other than `a-z`, `0-9`, `-` and `_` written as `%XX`. A name of over 240 bytes is split into
/// folders. Each page of a listing reads the whole folder.
///
/// A byte order mark, CRLF line ends, blank lines and a missing final newline do no harm. A record
/// has at most 1 GiB. If an open file is replaced, or edited to another length, the next append
/// fails.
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

    /// A store for one session, kept at `path` whatever its id. Its forks and sub-agents are kept
    /// beside it.
    pub fn single(path: impl Into<PathBuf>) -> Self {
        Self { layout: Layout::Single(path.into()), held: Arc::default() }
    }

    /// Where a session's file is, or will be.
    pub fn path(&self, session: &str) -> PathBuf {
        match &self.layout {
            Layout::Folder(folder) => folder.join(file_name(session)),
            Layout::Single(path) => {
                let mut path = path.clone();
                path.as_mut_os_string().push(&session[id::root_of(session).len()..]);
                path
            }
        }
    }

    /// Takes hold of a session that nobody in this process holds.
    fn hold(&self, session: &str) -> Result<Hold, Error> {
        match self.held.entry(session.to_owned()) {
            Entry::Occupied(_) => Err(Lines::in_use(&self.path(session))),
            Entry::Vacant(vacant) => Ok(vacant.insert(Hold::default()).clone()),
        }
    }

    /// Locks a session, and reads the first part of its records.
    async fn open(&self, session: &str) -> Result<(Vec<Record>, Hold), Error> {
        let hold = self.hold(session)?;
        let mut claim = Claim { store: self, session, kept: false };
        let path = self.path(session);
        let opened = off_the_runtime(move || {
            let mut first = Vec::new();
            if let Some(mut lines) = Lines::open(path, false)? {
                first = lines.read_part()?;
                *lock(&hold) = Some(lines);
            }
            Ok((first, hold))
        });
        opened.await.inspect(|_| claim.kept = true)
    }
}

impl Store for FileStore {
    fn load(&self, session: &str) -> impl Stream<Item = Result<Vec<Record>, Error>> + Send {
        stream::try_unfold(None, move |hold: Option<Hold>| async move {
            match hold {
                None => self.open(session).await.map(|(first, hold)| Some((first, Some(hold)))),
                Some(hold) => Ok(next_part(&hold).await?.map(|part| (part, Some(hold)))),
            }
        })
    }

    async fn append(&self, session: &str, expected: u64, records: &[Record]) -> Result<(), Error> {
        let hold = self.held.entry(session.to_owned()).or_default().clone();
        let (path, records) = (self.path(session), records.to_vec());
        off_the_runtime(move || {
            let mut hold = lock(&hold);
            if hold.is_none() {
                *hold = Lines::open(path.clone(), expected == 0)?;
            }
            if let Some(lines) = &mut *hold {
                lines.skip_to_end().inspect_err(|_| *hold = None)?;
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

    async fn count(&self, session: &str) -> Result<u64, Error> {
        let hold = self.held.get(session).map(|hold| hold.clone()).unwrap_or_default();
        let path = self.path(session);
        off_the_runtime(move || match lock(&hold).as_ref().filter(|lines| lines.is_at_end()) {
            Some(lines) => Ok(lines.count()),
            None => Lines::count_unlocked(path),
        })
        .await
    }

    async fn list(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<StoredSession>, Error> {
        // A single file does not know its session's id, unless the prefix tells it.
        let (folder, single) = match (&self.layout, prefix.strip_suffix('~')) {
            (Layout::Folder(folder), _) => (folder.clone(), None),
            (Layout::Single(path), Some(parent)) => {
                let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
                (folder_of(path).to_owned(), Some((name, id::root_of(parent).to_owned())))
            }
            (Layout::Single(_), None) => {
                let message = "a store of a single file does not know its session's id";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        };
        let (prefix, after) = (prefix.to_owned(), after.map(str::to_owned));
        let wanted = move |name: &str| {
            let id = match &single {
                Some((file, root)) => Some(format!("{root}{}", name.strip_prefix(file)?))
                    .filter(|id| id::root_of(id) == root)?,
                None => folder::session_of(name)?,
            };
            (id.starts_with(&prefix) && Some(&id) > after.as_ref()).then_some(id)
        };
        off_the_runtime(move || {
            folder::list(&folder, wanted, limit).map_err(|error| failed("list", &folder, error))
        })
        .await
    }

    async fn delete(&self, session: &str) -> Result<(), Error> {
        self.hold(session)?;
        let _claim = Claim { store: self, session, kept: false };
        let path = self.path(session);
        let folders = match &self.layout {
            Layout::Folder(folder) => folder::folders_of_name(folder, session),
            Layout::Single(_) => Vec::new(),
        };
        off_the_runtime(move || {
            Lines::open(path, false)?.map_or(Ok(()), Lines::delete)?;
            // A folder that another session shares is not empty, and stays.
            _ = folders.into_iter().try_for_each(fs::remove_dir);
            Ok(())
        })
        .await
    }

    fn lease(&self) -> Option<Duration> {
        None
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

/// Releases a session when it is dropped, unless the session is to be kept.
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

/// The next part of the records of a session that is being loaded, or `None` after the last.
async fn next_part(hold: &Hold) -> Result<Option<Vec<Record>>, Error> {
    if lock(hold).as_ref().is_none_or(Lines::is_at_end) {
        return Ok(None);
    }
    let hold = hold.clone();
    off_the_runtime(move || lock(&hold).as_mut().map(Lines::read_part).transpose()).await
}

async fn off_the_runtime<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|error| Err(Error::new(ErrorKind::Store, error.to_string())))
}
