//! Signing in to an MCP server from the terminal.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode},
    response::IntoResponse,
    routing::{get, post},
};
use headstart_sim::Turn;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use url::Url;

use crate::{support::*, tty::Tty};

const FLAGS: [&str; 4] = ["--mcp-config", "mcp.json", "--allow", "mcp__s__*"];

/// Starts a server whose tokens are the codes that it is given, and returns the one that it accepts.
async fn serve(rig: &Rig) -> Arc<Mutex<&'static str>> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    rig.write("mcp.json", &json!({"mcpServers": {"s": {"url": format!("{url}/mcp")}}}).to_string());
    let accepted = Arc::new(Mutex::new("first"));
    let valid = accepted.clone();
    let answer = async move |headers: HeaderMap, Json(message): Json<Value>| {
        let expected = format!("Bearer secret-{}", valid.lock().unwrap());
        if headers.get("authorization").is_none_or(|sent| *sent != *expected) {
            return (StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")]).into_response();
        }
        let result = match message["method"].as_str().unwrap() {
            "initialize" => json!({
                "protocolVersion": "2025-06-18",
                "capabilities": {},
                "serverInfo": {"name": "s", "version": "1"},
            }),
            "tools/list" => json!({"tools": [{"name": "ping"}, {"name": "odd", "inputSchema": 7}]}),
            "tools/call" => json!({"content": [{"type": "text", "text": "pong"}]}),
            _ => return StatusCode::ACCEPTED.into_response(),
        };
        Json(json!({"jsonrpc": "2.0", "id": message["id"], "result": result})).into_response()
    };
    let token = async |body: String| {
        let code = parameter(&Url::parse(&format!("form:?{body}")).unwrap(), "code");
        Json(json!({"token_type": "Bearer", "access_token": format!("secret-{code}")}))
    };
    let app = Router::new()
        .route("/mcp", post(answer))
        .route("/authorize", get(async || "Sign in"))
        .route("/register", post(async || Json(json!({"client_id": "c", "redirect_uris": []}))))
        .route("/token", post(token));
    tokio::spawn(async { axum::serve(listener, app).await.unwrap() });
    accepted
}

fn parameter(url: &Url, name: &str) -> String {
    url.query_pairs().find(|(key, _)| key == name).unwrap().1.into_owned()
}

/// Does what a browser does once the user has signed in on the `nth` page that the screen shows.
async fn come_back(tty: &Tty, nth: usize, code: &str) {
    let page = |screen: &str| {
        let mut pages = screen.lines().filter(|line| line.ends_with("%2Fmcp"));
        pages.nth(nth).map(|line| Url::parse(line).unwrap())
    };
    let page = page(&tty.shows(|screen| page(screen).is_some()).await).unwrap();
    let redirect = Url::parse(&parameter(&page, "redirect_uri")).unwrap();
    for (state, status) in [("stray".to_owned(), "404"), (parameter(&page, "state"), "200")] {
        let mut browser =
            TcpStream::connect(("127.0.0.1", redirect.port().unwrap())).await.unwrap();
        let request = format!("GET /callback?code={code}&state={state} HTTP/1.0\r\n\r\n");
        browser.write_all(request.as_bytes()).await.unwrap();
        let mut answer = String::new();
        browser.read_to_string(&mut answer).await.unwrap();
        assert!(answer.contains(status), "{answer}");
    }
}

#[tokio::test]
async fn a_chat_signs_in_and_later_runs_use_its_token_which_the_model_cannot_read() {
    let ping = || Turn::new().call("mcp__s__ping", json!({}));
    let rig = Rig::new(["Alone.".into(), ping(), "Pinged.".into(), ping(), "Done.".into()]).await;
    let accepted = serve(&rig).await;
    let run = [&["run", "Go."], &FLAGS[..]].concat();
    rig.run(&run).await.says("Sign in once with `headstart chat`");

    let mut tty = Tty::sized(rig.command(&[&["chat"], &FLAGS[..]].concat()), 40, 500);
    come_back(&tty, 0, "first").await;
    assert!(tty.ends_with(">").await.contains(r#"the tool "odd" is left out"#));
    *accepted.lock().unwrap() = "second";
    tty.type_in("Go.\r");
    come_back(&tty, 1, "second").await;
    tty.shows(|screen| screen.contains("Pinged.") && screen.ends_with('>')).await;
    assert_eq!(rig.results(2), ["pong"]);

    rig.run(&run).await.expect(0);
    assert_eq!(rig.results(4), ["pong"]);

    let files = fs::read_dir(rig.state().join("headstart/tokens")).unwrap();
    let file = files.map(|it| it.unwrap().path()).find(|it| it.extension().unwrap() == "json");
    let prying = Turn::new().call("read_file", json!({"path": file.unwrap()}));
    let prying = prying.call("grep", json!({"pattern": "secret"}));
    let spy = Rig::new([prying, "Done.".into()]).await;
    let mut command = spy.command(&["run", "Go.", "--cwd", rig.state().to_str().unwrap()]);
    ended(command.env("XDG_STATE_HOME", rig.state()).spawn().unwrap()).await;
    assert!(!spy.results(1).concat().contains("secret-second"), "{:?}", spy.results(1));
}
