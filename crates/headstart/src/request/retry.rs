//! The stage that sends a request again, and how long it waits first.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

use super::{Inner, ModelCall, Tries};
use crate::{
    error::{Error, ErrorKind},
    event::Emitter,
    model::ReplyStream,
    scope::Limits,
    util::{deadline, lock},
};

/// Retries a request that fails before its reply has begun. A later break is for the reply's reader
/// to retry, who alone knows whether a write has started.
pub(super) async fn retry(call: Box<ModelCall>, next: impl Inner) -> Result<ReplyStream, Error> {
    let (Tries::Side(retries) | Tries::Turn(retries)) = &call.tries else {
        return next.run(call).await;
    };
    let run = call.cx.state();
    let readers = call.is_turn().then_some(&*run.emitter);
    loop {
        retries.wait().await;
        match next.clone().run(call.clone()).await {
            Ok(reply) => return Ok(reply),
            Err(error) => retries.back_off(error, &run.agent().limits, readers)?,
        }
    }
}

/// The one budget that retries, continuations, cuts and pauses share. Clones are the same budget.
#[derive(Clone, Debug, Default)]
pub(crate) struct Retries(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    used: u32,
    /// Whether a try has gone to an attempt that may have cost much. Only one does.
    has_repeated_costly: bool,
    /// The end of the latest backoff. It holds even if an urgent notice ends the round meanwhile.
    not_before: Option<Instant>,
}

impl Retries {
    /// Uses one try, if there is one left.
    pub(crate) fn take(&self, limits: &Limits) -> bool {
        let mut state = lock(&self.0);
        state.used += 1;
        state.used <= limits.max_retries
    }

    pub(crate) fn has_tries(&self, limits: &Limits) -> bool {
        lock(&self.0).used < limits.max_retries
    }

    pub(crate) fn reset(&self) {
        *lock(&self.0) = State::default();
    }

    /// Uses one try to ask again after `error`, or else returns it. The next [`wait`](Self::wait) is
    /// as long as the server asks, and no less than the backoff.
    pub(crate) fn back_off(
        &self,
        error: Error,
        limits: &Limits,
        readers: Option<&Emitter>,
    ) -> Result<(), Error> {
        let (asked, used) = (error.retry_after().unwrap_or_default(), lock(&self.0).used);
        if error.is_costly() && std::mem::replace(&mut lock(&self.0).has_repeated_costly, true) {
            return Err(error);
        }
        if !error.is_retryable() || asked > limits.max_retry_delay || !self.take(limits) {
            return Err(error);
        }
        let jitter = fastrand::f64() / 4.0;
        // Sessions that were told the same wait, and failed again, must not come back together.
        let spread = if used == 0 { Duration::ZERO } else { asked.mul_f64(jitter) };
        let backoff = backoff(error.kind(), used).mul_f64(1.0 - jitter);
        let delay = asked.saturating_add(spread).max(backoff).min(limits.max_retry_delay);
        tracing::debug!(kind = ?error.kind(), ?delay, "retrying");
        lock(&self.0).not_before = Some(deadline(Instant::now(), delay));
        if let Some(readers) = readers {
            readers.retrying(error.to_string(), delay);
        }
        Ok(())
    }

    /// Waits for the end of the latest backoff.
    pub(crate) async fn wait(&self) {
        let not_before = lock(&self.0).not_before;
        if let Some(end) = not_before.filter(|end| *end > Instant::now()) {
            sleep_until(end).await;
        }
    }
}

/// Doubles from 0.5 s to 8 s. Most rate limits count by the minute, so for those it grows fourfold up
/// to 60 s, and five tries outlast one.
fn backoff(kind: ErrorKind, used: u32) -> Duration {
    let step = used.min(4);
    match kind {
        ErrorKind::RateLimited => Duration::from_millis((500 << (2 * step)).min(60_000)),
        _ => Duration::from_millis(500 << step),
    }
}
