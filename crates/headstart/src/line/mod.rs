//! Who may run when. The line knows no model, no tool and no HTTP.
//!
//! Each call holds a [`Place`], and waits for the earlier places that conflict with it. It never
//! waits for a later one, so the line cannot deadlock.

mod gate;
mod index;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

pub(crate) use self::gate::Gate;
use self::index::{Index, Marks};
use crate::{
    effects::Effects,
    util::{deadline, lock},
};

/// The calls of one session that have not really ended, in the order that the model opened them.
#[derive(Debug, Default)]
pub(crate) struct Line(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    issued: u64,
    index: Index,
    entries: BTreeMap<u64, Entry>,
}

#[derive(Debug)]
struct Entry {
    call: Arc<str>,
    marks: Marks,
    standing: Standing,
    /// Tells the waiters that the entry has changed or gone. Made by the first of them.
    changed: Option<Arc<Notify>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Standing {
    /// It covers everything, because nobody knows yet what the call touches.
    Unclassified,
    Classified,
    /// The call has its answer, but its work goes on. Others wait for it only so long.
    Lingering {
        since: Instant,
        patience: Duration,
    },
    /// The call is deferred, and so is whatever conflicts with it.
    Parked,
}

/// Why a call's turn did not come.
#[derive(Debug)]
pub(crate) enum Blocked {
    /// The work of the call with this id has gone on for too long.
    By(Arc<str>),
    /// A conflicting call is deferred.
    Parked,
}

impl Line {
    /// Takes the next place, which covers everything until it is narrowed.
    pub(crate) fn reserve(self: &Arc<Self>, call: Arc<str>) -> Place {
        let mut state = lock(&self.0);
        state.issued += 1;
        let number = state.issued;
        let marks = state.index.insert(number, Effects::all());
        let entry = Entry { call, marks, standing: Standing::Unclassified, changed: None };
        state.entries.insert(number, entry);
        Place { line: self.clone(), number }
    }
}

/// A place in line, given up when it is dropped.
#[derive(Debug)]
pub(crate) struct Place {
    line: Arc<Line>,
    number: u64,
}

impl Place {
    /// Covers only `effects` from now on.
    pub(crate) fn narrow(&self, effects: &Effects) {
        self.change(|entry, index| {
            index.remove(self.number, &entry.marks);
            entry.marks = index.insert(self.number, effects);
            entry.standing = Standing::Classified;
        });
    }

    /// Lets each waiter give up once it has waited `patience` for this place.
    pub(crate) fn linger(&self, patience: Duration) {
        let since = Instant::now();
        self.change(|entry, _| entry.standing = Standing::Lingering { since, patience });
    }

    /// Sends every waiter away, now and later.
    pub(crate) fn park(&self) {
        self.change(|entry, _| entry.standing = Standing::Parked);
    }

    /// Waits until no earlier place conflicts with `effects`, and tells `waits_for` the calls that
    /// stand in the way.
    pub(crate) async fn turn(
        &self,
        effects: &Effects,
        waits_for: impl FnMut(&str),
    ) -> Result<(), Blocked> {
        self.wait(effects, false, waits_for).await
    }

    /// Covers everything, and waits until each earlier call that claims anything has its answer.
    pub(crate) async fn barrier(&self, waits_for: impl FnMut(&str)) -> Result<(), Blocked> {
        self.narrow(Effects::all());
        self.wait(Effects::all(), true, waits_for).await
    }

    async fn wait(
        &self,
        effects: &Effects,
        passes_lingering: bool,
        mut waits_for: impl FnMut(&str),
    ) -> Result<(), Blocked> {
        let mut began = None;
        loop {
            let (call, standing, changed) = {
                let State { index, entries, .. } = &mut *lock(&self.line.0);
                let before = |&number: &u64| index.latest_conflict(number, effects);
                let lingers = |entry: &Entry| matches!(entry.standing, Standing::Lingering { .. });
                let mut blocker = before(&self.number);
                while passes_lingering
                    && blocker.and_then(|at| entries.get(&at)).is_some_and(lingers)
                {
                    blocker = blocker.as_ref().and_then(before);
                }
                let Some(entry) = blocker.and_then(|number| entries.get_mut(&number)) else {
                    return Ok(());
                };
                let changed = entry.changed.get_or_insert_default().clone().notified_owned();
                (entry.call.clone(), entry.standing, changed)
            };
            let began = *began.get_or_insert_with(Instant::now);
            if standing != Standing::Unclassified {
                waits_for(&call);
            }
            match standing {
                Standing::Unclassified | Standing::Classified => changed.await,
                Standing::Lingering { since, patience } => {
                    let give_up = deadline(since.max(began), patience);
                    timeout_at(give_up, changed).await.map_err(|_| Blocked::By(call))?;
                }
                Standing::Parked => return Err(Blocked::Parked),
            }
        }
    }

    fn change(&self, change: impl FnOnce(&mut Entry, &mut Index)) {
        let State { index, entries, .. } = &mut *lock(&self.line.0);
        if let Some(entry) = entries.get_mut(&self.number) {
            change(entry, index);
            entry.changed.iter().for_each(|waiters| waiters.notify_waiters());
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut state = lock(&self.line.0);
        if let Some(entry) = state.entries.remove(&self.number) {
            state.index.remove(self.number, &entry.marks);
            drop(state);
            entry.changed.iter().for_each(|waiters| waiters.notify_waiters());
        }
    }
}
