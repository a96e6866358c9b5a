//! Drives one request, from its body to its reply's events.

use futures_util::{StreamExt, stream};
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
            let reply =
                Box::new(OpenReply { endpoint, response: Some(response), secrets, body_decoder });
            let events = stream::unfold(Some(reply), async |reply| reply?.next().await);
            Ok(events.fuse().boxed())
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
}

impl<D: Decoder> OpenReply<D> {
    /// The next item, and the state to go on with unless that item is the last.
    async fn next(mut self: Box<Self>) -> Option<(Result<ModelEvent, Error>, Option<Box<Self>>)> {
        loop {
            match self.body_decoder.next() {
                Some(Ok(end @ ModelEvent::End(_))) => {
                    if let Some(response) = self.response.take() {
                        self.endpoint.leftovers().drain(response);
                    }
                    return Some((Ok(end), None));
                }
                Some(Ok(event)) => return Some((Ok(event), Some(self))),
                Some(Err(error)) => return Some((Err(redact(error, &self.secrets)), None)),
                None => {}
            }
            match self.response.as_mut()?.body_mut().chunk().await {
                Ok(Some(chunk)) => self.body_decoder.feed(chunk),
                Ok(None) => {
                    self.response = None;
                    self.body_decoder.finish();
                }
                Err(error) => {
                    self.response = None;
                    self.body_decoder.fail(error);
                }
            }
        }
    }
}
