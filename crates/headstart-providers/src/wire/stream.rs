//! Drives one request, from its body to its reply's events.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_util::{Stream, StreamExt};
use headstart_model::{Error, ModelEvent, ReplyStream, internal::wait};
use http::Response;

use super::{Body, Decoder, Endpoint, decode::BodyDecoder, endpoint::redact};
use crate::transport::{ResponseBody, Secrets};

impl Endpoint {
    /// Posts `body` once, when the stream is first polled, and decodes the reply. A body that could
    /// not be encoded is the stream's only item.
    pub(crate) fn stream(&self, body: Result<Body, Error>, decoder: impl Decoder) -> ReplyStream {
        let endpoint = self.clone();
        wait::open(async move {
            let (response, secrets) = endpoint.post(body?).await?;
            let body_decoder = BodyDecoder::new(decoder);
            let response = Some(response);
            Ok(OpenReply { endpoint, response, secrets, body_decoder, has_ended: false }.boxed())
        })
    }
}

struct OpenReply<D> {
    endpoint: Endpoint,
    /// `None` once the body is over.
    response: Option<Response<ResponseBody>>,
    /// The credentials that the request carried.
    secrets: Secrets,
    body_decoder: BodyDecoder<D>,
    /// Whether the reply's end or an error has been given.
    has_ended: bool,
}

impl<D: Decoder> Stream for OpenReply<D> {
    type Item = Result<ModelEvent, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        while !this.has_ended {
            match this.body_decoder.next() {
                Some(Ok(ModelEvent::End(stop))) => {
                    this.has_ended = true;
                    if let Some(response) = this.response.take() {
                        this.endpoint.leftovers().drain(response);
                    }
                    return Poll::Ready(Some(Ok(ModelEvent::End(stop))));
                }
                Some(Err(error)) => {
                    (this.has_ended, this.response) = (true, None);
                    return Poll::Ready(Some(Err(redact(error, &this.secrets))));
                }
                None => {}
                event => return Poll::Ready(event),
            }
            let Some(response) = &mut this.response else { break };
            match ready!(response.body_mut().poll_chunk(cx)) {
                Some(Ok(chunk)) => this.body_decoder.feed(chunk),
                Some(Err(error)) => {
                    this.response = None;
                    this.body_decoder.fail(error);
                }
                None => {
                    this.response = None;
                    this.body_decoder.finish();
                }
            }
        }
        Poll::Ready(None)
    }
}
