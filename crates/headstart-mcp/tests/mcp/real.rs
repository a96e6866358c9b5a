//! Real servers. `scripts/mcp/test.sh` installs them and runs these.

use std::{fs, net::TcpListener, process::Stdio};

use headstart::{
    Effects,
    message::{Block, CallStatus},
    tool::Toolset,
};
use headstart_mcp::{Mcp, Server};
use headstart_sim::{Gate, Sim, Turn};
use serde_json::json;
use tokio::process::{Child, Command};

use crate::support::*;

const SLOW: &str = "trigger-long-running-operation";
pub(crate) const LOOPBACK: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/mcp/loopback.cjs");

#[tokio::test]
#[ignore = "needs the real servers"]
async fn everything_over_stdio() {
    exercise_everything(start(Server::command("mcp-server-everything").arg("stdio")).await).await;
}

#[tokio::test]
#[ignore = "needs the real servers"]
async fn everything_over_http() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let server = Server::http(format!("http://127.0.0.1:{port}/mcp"));
    let mut process = listen(port).await;
    exercise_everything(start(server.clone()).await).await;

    // It dies, is reported, and is reached again once it is back.
    let (mcp, hello) = (start(server).await, json!({"message": "hi"}));
    process.kill().await.unwrap();
    assert!(call_with(&mcp, "echo", hello.clone()).await.is_error());
    assert_eq!(mcp.failures().len(), 1);
    let mut process = listen(port).await;
    assert_eq!(call_with(&mcp, "echo", hello.clone()).await.text(), "Echo: hi");

    // It restarts unnoticed, and no longer knows the session.
    process.kill().await.unwrap();
    let _process = listen(port).await;
    call_with(&mcp, "echo", hello.clone()).await;
    assert_eq!(call_with(&mcp, "echo", hello).await.text(), "Echo: hi");
}

async fn listen(port: u16) -> Child {
    let process = Command::new("mcp-server-everything")
        .arg("streamableHttp")
        .env("NODE_OPTIONS", format!("--require {LOOPBACK:?}"))
        .env("PORT", port.to_string())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    until(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
    process
}

async fn exercise_everything(mcp: Mcp) {
    every_tool_is_offered(&mcp).await;
    let text = async |tool, input| call_with(&mcp, tool, input).await.text();
    assert_eq!(text("echo", json!({"message": "東京"})).await, "Echo: 東京");
    assert!(
        text("get-resource-links", json!({"count": 1})).await.contains("[link to resource demo://")
    );
    assert!(text("get-resource-reference", json!({})).await.contains("[resource demo://"));
    let weather = text("get-structured-content", json!({"location": "Chicago"})).await;
    assert_eq!(weather.matches("temperature").count(), 1, "{weather}");
    let picture = call(&mcp, "get-tiny-image").await;
    assert!(picture.content.iter().any(|block| matches!(block, Block::Image(_))), "{picture:?}");
    assert_eq!(progress_of(&mcp, SLOW, json!({"duration": 0.2, "steps": 2})).await, "1/2\n2/2\n");
    three_reads_overlap_each_other_and_the_reply(&mcp).await;
    mcp.shutdown().await;
}

async fn every_tool_is_offered(mcp: &Mcp) {
    let sim = Sim::new(["Done."]);
    agent(mcp, &sim).query("Go.").await.unwrap();
    assert!(names(mcp).len() > 10);
    assert_eq!(sim.requests()[0].tool_names(), names(mcp));
}

async fn three_reads_overlap_each_other_and_the_reply(mcp: &Mcp) {
    let (gate, input) = (Gate::new(), json!({"duration": 1, "steps": 4}));
    let turn =
        (0..3).fold(Turn::new(), |turn, _| turn.call(format!("mcp__s__{SLOW}"), input.clone()));
    let sim = Sim::new([turn.gate(&gate), "Done.".into()]);
    let mut run = agent(mcp, &sim).query("Go.");
    // The message cannot end until the server has reported work on a call.
    first_progress(&mut run).await;
    gate.open();
    let timeline = run.await.unwrap().timeline;

    assert!(timeline.calls.iter().all(|call| call.status == Some(CallStatus::Finished)));
    let last_start = timeline.calls.iter().map(|call| call.started.unwrap()).max().unwrap();
    let first_end = timeline.calls.iter().map(|call| call.ended).min().unwrap();
    assert!(timeline.calls.len() == 3 && last_start < first_end, "{timeline:?}");
    assert!(timeline.calls[0].started.unwrap() < timeline.requests[0].ended);
}

#[tokio::test]
#[ignore = "needs the real servers"]
async fn filesystem_gives_the_results_of_serial_order() {
    let dir = tempfile::tempdir().unwrap();
    let (path, outside) = (dir.path().join("in/note.txt"), dir.path().join("secret.txt"));
    fs::create_dir(dir.path().join("in")).unwrap();
    fs::write(&outside, "secret").unwrap();
    let mcp = start(Server::command("mcp-server-filesystem").arg(dir.path().join("in"))).await;
    every_tool_is_offered(&mcp).await;
    for (name, effects) in [
        ("mcp__s__read_text_file", Effects::read_only()),
        ("mcp__s__create_directory", Effects::everything()),
        ("mcp__s__write_file", Effects::everything().irreversible()),
    ] {
        let tools = mcp.tools();
        assert_eq!(
            tools.iter().find(|tool| tool.spec().name() == name).unwrap().max_effects(),
            effects
        );
    }

    let edits = json!([{"oldText": "one", "newText": "two"}]);
    let turn = Turn::new()
        .call("mcp__s__write_file", json!({"path": path, "content": "one"}))
        .call("mcp__s__read_text_file", json!({"path": path}))
        .call("mcp__s__edit_file", json!({"path": path, "edits": edits}))
        .call("mcp__s__read_text_file", json!({"path": path}))
        .call("mcp__s__read_text_file", json!({"path": outside}));
    let (results, _) = run(&mcp, turn).await;
    assert_eq!([results[1].text(), results[3].text()], ["one", "two"]);
    assert!(results[4].is_error() && results[4].text().contains("Access denied"), "{results:?}");
    assert_eq!(fs::read_to_string(path).unwrap(), "two");
    mcp.shutdown().await;
}
