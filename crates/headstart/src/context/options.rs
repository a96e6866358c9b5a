//! What the application asks of one run.

use std::sync::Arc;

use crate::{
    history::{Needs, StoredOptions},
    json::Json,
    model::{Model, ToolChoice},
};

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) model: Option<Arc<dyn Model>>,
    pub(crate) tools: Option<Vec<String>>,
    /// Whether an earlier run has found those tools, so that one withdrawn since is no mistake.
    pub(crate) tools_are_checked: bool,
    pub(crate) tool_choice: ToolChoice,
    pub(crate) single_call: bool,
    pub(crate) max_tokens: Option<u32>,
    pub(crate) answer: Option<AnswerFormat>,
    /// No later run will come for this run's background work, so it waits for that itself.
    pub(crate) self_contained: bool,
    /// The session ends with this run, so the run must leave no notice unanswered.
    pub(crate) last: bool,
    /// The run answers an independent notice, and is not sent back to work by the stop hooks.
    pub(crate) aside: bool,
    /// The run may take the guesses that were made before it, under another context.
    pub(crate) same_caller: bool,
    /// The rounds of the runs that this one goes on from, which count towards its limit.
    pub(crate) earlier_rounds: u32,
    /// What a run that goes on with this one's work must have too.
    pub(crate) needs: Needs,
}

impl Options {
    /// What the journal keeps of the options.
    pub(crate) fn stored(&self) -> StoredOptions {
        StoredOptions {
            tools: self.tools.clone(),
            single_call: self.single_call,
            max_tokens: self.max_tokens,
            needs: self.needs.clone(),
        }
    }

    /// The options that are not about one prompt's answer, for a run that follows from this one.
    pub(crate) fn lasting(&self) -> Self {
        Self {
            model: self.model.clone(),
            tools: self.tools.clone(),
            tools_are_checked: true,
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
