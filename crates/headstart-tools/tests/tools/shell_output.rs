//! What the model reads of a command: its output, its status, and its output so far.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
};

use headstart::{
    Agent,
    policy::{Mode, Permissions},
};
use headstart_sim::{Sim, Turn};
use headstart_tools::{Bash, task_tools};
use serde_json::json;

use crate::support::{Call, Folder, results, run};

fn sh(command: &str) -> Call {
    ("bash", json!({"command": command}))
}

#[tokio::test]
async fn colours_and_redrawn_lines_are_left_out_before_the_output_is_cut() {
    let folder = Folder::new();
    assert_eq!(folder.finishes(sh(r"printf '\033[34mDEBUG\033[0m up\n'")).await, "DEBUG up\n");
    let bar = r"printf '\r%s of 9000' $(seq 9000); echo";
    let text = folder.finishes(sh(&format!("touch a; {bar}; echo warning; {bar}"))).await;
    assert_eq!(text, "9000 of 9000\nwarning\n9000 of 9000\n");
}

#[tokio::test]
async fn the_end_of_a_pipeline_does_not_hide_that_its_work_failed() {
    let folder = Folder::new().file("tests", "echo FAILED; exit 3").file("many", "yes");
    for command in [
        "sh tests | tail -3",
        "cd . && sh tests 2>&1 | grep F | head",
        "<tests sh | tail",
        "2>&1 X=1 sh tests | grep F # Short.",
        "X=1 2>&1 sh tests | grep F",
        "sh tests | tail 3<<END\ntext\nEND",
        "sh tests | sh -c 'grep -f /dev/fd/3' 3<<'END'\nF\nEND\n",
        "false | true; test $PIPESTATUS = 1 && sh tests | tail",
        "sh many | head -0; <tests sh | tail",
    ] {
        let text = folder.fails(sh(command)).await;
        assert_eq!(
            text, "FAILED\n[Command 1 of the pipeline failed.]\n[exit status 3]",
            "{command}"
        );
    }
    assert!(folder.fails(sh("sh many | head -1 | grep n")).await.ends_with("[exit status 1]"));
    for command in [
        "sh many | head -1",
        "sh many | head -1 | grep n | wc -l",
        "sh tests | tail -3 || true",
        "true || sh tests | tail",
        "set -u; true || <tests sh | tail",
        "<many sh | head -1",
        "<tests sh | tail; true",
        "! sh tests | grep -q ok",
        "sh many | head -1 <<END\ntext\nEND",
    ] {
        folder.finishes(sh(command)).await;
    }
}

#[tokio::test]
async fn what_follows_a_pipeline_sees_that_its_work_failed() {
    const FAILED: &str = "FAILED\n[Command 1 of the pipeline failed.]\n";
    let folder = Folder::new().file("tests", "echo FAILED; exit 3").file("many", "yes");
    for command in [
        "sh tests | tail && touch next",
        "sh tests 2>&1|tee log|tail -3 2>&1&&touch next",
        "X='é é' sh tests |& head \\\n -3 && # Then:\n touch next",
        "# Test.\n  (cd . && sh tests | tail) && touch next",
        "{ sh tests | tail; } && touch next",
        "set -e\nsh tests | tail # Short.\ntouch next",
        "for n in 1 2; do sh tests | tail || exit; touch next; done",
        "sh <<'END' | tail && touch next\nsh tests\nEND",
        "sh tests | tee >(cat >/dev/null) && sh many | head -1 > next",
    ] {
        assert_eq!(
            folder.fails(sh(command)).await,
            format!("{FAILED}[exit status 3]"),
            "{command}"
        );
        assert!(!folder.path("next").exists(), "{command}");
    }
    for (command, end) in [
        ("sh tests | tail; echo $?", "3\n"),
        ("if sh tests | tail; then echo good; else echo bad; fi", "bad\n"),
        // What the script asks of `grep` gets grep's answer.
        ("sh tests | grep F && echo found", "found\n"),
    ] {
        assert_eq!(folder.finishes(sh(command)).await, format!("{FAILED}{end}"), "{command}");
    }
    for (command, expected) in [
        ("sh many | head -1 && echo next", "y\nnext\n"),
        ("grep absent tests | head && echo next", "next\n"),
        ("sh tests | tail; echo ${PIPESTATUS[0]}", "FAILED\n3\n"),
        ("set -- a; x=$(sh tests | tail); sh many | head -1 && echo $1 $x", "y\na FAILED\n"),
        ("grep -c absent tests | wc -l || sh tests | tail", "1\n"),
    ] {
        assert_eq!(folder.finishes(sh(command)).await, expected, "{command}");
    }
}

#[tokio::test]
async fn the_model_reads_what_a_background_command_has_printed() {
    let folder = Folder::new();
    let (seen, started) = (folder.path("seen"), AtomicBool::new(false));
    let serve =
        r"printf '\033[1mport\033[0m %s\n' $((4700 + 11)); until [ -e seen ]; do sleep 0.02; done";
    let model = Sim::from_fn(move |asked| {
        let mut results = asked.messages().iter().flat_map(|message| message.results());
        if !started.swap(true, Ordering::Relaxed) {
            Turn::new().call("bash", json!({"command": serve, "background": true}))
        } else if results.any(|result| result.text().contains("so far")) {
            fs::write(&seen, "").unwrap();
            Turn::from("Done.")
        } else {
            Turn::new()
                .call("wait_for_tasks", json!({"timeout": 0.2}))
                .call("list_tasks", json!({}))
        }
    });
    let agent = Agent::builder(model)
        .tool(Bash::new().allow_background())
        .tools(task_tools())
        .context(folder.workspace())
        .permissions(Permissions::new(Mode::Bypass));
    let last = results(&run(agent).await).pop().unwrap().text();
    assert!(last.ends_with("Its output so far:\nport 4711"), "{last}");
}
