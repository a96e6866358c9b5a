//! Chat Completions replies, as the servers that stray from the reference send them.

use std::sync::Arc;

use futures_util::StreamExt;
use headstart::{
    Error, ErrorKind,
    message::Block,
    model::{Model, ModelEvent, OpenAi, OpenAiBuilder, Reply, Request, StopReason},
};
use serde_json::{Value, json};

use crate::support::{Response, Server};

pub(crate) fn builder(server: &Server) -> OpenAiBuilder {
    OpenAi::builder("m").base_url(&server.url).api_key("dummy")
}

/// A line for each block, and then for each cut call.
pub(crate) fn outline(reply: &Reply) -> Vec<String> {
    let blocks = reply.message.blocks().iter().map(|block| match block {
        Block::Call(call) if reply.invalid.contains(&call.id) => format!("invalid {}", call.name),
        Block::Call(call) => format!("{} {}", call.name, call.input),
        Block::Text(text) => format!("text {}", text.text),
        Block::Thinking(thinking) => format!("thinking {}", thinking.text),
        other => format!("{other:?}"),
    });
    blocks.chain(reply.cut.iter().map(|name| format!("cut {name}"))).collect()
}

pub(crate) fn delta(delta: Value) -> String {
    format!("data: {}\n\n", json!({ "choices": [{ "delta": delta }] }))
}

pub(crate) fn finish(reason: &str) -> String {
    format!("data: {}\n\n", json!({ "choices": [{ "finish_reason": reason }] }))
}

/// An index, id, name and arguments.
type Fragment<'a> = (Option<u32>, &'a str, &'a str, &'a str);

fn fragments(fragments: &[Fragment<'_>]) -> String {
    let chunk = |&(index, id, name, arguments): &Fragment<'_>| {
        let function = json!({ "name": name, "arguments": arguments });
        delta(json!({ "tool_calls": [{ "index": index, "id": id, "function": function }] }))
    };
    fragments.iter().map(chunk).collect()
}

async fn read_with(body: &str, wait_for_finish: bool) -> Result<Reply, Error> {
    let server = Server::start([Response::ok(body)]).await;
    let model = builder(&server).wait_for_finish(wait_for_finish).build()?;
    Reply::read(model.stream(Request::default())).await
}

async fn read(body: &str) -> Result<Reply, Error> {
    read_with(body, false).await
}

async fn check(given: &[Fragment<'_>], expected: &[&str]) {
    let body = fragments(given) + &finish("tool_calls") + "data: [DONE]\n\n";
    for wait in [false, true] {
        assert_eq!(outline(&read_with(&body, wait).await.unwrap()), expected, "{given:?}");
    }
}

const X1: &str = r#"{"x":1}"#;
const X2: &str = r#"{"x":2}"#;
const BOTH: &[&str] = &[r#"a {"x":1}"#, r#"b {"x":2}"#];

#[tokio::test]
async fn every_index_zero_or_none_with_or_without_ids() {
    for at in [Some(0), None] {
        for (one, two) in [("1", "2"), ("", "")] {
            let a = [(at, one, "a", r#"{"x""#), (at, "", "", ":1}")];
            let b = [(at, two, "b", ""), (at, "", "", r#"{"x":2}"#)];
            check(&[a, b].concat(), BOTH).await;
            let again = [(at, two, "a", ""), (at, "", "", "{"), (at, "", "", "}")];
            check(&[&a[..], &again].concat(), &[r#"a {"x":1}"#, "a {}"]).await;
            check(&[(at, one, "a", ""), (at, two, "b", "null")], &["a {}", "b {}"]).await;
        }
    }
}

#[tokio::test]
async fn interleaved_fragments_find_their_calls() {
    let (a, b, open) = (Some(0), Some(1), r#"{"x":"#);
    let heads = [(a, "1", "a", open), (b, "2", "b", open)];
    check(&[heads, [(b, "", "", "2}"), (a, "", "", "1}")]].concat(), BOTH).await;
    let heads = [(a, "1", "a", open), (a, "2", "b", open)];
    check(&[heads, [(a, "1", "", "1}"), (a, "2", "", "2}")]].concat(), BOTH).await;
}

#[tokio::test]
async fn a_late_name_keeps_its_place() {
    let (a, b) = (Some(0), Some(1));
    check(&[(a, "1", "", X1), (b, "2", "b", r#"{"x":2}"#), (a, "", "a", "")], BOTH).await;
    check(&[(a, "", "", X1), (a, "1", "a", "")], &BOTH[..1]).await;
    check(&[(a, "1", "", "{}")], &["tool_name_missing {}"]).await;
    check(&[(a, "", "", ""), (b, "1", "a", X1)], &BOTH[..1]).await;
}

#[tokio::test]
async fn repeats_and_blanks_make_no_second_call() {
    for id in ["1", ""] {
        let call = [r#"{"x""#, ":1}", " ", ""].map(|piece| (Some(0), id, "a", piece));
        let body = fragments(&call) + &finish("tool_calls") + &finish("stop");
        assert_eq!(outline(&read(&body).await.unwrap()), BOTH[..1]);
    }
}

#[tokio::test]
async fn two_calls_with_one_id_both_count() {
    let body = fragments(&[(Some(0), "1", "a", X1), (Some(1), "1", "a", X1)]) + &finish("stop");
    let reply = read(&body).await.unwrap();
    let ids: Vec<_> = reply.message.calls().map(|call| &call.id).collect();
    assert!(ids.len() == 2 && ids[0] != ids[1], "{ids:?}");
}

#[tokio::test]
async fn another_name_begins_another_call_whatever_its_id() {
    for (at, id) in [(Some(0), "1"), (Some(0), ""), (None, "1"), (None, "")] {
        check(&[(at, "1", "a", ""), (at, id, "b", X1)], &["a {}", r#"b {"x":1}"#]).await;
        check(&[(at, "1", "a", X1), (at, id, "b", r#"{"x":2}"#)], BOTH).await;
    }
}

#[tokio::test]
async fn a_second_object_is_a_fault_unless_calls_wait_for_the_finish() {
    for (id, name) in [("", ""), ("1", "a")] {
        let revised = fragments(&[(Some(0), "1", "a", r#"{"x":0}"#), (Some(0), id, name, X1)]);
        let body = revised + &finish("stop");
        assert_eq!(read(&body).await.unwrap_err().kind(), ErrorKind::Protocol);
        assert_eq!(outline(&read_with(&body, true).await.unwrap()), BOTH[..1]);
    }
    let cut = fragments(&[(Some(0), "1", "a", X1), (Some(0), "", "", "{")]) + &finish("length");
    assert_eq!(outline(&read_with(&cut, true).await.unwrap()), ["cut a"]);
}

#[tokio::test]
async fn input_is_passed_on_before_the_reply_ends_unless_it_waits() {
    let at = Some(0);
    let first = fragments(&[(at, "1", "a", X1), (at, "2", "a", X2), (Some(1), "3", "b", "")]);
    for (wait, expected) in [(false, [X1, X2].concat()), (true, String::new())] {
        let server = Server::start([Response::ok(&first).wait(&Arc::default())]).await;
        let model = builder(&server).wait_for_finish(wait).build().unwrap();
        let (mut events, mut input) = (model.stream(Request::default()), String::new());
        loop {
            match events.next().await.unwrap().unwrap() {
                ModelEvent::CallInput(_, piece) => input.push_str(&piece),
                ModelEvent::CallStart(_, start) if start.name == "b" => break,
                _ => {}
            }
        }
        assert_eq!(input, expected);
    }
}

#[tokio::test]
async fn a_call_with_no_input_needs_a_clean_finish() {
    let calls = [(Some(0), "1", "a", ""), (Some(1), "2", "b", X1), (Some(2), "3", "c", "{}")];
    let calls = fragments(&calls);
    for (reason, stop) in [
        ("length", StopReason::MaxTokens),
        ("model_length", StopReason::ContextFull),
        ("content_filter", StopReason::Refusal),
        ("novel", StopReason::Other("novel".into())),
    ] {
        let reply = read(&format!("{calls}{}{}", finish(reason), finish("stop"))).await.unwrap();
        assert_eq!(outline(&reply), [r#"b {"x":1}"#, "cut a", "cut c"]);
        assert_eq!(reply.stop, stop);
    }
    for end in ["", "data: [DONE]\n\n"] {
        let error = read(&format!("{calls}{end}")).await.unwrap_err();
        assert!(error.is_retryable() && error.to_string().contains("no finish reason"), "{error}");
    }
}

#[tokio::test]
async fn an_empty_object_is_real_once_a_later_call_begins_without_one() {
    let (a, b) = (Some(0), Some(1));
    let body = fragments(&[(a, "1", "a", "{}"), (b, "2", "b", "{")]) + &finish("length");
    assert_eq!(outline(&read(&body).await.unwrap()), ["a {}", "cut b"]);
    let heads = [(a, "1", "a", "{}"), (b, "2", "b", "{}")];
    check(&[heads, [(b, "", "", r#"{"x":2}"#), (a, "", "", X1)]].concat(), BOTH).await;
}

#[tokio::test]
async fn a_piece_that_begins_like_the_input_is_restated_only_if_it_cannot_be_nested() {
    let pieces = |pieces: &[&'static str]| -> Vec<Fragment<'static>> {
        pieces.iter().map(|piece| (Some(0), "1", "a", *piece)).collect()
    };
    check(&pieces(&[r#"{"x":"#, X1, "}"]), &[r#"a {"x":{"x":1}}"#]).await;
    let nested = r#"{"x":{"x":1}}"#;
    check(&pieces(&[r#"{"x":"#, r#"{"x":1}}"#, nested]), &[&format!("a {nested}")]).await;
    check(&pieces(&[r#"{"x":"#, X1]), &BOTH[..1]).await;
    check(&pieces(&[r#"{"x":1"#, r#"{ "x": 1}"#, "{}"]), &BOTH[..1]).await;
    let cut = fragments(&pieces(&[r#"{"x":"#, X1])) + &finish("length");
    assert_eq!(outline(&read(&cut).await.unwrap()), ["cut a"]);
}

#[tokio::test]
async fn a_call_whose_id_changes_is_not_made_again_by_its_restatement() {
    let at = Some(0);
    check(&[(at, "1", "a", r#"{"x""#), (at, "2", "a", ":1}"), (at, "3", "a", X1)], &BOTH[..1])
        .await;
}

#[tokio::test]
async fn a_call_that_is_restated_with_a_new_id_or_none_is_one_call() {
    for at in [Some(0), None] {
        for (one, two) in [("", ""), ("1", "2"), ("", "2")] {
            for again in [X1, r#"{ "x": 1 }"#, r#""{\"x\":1}""#, ""] {
                check(&[(at, one, "a", X1), (at, two, "a", again)], &BOTH[..1]).await;
            }
            for input in ["", "{}", "null"] {
                check(&[(at, one, "a", input), (at, two, "a", input)], &["a {}"]).await;
            }
            check(&[(at, one, "a", ""), (at, two, "a", ""), (at, two, "", X1)], &BOTH[..1]).await;
            let (one_way, other_way) = (r#"{"x":1,"y":2}"#, r#"{"y":2,"x":1}"#);
            let reordered = [(at, one, "a", one_way), (at, two, "a", other_way)];
            check(&reordered, &[&format!("a {one_way}")]).await;
        }
        for (one, two) in [("", ""), ("1", "2")] {
            let in_pieces = [(at, two, "a", ""), (at, "", "", r#"{"x""#), (at, "", "", ":1}")];
            let given = [&[(at, one, "a", X1)], &in_pieces[..], &[(at, "3", "b", X2)]];
            check(&given.concat(), BOTH).await;
        }
        check(&[(at, "1", "a", X1), (at, "", "a", X1)], &BOTH[..1]).await;
        check(&[(at, "1", "a", X1), (at, "2", "b", X2), (at, "", "a", X1)], BOTH).await;
    }
}

#[tokio::test]
async fn calls_that_are_all_restated_count_once_even_if_that_is_cut() {
    for (a, b) in [(Some(0), Some(1)), (Some(0), Some(0)), (None, None)] {
        for ids in [[""; 4], ["1", "2", "3", "4"]] {
            let calls = [(a, ids[0], "a", X1), (b, ids[1], "b", X2)];
            let given = [calls, [(a, ids[2], "a", X1), (b, ids[3], "b", X2)]].concat();
            check(&given, BOTH).await;
            let cut = fragments(&given[..3]) + &finish("length");
            assert_eq!(outline(&read(&cut).await.unwrap()), BOTH);
        }
    }
}

#[tokio::test]
async fn calls_that_differ_or_stand_apart_all_count_whatever_their_indexes_and_ids() {
    let (a1, a2) = (BOTH[0], r#"a {"x":2}"#);
    for at in [Some(0), None] {
        for [one, two, three] in [[""; 3], ["1", "2", "3"]] {
            check(&[(at, one, "a", X1), (at, two, "a", X2)], &[a1, a2]).await;
            let apart = [(at, one, "a", X1), (at, two, "b", X2), (at, three, "a", X1)];
            check(&apart, &[a1, BOTH[1], a1]).await;
            let then_text =
                fragments(&apart) + &delta(json!({ "content": "So" })) + &finish("stop");
            assert_eq!(outline(&read(&then_text).await.unwrap()), [a1, BOTH[1], a1, "text So"]);
        }
        let heads = [(at, "1", "a", ""), (at, "2", "a", "")];
        check(&[heads, [(at, "1", "", X1), (at, "2", "", X2)]].concat(), &[a1, a2]).await;
    }
    check(&[(Some(0), "", "a", X1), (Some(1), "", "a", X1)], &[a1, a1]).await;
}

#[tokio::test]
async fn content_comes_in_any_of_its_forms() {
    let parts = json!([{ "thinking": [{ "text": "Hm" }] }, { "type": "text", "text": "So" }]);
    let call = json!({ "function": { "name": "a", "arguments": { "x": 1 } } });
    let body = [
        "data: {}\n\ndata: {\"choices\":null}\n\nevent: ping\ndata: 1\n\n".into(),
        delta(json!({ "reasoning_content": "Once", "reasoning": "Once" })),
        delta(json!({ "content": "A", "reasoning_content": "" })),
        delta(json!({ "content": "B", "reasoning_content": "", "tool_calls": [] })),
        "data: {\"choices\":[{\"index\":1,\"delta\":{\"content\":\"other\"}}]}\n\n".into(),
        delta(json!({ "content": parts, "tool_calls": [call] })),
        delta(json!({ "refusal": "No" })),
        finish("stop"),
    ];
    let reply = read(&body.concat()).await.unwrap();
    let blocks = ["thinking Once", "text AB", "thinking Hm", "text So", BOTH[0], "text No"];
    assert_eq!(outline(&reply), blocks);
    assert_eq!(reply.stop, StopReason::Refusal);
}

#[tokio::test]
async fn errors_in_mid_stream_name_their_cause() {
    for (event, kind, cause) in [
        (r#"{"error":{"code":503,"message":"Busy"}}"#, ErrorKind::Server, "Busy"),
        (r#"{"error":"Out of memory"}"#, ErrorKind::Server, "Out of memory"),
        (
            r#"{"choices":[{"error":{"code":429,"message":"Slow"}}]}"#,
            ErrorKind::RateLimited,
            "Slow",
        ),
        (r#"{"choices":[{"finish_reason":"error"}]}"#, ErrorKind::Server, "`error`"),
        (r#"{"choices":7}"#, ErrorKind::Protocol, "malformed"),
    ] {
        let error = read(&format!("data: {event}\n\n{}", finish("stop"))).await.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
    }
}

#[tokio::test]
async fn usage_that_cannot_be_read_does_not_lose_the_reply() {
    let usage = format!("data: {}\n\n", json!({ "usage": { "prompt_tokens": -1 } }));
    let body = delta(json!({ "content": "Hi" })) + &finish("stop") + &usage;
    assert_eq!(outline(&read_with(&body, false).await.unwrap()), ["text Hi"]);
}

#[tokio::test]
async fn what_is_held_back_is_progress_and_an_empty_fragment_is_not() {
    let body = delta(json!({ "reasoning_details": [{ "text": "Hm." }] }))
        + &delta(json!({ "reasoning_details": [] }))
        + &fragments(&[(None, "1", "", "{"), (None, "", "", " "), (None, "", "", "")]);
    let server = Server::start([Response::ok(body)]).await;
    let items: Vec<_> =
        builder(&server).build().unwrap().stream(Request::default()).collect().await;
    assert_eq!(items.iter().filter(|item| matches!(item, Ok(ModelEvent::Working))).count(), 2);
}
