//! What reaches standard output and standard error.

use std::fs::File;

use headstart::message::Tokens;
use headstart_sim::{Fault, Gate, Turn};
use serde_json::{Value, json};

use crate::support::{Rig, ended, shell, until};

const HOSTILE: &str = "a\x1b[2Jb\u{9b}31mc\rd\x07e\u{202e}f";

fn assert_tame(text: &str) {
    let obeyed = |c: char| c.is_control() && c != '\n' || c == '\u{202e}';
    assert!(!text.contains(obeyed), "{text:?}");
}

fn hostile_turns() -> [Turn; 2] {
    let calls =
        shell("cat hostile absent; cat hostile; false").call("read_file", json!({"path": HOSTILE}));
    [calls.call(HOSTILE, json!({})), Turn::new().delta_size(1).text(format!("{HOSTILE}\r\nend"))]
}

#[tokio::test]
async fn control_characters_are_shown_as_escapes() {
    let rig = Rig::new(hostile_turns()).await;
    rig.write("hostile", HOSTILE);

    let mut command = rig.command(&["run", "Hi.", "--timeline"]);
    let run = ended(command.env("RUST_LOG", "headstart=trace").spawn().unwrap()).await.expect(0);

    assert_eq!(run.out, "a\\u{1b}[2Jb\\u{9b}31mc\\rd\\u{7}e\\u{202e}f\nend\n");
    assert_tame(&run.err);
    run.says("read_file a\\u{1b}[2J").says("invoke_agent");
}

#[tokio::test]
async fn json_has_one_event_a_line_and_the_exact_text() {
    let rig = Rig::new(hostile_turns()).await;

    let run = rig.run(&["run", "Hi.", "--json"]).await.expect(0);

    assert_tame(&run.out);
    assert_eq!(run.err, "");
    let events = run.events();
    let of_type = |kind| events.iter().filter(move |event| event["type"] == kind);
    assert_eq!(events[0]["type"], "run_started");
    assert_eq!(of_type("call_finished").count(), 3);
    let last = events.last().unwrap();
    assert_eq!((&last["type"], &last["stop"]), (&json!("run_finished"), &json!("done")));
    assert_eq!(last["text"], format!("{HOSTILE}\r\nend"));
}

#[tokio::test]
async fn every_provider_runs_a_call() {
    for provider in ["anthropic", "responses", "openai", "hermes"] {
        let rig = Rig::new([shell("cat note"), "It says hello.".into()]).await;
        rig.write("note", "hello");
        let url = match provider {
            "anthropic" => rig.server.anthropic_url(),
            "responses" | "openai" => rig.server.openai_url(),
            _ => rig.server.hermes_url(),
        };
        let other = Rig::new(["The flag should have won over the environment."]).await;
        let mut command = rig.command(&["run", "Read.", "--model=sim", "--system=Be terse."]);
        command.args(["--provider", provider, "--base-url", &url]);
        command.env("ANTHROPIC_BASE_URL", other.server.anthropic_url());
        command.env("OPENAI_BASE_URL", other.server.openai_url());

        assert_eq!(ended(command.spawn().unwrap()).await.expect(0).out, "It says hello.\n");
        assert_eq!(rig.results(1), ["hello"], "{provider}");
        assert!(rig.requests()[0].system().contains("Be terse."), "{provider}");
    }
}

#[tokio::test]
async fn a_pipe_gets_nothing_of_a_reply_that_breaks() {
    let rig = Rig::new([Turn::new().text("Half").fail(Fault::Error), "Whole.".into()]).await;
    let run = rig.run(&["run", "Hi."]).await.expect(0).says("Retrying");
    assert_eq!(run.out, "Whole.\n");
}

#[tokio::test]
async fn a_pipe_gets_only_what_is_kept_of_a_reply_that_breaks_after_a_write() {
    let gate = Gate::new();
    let write = json!({"path": "new", "content": "x"});
    let broken =
        Turn::new().text("Kept.").call("write_file", write).gate(&gate).text("Half").unclosed();
    let rig = Rig::new([broken.fail(Fault::Error), "Whole.".into()]).await;
    let run = rig.spawn(&["run", "Hi.", "--permission-mode=bypass", "--dispatch=eager"]);
    until(|| rig.path("new").exists()).await;
    gate.open();
    assert_eq!(ended(run).await.expect(0).out, "Kept.\nWhole.\n");
}

#[tokio::test]
async fn cache_hits_are_shown() {
    let mut tokens = Tokens::new(10, 5);
    tokens.cache_read = 990;
    let rig = Rig::new([Turn::new().text("Hi.").usage(tokens)]).await;
    rig.run(&["run", "Hi."]).await.expect(0).says("1000 tokens in (990 from the cache), 5 out");
}

#[tokio::test]
async fn one_log_of_both_streams_has_whole_commands_on_lines_of_their_own() {
    let command = format!("until [ -e go ]; do sleep 0.01; done # {}", "long ".repeat(20));
    let job = Turn::new().call("bash", json!({"command": command, "background": true}));
    let rig = Rig::new([job, "Started.".into(), "Over.".into()]).await;
    let log = File::create(rig.path("log")).unwrap();

    let mut run = rig.command(&["run", "Build.", "--allow=bash"]);
    let run = run.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
    until(|| rig.read("log").contains("Started.")).await;
    rig.write("go", "");

    ended(run).await.expect(0);
    let log = rig.read("log");
    assert!(log.contains(&format!("\nStarted.\n✓ bash {command}&")), "{log}");
}

#[tokio::test]
async fn a_slow_reader_gets_the_whole_answer() {
    // More than the runtime queues for a reader of events, so deltas are lost.
    let text: String = (0..800_000).map(|n| format!("{n}\n")).collect();
    let reply = Turn::new().delta_size(1 << 16).text(&text);
    let rig = Rig::new([reply.call("bash", json!({"command": "touch read"})), "End.".into()]).await;

    let run = rig.spawn(&["run", "Count.", "--allow=bash", "--model=sim"]);
    until(|| rig.path("read").exists()).await;

    let out = ended(run).await.out;
    assert!(out == text + "End.\n", "{} bytes differ from the answer", out.len());
}

#[tokio::test]
async fn the_timeline_is_drawn_and_the_trace_is_written() {
    let rig = Rig::new([Turn::new().call("glob", json!({"pattern": "*"})), "Empty.".into()]).await;

    let run = rig.feed(&["run", "-", "--timeline", "--trace=trace.json"], "From a pipe.").await;

    let run = run.expect(0);
    assert_eq!(run.out, "Empty.\n");
    assert!(run.err.lines().any(|row| row.starts_with("glob") && row.contains('█')), "{run:?}");
    assert_eq!(rig.requests()[0].first_user_text(), "From a pipe.");
    let trace: Value = serde_json::from_str(&rig.read("trace.json")).unwrap();
    assert!(trace["traceEvents"].as_array().unwrap().iter().any(|it| it["name"] == "glob"));
}

#[tokio::test]
async fn a_piped_chat_answers_each_line_in_turn() {
    let rig = Rig::new(["One.", "Two."]).await;

    let chat = rig.feed(&["chat"], "First.\n\nSecond.").await;

    assert_eq!(chat.expect(0).out, "One.\nTwo.\n");
    let history: Vec<_> = rig.requests()[1].messages().iter().map(|it| it.text()).collect();
    assert_eq!(history, ["First.", "One.", "Second."]);
}
