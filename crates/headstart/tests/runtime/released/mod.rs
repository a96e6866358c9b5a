//! Journal files and a learner that releases wrote.

mod reading;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use headstart::{
    Agent,
    read_ahead::{Learner, ReadAhead},
    store::FileStore,
    tool::raw_tool,
};
use headstart_sim::{Sim, Turn};
use serde_json::{Value, json};

use crate::support::ms;

pub(crate) fn stored(release: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/stored").join(release)
}

fn journals(release: &str) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(stored(release).join("journals")).unwrap().map(Result::unwrap)
}

async fn assert_opens_and_goes_on(release: &str) {
    let folder = tempfile::tempdir().unwrap();
    for file in journals(release) {
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let lines = reading::read(FileStore::new(folder.path())).await;
    let expected = fs::read_to_string(stored(release).join("journals.txt")).unwrap();
    reading::assert_same(&lines, &expected);
}

#[tokio::test]
async fn every_session_of_3ac5fdb_opens_and_goes_on() {
    assert_opens_and_goes_on("3ac5fdb").await;
}

#[tokio::test]
async fn every_session_of_7496c1b_opens_and_goes_on() {
    assert_opens_and_goes_on("7496c1b").await;
}

/// The kinds of entry that a release's journals hold in one format.
fn kinds(release: &str, format: u32) -> String {
    let mut kinds = BTreeSet::new();
    for file in journals(release) {
        let journal = fs::read_to_string(file.path()).unwrap();
        // One journal ends in a torn record.
        let records = journal.lines().flat_map(serde_json::from_str::<Value>);
        for record in records.filter(|record| record["format"] == format) {
            kinds.extend(record["entry"].as_object().unwrap().keys().cloned());
        }
    }
    Vec::from_iter(kinds).join(" ")
}

#[test]
fn the_journals_hold_every_kind_of_entry() {
    let format_1 = "compacted delivered drafted finished forked queued released replied resolved \
                    settled started suspended task_ended thinking_dropped voided withheld";
    assert_eq!(kinds("3ac5fdb", 1), format_1);
    let format_2 = "also_suspended compacted finished forked rewound supplied suspended truncated";
    assert_eq!(kinds("7496c1b", 2), format_2);
}

#[tokio::test(start_paused = true)]
async fn the_learner_of_7496c1b_guesses_what_it_had_learned() {
    let saved = fs::read_to_string(stored("7496c1b").join("learner.json")).unwrap();
    let guessed: Arc<Mutex<BTreeSet<String>>> = Arc::default();
    let read = |name: &'static str| {
        let guessed = guessed.clone();
        let schema = json!({"type": "object", "properties": {"id": {}, "email": {}}});
        let tool = raw_tool(name, "Reads.", schema, move |input, cx| {
            if cx.is_guess() {
                guessed.lock().unwrap().insert(format!("{name} {}", input.as_str()));
            }
            async { Ok(r#"{"orders": ["B51"], "account": 42}"#) }
        });
        tool.read_only().read_ahead(Duration::from_secs(60))
    };
    let turn = || Turn::new().first_token(ms(10));
    let ask = turn().call("customer", json!({"email": "bob@example.com"}));
    let agent = Agent::builder(Sim::new([ask, turn().text("Done.")]))
        .tools(["customer", "order", "account"].map(read))
        .read_ahead(ReadAhead::new().learn(Learner::load(&saved).unwrap()));
    agent.build().unwrap().query("I am bob@example.com.").await.unwrap();

    let expected = [
        r#"account {"id":42}"#,
        r#"customer {"email":"bob@example.com"}"#,
        r#"order {"id":"B51"}"#,
    ];
    assert_eq!(Vec::from_iter(guessed.lock().unwrap().clone()), expected);
}
