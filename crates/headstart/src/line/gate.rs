//! The point of no return for the calls of one attempt.

use std::sync::Mutex;

use tokio_util::sync::CancellationToken;

use crate::util::lock;

/// Passing the gate is what "started" means. Once it is closed nothing passes, and whoever closed
/// it knows for certain whether a write did.
#[derive(Debug)]
pub(crate) struct Gate {
    state: Mutex<State>,
    closed: CancellationToken,
    /// A latch, set when the message has ended cleanly.
    released: CancellationToken,
}

#[derive(Debug, Default)]
struct State {
    wrote: bool,
    stop_reason: Option<String>,
}

impl Gate {
    /// A gate that also closes when `cancelled` is.
    pub(crate) fn new(cancelled: &CancellationToken) -> Self {
        let (closed, released) = (cancelled.child_token(), CancellationToken::new());
        Self { state: Mutex::default(), closed, released }
    }

    pub(crate) fn admit(&self, is_write: bool) -> bool {
        let mut state = lock(&self.state);
        let open = !self.closed.is_cancelled();
        state.wrote |= open && is_write;
        open
    }

    /// Closes the gate, and says whether a write has passed.
    pub(crate) fn close(&self) -> bool {
        let state = lock(&self.state);
        self.closed.cancel();
        state.wrote
    }

    /// Closes the gate because a call was denied with an order to stop.
    pub(crate) fn stop(&self, reason: &str) {
        lock(&self.state).stop_reason.get_or_insert_with(|| reason.to_owned());
        self.close();
    }

    pub(crate) fn stop_reason(&self) -> Option<String> {
        lock(&self.state).stop_reason.clone()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    pub(crate) async fn closed(&self) {
        self.closed.cancelled().await;
    }

    /// Lets the held calls go.
    pub(crate) fn release(&self) {
        self.released.cancel();
    }

    pub(crate) fn is_released(&self) -> bool {
        self.released.is_cancelled()
    }

    pub(crate) async fn released(&self) {
        self.released.cancelled().await;
    }
}
