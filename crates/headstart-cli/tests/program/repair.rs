//! Real work in a real folder.

use headstart_sim::{Gate, Sim, Turn};
use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::json;

use crate::support::{LINGER, Rig, count, ended, shell, soon, until};

const BROKEN: &str = "add() { echo $(($1 - $2)); }\ndouble() { echo $(($1 * 3)); }\n";
const CHECK: &str = r#". ./lib.sh
[ "$(add 2 3)" = 5 ] || { echo "add is wrong"; exit 1; }
[ "$(double 4)" = 8 ] || { echo "double is wrong"; exit 1; }
echo "2 passed"
"#;

#[tokio::test]
async fn a_failing_check_is_repaired() {
    let edit = |old, new| json!({"path": "lib.sh", "old_text": old, "new_text": new});
    let rig = Rig::new([
        shell("sh check.sh"),
        Turn::new()
            .call("read_file", json!({"path": "lib.sh"}))
            .call("read_file", json!({"path": "check.sh"}))
            .call("grep", json!({"pattern": "double"})),
        Turn::new()
            .call("edit_file", edit("$1 - $2", "$1 + $2"))
            .call("edit_file", edit("* 3", "* 2"))
            .call("bash", json!({"command": "sh check.sh"})),
        "Both are fixed.".into(),
    ])
    .await;
    rig.write("project/lib.sh", BROKEN);
    rig.write("project/check.sh", CHECK);

    let flags = ["--cwd=project", "--permission-mode=accept-edits", "--allow=bash(sh check.sh)"];
    let run = rig.run(&[&["run", "Fix the failing check."], &flags[..]].concat()).await;

    assert_eq!(run.expect(0).says("✓ edit_file lib.sh").out, "Both are fixed.\n");
    assert!(rig.results(1)[0].contains("add is wrong"));
    assert!(rig.results(2).iter().all(|read| read.contains("double")));
    assert_eq!(rig.results(3)[2].trim(), "2 passed");
    assert_eq!(rig.read("project/lib.sh"), BROKEN.replace('-', "+").replace('3', "2"));
}

/// Each read blocks on a pipe. The test feeds the last one first, while the reply is held open.
#[tokio::test]
async fn reads_overlap_with_each_other_and_with_the_reply() {
    let gate = Gate::new();
    let reads = shell("cat a").call("bash", json!({"command": "cat b"}));
    let rig = Rig::new([reads.gate(&gate), "Done.".into()]).await;
    for name in ["a", "b"] {
        mkfifoat(CWD, rig.path(name), Mode::RWXU).unwrap();
    }

    let run = rig.spawn(&["run", "Read both."]);
    for name in ["b", "a"] {
        let open = || tokio::net::unix::pipe::OpenOptions::new().open_sender(rig.path(name));
        until(|| open().is_ok_and(|pipe| rustix::io::write(pipe, name.as_bytes()).is_ok())).await;
    }
    soon(gate.reached()).await;
    gate.open();

    ended(run).await.expect(0);
    assert_eq!(rig.results(1), ["a", "b"]);
}

#[tokio::test]
async fn with_no_terminal_a_call_that_would_ask_is_denied() {
    let writes = shell("touch made").call("write_file", json!({"path": "new", "content": "x"}));
    let rig = Rig::new([writes, "I may not.".into()]).await;

    rig.feed(&["run", "Write."], "y\ny\n").await.expect(4).says("denied").says("--allow");

    assert!(!rig.path("made").exists() && !rig.path("new").exists());
    assert_eq!(count(&rig.requests()[1], "no terminal to ask on"), 2);
}

#[tokio::test]
async fn a_deny_rule_wins_over_bypass() {
    let rig = Rig::new([shell("rm kept"), "No.".into()]).await;
    rig.write("kept", "x");

    rig.run(&["run", "Remove.", "--permission-mode=bypass", "--deny=bash(rm *)"]).await.expect(0);

    assert_eq!(rig.read("kept"), "x");
    assert!(rig.results(1)[0].contains("bash(rm *)"));
}

#[tokio::test]
async fn the_sub_agent_reads_and_cannot_write() {
    let rig = Rig::with(Sim::from_fn(|asked| match (asked.first_user_text(), asked.turns()) {
        ("Lead.", 0) => Turn::new().call("task", json!({"task": "Look."})),
        ("Look.", 0) => shell("cat note").call("bash", json!({"command": "touch made"})),
        _ => asked.last_results().iter().map(|it| it.text()).collect::<String>().into(),
    }))
    .await;
    rig.write("note", "forty-two\n");

    let run = rig.run(&["run", "Lead.", "--permission-mode=bypass"]).await.expect(0);

    assert_eq!(run.out.matches("forty-two").count(), 1, "only the lead's answer is printed");
    assert!(run.out.contains("Denied") && !rig.path("made").exists());
    run.says("\n  ✓ bash cat note");
}

#[tokio::test]
async fn a_run_waits_for_its_background_work() {
    let job =
        json!({"command": "until [ -e go ]; do sleep 0.01; done; echo built", "background": true});
    let rig = Rig::new([Turn::new().call("bash", job), "Started.".into(), "Over.".into()]).await;

    let run = rig.spawn(&["run", "Build.", "--allow=bash", "--session=s.jsonl"]);
    until(|| rig.read("s.jsonl").contains("Started.")).await;
    rig.write("go", "");

    assert_eq!(ended(run).await.expect(0).out, "Started.\nOver.\n");
    assert!(rig.requests()[2].last_user_text().contains("built"));
}

#[tokio::test]
async fn background_work_ends_with_a_run_that_fails() {
    let gate = Gate::new();
    let server = Turn::new().call("bash", json!({"command": LINGER, "background": true}));
    let rig = Rig::new([server, shell("true").gate(&gate), Turn::status(401)]).await;

    let run = rig.spawn(&["run", "Serve.", "--allow=bash"]);
    let command = rig.process("pid").await;
    gate.open();

    ended(run).await.expect(1);
    command.gone().await;
}
