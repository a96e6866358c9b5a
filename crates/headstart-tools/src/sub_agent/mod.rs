//! An agent as a tool.

mod context;
mod findings;
mod input;
mod kept;
mod report;

use std::{cell::RefCell, fmt, sync::Arc};

use headstart::{
    Agent, Effects,
    message::{Message, ToolSpec},
    model::Model,
    session::{Run, Session},
    tool::{Tool, ToolContext, ToolError, ToolOutput},
};

pub use self::findings::report_finding;
use self::{context::Handover, findings::Listener, input::Input, kept::Kept};

/// A tool that hands a task to another agent, and answers with what that agent says.
///
/// A call has the effects of all the agent's tools together, so agents that only read work side by
/// side. The agent runs [within](Run::within) the call: it is cancelled with it, draws on the same
/// budgets and limits, and is never permitted more than its parent.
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
    bound: Option<Effects>,
    handover: Handover,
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
            bound: None,
            handover: Handover::Task,
            background: Background::Never,
            forwards_findings: false,
            max_kept: 0,
        }
    }

    /// Gives each call these effects, in place of those of the agent's tools. Whatever the agent
    /// tries beyond them is denied.
    pub fn confined_to(self, effects: Effects) -> Self {
        Self { bound: Some(effects), ..self }
    }

    /// [Confines](Self::confined_to) the agent to reading. It can then have a tool such as `bash`,
    /// and still start early and work beside others.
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
        Self { handover: Handover::History(Arc::new(select)), ..self }
    }

    /// Has `model` read the parent's history and write down what the task needs of it. The request
    /// counts towards the parent's usage. If it fails, so does the call.
    pub fn briefing(self, model: impl Model) -> Self {
        Self { handover: Handover::Briefing(Arc::new(model)), ..self }
    }

    /// Sets whether the model may run the agent in the background, by a `background` input. Such a
    /// call answers "started" at once, and the agent's answer arrives as a notice.
    pub fn background(self, allowed: bool) -> Self {
        Self { background: if allowed { Background::OnRequest } else { Background::Never }, ..self }
    }

    /// Runs every call in the [background](Self::background).
    pub fn always_background(self) -> Self {
        Self { background: Background::Always, ..self }
    }

    /// Sends what the agent reports with [`report_finding`] to the parent's model too, as notices.
    pub fn forward_findings(self) -> Self {
        Self { forwards_findings: true, ..self }
    }

    /// Lets the model keep up to `max` of these agents in each session, under names that it picks,
    /// and send them follow-ups. Calls to one name run in order. They end with the session.
    pub fn keep(self, max: usize) -> Self {
        Self { max_kept: max, ..self }
    }

    fn agent(&self, cx: &ToolContext) -> Agent {
        self.agent.clone().unwrap_or_else(|| Agent::of(cx))
    }

    fn effects_of(&self, agent: Option<&Agent>) -> Effects {
        self.bound.clone().or_else(|| agent.map(Agent::effects)).unwrap_or(Effects::pure())
    }

    fn kept_name<'a>(&self, input: &'a Input) -> Option<&'a str> {
        input.name.as_deref().filter(|name| self.max_kept > 0 && !name.is_empty())
    }

    async fn run(&self, run: Run, cx: &ToolContext) -> Result<String, ToolError> {
        let listener = Listener::new(&self.name, cx, self.forwards_findings);
        let mut run = run.within(cx).context(listener);
        if self.agent.is_none() {
            run = run.tools(cx.tools().iter().map(ToolSpec::name));
        }
        report::of(run.await)
    }

    async fn run_kept(
        &self,
        name: &str,
        input: &Input,
        cx: &ToolContext,
    ) -> Result<String, ToolError> {
        let kept = Session::of(cx).state::<Kept>();
        let agent = self.agent(cx);
        let child = kept.get_or_add(&self.name, name, self.max_kept, || agent.session())?;
        let is_new = child.messages().is_empty();
        let answer = async {
            let prompt = match is_new {
                true => self.handover.prompt(&input.task, cx).await?,
                false => input.task.clone(),
            };
            self.run(child.send(prompt), cx).await
        };
        let answer = answer.await;
        if input.last == Some(true) || child.messages().is_empty() {
            kept.remove(&self.name, name);
        }
        // The model may believe that it is talking to one that a restart has ended.
        answer.map(|text| if is_new { format!("[{name:?} is new.]\n{text}") } else { text })
    }
}

impl Tool for SubAgent {
    type Input = Input;

    fn spec(&self) -> ToolSpec {
        let spec = ToolSpec::new(&self.name, &self.description, input::schema(self));
        match self.background {
            Background::Always => spec.with_output_format(
                "A task's id, at once. The sub-agent's answer arrives later, as a notice.",
            ),
            Background::Never | Background::OnRequest => spec,
        }
    }

    /// A recursive tool, and one that toolsets have tied into a ring, adds nothing to what the
    /// agent's other tools can do.
    fn effects(&self) -> Effects {
        thread_local!(static ASKED: RefCell<Vec<*const SubAgent>> = RefCell::default());
        struct Asked;
        impl Drop for Asked {
            fn drop(&mut self) {
                ASKED.with_borrow_mut(Vec::pop);
            }
        }
        if ASKED.with_borrow(|asked| asked.contains(&&raw const *self)) {
            return Effects::pure();
        }
        ASKED.with_borrow_mut(|asked| asked.push(self));
        let _asked = Asked;
        self.effects_of(self.agent.as_ref())
    }

    async fn classify(&self, input: &Input, cx: &ToolContext) -> Result<Effects, ToolError> {
        let (effects, kept) = (self.effects_of(Some(&self.agent(cx))), Kept::resource(&self.name));
        Ok(match self.kept_name(input) {
            // It makes room for another, so it is in order with them all.
            Some(_) if input.last == Some(true) => effects.and(Effects::writes(kept)),
            Some(name) => effects.and(Effects::writes(kept.child(name))),
            None => effects,
        })
    }

    fn in_background(&self, input: &Input) -> bool {
        match self.background {
            Background::Never => false,
            Background::OnRequest => input.background == Some(true),
            Background::Always => true,
        }
    }

    async fn call(&self, input: Input, cx: ToolContext) -> Result<ToolOutput, ToolError> {
        if input.task.trim().is_empty() {
            return Err("`task` is empty.".into());
        }
        let answer = match self.kept_name(&input) {
            Some(name) => self.run_kept(name, &input, &cx).await,
            None => {
                let prompt = self.handover.prompt(&input.task, &cx).await?;
                self.run(self.agent(&cx).query(prompt), &cx).await
            }
        };
        answer.map(Into::into)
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
