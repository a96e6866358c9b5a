//! The routes. No session is kept between requests, so an idle conversation costs no memory.

use std::time::Duration;

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, FromRequestParts, Path, State},
    http::{StatusCode, header::AUTHORIZATION, request::Parts},
    response::{
        IntoResponse, Response,
        sse::{Event, KeepAlive, Sse},
    },
    routing::{get, post},
};
use futures_util::StreamExt;
use headstart::{
    Agent, Budget, Error, ErrorKind,
    event::PendingCall,
    policy::Verdict,
    session::{Run, Session},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::desk::Tenant;

/// How often a request is tried while other replicas keep moving its conversation on.
const TRIES: u32 = 3;

pub fn routes(agent: Agent) -> Router {
    Router::new()
        .route("/conversations/{id}", get(history))
        .route("/conversations/{id}/messages", post(send))
        .route("/conversations/{id}/interrupt", post(interrupt))
        .route("/conversations/{id}/approvals", get(approvals))
        .route("/conversations/{id}/approvals/{call}", post(resolve))
        .layer(DefaultBodyLimit::max(64 << 10))
        .with_state(agent)
}

struct Caller {
    tenant: Tenant,
    is_staff: bool,
}

impl Caller {
    /// The tenant is part of the id, so no caller can name another tenant's conversation.
    fn session_id(&self, conversation: &str) -> String {
        format!("{}/{conversation}", self.tenant.0)
    }
}

impl FromRequestParts<Agent> for Caller {
    type Rejection = StatusCode;

    /// These tokens are public. Put your own authentication here before you leave loopback.
    async fn from_request_parts(request: &mut Parts, _: &Agent) -> Result<Self, StatusCode> {
        let (tenant, is_staff) = match request.headers.get(AUTHORIZATION).map(AsRef::<[u8]>::as_ref)
        {
            Some(b"Bearer acme-customer") => ("acme", false),
            Some(b"Bearer acme-staff") => ("acme", true),
            Some(b"Bearer globex-customer") => ("globex", false),
            Some(b"Bearer globex-staff") => ("globex", true),
            _ => return Err(StatusCode::UNAUTHORIZED),
        };
        Ok(Self { tenant: Tenant(tenant), is_staff })
    }
}

#[derive(Deserialize)]
struct Prompt {
    text: String,
}

#[derive(Deserialize)]
struct Decision {
    approve: bool,
}

async fn send(
    State(agent): State<Agent>,
    caller: Caller,
    Path(id): Path<String>,
    Json(prompt): Json<Prompt>,
) -> Result<Response, Failure> {
    stream(&agent, &caller, &id, |session| session.send(&prompt.text)).await
}

async fn resolve(
    State(agent): State<Agent>,
    caller: Caller,
    Path((id, call)): Path<(String, String)>,
    Json(decision): Json<Decision>,
) -> Result<Response, Failure> {
    if !caller.is_staff {
        return Ok(StatusCode::FORBIDDEN.into_response());
    }
    let verdict =
        if decision.approve { Verdict::Allow } else { Verdict::deny("The staff said no.") };
    stream(&agent, &caller, &id, |session| session.resolve(&call, verdict.clone())).await
}

/// Starts a run, and answers with its events. If the browser goes away, the run is dropped, which
/// only stops watching it: the work goes on, and its result is in the history.
async fn stream(
    agent: &Agent,
    caller: &Caller,
    id: &str,
    request: impl Fn(&Session) -> Run,
) -> Result<Response, Failure> {
    let mut tries = 1;
    let run = loop {
        let session = agent.open(&caller.session_id(id)).await?;
        let budget = Budget::new().tokens(200_000).time(Duration::from_secs(300));
        match request(&session).context(caller.tenant).budget(budget).accepted().await {
            Err(error) if error.kind() == ErrorKind::Conflict && tries < TRIES => tries += 1,
            accepted => break accepted.map_err(Error::from)?,
        }
    };
    let events = run.map(|event| Event::default().json_data(event));
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

async fn history(
    State(agent): State<Agent>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Value>, Failure> {
    Ok(Json(json!({"messages": existing(&agent, &caller, &id).await?.messages()})))
}

async fn approvals(
    State(agent): State<Agent>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Vec<PendingCall>>, Failure> {
    Ok(Json(existing(&agent, &caller, &id).await?.pending()))
}

/// Reaches only a run on this replica.
async fn interrupt(
    State(agent): State<Agent>,
    caller: Caller,
    Path(id): Path<String>,
) -> StatusCode {
    match agent.directory().get(&caller.session_id(&id)).and_then(|session| session.interrupt()) {
        Some(_) => StatusCode::ACCEPTED,
        None => StatusCode::NOT_FOUND,
    }
}

async fn existing(agent: &Agent, caller: &Caller, id: &str) -> Result<Session, Error> {
    let session = agent.open(&caller.session_id(id)).await?;
    if session.messages().is_empty() {
        return Err(Error::new(ErrorKind::NotFound, "there is no such conversation"));
    }
    Ok(session)
}

struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(error) = self;
        let status = match error.kind() {
            ErrorKind::InvalidRequest => StatusCode::BAD_REQUEST,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Suspended => StatusCode::CONFLICT,
            ErrorKind::Full => StatusCode::TOO_MANY_REQUESTS,
            // The text of the others can name files and hosts, so it goes to the log.
            kind => {
                tracing::warn!(?error, "a request failed");
                return (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"error": kind})))
                    .into_response();
            }
        };
        (status, Json(json!({"error": error.kind(), "message": error.to_string()}))).into_response()
    }
}
