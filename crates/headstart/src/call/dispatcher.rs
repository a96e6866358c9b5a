//! Spawns a task for each call of a reply the instant it is complete, and gathers their results.

use std::{collections::HashMap, sync::Arc};

use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    hand_off,
    request::{CompleteCall, Done, OpenCall, Origin},
    span,
};
use crate::{
    context::{CallState, ReplyState, RunContext, ToolContext},
    event::EventKind,
    json::Json,
    message::ToolCall,
    scope::Cancel,
    tool::{FieldSender, Fields, Registry},
};

/// The calls of one attempt at a reply. Nothing that the stream reader calls here waits.
pub(crate) struct Dispatcher {
    pub(crate) reply: Arc<ReplyState>,
    /// The calls that the model is still writing, by their position in the reply, each with the
    /// channel to its tool's preparation.
    open: HashMap<usize, (OpenCall, Option<FieldSender>)>,
    tasks: JoinSet<Done>,
}

impl Dispatcher {
    /// For the calls of the run's latest attempt.
    pub(crate) fn new(cx: &RunContext, tools: Arc<Registry>, round: &Cancel) -> Self {
        let run = cx.state();
        let batch = run.session().scheduler.batch(run.agent().dispatch);
        let attempt = run.emitter.attempt();
        let reply = ReplyState::new(cx.clone(), attempt, tools, batch, round.child());
        Self { reply: Arc::new(reply), open: HashMap::new(), tasks: JoinSet::new() }
    }

    /// Reserves a call's place in line. Returns whether its tool wants the fields as they close.
    pub(crate) fn open(&mut self, index: usize, id: &str, name: String) -> bool {
        let id: Arc<str> = id.into();
        let reservation = self.reply.batch.reserve_labelled(id.clone());
        let call = CallState::new(self.reply.clone(), id, name, reservation.ticket().clone());
        let opened_at = call.now();
        let cx = ToolContext { call: Arc::new(call), cancel: self.reply.cancel.clone() };
        let (preparation, fields) = prepare(&cx).unzip();
        let wants_fields = fields.is_some();
        let open = OpenCall { cx, index, reservation, opened_at, preparation };
        self.open.insert(index, (open, fields));
        wants_fields
    }

    /// Passes a field of an open call's input to its tool's preparation.
    pub(crate) fn field(&self, index: usize, name: String, value: Json) {
        if let Some((_, Some(fields))) = self.open.get(&index) {
            // A preparation that has ended or fallen behind does without.
            _ = fields.try_send((name, value));
        }
    }

    /// Sends a complete call through the stack, in a task of its own.
    pub(crate) fn complete(&mut self, index: usize, call: ToolCall, origin: Origin) {
        let Some((open, _)) = self.open.remove(&index) else { return };
        let state = &open.cx.call;
        state.emit(|_| EventKind::CallQueued { index, call: call.clone() });
        hand_off::expect(state, index);
        let span = span::of_call(state, &call.input);
        let complete_at = state.now();
        let call = CompleteCall { open, input: call.input, origin, complete_at };
        self.tasks.spawn(self.reply.run.state().stack.run(call).instrument(span));
    }

    /// Waits for every complete call's answer, and returns them in call order. The reply's batch
    /// must have been committed or aborted.
    pub(crate) async fn finish(&mut self) -> Vec<Done> {
        self.open.clear();
        let mut done = std::mem::take(&mut self.tasks).join_all().await;
        done.sort_unstable_by_key(|call| call.index);
        done
    }
}

/// Starts the tool's preparation, if it has one and nothing could deny the call.
fn prepare(cx: &ToolContext) -> Option<(AbortOnDropHandle<()>, FieldSender)> {
    let run = cx.call.run();
    let tool = cx.call.reply.tools.get(&cx.call.name)?;
    let prepare = tool.parts.prepare.clone()?;
    let in_bounds = match &run.max_effects {
        Some(most) => most.covers(&tool.parts.max_effects()),
        None => true,
    };
    let may_be_rewritten = !run.agent().policy.hooks.rewrite.is_empty();
    if !in_bounds || may_be_rewritten || !run.policies.never_denies(tool) {
        return None;
    }
    let (sender, fields) = Fields::channel();
    let cx = cx.clone();
    let task = tokio::spawn(async move { prepare(fields, cx).await });
    Some((AbortOnDropHandle::new(task), sender))
}
