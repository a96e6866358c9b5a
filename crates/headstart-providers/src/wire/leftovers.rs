//! Keeps a reply's connection for the next request.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use headstart_model::internal::lock;
use http::{Response, Version};
use tokio::{
    task::JoinHandle,
    time::{Instant, timeout, timeout_at},
};

use crate::transport::ResponseBody;

/// How much may follow a reply's end, and for how long, before the connection is given up.
const DRAIN_BYTES: usize = 64 << 10;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// How long after a reply's end its connection is worth waiting for.
const REUSE_TIMEOUT: Duration = Duration::from_millis(10);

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
    was_late: Arc<AtomicBool>,
}

impl Leftovers {
    /// Reads the rest of a body in the background.
    pub(super) fn drain(&self, response: Response<ResponseBody>) {
        let is_http1 = response.version() < Version::HTTP_2;
        let mut body = response.into_body();
        let was_late = self.was_late.clone();
        let limit = Instant::now() + REUSE_TIMEOUT;
        let task = tokio::spawn(async move {
            let read = async {
                let mut bytes = 0;
                while bytes <= DRAIN_BYTES
                    && let Ok(Some(chunk)) = body.chunk().await
                {
                    bytes += chunk.len();
                }
            };
            timeout(DRAIN_TIMEOUT, read).await.ok();
            was_late.store(Instant::now() > limit, Relaxed);
            // The client returns the connection to its pool from a task of its own.
            tokio::task::yield_now().await;
        });
        if is_http1 {
            *lock(&self.latest) = Some((task, limit));
        }
    }

    /// Waits briefly for the latest connection to come free.
    pub(super) async fn wait_for_connection(&self) {
        let Some((task, limit)) = lock(&self.latest).take() else { return };
        if !self.was_late.load(Relaxed) && timeout_at(limit, task).await.is_err() {
            self.was_late.store(true, Relaxed);
        }
    }
}
