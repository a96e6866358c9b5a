//! Streamable HTTP.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect, Response},
    routing::post,
};
use futures_util::{StreamExt, stream};
use headstart::{ErrorKind, message::CallStatus};
use headstart_mcp::{Mcp, Server};
use headstart_sim::{Sim, Turn};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch, task::JoinHandle};

use crate::{
    mock::{Protocol, line, tool},
    support::*,
};

struct Site {
    protocol: Protocol,
    sessions: u32,
    /// The live session, and the status for any other.
    live: Option<String>,
    unknown: StatusCode,
    calls: u32,
    /// The bodies of all calls, each with the region in its headers.
    input: String,
    /// The status for every call, in place of its answer.
    refusal: Option<StatusCode>,
    /// The streams of subscriptions and of the tool `slow` wait for a change to this.
    release: watch::Sender<()>,
    task: Option<JoinHandle<()>>,
}

type Shared = Arc<Mutex<Site>>;

async fn serve(unknown: StatusCode) -> (String, Shared) {
    let site = Site {
        protocol: Protocol::new(json!({})),
        sessions: 0,
        live: None,
        unknown,
        calls: 0,
        input: String::new(),
        refusal: None,
        release: watch::Sender::new(()),
        task: None,
    };
    let site = Arc::new(Mutex::new(site));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let elsewhere = format!("http://localhost:{}/mcp", address.port());
    let end = async |State(site): State<Shared>| site.lock().unwrap().live = None;
    let app = Router::new()
        .route("/mcp", post(answer).delete(end))
        .route("/no-get", post(answer).get(async || StatusCode::NOT_FOUND))
        .route("/locked", post(async || StatusCode::FORBIDDEN))
        .route("/moved", post(async || Redirect::temporary("/mcp")))
        .route("/away", post(async move || Redirect::temporary(&elsewhere)))
        .route("/page", post(async || ([("content-type", "text/html")], "<h1>Hello</h1>")))
        .with_state(site.clone());
    let task = tokio::spawn(async { axum::serve(listener, app).await.unwrap() });
    site.lock().unwrap().task = Some(task);
    (format!("http://{address}"), site)
}

async fn answer(State(site): State<Shared>, headers: HeaderMap, body: String) -> Response {
    let message: Value = serde_json::from_str(&body).unwrap();
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap());
    let mut site = site.lock().unwrap();
    if header("authorization") != Some("Bearer dummy") {
        return (StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")]).into_response();
    } else if message["method"] == "initialize" {
        site.sessions += 1;
        site.live = Some(site.sessions.to_string());
    } else if header("mcp-session-id").is_some_and(|id| Some(id) != site.live.as_deref()) {
        let error = json!({"code": -32000, "message": "No such session"});
        return (site.unknown, Json(json!({"jsonrpc": "2.0", "error": error}))).into_response();
    } else if message["id"].is_null() {
        return StatusCode::ACCEPTED.into_response();
    }
    if message["method"] == "tools/call" {
        site.calls += 1;
        site.input += &body;
        site.input.extend(header("mcp-param-region").map(|region| format!(" in {region}")));
        if let Some(status) = site.refusal {
            if status.is_server_error() {
                let error = json!({"code": -32001, "message": "Request timed out"});
                return (
                    status,
                    Json(json!({"jsonrpc": "2.0", "id": message["id"], "error": error})),
                )
                    .into_response();
            }
            return status.into_response();
        }
    }
    if message["params"]["name"] == "browse" {
        let error = json!({"code": -32000, "message": "The browser's session has crashed"});
        let answer = json!({"jsonrpc": "2.0", "id": message["id"], "error": error});
        return (StatusCode::BAD_REQUEST, Json(answer)).into_response();
    }
    if message["params"]["name"] == "exit" {
        return StatusCode::BAD_GATEWAY.into_response();
    }
    let answers = site.protocol.answer(&message);
    let events: String = answers.iter().map(|event| format!("data: {}\n\n", line(event))).collect();
    let mut release = site.release.subscribe();
    let later = |rest| {
        stream::once(async move {
            release.changed().await.ok();
            rest
        })
    };
    let body = if message["params"]["name"] == "slow" {
        later(events).boxed()
    } else if message["method"] == "subscriptions/listen" {
        stream::iter([events]).chain(later(String::new())).boxed()
    } else {
        stream::iter([events]).boxed()
    };
    let session = site.sessions.to_string();
    let headers = [("content-type", "text/event-stream"), ("mcp-session-id", &session)];
    (headers, Body::from_stream(body.map(Ok::<_, Infallible>))).into_response()
}

/// Puts a new release of the server in place of the old.
fn deploy(site: &Shared, modern: bool, tools: &[&str]) {
    let tools: Vec<_> = tools.iter().map(|name| tool(name)).collect();
    let mut site = site.lock().unwrap();
    site.protocol = Protocol::new(json!({"modern": modern, "pages": [tools]}));
    site.live = None;
    site.release.send_replace(());
}

fn authorized(url: String) -> Server {
    Server::http(url).header("Authorization", "Bearer dummy\n")
}

#[tokio::test]
async fn calls_carry_headers_and_progress_and_shutdown_ends_the_session() {
    let (url, site) = serve(StatusCode::NOT_FOUND).await;
    let mcp = start(authorized(format!("{url}/mcp"))).await;
    assert_eq!(call_with(&mcp, "echo", json!({"a": 1})).await.text(), r#"echo {"a":1}"#);
    assert_eq!(progress_of(&mcp, "echo", json!({})).await, "1/2 working\n2/2 working\n");
    mcp.shutdown().await;
    assert_eq!(site.lock().unwrap().live, None);
}

#[tokio::test]
async fn a_lost_answer_may_have_taken_effect_and_is_not_asked_for_again() {
    let (url, site) = serve(StatusCode::NOT_FOUND).await;
    let mcp = start(authorized(format!("{url}/mcp"))).await;
    for (tool, text) in [("hang", "closed the connection"), ("exit", "HTTP 502")] {
        let result = call(&mcp, tool).await;
        assert_eq!(result.status, CallStatus::MayHaveTakenEffect);
        assert!(result.text().contains(text), "{result:?}");
    }
    assert!(!call(&mcp, "echo").await.is_error());
    let site = site.lock().unwrap();
    assert_eq!((site.calls, site.sessions), (3, 1));
}

/// The protocol's status for an unknown session is 404, and many servers send another, with no id.
#[tokio::test]
async fn a_forgotten_session_is_replaced_and_its_write_runs_once() {
    for status in [StatusCode::NOT_FOUND, StatusCode::BAD_REQUEST, StatusCode::UNAUTHORIZED] {
        let (url, site) = serve(status).await;
        deploy(&site, false, &["put"]);
        let mcp = start(authorized(format!("{url}/mcp"))).await;
        site.lock().unwrap().live = None;
        assert_eq!(call(&mcp, "put").await.text(), "put {}");
        let site = site.lock().unwrap();
        assert_eq!((site.calls, site.sessions), (1, 2));
    }
}

#[tokio::test]
async fn a_write_that_fails_over_a_session_of_its_own_is_not_repeated() {
    let (url, site) = serve(StatusCode::NOT_FOUND).await;
    deploy(&site, false, &["browse"]);
    let mcp = start(authorized(format!("{url}/mcp"))).await;
    assert_eq!(call(&mcp, "browse").await.status, CallStatus::MayHaveTakenEffect);
    let site = site.lock().unwrap();
    assert_eq!((site.calls, site.sessions), (1, 1));
}

#[tokio::test]
async fn an_argument_is_copied_into_the_header_that_its_schema_names() {
    let (url, site) = serve(StatusCode::NOT_FOUND).await;
    let tools = [("bad", "no spaces"), ("good", "Region")].map(|(name, header)| {
        let fields = json!({"region": {"type": "string", "x-mcp-header": header}});
        json!({"name": name, "inputSchema": {"type": "object", "properties": fields}})
    });
    site.lock().unwrap().protocol = Protocol::new(json!({"modern": true, "pages": [tools]}));
    let mcp = start(authorized(format!("{url}/mcp"))).await;
    assert_eq!(names(&mcp), ["mcp__s__good"]);
    assert!(mcp.warnings()[0].contains("x-mcp-header"));
    call_with(&mcp, "good", json!({"region": "north"})).await;
    assert!(site.lock().unwrap().input.ends_with(" in north"));
}

#[tokio::test]
async fn the_tools_of_a_new_release_are_listed() {
    for modern in [false, true] {
        let (url, site) = serve(StatusCode::NOT_FOUND).await;
        deploy(&site, modern, &["a"]);
        let mcp = start(authorized(format!("{url}/mcp"))).await;
        deploy(&site, modern, &["a", "b"]);
        assert!(!call(&mcp, "a").await.is_error());
        until(|| names(&mcp) == ["mcp__s__a", "mcp__s__b"]).await;
    }
}

#[tokio::test]
async fn a_server_with_no_route_for_get_keeps_its_session_and_odd_answers_end_their_calls() {
    let (url, site) = serve(StatusCode::NOT_FOUND).await;
    deploy(&site, false, &["raw"]);
    check_odd_answers(&start(authorized(format!("{url}/no-get"))).await).await;
    assert_eq!(site.lock().unwrap().sessions, 1);
}

#[tokio::test]
async fn one_broken_stream_spares_the_other_calls() {
    for modern in [false, true] {
        let (url, site) = serve(StatusCode::NOT_FOUND).await;
        deploy(&site, modern, &["hang", "slow"]);
        let mcp = start(authorized(format!("{url}/mcp"))).await;
        let breaks = async {
            until(|| site.lock().unwrap().calls == 1).await;
            assert_eq!(call(&mcp, "hang").await.status, CallStatus::MayHaveTakenEffect);
            site.lock().unwrap().release.send_replace(());
        };
        let (slow, ()) = tokio::join!(call(&mcp, "slow"), breaks);
        assert_eq!(slow.text(), "slow {}");
    }
}

#[tokio::test]
async fn a_write_that_was_turned_away_or_never_sent_has_plainly_failed() {
    for modern in [false, true] {
        let (url, site) = serve(StatusCode::NOT_FOUND).await;
        deploy(&site, modern, &["put"]);
        let mcp = start(authorized(format!("{url}/mcp"))).await;
        for status in [401, 403, 404, 413, 429] {
            site.lock().unwrap().refusal = StatusCode::from_u16(status).ok();
            assert_eq!(call(&mcp, "put").await.status, CallStatus::Failed, "{status}");
        }
        let task = site.lock().unwrap().task.take().unwrap();
        task.abort();
        task.await.unwrap_err();
        assert_eq!(call(&mcp, "put").await.status, CallStatus::Failed);
        assert_eq!(mcp.failures()[0].cause().kind(), ErrorKind::Connection);
    }
}

#[tokio::test]
async fn a_write_whose_gateway_gave_up_may_have_taken_effect() {
    for modern in [false, true] {
        let (url, site) = serve(StatusCode::NOT_FOUND).await;
        deploy(&site, modern, &["put"]);
        let mcp = start(authorized(format!("{url}/mcp"))).await;
        site.lock().unwrap().refusal = Some(StatusCode::GATEWAY_TIMEOUT);
        assert_eq!(call(&mcp, "put").await.status, CallStatus::MayHaveTakenEffect);
    }
}

#[tokio::test]
async fn a_redirect_is_followed_only_within_the_origin() {
    let (url, site) = serve(StatusCode::NOT_FOUND).await;
    let mcp = Mcp::builder()
        .server("away", authorized(format!("{url}/away")))
        .server("s", authorized(format!("{url}/moved")))
        .start()
        .await;
    assert!(!call(&mcp, "echo").await.is_error());
    let [failure] = mcp.failures().try_into().unwrap();
    assert!(failure.server() == "away" && failure.to_string().contains("307"), "{failure}");
    assert_eq!(site.lock().unwrap().sessions, 1);
}

#[tokio::test]
async fn a_failure_names_its_cause_and_not_the_url() {
    let (url, _) = serve(StatusCode::NOT_FOUND).await;
    // Bound and not listening, so the port is ours and refuses.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let closed = format!("http://{}", socket.local_addr().unwrap());
    for (url, kind, text) in [
        (format!("{url}/mcp"), ErrorKind::Auth, "set the Authorization header"),
        (format!("{url}/locked"), ErrorKind::Auth, "refused the credentials"),
        (format!("{url}/nothing"), ErrorKind::Protocol, "404"),
        (format!("{url}/page"), ErrorKind::Protocol, "text/html"),
        (closed, ErrorKind::Connection, "refused"),
        ("wiki/mcp".into(), ErrorKind::Config, "must start with http"),
    ] {
        let server = Server::http(format!("{url}?key=s3cret"));
        let [failure] =
            Mcp::builder().server("s", server).start().await.failures().try_into().unwrap();
        let shown = format!("{failure:?}");
        assert!(failure.cause().kind() == kind && shown.contains(text), "{shown}");
        assert!(!shown.contains("s3cret"), "{shown}");
    }
}

#[tokio::test]
async fn numbers_keep_their_digits_both_ways() {
    let (url, site) = serve(StatusCode::NOT_FOUND).await;
    deploy(&site, false, &["echo", "raw"]);
    exchange_long_numbers(&start(authorized(format!("{url}/mcp"))).await).await;
    assert!(site.lock().unwrap().input.contains(LONG_NUMBERS));
}

#[tokio::test]
async fn a_conversation_hears_of_a_new_session_before_its_call_goes_there() {
    for status in [StatusCode::NOT_FOUND, StatusCode::BAD_REQUEST] {
        let (url, site) = serve(status).await;
        let mcp = start(authorized(format!("{url}/mcp"))).await;
        let echo = || Turn::new().call("mcp__s__echo", json!({}));
        let sim = Sim::new([echo(), "Done.".into(), echo(), echo(), "Done.".into()]);
        let session = agent(&mcp, &sim).session();
        session.send("Go.").await.unwrap();
        site.lock().unwrap().live = None;
        session.send("Again.").await.unwrap();
        let told = sim.requests()[3].last_results()[0].text();
        assert!(told.contains("earlier calls left in its memory"), "{told}");
        assert_eq!(last_results(&sim)[0].text(), "echo {}");
        assert_eq!(site.lock().unwrap().calls, 2);
    }
}

#[tokio::test]
async fn an_event_that_is_too_large_fails_its_call() {
    let (url, _) = serve(StatusCode::NOT_FOUND).await;
    let mcp = start(authorized(format!("{url}/mcp"))).await;
    assert_eq!(call(&mcp, "huge").await.status, CallStatus::MayHaveTakenEffect);
    assert_eq!(call(&mcp, "echo").await.status, CallStatus::Finished);
}
