//! The points of a run at which guesses are made, shown and given up. Each does nothing unless the
//! agent reads ahead.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{draft::Drafts, start_and_tell};
use crate::{
    call,
    context::{Profile, RunContext},
    history::{InboxItem, InboxKind},
    message::{Block, Notice, ToolResult},
    read_ahead::{GuessState, ReadAhead, inbox, replies, table},
    request,
    tool::Registry,
    util::lock,
};

/// Keeps the session's guesses for a run, or for the agent that it is handed to, only if they are
/// for the same agent and caller.
pub(crate) fn begin_run(cx: &RunContext) {
    let run = cx.state();
    let Some(settings) = ReadAhead::of(run) else { return };
    table::begin_run(run);
    charge_drafts(run);
    if settings.speculates() {
        let _words = start_and_tell(&run.session, |news| {
            news.is_running = true;
            news.heard.take()
        });
    }
}

/// Gives up the guessed requests, which charges them, and adds the run's guesses to its timeline.
/// Reads that are still usable are kept for the session's next run.
pub(crate) fn end_run(run: &Profile) {
    if !ReadAhead::is_in_team(&run.session().agent) {
        return;
    }
    let _asked = inbox::tell(run.session(), |news| {
        news.starts_afresh = true;
        news.asked.take()
    });
    let (requests, reads) = (replies::wind_up(run), table::end_run(run));
    charge_drafts(run);
    // The next draft may be for another agent, or under another budget.
    if let Some(drafts) = run.session().slots.find::<Drafts>() {
        *lock(&drafts.meter) = None;
    }
    let mut timeline = run.emitter.timeline();
    (timeline.guessed_requests, timeline.guesses) = (requests, reads);
}

/// Lets a draft begin, because the run will change the history no more.
pub(crate) fn after_run(run: &Profile) {
    inbox::tell(run.session(), |news| news.is_running = false);
}

/// Has the run pay for what was guessed before it began.
fn charge_drafts(run: &Profile) {
    if let Some(drafts) = run.session().slots.find::<Drafts>()
        && let Some(meter) = &*lock(&drafts.meter)
    {
        run.meter.take_over(meter);
    }
}

/// Starts the reads that are declared for a prompt.
pub(crate) async fn on_prompt(cx: &RunContext) {
    if ReadAhead::of(cx.state()).is_some() {
        start_declared(cx, &request::tools(cx).await);
    }
}

pub(super) fn start_declared(cx: &RunContext, tools: &Arc<Registry>) {
    if let Some(settings) = ReadAhead::of(cx.state()) {
        call::start_declared(cx, tools, settings.declared_for_prompt(cx));
    }
}

/// Waits for the guesses that are to be shown, each for no longer than it asks, and returns a
/// notice for each one that is ready and current.
pub(crate) async fn before_round(run: &Profile) -> Vec<InboxItem> {
    if ReadAhead::of(run).is_none() {
        return Vec::new();
    }
    // A draft's reply may have ended since, and the run's own budgets decide on this round.
    charge_drafts(run);
    for guess in table::to_show(run) {
        if guess.show_by() > Instant::now() {
            _ = timeout_at(guess.show_by(), guess.ended.cancelled()).await;
        }
    }
    let shown = table::take_to_show(run);
    shown.iter().filter_map(|guess| Some(notice(guess, guess.result()?))).collect()
}

fn notice(guess: &GuessState, result: &ToolResult) -> InboxItem {
    let input: Value = guess.input().decode().unwrap_or_default();
    let payload = json!({"tool": guess.tool(), "input": input, "output": result.text()});
    let mut item = InboxItem::new(InboxKind::Quiet, &Notice::new("read_ahead", payload));
    let is_media = |block: &&Block| block.as_text().is_none();
    item.blocks.extend(result.content.iter().filter(is_media).cloned());
    item
}
