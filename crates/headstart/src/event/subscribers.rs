//! The readers of a session's events, and what a late one needs to catch up.

use std::sync::{Arc, Mutex, Weak};

use super::{
    Event, EventKind, RunId,
    queue::{Backlog, EventQueue},
};
use crate::util::lock;

/// The subscribers of a session.
///
/// An event is logged and its recipients are chosen under one lock, and a reader joins under the
/// same. So a reader gets each event either from the log or as a recipient, and never from both.
#[derive(Debug, Default)]
pub(crate) struct Subscribers(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    readers: Vec<(Weak<EventQueue>, Interest)>,
    log: Option<Box<Log>>,
}

/// The events so far of the live run that is under way.
#[derive(Debug)]
struct Log {
    /// The run's `RunStarted`.
    start: Event,
    events: Backlog,
}

#[derive(Clone, Copy, Debug)]
enum Interest {
    AllRuns,
    Run(RunId),
}

impl Interest {
    fn covers(self, run: RunId) -> bool {
        match self {
            Self::AllRuns => true,
            Self::Run(watched) => watched == run,
        }
    }
}

impl State {
    fn add(&mut self, interest: Interest, backlog: Backlog) -> Arc<EventQueue> {
        let queue = Arc::new(EventQueue::starting_with(backlog));
        self.readers.retain(|(queue, _)| queue.strong_count() > 0);
        self.readers.push((Arc::downgrade(&queue), interest));
        queue
    }
}

impl Subscribers {
    pub(crate) fn join(&self) -> Arc<EventQueue> {
        lock(&self.0).add(Interest::AllRuns, Backlog::default())
    }

    /// Joins from the start of the live run that is under way, if there is one.
    pub(crate) fn join_live(&self) -> Arc<EventQueue> {
        let mut state = lock(&self.0);
        let backlog = state.log.as_deref().map(|log| log.events.clone());
        state.add(Interest::AllRuns, backlog.unwrap_or_default())
    }

    /// Joins the live run that is under way, from its start to its end.
    pub(crate) fn join_run(&self) -> Option<Arc<EventQueue>> {
        let mut state = lock(&self.0);
        let log = state.log.as_deref()?;
        let (run, backlog) = (log.start.run, log.events.clone());
        Some(state.add(Interest::Run(run), backlog))
    }

    pub(crate) fn end_subscriptions(&self) {
        let State { readers, .. } = std::mem::take(&mut *lock(&self.0));
        for queue in readers.iter().filter_map(|(queue, _)| queue.upgrade()) {
            queue.close();
        }
    }

    pub(super) fn any_reads(&self, run: RunId) -> bool {
        let state = lock(&self.0);
        let mut present = state.readers.iter().filter(|(queue, _)| queue.strong_count() > 0);
        present.any(|(_, interest)| interest.covers(run))
    }

    pub(super) fn log_is_half_full(&self) -> bool {
        lock(&self.0).log.as_deref().is_some_and(|log| log.events.is_half_full())
    }

    /// Replaces what the log holds after the run's start with a `Lost` and this newer `baseline`.
    pub(super) fn restart_log(&self, baseline: Event) {
        let mut state = lock(&self.0);
        let Some(log) = state.log.as_deref_mut() else { return };
        let count = std::mem::take(&mut log.events).count().saturating_sub(1);
        log.events.push(log.start.clone());
        log.events.push(Event { kind: EventKind::Lost { count }, ..log.start.clone() });
        log.events.push(baseline);
    }

    /// Gives an event to the readers that want it, and logs it if its run is live.
    pub(super) fn publish(&self, event: &Event, run_is_live: bool) {
        let is_last = matches!(event.kind, EventKind::RunFinished { .. });
        let mut state = lock(&self.0);
        if run_is_live && matches!(event.kind, EventKind::RunStarted { .. }) {
            state.log = Some(Box::new(Log { start: event.clone(), events: Backlog::default() }));
        }
        if let Some(log) = state.log.as_deref_mut()
            && log.start.run == event.run
        {
            if is_last {
                state.log = None;
            } else {
                log.events.push(event.clone());
            }
        }
        let recipients: Vec<(Arc<EventQueue>, Interest)> = state
            .readers
            .iter()
            .filter(|(_, interest)| interest.covers(event.run))
            .filter_map(|(queue, interest)| Some((queue.upgrade()?, *interest)))
            .collect();
        drop(state);
        for (queue, interest) in recipients {
            queue.push(event.clone());
            if is_last && matches!(interest, Interest::Run(_)) {
                queue.close();
            }
        }
    }
}
