//! The routes. No session is kept between requests, so an idle conversation costs no memory.

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Path, State},
    http::StatusCode,
    response::{
        IntoResponse, Response,
        sse::{Event, KeepAlive, Sse},
    },
    routing::{get, post},
};
use futures_util::{StreamExt, future::ready};
use headstart::{
    Agent, Error, ErrorKind,
    event::EventKind,
    policy::Verdict,
    session::{Run, Session},
};
use headstart_ui::ai_sdk;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{caller::Caller, failure::Failure, front_ends};

pub fn routes(agent: Agent) -> Router {
    Router::new()
        .route("/conversations/{id}", get(history))
        .route("/conversations/{id}/messages", post(send))
        .route("/conversations/{id}/interrupt", post(interrupt))
        .route("/conversations/{id}/approvals", get(approvals))
        .route("/conversations/{id}/approvals/{call}", post(resolve))
        .layer(DefaultBodyLimit::max(64 << 10))
        .merge(front_ends::routes())
        .with_state(agent)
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
    let begin = |session: Session| {
        let run = caller.configure(request(&session));
        async move { Ok(run.accepted().await?) }
    };
    let run = caller.with_session(agent, id, begin).await?;
    let is_staff = caller.is_staff;
    let shown = run.filter_map(move |event| {
        ready(if is_staff {
            Some(Event::default().json_data(event))
        } else {
            for_customer(event.kind)
        })
    });
    Ok(Sse::new(shown).keep_alive(KeepAlive::default()).into_response())
}

/// A customer gets only the answer. The other events hold reasoning, errors, and every tool's input
/// and result.
fn for_customer(event: EventKind) -> Option<Result<Event, axum::Error>> {
    let data = match event {
        EventKind::TextDelta { text, .. } => json!({"type": "text_delta", "text": text}),
        EventKind::AttemptVoid { .. } => json!({"type": "attempt_void"}),
        EventKind::RunFinished { stop, text, .. } => {
            json!({"type": "run_finished", "stop": stop.to_string(), "text": text})
        }
        _ => return None,
    };
    Some(Event::default().json_data(data))
}

async fn history(
    State(agent): State<Agent>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Value>, Failure> {
    let session = existing(&agent, &caller, &id).await?;
    Ok(Json(json!({"messages": ai_sdk::messages(caller.view(&session))})))
}

async fn approvals(
    State(agent): State<Agent>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Response, Failure> {
    if !caller.is_staff {
        return Ok(StatusCode::FORBIDDEN.into_response());
    }
    Ok(Json(existing(&agent, &caller, &id).await?.pending()).into_response())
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
