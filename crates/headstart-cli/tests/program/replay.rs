//! `--record` and `headstart replay`.

use headstart_sim::Turn;
use serde_json::{Value, json};

use crate::support::Rig;

const SESSION: &str = r#"{"rounds":[{"first_token_ms":100,"end_ms":1000,"calls":[{"tool":"a","complete_ms":200,"run_ms":700},{"tool":"b","complete_ms":1000,"run_ms":100}]}]}"#;

fn sessions(rig: &Rig, file: &str) -> Vec<Value> {
    rig.read(file).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn reading_a_file() -> [Turn; 2] {
    [Turn::new().call("read_file", json!({"path": "secret.txt"})), "Read.".into()]
}

#[tokio::test]
async fn a_replay_prints_a_table_or_one_object() {
    let rig = Rig::new(["unused"]).await;
    rig.write("traces/a.jsonl", SESSION);
    rig.write("b", SESSION);

    let table = rig.run(&["replay", "traces"]).await.expect(0).out;
    assert!(table.contains("The default saves 35.29% against after-message"), "{table}");
    assert!(table.contains("░█"), "{table}");

    let json = rig.run(&["replay", "traces", "b", "--json"]).await.expect(0).events();
    let [figures] = &json[..] else { panic!("{json:?}") };
    let totals = ["sequential_ms", "after_message_ms", "eager_ms"].map(|key| &figures[key]);
    assert_eq!(totals, [3600, 3400, 2200]);
    assert!(rig.requests().is_empty());
}

#[tokio::test]
async fn a_bad_trace_is_a_misuse() {
    let rig = Rig::new(["unused"]).await;
    rig.write("a.jsonl", &format!("{SESSION}\n{{}}\n"));
    let bad = rig.run(&["replay", "a.jsonl", "--json"]).await.expect(2);
    assert_eq!(bad.says("a.jsonl, line 2: column 2: missing field `rounds`").out, "");
    rig.run(&["replay", "missing"]).await.expect(2).says("cannot read missing");
}

#[tokio::test]
async fn each_session_is_added_to_the_record_with_content_only_on_request() {
    let rig =
        Rig::new([reading_a_file(), reading_a_file(), ["One.".into(), "Two.".into()]].concat())
            .await;
    rig.write("secret.txt", "classified");
    rig.write("t.jsonl", SESSION);

    rig.run(&["run", "Read.", "--record=t.jsonl"]).await.expect(0);
    let plain = rig.read("t.jsonl");
    assert!(
        plain.contains("read_file") && !plain.contains("secret") && !plain.contains("classified")
    );

    rig.run(&["run", "Read.", "--record=t.jsonl", "--record-content"]).await.expect(0);
    rig.feed(&["chat", "--record=t.jsonl"], "First.\nSecond.\n").await.expect(0);
    let sessions = sessions(&rig, "t.jsonl");
    let call = &sessions[2]["rounds"][0]["calls"][0];
    assert_eq!(call["input"], json!({"path": "secret.txt"}));
    assert!(call["result"].as_str().unwrap().contains("classified"), "{call}");
    assert_eq!(sessions[3]["rounds"][1]["prompt"], true);

    let figures = &rig.run(&["replay", "t.jsonl", "--json"]).await.expect(0).events()[0];
    assert_eq!([&figures["sessions"], &figures["replies"]], [4, 7]);
}

#[tokio::test]
async fn a_record_never_spoils_another_file() {
    let rig = Rig::new(["unused"]).await;
    rig.write("notes.txt", "Mine.\n");
    let cases = [
        (["--record=notes.txt", "--json"], "is no timing trace"),
        (["--record=a", "--session=./a"], "the file of --session"),
        (["--record=a", "--trace=./a"], "the file of --trace"),
        (["--record=missing/a", "--json"], "cannot write the trace to missing/a"),
        (["--record-content", "--json"], "--record <FILE>"),
    ];
    for ([one, other], cause) in cases {
        rig.run(&["run", "Hi.", one, other]).await.expect(2).says(cause);
    }
    assert_eq!((rig.read("notes.txt").as_str(), rig.requests().len()), ("Mine.\n", 0));
}
