//! Tokens in a private folder.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use headstart::BoxError;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use tokio::{task::spawn_blocking, time::sleep};

use super::store::{TokenKey, TokenStore, Tokens};

const LOCK_PAUSE: Duration = Duration::from_millis(20);

/// Keeps tokens in a folder, with a file for each server and user. Several processes can share it.
///
/// The files are not encrypted. On Unix, only their owner can read them or the folders that the
/// store makes.
#[derive(Clone, Debug)]
pub struct FileTokenStore {
    folder: PathBuf,
}

impl FileTokenStore {
    /// The store in `folder`, which is made when it is first needed.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    /// Does `work` on a blocking thread, with the folder and the key's file of this `extension`.
    async fn with_file<T: Send + 'static>(
        &self,
        key: &TokenKey,
        extension: &str,
        work: impl FnOnce(&Path, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, BoxError> {
        // A URL has no line break, so no two keys have the same text.
        let digest = Sha256::digest(format!("{}\n{}", key.server(), key.user()));
        let name: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        let (folder, file) = (self.folder.clone(), self.folder.join(format!("{name}.{extension}")));
        let done = spawn_blocking(move || work(&folder, &file)).await?;
        Ok(done.map_err(|error| format!("{}: {error}", self.folder.display()))?)
    }
}

impl TokenStore for FileTokenStore {
    async fn load(&self, key: &TokenKey) -> Result<Option<Tokens>, BoxError> {
        self.with_file(key, "json", |_, file| match fs::read(file) {
            Ok(bytes) => Ok(Some(Tokens::new(String::from_utf8_lossy(&bytes)))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        })
        .await
    }

    async fn save(&self, key: &TokenKey, tokens: Tokens) -> Result<(), BoxError> {
        self.with_file(key, "json", move |folder, file| {
            make_private(folder)?;
            // A temporary file is private from the start.
            let mut new = NamedTempFile::new_in(folder)?;
            new.write_all(tokens.as_str().as_bytes())?;
            new.as_file().sync_all()?;
            new.persist(file)?;
            Ok(())
        })
        .await
    }

    async fn lock(&self, key: &TokenKey) -> Result<impl Send + 'static, BoxError> {
        let file = self.with_file(key, "lock", |folder, file| {
            make_private(folder)?;
            File::create(file)
        });
        let file = file.await?;
        // A thread that blocked on the lock could not be cancelled.
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => sleep(LOCK_PAUSE).await,
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
    }
}

fn make_private(folder: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}
