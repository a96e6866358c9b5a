//! Lets a stage see a reply's events on their way up.

use std::task::{Poll, ready};

use futures_util::stream;

use crate::{
    error::Error,
    model::{ModelEvent, ReplyStream},
};

/// The same reply, with each item shown to `look` first. What `look` owns is dropped with the reply,
/// so its `Drop` is the place for what must happen however the reply ends.
pub(super) fn tap(
    mut reply: ReplyStream,
    mut look: impl FnMut(&Result<ModelEvent, Error>) + Send + 'static,
) -> ReplyStream {
    Box::pin(stream::poll_fn(move |cx| {
        Poll::Ready(ready!(reply.as_mut().poll_next(cx)).inspect(&mut look))
    }))
}
