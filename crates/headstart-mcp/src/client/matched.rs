//! An HTTP client that matches an error to the request that drew it.
//!
//! Servers turn down an unknown session with an error that has no id, or a made-up one. rmcp drops
//! those, and the call would wait out its whole timeout.

use std::{collections::HashMap, sync::Arc};

use futures_util::stream::BoxStream;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::{
    model::{ClientJsonRpcMessage, JsonRpcMessage},
    transport::streamable_http_client::{
        SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
        StreamableHttpResponseLimits,
    },
};
use sse_stream::Sse;

type Headers = HashMap<HeaderName, HeaderValue>;
type Answer<T> = Result<T, StreamableHttpError<reqwest::Error>>;

/// The limits on sizes are rmcp's defaults.
#[derive(Clone)]
pub(super) struct Matched(pub(super) reqwest::Client);

impl StreamableHttpClient for Matched {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        auth: Option<String>,
        headers: Headers,
    ) -> Answer<StreamableHttpPostResponse> {
        let id = match &message {
            JsonRpcMessage::Request(request) => Some(request.id.clone()),
            _ => None,
        };
        let limits = StreamableHttpResponseLimits::default();
        let post =
            self.0.post_message_with_response_limits(uri, message, session, auth, headers, limits);
        let mut response = post.await?;
        if let StreamableHttpPostResponse::Json(JsonRpcMessage::Error(error), _) = &mut response {
            error.id = id;
        }
        Ok(response)
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        auth: Option<String>,
        headers: Headers,
    ) -> Answer<()> {
        self.0.delete_session(uri, session, auth, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        auth: Option<String>,
        headers: Headers,
    ) -> Answer<BoxStream<'static, Result<Sse, SseError>>> {
        self.0.get_stream(uri, session, last_event, auth, headers).await
    }
}
