//! Notices on their way in.

use serde_json::json;
use tokio::sync::oneshot;

use super::{queue::Ended, run::Run, settings::RunSettings};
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

impl Session {
    /// Tells the session that something has happened. Its [`Urgency`] says when the model hears of
    /// it.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Full`] if the inbox is full, and [`ErrorKind::Closed`] if the session is closed.
    /// It also fails if the store does, or if a prompt hook refuses a user's notice.
    pub async fn post(&self, notice: Notice) -> Result<Receipt, Error> {
        self.take_over().await?;
        let (notice, blocks, urgency) = self.examine(notice).await?;
        let session = self.clone();
        // In a task of its own, so that a notice is never stored and then not acted on.
        let posting =
            self.0.run_tasks.spawn(async move { session.accept(notice, blocks, urgency).await });
        posting.await.unwrap_or_else(|error| Err(Error::new(ErrorKind::Closed, error.to_string())))
    }

    /// Runs the prompt hooks on the user's words, and the triage hook if no urgency was stated.
    async fn examine(&self, mut notice: Notice) -> Result<(Notice, Vec<Block>, Urgency), Error> {
        let hooks = &self.0.agent.policy.hooks;
        let triage = hooks.triage.as_ref().filter(|_| notice.urgency().is_none());
        let (mut blocks, mut urgency) =
            (vec![notice.to_block()], notice.urgency().unwrap_or_default());
        let is_from_user = blocks[0].added_by().is_none();
        if triage.is_none() && !is_from_user {
            return Ok((notice, blocks, urgency));
        }
        let (settings, options) = lock(&self.0.queue).for_side_work();
        let cx = settings.begin(self, &Opening::Resume, options, settings.emitter(self))?;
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
        self,
        notice: Notice,
        blocks: Vec<Block>,
        urgency: Urgency,
    ) -> Result<Receipt, Error> {
        self.check_open()?;
        let urgency = match urgency {
            Urgency::Independent if lock(&self.0.queue).is_nested => Urgency::Regular,
            urgency => urgency,
        };
        let kind =
            if urgency == Urgency::Independent { InboxKind::Held } else { InboxKind::Waking };
        let item = InboxItem { kind, source: Some(notice.source().to_owned()), blocks };
        let (capacity, queued) = (self.0.agent.limits.inbox_capacity, Entry::Queued(item.clone()));
        let journal = self.0.journal.clone();
        let plan = move |history: &History| match history.waiting_notices() {
            _ if journal.is_sealed() => Err(Error::new(ErrorKind::Closed, "the query has ended")),
            waiting if waiting < capacity => Ok(vec![queued]),
            _ => Err(Error::new(
                ErrorKind::Full,
                format!("the inbox is full, at {capacity} notices"),
            )),
        };
        let seq = self.0.journal.record(plan).await?;
        if urgency == Urgency::Independent {
            let (reply_to, answer) = oneshot::channel();
            let session = self.clone();
            self.0
                .run_tasks
                .spawn(async move { reply_to.send(session.answer_aside(notice, seq, item).await) });
            return Ok(Receipt { urgency, answer: Some(answer) });
        }
        if urgency == Urgency::Urgent {
            let round = lock(&self.0.round).clone();
            // Under the history's lock, or it might cancel the very reply that answers it.
            self.0.journal.read(|history| {
                // While a call waits for approval the notice must wait too, so nothing is gained.
                let is_due = history.inbox.contains_key(&seq) && history.waiting().is_empty();
                if is_due && let Some(round) = &round {
                    round.interrupt();
                }
            });
        }
        self.wake();
        Ok(Receipt { urgency, answer: None })
    }

    /// Answers a notice in a read-only fork. If that fails, the notice becomes a regular one.
    async fn answer_aside(&self, notice: Notice, seq: u64, mut item: InboxItem) -> Ended {
        let fork = self.start_aside();
        let question = item.blocks.iter().cloned().chain([note(ON_THE_SIDE)]).collect();
        let (settings, options) = lock(&self.0.queue).for_side_work();
        let run = Run::new(fork.clone(), Opening::Aside(notice, question)).set(|queued| {
            queued.settings = RunSettings { id: queued.settings.id, read_only: true, ..settings };
            queued.options = Options { aside: true, ..options };
        });
        let run = run.into_query();
        let id = run.id();
        lock(&self.0.queue).add_aside(id, fork.0.cancel.clone());
        let ended = match fork.inherit(self).await {
            Ok(()) => run.await,
            Err(error) => Err(self.failure(id, error)),
        };
        lock(&self.0.queue).remove_aside(id);
        item.kind = InboxKind::Waking;
        if let Ok(Outcome { stop: Stop::Done, text, .. }) = &ended
            && !text.trim().is_empty()
        {
            item.kind = InboxKind::Answered;
            item.blocks
                .extend([note(ANSWERED), Notice::new("aside_answer", json!(text)).to_block()]);
        }
        self.0.journal.note(move |_| vec![Entry::Released { seq, item }]).await;
        lock(&self.0.queue).reconsider(seq);
        self.wake();
        ended
    }
}
