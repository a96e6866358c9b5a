//! The promise: overlapping calls give what running them one by one gives.

use std::{collections::BTreeMap, path::PathBuf};

use headstart::{Dispatch, message::CallStatus};
use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};
use serde_json::json;

use crate::support::{Call, Entry, Folder, edit, overwrite, read, results, run, write};

/// Few, and many of them one file under two names, so that calls often meet.
const PATHS: &[&str] =
    &["a", "./a", "b", "d", "d/x", "link/x", "d/../b", "new", "new/x", "new/e/y", ".gitignore"];
const FOLDERS: &[&str] = &[".", "d", "link", "new", "new/e"];
const WORDS: &[&str] = &["x", "a", "b", "y"];

fn call() -> impl Strategy<Value = Call> {
    let (path, folder, word) = (|| select(PATHS), || select(FOLDERS), || select(WORDS));
    let bash = |command: String| ("bash", json!({"command": command}));
    prop_oneof![
        4 => path().prop_map(read),
        2 => (path(), word()).prop_map(|(path, word)| overwrite(path, word)),
        4 => (path(), word()).prop_map(|(path, word)| write(path, &format!("{word}\n"))),
        4 => (path(), word(), word()).prop_map(|(path, old, new)| edit(path, old, new)),
        2 => folder().prop_map(|path| ("glob", json!({"pattern": "**", "path": path}))),
        2 => folder().prop_map(|path| ("grep", json!({"pattern": ".", "path": path}))),
        2 => (select(&["cat", "ls -A", "wc -c"][..]), path())
            .prop_map(move |(reader, path)| bash(format!("{reader} {path}"))),
        1 => (select(&["echo y >>", "rm -r", "mkdir -p"][..]), path())
            .prop_map(move |(writer, path)| bash(format!("{writer} {path}"))),
        1 => (select(&["d", "new", "a"][..]), select(&["link", "b", "new"][..]))
            .prop_map(move |(target, name)| bash(format!("ln -sfn {target} {name}"))),
        1 => (path(), path()).prop_map(move |(from, to)| bash(format!("mv {from} {to}"))),
    ]
}

async fn world_after(
    calls: &[Call],
    dispatch: Dispatch,
) -> (Vec<(CallStatus, String)>, BTreeMap<PathBuf, Entry>) {
    let folder = Folder::new().file("a", "a\n").file("d/x", "x\n").link("link", "d");
    let outcome = run(folder.agent(calls.to_vec()).dispatch(dispatch)).await;
    let said = results(&outcome).iter().map(|result| (result.status, result.text())).collect();
    (said, folder.snapshot())
}

#[test]
fn eager_leaves_the_same_tree_and_results_as_sequential() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let config = Config {
        cases: 32,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&vec(call(), 2..16), |calls| {
        let eager = runtime.block_on(world_after(&calls, Dispatch::Eager));
        prop_assert_eq!(eager.0.len(), calls.len());
        prop_assert_eq!(eager, runtime.block_on(world_after(&calls, Dispatch::Sequential)));
        Ok(())
    });
    outcome.unwrap();
}
