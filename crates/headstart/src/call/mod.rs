//! Takes one call from its complete input to its result.
//!
//! The [`Dispatcher`] spawns a task for each call, and the task sends the call through the stack
//! that [`Stacks::build`] spells out.

mod admit;
mod background;
mod dispatcher;
mod execute;
mod execution;
mod external;
mod guess;
mod hand_off;
mod handover;
mod postponed;
mod request;
mod result;
mod safe_batch;
mod shared;
mod span;
mod stage;
mod tasks;
mod user_layers;
mod validate;
mod wording;

use std::{collections::BTreeMap, sync::Mutex};

use tower::{ServiceBuilder, service_fn};

pub(crate) use self::{
    dispatcher::Dispatcher,
    execution::Execution,
    guess::{start_declared, start_guess},
    hand_off::HandOffs,
    request::{Answer, Origin},
    stage::Stack,
    tasks::Tasks,
    wording::not_run,
};
use self::{stage::stage, user_layers::UserLayers};
pub use self::{tasks::Task, user_layers::ToolService};
use crate::{
    error::Error,
    schedule::{GateLayer, OrderLayer},
    stage::apply_layers,
    util::lock,
};

/// An agent's layers, and the stacks that have been built from them.
///
/// There is one stack for each depth of nesting. A call holds a limiter's permit while the run
/// nested in it works, so the two must not draw on the same permits.
#[derive(Default)]
pub(crate) struct Stacks {
    pub(crate) layers: UserLayers,
    pub(crate) inner_layers: UserLayers,
    by_depth: Mutex<BTreeMap<usize, Stack>>,
}

impl Stacks {
    /// Every stage of a call, from the outside in. `result::report` is in `result.rs`, and so on.
    fn build(&self) -> Stack {
        let service = ServiceBuilder::new()
            // In the call's task:
            .layer(stage(result::report)) // the last event, the journal and the timeline
            .layer(stage(validate::validate)) // the schema and the rewrite hooks
            .layer(OrderLayer::new(service_fn(validate::classify))) // the wait for conflicts
            .layer(stage(admit::admit)) // rules, approval, shared resources, guards, a slot
            .layer(stage(result::finish)) // a true status, and the after-hooks
            .layer(stage(guess::take_guess)) // the output of a read that was made ahead
            .layer(&self.layers)
            .layer(stage(execute::start)) // a write's record, and the timeout
            .layer(GateLayer::new())
            // In the tool's task, which keeps the call's place:
            .layer(stage(execute::work)) // results that nobody waits for
            .layer(&self.inner_layers)
            .service_fn(execute::run_tool);
        Stack::new(service)
    }

    pub(crate) fn has_layers(&self) -> bool {
        !self.layers.is_empty() || !self.inner_layers.is_empty()
    }

    /// The stack for runs at `depth`. It is built on first use, because a layer such as a buffer
    /// needs a tokio runtime.
    pub(crate) fn at(&self, depth: usize) -> Result<Stack, Error> {
        let mut stacks = lock(&self.by_depth);
        if let Some(stack) = stacks.get(&depth) {
            return Ok(stack.clone());
        }
        let stack = apply_layers(|| self.build())?;
        stacks.insert(depth, stack.clone());
        Ok(stack)
    }
}
