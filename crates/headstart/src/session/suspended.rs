//! Hands what protects a run on to the run that goes on with its work.
//!
//! The options that are plain data are in the journal. The model, the context and the budgets are kept
//! only for a suspended run, and only in memory, so the journal says that the run had them. Without
//! them, its work does not go on.

use std::sync::Arc;

use tokio::time::Instant;

use super::settings::RunSettings;
use crate::{
    context::{Options, SessionState},
    engine::Opening,
    error::{Error, ErrorKind},
    history::Needs,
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

/// A suspended run, while its session is in memory.
#[derive(Clone)]
pub(super) struct SuspendedRun {
    unstored: Unstored,
    since: Instant,
}

/// Keeps what a run has that has just been suspended.
pub(super) fn keep(session: &SessionState, unstored: Unstored) {
    let suspended = SuspendedRun { unstored, since: Instant::now() };
    // It holds the application's values, so the old one is dropped after the lock.
    let _old = lock(&session.queue).suspended.replace(suspended);
}

/// Lets go of a suspended run, once nothing waits any more.
pub(super) fn drop_if_unused(session: &SessionState) {
    if session.journal.read(|history| history.waiting().is_empty()) {
        let _old = lock(&session.queue).suspended.take();
    }
}

/// Whether a run that the application has asked for goes on with the work of the one before it.
pub(super) fn goes_on(session: &SessionState, opening: &Opening) -> bool {
    session.journal.read(|history| match opening {
        // It starts no call and asks no model.
        Opening::Resolve(_, Verdict::DenyAndStop(_)) => false,
        Opening::Resolve(..) | Opening::Supply(..) => !history.waiting().is_empty(),
        Opening::Resume => history.waiting().is_empty() && history.is_unfinished(),
        _ => false,
    })
}

/// Gives a run the options of the one before it. Its own can narrow the tools, add budgets, and add
/// context of other types.
pub(super) fn restore(session: &SessionState, settings: &mut RunSettings, options: &mut Options) {
    let stored = session.journal.read(|history| history.options.clone());
    match (&mut options.tools, stored.tools) {
        (Some(own), Some(offered)) => own.retain(|tool| offered.contains(tool)),
        (Some(_), None) => {}
        (None, offered) => (options.tools, options.tools_are_checked) = (offered, true),
    }
    options.single_call |= stored.single_call;
    options.max_tokens = options.max_tokens.or(stored.max_tokens);

    let Some(SuspendedRun { unstored, since }) = lock(&session.queue).suspended.clone() else {
        return;
    };
    options.model = options.model.take().or(unstored.model);
    settings.values.extend(&unstored.values);
    settings.budgets.retain(|own| !unstored.budgets.iter().any(|kept| kept.shares_account(own)));
    // An approval that took an hour must not find the run's time used up.
    let waited = since.elapsed();
    settings.budgets.extend(unstored.budgets.iter().map(|budget| budget.extended(waited)));
}

/// Fails if the run before had anything that a run with `has` lacks.
pub(super) fn check(session: &SessionState, has: &Needs) -> Result<(), Error> {
    let needs = session.journal.read(|history| history.options.needs.clone());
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
