//! What a sub-agent tells its parent while it works.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use headstart::{
    Effects, Resource,
    message::Notice,
    session::Session,
    tool::{DynTool, IntoTool, ToolContext, ToolError, tool_fn},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

/// The most findings of one call that reach the parent's model. The parent's inbox is bounded, and
/// other notices need room in it.
const MAX_FORWARDED: usize = 32;
/// Findings are posted under the same source as a background task's result. A run that such a notice
/// wakes inherits the last run's count of sub-agents, so findings cannot get round that limit.
const SOURCE: &str = "background_task";

#[derive(Deserialize, JsonSchema)]
struct Finding {
    /// What you found, so that it can be understood alone.
    #[schemars(length(min = 1, max = 4000))]
    text: String,
}

/// The `report_finding` tool, for an agent that works as a [`SubAgent`](crate::SubAgent).
///
/// Each finding reaches the readers of the parent's events at once, as a line of the call's
/// [progress](headstart::event::EventKind::CallProgress). With
/// [`forward_findings`](crate::SubAgent::forward_findings), the first 32 of a call reach its model
/// too. The tool adds nothing to the agent's effects.
/// A finding has at most 4,000 characters.
pub fn report_finding() -> DynTool {
    let description = "Pass on something important as soon as you find it, and go on working. Your \
                       final answer must still be complete.";
    tool_fn("report_finding", description, |finding: Finding, cx| async move {
        let sink = cx.get::<Arc<FindingSink>>();
        sink.ok_or("Nobody is listening. Put it in your answer.")?.report(finding.text).await
    })
    .fixed_effects(Effects::writes(Resource::local("findings")))
    .runs_in_plan()
    .into_tool()
}

/// How findings reach the parent's model.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Forwarding {
    Never,
    /// Appended to the answer, when the parent waits for the call. A notice would still arrive if
    /// the call were cancelled or interrupted.
    WithAnswer,
    AsNotices,
}

/// Receives a sub-agent's findings for the parent's call. It is kept in the sub-agent's context.
pub(super) struct FindingSink {
    tool: String,
    call: ToolContext,
    forwarding: Forwarding,
    forwarded: Mutex<Vec<String>>,
}

impl FindingSink {
    pub(super) fn new(tool: &str, call: &ToolContext, forwarding: Forwarding) -> Self {
        Self { tool: tool.to_owned(), call: call.clone(), forwarding, forwarded: Mutex::default() }
    }

    /// The findings that go with the answer.
    pub(super) fn take_for_answer(&self) -> Vec<String> {
        match self.forwarding {
            Forwarding::WithAnswer => std::mem::take(&mut self.forwarded()),
            Forwarding::Never | Forwarding::AsNotices => Vec::new(),
        }
    }

    async fn report(&self, text: String) -> Result<&'static str, ToolError> {
        self.call.progress(format!("{text}\n"));
        let refused = |why| format!("It was not passed on: {why}. Put it in your answer.");
        if self.forwarding != Forwarding::Never {
            let mut forwarded = self.forwarded();
            if forwarded.len() == MAX_FORWARDED {
                return Err(refused(format!("the limit is {MAX_FORWARDED} findings")).into());
            }
            forwarded.push(text.clone());
        }
        if self.forwarding == Forwarding::AsNotices {
            let parent = Session::of(&self.call);
            let payload = json!({"id": self.call.call_id(), "tool": self.tool, "finding": text});
            let posted = parent.post(Notice::new(SOURCE, payload).regular()).await;
            posted.map_err(|error| refused(error.to_string()))?;
        }
        Ok("Passed on.")
    }

    fn forwarded(&self) -> MutexGuard<'_, Vec<String>> {
        self.forwarded.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
