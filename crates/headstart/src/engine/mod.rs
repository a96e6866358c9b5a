//! The loop. Queries, sessions, forks and nested runs all go through it.

mod compaction;
mod ending;
mod notes;
mod opening;
mod plan;
mod policies;
mod postponed;
mod record;
mod seam;
mod span;
mod stream;
mod suspended;

use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

pub(crate) use self::opening::Opening;
use self::{
    plan::{Action, Progress, Report},
    policies::Policies,
};
pub(crate) use crate::context::{AnswerFormat, Options};
use crate::{
    context::RunContext,
    error::Error,
    event::{EventKind, Outcome, RunError, Stop},
    request::{self, Tries},
    speculator,
};

/// One run.
pub(crate) struct Engine {
    /// The run under the profile of the session's first agent.
    first: RunContext,
    /// The run under the present profile, which a hand-off changes.
    cx: RunContext,
    /// Interrupts the run when the time of that profile's budgets is up.
    _timer: Option<AbortOnDropHandle<()>>,
    progress: Progress,
    policies: Policies,
}

impl Engine {
    pub(crate) fn new(cx: RunContext) -> Self {
        let (progress, policies) = Default::default();
        Self {
            first: cx.clone(),
            _timer: cx.state().interrupt_at_deadline(),
            cx,
            progress,
            policies,
        }
    }

    /// Runs to the end. Whatever happens, the history is valid afterwards.
    pub(crate) async fn run(mut self, opening: Opening) -> Result<Outcome, RunError> {
        let span = span::of_run(&self.cx);
        self.cx.state().emitter.begin_timeline(self.cx.state().agent().dispatch);
        let ended = self.drive(opening).instrument(span.clone()).await;
        speculator::end_run(self.cx.state());
        let winding_up = ending::wind_up(&self.cx, &ended, &self.progress);
        let cancelled_tasks = winding_up.instrument(span.clone()).await;
        speculator::after_run(self.cx.state());
        span::record_end(&span, &self.cx, &self.progress.text, &ended);
        let usage = self.first.state().meter.usage();
        ending::outcome(&self.cx, ended, self.progress, usage, cancelled_tasks)
    }

    async fn drive(&mut self, opening: Opening) -> Result<Stop, Error> {
        self.follow_hand_off()?;
        let report = opening::open(&self.first, &self.cx, opening, &self.progress).await?;
        let mut action = self.decide(report);
        loop {
            let run = self.cx.state();
            let (limits, retries) = (&run.agent().limits, &self.progress.retries);
            run.check_stores()?;
            action = match action {
                Action::Ask => self.round().await?,
                Action::Tell(note) => {
                    notes::queue(run, note).await;
                    Action::Ask
                }
                Action::Continue(_) if retries.take(limits) => Action::Ask,
                Action::Retry(error) => {
                    retries.back_off(error, limits, Some(&run.emitter))?;
                    run.unless_cancelled(retries.wait()).await;
                    Action::Ask
                }
                Action::Compact(too_long) => {
                    // Boxed, or this rare step would triple the size of every run.
                    Box::pin(self.policies.compactor.compact(&self.cx, too_long)).await?;
                    Action::Ask
                }
                Action::Answer(text) => {
                    record::say_answer(run, &text).await;
                    self.progress.text = text;
                    Action::Conclude
                }
                Action::Conclude => {
                    ending::conclude(&self.cx, &self.progress.text, &mut self.policies).await?
                }
                Action::Stop(stop) => return Ok(stop),
                Action::Continue(error) | Action::Fail(error) => return Err(error),
            };
        }
    }

    /// One round: the inbox, a request, a reply, and the results of its calls.
    async fn round(&mut self) -> Result<Action, Error> {
        if let Some(action) = self.policies.ask(|it| it.before_round(&self.cx)) {
            return Ok(action);
        }
        if self.follow_hand_off()? {
            let run = self.cx.state();
            run.emitter.emit(|| EventKind::HandedOff { agent: run.agent().name.clone() });
        }
        let (cx, run) = (&self.cx, self.cx.state());
        if let Some(stop) = self.progress.must_stop(run) {
            return Ok(Action::Stop(stop));
        }
        // Opened before the inbox is read, so that an urgent notice cannot fall between the two.
        let round = run.open_round();
        opening::prepare_round(run, &round).await?;

        let (messages, loaded) =
            run.session().journal.read(|it| (it.messages.clone(), it.loaded.clone()));
        let building = request::build(cx, self.progress.rounds, messages, loaded);
        let built = round.wind_down.run_until_cancelled(building).await;
        let Some(built) = built.filter(|_| self.progress.must_stop(run).is_none()) else {
            return Ok(Action::Ask);
        };
        let (mut call, tools) = built?;
        if let Some(action) = self.policies.ask(|it| it.before_request(&call)) {
            return Ok(action);
        }

        call.tries = Tries::Turn(self.progress.retries.clone());
        let _until_round_ends = request::allow_refreshes(&mut call, &round);
        self.progress.has_asked = true;
        let (model, request) = (call.model.clone(), call.request.clone());
        let events = match round.wind_down.run_until_cancelled(call.send()).await {
            Some(Ok(events)) => events,
            unanswered => {
                let error = unanswered.and_then(Result::err);
                return Ok(self.progress.after_no_reply(run, error));
            }
        };

        let events = seam::join(&self.progress.spoken, events);
        let mut reply = stream::read(cx, model.name(), events, &tools, &round).await;
        self.policies.review(cx, &mut reply, request, &self.progress);
        let report = record::record(run, reply, &round).await;
        Ok(self.decide(report))
    }

    /// What follows a round: its plan, unless a policy steps in.
    fn decide(&mut self, report: Report) -> Action {
        self.progress.count(&report);
        self.policies.ask(|it| it.after_round(&self.cx, &report)).unwrap_or(report.next)
    }

    /// Takes the profile of the agent that the history was last handed to. Returns whether that is a
    /// change.
    fn follow_hand_off(&mut self) -> Result<bool, Error> {
        let Some(cx) = self.first.after_hand_off(&self.cx)? else { return Ok(false) };
        speculator::begin_run(&cx);
        self._timer = cx.state().interrupt_at_deadline();
        self.cx = cx;
        Ok(true)
    }
}
