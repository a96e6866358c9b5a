//! Lets only one call of a reply hand the session over: the first that tries, in call order.

use std::{
    collections::BTreeSet,
    sync::{Mutex, OnceLock},
};

use tokio::sync::Notify;

use crate::{
    context::CallState,
    history::History,
    message::{CallStatus, ToolResult},
    util::lock,
};

#[derive(Default)]
pub(crate) struct HandOffs {
    /// The positions of the complete calls that have no answer yet. It stays empty unless the session
    /// has a team.
    unanswered: Mutex<BTreeSet<usize>>,
    answered: Notify,
    /// The agent that the reply has handed the session to.
    taken: OnceLock<String>,
}

fn of(call: &CallState) -> Option<&HandOffs> {
    (!call.session().agent.hand_offs.is_empty()).then_some(&call.reply.hand_offs)
}

/// Notes that the call at `index` is complete. [`settle`] must follow.
pub(super) fn expect(call: &CallState, index: usize) {
    if let Some(hand_offs) = of(call) {
        lock(&hand_offs.unanswered).insert(index);
    }
}

/// If the call's result hands the session over, waits for the answers of the earlier calls, and makes
/// it a failure if one of them has done so.
pub(super) async fn settle(call: &CallState, index: usize, result: Option<&mut ToolResult>) {
    let Some(hand_offs) = of(call) else { return };
    if let Some(result) = result.filter(|result| !result.is_error())
        && let Some(agent) = result.hand_off.clone()
    {
        hand_offs.wait_for_calls_before(index).await;
        let before_suspension = call.session().journal.read(History::hand_off_in_round);
        let first = hand_offs.taken.get_or_init(|| before_suspension.unwrap_or(agent.clone()));
        if *first != agent {
            let text = format!(
                "The conversation was not handed to {agent:?}: another call of this reply has \
                 handed it to {first:?}."
            );
            *result = ToolResult::new(&result.id, CallStatus::Failed, text);
        }
    }
    lock(&hand_offs.unanswered).remove(&index);
    hand_offs.answered.notify_waiters();
}

impl HandOffs {
    async fn wait_for_calls_before(&self, index: usize) {
        loop {
            let answered = self.answered.notified();
            if lock(&self.unanswered).range(..index).next().is_none() {
                return;
            }
            answered.await;
        }
    }
}
