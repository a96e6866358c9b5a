//! Streamable HTTP.

use std::sync::{Arc, Mutex};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect, Response},
    routing::post,
};
use headstart::{ErrorKind, message::CallStatus};
use headstart_mcp::{Mcp, Server};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{mock::Protocol, support::*};

struct Site {
    protocol: Protocol,
    sessions: u32,
    /// The live session, and the status for any other.
    live: Option<String>,
    unknown: StatusCode,
    calls: u32,
}

type Shared = Arc<Mutex<Site>>;

async fn serve(unknown: StatusCode) -> (String, Shared) {
    let site =
        Site { protocol: Protocol::new(json!({})), sessions: 0, live: None, unknown, calls: 0 };
    let site = Arc::new(Mutex::new(site));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let elsewhere = format!("http://localhost:{}/mcp", address.port());
    let end = async |State(site): State<Shared>| site.lock().unwrap().live = None;
    let app = Router::new()
        .route("/mcp", post(answer).delete(end))
        .route("/moved", post(async || Redirect::temporary("/mcp")))
        .route("/away", post(async move || Redirect::temporary(&elsewhere)))
        .route("/page", post(async || ([("content-type", "text/html")], "<h1>Hello</h1>")))
        .with_state(site.clone());
    tokio::spawn(async { axum::serve(listener, app).await });
    (format!("http://{address}"), site)
}

async fn answer(
    State(site): State<Shared>,
    headers: HeaderMap,
    Json(message): Json<Value>,
) -> Response {
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap());
    let mut site = site.lock().unwrap();
    if header("authorization") != Some("Bearer dummy") {
        return (StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")]).into_response();
    } else if message["method"] == "initialize" {
        site.sessions += 1;
        site.live = Some(site.sessions.to_string());
    } else if header("mcp-session-id") != site.live.as_deref() {
        let error = json!({"code": -32000, "message": "No such session"});
        return (site.unknown, Json(json!({"jsonrpc": "2.0", "error": error}))).into_response();
    } else if message["id"].is_null() {
        return StatusCode::ACCEPTED.into_response();
    }
    site.calls += u32::from(message["method"] == "tools/call");
    if message["params"]["name"] == "exit" {
        return StatusCode::BAD_GATEWAY.into_response();
    }
    let events =
        site.protocol.answer(&message).into_iter().map(|event| format!("data: {event}\n\n"));
    let session = site.sessions.to_string();
    let headers = [("content-type", "text/event-stream"), ("mcp-session-id", &session)];
    (headers, events.collect::<String>()).into_response()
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

/// The protocol's status for an unknown session is 404, and many servers send 400, with no id.
#[tokio::test]
async fn a_forgotten_session_is_replaced() {
    for (status, first_fails) in [(StatusCode::NOT_FOUND, false), (StatusCode::BAD_REQUEST, true)] {
        let (url, site) = serve(status).await;
        let mcp = start(authorized(format!("{url}/mcp"))).await;
        site.lock().unwrap().live = None;
        assert_eq!(call(&mcp, "echo").await.is_error(), first_fails);
        assert!(!call(&mcp, "echo").await.is_error());
        let site = site.lock().unwrap();
        assert_eq!((site.calls, site.sessions), (2 - u32::from(first_fails), 2));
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
        (format!("{url}/mcp"), ErrorKind::Auth, "refused the credentials"),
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
