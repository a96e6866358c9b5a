//! Does a session's runs, one after another. The driver's task exists only while there is work.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tracing::Instrument;

use super::{
    inherited::InheritedSettings,
    queue::{Ended, QueuedRun, Waiting},
    settings::RunSettings,
    speech, subscription,
    suspended::{self, Unstored},
};
use crate::{
    context::Session,
    engine::{Engine, Opening, Options},
    error::{Error, ErrorKind},
    event::{Emitter, EventKind, Outcome, RunError, RunId, Stop, Timeline},
    history::{Entry, History, InboxKind, Said},
    message::Usage,
    util::{caught, lock},
};

/// The driver's next piece of work.
enum Job {
    Run(Box<QueuedRun>, Arc<Emitter>),
    Edit(BoxFuture<'static, ()>),
    /// What was said outside any round joins the history.
    StoreWords(Vec<Said>),
    /// A fork's question and answer join the history, with no request.
    DeliverAnswers,
}

pub(super) fn submit(session: &Session, queued: QueuedRun) {
    if let Err(error) = session.check_open() {
        return refuse(session, queued, error);
    }
    let mut queue = lock(&session.0.queue);
    if let Err(error) = queue.check_room(session.0.agent.limits.inbox_capacity) {
        drop(queue);
        return refuse(session, queued, error);
    }
    queue.is_nested |= queued.settings.parent.is_some();
    queue.waiting.push_back(Waiting::Run(Box::new(queued)));
    drop(queue);
    session.wake();
}

/// Winds a run down. One that waits keeps its turn, to store its prompt. Returns whether it was found.
pub(super) fn wind_down(session: &Session, run: RunId) -> bool {
    let queue = lock(&session.0.queue);
    let waiting = || Some(&queue.waiting_runs().find(|waiting| waiting.id == run)?.cancel);
    queue.running(run).or_else(waiting).inspect(|cancel| cancel.wind_down.cancel()).is_some()
}

/// Interrupts a run that is under way, or ends one that waits. Returns whether it was found.
pub(super) fn interrupt(session: &Session, run: RunId) -> bool {
    let mut queue = lock(&session.0.queue);
    if let Some(cancel) = queue.running(run) {
        cancel.interrupt();
        return true;
    }
    let Some(queued) = queue.remove_waiting(run) else { return false };
    drop(queue);
    let QueuedRun { options, settings, reply_to, .. } = queued;
    let ended = Ok(empty_outcome(session, run, Stop::Interrupted));
    finish(session, options.last, &settings.emitter(session), settings, reply_to, ended);
    true
}

/// Makes sure that the driver looks for work.
pub(super) fn wake(session: &Session) {
    let was_driven = std::mem::replace(&mut lock(&session.0.queue).is_driven, true);
    if !was_driven {
        session.0.run_tasks.spawn(drive(session.clone()));
    }
}

async fn drive(session: Session) {
    while let Some(job) = next_job(&session) {
        match job {
            Job::Run(queued, emitter) => {
                let span = queued.span.clone();
                let watcher = queued.settings.watcher.clone();
                if caught(Box::pin(serve(&session, *queued, emitter).instrument(span)))
                    .await
                    .is_err()
                {
                    // The run's end may not have been reported, so its readers are sent away.
                    session.0.cancel.interrupt();
                    subscription::end_subscriptions(&session);
                    if let Some(watcher) = watcher.upgrade() {
                        watcher.close();
                    }
                }
            }
            Job::Edit(edit) => {
                edit.await;
                suspended::drop_if_unused(&session.0);
                speech::after_edit(&session);
            }
            Job::StoreWords(words) => {
                session.0.journal.note(|history| Vec::from_iter(history.saying(words))).await;
                speech::after_edit(&session);
            }
            Job::DeliverAnswers => {
                let plan = |history: &History| match has_only_answers(history) {
                    true => vec![Entry::Delivered {}],
                    false => Vec::new(),
                };
                session.0.journal.note(plan).await;
            }
        }
    }
}

fn next_job(session: &Session) -> Option<Job> {
    let mut queue = lock(&session.0.queue);
    let has_ended = queue.is_closed()
        || session.0.cancel.wind_down.is_cancelled()
        || session.0.journal.check().is_err();
    let run = |queued: Box<QueuedRun>| {
        let emitter = queued.settings.emitter(session);
        Job::Run(queued, emitter)
    };
    let words = session.0.take_words(|said| queue.waiting_runs().all(|run| run.id != said.run));
    let next = if words.is_empty() { queue.waiting.pop_front() } else { None };
    let job = match next {
        Some(Waiting::Run(queued)) => Some(run(queued)),
        Some(Waiting::Edit(edit)) => Some(Job::Edit(edit)),
        None if !words.is_empty() => Some(Job::StoreWords(words)),
        None if has_ended => None,
        None => {
            session.0.journal.read(|history| match queue.woken_run(history, &session.0.cancel) {
                Some(woken) => Some(run(Box::new(woken))),
                None => has_only_answers(history).then_some(Job::DeliverAnswers),
            })
        }
    };
    queue.is_driven = job.is_some();
    queue.is_editing = matches!(job, Some(Job::Edit(_) | Job::StoreWords(_)));
    (queue.current, queue.emitter) = (None, None);
    if let Some(Job::Run(queued, emitter)) = &job {
        queue.current = Some((queued.settings.id, queued.settings.cancel.clone()));
        (queue.emitter, queue.words) = (Some(emitter.clone()), None);
    }
    job
}

/// Does one run, and reports its end.
async fn serve(session: &Session, queued: QueuedRun, emitter: Arc<Emitter>) {
    let QueuedRun { opening, mut options, mut settings, reply_to, .. } = queued;
    // A run that a notice has woken is nobody's, and has the session's own settings.
    let predecessor = reply_to.as_ref().and_then(|_| suspended::predecessor(&session.0, &opening));
    if let Some(predecessor) = &predecessor {
        suspended::restore(predecessor, &mut settings, &mut options);
    }
    let unstored = Unstored::of(&session.0, &settings, &options);
    options.needs = unstored.needs();
    if let Some(predecessor) = predecessor
        && let Err(error) = suspended::check(&predecessor, &options.needs)
    {
        let ended = Err(failure(session, settings.id, error));
        return finish(session, options.last, &emitter, settings, reply_to, ended);
    }
    let is_last = options.last;
    let _counted = settings.parent.as_ref().map(|cx| cx.call.run().children.begin_run());
    let earlier = lock(&session.0.queue).inherited.take();
    let postponed = suspended::postponed_ids(&session.0);
    // Deciding a postponed call leaves a suspended round as it is, with the run that it came from.
    let passes_round_by = matches!(&opening, Opening::Resolve(id, _) if postponed.contains(id))
        && session.0.journal.read(|history| !history.waiting().is_empty());
    let running = caught(run(session, opening, options, &settings, emitter.clone()));
    let ended = tokio::select! {
        biased;
        // A nested run is cancelled through its parent, so its own session's signal is passed on.
        never = settings.cancel.follow(&session.0.cancel), if settings.parent.is_some() => match never {},
        ended = running => ended,
    };
    let ended = ended.unwrap_or_else(|panic| {
        // The run's round may be open still, so the session cannot go on.
        session.0.cancel.interrupt();
        let error = Error::new(ErrorKind::Closed, format!("the run panicked: {panic}"));
        Err(failure(session, settings.id, error))
    });
    keep_inherited_settings(session, &ended, earlier);
    suspended::keep_for_postponed(&session.0, &unstored, &postponed);
    if outcome_of(&ended).stop == Stop::Suspended && !passes_round_by {
        suspended::keep(&session.0, unstored);
    }
    suspended::drop_if_unused(&session.0);
    finish(session, is_last, &emitter, settings, reply_to, ended);
}

async fn run(
    session: &Session,
    opening: Opening,
    options: Options,
    settings: &RunSettings,
    emitter: Arc<Emitter>,
) -> Ended {
    // The engine stops by itself if the wait was cancelled.
    let taking = settings.cancel.wind_down.run_until_cancelled(session.0.journal.take_over());
    Box::pin(taking).await.transpose().map_err(|error| failure(session, settings.id, error))?;
    let cx = settings.begin(session, &opening, options, emitter);
    let cx = cx.map_err(|error| failure(session, settings.id, error))?;
    let run = cx.state();
    let inherited = InheritedSettings::of(settings, &run.options, run.nesting.clone());
    {
        let mut queue = lock(&session.0.queue);
        queue.meter = Some(run.meter.clone());
        queue.inherited = Some(inherited);
    }
    Engine::new(cx).run(opening).await
}

/// Keeps the settings of a run that has ended, if any work is to follow from it. A run that did
/// nothing leaves those of the `earlier` one.
fn keep_inherited_settings(
    session: &Session,
    ended: &Ended,
    mut earlier: Option<InheritedSettings>,
) {
    let rounds = outcome_of(ended).rounds;
    // In this order, since a task leaves the list only once its result is in the inbox.
    let goes_on =
        !session.tasks().is_empty() || session.0.journal.read(History::has_items_to_answer);
    let mut queue = lock(&session.0.queue);
    queue.current = None;
    queue.meter = None;
    // Settings hold the application's values, so those not kept are dropped after the lock.
    let mut own = queue.inherited.take();
    if goes_on && !queue.is_nested && !session.0.cancel.wind_down.is_cancelled() {
        queue.inherited = match rounds {
            Some(rounds) => own.take().map(|settings| settings.after(rounds)),
            None => earlier.take(),
        };
    }
    drop(queue);
}

/// Reports a run's end. A query's session ends with it, unless a call waits for approval.
fn finish(
    session: &Session,
    is_last: bool,
    emitter: &Emitter,
    settings: RunSettings,
    reply_to: Option<oneshot::Sender<Ended>>,
    ended: Ended,
) {
    let closes = is_last && session.pending().is_empty();
    if closes {
        lock(&session.0.queue).close();
    }
    report(emitter, settings, reply_to, ended);
    if closes {
        subscription::end_subscriptions(session);
    }
}

fn refuse(session: &Session, queued: QueuedRun, error: Error) {
    let QueuedRun { settings, reply_to, .. } = queued;
    let failure = failure(session, settings.id, error);
    report(&settings.emitter(session), settings, reply_to, Err(failure));
}

/// The failure of a run that got nowhere.
pub(super) fn failure(session: &Session, run: RunId, error: Error) -> RunError {
    RunError::new(error, empty_outcome(session, run, Stop::Failed))
}

fn empty_outcome(session: &Session, run: RunId, stop: Stop) -> Outcome {
    Outcome {
        text: String::new(),
        full_text: String::new(),
        stop,
        usage: Usage::default(),
        messages: session.messages(),
        timeline: Timeline::default(),
        pending: session.pending(),
        cancelled_tasks: Vec::new(),
        run,
        session: session.id().to_owned(),
        rounds: None,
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
