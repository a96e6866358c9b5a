//! How a run ends.

use futures_util::future::join_all;

use super::{
    compaction, notes,
    plan::{Action, Progress},
    policies::Policies,
};
use crate::{
    call::Task,
    context::{Profile, RunContext},
    error::{Error, ErrorKind},
    event::{Outcome, RunError, Stop},
    history::{History, InboxItem, InboxKind},
    message::{Block, Usage},
    refusal::is_blocked,
    util::{lock, within},
};

/// The model has answered. The run goes on if the inbox needs an answer, or if a hook or a policy
/// objects.
pub(super) async fn conclude(
    cx: &RunContext,
    answer: &str,
    policies: &mut Policies,
) -> Result<Action, Error> {
    let run = cx.state();
    let (agent, journal) = (run.agent(), &run.session().journal);
    let can_go_on = |history: &History| history.has_items_to_answer() || history.tasks.is_empty();
    if run.options.self_contained && !journal.read(can_go_on) {
        let wait = within(agent.limits.task_wait_timeout, journal.until(can_go_on));
        if run.unless_cancelled(wait).await.is_none() {
            return Ok(Action::Ask);
        }
    }
    // So that an urgent notice cuts the hooks short.
    let round = run.open_round().wind_down.clone();
    if journal.read(History::has_items_to_answer) {
        return Ok(Action::Ask);
    }
    for hook in agent.policy.hooks.stop.iter().filter(|_| !run.options.aside) {
        let asking = hook.run((answer.to_owned(), cx.clone()));
        let Some(objection) = round.run_until_cancelled(asking).await else {
            return Ok(Action::Ask);
        };
        if let Some(text) = objection?.filter(|text| !text.trim().is_empty()) {
            let blocks = vec![Block::text(text)];
            return Ok(Action::Tell(InboxItem { kind: InboxKind::Quiet, source: None, blocks }));
        }
    }
    if let Some(action) = policies.ask(|policy| policy.on_answer(cx, answer)) {
        return Ok(action);
    }
    while run.options.last && !journal.seal().await? {
        // A fork that gives no answer hands its notice back.
        let forks = journal.until(|it| it.has_items_to_answer() || !it.has_held_items());
        let is_cancelled = run.unless_cancelled(forks).await.is_none();
        if is_cancelled || journal.read(History::has_items_to_answer) {
            return Ok(Action::Ask);
        }
    }
    Ok(Action::Stop(Stop::Done))
}

/// Closes what the run has left open. Returns the ids of the background calls that it cancelled.
pub(super) async fn wind_up(
    cx: &RunContext,
    ended: &Result<Stop, Error>,
    progress: &Progress,
) -> Vec<String> {
    let run = cx.state();
    *lock(&run.session().round) = None;
    let interrupted = matches!(ended, Ok(Stop::Interrupted));
    let out_of_time = matches!(ended, Ok(Stop::Budget)) && run.cancel.abort.is_cancelled();
    if (interrupted || out_of_time) && progress.has_asked {
        notes::queue(run, InboxItem::system_note("The work above was interrupted.")).await;
    }
    if matches!(ended, Ok(Stop::Refusal)) || ended.as_ref().is_err_and(is_blocked) {
        run.session().journal.note(History::refusing).await;
    }
    let mut cancelled = Vec::new();
    if run.options.self_contained {
        compaction::abandon_summary(run).await;
        cancelled = end_tasks(run, interrupted).await;
    }
    if run.cancel.wind_down.is_cancelled() {
        // The nested runs are cancelled too, and have yet to report what they used.
        within(run.agent().limits.grace_period, run.children.runs_ended()).await;
    }
    cancelled
}

async fn end_tasks(run: &Profile, interrupted: bool) -> Vec<String> {
    let (limits, tasks) = (&run.agent().limits, &run.session().background);
    let all_ended = |tasks: Vec<Task>| async move { join_all(tasks.iter().map(Task::ended)).await };
    if interrupted {
        // Unless it was told to stop at once, a run lets its started writes finish.
        let finishing = within(limits.task_wait_timeout, all_ended(tasks.list()));
        run.cancel.abort.run_until_cancelled(finishing).await;
    }
    let left = tasks.list();
    left.iter().for_each(Task::cancel);
    let cancelled = left.iter().map(|task| task.id().to_owned()).collect();
    if !interrupted {
        within(limits.grace_period, all_ended(left)).await;
    }
    cancelled
}

pub(super) fn outcome(
    cx: &RunContext,
    ended: Result<Stop, Error>,
    progress: Progress,
    usage: Usage,
    cancelled_tasks: Vec<String>,
) -> Result<Outcome, RunError> {
    let run = cx.state();
    let mut timeline = run.emitter.end_timeline();
    run.children.fill_in(&mut timeline);
    let (messages, pending) = run.session().journal.read(|it| (it.messages.clone(), it.pending()));
    let outcome = Outcome {
        text: progress.text,
        full_text: progress.full_text,
        stop: ended.clone().unwrap_or(Stop::Failed),
        usage,
        messages,
        pending,
        timeline,
        cancelled_tasks,
        run: cx.run_id(),
        session: cx.session_id().to_owned(),
        rounds: (progress.has_asked || progress.has_run_calls).then_some(progress.rounds),
    };
    let (kind, cause) = match ended {
        Err(error) => return Err(RunError::new(error, outcome)),
        Ok(Stop::MaxTokens) => (ErrorKind::Limit, "the answer was cut at the token limit".into()),
        Ok(Stop::MaxRounds) => (ErrorKind::Limit, "the run has used all of `max_rounds`".into()),
        Ok(Stop::Budget) => (ErrorKind::Limit, "the budget is spent".into()),
        Ok(Stop::Refusal) => (ErrorKind::Refused, "the model or a filter refused".into()),
        Ok(Stop::Other(why)) => (ErrorKind::Refused, format!("the model stopped with {why:?}")),
        Ok(_) => return Ok(outcome),
    };
    Err(RunError::new(Error::new(kind, cause), outcome))
}
