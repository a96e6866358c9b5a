//! URLs, keys, statuses, deadlines and connections.

use std::{sync::Arc, time::Duration};

use futures_util::StreamExt;
use headstart::{
    ErrorKind::{self, *},
    model::{AnthropicBuilder, Model, ModelEvent, Reply, Request, ThinkingMode},
};
use serde_json::json;
use tokio::sync::Notify;

use crate::{
    anthropic::*,
    support::{Response, Server},
};

fn failure(status: u16, kind: &str, message: &str) -> Response {
    let body = json!({ "type": "error", "error": { "type": kind, "message": message } });
    Response::status(status).chunk(body.to_string())
}

#[tokio::test]
async fn any_spelling_of_the_base_url_works() {
    let server = Server::start([Response::ok(says("Hello"))]).await;
    let same = ["", "/", "/v1", "/v1/", "/v1/messages", "\n"].map(|tail| (tail, "/v1/messages"));
    let kept = [("/proxy/", "/proxy/v1/messages"), ("/a/v1?b=c", "/a/v1/messages?b=c")];
    for (tail, path) in same.into_iter().chain(kept) {
        let model = builder(&server).base_url(format!("{}{tail}", server.url)).build().unwrap();
        Reply::read(model.stream(prompt())).await.unwrap();
        assert_eq!(server.last().line, format!("POST {path}"));
    }
}

#[tokio::test]
async fn one_trimmed_credential_is_sent_with_the_headers() {
    let seen = sent(|b| b.api_key("dummy\n").beta("a").beta("b"), prompt()).await.unwrap();
    let names = ["x-api-key", "authorization", "anthropic-beta", "anthropic-version"];
    let expected = [Some("dummy"), None, Some("a,b"), Some("2023-06-01")];
    assert_eq!(names.map(|name| seen.header(name)), expected);

    let options = |b: AnthropicBuilder| b.auth_token("t").header("Anthropic-Version", "2026-10-21");
    let seen = sent(options, prompt()).await.unwrap();
    let expected = [None, Some("Bearer t"), None, Some("2026-10-21")];
    assert_eq!(names.map(|name| seen.header(name)), expected);
}

#[tokio::test]
async fn the_key_never_shows() {
    let echo = format!("bad key {KEY}");
    let in_stream = event(json!({ "type": "error", "error": { "message": echo } }));
    let at_the_cut = failure(400, "e", &format!("{} {KEY}", "x".repeat(982)));
    let responses = [failure(401, "authentication_error", &echo), Response::ok(in_stream)];
    let server = Server::start(responses.into_iter().chain([at_the_cut])).await;
    let url = format!("{}?key={KEY}", server.url);
    let options = builder(&server).base_url(url).header("x-gateway-key", KEY);
    let model = options.clone().build().unwrap();
    let broken = options.clone().api_key(format!("{KEY}\n2")).build().unwrap_err();
    let mut shown = format!("{options:?} {model:?} {broken:?}");
    for _ in 0..3 {
        shown += &format!("{:?}", Reply::read(model.stream(prompt())).await.unwrap_err());
    }
    assert!(!shown.contains(&KEY[..9]), "{shown}");
    assert_eq!(shown.matches("bad key [hidden]").count(), 2, "{shown}");
}

#[tokio::test]
async fn a_credential_in_the_base_url_never_shows() {
    let server = Server::start([failure(404, "e", "no dummy-password at ?key=dummy-query")]).await;
    let url = server.url.replace("//", "//me:dummy-password@") + "?key=dummy-query";
    let model = builder(&server).base_url(url).build().unwrap();
    let error = Reply::read(model.stream(prompt())).await.unwrap_err();
    assert!(error.to_string().ends_with("no [hidden] at ?key=[hidden]"), "{error}");
}

#[tokio::test]
async fn bad_options_are_refused_by_name() {
    let server = Server::start([]).await;
    let base = || builder(&server);
    let cases = [
        (base().base_url("localhost:1"), "base URL"),
        (base().base_url(""), "base URL"),
        (base().header("a b", "c"), "header"),
        (base().beta("a\nb"), "anthropic-beta"),
        (base().max_tokens(0), "max_tokens"),
        (base().max_tokens(2_000).thinking(ThinkingMode::Budget(2_000)), "budget"),
        (base().server_tool(json!("web_search")), "server tool"),
        (base().body_field("stream", json!(false)), "`stream`"),
    ];
    for (options, cause) in cases {
        let error = options.build().unwrap_err();
        assert!(error.kind() == Config && error.to_string().contains(cause), "{error:?}");
    }
}

#[tokio::test]
async fn statuses_and_error_events_have_kinds() {
    let cases: [(u16, &str, &str, ErrorKind, bool); 12] = [
        (
            400,
            "invalid_request_error",
            "Invalid `signature` in `thinking` block",
            ErrorKind::StaleThinking,
            false,
        ),
        (400, "invalid_request_error", "bad field", InvalidRequest, false),
        (400, "invalid_request_error", "prompt is too long: 9 > 8", ContextTooLong, false),
        (400, "exceed_context_size_error", "no room", ContextTooLong, false),
        (401, "authentication_error", "who?", Auth, false),
        (402, "billing_error", "pay", Auth, false),
        (404, "not_found_error", "model: x", InvalidRequest, false),
        (413, "request_too_large", "big", ContextTooLong, false),
        (429, "rate_limit_error", "slow down", RateLimited, true),
        (500, "api_error", "oops", ErrorKind::Server, true),
        (504, "timeout_error", "late", Timeout, true),
        (529, "overloaded_error", "busy", ErrorKind::Server, true),
    ];
    for (status, name, message, kind, retryable) in cases {
        let body = json!({ "type": "error", "error": { "type": name, "message": message } });
        let in_stream = Response::ok(begin() + &event(body));
        for (response, status) in
            [(failure(status, name, message), Some(status)), (in_stream, None)]
        {
            let server = Server::start([response]).await;
            let stream = builder(&server).build().unwrap().stream(prompt());
            let error = Reply::read(stream).await.unwrap_err();
            let got = (error.kind(), error.is_retryable(), error.status(), server.seen().len());
            assert_eq!(got, (kind, retryable, status, 1), "{error}");
            assert!(error.to_string().contains(message), "{error}");
        }
    }
}

#[tokio::test]
async fn the_servers_advice_on_retrying_is_kept() {
    let busy = || failure(429, "rate_limit_error", "wait");
    let cases = [
        (busy().header("retry-after", "2").header("retry-after-ms", "250"), Some(250)),
        (busy().header("retry-after", "1.5"), Some(1_500)),
        (busy().header("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT"), Some(0)),
        (busy().header("retry-after", "-1").header("retry-after-ms", "NaN"), None),
    ];
    for (response, millis) in cases {
        let error = read(response).await.unwrap_err();
        assert_eq!(error.retry_after(), millis.map(Duration::from_millis));
    }
    let dated = read(busy().header("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT")).await;
    assert!(dated.unwrap_err().retry_after() > Some(Duration::from_secs(86_400)));
    assert!(!read(busy().header("x-should-retry", "false")).await.unwrap_err().is_retryable());
    let bad = failure(400, "invalid_request_error", "x").header("x-should-retry", "true");
    assert!(read(bad).await.unwrap_err().is_retryable());
}

#[tokio::test]
async fn an_endless_error_body_is_cut_short() {
    let error = read(Response::status(502).forever("\x1b[31m bad gateway\n".repeat(99))).await;
    let text = error.unwrap_err().to_string();
    assert!(text.starts_with("HTTP 502") && text.len() < 1_100 && !text.contains('\x1b'), "{text}");
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let other = Server::start([Response::ok(says("Hello"))]).await;
    let error = read(Response::status(307).header("location", &other.url)).await.unwrap_err();
    assert_eq!((error.status(), error.is_retryable(), other.seen().len()), (Some(307), false, 0));
}

#[tokio::test]
async fn headers_pings_and_comments_are_signs_of_life() {
    let ping = event(json!({ "type": "ping" }));
    let server = Server::start([Response::ok(ping).chunk(": hi\n").wait(&Arc::default())]).await;
    let stream = builder(&server).build().unwrap().stream(prompt());
    let events: Vec<_> = stream.take(3).map(Result::unwrap).collect().await;
    assert_eq!(events, [const { ModelEvent::Alive }; 3]);
}

#[tokio::test]
async fn silence_before_the_headers_or_after_a_delta_meets_the_deadline() {
    let mute = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = Server::start([Response::ok(begin() + &call(0)).wait(&Arc::default())]).await;
    let mut after = builder(&server).build().unwrap().stream(prompt());
    while !matches!(after.next().await, Some(Ok(ModelEvent::CallStart(..)))) {}
    let url = format!("http://{}", mute.local_addr().unwrap());
    let patient = headstart::model::transport::Transport::builder().connect_timeout(Duration::MAX);
    let model = builder(&server).base_url(url).transport(patient.build().unwrap()).build().unwrap();
    tokio::time::pause();
    for stream in [after, model.stream(prompt())] {
        let error = Reply::read(stream).await.unwrap_err();
        assert!(error.kind() == Timeout && error.to_string().contains("silent"), "{error:?}");
    }
}

#[tokio::test]
async fn pings_outlast_the_deadline_on_silence_but_not_that_on_progress() {
    let ping = event(json!({ "type": "ping" }));
    let server = Server::start([Response::ok(begin()).forever(ping)]).await;
    let mut stream = builder(&server).build().unwrap().stream(prompt());
    stream.next().await.unwrap().unwrap();
    tokio::time::pause();
    let slow = stream.then(async |event| {
        tokio::time::advance(Duration::from_secs(60)).await;
        event
    });
    let error = Reply::read(Box::pin(slow)).await.unwrap_err();
    assert!(error.kind() == Timeout && error.to_string().contains("no progress"), "{error:?}");
}

#[tokio::test]
async fn one_connection_serves_every_round() {
    // The body's end is withheld until the reply has ended and its stream has been dropped.
    let gate = Arc::new(Notify::new());
    let server = Server::start([Response::ok(says("Hello")).wait(&gate).chunk(": bye\n\n")]).await;
    let model = builder(&server).build().unwrap();
    tokio::time::pause();
    // A runtime with blocking work in flight does not move a paused clock by itself.
    let (_hold, held) = std::sync::mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || held.recv());
    model.warm_up(None).await.unwrap();
    for _ in 0..5 {
        gate.notify_one();
        Reply::read(model.stream(prompt())).await.unwrap();
    }
    let seen = server.seen();
    assert_eq!(seen.iter().map(|seen| seen.connection).collect::<Vec<_>>(), [0; 6]);
    assert_eq!(seen[0].line, "OPTIONS /v1/messages");
}

#[tokio::test]
async fn a_body_that_stays_open_does_not_block_the_next_round() {
    let server = Server::start([Response::ok(says("Hello")).wait(&Arc::default())]).await;
    let model = builder(&server).build().unwrap();
    for connection in 0..3 {
        Reply::read(model.stream(prompt())).await.unwrap();
        assert_eq!(server.last().connection, connection);
    }
}

#[tokio::test]
async fn dropping_the_stream_cancels_the_request() {
    let server = Server::start([Response::ok(begin()).wait(&Arc::default())]).await;
    let model = builder(&server).build().unwrap();
    let mut stream = model.stream(prompt());
    stream.next().await.unwrap().unwrap();
    drop(stream);
    let closed = tokio::time::timeout(Duration::from_secs(60), server.closed());
    assert!(closed.await.is_ok());
}

#[tokio::test]
async fn warming_fills_the_cache_and_writes_nothing() {
    let server = Server::start([Response::ok("{}")]).await;
    let model = builder(&server).build().unwrap();
    model.warm_up(Some(Request::new([]).with_system("Be brief."))).await.unwrap();
    let mark = json!({ "type": "ephemeral" });
    let expected = json!({
        "model": "claude-sonnet-5-6",
        "max_tokens": 0,
        "system": [{ "type": "text", "text": "Be brief.", "cache_control": mark }],
        "messages": [{ "role": "user", "content": [{ "type": "text", "text": "." }] }],
    });
    assert_eq!(server.last().json(), expected);
    model.warm_up(Some(prompt())).await.unwrap();
    assert_eq!(server.last().json()["cache_control"], mark);
}

#[tokio::test]
async fn warming_keeps_the_options_that_the_cache_entry_depends_on() {
    let server = Server::start([Response::ok(says("Hello"))]).await;
    let mut typed = prompt();
    typed.output_schema = Some(json!({ "type": "object", "properties": {} }).into());
    let thinks = builder(&server).thinking(ThinkingMode::Budget(2_000));
    for (model, request, limit) in [(builder(&server), typed, 1), (thinks, prompt(), 2_001)] {
        let model = model.build().unwrap();
        headstart::model::Reply::read(model.stream(request.clone())).await.unwrap();
        let mut expected = server.last().json();
        expected["max_tokens"] = limit.into();
        model.warm_up(Some(request)).await.unwrap();
        assert_eq!(server.last().json(), expected);
    }
}
