//! An agent as a tool, and its options.

mod context;
mod findings;
mod input;
mod named;
mod report;
mod tool;

use std::{fmt, sync::Arc};

use headstart::{
    Agent, Effects,
    message::Message,
    model::Model,
    tool::{DynTool, IntoTool},
};

pub use self::findings::report_finding;
use self::{context::SharedContext, tool::SubAgentTool};

/// A tool that hands a task to another agent, and answers with what that agent says.
///
/// A call has the effects of all the agent's tools together, so agents that only read work side by
/// side. The agent runs [within](headstart::session::Run::within) the call: it is cancelled with
/// it, draws on the same budgets and limits, and is never permitted more than its parent.
///
/// ```
/// # fn with(model: impl headstart::model::Model + Clone) -> Result<(), headstart::Error> {
/// use headstart::Agent;
/// use headstart_tools::{SubAgent, grep, read_file};
///
/// let reader = Agent::builder(model.clone())
///     .system("Answer from the code. Give paths and line numbers.")
///     .tools([read_file(), grep()])
///     .build()?;
/// let lead = Agent::builder(model)
///     .tool(SubAgent::new("explore", "Answer one question about the code.", reader))
///     .build()?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct SubAgent {
    name: String,
    description: String,
    /// `None` stands for the agent that makes the call.
    agent: Option<Agent>,
    max_effects: Option<Effects>,
    shared_context: SharedContext,
    background: Background,
    forwards_findings: bool,
    max_kept: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Background {
    Never,
    OnRequest,
    Always,
}

impl SubAgent {
    /// A tool that gives `agent` the task alone, and waits for its answer.
    pub fn new(name: impl Into<String>, description: impl Into<String>, agent: Agent) -> Self {
        Self { agent: Some(agent), ..Self::recursive(name, description) }
    }

    /// A tool that hands the task to the very agent that calls it, with an empty history and the
    /// tools of the calling run. [`max_depth`](headstart::AgentBuilder::max_depth) ends the
    /// recursion.
    pub fn recursive(name: impl Into<String>, description: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            agent: None,
            max_effects: None,
            shared_context: SharedContext::Task,
            background: Background::Never,
            forwards_findings: false,
            max_kept: 0,
        }
    }

    /// Gives each call these effects, in place of those of the agent's tools. Whatever the agent
    /// tries beyond them is denied.
    pub fn confined_to(self, effects: Effects) -> Self {
        Self { max_effects: Some(effects), ..self }
    }

    /// [Confines](Self::confined_to) the agent to reading. It can then have a tool such as `bash`,
    /// and still start early and work beside others. With a [`Sandbox`](crate::Sandbox) it can run any
    /// command, on a read-only workspace.
    pub fn read_only(self) -> Self {
        self.confined_to(Effects::read_only())
    }

    /// Shows the agent the messages that `select` picks from the parent's history, which ends
    /// before the reply that makes the call. They go as text, without reasoning or media, and the
    /// oldest are left out beyond 200 kB.
    pub fn history(
        self,
        select: impl Fn(&[Message]) -> Vec<Message> + Send + Sync + 'static,
    ) -> Self {
        Self { shared_context: SharedContext::History(Arc::new(select)), ..self }
    }

    /// Has `model` read the parent's history and write down what the task needs of it. The request
    /// counts towards the parent's usage. If it fails, so does the call.
    pub fn briefing(self, model: impl Model) -> Self {
        Self { shared_context: SharedContext::Briefing(Arc::new(model)), ..self }
    }

    /// Lets the model run the agent in the background, by a `background` input. Such a call answers
    /// "started" at once, and the agent's answer arrives as a notice.
    pub fn allow_background(self) -> Self {
        Self { background: Background::OnRequest, ..self }
    }

    /// Runs every call in the [background](Self::allow_background).
    pub fn always_background(self) -> Self {
        Self { background: Background::Always, ..self }
    }

    /// Sends what the agent reports with [`report_finding`] to the parent's model too: as notices
    /// from a call in the background, and otherwise with the answer.
    pub fn forward_findings(self) -> Self {
        Self { forwards_findings: true, ..self }
    }

    /// Lets the model keep up to `max` of these agents in each session, under names that it picks,
    /// and send them follow-ups. Calls to one name run in order. They end with the session.
    ///
    /// A name has at most 64 characters. Once `max` are kept, a new name is refused until the model
    /// ends an agent by setting `last` in a call to it. Kept agents are neither restored from a
    /// store nor copied to a fork, so the first answer under each name says that the agent is new.
    pub fn keep(self, max: usize) -> Self {
        Self { max_kept: max, ..self }
    }
}

impl IntoTool for SubAgent {
    fn into_tool(self) -> DynTool {
        // In plan mode, each call of the agent is judged for itself.
        SubAgentTool(self).into_tool().runs_in_plan()
    }
}

impl fmt::Debug for SubAgent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SubAgent")
            .field("name", &self.name)
            .field("agent", &self.agent)
            .finish_non_exhaustive()
    }
}
