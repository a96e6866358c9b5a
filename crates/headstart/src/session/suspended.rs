//! Hands what protects a run on to the run that goes on with its work.
//!
//! The options that are plain data are in the journal. The model, the context and the budgets are kept
//! only for a run that leaves calls pending, and only in memory, so the journal says that the run had
//! them. Without them, its work does not go on.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tokio::time::Instant;

use super::settings::RunSettings;
use crate::{
    context::{Options, SessionState},
    engine::Opening,
    error::{Error, ErrorKind},
    history::{Needs, StoredOptions},
    model::Model,
    policy::Verdict,
    scope::{Budget, TypeMap},
    util::lock,
};

/// What a run has that cannot be stored.
#[derive(Clone)]
pub(super) struct Unstored {
    model: Option<Arc<dyn Model>>,
    /// The context of the run and of its session.
    values: TypeMap,
    budgets: Vec<Budget>,
    session_has_budget: bool,
}

impl Unstored {
    pub(super) fn of(session: &SessionState, settings: &RunSettings, options: &Options) -> Self {
        let of_session = lock(&session.settings).clone();
        let mut values = of_session.values;
        values.extend(&settings.values);
        Self {
            model: options.model.clone(),
            values,
            budgets: settings.budgets.clone(),
            session_has_budget: of_session.budget.is_some(),
        }
    }

    pub(super) fn needs(&self) -> Needs {
        let mut context: Vec<String> = self.values.type_names().map(without_modules).collect();
        context.sort();
        Needs {
            context,
            budget: self.session_has_budget || !self.budgets.is_empty(),
            model: self.model.is_some(),
        }
    }
}

/// A run that has left calls pending, while its session is in memory.
#[derive(Clone)]
pub(super) struct SuspendedRun {
    unstored: Unstored,
    since: Instant,
}

/// The runs that made the postponed calls, by call id. It is in the session's slots.
#[derive(Default)]
struct PostponingRuns(Mutex<HashMap<String, SuspendedRun>>);

/// The run whose work another goes on with.
pub(super) struct Predecessor {
    options: StoredOptions,
    in_memory: Option<SuspendedRun>,
}

pub(super) fn postponed_ids(session: &SessionState) -> Vec<String> {
    session.journal.read(|history| history.postponed.iter().map(|call| call.id.clone()).collect())
}

/// Keeps what a run has for the calls that it postponed: those whose ids were not there `before` it.
pub(super) fn keep_for_postponed(session: &SessionState, unstored: &Unstored, before: &[String]) {
    for id in postponed_ids(session).into_iter().filter(|id| !before.contains(id)) {
        let run = SuspendedRun { unstored: unstored.clone(), since: Instant::now() };
        lock(&session.slots.get::<PostponingRuns>().0).insert(id, run);
    }
}

/// Keeps what a run has that has just been suspended.
pub(super) fn keep(session: &SessionState, unstored: Unstored) {
    let suspended = SuspendedRun { unstored, since: Instant::now() };
    // It holds the application's values, so the old one is dropped after the lock.
    let _old = lock(&session.queue).suspended.replace(suspended);
}

/// Lets go of the runs whose calls do not wait any more.
pub(super) fn drop_if_unused(session: &SessionState) {
    if let Some(runs) = session.slots.find::<PostponingRuns>() {
        let ids = postponed_ids(session);
        let _old: Vec<_> = lock(&runs.0).extract_if(|id, _| !ids.contains(id)).collect();
    }
    if session.journal.read(|history| history.waiting().is_empty()) {
        let _old = lock(&session.queue).suspended.take();
    }
}

/// The run whose work goes on, if any, in a run that the application has asked for.
pub(super) fn predecessor(session: &SessionState, opening: &Opening) -> Option<Predecessor> {
    if let Opening::Resolve(id, verdict) = opening {
        // It starts no call and asks no model.
        if matches!(verdict, Verdict::DenyAndStop(_)) {
            return None;
        }
        if let Some(call) = session.journal.read(|history| history.postponed_call(id).cloned()) {
            let runs = session.slots.find::<PostponingRuns>();
            let in_memory = runs.and_then(|runs| lock(&runs.0).get(id).cloned());
            return Some(Predecessor { options: call.options, in_memory });
        }
    }
    let goes_on = session.journal.read(|history| match opening {
        Opening::Resolve(..) | Opening::Supply(..) => !history.waiting().is_empty(),
        Opening::Resume => history.waiting().is_empty() && history.is_unfinished(),
        _ => false,
    });
    goes_on.then(|| {
        let options = session.journal.read(|history| history.options.clone());
        Predecessor { options, in_memory: lock(&session.queue).suspended.clone() }
    })
}

/// Gives a run the options of its predecessor. Its own can narrow the tools, add budgets, and add
/// context of other types.
pub(super) fn restore(earlier: &Predecessor, settings: &mut RunSettings, options: &mut Options) {
    let stored = earlier.options.clone();
    match (&mut options.tools, stored.tools) {
        (Some(own), Some(offered)) => own.retain(|tool| offered.contains(tool)),
        (Some(_), None) => {}
        (None, offered) => (options.tools, options.tools_are_checked) = (offered, true),
    }
    options.single_call |= stored.single_call;
    options.max_tokens = options.max_tokens.or(stored.max_tokens);

    let Some(SuspendedRun { unstored, since }) = earlier.in_memory.clone() else {
        return;
    };
    options.model = options.model.take().or(unstored.model);
    settings.values.extend(&unstored.values);
    settings.budgets.retain(|own| !unstored.budgets.iter().any(|kept| kept.shares_account(own)));
    // An approval that took an hour must not find the run's time used up.
    let waited = since.elapsed();
    settings.budgets.extend(unstored.budgets.iter().map(|budget| budget.extended(waited)));
}

/// Fails if the predecessor had anything that a run with `has` lacks.
pub(super) fn check(earlier: &Predecessor, has: &Needs) -> Result<(), Error> {
    let needs = earlier.options.needs.clone();
    let mut lacking = needs.context;
    for name in &has.context {
        if let Some(position) = lacking.iter().position(|needed| needed == name) {
            lacking.remove(position);
        }
    }
    let lacking = lacking.iter().map(|name| format!("a context of the type `{name}`"));
    let mut lacking: Vec<String> = lacking.collect();
    lacking.extend((needs.budget && !has.budget).then(|| "a budget".to_owned()));
    lacking.extend((needs.model && !has.model).then(|| "a model of its own".to_owned()));
    if lacking.is_empty() {
        return Ok(());
    }
    let message = format!(
        "the run that this one goes on from had {}, which cannot be stored: set the same on this run",
        lacking.join(" and ")
    );
    Err(Error::new(ErrorKind::Config, message))
}

/// A type's name as it stays when the type moves to another module: `Arc<Tenant>`.
fn without_modules(name: &str) -> String {
    let paths = name.split_inclusive(|letter: char| "<>()[],;& ".contains(letter));
    paths.filter_map(|path| path.rsplit("::").next()).collect()
}
