//! The two stores, and the journal's format.

mod deleting;
mod leases;

use std::{fs, path::PathBuf};

use futures_util::{FutureExt, TryStreamExt};
use headstart::{
    Agent, Error, ErrorKind,
    session::Session,
    store::{FileStore, MemoryStore, Store},
};
use headstart_sim::check_store;
use tempfile::TempDir;

use crate::{conversing::*, support::*};

/// A journal file in a folder of its own.
struct Journal {
    path: PathBuf,
    _folder: TempDir,
}

impl Journal {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { path: folder.path().join("chat.jsonl"), _folder: folder }
    }

    /// A journal of one exchange, and its text.
    async fn used() -> (Self, String) {
        let journal = Self::new();
        journal.say("Hi.").await;
        let text = fs::read_to_string(&journal.path).unwrap();
        (journal, text)
    }

    async fn open(&self) -> Result<Session, Error> {
        Agent::builder(echo()).store(FileStore::single(&self.path)).build()?.open("s").await
    }

    /// Adds an exchange, and returns how many messages there then are.
    async fn say(&self, prompt: &str) -> usize {
        let session = self.open().await.unwrap();
        session.send(prompt).await.unwrap();
        session.close().await;
        session.messages().len()
    }

    /// Why a file with these bytes is refused, which must leave it as it is.
    async fn refusal(&self, bytes: impl AsRef<[u8]>) -> String {
        fs::write(&self.path, &bytes).unwrap();
        let error = self.open().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Store, "{error}");
        assert_eq!(fs::read(&self.path).unwrap(), bytes.as_ref());
        assert_has(error.to_string(), "chat.jsonl");
        error.to_string()
    }
}

#[tokio::test]
async fn the_memory_store_keeps_the_contract() {
    check_store(MemoryStore::new()).await;
}

#[tokio::test]
async fn the_file_store_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    check_store(FileStore::new(folder.path().join("sessions"))).await;
    assert_eq!(folder.path().read_dir().unwrap().count(), 1, "no id leads out of the folder");
}

#[tokio::test]
#[should_panic(expected = "must fail with ErrorKind::Conflict")]
async fn the_suite_catches_a_store_that_takes_a_stale_append() {
    check_store(Shaky { is_careless: true, ..Shaky::default() }).await;
}

#[test]
fn file_names_are_safe_on_any_system() {
    let store = FileStore::new("");
    let names = ["ada-1", "Ada", "..", "a/b", "nul", "é"].map(|id| store.path(id));
    let expected = ["ada-1", "%41da", "%2E%2E", "a%2Fb", "%6E%75%6C", "%C3%A9"];
    assert_eq!(names, expected.map(|name| PathBuf::from(format!("{name}.jsonl"))));
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn files_and_new_folders_are_private_and_made_only_when_needed() {
    use std::os::unix::fs::PermissionsExt;
    let mode = |path: PathBuf| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let root = tempfile::tempdir().unwrap();
    let store = FileStore::new(root.path().join("a/b"));
    let agent = Agent::builder(echo()).store(store.clone()).build().unwrap();
    let session = agent.open("s").await.unwrap();
    assert_eq!(root.path().read_dir().unwrap().count(), 0);
    session.send("Hi.").await.unwrap();
    let made = [root.path().join("a"), root.path().join("a/b"), store.path("s")];
    assert_eq!(made.map(mode), [0o700, 0o700, 0o600]);

    let touched = Journal::new();
    fs::write(&touched.path, "").unwrap();
    touched.say("Hi.").await;
    assert_eq!(mode(touched.path.clone()), 0o600);
    fs::set_permissions(&touched.path, fs::Permissions::from_mode(0o644)).unwrap();
    touched.say("Again.").await;
    assert_eq!(mode(touched.path), 0o600);
}

#[tokio::test(start_paused = true)]
async fn a_journal_that_is_open_is_refused_until_it_is_let_go() {
    let (journal, _) = Journal::used().await;
    let first = journal.open().await.unwrap();
    for _ in 0..2 {
        assert_eq!(journal.open().await.unwrap_err().kind(), ErrorKind::Conflict);
    }
    drop(first);
    assert_eq!(journal.say("Again.").await, 4);

    let store = FileStore::single(&journal.path);
    let [one, other] =
        [(); 2].map(|()| Agent::builder(echo()).store(store.clone()).build().unwrap());
    let _first = one.open("s").await.unwrap();
    assert_eq!(other.open("s").await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(journal.open().await.unwrap_err().kind(), ErrorKind::Conflict);
}

#[tokio::test(start_paused = true)]
async fn of_two_who_open_a_new_journal_only_the_first_to_write_may() {
    let journal = Journal::new();
    let [first, second, third] = [journal.open().await, journal.open().await, journal.open().await];
    let first = first.unwrap();
    first.send("Mine.").await.unwrap();
    assert_eq!(second.unwrap().send("No.").await.unwrap_err().kind(), ErrorKind::Conflict);
    first.close().await;
    assert_eq!(third.unwrap().send("No.").await.unwrap_err().kind(), ErrorKind::Conflict);
}

#[tokio::test(start_paused = true)]
async fn a_torn_record_stays_until_the_next_append() {
    let (journal, text) = Journal::used().await;
    for tail in [&br#"{"format":1,"seq":4,"n":1e"#[..], b"{", b"{\"for\0\0\0x", &[0; 9000]] {
        let torn = [text.as_bytes(), tail].concat();
        fs::write(&journal.path, &torn).unwrap();
        assert_eq!(journal.open().await.unwrap().messages().len(), 2);
        assert_eq!(fs::read(&journal.path).unwrap(), torn);
        assert_eq!([journal.say("Two.").await, journal.say("Three.").await], [4, 6]);
    }
}

#[tokio::test(start_paused = true)]
async fn what_an_editor_does_is_harmless() {
    let (journal, text) = Journal::used().await;
    let saved = [
        format!("\u{feff}{text}"),
        text.replace('\n', "\r\n"),
        text.replace('\n', " \n\n"),
        text.trim_end().to_owned(),
        text.clone() + "  ",
    ];
    for text in saved {
        fs::write(&journal.path, &text).unwrap();
        assert_eq!([journal.say("Two.").await, journal.say("Three.").await], [4, 6]);
        assert!(fs::read_to_string(&journal.path).unwrap().starts_with(&text));
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_that_is_no_journal_is_refused() {
    let journal = Journal::new();
    let files: [&[u8]; 8] = [
        b"Buy milk",
        b"Buy milk\n",
        b"42",
        b"{\"name\": \"app\"}",
        b"{\"name\": \"ap",
        b"{\n  \"format\": 1\n}\n",
        b"\x89PNG\r\n",
        &[0; 64],
    ];
    for bytes in files {
        assert_has(journal.refusal(bytes).await, "line 1");
    }
    fs::remove_file(&journal.path).unwrap();
    fs::create_dir(&journal.path).unwrap();
    assert_has(journal.open().await.unwrap_err().to_string(), "not a regular file");
}

#[tokio::test(start_paused = true)]
async fn damage_is_named_by_its_line() {
    let (journal, text) = Journal::used().await;
    let second = text.lines().nth(1).unwrap();
    let cases = [
        (text.replace(second, &second[..20]), "line 2", "damaged"),
        (text.replace(second, &second.replace("format\":3", "format\":4")), "line 2", "format 4"),
        (text.replace(second, ""), "line 3", "out of sequence"),
        (format!("\n\n{}", text.replace("delivered", "devoured")), "line 4", "devoured"),
        (text.replace("delivered", "settled"), "line 2", "not there"),
        (text.clone() + "my note", "line 5", "damaged"),
        (text.trim_end().to_owned() + ",", "line 4", "damaged"),
        (text.replace('\n', "\r"), "line 1", "not a whole JSON object"),
    ];
    for (text, line, cause) in cases {
        let refusal = journal.refusal(text).await;
        assert_has(&refusal, line);
        assert_has(&refusal, cause);
    }
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn nothing_is_appended_to_a_file_that_was_replaced() {
    let (journal, text) = Journal::used().await;
    let session = journal.open().await.unwrap();
    let copy = journal.path.with_extension("new");
    fs::write(&copy, text).unwrap();
    fs::rename(copy, &journal.path).unwrap();
    assert_eq!(session.send("Lost?").await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(journal.say("Again.").await, 4);
}

#[tokio::test(start_paused = true)]
async fn a_huge_file_with_no_line_end_is_refused_without_being_held() {
    let (journal, text) = Journal::used().await;
    for (start, cause) in [("", "line 1 is not a whole JSON object"), (&text, "longer than 1 GiB")]
    {
        fs::write(&journal.path, start).unwrap();
        // The file is sparse, and takes no room on the disk.
        fs::File::options().write(true).open(&journal.path).unwrap().set_len(3 << 30).unwrap();
        assert_has(journal.open().await.unwrap_err().to_string(), cause);
    }
}

#[tokio::test]
async fn a_long_journal_is_read_in_parts_and_its_late_damage_is_named() {
    let journal = Journal::new();
    for letter in ["a", "b"] {
        journal.say(&letter.repeat(1_100_000)).await;
    }
    let store = FileStore::single(&journal.path);
    let parts: Vec<_> = store.load("s").try_collect().await.unwrap();
    assert!(parts.iter().all(|part| part.len() <= 2), "{} parts", parts.len());
    store.release("s");
    assert_eq!(journal.open().await.unwrap().messages().len(), 4);

    let text = fs::read_to_string(&journal.path).unwrap();
    assert_has(journal.refusal(text.clone() + "my note").await, "line 9");
    fs::write(&journal.path, &text[..text.len() - 1000]).unwrap();
    assert_eq!(journal.open().await.unwrap().messages().len(), 3);
}

#[tokio::test]
async fn an_open_that_is_dropped_does_not_block_the_next() {
    let (journal, _) = Journal::used().await;
    let agent = Agent::builder(echo()).store(FileStore::single(&journal.path)).build().unwrap();
    for _ in 0..50 {
        drop(agent.open("s").now_or_never());
        agent.open("s").await.unwrap().close().await;
    }
}
