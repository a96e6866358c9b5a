//! Tools: what the model can call.
//!
//! | you have | use |
//! |---|---|
//! | an async function | `#[tool]` |
//! | a closure and an input type | [`tool_fn`] |
//! | a closure and a JSON Schema | [`raw_tool`] |
//! | state, or a say in permissions | the [`Tool`] trait |
//! | a tool that runs elsewhere, such as in a browser | [`external_tool`] |
//! | a list that changes | the [`Toolset`] trait |
//!
//! Each becomes a [`DynTool`], on which the application declares or overrides effects.

mod access;
mod convert;
mod dynamic;
mod erased;
mod external;
mod function;
mod hand_off;
mod output;
mod prepare;
mod registry;
mod rule_targets;
mod toolbox;

use std::sync::Arc;

use serde::de::DeserializeOwned;

pub(crate) use self::{
    access::Level,
    erased::Parsed,
    prepare::FieldSender,
    registry::{Registered, Registry},
    toolbox::Toolbox,
};
pub use self::{
    access::{Access, Action, Match},
    dynamic::{DynTool, IntoTool},
    external::external_tool,
    function::{raw_tool, tool_fn},
    hand_off::hand_off_tool,
    output::{ToolError, ToolOutput},
    prepare::Fields,
    rule_targets::RuleTargets,
};
pub use crate::context::{Call, ToolContext};
use crate::{effects::Effects, message::ToolSpec};

/// A tool with state of its own.
///
/// ```
/// use std::sync::atomic::{AtomicI64, Ordering};
///
/// use headstart::{
///     Effects, Resource,
///     message::ToolSpec,
///     tool::{Tool, ToolContext, ToolError, ToolOutput},
/// };
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Add {
///     amount: i64,
/// }
///
/// struct Counter(AtomicI64);
///
/// impl Tool for Counter {
///     type Input = Add;
///
///     fn spec(&self) -> ToolSpec {
///         ToolSpec::of::<Add>("add", "Add to the counter, and get its old value.")
///     }
///
///     fn max_effects(&self) -> Effects {
///         Effects::writes(Resource::new("counter"))
///     }
///
///     async fn call(&self, input: Add, _: ToolContext) -> Result<ToolOutput, ToolError> {
///         Ok(self.0.fetch_add(input.amount, Ordering::Relaxed).to_string().into())
///     }
/// }
/// ```
pub trait Tool: Send + Sync + 'static {
    /// The input, decoded once it has passed the schema. [`Json`](crate::Json) takes it as it is.
    type Input: DeserializeOwned + Send + Sync + 'static;

    /// The name, description and schema. Asked for once.
    fn spec(&self) -> ToolSpec;

    /// Runs one call, in a task of its own.
    ///
    /// When a read is cancelled its future is dropped. A write is only
    /// [signalled](ToolContext::cancelled), and keeps its place in line until the future ends.
    fn call(
        &self,
        input: Self::Input,
        cx: ToolContext,
    ) -> impl Future<Output = Result<ToolOutput, ToolError>> + Send;

    /// The most that any call can do, as things stand.
    fn max_effects(&self) -> Effects {
        Effects::everything()
    }

    /// What this call does, which should lie within [`max_effects`](Self::max_effects).
    ///
    /// It runs before the earlier calls have ended. To look at something that they could change,
    /// first await [`ToolContext::settled`]. After an error the call conflicts with everything,
    /// and if the tool can write, it is held as if it were irreversible.
    fn classify(
        &self,
        _input: &Self::Input,
        cx: &ToolContext,
    ) -> impl Future<Output = Result<Effects, ToolError>> + Send {
        cx.call.note_no_classifier();
        async { Ok(self.max_effects()) }
    }

    /// Whether the tool runs without asking unless a rule says otherwise, as the application's own
    /// do. One that is not trusted follows the permission mode. Asked for once.
    fn is_trusted(&self) -> bool {
        true
    }

    /// What this call asks permission for. It runs after the conflicting calls have ended, and
    /// only if a rule or the mode depends on it. An error fails the call.
    fn access(
        &self,
        _input: &Self::Input,
        _cx: &ToolContext,
    ) -> impl Future<Output = Result<Access, ToolError>> + Send {
        async { Ok(Access::whole_tool()) }
    }

    /// The patterns and other names by which rules can match the actions of
    /// [`access`](Self::access), as things stand.
    fn rule_targets(&self) -> RuleTargets {
        RuleTargets::new()
    }

    /// Whether this call answers "started" at once and delivers its result later, as a notice.
    fn in_background(&self, _input: &Self::Input) -> bool {
        false
    }
}

/// Tools that come and go, such as those of an MCP server.
pub trait Toolset: Send + Sync + 'static {
    /// The tools as they are now, in a stable order. It is asked before every round, so it must be
    /// quick, and return the same `Arc` for as long as nothing has changed.
    ///
    /// A tool with an illegal or taken name, or whose input is not one object, is left out with a
    /// warning. A schema is compiled at its tool's first call, and if it is not valid, no call runs.
    fn tools(&self) -> Arc<[DynTool]>;

    /// How the names of its tools begin, such as one prefix for each server. The default is one
    /// empty prefix.
    ///
    /// A permission rule may name an unknown tool only under a prefix that is
    /// [not listed yet](Self::has_listed). While a deny or ask rule matches no tool, it applies to each tool under that prefix
    /// for which it may have been meant.
    fn prefixes(&self) -> Vec<String> {
        vec![String::new()]
    }

    /// Whether the tools under one of the [`prefixes`](Self::prefixes) are known. By default they
    /// are once there is any.
    fn has_listed(&self, prefix: &str) -> bool {
        self.tools().iter().any(|tool| tool.spec().name().starts_with(prefix))
    }

    /// What the model should know about the tools under one of the [`prefixes`](Self::prefixes). It
    /// follows the system prompt in each round that has such a tool, and is asked for whenever
    /// [`tools`](Self::tools) returns another list.
    fn instructions(&self, _prefix: &str) -> Option<String> {
        None
    }
}
