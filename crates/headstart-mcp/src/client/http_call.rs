//! Posts a tool call, or a request for the list of tools. rmcp posts every other message, but would
//! round a call's [numbers](exact), and drop parts of a [list](super::listing).

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use futures_util::{StreamExt, TryStreamExt};
use reqwest::{
    RequestBuilder, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE},
};
use rmcp::{
    model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage},
    transport::{
        async_rw::DEFAULT_MAX_LINE_LENGTH as MAX_MESSAGE_BYTES,
        common::http_header::{EVENT_STREAM_MIME_TYPE, HEADER_SESSION_ID, JSON_MIME_TYPE},
        streamable_http_client::{
            AuthRequiredError, HttpStatusError, InsufficientScopeError,
            StreamableHttpPostResponse as Response,
        },
    },
};
use sse_stream::SseStream;

use super::{errors::HttpError, exact, http_client::Events, sanitize};

/// Sends `call` as the body of `request`. The events of a stream are not sanitized yet.
pub(super) async fn post(
    mut request: RequestBuilder,
    call: &ClientJsonRpcMessage,
    session: Option<&str>,
) -> Result<Response, HttpError> {
    if let Some(session) = session {
        request = request.header(HEADER_SESSION_ID, session);
    }
    let response = request
        .header(ACCEPT, format!("{EVENT_STREAM_MIME_TYPE}, {JSON_MIME_TYPE}"))
        .header(CONTENT_TYPE, JSON_MIME_TYPE)
        .body(exact::encode(call)?)
        .send()
        .await?;

    let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
    let status = response.status();
    let failure = HttpError::HttpStatus(HttpStatusError::new(status.as_u16(), None));
    match (status, header(WWW_AUTHENTICATE)) {
        (StatusCode::ACCEPTED | StatusCode::NO_CONTENT, _) => return Ok(Response::Accepted),
        (StatusCode::NOT_FOUND, _) if session.is_some() => return Err(HttpError::SessionExpired),
        (StatusCode::UNAUTHORIZED, Some(challenge)) => {
            return Err(HttpError::AuthRequired(AuthRequiredError::new(challenge)));
        }
        (StatusCode::FORBIDDEN, Some(challenge)) => {
            return Err(HttpError::InsufficientScope(InsufficientScopeError::new(challenge, None)));
        }
        (StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS, _) => return Err(failure),
        _ => {}
    }

    let content_type = header(CONTENT_TYPE).unwrap_or_default().to_ascii_lowercase();
    let is_json = content_type.starts_with(JSON_MIME_TYPE);
    if !status.is_success() {
        let body = read_body(response).await.unwrap_or_default();
        if session.is_some() && rejects_session(status, &body) {
            return Err(HttpError::SessionExpired);
        }
        // A JSON-RPC error says more than the status does.
        return match parse(body) {
            Ok(error @ JsonRpcMessage::Error(_)) if status != StatusCode::UNAUTHORIZED => {
                Ok(Response::Json(error, None))
            }
            _ => Err(failure),
        };
    }
    if is_json {
        Ok(Response::Json(parse(read_body(response).await?)?, None))
    } else if content_type.starts_with(EVENT_STREAM_MIME_TYPE) {
        Ok(Response::Sse(events(response), None))
    } else {
        Err(HttpError::UnexpectedContentType(Some(content_type)))
    }
}

/// Whether a status other than the protocol's 404 says that the session is unknown. An answer with
/// the request's id may come from the tool, and speak of a session of its own.
fn rejects_session(status: StatusCode, body: &str) -> bool {
    let id = exact::member(body, "id").ok().flatten();
    matches!(status, StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::GONE)
        && id.is_none_or(|id| id.get().parse::<u64>().is_err())
        && body.to_ascii_lowercase().contains("session")
}

pub(super) async fn read_body(mut response: reqwest::Response) -> Result<String, HttpError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_MESSAGE_BYTES {
            return Err(HttpError::ResponseBodyTooLarge { max_size: MAX_MESSAGE_BYTES });
        }
    }
    Ok(String::from_utf8_lossy(&body).into_owned())
}

fn parse(body: String) -> Result<ServerJsonRpcMessage, HttpError> {
    match sanitize::message(body) {
        Some(message) => Ok(serde_json::from_str(&message)?),
        None => Err(HttpError::UnexpectedServerResponse("its answer is not JSON-RPC".into())),
    }
}

/// The body's events. The stream fails when one of them grows too large.
fn events(response: reqwest::Response) -> Events {
    let unparsed = Arc::new(AtomicUsize::new(0));
    let counter = unparsed.clone();
    let bytes = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| io::Error::other(error.without_url()))?;
        if counter.fetch_add(chunk.len(), Relaxed) > MAX_MESSAGE_BYTES {
            return Err(io::Error::other(format!("an event is over {MAX_MESSAGE_BYTES} bytes")));
        }
        Ok(chunk)
    });
    SseStream::from_bytes_stream(bytes).inspect_ok(move |_| unparsed.store(0, Relaxed)).boxed()
}
