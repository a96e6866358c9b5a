//! The tool by which a model passes the conversation on.

use serde_json::json;

use super::{DynTool, ToolContext, raw_tool};

/// A tool with no input that [hands the session](ToolContext::hand_off) to the named agent of its
/// team. `when` tells the model when to call it.
///
/// The tool is named `transfer_to_` and the agent's name, with `_` for each character that is not
/// an ASCII letter or digit. [`hand_off_when`](crate::AgentBuilder::hand_off_when) adds one for an
/// agent that is built already. Add one yourself for the way back to the session's first agent.
#[must_use]
pub fn hand_off_tool(agent: &str, when: &str) -> DynTool {
    let name = format!("transfer_to_{}", agent.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
    let description = format!("Hands the conversation to the agent {agent:?}. {when}");
    let schema = json!({"type": "object", "properties": {}});
    let agent = agent.to_owned();
    let hand_off = move |_, cx: ToolContext| std::future::ready(cx.hand_off(&agent));
    raw_tool(name, description, schema, hand_off).pure()
}
