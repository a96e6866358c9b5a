//! The routes for ready-made chat clients: Vercel's AI SDK under `/ai-sdk`, and AG-UI under `/ag-ui`.

use std::convert::Infallible;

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
use futures_util::StreamExt;
use headstart::Agent;
use headstart_ui::{EventData, ag_ui, ai_sdk};
use serde_json::Value;

use crate::{caller::Caller, failure::Failure};

pub fn routes() -> Router<Agent> {
    Router::new()
        .route("/ai-sdk", post(chat))
        .route("/ai-sdk/{id}/stream", get(resume_stream))
        .route("/ai-sdk/{id}/messages", get(messages))
        .route("/ag-ui", post(run_agent))
        .route("/ag-ui/connect", post(connect_agent))
        // These clients send their whole history with each request.
        .layer(DefaultBodyLimit::max(4 << 20))
}

async fn chat(
    State(agent): State<Agent>,
    caller: Caller,
    Json(request): Json<ai_sdk::Request>,
) -> Result<Response, Failure> {
    let (request, caller) = (&request, &caller);
    let answer = move |session| async move {
        request.answer(caller.view(&session), |run| caller.configure(run)).await
    };
    let data = caller.with_session(&agent, request.chat_id(), answer).await?;
    Ok(([ai_sdk::HEADER], sse(data)).into_response())
}

async fn resume_stream(
    State(agent): State<Agent>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Response, Failure> {
    let session = agent.open(&caller.session_id(&id)).await?;
    Ok(match ai_sdk::reconnect(caller.view(&session)) {
        Some(data) => ([ai_sdk::HEADER], sse(data)).into_response(),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

async fn messages(
    State(agent): State<Agent>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Vec<Value>>, Failure> {
    let session = agent.open(&caller.session_id(&id)).await?;
    Ok(Json(ai_sdk::messages(caller.view(&session))))
}

async fn run_agent(
    State(agent): State<Agent>,
    caller: Caller,
    Json(request): Json<ag_ui::Request>,
) -> Result<Response, Failure> {
    let (request, caller) = (&request, &caller);
    let answer = move |session| async move {
        request.answer(caller.view(&session), |run| caller.configure(run)).await
    };
    Ok(sse(caller.with_session(&agent, request.thread_id(), answer).await?))
}

async fn connect_agent(
    State(agent): State<Agent>,
    caller: Caller,
    Json(request): Json<ag_ui::Request>,
) -> Result<Response, Failure> {
    let session = agent.open(&caller.session_id(request.thread_id())).await?;
    Ok(sse(request.reconnect(caller.view(&session))))
}

fn sse(data: EventData) -> Response {
    let events = data.map(|data| Ok::<_, Infallible>(Event::default().data(data)));
    Sse::new(events).keep_alive(KeepAlive::default()).into_response()
}
