//! What a run is given: its agent's settings, and its own.

use std::sync::Arc;

use crate::{
    dispatch::{Dispatch, Stacks},
    history::Compaction,
    json::Json,
    model::{Model, ToolChoice},
    policy::Policy,
    scope::Limits,
    tool::Toolbox,
};

/// What all of an agent's runs have in common.
pub(crate) struct Setup {
    pub(crate) name: String,
    pub(crate) model: Arc<dyn Model>,
    pub(crate) system: Option<Arc<str>>,
    pub(crate) tools: Toolbox,
    pub(crate) policy: Arc<Policy>,
    pub(crate) stacks: Stacks,
    pub(crate) dispatch: Dispatch,
    pub(crate) compaction: Option<Compaction>,
    pub(crate) limits: Arc<Limits>,
    pub(crate) trace_content: bool,
}

/// One run's own settings.
#[derive(Default)]
pub(crate) struct Options {
    pub(crate) model: Option<Arc<dyn Model>>,
    pub(crate) tools: Option<Vec<String>>,
    pub(crate) tool_choice: ToolChoice,
    pub(crate) single_call: bool,
    pub(crate) max_tokens: Option<u32>,
    pub(crate) answer: Option<AnswerFormat>,
    /// No later run will come for its background work, so it waits for that itself.
    pub(crate) self_contained: bool,
    /// Its session ends with it, so it must leave no notice unanswered.
    pub(crate) last: bool,
    /// It answers an independent notice, and is not sent back to work by the stop hooks.
    pub(crate) aside: bool,
    /// The rounds of the runs that it goes on from, which count towards its limit.
    pub(crate) earlier_rounds: u32,
}

impl Options {
    /// Those that are not about one prompt's answer.
    pub(crate) fn lasting(&self) -> Self {
        Self {
            model: self.model.clone(),
            tools: self.tools.clone(),
            single_call: self.single_call,
            max_tokens: self.max_tokens,
            earlier_rounds: self.earlier_rounds,
            ..Self::default()
        }
    }
}

/// The form that the final answer must have.
pub(crate) struct AnswerFormat {
    pub(crate) schema: Json,
    /// Says what is wrong with an answer.
    pub(crate) check: Box<Check>,
}

type Check = dyn Fn(&str) -> Result<(), String> + Send + Sync;
