//! What a run hands on to the work that follows from it and that nobody has asked for.

use super::settings::RunSettings;
use crate::{
    engine::Options,
    scope::{Budget, Nesting, TypeMap},
};

/// The settings of a run, kept for its forks and for the runs that its background results wake.
/// Without them those would escape its limits: tasks could beget runs, and runs tasks, without end.
pub(super) struct InheritedSettings {
    values: TypeMap,
    budgets: Vec<Budget>,
    nesting: Nesting,
    options: Options,
}

impl InheritedSettings {
    pub(super) fn of(settings: &RunSettings, options: &Options, nesting: Nesting) -> Self {
        Self {
            values: settings.values.clone(),
            budgets: settings.budgets.clone(),
            nesting,
            options: options.lasting(),
        }
    }

    /// Counts the rounds of a run that has ended.
    pub(super) fn after(mut self, rounds: u32) -> Self {
        self.options.earlier_rounds = self.options.earlier_rounds.saturating_add(rounds);
        self
    }

    /// The settings and options of a run that goes on from this one.
    pub(super) fn next(&self) -> (RunSettings, Options) {
        let settings = RunSettings {
            values: self.values.clone(),
            budgets: self.budgets.clone(),
            nesting: Some(self.nesting.clone()),
            ..RunSettings::default()
        };
        (settings, self.options.lasting())
    }
}
