//! Running calls through an agent.

use std::time::Duration;

use headstart::{
    Agent, Json,
    event::{EventKind, Outcome},
    message::{CallStatus, ToolResult},
    policy::{Mode, Permissions},
    session::Run,
    tool::Toolset,
};
use headstart_mcp::{Mcp, Server};
use headstart_sim::{Sim, Turn};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

/// Starts one server, named `s`.
pub(crate) async fn start(server: Server) -> Mcp {
    let mcp = Mcp::builder().server("s", server).start().await;
    assert!(mcp.failures().is_empty(), "{mcp:?}");
    mcp
}

pub(crate) fn names(mcp: &Mcp) -> Vec<String> {
    mcp.tools().iter().map(|tool| tool.spec().name().to_owned()).collect()
}

pub(crate) fn agent(mcp: &Mcp, sim: &Sim) -> Agent {
    let permissions = Permissions::new(Mode::Default).allow("mcp__*".parse().unwrap());
    Agent::builder(sim.clone()).toolset(mcp.clone()).permissions(permissions).build().unwrap()
}

/// Runs one reply's calls, and gives their results.
pub(crate) async fn run(mcp: &Mcp, turn: Turn) -> (Vec<ToolResult>, Outcome) {
    let sim = Sim::new([turn, "Done.".into()]);
    let outcome = agent(mcp, &sim).query("Go.").await.unwrap();
    (last_results(&sim), outcome)
}

pub(crate) fn last_results(sim: &Sim) -> Vec<ToolResult> {
    sim.requests().last().unwrap().last_results().into_iter().cloned().collect()
}

/// Calls one tool of the server `s`.
pub(crate) async fn call_with(mcp: &Mcp, tool: &str, input: Value) -> ToolResult {
    run(mcp, Turn::new().call(format!("mcp__s__{tool}"), input)).await.0.remove(0)
}

pub(crate) async fn call(mcp: &Mcp, tool: &str) -> ToolResult {
    call_with(mcp, tool, json!({})).await
}

/// Has the tool `raw` of the server `s` send what strict JSON-RPC does not allow.
pub(crate) async fn check_odd_answers(mcp: &Mcp) {
    let said = |text| format!(r#""result":{{"content":[{{"type":"text","text":"{text}"}}]}}"#);
    let deep = format!(r#""result":{}{}"#, "[".repeat(200), "]".repeat(200));
    for (answer, status, text) in [
        (said(r"cut \ud83e"), CallStatus::Finished, "cut \u{fffd}"),
        (said(""), CallStatus::Finished, ""),
        (r#""result":{"content":"bare"}"#.into(), CallStatus::Finished, "bare"),
        (r#""error":"no disk""#.into(), CallStatus::MayHaveTakenEffect, r#"malformed: "no disk""#),
        (deep, CallStatus::MayHaveTakenEffect, "malformed: recursion limit"),
    ] {
        let log = r#"{"level":30,"id":ID,"result":"ok"}"#.to_owned();
        let lines = [log, format!(r#"{{"jsonrpc":"2.0","id":ID,{answer}}}"#)];
        let result = call_with(mcp, "raw", json!({"lines": lines})).await;
        assert!(result.status == status && result.text().contains(text), "{result:?}");
    }
}

/// Arguments with numbers that neither `u64` nor `f64` holds.
pub(crate) const LONG_NUMBERS: &str =
    r#"{"wei":25000000000000000001,"rates":[0.12345678901234567890123,-9223372036854775809]}"#;

/// Sends [`LONG_NUMBERS`] to the tool `echo`, and has the tool `raw` send them back.
pub(crate) async fn exchange_long_numbers(mcp: &Mcp) {
    run(mcp, Turn::new().call("mcp__s__echo", LONG_NUMBERS.parse::<Json>().unwrap())).await;
    let result = format!(r#"{{"content":[],"structuredContent":{LONG_NUMBERS}}}"#);
    let lines = [format!(r#"{{"jsonrpc":"2.0","id":ID,"result":{result}}}"#)];
    assert_eq!(call_with(mcp, "raw", json!({"lines": lines})).await.text(), LONG_NUMBERS);
}

/// Reads events until a call reports progress.
pub(crate) async fn first_progress(run: &mut Run) {
    while !matches!(run.next().await.unwrap().kind, EventKind::CallProgress { .. }) {}
}

/// Calls one tool of the server `s`, and gives all its progress.
pub(crate) async fn progress_of(mcp: &Mcp, tool: &str, input: Value) -> String {
    let sim = Sim::new([Turn::new().call(format!("mcp__s__{tool}"), input), "Done.".into()]);
    let (mut run, mut progress) = (agent(mcp, &sim).query("Go."), String::new());
    while let Some(event) = run.next().await {
        if let EventKind::CallProgress { text, .. } = event.kind {
            progress += &text;
        }
    }
    progress
}

/// Waits for something that another process does.
pub(crate) async fn until(mut condition: impl FnMut() -> bool) {
    let poll = async {
        while !condition() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(Duration::from_secs(30), poll).await.expect("it never happened");
}
