//! A response's body, whichever client it came from.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use futures_core::{Stream, stream::BoxStream};
use futures_util::{StreamExt, stream};
use headstart_model::{BoxError, Error};
use http_body::{Body, Frame};

use super::failure;

/// The body of a response, in the chunks that it arrives in. Dropping it cancels the request.
pub struct ResponseBody(BoxStream<'static, Result<Bytes, Error>>);

impl ResponseBody {
    /// The data of `body`. Trailers are dropped.
    pub(super) fn new<B>(body: B) -> Self
    where
        B: Body + Send + 'static,
        B::Error: Into<BoxError>,
    {
        let mut body = Box::pin(body);
        Self::from_chunks(stream::poll_fn(move |cx| {
            loop {
                let item = match ready!(body.as_mut().poll_frame(cx)) {
                    Some(Ok(frame)) => match frame.into_data() {
                        Ok(mut data) => Some(Ok(data.copy_to_bytes(data.remaining()))),
                        Err(_trailers) => continue,
                    },
                    Some(Err(error)) => Some(Err(failure::broken_body(error.into()))),
                    None => None,
                };
                return Poll::Ready(item);
            }
        }))
    }

    pub(super) fn from_chunks(
        chunks: impl Stream<Item = Result<Bytes, Error>> + Send + 'static,
    ) -> Self {
        Self(chunks.fuse().boxed())
    }

    /// Keeps `guard` until the body is dropped.
    pub(super) fn holding(self, guard: impl Send + 'static) -> Self {
        Self::from_chunks(self.0.inspect(move |_| {
            let _held = &guard;
        }))
    }

    /// The next chunk, or `None` at the end. Safe to cancel.
    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        self.0.next().await.transpose()
    }

    pub(crate) fn poll_chunk(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, Error>>> {
        self.0.poll_next_unpin(cx)
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        self.poll_chunk(cx).map_ok(Frame::data)
    }
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
