//! Signs in to MCP servers: shows the page's address, and waits on loopback for the browser.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    extract::Query,
    http::{StatusCode, Uri},
};
use headstart::BoxError;
use headstart_mcp::{FileTokenStore, OAuth, SignIn};
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::{Mutex, mpsc},
    time::timeout,
};
use url::{Host, Url};

use crate::{console::Approver, session};

const NO_TERMINAL: &str = "there is no terminal to ask on. Sign in once with `headstart chat` and \
                           the same --mcp-config";
const LAST_PAGE: &str = "headstart has the answer. You can close this page and go back to it.\n";
/// How long the browser gets to read the last page.
const TO_CLOSE: Duration = Duration::from_secs(1);

/// The folder of the user's tokens.
fn tokens() -> Option<PathBuf> {
    Some(session::state()?.join("tokens"))
}

/// How the program signs in. Nothing listens until a server asks for a sign-in.
pub(crate) fn oauth(user: &Approver) -> OAuth {
    let oauth = match tokens() {
        Some(folder) => OAuth::new().store(FileTokenStore::new(folder), ""),
        None => OAuth::new(),
    };
    // Servers share the port, and the user does one thing at a time.
    let (user, turn) = (user.clone(), Arc::new(Mutex::new(())));
    let Ok(port) = free_port() else { return oauth };
    oauth.on_sign_in(format!("http://127.0.0.1:{port}/callback"), move |sign_in| {
        let (user, turn) = (user.clone(), turn.clone());
        async move {
            let _turn = turn.lock().await;
            visit(&user, &sign_in).await
        }
    })
}

fn free_port() -> io::Result<u16> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    Ok(socket.local_addr()?.port())
}

/// Returns the address that the browser came back to.
async fn visit(user: &Approver, sign_in: &SignIn) -> Result<String, BoxError> {
    if !user.has_user() {
        return Err(NO_TERMINAL.into());
    }
    let address = loopback_address(sign_in.redirect_uri())?;
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|error| format!("cannot listen on {address}: {error}"))?;

    let (landed, mut landings) = mpsc::channel(1);
    let (state, ended) = (sign_in.state().to_owned(), landed.clone());
    let page = move |uri: Uri, Query(query): Query<HashMap<String, String>>| async move {
        // Any program or web page can reach this port, and must not end the wait.
        if query.get("state") != Some(&state) {
            return (StatusCode::NOT_FOUND, "This is not the sign-in that headstart waits for.\n");
        }
        _ = landed.try_send(uri.to_string());
        (StatusCode::OK, LAST_PAGE)
    };
    // The server ends with `landings`, however this function ends.
    let server = axum::serve(listener, Router::new().fallback(page));
    let server = server.with_graceful_shutdown(async move { ended.closed().await });
    let server = tokio::spawn(server.into_future());

    let (name, url) = (sign_in.server(), sign_in.url());
    user.tell(format!("The MCP server {name:?} needs you to sign in. Open this page:\n{url}"))
        .await;
    let landing = landings.recv().await;
    drop(landings);
    _ = timeout(TO_CLOSE, server).await;
    Ok(landing.ok_or("the browser did not come back")?)
}

fn loopback_address(redirect_uri: &str) -> Result<SocketAddr, String> {
    let address =
        Url::parse(redirect_uri).ok().filter(|url| url.scheme() == "http").and_then(|url| {
            let ip: IpAddr = match url.host()? {
                Host::Domain("localhost") => Ipv4Addr::LOCALHOST.into(),
                Host::Domain(_) => return None,
                Host::Ipv4(ip) => ip.into(),
                Host::Ipv6(ip) => ip.into(),
            };
            ip.is_loopback().then_some(SocketAddr::new(ip, url.port_or_known_default()?))
        });
    address.ok_or_else(|| format!("{redirect_uri:?} is not like http://127.0.0.1:PORT/callback"))
}
