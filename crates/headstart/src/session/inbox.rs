//! Notices on their way in.

use serde_json::json;
use tokio::sync::oneshot;

use super::{driver, lifecycle, queue::Ended, run::Run, settings::RunSettings};
use crate::{
    context::Session,
    engine::{Opening, Options},
    error::{Error, ErrorKind},
    event::{Outcome, RunError, Stop},
    history::{Entry, History, InboxItem, InboxKind, note},
    message::{Block, Notice, Urgency},
    util::lock,
};

const ON_THE_SIDE: &str = "Answer only the message above. The earlier work goes on elsewhere, and \
                           you can read but not change anything.";
const ANSWERED: &str =
    "The message above was answered on the side, as follows. Do not answer it again.";

/// The acknowledgement of a notice: it is in the inbox, and stored if there is a store.
#[derive(Debug)]
pub struct Receipt {
    urgency: Urgency,
    answer: Option<oneshot::Receiver<Ended>>,
}

impl Receipt {
    /// How the notice is being handled.
    pub fn urgency(&self) -> Urgency {
        self.urgency
    }

    /// Waits for the fork that answers an independent notice. `None` for any other notice, whose
    /// answer comes in the session's events.
    ///
    /// # Errors
    ///
    /// The fork's error, if its run fails.
    pub async fn answer(self) -> Option<Result<Outcome, RunError>> {
        self.answer?.await.ok()
    }
}

pub(super) async fn post(session: &Session, notice: Notice) -> Result<Receipt, Error> {
    lifecycle::take_over(session).await?;
    let (notice, blocks, urgency) = examine(session, notice).await?;
    // In a task of its own, so that a notice is never stored and then not acted on.
    let posting = session.0.run_tasks.spawn(accept(session.clone(), notice, blocks, urgency));
    posting.await.unwrap_or_else(|error| Err(Error::new(ErrorKind::Closed, error.to_string())))
}

/// Runs the prompt hooks on the user's words, and the triage hook if no urgency was stated.
async fn examine(
    session: &Session,
    mut notice: Notice,
) -> Result<(Notice, Vec<Block>, Urgency), Error> {
    let hooks = &session.0.agent.policy.hooks;
    let triage = hooks.triage.as_ref().filter(|_| notice.urgency().is_none());
    let (mut blocks, mut urgency) = (vec![notice.to_block()], notice.urgency().unwrap_or_default());
    let is_from_user = blocks[0].added_by().is_none();
    if triage.is_none() && !is_from_user {
        return Ok((notice, blocks, urgency));
    }
    let (settings, options) = lock(&session.0.queue).for_side_work();
    let cx = settings.begin(session, &Opening::Resume, options, settings.emitter(session))?;
    if is_from_user {
        blocks = hooks.vet_prompt(blocks, &cx).await?;
        // What the hooks took out must reach neither the triage nor the events.
        notice = Notice::user(Block::join_text(&blocks));
    }
    if let Some(triage) = triage {
        let decided = triage.run((notice.clone(), cx)).await;
        urgency = decided.inspect_err(|error| tracing::warn!(%error)).unwrap_or_default();
    }
    Ok((notice, blocks, urgency))
}

async fn accept(
    session: Session,
    notice: Notice,
    blocks: Vec<Block>,
    urgency: Urgency,
) -> Result<Receipt, Error> {
    session.check_open()?;
    let urgency = match urgency {
        Urgency::Independent if lock(&session.0.queue).is_nested => Urgency::Regular,
        urgency => urgency,
    };
    let kind = if urgency == Urgency::Independent { InboxKind::Held } else { InboxKind::Waking };
    let item = InboxItem { kind, source: Some(notice.source().to_owned()), blocks };
    let (capacity, queued) = (session.0.agent.limits.inbox_capacity, Entry::Queued(item.clone()));
    let journal = session.0.journal.clone();
    let plan = move |history: &History| match history.waiting_notices() {
        _ if journal.is_sealed() => Err(Error::new(ErrorKind::Closed, "the query has ended")),
        waiting if waiting < capacity => Ok(vec![queued]),
        _ => Err(Error::new(ErrorKind::Full, format!("the inbox is full, at {capacity} notices"))),
    };
    let seq = session.0.journal.record(plan).await?;
    if urgency == Urgency::Independent {
        let (reply_to, answer) = oneshot::channel();
        let run_tasks = session.0.run_tasks.clone();
        run_tasks
            .spawn(async move { reply_to.send(answer_aside(&session, notice, seq, item).await) });
        return Ok(Receipt { urgency, answer: Some(answer) });
    }
    if urgency == Urgency::Urgent {
        let round = lock(&session.0.round).clone();
        // Under the history's lock, or it might cancel the very reply that answers it.
        session.0.journal.read(|history| {
            // While a call waits for approval the notice must wait too, so nothing is gained.
            let is_due = history.inbox.contains_key(&seq) && history.waiting().is_empty();
            if is_due && let Some(round) = &round {
                round.interrupt();
            }
        });
    }
    session.wake();
    Ok(Receipt { urgency, answer: None })
}

/// Answers a notice in a read-only fork. If that fails, the notice becomes a regular one.
async fn answer_aside(session: &Session, notice: Notice, seq: u64, mut item: InboxItem) -> Ended {
    let fork = lifecycle::start_aside(session);
    let question = item.blocks.iter().cloned().chain([note(ON_THE_SIDE)]).collect();
    let (settings, options) = lock(&session.0.queue).for_side_work();
    let run = Run::new(fork.clone(), Opening::Aside(notice, question)).set(|queued| {
        queued.settings = RunSettings { id: queued.settings.id, read_only: true, ..settings };
        queued.options = Options { aside: true, ..options };
    });
    let run = run.into_query();
    let id = run.id();
    lock(&session.0.queue).add_aside(id, fork.0.cancel.clone());
    let ended = match lifecycle::inherit(&fork, session).await {
        Ok(()) => run.await,
        Err(error) => Err(driver::failure(session, id, error)),
    };
    lock(&session.0.queue).remove_aside(id);
    item.kind = InboxKind::Waking;
    if let Ok(Outcome { stop: Stop::Done, text, .. }) = &ended
        && !text.trim().is_empty()
    {
        item.kind = InboxKind::Answered;
        item.blocks.extend([note(ANSWERED), Notice::new("aside_answer", json!(text)).to_block()]);
    }
    session.0.journal.note(move |_| vec![Entry::Released { seq, item }]).await;
    lock(&session.0.queue).reconsider(seq);
    session.wake();
    ended
}
