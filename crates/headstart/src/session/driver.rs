//! Does a session's runs, one after another. The driver's task exists only while there is work.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tracing::Instrument;

use super::{
    inherited::InheritedSettings,
    queue::{Ended, QueuedRun, Waiting},
    settings::RunSettings,
};
use crate::{
    context::Session,
    engine::{Engine, Opening, Options},
    error::{Error, ErrorKind},
    event::{Emitter, EventKind, Outcome, RunError, RunId, Stop, Timeline},
    history::{Entry, History, InboxKind},
    message::Usage,
    scope::Cancel,
    util::{caught, lock},
};

/// The driver's next piece of work.
enum Job {
    Run(Box<QueuedRun>),
    Edit(BoxFuture<'static, ()>),
    /// A fork's question and answer join the history, with no request.
    DeliverAnswers,
}

impl Session {
    pub(super) fn submit(&self, queued: QueuedRun) {
        if let Err(error) = self.check_open() {
            return self.refuse(queued, error);
        }
        let mut queue = lock(&self.0.queue);
        if let Err(error) = queue.check_room(self.0.agent.limits.inbox_capacity) {
            drop(queue);
            return self.refuse(queued, error);
        }
        queue.is_nested |= queued.settings.parent.is_some();
        queue.waiting.push_back(Waiting::Run(Box::new(queued)));
        drop(queue);
        self.wake();
    }

    /// Interrupts one run, under way or waiting, and no other. Returns whether it was found.
    ///
    /// A run that was waiting its turn ends at once, and its prompt is dropped.
    pub fn interrupt_run(&self, run: RunId) -> bool {
        self.stop_run(run, Cancel::interrupt)
    }

    /// Gives `signal` to a run that is under way, or ends one that waits. Returns whether it was found.
    pub(super) fn stop_run(&self, run: RunId, signal: fn(&Cancel)) -> bool {
        let mut queue = lock(&self.0.queue);
        if let Some(cancel) = queue.running(run) {
            signal(cancel);
            return true;
        }
        let Some(queued) = queue.remove_waiting(run) else { return false };
        queue.last_run_said_nothing = true;
        drop(queue);
        let QueuedRun { options, settings, reply_to, .. } = queued;
        let ended = Ok(self.empty_outcome(run, Stop::Interrupted));
        self.finish(options.last, &settings.emitter(self), settings, reply_to, ended);
        true
    }

    /// Makes sure that the driver looks for work.
    pub(crate) fn wake(&self) {
        let was_driven = std::mem::replace(&mut lock(&self.0.queue).is_driven, true);
        if !was_driven {
            self.0.run_tasks.spawn(self.clone().drive());
        }
    }

    async fn drive(self) {
        while let Some(job) = self.next_job() {
            match job {
                Job::Run(queued) => {
                    let span = queued.span.clone();
                    let watcher = queued.settings.watcher.clone();
                    if caught(Box::pin(self.serve(*queued).instrument(span))).await.is_err() {
                        // The run's end may not have been reported, so its readers are sent away.
                        self.0.cancel.interrupt();
                        self.end_subscriptions();
                        if let Some(watcher) = watcher.upgrade() {
                            watcher.close();
                        }
                    }
                }
                Job::Edit(edit) => {
                    edit.await;
                    self.drop_unused_options();
                }
                Job::DeliverAnswers => {
                    let plan = |history: &History| match has_only_answers(history) {
                        true => vec![Entry::Delivered {}],
                        false => Vec::new(),
                    };
                    self.0.journal.note(plan).await;
                }
            }
        }
    }

    fn next_job(&self) -> Option<Job> {
        let mut queue = lock(&self.0.queue);
        let has_ended = queue.is_closed()
            || self.0.cancel.wind_down.is_cancelled()
            || self.0.journal.check().is_err();
        let job = match queue.waiting.pop_front() {
            Some(Waiting::Run(queued)) => Some(Job::Run(queued)),
            Some(Waiting::Edit(edit)) => Some(Job::Edit(edit)),
            None if has_ended => None,
            None => self.0.journal.read(|history| match queue.woken_run(history, &self.0.cancel) {
                Some(woken) => Some(Job::Run(Box::new(woken))),
                None => has_only_answers(history).then_some(Job::DeliverAnswers),
            }),
        };
        queue.is_driven = job.is_some();
        queue.current = match &job {
            Some(Job::Run(queued)) => Some((queued.settings.id, queued.settings.cancel.clone())),
            _ => None,
        };
        job
    }

    /// Does one run, and reports its end.
    async fn serve(&self, queued: QueuedRun) {
        let QueuedRun { opening, mut options, mut settings, reply_to, .. } = queued;
        if matches!(opening, Opening::Resolve(..) | Opening::Supply(..)) {
            self.restore_options(&mut settings, &mut options);
        }
        let model = options.model.clone();
        let emitter = settings.emitter(self);
        let is_last = options.last;
        let _counted = settings.parent.as_ref().map(|cx| cx.call.run().children.begin_run());
        let earlier = lock(&self.0.queue).inherited.take();
        let extent = |history: &History| (history.compactions, history.messages.len());
        let before = self.0.journal.read(extent);
        let running = caught(self.run(opening, options, &settings, emitter.clone()));
        let ended = tokio::select! {
            biased;
            // A nested run is cancelled through its parent, so its own session's signal is passed on.
            never = settings.cancel.follow(&self.0.cancel), if settings.parent.is_some() => match never {},
            ended = running => ended,
        };
        let ended = ended.unwrap_or_else(|panic| {
            // The run's round may be open still, so the session cannot go on.
            self.0.cancel.interrupt();
            let error = Error::new(ErrorKind::Closed, format!("the run panicked: {panic}"));
            Err(self.failure(settings.id, error))
        });
        let got_nowhere = !matches!(outcome_of(&ended).stop, Stop::Done | Stop::Suspended)
            && self.0.journal.read(extent) == before;
        lock(&self.0.queue).last_run_said_nothing = got_nowhere;
        self.keep_inherited_settings(&ended, earlier);
        if outcome_of(&ended).stop == Stop::Suspended {
            self.keep_options(&settings, model);
        } else {
            self.drop_unused_options();
        }
        self.finish(is_last, &emitter, settings, reply_to, ended);
    }

    async fn run(
        &self,
        opening: Opening,
        options: Options,
        settings: &RunSettings,
        emitter: Arc<Emitter>,
    ) -> Ended {
        // The engine stops by itself if the wait was cancelled.
        let taking = settings.cancel.wind_down.run_until_cancelled(self.0.journal.take_over());
        Box::pin(taking).await.transpose().map_err(|error| self.failure(settings.id, error))?;
        let cx = settings.begin(self, &opening, options, emitter);
        let cx = cx.map_err(|error| self.failure(settings.id, error))?;
        let run = cx.state();
        let inherited = InheritedSettings::of(settings, &run.options, run.nesting.clone());
        {
            let mut queue = lock(&self.0.queue);
            queue.meter = Some(run.meter.clone());
            queue.inherited = Some(inherited);
        }
        Engine::new(cx).run(opening).await
    }

    /// Keeps the settings of a run that has ended, if any work is to follow from it. A run that did
    /// nothing leaves those of the `earlier` one.
    fn keep_inherited_settings(&self, ended: &Ended, mut earlier: Option<InheritedSettings>) {
        let rounds = outcome_of(ended).rounds;
        // In this order, since a task leaves the list only once its result is in the inbox.
        let goes_on = !self.tasks().is_empty() || self.0.journal.read(History::has_items_to_answer);
        let mut queue = lock(&self.0.queue);
        queue.current = None;
        queue.meter = None;
        // Settings hold the application's values, so those not kept are dropped after the lock.
        let mut own = queue.inherited.take();
        if goes_on && !queue.is_nested && !self.0.cancel.wind_down.is_cancelled() {
            queue.inherited = match rounds {
                Some(rounds) => own.take().map(|settings| settings.after(rounds)),
                None => earlier.take(),
            };
        }
        drop(queue);
    }

    /// Reports a run's end. A query's session ends with it, unless a call waits for approval.
    fn finish(
        &self,
        is_last: bool,
        emitter: &Emitter,
        settings: RunSettings,
        reply_to: Option<oneshot::Sender<Ended>>,
        ended: Ended,
    ) {
        let closes = is_last && self.pending().is_empty();
        if closes {
            lock(&self.0.queue).close();
        }
        report(emitter, settings, reply_to, ended);
        if closes {
            self.end_subscriptions();
        }
    }

    fn refuse(&self, queued: QueuedRun, error: Error) {
        let QueuedRun { settings, reply_to, .. } = queued;
        let failure = self.failure(settings.id, error);
        report(&settings.emitter(self), settings, reply_to, Err(failure));
    }

    /// The failure of a run that got nowhere.
    pub(super) fn failure(&self, run: RunId, error: Error) -> RunError {
        RunError::new(error, self.empty_outcome(run, Stop::Failed))
    }

    fn empty_outcome(&self, run: RunId, stop: Stop) -> Outcome {
        Outcome {
            text: String::new(),
            stop,
            usage: Usage::default(),
            messages: self.messages(),
            timeline: Timeline::default(),
            pending: self.pending(),
            cancelled_tasks: Vec::new(),
            run,
            session: self.id().to_owned(),
            rounds: None,
        }
    }
}

fn has_only_answers(history: &History) -> bool {
    !history.has_items_to_answer()
        && history.deliverable().any(|item| item.kind == InboxKind::Answered)
}

fn outcome_of(ended: &Ended) -> &Outcome {
    ended.as_ref().unwrap_or_else(|failure| failure.outcome())
}

/// Tells the parent call, the readers of events and whoever awaits the run how it ended.
fn report(
    emitter: &Emitter,
    mut settings: RunSettings,
    reply_to: Option<oneshot::Sender<Ended>>,
    ended: Ended,
) {
    let outcome = outcome_of(&ended);
    settings.leave_parent(outcome);
    emitter.emit(|| EventKind::RunFinished {
        stop: outcome.stop.clone(),
        text: outcome.text.clone(),
        error: ended.as_ref().err().map(RunError::to_string),
        usage: outcome.usage.clone(),
    });
    if let Some(reply_to) = reply_to {
        // Whoever asked may have stopped waiting.
        _ = reply_to.send(ended);
    }
    if let Some(watcher) = settings.watcher.upgrade() {
        watcher.close();
    }
}
