//! Drives one request, and keeps its connection for the next.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt, TryFutureExt, stream};
use reqwest::{Response, Version};
use tokio::{
    task::JoinHandle,
    time::{Instant, timeout, timeout_at},
};

use super::{Body, Decoder, Endpoint, decode::Pump, failure};
use crate::{
    error::Error,
    model::{ModelEvent, ReplyStream},
    util::lock,
};

/// How much may follow a reply's end, and for how long, before the connection is given up.
const DRAIN_BYTES: usize = 64 << 10;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// How long after a reply's end its connection is worth waiting for.
const SETTLE_TIMEOUT: Duration = Duration::from_millis(10);

impl Endpoint {
    /// Posts `body` once, when the stream is first polled, and decodes the reply. A body that could
    /// not be encoded is the stream's only item.
    pub(crate) fn stream(&self, body: Result<Body, Error>, decoder: impl Decoder) -> ReplyStream {
        let endpoint = self.clone();
        let opened = async move {
            let response = Some(endpoint.post(body?).await?);
            let reading = Box::new(Reading { endpoint, response, pump: Pump::new(decoder) });
            Ok(stream::unfold(Some(reading), async |reading| reading?.next().await))
        };
        Box::pin(opened.try_flatten_stream().fuse())
    }
}

struct Reading<D> {
    endpoint: Endpoint,
    /// `None` once the body is over.
    response: Option<Response>,
    pump: Pump<D>,
}

impl<D: Decoder> Reading<D> {
    /// The next item, and the state to go on with unless that item is the last.
    async fn next(mut self: Box<Self>) -> Option<(Result<ModelEvent, Error>, Option<Box<Self>>)> {
        loop {
            match self.pump.next() {
                Some(Ok(end @ ModelEvent::End(_))) => {
                    if let Some(response) = self.response.take() {
                        self.endpoint.leftovers().drain(response);
                    }
                    return Some((Ok(end), None));
                }
                Some(Ok(event)) => return Some((Ok(event), Some(self))),
                Some(Err(error)) => return Some((Err(self.endpoint.redact(error)), None)),
                None => {}
            }
            match self.response.as_mut()?.chunk().await {
                Ok(Some(chunk)) => self.pump.feed(chunk),
                Ok(None) => {
                    self.response = None;
                    self.pump.finish();
                }
                Err(error) => {
                    let error = failure::transport("the connection was lost in mid-reply", error);
                    return Some((Err(error), None));
                }
            }
        }
    }
}

/// The bodies that outlast their replies.
///
/// An HTTP/1 connection goes back to the pool only once its body has been read to the end, which
/// comes just after the reply's. If the calls are done by then, the next request is ready sooner
/// than the connection, and a short wait saves it a handshake.
#[derive(Debug, Default)]
pub(super) struct Leftovers {
    /// The latest drain, and when to stop waiting for it.
    latest: Mutex<Option<(JoinHandle<()>, Instant)>>,
    /// Whether the last body ended too late to be worth the wait.
    lingers: Arc<AtomicBool>,
}

impl Leftovers {
    /// Reads the rest of a body in the background.
    pub(super) fn drain(&self, mut response: Response) {
        let is_exclusive = response.version() < Version::HTTP_2;
        let (lingers, limit) = (self.lingers.clone(), Instant::now() + SETTLE_TIMEOUT);
        let task = tokio::spawn(async move {
            let read = async {
                let mut bytes = 0;
                while bytes <= DRAIN_BYTES
                    && let Ok(Some(chunk)) = response.chunk().await
                {
                    bytes += chunk.len();
                }
            };
            timeout(DRAIN_TIMEOUT, read).await.ok();
            lingers.store(Instant::now() > limit, Relaxed);
            // The client returns the connection to its pool from a task of its own.
            tokio::task::yield_now().await;
        });
        if is_exclusive {
            *lock(&self.latest) = Some((task, limit));
        }
    }

    /// Waits briefly for the latest connection to come free.
    pub(super) async fn settle(&self) {
        let Some((task, limit)) = lock(&self.latest).take() else { return };
        if !self.lingers.load(Relaxed) && timeout_at(limit, task).await.is_err() {
            self.lingers.store(true, Relaxed);
        }
    }
}
