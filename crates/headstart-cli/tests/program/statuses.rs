//! Exit statuses, and what goes with them.

use std::os::unix::process::ExitStatusExt;

use headstart::message::Tokens;
use headstart_sim::{Fault, Gate, Turn};
use rustix::process::Signal;
use serde_json::json;

use crate::support::{LINGER, Rig, ended, shell, signal, soon};

#[tokio::test]
async fn a_failed_run_exits_with_1() {
    let rig = Rig::new([Turn::status(401)]).await;
    assert_eq!(rig.run(&["run", "Hi."]).await.expect(1).says("error: ").says("401").out, "");
}

#[tokio::test]
async fn a_piped_chat_fails_if_any_prompt_does() {
    let rig = Rig::new([Turn::status(401), "Bye.".into()]).await;
    assert_eq!(rig.feed(&["chat"], "Migrate.\nSay bye.\n").await.expect(1).out, "Bye.\n");
}

#[tokio::test]
async fn a_mistake_exits_with_2_and_asks_no_model() {
    let rig = Rig::new(["unused"]).await;
    rig.write("notes.txt", "not a session\n");
    for (args, cause) in [
        (&["run"][..], "<PROMPT>"),
        (&["run", " "], "the prompt is empty"),
        (&["run", "Hi.", "--dispatch=soon"], "eager-reads"),
        (&["run", "Hi.", "--permission-mode=all"], "accept-edits"),
        (&["run", "Hi.", "--allow=bash(ls"], "does not end with `)`"),
        (&["run", "Hi.", "--deny=Bash(rm *)"], "`Bash(rm *)` names no tool"),
        (&["run", "Hi.", "--allow=Edit*"], "edit_file"),
        (&["run", "--session=absent.jsonl"], "there is no absent.jsonl"),
        (&["run", "Hi.", "--api-key-env=UNSET"], "not set"),
        (&["run", "Hi.", "--provider=openai", "--model=m", "--server-state"], "--server-state"),
        (&["run", "Hi.", "--max-rounds=0"], "--max-rounds"),
        (&["run", "Hi.", "--cwd=absent"], "cannot work in absent"),
        (&["run", "Hi.", "--provider=openai"], "--model"),
        (&["run", "Hi.", "--skills=absent"], "absent"),
        (&["run", "Hi.", "--mcp-config=absent.json"], "absent.json"),
        (&["run", "Hi.", "--trace=absent/trace.json"], "absent/trace.json"),
        (&["chat", "--session=notes.txt"], "notes.txt"),
    ] {
        assert_eq!(rig.run(args).await.expect(2).says(cause).out, "");
    }
    assert!(rig.requests().is_empty());
    assert_eq!(rig.read("notes.txt"), "not a session\n");
}

#[tokio::test]
async fn a_missing_key_says_what_to_set() {
    let rig = Rig::new([Turn::status(401)]).await;
    let run = rig.command(&["run", "Hi."]).env_remove("ANTHROPIC_API_KEY").spawn().unwrap();
    ended(run).await.expect(1).says("no API key was sent: set ANTHROPIC_API_KEY");
}

#[tokio::test]
async fn a_run_that_stops_short_exits_with_3() {
    let listing = Turn::new().call("glob", json!({"pattern": "*"}));
    let rig = Rig::new([listing, Turn::new().text("I").fail(Fault::Refusal)]).await;
    rig.run(&["run", "Hi.", "--max-rounds=1"]).await.expect(3).says("--max-rounds");
    rig.run(&["run", "Hi."]).await.expect(3).says("refused");
}

#[tokio::test]
async fn an_answer_to_a_prompt_that_the_server_has_cut_is_no_success() {
    for (counted, code) in [(4096, 3), (20_000, 0)] {
        let rig = Rig::new([Turn::new().text("A guess.").usage(Tokens::new(counted, 3))]).await;
        rig.feed(&["run", "Sum this up."], "word ".repeat(10_000)).await.expect(code);
    }
}

#[tokio::test]
async fn a_signal_ends_the_running_command() {
    for (sent, code) in [(Signal::INT, 130), (Signal::TERM, 143), (Signal::QUIT, 131)] {
        let rig = Rig::new([shell(LINGER)]).await;
        let run = rig.spawn(&["run", "Wait.", "--allow=bash"]);
        let command = rig.process("pid").await;
        signal(&run, sent);
        ended(run).await.expect(code).says("may have taken effect");
        command.gone().await;
    }
}

/// A shell goes on with its loop or script after a child that catches Ctrl-C and merely exits.
#[tokio::test]
async fn ctrl_c_is_passed_on_to_the_shell() {
    let gate = Gate::new();
    let rig = Rig::new([Turn::new().gate(&gate).text("Too late.")]).await;
    let run = rig.spawn(&["run", "Hi."]);
    soon(gate.reached()).await;
    signal(&run, Signal::INT);
    assert_eq!(ended(run).await.status.signal(), Some(Signal::INT.as_raw()));
}

#[tokio::test]
async fn a_closed_stdout_ends_the_run_quietly() {
    let gate = Gate::new();
    let rig = Rig::new([Turn::new().gate(&gate).text("Nobody reads this.")]).await;
    let mut run = rig.spawn(&["run", "Hi."]);
    drop(run.stdout.take());
    gate.open();
    assert_eq!(ended(run).await.expect(141).err, "");
}

#[tokio::test]
async fn a_stdout_that_nobody_reads_does_not_hold_up_a_signal() {
    let flood = Turn::new().delta_size(1 << 16).text("line\n".repeat(100_000));
    let rig = Rig::new([flood.call("bash", json!({"command": LINGER}))]).await;
    let mut run = rig.spawn(&["run", "Hi.", "--allow=bash"]);
    let command = rig.process("pid").await;
    signal(&run, Signal::TERM);
    assert_eq!(soon(run.wait()).await.unwrap().code(), Some(143));
    command.gone().await;
}

#[tokio::test]
async fn help_and_version_go_to_stdout() {
    let rig = Rig::new(["unused"]).await;
    let version = rig.run(&["--version"]).await.expect(0).out;
    assert_eq!(version, format!("headstart {}\n", env!("CARGO_PKG_VERSION")));
    for command in ["run", "chat"] {
        assert_eq!(rig.run(&[command, "--version"]).await.expect(0).out, version);
        let help = rig.run(&[command, "--help"]).await.expect(0).out;
        assert!(help.contains("--mcp-config <FILE>") && help.contains("Exit status"), "{help}");
    }
}

#[tokio::test]
async fn a_model_in_a_loop_is_stopped_unless_it_is_polling() {
    let repeating = |command: &str| {
        let turn = Turn::new().call("bash", json!({"command": command}));
        Rig::new(std::iter::repeat_n(turn, 17).chain(["Done.".into()]))
    };
    let args = ["run", "Hi.", "--permission-mode=bypass"];
    repeating("echo no").await.run(&args).await.expect(1).says("Warning: ").says("in a loop");
    repeating("sleep 0; echo no").await.run(&args).await.expect(0);
    repeating("echo no").await.run(&[&args[..], &["--no-recovery"]].concat()).await.expect(0);
}
