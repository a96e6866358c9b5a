//! How a run begins, and each of its rounds.

use super::{
    notes,
    plan::{Action, Progress, Report},
    postponed, suspended,
};
use crate::{
    context::{Profile, RunContext, RunState},
    error::{Error, ErrorKind},
    event::{EventKind, Stop},
    history::{Entry, History, InboxItem, InboxKind, StoredOptions},
    message::{Block, Notice},
    policy::Verdict,
    request,
    scope::Cancel,
    speculator,
    tool::{ToolError, ToolOutput},
};

#[derive(Debug)]
pub(crate) enum Opening {
    /// With the user's words.
    Prompt(Vec<Block>),
    /// With an independent notice, in a fork.
    Aside(Notice, Vec<Block>),
    /// With whatever the history and the inbox hold.
    Resume,
    /// With the decision on a deferred call.
    Resolve(String, Verdict),
    /// With what an external call returned.
    Supply(String, Result<ToolOutput, ToolError>),
}

/// Begins the run `cx`. `first` is the same run under the profile of the session's first agent.
pub(super) async fn open(
    first: &RunContext,
    cx: &RunContext,
    opening: Opening,
    progress: &Progress,
) -> Result<Report, Error> {
    let run = cx.state();
    let journal = &run.session().journal;
    speculator::begin_run(cx);
    // A user who talks over a run has still said its prompt, so only an interrupt drops that.
    let keeps_prompt =
        matches!(opening, Opening::Prompt(_)) && run.parent.is_none() && !run.options.last;
    let dropped = if keeps_prompt { &run.cancel.abort } else { &run.cancel.wind_down };
    let closed = &run.session().cancel.wind_down;
    if dropped.is_cancelled() || closed.is_cancelled() {
        return Ok(Report::empty(Action::Stop(
            progress.must_stop(run).unwrap_or(Stop::Interrupted),
        )));
    }
    // Options that cannot work are refused before anything is stored.
    request::check_options(cx).await?;
    let (prompt, notice) = match opening {
        // Boxed, or these would add to the size of every run.
        Opening::Resolve(id, verdict) => {
            return match journal.read(|history| history.postponed_call(&id).cloned()) {
                Some(call) => Box::pin(postponed::resolve(first, call, verdict)).await,
                None => Box::pin(suspended::resolve(cx, id, verdict)).await,
            };
        }
        Opening::Supply(id, output) => return Box::pin(suspended::supply(cx, id, output)).await,
        Opening::Resume => (None, None),
        Opening::Aside(notice, blocks) => (Some(blocks), Some(notice)),
        Opening::Prompt(blocks) => {
            run.emitter.timeline().prompted = true;
            let vetting = run
                .session()
                .agent
                .policy
                .hooks
                .vet_prompt(speculator::as_drafted(run, blocks), cx);
            let vetted = closed.run_until_cancelled(dropped.run_until_cancelled(vetting)).await;
            let Some(blocks) = vetted.flatten().transpose()? else {
                return Ok(Report::empty(Action::Ask));
            };
            _ = run.vetted_prompt.set(Block::join_text(&blocks).into());
            (Some(blocks), None)
        }
    };
    let options = run.options.stored();
    journal.record(|history| queue(history, prompt, options)).await?;
    announce(run);
    if let Some(notice) = notice {
        run.emitter.emit(|| EventKind::AsideStarted { notice });
    }
    deliver(run).await?;
    show_baseline(run);
    if !journal.read(History::awaits_reply) {
        return Ok(Report::empty(Action::Stop(Stop::Done)));
    }
    if run.is_prompted() && progress.must_stop(run).is_none() {
        speculator::on_prompt(cx).await;
    }
    Ok(Report::empty(Action::Ask))
}

/// Brings the history up to date for a round's request.
pub(super) async fn prepare_round(run: &Profile, round: &Cancel) -> Result<(), Error> {
    let shown = round.wind_down.run_until_cancelled(speculator::before_round(run)).await;
    for note in shown.unwrap_or_default() {
        notes::queue(run, note).await;
    }
    deliver(run).await?;
    run.emitter.shorten_log(|| baseline(run));
    Ok(())
}

/// Moves the inbox into the history, unless the provider is in the middle of a turn.
pub(super) async fn deliver(run: &RunState) -> Result<(), Error> {
    let journal = &run.session().journal;
    if journal.read(|history| history.deliverable().next().is_none()) {
        return Ok(());
    }
    let deliver_all = |history: &History| {
        let sources = history.deliverable().filter_map(|item| item.source.clone());
        Ok((vec![Entry::Delivered {}], Vec::from_iter(sources)))
    };
    for source in journal.record_with(deliver_all).await? {
        run.emitter.emit(|| EventKind::NoticeDelivered { source });
    }
    Ok(())
}

pub(super) fn announce(run: &RunState) {
    run.emitter.emit(|| EventKind::RunStarted {});
}

pub(super) fn show_baseline(run: &RunState) {
    if run.emitter.is_live {
        run.emitter.emit(|| baseline(run));
    }
}

fn baseline(run: &RunState) -> EventKind {
    run.session().journal.read(|history| EventKind::Baseline {
        messages: history.with_open_round(),
        summarised: history.summarised_count(),
    })
}

/// The entries that begin a run's own work. It fails while a round is suspended.
pub(super) fn queue(
    history: &History,
    prompt: Option<Vec<Block>>,
    options: StoredOptions,
) -> Result<Vec<Entry>, Error> {
    if let Some(call) = history.waiting().first() {
        let awaited = if call.external.is_some() { "result" } else { "approval" };
        let message = format!("the session is waiting for the {awaited} of call {}", call.id);
        return Err(Error::new(ErrorKind::Suspended, message));
    }
    let item = prompt.map(|blocks| InboxItem { kind: InboxKind::Prompt, source: None, blocks });
    let changed = (options != history.options).then_some(Entry::Options(options));
    Ok(changed.into_iter().chain(item.map(Entry::Queued)).collect())
}
