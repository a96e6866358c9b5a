//! The nested runs and background tasks of one run, which may end after their calls have.

use std::{sync::Mutex, time::Duration};

use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use crate::{event::Timeline, util::lock};

#[derive(Debug, Default)]
pub(crate) struct Offshoots {
    runs: TaskTracker,
    /// By the attempt and id of the call.
    ended: Mutex<Vec<(u32, String, Offshoot)>>,
}

/// One that has ended.
#[derive(Debug)]
pub(crate) enum Offshoot {
    Run(Timeline),
    Task { ended: Duration },
}

impl Offshoots {
    /// Counts a nested run as under way until the token is dropped.
    pub(crate) fn begin_run(&self) -> TaskTrackerToken {
        self.runs.token()
    }

    pub(crate) async fn runs_ended(&self) {
        self.runs.close();
        self.runs.wait().await;
    }

    pub(crate) fn record(&self, attempt: u32, call: &str, offshoot: Offshoot) {
        lock(&self.ended).push((attempt, call.to_owned(), offshoot));
    }

    /// Adds those that have ended to the timings of their calls.
    pub(crate) fn fill_in(&self, timeline: &mut Timeline) {
        for (attempt, id, offshoot) in lock(&self.ended).drain(..) {
            let call =
                timeline.calls.iter_mut().find(|call| call.attempt == attempt && call.id == id);
            match (call, offshoot) {
                (Some(call), Offshoot::Run(nested)) => call.nested.push(nested),
                (Some(call), Offshoot::Task { ended }) => call.task_ended = Some(ended),
                (None, _) => {}
            }
        }
    }
}
