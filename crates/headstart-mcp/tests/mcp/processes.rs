//! No process outlives its handle.

use std::fs;

use futures_util::future::join_all;
use headstart::message::CallStatus;
use headstart_mcp::Mcp;
use headstart_sim::Turn;
use serde_json::json;

use crate::{mock::Mock, support::*};

/// Stays the server's parent, and makes both deaf to `SIGTERM`.
const WRAPPER: &str = r#"trap '' TERM; echo $$ >> "$MOCK_DIR/pids"; "$@"; exit"#;

/// An orphan that nobody has reaped yet has ended all the same.
fn running(mock: &Mock) -> usize {
    let stats =
        mock.pids().into_iter().flat_map(|pid| fs::read_to_string(format!("/proc/{pid}/stat")));
    stats.filter(|stat| !stat.contains(") Z ")).count()
}

#[tokio::test]
async fn twenty_opens_and_closes_of_a_wrapped_server_that_will_not_leave() {
    let mock = Mock::new(json!({"stubborn": true}));
    let handles = join_all((0..20).map(|_| start(mock.behind(WRAPPER)))).await;
    assert_eq!(running(&mock), 40);
    join_all(handles.iter().map(Mcp::shutdown)).await;
    until(|| running(&mock) == 0).await;
}

#[tokio::test]
async fn shutdown_ends_the_input_first_and_fails_calls_truthfully() {
    let mock = Mock::new(json!({}));
    let mcp = start(mock.server()).await;
    let stop = async {
        until(|| mock.received("tools/call").len() == 1).await;
        mcp.shutdown().await;
        assert!(running(&mock) == 0 && mock.file("eof").exists());
    };
    let turn = Turn::new().call("mcp__s__hang", json!({})).call("mcp__s__grow", json!({}));
    let ((results, _), ()) = tokio::join!(run(&mcp, turn), stop);
    assert_eq!(
        [results[0].status, results[1].status],
        [CallStatus::MayHaveTakenEffect, CallStatus::NotRun]
    );
    assert!(results[0].text().contains("shut down"), "{results:?}");
    let (later, _) = run(&mcp, Turn::new().call("mcp__s__grow", json!({}))).await;
    assert_eq!(later[0].status, CallStatus::Failed);
    assert_eq!(mock.pids().len(), 1);
}

#[tokio::test]
async fn a_server_can_still_write_while_it_shuts_down() {
    let mock = Mock::new(json!({}));
    // The output is more than a pipe holds, so it has to be read.
    let wrapper = r#"trap '' TERM; "$@"; head -c 300000 /dev/zero && : > "$MOCK_DIR/saved""#;
    start(mock.behind(wrapper)).await.shutdown().await;
    assert!(mock.file("saved").exists());
}

#[tokio::test]
async fn the_last_handle_stops_the_server() {
    let mock = Mock::new(json!({"stubborn": true}));
    let first = start(mock.behind(r#""$@"; exit"#)).await;
    let last = first.clone();
    drop(first);
    assert!(!call(&last, "echo").await.is_error());
    drop(last);
    until(|| running(&mock) == 0).await;
}

#[tokio::test]
async fn a_start_that_is_abandoned_leaves_nothing() {
    let mock = Mock::new(json!({"mute": true}));
    tokio::select! {
        mcp = start(mock.behind(WRAPPER)) => panic!("{mcp:?}"),
        () = until(|| running(&mock) == 2) => {}
    }
    until(|| running(&mock) == 0).await;
}

#[test]
fn the_end_of_the_runtime_kills_the_server() {
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let mock = Mock::new(json!({"stubborn": true}));
    let mcp = runtime().block_on(start(mock.behind(WRAPPER)));
    assert_eq!(mock.pids().len(), 2);
    runtime().block_on(until(|| running(&mock) == 0));
    runtime().block_on(mcp.shutdown());
}
