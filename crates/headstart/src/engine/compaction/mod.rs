//! The round policy that makes the history smaller.

mod background;
mod pending;
mod room;
mod summary;

use std::sync::Arc;

pub(super) use self::background::abandon_summary;
use self::{
    background::{begin_summary, pending_summary},
    room::Room,
    summary::summarise_transcript,
};
use super::{
    plan::{Action, Report},
    policies::RoundPolicy,
};
use crate::{
    context::{Profile, RunContext},
    error::{Error, ErrorKind},
    event::EventKind,
    history::{Compaction, History, RepeatLimit},
    message::ToolSpec,
    model::Model,
    request::{ModelCall, context_window},
};

#[derive(Default)]
pub(super) struct Compactor {
    /// Compactions since the last clean reply.
    count: u32,
    /// Set once a compaction ahead of the limit has failed, so that each round does not try again.
    has_failed: bool,
    latest: Option<Preamble>,
}

/// What matters of the latest request, which no summary changes.
#[derive(Clone)]
struct Preamble {
    model: Arc<dyn Model>,
    system: Option<Arc<str>>,
    tools: Arc<[ToolSpec]>,
}

impl Preamble {
    fn room(&self, trigger: f64, keep_rounds: usize) -> Room {
        Room::new(trigger, keep_rounds, self.system.as_deref(), &self.tools)
    }
}

impl RoundPolicy for Compactor {
    /// Compacts if a summary is ready or the threshold has been reached, and otherwise begins a
    /// summary in the background if one is due.
    fn before_request(&mut self, call: &ModelCall) -> Option<Action> {
        let run = call.cx.state();
        let (settings, journal) =
            (run.agent().features.get::<Compaction>()?, &run.session().journal);
        let (system, tools) = (call.request.system.clone(), call.request.tools.clone());
        let preamble = self.latest.insert(Preamble { model: call.model.clone(), system, tools });
        let pending = pending_summary(run, settings);
        if let Some(pending) = &pending {
            pending.cancel_if_stale(journal);
            if pending.is_written() {
                return Some(Action::Compact(None));
            }
        }
        let window = context_window(&call.cx, &*call.model)?;
        let tokens = journal.read(|history| history.tokens) as f64;
        if tokens < settings.trigger(window) || self.count > 0 {
            return None;
        }
        let room = preamble.room(settings.trigger(window), settings.keep_rounds);
        if tokens >= settings.limit(window) && !self.has_failed {
            let is_under_way = pending.as_ref().is_some_and(|it| it.is_being_written());
            if is_under_way || journal.read(|it| it.rounds_worth_dropping(room).is_some()) {
                return Some(Action::Compact(None));
            }
        }
        begin_summary(call, settings, room, pending.filter(|pending| pending.can_begin())?);
        None
    }

    fn after_round(&mut self, _: &RunContext, report: &Report) -> Option<Action> {
        if report.is_clean {
            self.count = 0;
        }
        None
    }
}

impl Compactor {
    /// Carries out an [`Action::Compact`].
    pub(super) async fn compact(
        &mut self,
        cx: &RunContext,
        too_long: Option<Error>,
    ) -> Result<(), Error> {
        let settings = cx.state().agent().features.get::<Compaction>();
        let (Some(settings), Some(preamble)) = (settings, self.latest.clone()) else {
            return too_long.map_or(Ok(()), Err);
        };
        match too_long {
            Some(too_long) => self.compact_to_fit(cx, settings, &preamble, too_long).await,
            None => self.compact_ahead(cx, settings, &preamble).await,
        }
    }

    /// The request may still fit, so a failure is not the run's.
    async fn compact_ahead(
        &mut self,
        cx: &RunContext,
        settings: &Compaction,
        preamble: &Preamble,
    ) -> Result<(), Error> {
        let run = cx.state();
        let journal = &run.session().journal;
        if let Some(pending) = pending_summary(run, settings).filter(|it| it.is_written()) {
            return pending.apply(run).await.map(drop);
        }
        if self.wait_for_summary(run, settings).await? {
            return Ok(());
        }
        let Some(window) = context_window(cx, &*preamble.model) else { return Ok(()) };
        let room = preamble.room(settings.trigger(window), settings.keep_rounds);
        let Some(older) = journal.read(|it| it.rounds_worth_dropping(room)) else { return Ok(()) };
        self.count += 1;
        if let Err(error) = summarise(cx, settings, preamble, older, room.allowance(false)).await {
            tracing::warn!(%error, "the history was not compacted");
            self.has_failed = true;
        }
        Ok(())
    }

    /// Compacts because the prompt is too long, keeping fewer rounds each time.
    async fn compact_to_fit(
        &mut self,
        cx: &RunContext,
        settings: &Compaction,
        preamble: &Preamble,
        too_long: Error,
    ) -> Result<(), Error> {
        let run = cx.state();
        let journal = &run.session().journal;
        let keep = match self.count {
            0 => settings.keep_rounds,
            1 => settings.keep_rounds.min(1),
            2 => 0,
            _ => return Err(too_long),
        };
        if self.wait_for_summary(run, settings).await? {
            return Ok(());
        }
        // Whatever the model claims, its window is no larger than the request that did not fit.
        let window = context_window(cx, &*preamble.model).unwrap_or(u64::MAX);
        let window = window.min(journal.read(|history| history.tokens));
        let room = preamble.room(settings.trigger(window), keep);
        let older = |history: &History| history.older_rounds(room).or(history.older_messages());
        let Some(older) = journal.read(older) else { return Err(too_long) };
        self.count += 1;
        match summarise(cx, settings, preamble, older, room.allowance(true)).await {
            Err(error) if !run.meter.is_spent() => {
                journal.check()?;
                let message =
                    format!("{too_long}, and the history could not be compacted: {error}");
                Err(Error::new(ErrorKind::ContextTooLong, message).with_source(error))
            }
            _ => Ok(()),
        }
    }

    /// Waits for the summary that is pending, if there is one, and applies it. Returns whether that
    /// leaves nothing else to do now: the history is smaller, or the run has been cancelled.
    async fn wait_for_summary(
        &mut self,
        run: &Profile,
        settings: &Compaction,
    ) -> Result<bool, Error> {
        let Some(pending) = pending_summary(run, settings) else { return Ok(false) };
        if pending.is_being_written() && wait_for(run, pending.ended()).await.is_none() {
            return Ok(true);
        }
        let is_applied = pending.apply(run).await?;
        self.count += u32::from(is_applied);
        Ok(is_applied)
    }
}

/// Replaces the first `dropped` messages with a summary, while the run waits.
async fn summarise(
    cx: &RunContext,
    settings: &Compaction,
    preamble: &Preamble,
    dropped: usize,
    allowance: RepeatLimit,
) -> Result<(), Error> {
    let run = cx.state();
    let journal = &run.session().journal;
    let messages = journal.read(|history| history.messages.clone());
    let model = settings.model.as_ref().unwrap_or(&preamble.model);
    let summary = wait_for(run, summarise_transcript(&messages[..dropped], model, cx)).await;
    let Some(summary) = summary.transpose()? else { return Ok(()) };
    let entry =
        journal.read(|history| history.compacting(dropped, &summary, cx.prompt(), allowance));
    journal.record(|_| Ok(vec![entry])).await?;
    if let Some(pending) = pending_summary(run, settings) {
        pending.reset();
    }
    run.emitter.emit(|| EventKind::Compacted { messages: dropped });
    Ok(())
}

/// Waits for a summary, unless the run is cancelled, and notes the wait in the timeline.
async fn wait_for<T>(run: &Profile, summary: impl Future<Output = T>) -> Option<T> {
    let began = run.emitter.now();
    let summary = run.unless_cancelled(summary).await;
    run.emitter.timeline().compactions.push(began..run.emitter.now());
    summary
}
