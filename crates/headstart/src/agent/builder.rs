//! Every setting of an agent.

mod limits;

use std::{collections::HashSet, fmt, sync::Arc, time::Duration};

use tower::{Layer, Service};

use super::Agent;
use crate::{
    call::{Stacks, ToolService},
    context::AgentState,
    error::{BoxError, Error, ErrorKind},
    history::Compaction,
    model::{Model, ReplyStream},
    policy::{Hooks, Permissions, Policy, Roster},
    read_ahead::ReadAhead,
    refusal::LoopGuard,
    request::{KeepWarm, ModelCall, Recovery, RequestService, RequestStack, require_prices},
    schedule::{Dispatch, SharedResources},
    scope::{Budget, Cancel, Limits, TypeMap},
    session::Directory,
    store::{DynStore, Store},
    tool::{Call, DynTool, IntoTool, ToolOutput, Toolbox, Toolset, hand_off_tool},
};

/// Configures an [`Agent`]. Mistakes are reported by [`build`](Self::build).
#[must_use]
pub struct AgentBuilder {
    name: String,
    model: Arc<dyn Model>,
    system: String,
    tools: Vec<DynTool>,
    toolsets: Vec<Arc<dyn Toolset>>,
    hand_offs: Vec<Arc<AgentState>>,
    stacks: Stacks,
    requests: RequestStack,
    hooks: Hooks,
    permissions: Vec<Permissions>,
    dispatch: Dispatch,
    shared_resources: SharedResources,
    read_ahead: Option<ReadAhead>,
    compaction: Option<Compaction>,
    recovers: bool,
    loop_guard: Option<LoopGuard>,
    cache_refresh: Option<Duration>,
    store: Option<Arc<dyn DynStore>>,
    directory: Option<Directory>,
    values: TypeMap,
    budgets: Vec<Budget>,
    limits: Limits,
    trace_content: bool,
}

impl AgentBuilder {
    /// Tells a model that it may put calls that depend on each other into one reply. Add it to the
    /// system prompt to save requests.
    pub const SAFE_BATCH_INSTRUCTION: &str = "\
        Put all the tool calls that you can already write into one reply, even those that depend on \
        each other's effects, such as two edits and then the tests. They take effect in the order \
        that you write them. If a call that changes something fails or is denied, the later changes \
        that touch the same things are not run. Wait for a result only when you need it to write \
        the next call.";

    pub(super) fn new(model: Arc<dyn Model>) -> Self {
        Self {
            name: "agent".to_owned(),
            model,
            system: String::new(),
            tools: Vec::new(),
            toolsets: Vec::new(),
            hand_offs: Vec::new(),
            stacks: Stacks::default(),
            requests: RequestStack::default(),
            hooks: Hooks::new(),
            permissions: Vec::new(),
            dispatch: Dispatch::default(),
            shared_resources: SharedResources::default(),
            read_ahead: None,
            compaction: Some(Compaction::default()),
            cache_refresh: None,
            recovers: true,
            loop_guard: None,
            store: None,
            directory: None,
            values: TypeMap::default(),
            budgets: Vec::new(),
            limits: Limits::default(),
            trace_content: false,
        }
    }

    /// Names the agent, in traces and for hand-offs. The default is `agent`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Sets the system prompt.
    pub fn system(self, prompt: impl Into<String>) -> Self {
        Self { system: prompt.into(), ..self }
    }

    /// Adds a tool.
    pub fn tool(self, tool: impl IntoTool) -> Self {
        self.tools([tool])
    }

    /// Adds tools.
    pub fn tools(mut self, tools: impl IntoIterator<Item = impl IntoTool>) -> Self {
        self.tools.extend(tools.into_iter().map(IntoTool::into_tool));
        self
    }

    /// Adds tools that may change from one round to the next. They are listed after the others.
    pub fn toolset(mut self, toolset: impl Toolset) -> Self {
        self.toolsets.push(Arc::new(toolset));
        self
    }

    /// Wraps every tool in a tower layer. The first layer added is the outermost.
    ///
    /// Layers are readied after a call's conflicts, guards and approval, so a timeout that is added
    /// last counts running time only, and a concurrency limit cannot deadlock.
    ///
    /// They are applied once and shared by all sessions, and once more for each depth at which the
    /// agent runs as a sub-agent. Put a service that is not `Clone`, such as a rate limit,
    /// behind a `Buffer`.
    ///
    /// These layers see a call until it has its answer. For work that goes on after that, see
    /// [`inner_layer`](Self::inner_layer).
    pub fn layer<L>(mut self, layer: L) -> Self
    where
        L: Layer<ToolService> + Send + Sync + 'static,
        L::Service: Service<Call, Response = ToolOutput> + Clone + Send + Sync + 'static,
        <L::Service as Service<Call>>::Error: Into<BoxError>,
        <L::Service as Service<Call>>::Future: Send,
    {
        self.stacks.layers.push(layer);
        self
    }

    /// Wraps the real work of every tool in a tower layer, inside the gate and in the tool's own
    /// task. The first one added is the outermost.
    ///
    /// Unlike a [`layer`](Self::layer), it stays with a write that runs on after a timeout or an
    /// interrupt, and it sees the result of a background call. So it is the place for a lock or a
    /// permit that must be held to the end, and for redacting every output.
    ///
    /// A call that waits in it has already started. If it drops its inner future, as a timeout
    /// does, the tool is dropped part-way, even a write. It cannot make a write run twice.
    pub fn inner_layer<L>(mut self, layer: L) -> Self
    where
        L: Layer<ToolService> + Send + Sync + 'static,
        L::Service: Service<Call, Response = ToolOutput> + Clone + Send + Sync + 'static,
        <L::Service as Service<Call>>::Error: Into<BoxError>,
        <L::Service as Service<Call>>::Future: Send,
    {
        self.stacks.inner_layers.push(layer);
        self
    }

    /// Wraps every request to a model in a tower layer: turns, summaries, reviews and
    /// [questions on the side](crate::RunContext::ask). The first layer added is the outermost.
    ///
    /// A layer may change the request or the model, watch the reply, or answer by itself. Retries and
    /// repairs happen inside it, so it sees a request once. To limit what reaches one provider, use
    /// [`Layered`](crate::model::Layered).
    ///
    /// The layers are applied once and shared by all sessions. An error of theirs is not retried.
    pub fn request_layer<L>(mut self, layer: L) -> Self
    where
        L: Layer<RequestService> + Send + Sync + 'static,
        L::Service: Service<ModelCall, Response = ReplyStream> + Clone + Send + Sync + 'static,
        <L::Service as Service<ModelCall>>::Error: Into<BoxError>,
        <L::Service as Service<ModelCall>>::Future: Send,
    {
        self.requests.layers.push(layer);
        self
    }

    /// Lets the model hand a session to `agent`, with a [tool](hand_off_tool) that `when` describes.
    /// The agent joins the team as by [`hand_off_to`](Self::hand_off_to), and so does its own team.
    ///
    /// ```
    /// use headstart::{Agent, AgentBuilder, Error};
    ///
    /// fn team(reception: AgentBuilder, billing: AgentBuilder) -> Result<Agent, Error> {
    ///     let billing = billing.name("billing").build()?;
    ///     reception.hand_off_when(&billing, "The customer asks about a bill.").build()
    /// }
    /// ```
    pub fn hand_off_when(mut self, agent: &Agent, when: &str) -> Self {
        for member in std::iter::once(&agent.0).chain(&agent.0.hand_offs) {
            if !self.hand_offs.iter().any(|known| Arc::ptr_eq(known, member)) {
                self.hand_offs.push(member.clone());
            }
        }
        self.tool(hand_off_tool(&agent.0.name, when))
    }

    /// Adds an agent that a tool may [hand](crate::tool::ToolContext::hand_off) this agent's sessions
    /// to, by its [name](Self::name). Add all of a team here: each can then hand a session to any
    /// other, or back to this one.
    ///
    /// The other agent brings its model, system prompt, tools, layers, hooks, budget and limits on a
    /// run. The session stays this agent's, with its store and its prompt, triage and event hooks.
    /// As for a sub-agent, this agent's guards, permissions and budget bind the other's calls too.
    pub fn hand_off_to(mut self, agent: &Agent) -> Self {
        self.hand_offs.push(agent.0.clone());
        self
    }

    /// Adds hooks, after any that were added before.
    pub fn hooks(mut self, hooks: impl Into<Hooks>) -> Self {
        self.hooks.append(hooks.into());
        self
    }

    /// Adds permissions. If several are added, a call must pass each, and only one may have an
    /// approver. The default is [`Mode::Default`](crate::policy::Mode) with no rules and no approver;
    /// a sub-agent with none has exactly its parent's.
    pub fn permissions(mut self, permissions: Permissions) -> Self {
        self.permissions.push(permissions);
        self
    }

    /// Sets when calls may start. The default is [`Dispatch::EagerReads`].
    pub fn dispatch(self, dispatch: Dispatch) -> Self {
        Self { dispatch, ..self }
    }

    /// Replaces the locks that order the calls of this agent's sessions. Give several agents clones
    /// of one value to order their calls too.
    pub fn shared_resources(self, shared: SharedResources) -> Self {
        Self { shared_resources: shared, ..self }
    }

    /// Turns on [speculation](crate::read_ahead): reads and requests start before they are asked for.
    pub fn read_ahead(self, read_ahead: ReadAhead) -> Self {
        Self { read_ahead: Some(read_ahead), ..self }
    }

    /// Sets how a long history is summarised, or with `None` that it never is.
    ///
    /// `None` also keeps [recovery](Self::recovery) from clipping old text out of a refused
    /// request.
    pub fn compaction(self, compaction: impl Into<Option<Compaction>>) -> Self {
        Self { compaction: compaction.into(), ..self }
    }

    /// Keeps the provider's prompt cache warm through calls and approvals that would outlast it. Each
    /// time `interval` passes with no request, the last one is sent again and its reply is dropped,
    /// up to 12 times in a round. Each is charged, as a read of the cache.
    ///
    /// Choose a little less than the cache's lifetime, such as 270 s for one of five minutes.
    pub fn keep_cache_warm(self, interval: Duration) -> Self {
        Self { cache_refresh: Some(interval), ..self }
    }

    /// Sets whether a request that the provider refuses is changed and sent again, and whether the
    /// model is asked again after a reply that is empty or has a call in its text. It is on by
    /// default. Each change that is kept is reported by an
    /// [`EventKind::Warning`](crate::event::EventKind::Warning).
    ///
    /// Retries and summaries go on without it: see [`max_retries`](Self::max_retries) and
    /// [`compaction`](Self::compaction).
    pub fn recovery(self, recovers: bool) -> Self {
        Self { recovers, ..self }
    }

    /// Sets a guard against a model that repeats itself. By default there is none.
    pub fn loop_guard(self, guard: impl Into<Option<LoopGuard>>) -> Self {
        Self { loop_guard: guard.into(), ..self }
    }

    /// Stores every session, so that it outlives the process. A [query](Agent::query) is not
    /// stored.
    pub fn store(self, store: impl Store) -> Self {
        Self { store: Some(Arc::new(store)), ..self }
    }

    /// Lists the agent's sessions in a directory that other agents may share.
    pub fn directory(self, directory: Directory) -> Self {
        Self { directory: Some(directory), ..self }
    }

    /// Sets typed data for all tools, classifiers, hooks and layers. It is never stored.
    pub fn context<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        self.values.insert(value);
        self
    }

    /// Sets one budget for all the agent's runs together.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.budgets.push(budget);
        self
    }

    /// Sets whether spans carry prompts, answers, and tools' input and output. By default they do
    /// not.
    ///
    /// Spans have the level INFO, and follow OpenTelemetry's conventions for generative AI. Each
    /// name below has the prefix `gen_ai.`, and every span also has `operation.name`.
    ///
    /// | span | attributes | content |
    /// |---|---|---|
    /// | `invoke_agent` | `agent.name`, `conversation.id`, `provider.name`, `request.model`, `output.type` | `input.messages`, `output.messages` |
    /// | `chat` | `conversation.id`, `provider.name`, `request.model`, `request.max_tokens`, `output.type`, `response.model`, `usage.input_tokens`, `usage.output_tokens`, `usage.cache_read.input_tokens`, `usage.cache_write.input_tokens` | none |
    /// | `execute_tool` | `tool.name`, `tool.type`, `tool.call.id` | `tool.call.arguments`, `tool.call.result` |
    ///
    /// A run's span also has `headstart.run.id` and `headstart.time_to_first_word`. A failed span
    /// has `error.type`: the name of an `ErrorKind` or a `CallStatus`, without the error's text.
    /// Finish reasons, the response's id, the sampling settings and `server.address` are not set.
    pub fn trace_content(self, trace_content: bool) -> Self {
        Self { trace_content, ..self }
    }

    /// Checks the settings, each tool's name and schema, and that each permission rule fits a tool.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`], naming the setting, the tool or the rule that is wrong.
    pub fn build(self) -> Result<Agent, Error> {
        self.check_limits()?;
        if self.cache_refresh == Some(Duration::ZERO) {
            return Err(Error::new(
                ErrorKind::Config,
                "`keep_cache_warm` needs an interval above 0",
            ));
        }
        let threshold = self.compaction.as_ref().map(|compaction| compaction.threshold);
        if let Some(share) = threshold.filter(|share| !(0.0..=1.0).contains(share)) {
            let message = format!("the compaction threshold is a share from 0 to 1, not {share}");
            return Err(Error::new(ErrorKind::Config, message));
        }
        let mut names = HashSet::from([&self.name]);
        if let Some(twin) = self.hand_offs.iter().find(|agent| !names.insert(&agent.name)) {
            let message = format!("two agents of one team are named {:?}", twin.name);
            return Err(Error::new(ErrorKind::Config, message));
        }
        if self.budgets.len() > 1 {
            let message = "`budget` was set twice. Put all the limits into one `Budget`";
            return Err(Error::new(ErrorKind::Config, message));
        }
        let mut roster = Roster { tools: self.tools.clone(), toolsets: self.toolsets.clone() };
        for agent in &self.hand_offs {
            roster.tools.extend_from_slice(&agent.policy.roster.tools);
            roster.toolsets.extend_from_slice(&agent.policy.roster.toolsets);
        }
        if self.budgets.iter().any(Budget::caps_cost) {
            let own = (&self.model, self.compaction.as_ref());
            let others = self.hand_offs.iter().map(|agent| (&agent.model, agent.features.get()));
            for (model, compaction) in others.chain([own]) {
                require_prices(&**model)?;
                if let Some(Compaction { model: Some(summariser), .. }) = compaction {
                    require_prices(&**summariser)?;
                }
            }
        }
        let has_fixed_tools = self.toolsets.is_empty();
        let tools = Toolbox::new(&self.tools, self.toolsets)?;
        if let Some(read_ahead) = &self.read_ahead {
            read_ahead.check(has_fixed_tools.then(|| tools.last_known()).as_deref())?;
        }
        let mut features = TypeMap::default();
        features.insert_some(self.read_ahead.map(Arc::new));
        features.insert_some(self.compaction);
        features.insert_some(self.loop_guard);
        features.insert_some(self.cache_refresh.map(KeepWarm));
        features.insert_some(self.recovers.then(Recovery::default));
        Ok(Agent(Arc::new(AgentState {
            name: self.name,
            model: self.model,
            system: (!self.system.trim().is_empty()).then(|| self.system.into()),
            tools,
            policy: Arc::new(Policy::new(self.hooks, self.permissions, roster)?),
            hand_offs: self.hand_offs,
            stacks: self.stacks,
            shared_resources: self.shared_resources,
            dispatch: self.dispatch,
            requests: self.requests,
            features,
            limits: self.limits,
            trace_content: self.trace_content,
            store: self.store,
            directory: self.directory.unwrap_or_default(),
            values: self.values,
            budget: self.budgets.into_iter().next(),
            cancel: Cancel::default(),
        })))
    }
}

impl fmt::Debug for AgentBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AgentBuilder")
            .field("model", &self.model)
            .field("tools", &self.tools)
            .finish_non_exhaustive()
    }
}
