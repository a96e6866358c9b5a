//! Recorded streams, replayed over HTTP to a whole agent.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use headstart::{
    Agent, Dispatch, Effects, Json, Resource,
    event::{EventKind, Stop},
    message::CallStatus::Finished,
    tool::{DynTool, raw_tool},
};
use headstart_sim::{Gate, Recording, Server, Sim, Turn};
use serde_json::{Value, json};

use crate::support::*;

/// A folder of other projects' recordings, which are not in this repository.
pub(crate) fn recordings(folder: &str) -> PathBuf {
    let root = std::env::var_os("HEADSTART_STREAMS");
    PathBuf::from(root.expect("set HEADSTART_STREAMS, as CONTRIBUTING.md describes")).join(folder)
}

/// A write that takes any input, and logs it with its name.
fn tool(world: &World, name: &str) -> DynTool {
    let (world, logged) = (world.clone(), name.to_owned());
    raw_tool(name, "A tool.", json!({"type": "object"}), move |input: Json, _| {
        world.note(json!([logged, input.decode::<Value>().unwrap()]).to_string());
        async { Ok("ok") }
    })
    .effects(|_| Effects::writes(Resource::new("log")))
}

#[tokio::test]
async fn with_late_stops_the_first_call_starts_when_its_json_closes() {
    let lines = include_str!("../fixtures/llamacpp/messages_late_stops.jsonl");
    let recording = Recording::timed(lines).unwrap().speed(200.0);
    let chunks: Vec<_> = recording.chunks().map(String::from_utf8_lossy).collect();
    let closes = chunks.iter().position(|chunk| {
        let data = chunk.lines().filter_map(|line| line.strip_prefix("data: "));
        data.filter_map(|data| serde_json::from_str::<Value>(data).ok())
            .any(|event| event["delta"]["partial_json"].as_str().is_some_and(|s| s.contains('}')))
    });
    let sent = closes.unwrap() + 1;
    assert!(!chunks[..sent].concat().contains("content_block_stop"));

    let (world, gate) = (World::default(), Gate::new());
    let server =
        Server::start(one_turn(Turn::replay(recording).gate_after(sent, &gate))).await.unwrap();
    let agent = Agent::builder(anthropic(&server)).tool(tool(&world, "get_weather").pure());
    let mut run = agent.silence_timeout(ms(10_000)).max_retries(0).build().unwrap().query("Go.");
    while !matches!(run.next().await.unwrap().kind, EventKind::CallFinished { .. }) {}
    assert_has(world.log().concat(), "Tokyo");

    gate.open();
    assert_eq!(statuses(&run.await.unwrap()), [Finished; 3]);
    assert_valid(server.sim());
}

#[tokio::test]
#[ignore = "needs third-party recordings, in the folder that HEADSTART_STREAMS names"]
async fn every_anthropic_recording_runs_exactly_the_calls_that_it_should() {
    let paths = fs::read_dir(recordings("anthropic")).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "sse"));
    let mut calls = 0;
    for path in paths {
        calls += check(&path).await;
    }
    assert!(calls > 0);
}

/// Returns how many calls ran.
async fn check(path: &Path) -> usize {
    let name = path.file_stem().unwrap().to_str().unwrap();
    let body = fs::read_to_string(path).unwrap();
    let file = fs::read(path.with_extension("expected.json")).unwrap();
    let file: Value = serde_json::from_slice(&file).unwrap();
    let message = file.get("snapshot").unwrap_or(&file);
    let blocks = message["content"].as_array().unwrap();
    let calls = blocks.iter().filter(|block| block["type"] == "tool_use");
    let mut expected: Vec<_> =
        calls.map(|call| json!([call["name"], call["input"]]).to_string()).collect();
    match name {
        // The SDK lists a last call that is cut or invalid.
        "max_tokens_in_tool_input" | "derived_error_after_tool" | "tool_invalid_json" => {
            expected.pop().unwrap();
        }
        "message_start_spliced" => expected.clear(),
        _ => {}
    }

    // Every name in the stream is a local tool, so a server's call would run if it could.
    let events = body.lines().filter_map(|line| line.strip_prefix("data:"));
    let events: Vec<Value> = events.filter_map(|data| serde_json::from_str(data).ok()).collect();
    let opened = events.iter().map(|event| &event["content_block"]);
    let names: BTreeSet<_> = opened.chain(blocks).filter_map(|b| b["name"].as_str()).collect();
    let world = World::default();
    let tools = names.into_iter().map(|name| tool(&world, name));

    // A broken stream is held at its last chunk, until its whole call has run.
    let (gate, is_broken) = (Gate::new(), name.starts_with("derived_"));
    let last = if name == "derived_error_after_tool" { "event: error" } else { "" };
    let turn = match body.rfind(last).filter(|_| is_broken) {
        Some(at) => Turn::replay(Recording::sse(body.clone(), at)).gate_after(1, &gate),
        None => Turn::replay(Recording::sse(body.clone(), 61)),
    };
    // These answer a server call from a reply that came before the recording.
    let opens_mid_turn = blocks.first().is_some_and(|block| block.get("tool_use_id").is_some());
    let sim = Sim::new([turn, "Done.".into()]).with_checks(!opens_mid_turn);
    let server = Server::start(sim).await.unwrap();
    let agent = Agent::builder(anthropic(&server)).tools(tools).dispatch(Dispatch::Eager);
    let agent = agent.max_retry_delay(ms(0));
    let mut run = agent.build().unwrap().query("Go.");
    while let Some(event) = run.next().await {
        if matches!(event.kind, EventKind::CallFinished { .. }) {
            gate.open();
        }
    }
    let outcome = crate::support::outcome_of(run.await);

    assert_eq!(world.log(), expected, "{name}");
    let finished = statuses(&outcome).into_iter().filter(|status| *status == Finished);
    assert_eq!(finished.count(), expected.len(), "{name}");
    let stop = match message["stop_reason"].as_str() {
        Some("refusal") => Stop::Refusal,
        Some("max_tokens") if name != "max_tokens_in_tool_input" => Stop::MaxTokens,
        _ => Stop::Done,
    };
    assert_eq!(outcome.stop, stop, "{name}");
    assert_valid(server.sim());
    expected.len()
}
