//! Sends a run's events to everyone who listens.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::{Event, EventKind, EventQueue, RunId, Timeline, subscribers::Subscribers};

/// A hook that sees every event.
pub(crate) type Observer = Arc<dyn Fn(&Event) + Send + Sync>;

/// Emits a run's events, stamped with the time since the outermost run began.
pub(crate) struct Emitter {
    pub(crate) session: Arc<str>,
    pub(crate) run: RunId,
    pub(crate) attempt: AtomicU32,
    /// Whether the latest attempt has begun, and its reply has not ended.
    pub(crate) attempt_is_open: AtomicBool,
    pub(crate) timeline: Mutex<Timeline>,
    /// The start of the outermost run, so that a whole tree shares one clock.
    pub(crate) epoch: Instant,
    /// The reader of the run itself.
    pub(crate) watcher: Weak<EventQueue>,
    /// Whether the run is logged for readers that join later.
    pub(crate) is_live: bool,
    pub(crate) subscribers: Arc<Subscribers>,
    pub(crate) observers: Vec<Observer>,
    /// The run that this one is nested in, with the attempt and id of the call.
    pub(crate) parent: Option<(Arc<Emitter>, u32, String)>,
}

impl Emitter {
    pub(crate) fn now(&self) -> Duration {
        self.epoch.elapsed()
    }

    pub(crate) fn attempt(&self) -> u32 {
        self.attempt.load(Ordering::Relaxed)
    }

    pub(crate) fn next_attempt(&self) -> u32 {
        self.attempt.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub(crate) fn emit(&self, kind: impl FnOnce() -> EventKind) {
        self.emit_in(self.attempt(), kind);
    }

    /// Emits an event of the given attempt.
    pub(crate) fn emit_in(&self, attempt: u32, kind: impl FnOnce() -> EventKind) {
        // An event is not even built if nobody listens.
        if self.has_readers() {
            self.deliver(self.stamp(attempt, kind()));
        }
    }

    /// Makes room in the log of a long live run, so that a reader that joins late still gets all of
    /// the next reply. Call it between rounds, when `baseline` holds all that has happened.
    pub(crate) fn shorten_log(&self, baseline: impl FnOnce() -> EventKind) {
        if self.is_live && self.subscribers.log_is_half_full() {
            self.subscribers.restart_log(self.stamp(self.attempt(), baseline()));
        }
    }

    fn stamp(&self, attempt: u32, kind: EventKind) -> Event {
        Event { kind, session: self.session.clone(), run: self.run, attempt, at: self.now() }
    }

    fn has_readers(&self) -> bool {
        self.is_live
            || self.watcher.strong_count() > 0
            || !self.observers.is_empty()
            || self.subscribers.any_reads(self.run)
            || self.parent.as_ref().is_some_and(|(parent, ..)| parent.has_readers())
    }

    fn deliver(&self, event: Event) {
        for observer in &self.observers {
            if catch_unwind(AssertUnwindSafe(|| observer(&event))).is_err() {
                tracing::error!("an event hook panicked");
            }
        }
        self.subscribers.publish(&event, self.is_live);
        if let Some((parent, attempt, id)) = &self.parent {
            let nested = || EventKind::Nested { id: id.clone(), event: Box::new(event.clone()) };
            parent.emit_in(*attempt, nested);
        }
        if let Some(watcher) = self.watcher.upgrade() {
            watcher.push(event);
        }
    }
}
