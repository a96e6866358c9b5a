//! Lets a wrapper see or change a reply's events on their way up.

use std::task::Poll;

use futures_util::stream;

use crate::{ModelEvent, ReplyStream, error::Error};

/// The same reply, with each item shown to `look` first. What `look` owns is dropped with the reply,
/// so its `Drop` is the place for what must happen however the reply ends.
///
/// Every delta passes several of these. An event is large, so it is lent where `map` would move it.
pub fn tap(
    mut reply: ReplyStream,
    mut look: impl FnMut(&mut Result<ModelEvent, Error>) + Send + 'static,
) -> ReplyStream {
    Box::pin(stream::poll_fn(move |cx| {
        let mut polled = reply.as_mut().poll_next(cx);
        if let Poll::Ready(Some(item)) = &mut polled {
            look(item);
        }
        polled
    }))
}
