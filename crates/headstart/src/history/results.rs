//! Looks up the calls of the latest reply by what became of them.

use super::History;
use crate::message::{CallStatus, ToolCall, ToolResult};

impl History {
    /// In a round that a decision has set going again: the calls before the one with this id whose
    /// result is an error.
    pub(crate) fn failed_before_resuming(&self, id: &str) -> Vec<ToolCall> {
        let Some(round) = self.round.as_ref().filter(|it| it.resumed && it.has_failures) else {
            return Vec::new();
        };
        let has_failed =
            |call: &&ToolCall| round.results.get(&call.id).is_some_and(ToolResult::is_error);
        round.calls().take_while(|call| call.id != id).filter(has_failed).cloned().collect()
    }

    /// The agent that a call of the open round has handed the session to.
    pub(crate) fn hand_off_in_round(&self) -> Option<String> {
        let succeeded = self.round.as_ref()?.results.values().filter(|result| !result.is_error());
        succeeded.filter_map(|result| result.hand_off.clone()).next()
    }

    /// If the messages end in results: the first that is a success of a tool that `is_wanted`.
    pub(crate) fn last_success_of(&self, is_wanted: impl Fn(&str) -> bool) -> Option<&ToolResult> {
        let [.., reply, results] = self.before_said_words() else { return None };
        let mut answered = reply.calls().zip(results.results());
        let found = answered
            .find(|(call, result)| result.status == CallStatus::Finished && is_wanted(&call.name));
        found.map(|(_, result)| result)
    }
}
