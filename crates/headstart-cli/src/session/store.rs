//! A session's file, with the program's [`Setup`] inside it.
//!
//! The setup is one more member of a record, which the runtime passes over. So it is stored
//! atomically with the words that it protects, and goes wherever the file goes. The last one counts.

use std::{
    path::Path,
    pin::pin,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures_util::{Stream, TryStreamExt};
use headstart::{
    Error, ErrorKind,
    store::{FileStore, Record, Store, StoredSession},
};
use serde::Deserialize;

use super::{ID, setup::Setup};
use crate::{args::Options, exit::Failure};

#[derive(Debug)]
pub(crate) struct SessionStore {
    file: FileStore,
    /// The setup as JSON, until a record has carried it.
    unstored: Mutex<Option<String>>,
}

impl SessionStore {
    /// The store for `path`. The setup that it holds fills in what `options` leave open.
    pub(crate) async fn open(path: &Path, options: &mut Options) -> Result<Self, Failure> {
        let file = FileStore::single(path);
        let found = last_setup(&file).await;
        file.release(ID);
        let (stored, has_records) = found.map_err(Failure::misuse)?;
        match &stored {
            Some(setup) => setup.apply(options)?,
            None if has_records && !options.model.is_chosen() => {
                return Err(Failure::misuse(format!(
                    "{} does not say which provider it was held with. Give its flags once more, \
                     such as --provider anthropic, and it will keep them",
                    path.display()
                )));
            }
            None => {}
        }
        let changed = Some(Setup::of(options)).filter(|setup| stored.as_ref() != Some(setup));
        let unstored = changed.as_ref().map(serde_json::to_string).transpose();
        Ok(Self { file, unstored: Mutex::new(unstored.map_err(Failure::new)?) })
    }

    fn unstored(&self) -> MutexGuard<'_, Option<String>> {
        self.unstored.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The file's last setup, and whether it has any records.
async fn last_setup(file: &FileStore) -> Result<(Option<Setup>, bool), Error> {
    #[derive(Deserialize)]
    struct Carrier {
        program: Option<Setup>,
    }
    let (mut setup, mut index) = (None, 0);
    let mut parts = pin!(file.load(ID));
    while let Some(part) = parts.try_next().await? {
        for record in part {
            let carrier: Carrier = serde_json::from_str(record.as_str()).map_err(|why| {
                let place = file.locate(ID, index);
                Error::new(ErrorKind::Store, format!("{place} has flags that are damaged: {why}"))
            })?;
            setup = carrier.program.or(setup);
            index += 1;
        }
    }
    Ok((setup, index > 0))
}

impl Store for SessionStore {
    async fn append(&self, session: &str, expected: u64, records: &[Record]) -> Result<(), Error> {
        let mut records = records.to_vec();
        let setup = self.unstored().clone();
        let (Some(setup), Some(first)) = (setup, records.first_mut()) else {
            return self.file.append(session, expected, &records).await;
        };
        let members = first.as_str().strip_suffix('}').expect("a record is a JSON object");
        *first = Record::new(format!(r#"{members},"program":{setup}}}"#));
        self.file.append(session, expected, &records).await?;
        *self.unstored() = None;
        Ok(())
    }

    fn load(&self, session: &str) -> impl Stream<Item = Result<Vec<Record>, Error>> {
        self.file.load(session)
    }

    async fn count(&self, session: &str) -> Result<u64, Error> {
        self.file.count(session).await
    }

    async fn list(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<StoredSession>, Error> {
        self.file.list(prefix, after, limit).await
    }

    async fn delete(&self, session: &str) -> Result<(), Error> {
        self.file.delete(session).await
    }

    fn lease(&self) -> Option<Duration> {
        self.file.lease()
    }

    fn release(&self, session: &str) {
        self.file.release(session);
    }

    fn locate(&self, session: &str, index: u64) -> String {
        self.file.locate(session, index)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::args::Command;

    const OLD: &str = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../headstart/tests/fixtures/stored/7496c1b/program-session.jsonl"
    );

    #[tokio::test]
    async fn a_session_with_no_setup_goes_to_no_provider_by_default() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::copy(OLD, &file).unwrap();
        let env_names_a_server = std::env::var_os("ANTHROPIC_BASE_URL").is_some();
        for (flag, opens) in [("--json", env_names_a_server), ("--provider=anthropic", true)] {
            let Command::Chat(mut options) = Command::parse_from(["headstart", "chat", flag])
            else {
                unreachable!()
            };
            assert_eq!(
                SessionStore::open(file.path(), &mut options).await.is_ok(),
                opens,
                "{flag}"
            );
        }
    }
}
