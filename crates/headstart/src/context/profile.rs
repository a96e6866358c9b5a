//! The part of a run that a hand-off changes.

use std::{ops::Deref, sync::Arc};

use tokio_util::task::AbortOnDropHandle;

use super::{
    agent::AgentState,
    call::ToolContext,
    run::{RunContext, RunState},
    session::{Session, SessionState},
};
use crate::{
    call::Stack,
    error::Error,
    model::Model,
    policy::PolicyChain,
    scope::{Cancel, Meter, TypeMap},
    tool::{ToolError, ToolOutput},
};

/// A run as one agent does it: with that agent's model, system prompt, tools, policy and budget. It
/// dereferences to the [`RunState`], which all of the run's profiles share.
#[derive(Clone)]
pub(crate) struct Profile {
    pub(crate) run: Arc<RunState>,
    /// The session's first agent, or the one that it has been handed to.
    pub(crate) agent: Arc<AgentState>,
    /// The application's typed data: the parent run's, the agent's, the session's and its own.
    pub(crate) values: TypeMap,
    pub(crate) policies: PolicyChain,
    pub(crate) stack: Stack,
    pub(crate) meter: Arc<Meter>,
    /// In a guess, the handle that the application gets in place of the run's.
    pub(crate) guess_handle: Option<Session>,
}

impl Profile {
    pub(crate) fn agent(&self) -> &AgentState {
        &self.agent
    }

    /// The model to ask, unless a round hook chooses another.
    pub(crate) fn model(&self) -> &Arc<dyn Model> {
        self.options.model.as_ref().unwrap_or(&self.agent.model)
    }

    /// Interrupts the run when the time of a budget is up, unless the handle is dropped first.
    pub(crate) fn interrupt_at_deadline(&self) -> Option<AbortOnDropHandle<()>> {
        let (deadline, cancel) = (self.meter.deadline()?, self.cancel.clone());
        Some(AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep_until(deadline).await;
            cancel.interrupt();
        })))
    }
}

impl Deref for Profile {
    type Target = RunState;

    fn deref(&self) -> &RunState {
        &self.run
    }
}

/// Among the values of a context in which something is guessed.
struct IsGuess;

impl AgentState {
    /// This agent, and those that its sessions can be handed to.
    pub(crate) fn team(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.hand_offs.iter().map(Arc::as_ref))
    }

    /// The agent of the team with this name. This one stands in for an agent that a stored session
    /// names but the program does not have.
    pub(crate) fn member(self: &Arc<Self>, name: &str) -> &Arc<Self> {
        self.hand_offs.iter().find(|agent| agent.name == name).unwrap_or(self)
    }
}

impl SessionState {
    /// The agent that the history was last handed to, or else the first.
    pub(crate) fn current_agent(&self) -> &Arc<AgentState> {
        let agent = &self.agent;
        self.journal.read(|history| history.handed_to().map_or(agent, |name| agent.member(name)))
    }
}

impl ToolContext {
    /// The output that hands the session to the named agent, once the tool returns it. That is the
    /// session's first agent, or one that was [added](crate::AgentBuilder::hand_off_to) to it.
    ///
    /// The other calls of the reply still finish. The same run then goes on with the new agent,
    /// which also answers the later prompts. The hand-off is stored with the call's result. If
    /// calls of one reply name different agents, the first succeeds and the others fail.
    ///
    /// # Errors
    ///
    /// If no agent has that name. The error lists those that there are, for the model to read. It
    /// also fails in a call that runs in the background, or has waited there for its approval: its
    /// output is a notice, and not the call's result.
    pub fn hand_off(&self, agent: &str) -> Result<ToolOutput, ToolError> {
        if self.call.execution.get().is_some_and(|it| it.in_background || it.was_postponed) {
            return Err("A call in the background cannot hand the conversation over.".into());
        }
        let team = self.call.session().agent.team();
        let names: Vec<&str> = team.map(|agent| agent.name.as_str()).collect();
        if !names.contains(&agent) {
            return Err(
                format!("No agent is named {agent:?}. There are: {}.", names.join(", ")).into()
            );
        }
        let mut output = ToolOutput::from(format!("The agent {agent:?} now has the conversation."));
        output.hand_off = Some(agent.to_owned());
        Ok(output)
    }
}

impl RunContext {
    /// Whether this is the context of a [guess](crate::read_ahead): a read, a request or a prompt that
    /// may never be asked for. A hook or a layer can turn a guess away, as a rate limit may want to.
    pub fn is_guess(&self) -> bool {
        self.get::<IsGuess>().is_some()
    }

    pub(crate) fn for_guess(&self) -> Self {
        self.for_guess_until(Cancel::default())
    }

    /// The context of a guess that gets the signal `give_up` if it tries to speak.
    pub(crate) fn for_guess_until(&self, give_up: Cancel) -> Self {
        self.changed(|profile| {
            profile.values.insert(IsGuess);
            profile.guess_handle = Some(Session(profile.session.0.clone(), Some(give_up)));
        })
    }

    /// The same run, under a changed copy of this profile.
    pub(crate) fn changed(&self, change: impl FnOnce(&mut Profile)) -> Self {
        let mut profile = self.state().clone();
        change(&mut profile);
        Self(Arc::new(profile))
    }

    /// The run under the profile of the agent that the history was last handed to, unless that is the
    /// `present` one. `self` has the profile of the session's first agent.
    pub(crate) fn after_hand_off(&self, present: &Self) -> Result<Option<Self>, Error> {
        let agent = self.state().session().current_agent();
        if Arc::ptr_eq(agent, &present.state().agent) {
            return Ok(None);
        }
        self.as_agent(&agent.name).map(Some)
    }

    /// The run under the profile of the named agent. `self` has that of the session's first agent.
    pub(crate) fn as_agent(&self, name: &str) -> Result<Self, Error> {
        let first = self.state();
        let agent = first.agent.member(name);
        if Arc::ptr_eq(agent, &first.agent) {
            return Ok(self.clone());
        }
        let mut values = agent.values.clone();
        values.extend(&first.values);
        Ok(Self(Arc::new(Profile {
            run: first.run.clone(),
            agent: agent.clone(),
            values,
            policies: PolicyChain::new(Some(&first.policies), agent.policy.clone()),
            stack: agent.stacks.at(first.nesting.depth)?,
            meter: Arc::new(Meter::new(Some(first.meter.clone()), agent.budget.clone())),
            guess_handle: first.guess_handle.clone(),
        })))
    }
}
