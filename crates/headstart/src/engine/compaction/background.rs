//! Begins a summary beside the run.

use std::sync::Arc;

use tracing::Instrument;

use super::{
    pending::{PendingSummary, Source, Summary},
    room::Room,
    summary::{summarise_in_place, summarise_transcript},
};
use crate::{
    context::{Profile, RunState},
    history::Compaction,
    model::ToolChoice,
    request::ModelCall,
    util::caught,
};

/// The session's summary, if its agent writes them in the background.
pub(super) fn pending_summary(run: &Profile, settings: &Compaction) -> Option<Arc<PendingSummary>> {
    // A fork that answers a notice ends before its summary would be of use.
    (settings.in_background && !run.session().is_aside).then(|| run.session().slots.get())
}

/// Begins a summary in the background, if that would free enough. `turn` is about to be sent.
pub(super) fn begin_summary(
    turn: &ModelCall,
    settings: &Compaction,
    room: Room,
    pending: Arc<PendingSummary>,
) {
    let (cx, request) = (turn.cx.clone(), &turn.request);
    let session = turn.cx.state().session();
    let (messages, covers, is_mid_turn) = session.journal.read(|history| {
        let covers = history.rounds_worth_dropping(room).and(history.round_ends().pop());
        (history.messages.clone(), covers, history.is_mid_turn())
    });
    let Some(covers) = covers else { return };
    let takes_follow_up = settings.model.is_none()
        && !is_mid_turn
        && request.output_schema.is_none()
        && matches!(request.tool_choice, ToolChoice::Auto | ToolChoice::None)
        // A request hook may have left messages out.
        && request.messages.len() >= messages.len();
    let cached = takes_follow_up.then(|| turn.clone());
    let model = settings.model.as_ref().unwrap_or(&turn.model).clone();
    let source = Source(messages);
    let cancel = session.cancel.wind_down.child_token();
    pending.begin(source.clone(), cancel.clone());

    let write = async move {
        if let Some(turn) = cached {
            match summarise_in_place(turn).await {
                Ok(text) => return Ok(Summary { text, source, covers, room }),
                Err(error) => tracing::debug!(%error, "summarising a transcript instead"),
            }
        }
        let text = summarise_transcript(&source.0[..covers], &model, &cx).await;
        let text = text.map_err(|error| error.to_string())?;
        Ok(Summary { text, source, covers, room })
    };
    let task = async move {
        let written = cancel.run_until_cancelled(caught(write)).await;
        pending.finish(written.map(|written| written?));
    };
    session.run_tasks.spawn(task.in_current_span());
}

/// At the end of a run that no other will follow, closes the summary's request. The run's usage then
/// includes it.
pub(in crate::engine) async fn abandon_summary(run: &RunState) {
    if let Some(pending) = run.session().slots.find::<PendingSummary>() {
        pending.cancel();
        pending.ended().await;
    }
}
