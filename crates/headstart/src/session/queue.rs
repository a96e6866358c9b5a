//! A session's runs: the one that is under way, and those that wait their turn. No I/O.

use std::{collections::VecDeque, sync::Arc};

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tracing::Span;

use super::{
    editing::Turn, inherited::InheritedSettings, settings::RunSettings, speech::UsersWords,
    suspended::SuspendedRun,
};
use crate::{
    context::Session,
    engine::{Opening, Options},
    error::{Error, ErrorKind},
    event::{Emitter, Outcome, RunError, RunId},
    history::{History, InboxItem, InboxKind},
    scope::{Cancel, Meter},
};

pub(super) type Ended = Result<Outcome, RunError>;

/// A run that has been asked for.
pub(super) struct QueuedRun {
    pub(super) opening: Opening,
    pub(super) options: Options,
    pub(super) settings: RunSettings,
    pub(super) span: Span,
    pub(super) reply_to: Option<oneshot::Sender<Ended>>,
}

/// Something that waits for its turn with the session's history.
pub(super) enum Waiting {
    Run(Box<QueuedRun>),
    /// A change to the history, such as a rewind, that no run may overlap.
    Edit(BoxFuture<'static, ()>),
}

impl Waiting {
    fn run_id(&self) -> Option<RunId> {
        match self {
            Self::Run(queued) => Some(queued.settings.id),
            Self::Edit(_) => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct RunQueue {
    pub(super) waiting: VecDeque<Waiting>,
    /// The run that is under way.
    pub(super) current: Option<(RunId, Cancel)>,
    /// The meter of the run under way, which also pays for forks and triage.
    pub(super) meter: Option<Arc<Meter>>,
    /// The settings of the run under way, or of the last one while its background work goes on.
    pub(super) inherited: Option<InheritedSettings>,
    /// What cannot be stored of the run whose calls are pending.
    pub(super) suspended: Option<SuspendedRun>,
    /// The runs that are answering independent notices.
    asides: Vec<(RunId, Cancel)>,
    /// The emitter of the run that is under way.
    pub(super) emitter: Option<Arc<Emitter>>,
    /// Whether an edit is under way.
    pub(super) is_editing: bool,
    /// The user's latest words since the last run began.
    pub(super) words: Option<UsersWords>,
    /// Whether the driver's task exists.
    pub(super) is_driven: bool,
    /// Inbox items below this sequence number have had their chance to wake the session. Without
    /// this, a run that fails before it reads the inbox would be woken again for ever.
    woken_below: u64,
    /// Set for a sub-agent's session, where a woken run or a fork would escape its parent's limits.
    pub(super) is_nested: bool,
    closed: bool,
}

impl RunQueue {
    /// The run that is under way, or else the one that is about to be.
    pub(super) fn foremost(&self) -> Option<RunId> {
        match &self.current {
            Some((id, _)) => Some(*id),
            None => self.waiting.iter().find_map(Waiting::run_id),
        }
    }

    /// The signal that interrupts this run, if it is under way here or in a fork.
    pub(super) fn running(&self, run: RunId) -> Option<&Cancel> {
        let mut running = self.current.iter().chain(&self.asides);
        running.find(|(id, _)| *id == run).map(|(_, cancel)| cancel)
    }

    pub(super) fn waiting_runs(&self) -> impl Iterator<Item = &RunSettings> {
        self.waiting.iter().filter_map(|waiting| match waiting {
            Waiting::Run(queued) => Some(&queued.settings),
            Waiting::Edit(_) => None,
        })
    }

    /// An emitter for the first run, under way or waiting, that has not been stopped.
    pub(super) fn speaker(&self, session: &Session) -> Option<Arc<Emitter>> {
        let goes_on = |cancel: &Cancel| !cancel.wind_down.is_cancelled();
        if self.current.as_ref().is_some_and(|(_, cancel)| goes_on(cancel)) {
            return self.emitter.clone();
        }
        Some(self.waiting_runs().find(|run| goes_on(&run.cancel))?.emitter(session))
    }

    pub(super) fn add_edit(&mut self, turn: Turn, edit: BoxFuture<'static, ()>) {
        let earliest = match turn {
            Turn::Last => self.waiting.len(),
            Turn::After(run) => self.position_of(run).map_or(0, |position| position + 1),
        };
        let edits = self.waiting.range(earliest..).take_while(|it| it.run_id().is_none()).count();
        self.waiting.insert(earliest + edits, Waiting::Edit(edit));
    }

    /// Whether an edit is under way, or comes before any further run.
    pub(super) fn is_about_to_edit(&self) -> bool {
        self.is_editing || matches!(self.waiting.front(), Some(Waiting::Edit(_)))
    }

    fn position_of(&self, run: RunId) -> Option<usize> {
        self.waiting.iter().position(|waiting| waiting.run_id() == Some(run))
    }

    pub(super) fn remove_waiting(&mut self, run: RunId) -> Option<QueuedRun> {
        let position = self.position_of(run)?;
        match self.waiting.remove(position)? {
            Waiting::Run(queued) => Some(*queued),
            Waiting::Edit(_) => None,
        }
    }

    /// Fails if nothing more may wait.
    pub(super) fn check_room(&self, capacity: usize) -> Result<(), Error> {
        if self.waiting.len() < capacity {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Full, format!("{capacity} runs are already waiting their turn")))
    }

    /// The settings and options for a fork or a triage: those of the run under way, which pays.
    pub(super) fn for_side_work(&self) -> (RunSettings, Options) {
        let (mut settings, mut options) = match (&self.inherited, &self.meter) {
            (Some(inherited), Some(_)) => inherited.next(),
            _ => Default::default(),
        };
        settings.payer = self.meter.clone();
        options.earlier_rounds = 0;
        (settings, options)
    }

    /// The run that the inbox calls for, if it holds anything new that needs an answer.
    pub(super) fn woken_run(&mut self, history: &History, session: &Cancel) -> Option<QueuedRun> {
        let is_waking = |item: &&InboxItem| item.kind == InboxKind::Waking;
        let mut new_items = history.inbox.range(self.woken_below..).map(|(_, item)| item);
        if self.is_nested || !history.waiting().is_empty() || !new_items.any(|it| is_waking(&it)) {
            return None;
        }
        self.woken_below = history.seq;
        let only_task_results =
            history.inbox.values().filter(is_waking).all(InboxItem::is_task_result);
        let (mut settings, options) = match &self.inherited {
            Some(inherited) if only_task_results => inherited.next(),
            _ => Default::default(),
        };
        settings.cancel = session.child();
        let (opening, span) = (Opening::Resume, Span::none());
        Some(QueuedRun { opening, options, settings, span, reply_to: None })
    }

    /// Lets an item that has been in the inbox all along wake the session after all.
    pub(super) fn reconsider(&mut self, seq: u64) {
        self.woken_below = self.woken_below.min(seq);
    }

    /// Makes a fork's run one that can be interrupted, and that ends with the session.
    pub(super) fn add_aside(&mut self, run: RunId, cancel: Cancel) {
        if self.closed {
            cancel.interrupt();
        }
        self.asides.push((run, cancel));
    }

    pub(super) fn remove_aside(&mut self, run: RunId) {
        self.asides.retain(|(other, _)| *other != run);
    }

    pub(super) fn close(&mut self) {
        self.closed = true;
        for (_, cancel) in &self.asides {
            cancel.interrupt();
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed
    }
}
