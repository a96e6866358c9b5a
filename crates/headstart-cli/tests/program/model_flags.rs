//! The flags that shape the model's requests, and the notes that it writes between calls.

use headstart::message::Tokens;
use headstart_sim::{Sim, Turn};
use serde_json::{Value, json};

use crate::support::{Rig, count, ended, shell};

fn body(rig: &Rig, index: usize) -> Value {
    serde_json::from_str(rig.requests()[index].body().unwrap()).unwrap()
}

#[tokio::test]
async fn the_flags_reach_the_request_on_every_wire() {
    for (provider, limit, effort) in [
        ("anthropic", "/max_tokens", "/output_config/effort"),
        ("responses", "/max_output_tokens", "/reasoning/effort"),
        ("openai", "/max_tokens", "/reasoning_effort"),
        ("hermes", "/max_tokens", "/reasoning_effort"),
    ] {
        let rig = Rig::new(["Hello."]).await;
        let mut args = vec!["run", "Hi", "--provider", provider, "--model", "m"];
        args.extend(["--max-tokens", "77", "--effort", "xhigh", "--header", "X-Team:  a:b "]);
        args.extend(["--body-field", "top_p=0.50", "--body-field", "user=ada=1"]);
        args.extend(["--body-field", r#"metadata = {"a": ["b"]}"#]);
        rig.run(&args).await.expect(0);
        let body = body(&rig, 0);
        assert_eq!(body.pointer(limit), Some(&json!(77)), "{provider}");
        assert_eq!(body.pointer(effort), Some(&json!("xhigh")), "{provider}");
        let fields = [&body["top_p"], &body["user"], &body["metadata"]];
        assert_eq!(fields, [&json!(0.5), &json!("ada=1"), &json!({ "a": ["b"] })]);
        assert_eq!(rig.requests()[0].header("x-team"), Some("a:b"));
    }
}

#[tokio::test]
async fn a_context_window_makes_a_long_history_compact() {
    for (flags, is_compacted) in [(&[][..], false), (&["--context-window", "10000"][..], true)] {
        let sim = Sim::from_fn(|asked| match asked.turns() {
            _ if asked.tool_names().is_empty() || !asked.first_user_text().starts_with("Go") => {
                "Done.".into()
            }
            0..6 => shell("true"),
            6 => shell("true").usage(Tokens::new(9_500, 10)),
            _ => "Done.".into(),
        });
        let rig = Rig::with(sim).await;
        let args = ["run", "Go.", "--model", "m", "--permission-mode", "bypass"];
        let ended = rig.run(&[&args, flags].concat()).await.expect(0);
        assert_eq!(ended.err.contains("Summarised"), is_compacted, "{ended:#?}");
    }
}

#[tokio::test]
async fn a_malformed_flag_is_named_and_nothing_is_sent() {
    let rig = Rig::new(["unused"]).await;
    for (flag, value, cause) in [
        ("--header", "api-key=dummy-secret", "colon"),
        ("--header", "a b: dummy-secret", "header's name"),
        ("--body-field", "temperature", "equals sign"),
        ("--body-field", "metadata={a: b}", "not JSON"),
        ("--body-field", "messages=[]", "`messages`"),
        ("--max-tokens", "0", "--max-tokens"),
        ("--context-window", "128k", "--context-window"),
        ("--effort", "extreme", "xhigh"),
    ] {
        for command in [&["run", "Hi"][..], &["check"]] {
            let ended = rig.run(&[command, &[flag, value]].concat()).await.expect(2).says(cause);
            assert!(!ended.err.contains("dummy-secret"), "{ended:#?}");
        }
    }
    assert!(rig.requests().is_empty());
}

#[tokio::test]
async fn notes_between_calls_are_asked_for_and_shown_apart_from_the_answer() {
    let note = Turn::new().thinking("").thinking("Looking for the notes.");
    let rig = Rig::new([note.call("glob", json!({ "pattern": "*" })), "None.".into()]).await;
    let ended = rig.run(&["run", "Hi"]).await.expect(0).says("Looking for the notes.");
    assert_eq!(ended.out, "None.\n");
    assert_eq!(body(&rig, 0)["thinking"], json!({ "type": "adaptive", "display": "updates" }));
}

#[tokio::test]
async fn a_gateway_that_rejects_those_notes_is_not_asked_for_them_again() {
    let error = json!({ "type": "invalid_request_error", "message": "unknown anthropic-beta" });
    let folder = tempfile::tempdir().unwrap();
    let lines = [
        json!({ "ms": 0, "status": 400 }),
        json!({ "ms": 0, "chunk": json!({ "error": error }).to_string() }),
    ];
    std::fs::write(folder.path().join("1.jsonl"), format!("{}\n{}", lines[0], lines[1])).unwrap();
    let mut turns = Turn::recorded(folder.path()).unwrap();
    turns.extend([Turn::new().call("glob", json!({ "pattern": "*" })), "None.".into()]);
    let rig = Rig::new(turns).await;
    assert_eq!(rig.run(&["run", "Hi"]).await.expect(0).out, "None.\n");
    let asked: Vec<_> =
        rig.requests().iter().map(|it| it.header("anthropic-beta").is_some()).collect();
    assert_eq!(asked, [true, false, false]);
    assert_eq!(body(&rig, 2)["thinking"], Value::Null);
}

#[tokio::test]
async fn a_server_that_rejects_only_tool_changes_is_still_asked_for_the_notes() {
    let message = "unknown anthropic-beta: inline-tools-2026-09-15";
    let error = json!({ "error": { "type": "invalid_request_error", "message": message } });
    let folder = tempfile::tempdir().unwrap();
    let lines = [json!({ "ms": 0, "status": 400 }), json!({ "ms": 0, "chunk": error.to_string() })];
    std::fs::write(folder.path().join("1.jsonl"), format!("{}\n{}", lines[0], lines[1])).unwrap();
    let mut turns = Turn::recorded(folder.path()).unwrap();
    turns.extend([Turn::new().call("glob", json!({ "pattern": "*" })), "None.".into()]);
    let rig = Rig::new(turns).await;
    assert_eq!(rig.run(&["run", "Hi"]).await.expect(0).out, "None.\n");
    let requests = rig.requests();
    let betas = requests.iter().map(|it| it.header("anthropic-beta").unwrap());
    let asked: Vec<_> = betas.map(|betas| betas.contains("inline-tools")).collect();
    assert_eq!(asked, [true, false, false]);
    assert_eq!(body(&rig, 2)["thinking"]["display"], "updates");
}

#[tokio::test]
async fn the_wire_is_logged_on_request_without_the_key() {
    let rig = Rig::new(["Hello."]).await;
    let mut command = rig.command(&["run", "Hi"]);
    command.env("RUST_LOG", "headstart::wire=trace").env("ANTHROPIC_API_KEY", "dummy-secret");
    let ended =
        ended(command.spawn().unwrap()).await.expect(0).says("message_stop").says("[hidden]");
    assert!(!ended.err.contains("dummy-secret"));
}

#[tokio::test]
async fn a_fallback_model_takes_over_from_one_that_is_overloaded_or_late() {
    let late = Turn::new().first_token(crate::support::PATIENCE).text("Late.");
    for (first, flags) in [(Turn::status(529), ["--hedge"]), (late, ["--fallback-after=1"])] {
        let rig = Rig::new([first, "From the spare.".into()]).await;
        let args = ["run", "Hi", "--model", "m", "--fallback-model", "spare"];
        let ended = rig.run(&[&args[..], &flags].concat()).await.expect(0);
        assert!(ended.out.contains("From the spare."), "{ended:#?}");
        assert_eq!([&body(&rig, 0)["model"], &body(&rig, 1)["model"]], ["m", "spare"]);
    }
}

#[tokio::test]
async fn with_server_state_a_request_carries_only_what_is_new() {
    for provider in ["anthropic", "responses"] {
        let rig =
            Rig::new([Turn::new().call("glob", json!({"pattern": "*"})), "None.".into()]).await;
        let run = ["run", "Find the heron.", "--provider", provider, "--model=m", "--server-state"];
        rig.run(&run).await.expect(0);
        let uploads: Vec<_> = rig.requests().iter().map(|it| count(it, "the heron")).collect();
        assert_eq!(uploads, [1, 0], "{provider}");
    }
}

#[tokio::test]
async fn another_server_gets_the_key_that_a_flag_names_and_its_401_says_how() {
    for (provider, header) in [("anthropic", "x-api-key"), ("openai", "authorization")] {
        let rig = Rig::new(["unused"]).await;
        let other = Rig::new([Turn::status(401), shell("env"), "Hi.".into()]).await;
        let url = other.server.openai_url();
        let run = ["run", "Hi.", "--provider", provider, "--model=m", "--base-url", &url];
        rig.run(&run).await.expect(1).says("--api-key-env");
        assert_eq!(other.requests()[0].header(header), None);
        let mut command = rig.command(&run);
        command.args(["--api-key-env=MINE", "--allow=bash"]).env("MINE", "heron");
        ended(command.spawn().unwrap()).await.expect(0);
        assert!(other.requests()[1].header(header).unwrap().ends_with("heron"));
        assert!(other.results(2)[0].contains("PATH=") && count(&other.requests()[2], "heron") == 0);
    }
}
