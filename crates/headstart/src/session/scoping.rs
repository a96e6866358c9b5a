//! Works out what a run inherits: from its agent, its session and the call that it is nested in.

use std::sync::{Arc, Weak};

use tokio::time::Instant;

use super::Session;
use crate::{
    dispatch::Env,
    effects::Effects,
    engine::Opening,
    error::Error,
    event::{Emitter, Feed, RunId},
    line::Place,
    message::Block,
    policy::Lineage,
    scope::{Branch, Budget, Cancel, Context, Meter, RunContext, Scope},
    tool::ToolContext,
    util::lock,
};

/// The terms on which a run takes place.
pub(super) struct Terms {
    pub(super) id: RunId,
    pub(super) cancel: Cancel,
    pub(super) context: Context,
    pub(super) budgets: Vec<Budget>,
    pub(super) watcher: Weak<Feed>,
    /// The call that the run is nested in.
    pub(super) parent: Option<ToolContext>,
    /// The run that pays for it, if it is not nested.
    pub(super) payer: Option<Arc<Meter>>,
    pub(super) read_only: bool,
    pub(super) is_query: bool,
}

impl Terms {
    pub(super) fn new() -> Self {
        Self {
            id: RunId::new(),
            cancel: Cancel::default(),
            context: Context::default(),
            budgets: Vec::new(),
            watcher: Weak::new(),
            parent: None,
            payer: None,
            read_only: false,
            is_query: false,
        }
    }
}

/// In a run's context: its session.
pub(super) struct Current(pub(super) Session);

/// In a run's context: what binds the runs nested in it.
struct Ancestry {
    lineage: Lineage,
    places: Vec<Weak<Place>>,
}

impl Session {
    pub(super) fn emitter(&self, terms: &Terms) -> Arc<Emitter> {
        let parent = terms.parent.as_ref();
        Arc::new(Emitter {
            run: terms.id,
            attempt: 0.into(),
            epoch: parent.map_or_else(Instant::now, |parent| parent.0.emitter.epoch),
            watcher: terms.watcher.clone(),
            audience: self.0.audience.clone(),
            observers: self.0.host.setup.policy.hooks.observers.clone(),
            parent: parent
                .map(|cx| (cx.0.emitter.clone(), cx.call.attempt, cx.call_id().to_owned())),
        })
    }

    pub(super) fn env(
        &self,
        terms: &Terms,
        opening: &Opening,
        emitter: Arc<Emitter>,
    ) -> Result<Env, Error> {
        let (host, parent) = (&self.0.host, terms.parent.as_ref());
        let setup = &host.setup;
        let branch = match parent {
            Some(parent) => parent.0.branch.grow()?,
            None => Branch::root(&setup.limits),
        };

        let above = parent.and_then(|parent| parent.get::<Ancestry>());
        let lineage = Lineage::new(above.map(|above| &above.lineage), setup.policy.clone());
        let mut places = above.map(|above| above.places.clone()).unwrap_or_default();
        places.extend(parent.map(|parent| parent.call.place.clone()));
        let inside = places.iter().filter_map(Weak::upgrade).collect();

        let (own_context, own_budget) = lock(&self.0.schedule).settings();
        let mut context = parent.map(|parent| parent.0.context.clone()).unwrap_or_default();
        [&host.context, &own_context, &terms.context]
            .into_iter()
            .for_each(|more| context.extend(more));
        context.insert(Current(self.clone()));
        context.insert(Ancestry { lineage: lineage.clone(), places });

        let payer = parent.map(|parent| parent.0.meter.clone()).or_else(|| terms.payer.clone());
        let budgets = host.budget.iter().cloned().chain(own_budget).chain(terms.budgets.clone());
        let depth = branch.depth;
        let scope = Scope {
            session: self.0.id.clone(),
            task: match opening {
                Opening::Prompt(blocks) => Block::join_text(blocks).into(),
                _ => self.journal().read(|history| history.task.clone()),
            },
            context,
            cancel: terms.cancel.clone(),
            meter: Arc::new(Meter::new(payer, budgets)),
            emitter,
            limits: setup.limits.clone(),
            branch,
            bound: match parent {
                Some(parent) => Some(parent.call.effects().clone()),
                None => terms.read_only.then(Effects::read_only),
            },
        };
        let session = self.clone();
        Ok(Env {
            run: RunContext(Arc::new(scope)),
            floor: self.0.floor.clone(),
            policy: setup.policy.clone(),
            lineage,
            mode: setup.dispatch,
            stack: setup.stacks.at(depth),
            trace_content: setup.trace_content,
            wake: Box::new(move || session.wake()),
            _inside: inside,
        })
    }
}
