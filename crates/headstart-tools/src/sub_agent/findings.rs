//! What a sub-agent tells its parent while it works.

use std::sync::atomic::{AtomicUsize, Ordering};

use headstart::{
    Effects, Resource,
    message::Notice,
    session::Session,
    tool::{DynTool, IntoTool, ToolContext, ToolError, tool_fn},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

/// The most findings of one call that become notices. The parent's inbox is for others too.
const MAX_FORWARDED: usize = 32;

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
pub fn report_finding() -> DynTool {
    let description = "Pass on something important as soon as you find it, and go on working. Your \
                       final answer must still be complete.";
    tool_fn("report_finding", description, |finding: Finding, cx| async move {
        let listener = cx.get::<Listener>();
        listener.ok_or("Nobody is listening. Put it in your answer.")?.hear(finding.text).await
    })
    .fixed_effects(Effects::writes(Resource::local("findings")))
    .into_tool()
}

/// In a sub-agent's context: the call that it works for.
pub(super) struct Listener {
    tool: String,
    call: ToolContext,
    /// How many have been forwarded, if any are to be.
    forwarded: Option<AtomicUsize>,
}

impl Listener {
    pub(super) fn new(tool: &str, call: &ToolContext, forwards: bool) -> Self {
        let forwarded = forwards.then(AtomicUsize::default);
        Self { tool: tool.to_owned(), call: call.clone(), forwarded }
    }

    async fn hear(&self, text: String) -> Result<&'static str, ToolError> {
        self.call.progress(format!("{text}\n"));
        if let Some(forwarded) = &self.forwarded {
            let parent = Session::of(&self.call);
            let refused = |why| format!("It was not passed on: {why}. Put it in your answer.");
            if forwarded.fetch_add(1, Ordering::Relaxed) >= MAX_FORWARDED {
                return Err(refused(format!("the limit is {MAX_FORWARDED} findings")).into());
            }
            let payload = json!({"id": self.call.call_id(), "tool": self.tool, "finding": text});
            let posted = parent.post(Notice::new("sub_agent", payload).regular()).await;
            posted.map_err(|error| refused(error.to_string()))?;
        }
        Ok("Passed on.")
    }
}
