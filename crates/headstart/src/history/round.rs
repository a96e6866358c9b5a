//! The round in progress: a reply, or its draft, and what has become of its calls.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Deferred;
use crate::{
    event::RunId,
    message::{Block, ToolCall, ToolResult},
};

#[derive(Clone, Debug, Default)]
pub(crate) struct OpenRound {
    pub(super) draft: BTreeMap<usize, Block>,
    /// The index in the draft of each call's id.
    pub(super) drafted_calls: HashMap<String, usize>,
    pub(super) reply: Option<Vec<Block>>,
    /// The run that the reply is part of.
    pub(super) run: Option<RunId>,
    /// The writes and background calls that have started, or have been handed out to run elsewhere.
    pub(super) started: HashSet<String>,
    /// Those that have started here, and have no result yet.
    pub(super) running: HashSet<String>,
    /// Whether a decision has set the round going since it was last suspended.
    pub(super) resumed: bool,
    pub(crate) results: HashMap<String, ToolResult>,
    /// Whether any of the results is an error.
    pub(super) has_failures: bool,
    pub(crate) deferred: Vec<Deferred>,
    pub(super) paused: bool,
}

impl OpenRound {
    /// The calls of the reply, or of its draft.
    pub(super) fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.reply.iter().flatten().chain(self.draft.values()).filter_map(Block::as_call)
    }

    pub(super) fn answer(&mut self, result: ToolResult) {
        self.running.remove(&result.id);
        self.has_failures |= result.is_error();
        self.results.insert(result.id.clone(), result);
    }

    /// The reply's calls that have no result yet.
    pub(crate) fn unanswered(&self) -> impl Iterator<Item = &ToolCall> {
        let calls = self.reply.iter().flatten().filter_map(Block::as_call);
        calls.filter(|call| !self.results.contains_key(&call.id))
    }
}
