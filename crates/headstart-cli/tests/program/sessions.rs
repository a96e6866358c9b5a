//! `--session`: resuming after an exit, an interrupt and a crash.

use headstart_sim::{Gate, Turn};
use rustix::process::Signal;
use serde_json::json;

use crate::support::{LINGER, Rig, count, ended, shell, signal, soon};

const SESSION: &str = "--session=session.jsonl";

/// A command that hangs after it has left its mark, and a write that waits behind it.
fn hanging_writes() -> Turn {
    shell(LINGER).call("write_file", json!({"path": "later", "content": "x"}))
}

/// Checks the request that follows [`hanging_writes`], and that neither write ran again.
fn assert_resumed_truthfully(rig: &Rig) {
    let request = rig.requests().pop().unwrap();
    let results: Vec<_> = request.calls().iter().map(|(_, it)| it.text().to_lowercase()).collect();
    assert!(results[0].contains("may have taken effect"), "{results:?}");
    assert!(results[1].contains("not run"), "{results:?}");
    assert_eq!(rig.read("pid").lines().count(), 1);
    assert!(!rig.path("later").exists());
}

#[tokio::test]
async fn a_second_run_continues_the_conversation() {
    let rig = Rig::new(["Hello, Ada.", "Ada."]).await;

    rig.run(&["run", SESSION, "I am Ada."]).await.expect(0);
    assert_eq!(rig.run(&["run", SESSION, "Who am I?"]).await.expect(0).out, "Ada.\n");
    rig.run(&["run", SESSION]).await.expect(0).says("no unfinished work");

    let history: Vec<_> = rig.requests()[1].messages().iter().map(|it| it.text()).collect();
    assert_eq!(history, ["I am Ada.", "Hello, Ada.", "Who am I?"]);
}

#[tokio::test]
async fn ctrl_c_interrupts_stores_and_exits() {
    let rig = Rig::new([hanging_writes(), "Resumed.".into()]).await;
    let run = rig.spawn(&["run", SESSION, "--permission-mode=bypass", "Deploy."]);
    let command = rig.process("pid").await;

    signal(&run, Signal::INT);
    ended(run).await.expect(130).says("Interrupted.");
    command.gone().await;

    let resumed = rig.run(&["run", SESSION, "--permission-mode=bypass"]).await;
    assert_eq!(resumed.expect(0).out, "Resumed.\n");
    assert_resumed_truthfully(&rig);
}

#[tokio::test]
async fn a_kill_in_mid_write_loses_nothing_and_repeats_nothing() {
    let rig = Rig::new(["Noted.".into(), hanging_writes(), "Resumed.".into()]).await;
    rig.run(&["run", SESSION, "Remember 42."]).await.expect(0);
    let run = rig.spawn(&["run", SESSION, "--permission-mode=bypass", "Deploy."]);
    let _orphan = rig.process("pid").await;

    signal(&run, Signal::KILL);
    ended(run).await.expect(137);

    let resumed = rig.run(&["run", SESSION, "--permission-mode=bypass", "Go on."]).await;
    assert_eq!(resumed.expect(0).out, "Resumed.\n");
    assert_resumed_truthfully(&rig);
    for message in ["Remember 42.", "Noted.", "Deploy.", "Go on."] {
        assert_eq!(count(&rig.requests()[2], message), 1, "{message}");
    }
}

#[tokio::test]
async fn a_trace_cannot_replace_the_session() {
    let rig = Rig::new(["Noted."]).await;
    let both = ["run", SESSION, "--trace=./session.jsonl", "Hi."];
    rig.run(&both).await.expect(2).says("--session");
    assert!(!rig.path("session.jsonl").exists());

    rig.run(&["run", SESSION, "Remember 42."]).await.expect(0);
    let stored = rig.read("session.jsonl");
    rig.run(&both).await.expect(2).says("--session");
    assert_eq!(rig.read("session.jsonl"), stored);
}

#[tokio::test]
async fn a_session_in_use_is_refused() {
    let gate = Gate::new();
    let rig = Rig::new([Turn::new().gate(&gate).text("Mine.")]).await;
    let first = rig.spawn(&["run", SESSION, "One."]);
    soon(gate.reached()).await;

    rig.run(&["run", SESSION, "Two."]).await.expect(2).says("session.jsonl");

    gate.open();
    assert_eq!(ended(first).await.expect(0).out, "Mine.\n");
}
