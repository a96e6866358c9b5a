//! Blocks, deltas and stop reasons that no recording shows.

use headstart::{
    ErrorKind,
    message::{Block, Tokens},
    model::{ModelEvent, Reply, StopReason},
};
use serde_json::{Value, json};

use crate::{anthropic::*, support::Response};

async fn reply(events: &[String], reason: &str) -> Reply {
    read(Response::ok(message(events, reason))).await.unwrap()
}

async fn content(reply: &Reply) -> Value {
    echo(reply).await.json()["messages"][1]["content"].take()
}

fn inputs(reply: &Reply) -> Vec<&str> {
    reply.message.calls().map(|call| call.input.as_str()).collect()
}

fn thinking(index: usize, words: &str, signature: &str) -> String {
    start(index, json!({ "type": "thinking", "thinking": "" }))
        + &delta(index, "thinking_delta", "thinking", words)
        + &delta(index, "signature_delta", "signature", signature)
        + &stop(index)
}

#[tokio::test]
async fn every_stop_reason_has_its_meaning() {
    let cases = [
        ("end_turn", StopReason::Done),
        ("stop_sequence", StopReason::Done),
        ("pause_turn", StopReason::Paused),
        ("compaction", StopReason::Paused),
        ("max_tokens", StopReason::MaxTokens),
        ("model_context_window_exceeded", StopReason::ContextFull),
        ("refusal", StopReason::Refusal),
        ("schema_enforcement_failed", StopReason::Withdrawn),
        ("server_timeout", StopReason::Other("server_timeout".into())),
    ];
    for (reason, expected) in cases {
        assert_eq!(reply(&[], reason).await.stop, expected);
    }
}

#[tokio::test]
async fn thinking_goes_back_in_order_unless_nothing_follows_it() {
    let events = [
        thinking(0, "Hm.", "s0"),
        text(1, " \n"),
        call(2) + &stop(2),
        thinking(3, "", "s3"),
        thinking(4, "unsigned", ""),
        call(5) + &stop(5),
        thinking(6, "trailing", "s6"),
    ];
    let expected = json!([
        { "type": "thinking", "thinking": "Hm.", "signature": "s0" },
        { "type": "tool_use", "id": "t2", "name": "f", "input": {} },
        { "type": "thinking", "thinking": "", "signature": "s3" },
        { "type": "thinking", "thinking": "unsigned" },
        { "type": "tool_use", "id": "t5", "name": "f", "input": {} },
    ]);
    assert_eq!(content(&reply(&events, "tool_use").await).await, expected);
}

#[tokio::test]
async fn key_order_and_long_numbers_survive() {
    let odd = r#"{"z":123456789012345678901234567890,"a":1.10,"m":[]}"#;
    let unknown = format!(r#"{{"type":"novel","z":{odd},"a":null}}"#);
    let events = [
        start(0, json!("BLOCK")).replace("\"BLOCK\"", &unknown) + &stop(0),
        start(1, json!({ "type": "server_tool_use", "id": "s" })) + &input(1, odd) + &stop(1),
        call(2) + &input(2, odd) + &stop(2),
        call(3).replace("{}", odd) + &stop(3),
    ];
    let body = echo(&reply(&events, "tool_use").await).await.body;
    assert!(body.contains(&unknown) && body.matches(odd).count() == 4, "{body}");
}

#[tokio::test]
async fn deltas_replace_the_opening_input_and_may_follow_the_stop() {
    let preset = |index| call(index).replace("{}", r#"{"old":1}"#);
    let events = [
        preset(0) + &input(0, r#"{"new":1}"#) + &stop(0),
        call(1) + &input(1, r#"{"a":"#) + &stop(1) + &input(1, "1}"),
        preset(2) + &input(2, ""),
    ];
    let expected = [r#"{"new":1}"#, r#"{"a":1}"#, r#"{"old":1}"#];
    assert_eq!(inputs(&reply(&events, "tool_use").await), expected);
}

#[tokio::test]
async fn a_call_with_no_input_is_whole_only_if_the_model_moves_on() {
    let next = start(1, json!({ "type": "server_tool_use", "id": "s" }));
    assert_eq!(inputs(&reply(&[call(0), stop(0), next], "max_tokens").await), ["{}"]);

    let container = json!({ "type": "message_delta", "delta": { "container": { "id": "c" } } });
    let cut = reply(&[call(0), input(0, ""), stop(0), event(container)], "max_tokens").await;
    assert_eq!((inputs(&cut).len(), &cut.cut[..]), (0, &["f".to_owned()][..]));
}

#[tokio::test]
async fn a_cut_server_call_is_dropped_with_its_result() {
    let events = [
        start(0, json!({ "type": "server_tool_use", "id": "s" })) + &input(0, "{\"q") + &stop(0),
        start(1, json!({ "type": "web_search_tool_result", "tool_use_id": "s" })) + &stop(1),
        text(2, "Sorry."),
        start(3, json!({ "type": "mcp_tool_use", "id": "m", "input": {} })),
    ];
    assert_eq!(reply(&events, "max_tokens").await.message.blocks(), [Block::text("Sorry.")]);
}

#[tokio::test]
async fn a_fallback_takes_a_new_position_and_the_later_tokens() {
    let cut = event(json!({ "type": "content_block_stop", "index": 0, "incomplete": true }));
    let fallback = start(0, json!({ "type": "fallback", "to": { "model": "other" } }));
    let usage = event(json!({ "type": "message_delta", "usage": { "output_tokens": 7 } }));
    let events = [call(0), input(0, "{"), cut, fallback, stop(0), call(1), stop(1), usage];
    let items = items(Response::ok(message(&events, "tool_use"))).await;
    let events: Vec<_> = items.into_iter().map(Result::unwrap).collect();
    use ModelEvent::*;
    let [_, CallStart(0, _), _, CallCut(0), Fallback(1, _), CallStart(2, _), CallEnd(2), usage, _] =
        &events[..]
    else {
        panic!("{events:?}")
    };
    assert_eq!(*usage, Usage("other".into(), Tokens::new(10, 7)));
}

#[tokio::test]
async fn cache_counts_are_split_by_lifetime_and_kept_when_absent() {
    let usage = |usage| event(json!({ "type": "message_delta", "usage": usage }));
    let events = [
        usage(json!({
            "cache_read_input_tokens": 5,
            "cache_creation_input_tokens": 30,
            "cache_creation": { "ephemeral_1h_input_tokens": 20 },
        })),
        usage(json!({ "input_tokens": null, "output_tokens": 9 })),
        usage(json!({ "output_tokens": "many" })),
    ];
    let mut expected = Tokens::new(10, 9);
    (expected.cache_read, expected.cache_write, expected.cache_write_long) = (5, 10, 20);
    assert_eq!(reply(&events, "end_turn").await.tokens, [("claude-sonnet-5-6".into(), expected)]);
}

#[tokio::test]
async fn a_reply_that_breaks_the_rules_is_a_protocol_fault() {
    let cases = [
        (input(7, "{}"), "not open"),
        (call(0) + &delta(0, "text_delta", "text", "x"), "another type"),
        (call(0) + &delta(0, "input_json_delta", "other", "x"), "has no text"),
        (start(0, json!({})), "no type"),
        (start(0, json!({ "type": "tool_use", "id": "t" })), "no name"),
        (call(0) + &begin(), "second `message_start`"),
        (event(json!({ "type": "message_stop" })), "no stop reason"),
        (call(0) + &input(0, r#"{"a":1}"#) + &input(0, r#"{"a":2}"#), "goes on"),
    ];
    for (events, cause) in cases {
        let error = read(Response::ok(message(&[events], "end_turn"))).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Protocol && error.to_string().contains(cause),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_server_tool_s_input_is_progress() {
    let search = start(0, json!({ "type": "server_tool_use", "id": "s", "name": "web_search" }));
    let body = message(&[search, input(0, ""), input(0, "{"), input(0, "}"), stop(0)], "end_turn");
    let items = items(Response::ok(body)).await;
    assert_eq!(items.iter().filter(|item| matches!(item, Ok(ModelEvent::Working))).count(), 2);
}

#[tokio::test]
async fn a_name_that_the_model_made_up_goes_back_legal() {
    let name = format!("files.é{}", "x".repeat(200));
    let call = start(0, json!({ "type": "tool_use", "id": "t", "name": name }));
    let reply = reply(&[call], "tool_use").await;
    assert_eq!(reply.message.calls().next().unwrap().name, name);
    assert_eq!(content(&reply).await[0]["name"], format!("files__{}", "x".repeat(57)));
}
