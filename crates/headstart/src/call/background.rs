//! Calls that answer "started" at once, and deliver their result later as a notice.

use tokio::sync::OwnedSemaphorePermit;

use super::{result::after_hooks, safe_batch, tasks::Task, wording};
use crate::{
    context::{Call, CallState},
    error::BoxError,
    event::EventKind,
    history::{Entry, InboxItem, InboxKind},
    scope::Child,
    tool::ToolOutput,
};

/// Makes room for one more background call in the session.
pub(super) fn reserve(call: &CallState) -> Result<OwnedSemaphorePermit, String> {
    call.session().background.reserve().ok_or_else(|| {
        let max = call.agent().limits.max_tasks;
        format!("{max} background tasks are running, which is the limit.")
    })
}

/// What a background call answers at once.
pub(super) fn started(call: &CallState) -> ToolOutput {
    format!("Started in the background as task {}. Its result will come as a notice.", call.id)
        .into()
}

/// A background call that is on its session's list.
pub(super) struct Running {
    task: Task,
    permit: OwnedSemaphorePermit,
}

impl Running {
    pub(super) fn new(call: &Call, permit: OwnedSemaphorePermit) -> Self {
        let tasks = &call.state().session().background;
        let task = tasks.add(call.id(), call.name(), call.input.clone(), call.cx.cancel.clone());
        Self { task, permit }
    }

    /// Puts the work's real result into the inbox, and wakes the session unless the task was
    /// cancelled.
    pub(super) async fn finish(self, call: &Call, response: Result<ToolOutput, BoxError>) {
        let state = call.state();
        let cancel = &call.cx.cancel;
        let result = wording::of_response(call, Some(response));
        let result = after_hooks(call, result, &cancel.abort).await;
        let was_cancelled = cancel.wind_down.is_cancelled();
        if result.is_error() && !was_cancelled {
            safe_batch::note_task_failure(state, &result);
        }
        drop(self.permit);
        let ended = Child::Task { ended: state.now() };
        state.run().children.record(state.reply.attempt, call.id(), ended);

        let kind = if was_cancelled { InboxKind::Quiet } else { InboxKind::Waking };
        let item = InboxItem::task_result(kind, call.name(), &result);
        let entry = Entry::TaskEnded { id: result.id.clone(), item };
        state.emit(|_| EventKind::TaskFinished { result });
        state.session().journal.note(|_| vec![entry]).await;
        state.session().background.remove(&self.task);
        state.run().session.wake();
    }
}
