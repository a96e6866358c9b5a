//! Responses replies, as OpenAI and the servers that stray from it send them.

use std::sync::Arc;

use futures_util::StreamExt;
use headstart::{
    Error, ErrorKind,
    message::Message,
    model::{Model, ModelEvent, Reply, Request, Responses, ResponsesBuilder, StopReason},
};
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::{
    openai::outline,
    support::{Response, Server},
};

pub(crate) fn builder(server: &Server) -> ResponsesBuilder {
    Responses::builder("m").base_url(&server.url).api_key("dummy")
}

pub(crate) fn go() -> Request {
    Request::new([Message::user("Go.")])
}

pub(crate) fn event(kind: &str, mut fields: Value) -> String {
    fields["type"] = format!("response.{kind}").into();
    format!("data: {fields}\n\n")
}

fn added(index: u32, item: Value) -> String {
    event("output_item.added", json!({"output_index": index, "item": item}))
}

pub(crate) fn done(index: u32, item: Value) -> String {
    event("output_item.done", json!({"output_index": index, "item": item}))
}

fn arguments(index: u32, delta: &str) -> String {
    event("function_call_arguments.delta", json!({"output_index": index, "delta": delta}))
}

pub(crate) fn completed() -> String {
    event("completed", json!({"response": {"output": []}}))
}

fn incomplete(reason: &str) -> String {
    event("incomplete", json!({"response": {"incomplete_details": {"reason": reason}}}))
}

pub(crate) fn call(id: &str, arguments: &str) -> Value {
    json!({"type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": "get",
        "arguments": arguments})
}

pub(crate) fn message(text: &str) -> Value {
    json!({"type": "message", "id": "msg_1", "role": "assistant", "phase": "commentary",
        "content": [{"type": "output_text", "text": text}]})
}

pub(crate) fn custom_call() -> Value {
    json!({"type": "custom_tool_call", "call_id": "c", "name": "sql", "input": "DROP TABLE a"})
}

async fn read(events: &[String]) -> Result<Reply, Error> {
    let server = Server::start([Response::ok(events.concat())]).await;
    Reply::read(builder(&server).build()?.stream(go())).await
}

#[tokio::test]
async fn input_is_passed_on_before_its_item_closes() {
    let gate = Arc::new(Notify::new());
    let head = added(0, call("a", "")) + &arguments(0, r#"{"key":1}"#);
    let server = Server::start([Response::ok(head).wait(&gate)]).await;
    let mut stream = builder(&server).build().unwrap().stream(go());
    let input = loop {
        if let ModelEvent::CallInput(_, input) = stream.next().await.unwrap().unwrap() {
            break input;
        }
    };
    assert_eq!(input, r#"{"key":1}"#);
}

#[tokio::test]
async fn a_call_is_read_once_from_whichever_event_has_it() {
    let whole = || call("a", r#"{"key":1}"#);
    let open = || added(0, call("a", ""));
    let listed = || event("completed", json!({"response": {"output": [whole()]}}));
    let streams = [
        vec![open(), arguments(0, r#"{"key""#), done(0, whole()), listed()],
        vec![open(), done(0, whole()), done(0, whole()), listed()],
        vec![open(), arguments(0, r#"{"key":1}"#), done(0, call("a", r#"{"key": 1}"#)), listed()],
        vec![open(), arguments(0, r#"{"key":1}"#), done(1, whole()), listed()],
        vec![open(), done(0, whole()), done(1, whole()), listed()],
        vec![done(0, whole()), listed()],
        vec![open(), listed()],
        vec![listed()],
    ];
    for events in streams {
        assert_eq!(outline(&read(&events).await.unwrap()), [r#"get {"key":1}"#], "{events:?}");
    }
}

#[tokio::test]
async fn a_call_never_takes_the_arguments_of_another() {
    let (a, b) = (call("a", r#"{"key":1}"#), call("b", r#"{"key":2}"#));
    let opened = added(0, call("a", "")) + &added(1, call("b", ""));
    let swapped = [opened.clone(), done(0, b.clone()), done(1, a.clone()), completed()];
    assert_eq!(outline(&read(&swapped).await.unwrap()), [r#"get {"key":1}"#, r#"get {"key":2}"#]);

    let reordered = event("completed", json!({"response": {"output": [b, a]}}));
    let reply = read(&[opened, done(1, b), reordered]).await.unwrap();
    assert_eq!(outline(&reply), [r#"get {"key":1}"#, r#"get {"key":2}"#]);
}

#[tokio::test]
async fn items_with_no_index_are_told_apart_by_id() {
    let about = |step: &str, item| event(&format!("output_item.{step}"), json!({"item": item}));
    let delta = |id: &str, delta: &str| {
        event("function_call_arguments.delta", json!({"item_id": id, "delta": delta}))
    };
    let events = [
        about("added", call("a", "")),
        about("added", call("b", "")),
        delta("fc_a", r#"{"key":1}"#),
        delta("b", r#"{"key":2}"#),
        about("done", call("b", r#"{"key":2}"#)),
        about("done", call("b", r#"{"key":2}"#)),
        about("done", call("a", r#"{"key":1}"#)),
        completed(),
    ];
    assert_eq!(outline(&read(&events).await.unwrap()), [r#"get {"key":1}"#, r#"get {"key":2}"#]);
}

#[tokio::test]
async fn a_call_whose_input_never_came_is_cut() {
    let mut cut = call("a", "");
    cut["status"] = "incomplete".into();
    let streams = [
        vec![added(0, call("a", "")), done(0, cut), done(1, message("On.")), completed()],
        vec![added(0, call("a", "")), done(0, call("a", "")), incomplete("max_output_tokens")],
        vec![added(0, call("a", "")), completed()],
    ];
    for events in streams {
        let reply = read(&events).await.unwrap();
        assert_eq!((reply.message.calls().count(), reply.cut), (0, vec!["get".to_owned()]));
    }
}

#[tokio::test]
async fn free_text_counts_only_once_the_model_moves_on_or_completes() {
    let whole = r#"sql {"input":"DROP TABLE a"}"#;
    let cut = || incomplete("max_output_tokens");
    let reply = read(&[done(0, custom_call()), cut()]).await.unwrap();
    assert_eq!(outline(&reply), ["cut sql"]);
    let reply = read(&[done(0, custom_call()), completed()]).await.unwrap();
    assert_eq!(outline(&reply), [whole]);
    let reply = read(&[done(0, custom_call()), added(1, call("a", "")), cut()]).await.unwrap();
    assert_eq!(outline(&reply), [whole, "cut get"]);
}

#[tokio::test]
async fn each_ending_has_its_stop_reason() {
    let said_in_status = json!({"response": {"status": "incomplete",
        "incomplete_details": {"reason": "max_output_tokens"}}});
    let endings = [
        (completed(), StopReason::Done),
        (incomplete("max_output_tokens"), StopReason::MaxTokens),
        (event("completed", said_in_status), StopReason::MaxTokens),
        (incomplete("content_filter"), StopReason::Refusal),
        (incomplete("max_messages"), StopReason::Other("max_messages".into())),
    ];
    for (ending, stop) in endings {
        let unknown = event("novelty", json!({"delta": {"a": 1}, "item": 7}));
        assert_eq!(read(&[unknown, done(0, message("Hi.")), ending]).await.unwrap().stop, stop);
    }
}

#[tokio::test]
async fn each_failure_has_its_kind() {
    let failed = |code: &str| {
        event("failed", json!({"response": {"error": {"code": code, "message": "No."}}}))
    };
    let flat = json!({"type": "error", "code": "rate_limit_exceeded", "message": "No."});
    let revised = arguments(0, r#"{"a":1}"#) + &done(0, call("a", r#"{"b":1}"#));
    let failures = [
        (failed("server_error"), ErrorKind::Server, true),
        (failed("rate_limit_exceeded"), ErrorKind::RateLimited, true),
        (failed("context_length_exceeded"), ErrorKind::ContextTooLong, false),
        (failed("invalid_encrypted_content"), ErrorKind::StaleThinking, false),
        (failed("invalid_prompt"), ErrorKind::InvalidRequest, false),
        (failed("image_too_large"), ErrorKind::InvalidRequest, false),
        (format!("data: {flat}\n\n"), ErrorKind::RateLimited, true),
        (done(0, message("Hi.")), ErrorKind::Connection, true),
        ("data: [DONE]\n\n".into(), ErrorKind::Connection, true),
        (arguments(3, "{}"), ErrorKind::Protocol, true),
        (done(0, call("a", "{}")) + &added(0, call("a", "")), ErrorKind::Protocol, true),
        (added(0, call("a", "")) + &revised, ErrorKind::Protocol, true),
    ];
    for (body, kind, is_retryable) in failures {
        let error = read(&[body]).await.unwrap_err();
        assert_eq!((error.kind(), error.is_retryable()), (kind, is_retryable), "{error}");
    }
}

#[tokio::test]
async fn cached_tokens_are_counted_once() {
    let usage = json!({"input_tokens": 100, "output_tokens": 7,
        "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}});
    let reply = read(&[event("completed", json!({"response": {"usage": usage}}))]).await.unwrap();
    let (model, tokens) = &reply.tokens[0];
    assert_eq!(model, "m");
    assert_eq!(
        [tokens.input, tokens.cache_read, tokens.cache_write, tokens.output],
        [10, 60, 30, 7]
    );
}

#[tokio::test]
async fn chat_completions_points_here_when_it_refuses_tools() {
    let rejections = [
        ("Function tools with reasoning_effort are not supported for this model.", true),
        ("This model is only supported in v1/responses and not in v1/chat/completions.", true),
        ("Invalid schema for function 'get' in tools[0].", false),
    ];
    for (says, points_here) in rejections {
        let body = json!({"error": {"type": "invalid_request_error", "message": says}});
        let server = Server::start([Response::status(400).chunk(body.to_string())]).await;
        let chat = crate::openai::builder(&server).build().unwrap();
        let error = Reply::read(chat.stream(go())).await.unwrap_err();
        assert!(error.to_string().contains(says), "{error}");
        assert_eq!(error.to_string().contains("--provider responses"), points_here, "{error}");
        assert_eq!((error.kind(), error.status()), (ErrorKind::InvalidRequest, Some(400)));
    }
}
