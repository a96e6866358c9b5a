//! Notices that a session posts to itself later.

use std::{sync::Arc, time::Duration};

use tokio::{task::AbortHandle, time::sleep};

use crate::{context::Session, error::ErrorKind, message::Notice};

/// The shortest period of a repeating timer.
const MIN_PERIOD: Duration = Duration::from_millis(1);

/// A handle on a timer. Dropping it leaves the timer running.
///
/// A timer is not stored, and does not keep its session in memory: it ends when the session is
/// closed or dropped. A notice that finds the inbox full is skipped, with a warning.
///
/// A period of less than 1 ms counts as 1 ms.
#[derive(Debug)]
pub struct Timer(AbortHandle);

impl Timer {
    /// Stops the timer.
    pub fn cancel(&self) {
        self.0.abort();
    }
}

pub(super) fn start(session: &Session, period: Duration, notice: Notice, repeats: bool) -> Timer {
    let period = if repeats { period.max(MIN_PERIOD) } else { period };
    let (session, closed) = (Arc::downgrade(&session.0), session.0.cancel.wind_down.clone());
    let mut tick = Box::pin(sleep(period));
    let ticking = async move {
        loop {
            tick.as_mut().await;
            tick.set(sleep(period));
            let Some(session) = session.upgrade().map(Session::new) else { return };
            match session.post(notice.clone()).await {
                Err(error) if error.kind() == ErrorKind::Closed => return,
                Err(error) => tracing::warn!(%error, "a timer's notice was skipped"),
                Ok(_) => {}
            }
            if !repeats {
                return;
            }
        }
    };
    Timer(tokio::spawn(closed.run_until_cancelled_owned(ticking)).abort_handle())
}
