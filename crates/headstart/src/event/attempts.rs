//! Reports a run's attempts, both to its readers and in its timeline.

use std::{
    sync::{MutexGuard, atomic::Ordering},
    time::Duration,
};

use super::{Emitter, EventKind, RequestTiming, Timeline};
use crate::{Dispatch, util::lock};

impl Emitter {
    /// The run's timeline so far. It is only ever added to: nothing is decided from it.
    pub(crate) fn timeline(&self) -> MutexGuard<'_, Timeline> {
        lock(&self.timeline)
    }

    pub(crate) fn begin_timeline(&self, dispatch: Dispatch) {
        *self.timeline() = Timeline { started: self.now(), dispatch, ..Timeline::default() };
    }

    /// Begins the next attempt, unless one is open.
    pub(crate) fn begin_attempt(&self, model: &str) {
        if self.attempt_is_open.swap(true, Ordering::Relaxed) {
            return;
        }
        let (attempt, sent) = (self.next_attempt(), self.now());
        let timing = RequestTiming { attempt, sent, first_content: None, ended: sent, void: false };
        self.timeline().requests.push(timing);
        self.emit(|| EventKind::AttemptStarted { model: model.to_owned() });
    }

    pub(crate) fn first_content(&self) {
        self.with_request(|request| request.first_content = Some(self.now()));
    }

    pub(crate) fn first_word(&self) {
        self.timeline().first_word.get_or_insert(self.now());
    }

    /// Notes that the reply has ended or broken. Returns whether an attempt was open.
    pub(crate) fn end_attempt(&self) -> bool {
        let was_open = self.attempt_is_open.swap(false, Ordering::Relaxed);
        if was_open {
            self.with_request(|request| request.ended = self.now());
        }
        was_open
    }

    /// Says that nothing of the latest attempt enters the history.
    pub(crate) fn void_attempt(&self, reason: String) {
        self.with_request(|request| request.void = true);
        self.emit(|| EventKind::AttemptVoid { reason });
    }

    /// Ends and voids the open attempt, if there is one. Its reply has not begun.
    pub(crate) fn fail_attempt(&self, reason: String) {
        if self.end_attempt() {
            self.void_attempt(reason);
        }
    }

    pub(crate) fn retrying(&self, reason: String, delay: Duration) {
        let now = self.now();
        self.timeline().backoffs.push(now..now.saturating_add(delay));
        self.emit(|| EventKind::Retrying { reason, delay });
    }

    /// Takes the timeline of a run that ends now.
    pub(crate) fn end_timeline(&self) -> Timeline {
        let mut timeline = std::mem::take(&mut *self.timeline());
        timeline.ended = self.now();
        if let Some(backoff) = timeline.backoffs.last_mut() {
            backoff.end = backoff.end.min(timeline.ended);
        }
        timeline
    }

    fn with_request(&self, change: impl FnOnce(&mut RequestTiming)) {
        if let Some(request) = self.timeline().requests.last_mut() {
            change(request);
        }
    }
}
