//! rmcp's HTTP client, corrected for what real servers do.

use std::{collections::HashMap, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::{
    model::{ClientJsonRpcMessage, ClientRequest, JsonRpcMessage},
    transport::streamable_http_client::{
        SseError, StreamableHttpClient, StreamableHttpPostResponse as Response,
    },
};
use sse_stream::Sse;

use super::{
    credentials::Credentials,
    errors::{self, HttpError},
    http_call,
    observe::Signals,
    sanitize,
};

type Headers = HashMap<HeaderName, HeaderValue>;
pub(super) type Events = BoxStream<'static, Result<Sse, SseError>>;

/// The limits on sizes are rmcp's defaults. rmcp has no token to pass: [`Credentials`] adds it.
#[derive(Clone)]
pub(super) struct HttpClient {
    pub(super) client: reqwest::Client,
    pub(super) signals: Arc<Signals>,
    pub(super) credentials: Credentials,
}

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Response, HttpError> {
        let (id, request) = match &message {
            JsonRpcMessage::Request(sent) => (Some(sent.id.clone()), Some(&sent.request)),
            _ => (None, None),
        };
        let is_about_tools = matches!(
            request,
            Some(ClientRequest::CallToolRequest(_) | ClientRequest::ListToolsRequest(_))
        );
        if session.is_some() {
            self.signals.mark_has_session_id();
        }
        let post = |token: Option<String>| async {
            let (uri, session, headers) = (uri.clone(), session.clone(), headers.clone());
            if !is_about_tools {
                return self
                    .client
                    .post_message(uri, message.clone(), session, token, headers)
                    .await;
            }
            let mut request = self.client.post(&*uri).headers(headers.into_iter().collect());
            if let Some(token) = token {
                request = request.bearer_auth(token);
            }
            http_call::post(request, &message, session.as_deref()).await
        };
        match self.credentials.send(post).await {
            // An unknown session draws an error with no id, or a made-up one, which rmcp drops.
            Ok(Response::Json(JsonRpcMessage::Error(mut error), session)) => {
                error.id = id;
                Ok(Response::Json(JsonRpcMessage::Error(error), session))
            }
            Ok(Response::Sse(events, session)) => Ok(Response::Sse(sanitized(events), session)),
            other => other.map_err(without_url),
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        let delete = |token| {
            self.client.delete_session(uri.clone(), session.clone(), token, headers.clone())
        };
        self.credentials.send(delete).await.map_err(without_url)
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Events, HttpError> {
        let resumes = last_event.is_some();
        let get = |token| {
            let (uri, session, headers) = (uri.clone(), session.clone(), headers.clone());
            self.client.get_stream(uri, session, last_event.clone(), token, headers)
        };
        match self.credentials.send(get).await {
            Err(HttpError::SessionExpired) if resumes => {
                self.signals.mark_lost(errors::session_expired());
                Err(HttpError::SessionExpired)
            }
            // A server with no route for GET says 404 too. A new session would end its live calls.
            Err(HttpError::SessionExpired) => Err(HttpError::ServerDoesNotSupportSse),
            other => other.map(sanitized).map_err(without_url),
        }
    }
}

fn sanitized(events: Events) -> Events {
    events.map_ok(|event| Sse { data: event.data.and_then(sanitize::message), ..event }).boxed()
}

/// Removes the URL from an error, because it can hold a key and rmcp logs its errors.
fn without_url(error: HttpError) -> HttpError {
    match error {
        HttpError::Client(error) => HttpError::Client(error.without_url()),
        other => other,
    }
}
