//! Calls over stdio, to servers that answer and servers that do not.

use std::{collections::HashMap, time::Duration};

use headstart::{ErrorKind, event::EventKind, message::CallStatus};
use headstart_mcp::{Config, Mcp, Server};
use headstart_sim::{Gate, Sim, Turn};
use serde_json::json;

use crate::{
    mock::{ARGS, Mock, tool},
    support::*,
};

#[tokio::test]
async fn a_call_is_answered_past_banners_and_log_lines() {
    let mock = Mock::new(json!({}));
    let result = call_with(&start(mock.server()).await, "echo", json!({"city": "東京"})).await;
    assert_eq!(
        (result.status, result.text().as_str()),
        (CallStatus::Finished, r#"echo {"city":"東京"}"#)
    );
}

#[tokio::test]
async fn an_odd_answer_ends_its_call_and_a_log_line_in_json_gets_no_reply() {
    let mock = Mock::with_tools([tool("raw")]);
    check_odd_answers(&start(mock.server().call_timeout(Duration::from_secs(30))).await).await;
    assert!(mock.lines("log").iter().all(|message| message["method"].is_string()));
}

#[tokio::test(flavor = "multi_thread")]
async fn progress_arrives_whole_and_in_order() {
    let mock = Mock::new(json!({}));
    let mcp = start(mock.server()).await;
    for _ in 0..20 {
        assert_eq!(progress_of(&mcp, "echo", json!({})).await, "1/2 working\n2/2 working\n");
    }
}

#[tokio::test]
async fn reads_overlap_each_other_and_the_reply() {
    let (mock, gate) = (Mock::new(json!({})), Gate::new());
    let mcp = start(mock.server()).await;
    let turn = (0..3).fold(Turn::new(), |turn, n| turn.call("mcp__s__meet", json!({"n": n})));
    let release = async {
        until(|| mock.received("tools/call").len() == 3).await;
        gate.open();
    };
    let ((results, _), ()) = tokio::join!(run(&mcp, turn.gate(&gate)), release);
    assert!(
        results.iter().map(|result| result.text()).eq((0..3).map(|n| json!({"n": n}).to_string()))
    );
}

#[tokio::test]
async fn servers_that_fail_to_start_are_named_and_the_rest_go_on() {
    let (good, mute) = (Mock::new(json!({})), Mock::new(json!({"mute": true})));
    let mcp = Mcp::builder()
        .server("s", good.server())
        .server("absent", Server::command(good.file("absent")))
        .server("crash", good.behind("echo 'no API_TOKEN' >&2; exit 2"))
        .server("misfit", good.server().header("a", "b"))
        .server("mute", mute.server().startup_timeout(Duration::from_millis(100)))
        .start()
        .await;
    let expected = [
        ("absent", ErrorKind::Config, "cannot run"),
        ("crash", ErrorKind::Connection, "(exit status: 2); its standard error ends: no API_TOKEN"),
        ("misfit", ErrorKind::Config, "headers are for a server with a URL"),
        ("mute", ErrorKind::Timeout, "did not start within 100ms"),
    ];
    assert_eq!(mcp.failures().len(), expected.len());
    for (failure, (server, kind, text)) in mcp.failures().iter().zip(expected) {
        assert_eq!((failure.server(), failure.cause().kind()), (server, kind), "{failure}");
        assert!(failure.to_string().contains(text), "{failure}");
    }
    assert_eq!(call(&mcp, "echo").await.status, CallStatus::Finished);
}

#[tokio::test]
async fn a_server_that_dies_mid_call_is_reported_and_restarted_but_the_call_is_not_rerun() {
    let mock = Mock::new(json!({}));
    // In the second, a child keeps the pipes open.
    for server in [mock.server(), mock.behind(r#"sleep 60 & exec "$@""#)] {
        let (calls, lives) = (mock.received("tools/call").len(), mock.pids().len());
        let mcp = start(server).await;
        let result = call(&mcp, "exit").await;
        let cause =
            r#"MCP server "s": it ended (exit status: 3); its standard error ends: out of memory"#;
        assert_eq!(result.status, CallStatus::MayHaveTakenEffect);
        assert!(result.text().contains(cause), "{result:?}");
        assert_eq!(mcp.failures()[0].to_string(), cause);

        let twice = Turn::new().call("mcp__s__echo", json!({})).call("mcp__s__echo", json!({}));
        assert!(run(&mcp, twice).await.0.iter().all(|result| !result.is_error()));
        assert!(mcp.failures().is_empty());
        assert_eq!((mock.received("tools/call").len(), mock.pids().len()), (calls + 3, lives + 2));
    }
}

#[tokio::test]
async fn a_write_to_a_server_that_cannot_be_restarted_has_plainly_failed() {
    let mock = Mock::new(json!({}));
    let once = r#"test -e "$MOCK_DIR/pids" && exit 9; exec "$@""#;
    let mcp = start(mock.behind(once)).await;
    call(&mcp, "exit").await;
    let result = call(&mcp, "grow").await;
    assert_eq!(result.status, CallStatus::Failed);
    assert!(result.text().contains("exit status: 9"), "{result:?}");
}

#[tokio::test]
async fn a_call_that_is_never_answered_times_out_and_is_cancelled() {
    let mock = Mock::new(json!({}));
    let mcp = start(mock.server().call_timeout(Duration::from_millis(100))).await;
    let result = call(&mcp, "hang").await;
    assert_eq!(result.status, CallStatus::MayHaveTakenEffect);
    assert!(
        result.text().contains(r#"MCP server "s": it did not answer within 100ms"#),
        "{result:?}"
    );
    mock.expect_cancellation().await;
}

#[tokio::test]
async fn an_interrupt_cancels_reads_and_writes_on_the_server() {
    for (tool, status) in
        [("hang_read", CallStatus::Failed), ("hang", CallStatus::MayHaveTakenEffect)]
    {
        let mock = Mock::new(json!({}));
        let mcp = start(mock.server()).await;
        let sim = Sim::new([Turn::new().call(format!("mcp__s__{tool}"), json!({}))]);
        let session = agent(&mcp, &sim).session();
        let mut run = session.send("Go.");
        first_progress(&mut run).await;
        session.interrupt();
        let mut statuses = Vec::new();
        while let Some(event) = run.next().await {
            if let EventKind::CallFinished { result, .. } = event.kind {
                statuses.push(result.status);
            }
        }
        assert_eq!(statuses, [status]);
        mock.expect_cancellation().await;
    }
}

#[tokio::test]
async fn a_flood_a_refusal_and_an_oversized_answer_leave_the_server_usable() {
    let mock = Mock::new(json!({}));
    let mcp = start(mock.server()).await;
    for (tool, status, text) in [
        ("flood", CallStatus::Finished, "flooded"),
        ("refuse", CallStatus::Failed, "No such row (error -32602)"),
        ("huge", CallStatus::MayHaveTakenEffect, "larger than 16777216 bytes"),
        ("echo", CallStatus::Finished, "echo"),
    ] {
        let result = call(&mcp, tool).await;
        assert!(result.status == status && result.text().contains(text), "{result:?}");
    }
    assert_eq!(mock.pids().len(), 1);
}

#[tokio::test]
async fn a_server_from_a_file_gets_only_the_variables_that_it_is_given() {
    let mock = Mock::new(json!({}));
    let env = json!({"MOCK_DIR": mock.file(""), "GIVEN": "${CARGO_PKG_NAME}"});
    let entry = json!({"command": std::env::current_exe().unwrap(), "args": ARGS, "env": env});
    std::fs::write(mock.file("mcp.json"), json!({"mcpServers": {"s": entry}}).to_string()).unwrap();
    let mcp = Mcp::builder().config(Config::load(mock.file("mcp.json")).unwrap()).start().await;

    let seen: Vec<(String, String)> =
        serde_json::from_str(&call(&mcp, "env").await.text()).unwrap();
    let seen = HashMap::<_, _>::from_iter(seen);
    assert_eq!(seen["GIVEN"], "headstart-mcp");
    assert!(seen.contains_key("PATH") && !seen.contains_key("CARGO_PKG_NAME"));
}

#[tokio::test]
async fn the_protocols_own_error_codes_are_refusals() {
    let mock = Mock::new(json!({}));
    let mcp = start(mock.server()).await;
    for code in [-32020, -32021, -32022] {
        assert_eq!(
            call_with(&mcp, "refuse", json!({"code": code})).await.status,
            CallStatus::Failed
        );
    }
    let other = call_with(&mcp, "refuse", json!({"code": -32023})).await;
    assert_eq!(other.status, CallStatus::MayHaveTakenEffect);
}

#[tokio::test]
async fn a_call_goes_on_from_the_state_that_the_server_returns_until_its_timeout() {
    let mock = Mock::new(json!({"modern": true, "pages": [[crate::mock::tool("resume")]]}));
    let mcp = start(mock.server()).await;
    assert_eq!(call_with(&mcp, "resume", json!({"steps": 2})).await.text(), "resumed");
    let calls = mock.received("tools/call");
    let states: Vec<_> = calls.iter().map(|call| call["params"]["requestState"].as_str()).collect();
    assert_eq!(states, [None, Some("x"), Some("xx")]);

    let mcp = start(mock.server().call_timeout(Duration::from_millis(200))).await;
    let endless = call(&mcp, "resume").await;
    assert_eq!(endless.status, CallStatus::MayHaveTakenEffect);
    assert!(endless.text().contains("did not answer within"), "{endless:?}");
}

#[tokio::test]
async fn a_server_gets_arguments_in_the_types_of_its_schema() {
    let properties = json!({"id": {"type": "integer"}, "tag": {"type": "string"}});
    let schema = json!({"type": "object", "properties": properties});
    let mock = Mock::with_tools([json!({"name": "get", "inputSchema": schema})]);
    let result =
        call_with(&start(mock.server()).await, "get", json!({"id": "7", "tag": null})).await;
    assert_eq!(result.text(), r#"get {"id":7}"#);
}

#[tokio::test]
async fn numbers_keep_their_digits_both_ways() {
    let mock = Mock::with_tools([tool("echo"), tool("raw")]);
    exchange_long_numbers(&start(mock.server()).await).await;
    assert!(mock.input().contains(LONG_NUMBERS), "{}", mock.input());
}
