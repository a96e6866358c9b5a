//! An agent drives headless Chromium through `chrome-devtools-mcp`: it opens a page on loopback,
//! fills a field, clicks, and reads the result.
//!
//! ```sh
//! npm install --global chrome-devtools-mcp@1.13.0
//! cargo run --example browser
//! ```
//!
//! It looks for `chromium` on `PATH`, unless `CHROMIUM` names a browser. The model is scripted, so
//! no key is needed; any other can take its place in `sign`.

use std::{
    env,
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex},
};

use axum::{Router, response::Html, routing::get};
use headstart::{
    Agent, BoxError,
    event::Outcome,
    model::Model,
    policy::{Mode, Permissions},
};
use headstart_mcp::{EffectsTemplate, Mcp, Server};
use headstart_sim::{Conversation, Sim, Turn};
use serde_json::json;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (url, book) = serve_guest_book().await?;
    let outcome = sign(Sim::from_fn(script), &url).await?;
    for call in &outcome.timeline.calls {
        println!("{:>8.0?}  {}", call.ended, call.name);
    }
    println!("The model says: {}", outcome.text);
    println!("The book holds: {:?}", book.lock().unwrap());
    Ok(())
}

async fn sign(model: impl Model, url: &str) -> Result<Outcome, BoxError> {
    let mcp = Mcp::builder().server("chrome-devtools", browser()?).start().await;
    if let Some(failure) = mcp.failures().pop() {
        return Err(failure.into());
    }
    let agent = Agent::builder(model)
        .toolset(mcp.clone())
        .permissions(Permissions::new(Mode::Default).allow("mcp__chrome-devtools__*".parse()?))
        .build()?;
    let outcome = agent.query(format!("Sign the guest book as Zoë. It is at {url}")).await;
    mcp.shutdown().await;
    Ok(outcome?)
}

/// A throwaway browser that can reach nothing but 127.0.0.1.
fn browser() -> Result<Server, BoxError> {
    let mut flags = vec![
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--no-proxy-server",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-gpu",
        "--disable-quic",
        "--disable-sync",
    ];
    // Chromium's sandbox does not start as root, as in a container.
    if Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n") {
        flags.push("--no-sandbox");
    }
    Ok(Server::command("chrome-devtools-mcp")
        .args(["--headless", "--isolated", "--no-usage-statistics", "--no-performance-crux"])
        .arg("--executablePath")
        .arg(chromium().ok_or("install chromium, or set CHROMIUM to a browser's path")?)
        .args(flags.iter().map(|flag| format!("--chromeArg={flag}")))
        .env("CHROME_DEVTOOLS_MCP_NO_CONFIG_DISCOVERY", "1")
        .env("CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS", "1")
        // The server calls this one read-only, though it changes which page is current.
        .effects("select_page", EffectsTemplate::everything())
        // It calls this one destructive, since it can save a file. As a plain write it starts early.
        .effects("take_snapshot", EffectsTemplate::everything()))
}

fn chromium() -> Option<PathBuf> {
    env::var_os("CHROMIUM").map(PathBuf::from).or_else(|| {
        let path = env::var_os("PATH")?;
        env::split_paths(&path).map(|dir| dir.join("chromium")).find(|file| file.is_file())
    })
}

const PAGE: &str = r#"<!doctype html>
<meta charset="utf-8">
<title>Guest book</title>
<label>Name <input id="guest"></label>
<button onclick="sign()">Sign</button>
<p id="reply"></p>
<script>
  async function sign() {
    const response = await fetch("/", { method: "POST", body: guest.value });
    reply.textContent = await response.text();
  }
</script>"#;

async fn serve_guest_book() -> Result<(String, Arc<Mutex<Vec<String>>>), BoxError> {
    let book = Arc::new(Mutex::new(Vec::new()));
    let guests = book.clone();
    let welcome = async move |name: String| {
        let mut guests = guests.lock().unwrap();
        guests.push(name.clone());
        format!("Welcome, {name}. You are guest number {}.", guests.len())
    };
    let app = Router::new().route("/", get(Html(PAGE)).post(welcome));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    tokio::spawn(async { axum::serve(listener, app).await });
    Ok((url, book))
}

/// Does what a model would, taking every id from what the browser has shown.
fn script(seen: &Conversation) -> Turn {
    next_step(seen).unwrap_or_else(|| format!("I am stuck at {:?}", seen.last_results()).into())
}

fn next_step(seen: &Conversation) -> Option<Turn> {
    let tool = |name| format!("mcp__chrome-devtools__{name}");
    if seen.turns() == 0 {
        let url = seen.first_user_text().rsplit(' ').next()?;
        return Some(Turn::new().call(tool("new_page"), json!({"url": url})));
    }
    let shown: String = seen.calls().iter().map(|(_, result)| result.text() + "\n").collect();
    let line = |with: &str| shown.lines().find(|line| line.contains(with));
    let uid = |with| line(with)?.trim().strip_prefix("uid=")?.split(' ').next();
    let page: u32 = line("[selected]")?.split(':').next()?.parse().ok()?;
    Some(match seen.turns() {
        1 => Turn::new().call(tool("take_snapshot"), json!({"pageId": page})),
        2 => Turn::new()
            .call(tool("fill"), json!({"pageId": page, "uid": uid("textbox")?, "value": "Zoë"}))
            .call(tool("click"), json!({"pageId": page, "uid": uid("button")?}))
            .call(
                tool("wait_for"),
                json!({"pageId": page, "text": ["Welcome"], "timeout": 30_000}),
            ),
        _ => line("\"Welcome, ")?.split('"').nth(1)?.into(),
    })
}

#[tokio::test]
#[ignore = "needs Chromium and chrome-devtools-mcp"]
async fn the_book_is_signed_in_a_real_browser() {
    let (url, book) = serve_guest_book().await.unwrap();
    let outcome = sign(Sim::from_fn(script), &url).await.unwrap();
    assert_eq!(outcome.text, "Welcome, Zoë. You are guest number 1.");
    assert_eq!(*book.lock().unwrap(), ["Zoë"]);
}
