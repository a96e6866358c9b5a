//! A run's own settings, and what it inherits: from its agent, its session and the call that it is
//! nested in.

use std::sync::{Arc, OnceLock, Weak};

use tokio::time::Instant;

use crate::{
    context::{Options, ParentHold, Profile, RunContext, RunState, Session, ToolContext},
    effects::Effects,
    engine::Opening,
    error::{Error, ErrorKind},
    event::{Emitter, EventQueue, Outcome, RunId, Stop},
    message::Block,
    policy::PolicyChain,
    scope::{Budget, Cancel, Child, Meter, Nesting, Slots, TypeMap},
    util::lock,
};

pub(super) struct RunSettings {
    pub(super) id: RunId,
    pub(super) cancel: Cancel,
    /// The application's typed data.
    pub(super) values: TypeMap,
    pub(super) budgets: Vec<Budget>,
    /// The reader of the run's own events.
    pub(super) watcher: Weak<EventQueue>,
    /// Whether others can watch the run.
    pub(super) is_live: bool,
    /// The call that the run is nested in.
    pub(super) parent: Option<ToolContext>,
    /// Keeps that call's place, from the run's submission to its end.
    pub(super) parent_hold: Option<Arc<ParentHold>>,
    /// The meter of the run that pays for this one, if this one is not nested.
    pub(super) payer: Option<Arc<Meter>>,
    /// The limits on nesting that the run goes on with, if it follows from an earlier run.
    pub(super) nesting: Option<Nesting>,
    pub(super) read_only: bool,
}

impl Default for RunSettings {
    fn default() -> Self {
        Self {
            id: RunId::new(),
            cancel: Cancel::default(),
            values: TypeMap::default(),
            budgets: Vec::new(),
            watcher: Weak::new(),
            is_live: false,
            parent: None,
            parent_hold: None,
            payer: None,
            nesting: None,
            read_only: false,
        }
    }
}

impl RunSettings {
    pub(super) fn emitter(&self, session: &Session) -> Arc<Emitter> {
        let parent = self.parent.as_ref().map(|cx| &*cx.call);
        Arc::new(Emitter {
            session: session.0.id.clone(),
            run: self.id,
            attempt: 0.into(),
            attempt_is_open: false.into(),
            timeline: Default::default(),
            epoch: parent.map_or_else(Instant::now, |call| call.run().emitter.epoch),
            watcher: self.watcher.clone(),
            is_live: self.is_live,
            subscribers: session.0.subscribers.clone(),
            observers: session.0.agent.policy.hooks.observers.clone(),
            parent: parent
                .map(|call| (call.run().emitter.clone(), call.reply.attempt, call.id.to_string())),
        })
    }

    /// The state of a run with these settings that begins now.
    pub(super) fn begin(
        &self,
        session: &Session,
        opening: &Opening,
        options: Options,
        emitter: Arc<Emitter>,
    ) -> Result<RunContext, Error> {
        let agent = &session.0.agent;
        let parent_call = self.parent.as_ref().map(|cx| &*cx.call);
        if let Some(guess) = parent_call.and_then(|call| call.guess.as_ref()) {
            // The run might need an approval, and nobody may be asked about a guess.
            guess.cancel.interrupt();
            return Err(Error::new(ErrorKind::Unsupported, "a guess cannot start a sub-agent"));
        }
        let parent_run = parent_call.map(|call| call.run());
        let nesting = match (parent_run, &self.nesting) {
            (Some(parent), _) => parent.nesting.grow(&agent.limits)?,
            (None, Some(inherited)) => inherited.clone(),
            (None, None) => Nesting::root(&agent.limits),
        };
        let of_session = lock(&session.0.settings).clone();

        let mut values = parent_run.map(|parent| parent.values.clone()).unwrap_or_default();
        for narrower in [&agent.values, &of_session.values, &self.values] {
            values.extend(narrower);
        }
        let payer = parent_run.map(|parent| &parent.meter).or(self.payer.as_ref());
        let budgets = agent.budget.iter().chain(&of_session.budget).chain(&self.budgets);
        let policies = PolicyChain::new(parent_run.map(|run| &run.policies), agent.policy.clone());

        let stack = agent.stacks.at(nesting.depth)?;
        let run = RunState {
            session: session.clone(),
            options,
            parent: parent_call.map(|call| (call.reply.run.clone(), call.ticket.clone())),
            parent_hold: self.parent_hold.as_ref().map(Arc::downgrade).unwrap_or_default(),
            prompt: match opening {
                Opening::Prompt(blocks) => Block::join_text(blocks).into(),
                _ => session.0.journal.read(|history| history.next_task()),
            },
            vetted_prompt: OnceLock::new(),
            max_effects: match parent_call {
                Some(call) => Some(call.effects().clone()),
                None => self.read_only.then(Effects::read_only),
            },
            cancel: self.cancel.clone(),
            emitter,
            nesting,
            children: Default::default(),
            slots: Slots::default(),
            store_failure: OnceLock::new(),
        };
        let (run, agent) = (Arc::new(run), agent.clone());
        let meter = Arc::new(Meter::new(payer.cloned(), budgets.cloned()));
        let profile = Profile { run, agent, values, policies, stack, meter, guess_handle: None };
        Ok(RunContext(Arc::new(profile)))
    }

    /// Hands a nested run's timeline up, with any order to stop, and lets go of its call's place.
    pub(super) fn leave_parent(&mut self, outcome: &Outcome) {
        let Some(ToolContext { call, .. }) = &self.parent else { return };
        if !outcome.timeline.requests.is_empty() {
            let timeline = Child::Run(outcome.timeline.clone());
            call.run().children.record(call.reply.attempt, &call.id, timeline);
        }
        if let Stop::Denied(reason) = &outcome.stop {
            call.reply.stop(reason);
        }
        self.parent_hold = None;
    }
}
