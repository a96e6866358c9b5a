//! Tools that run outside the agent.

use super::{DynTool, ToolError, raw_tool};
use crate::message::ToolSpec;

/// A tool that runs somewhere else, such as in the user's browser.
///
/// A call is validated, takes its turn and passes the rules and guards like any other. The run then
/// ends as [suspended](crate::event::Stop::Suspended), with the call among its
/// [pending](crate::session::Session::pending) ones. Any process can go on with
/// [`Session::supply`](crate::session::Session::supply). Calls that conflict with it wait until then.
///
/// No layer and no timeout applies to it. A sub-agent cannot be suspended, so its calls are denied.
///
/// A call that needs approval is pending twice: for the decision, and then for its result. If a
/// deny-and-stop or a rewind ends the wait, a write counts as "may have taken effect".
///
/// ```
/// use headstart::{message::ToolSpec, tool::external_tool};
/// use serde_json::json;
///
/// let spec = ToolSpec::new("locate", "Where the user is.", json!({"type": "object"}));
/// let locate = external_tool(spec).pure();
/// ```
#[must_use]
pub fn external_tool(spec: ToolSpec) -> DynTool {
    // The call is suspended when it is admitted, and so never reaches this function.
    let unreachable = |_, _| async { Err::<(), _>(ToolError::new("This tool runs elsewhere.")) };
    let tool = raw_tool(spec.name(), spec.description(), spec.schema().clone(), unreachable);
    let mut tool = tool.map_spec(|_| spec);
    tool.parts.external = true;
    tool
}
