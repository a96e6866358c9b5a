//! Tells a wait on our side from the model's silence.
//!
//! A request can wait before it is sent: for a credential, for a rate limit, or for room on a
//! connection. Such a wait is wrapped in [`own_wait`]. It may be nested deep inside the
//! application's tower layers, which pass no events on, so it reports through a task-local flag.
//! [`open`] reads the flag after each poll, and turns it into [`ModelEvent::Queued`].

use std::{
    cell::Cell,
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll},
};

use futures_core::{Stream, future::BoxFuture};
use futures_util::stream;
use tokio::sync::Mutex;
use tower::{Service, ServiceExt};

use crate::{ModelEvent, ReplyStream, error::Error};

tokio::task_local! {
    /// Whether the poll in progress has met an [`own_wait`] that is not over.
    static IS_WAITING: Cell<bool>;
}

/// Runs `wait`, and marks the time that it takes as ours.
pub async fn own_wait<T>(wait: impl Future<Output = T>) -> T {
    let mut wait = pin!(wait);
    poll_fn(|cx| {
        let poll = wait.as_mut().poll(cx);
        if poll.is_pending() {
            // Outside `open`, as in a warm-up, there is nobody to tell.
            IS_WAITING.try_with(|flag| flag.set(true)).ok();
        }
        poll
    })
    .await
}

/// Calls a service that all requests share, first come, first served.
///
/// The lock is held only until the service has accepted the request. A service therefore need not
/// be `Clone`, which tower's rate limit is not.
pub async fn call_shared<S: Service<R>, R>(
    service: &Mutex<S>,
    request: R,
) -> Result<S::Response, S::Error> {
    let accept = async {
        let mut service = service.lock().await;
        Ok(service.ready().await?.call(request))
    };
    let response = own_wait(accept).await?;
    response.await
}

/// The events of the reply that `opening` resolves to.
///
/// Before them, each [`own_wait`] in `opening` begins with [`ModelEvent::Queued`] and ends with
/// [`ModelEvent::Alive`].
pub fn open(
    opening: impl Future<Output = Result<ReplyStream, Error>> + Send + 'static,
) -> ReplyStream {
    Box::pin(Opening::Pending { opening: Box::pin(opening), is_queued: false })
}

enum Opening {
    Pending { opening: BoxFuture<'static, Result<ReplyStream, Error>>, is_queued: bool },
    Open(ReplyStream),
}

impl Stream for Opening {
    type Item = Result<ModelEvent, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let (opening, is_queued) = match &mut *self {
            Self::Open(reply) => return reply.as_mut().poll_next(cx),
            Self::Pending { opening, is_queued } => (opening, is_queued),
        };
        let (poll, is_waiting) = IS_WAITING.sync_scope(Cell::new(false), || {
            (opening.as_mut().poll(cx), IS_WAITING.with(Cell::get))
        });
        let was_queued = std::mem::replace(is_queued, is_waiting);
        match poll {
            Poll::Pending if is_waiting == was_queued => Poll::Pending,
            Poll::Pending if is_waiting => Poll::Ready(Some(Ok(ModelEvent::Queued))),
            Poll::Pending => Poll::Ready(Some(Ok(ModelEvent::Alive))),
            Poll::Ready(Ok(reply)) => {
                *self = Self::Open(reply);
                if was_queued {
                    Poll::Ready(Some(Ok(ModelEvent::Alive)))
                } else {
                    self.poll_next(cx)
                }
            }
            Poll::Ready(Err(error)) => {
                *self = Self::Open(Box::pin(stream::empty()));
                Poll::Ready(Some(Err(error)))
            }
        }
    }
}
