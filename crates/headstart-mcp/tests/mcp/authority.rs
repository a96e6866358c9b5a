//! An MCP server that needs a sign-in, with its authorization server, on loopback.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{
    Json, Router,
    extract::{Query, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use headstart::BoxError;
use headstart_mcp::{Server, SignIn};
use reqwest::{Url, redirect::Policy};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::mock::{Protocol, tool};

/// What the two servers know. Every sign-in has the scope `read`, and the tool `wipe` needs `admin`.
#[derive(Default)]
pub(crate) struct Ledger {
    url: String,
    issued: u32,
    /// The tokens that work, with their scopes. A refresh token works once.
    pub(crate) access_tokens: HashMap<String, String>,
    pub(crate) refresh_tokens: HashMap<String, String>,
    /// The `expires_in` of new tokens.
    pub(crate) lifetime: Option<u64>,
    /// The error with which the token endpoint answers.
    pub(crate) token_error: Option<&'static str>,
    /// The path of the issuer.
    pub(crate) tenant: &'static str,
    /// The query of each sign-in.
    pub(crate) sign_ins: Vec<HashMap<String, String>>,
    pub(crate) refreshes: u32,
    /// The `Authorization` header of each request that was turned away.
    pub(crate) turned_away: Vec<String>,
    /// The token of each call that ran.
    pub(crate) calls: Vec<String>,
}

#[derive(Clone, Default)]
pub(crate) struct Authority(Arc<Mutex<Ledger>>);

impl Authority {
    pub(crate) async fn start() -> Self {
        let (authority, listener) =
            (Self::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        authority.ledger().url = format!("http://{}", listener.local_addr().unwrap());
        let client = json!({"client_id": "c", "client_secret": "hush", "redirect_uris": []});
        let app = Router::new()
            .route("/mcp", post(answer))
            .route("/.well-known/oauth-protected-resource/mcp", get(resource))
            .route("/.well-known/oauth-authorization-server", get(metadata))
            .route("/.well-known/oauth-authorization-server/other", get(metadata))
            .route("/register", post(async move || Json(client)))
            .route("/authorize", get(authorize))
            .route("/token", post(token))
            .with_state(authority.clone());
        tokio::spawn(async { axum::serve(listener, app).await.unwrap() });
        authority
    }

    pub(crate) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().unwrap()
    }

    pub(crate) fn url(&self) -> String {
        format!("{}/mcp", self.ledger().url)
    }

    pub(crate) fn server(&self) -> Server {
        Server::http(self.url())
    }
}

/// A user who agrees at once: gives the address to which the page sends the browser.
pub(crate) async fn consent(sign_in: SignIn) -> Result<String, BoxError> {
    let browser = reqwest::Client::builder().no_proxy().redirect(Policy::none()).build()?;
    let page = browser.get(sign_in.url()).send().await?;
    Ok(page.headers().get("location").ok_or("no redirect")?.to_str()?.to_owned())
}

fn authorization(headers: &HeaderMap) -> &str {
    headers.get("authorization").map_or("", |value| value.to_str().unwrap())
}

async fn answer(
    State(authority): State<Authority>,
    headers: HeaderMap,
    Json(message): Json<Value>,
) -> Response {
    let mut ledger = authority.ledger();
    let token = authorization(&headers).trim_start_matches("Bearer ");
    let place = format!("{}/.well-known/oauth-protected-resource/mcp", ledger.url);
    let (status, demand) = match ledger.access_tokens.get(token) {
        None => (StatusCode::UNAUTHORIZED, r#"scope="read""#),
        Some(scopes) if message["params"]["name"] == "wipe" && !scopes.contains("admin") => {
            (StatusCode::FORBIDDEN, r#"error="insufficient_scope", scope="admin""#)
        }
        Some(_) => {
            if message["method"] == "tools/call" {
                ledger.calls.push(token.to_owned());
            }
            let mut protocol = Protocol::new(json!({"pages": [[tool("put"), tool("wipe")]]}));
            return match protocol.answer(&message).pop() {
                Some(answer) => Json(answer).into_response(),
                None => StatusCode::ACCEPTED.into_response(),
            };
        }
    };
    ledger.turned_away.push(authorization(&headers).to_owned());
    let challenge = format!(r#"Bearer {demand}, resource_metadata="{place}""#);
    (status, [("www-authenticate", challenge)]).into_response()
}

async fn resource(State(authority): State<Authority>) -> Json<Value> {
    let Ledger { url, tenant, .. } = &*authority.ledger();
    Json(
        json!({"resource": format!("{url}/mcp"), "authorization_servers": [format!("{url}{tenant}")]}),
    )
}

async fn metadata(State(authority): State<Authority>) -> Json<Value> {
    let Ledger { url, tenant, .. } = &*authority.ledger();
    Json(json!({
        "issuer": format!("{url}{tenant}"),
        "authorization_endpoint": format!("{url}/authorize"),
        "token_endpoint": format!("{url}/token"),
        "registration_endpoint": format!("{url}/register"),
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["client_secret_basic"],
    }))
}

/// The code is the scopes.
async fn authorize(
    State(authority): State<Authority>,
    Query(query): Query<HashMap<String, String>>,
) -> Redirect {
    let answer = [("code", &query["scope"]), ("state", &query["state"])];
    let landing = Url::parse_with_params(&query["redirect_uri"], answer).unwrap();
    authority.ledger().sign_ins.push(query);
    Redirect::to(landing.as_str())
}

async fn token(State(authority): State<Authority>, headers: HeaderMap, body: String) -> Response {
    let form = Url::parse(&format!("form:?{body}")).unwrap();
    let form: HashMap<String, String> = form.query_pairs().into_owned().collect();
    let refuse = |error| (StatusCode::BAD_REQUEST, Json(json!({"error": error}))).into_response();
    let mut ledger = authority.ledger();
    if authorization(&headers) != format!("Basic {}", BASE64_STANDARD.encode("c:hush")) {
        return refuse("invalid_client");
    }
    if let Some(error) = ledger.token_error {
        return refuse(error);
    }
    let scopes = match form.get("refresh_token") {
        Some(spent) => {
            ledger.refreshes += 1;
            ledger.refresh_tokens.remove(spent)
        }
        None => form.get("code").or(form.get("scope")).cloned(),
    };
    let Some(scopes) = scopes else { return refuse("invalid_grant") };
    ledger.issued += 1;
    let [access, refresh] = ["access", "refresh"].map(|kind| format!("{kind}-{}", ledger.issued));
    ledger.access_tokens.insert(access.clone(), scopes.clone());
    ledger.refresh_tokens.insert(refresh.clone(), scopes);
    let tokens = json!({
        "token_type": "Bearer",
        "access_token": access,
        "refresh_token": refresh,
        "expires_in": ledger.lifetime,
    });
    Json(tokens).into_response()
}
