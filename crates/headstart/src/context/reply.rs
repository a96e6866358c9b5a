//! What the calls of one reply share.

use std::sync::{Arc, Mutex, OnceLock};

use super::run::RunContext;
use crate::{
    call::HandOffs,
    effects::Effects,
    history::{Entry, History, Postponed},
    message::Block,
    schedule::{Batch, Ticket},
    scope::Cancel,
    tool::Registry,
    util::lock,
};

pub(crate) struct ReplyState {
    pub(crate) run: RunContext,
    /// Which of the run's attempts this is, counted from 1.
    pub(crate) attempt: u32,
    /// The tools that the reply may call.
    pub(crate) tools: Arc<Registry>,
    pub(crate) batch: Batch,
    pub(crate) cancel: Cancel,
    /// The reason, if a call was denied with an order to stop the run.
    stop_reason: OnceLock<String>,
    pub(crate) failed_writes: Mutex<Vec<FailedWrite>>,
    pub(crate) hand_offs: HandOffs,
    /// The calls that are to wait for approval, if the reply is kept.
    pub(crate) postponed: Mutex<Vec<Postponed>>,
    /// The whole blocks that are not on record. They are stored only if a write starts early.
    drafts: Mutex<Vec<Entry>>,
}

/// A write of the reply that failed, was denied or was not run.
pub(crate) struct FailedWrite {
    pub(crate) call: Ticket,
    pub(crate) id: Arc<str>,
    pub(crate) name: String,
    pub(crate) effects: Effects,
    /// What the model was told, if the write was denied.
    pub(crate) denial: Option<String>,
}

impl ReplyState {
    pub(crate) fn new(
        run: RunContext,
        attempt: u32,
        tools: Arc<Registry>,
        batch: Batch,
        cancel: Cancel,
    ) -> Self {
        Self {
            run,
            attempt,
            tools,
            batch,
            cancel,
            stop_reason: OnceLock::new(),
            failed_writes: Mutex::default(),
            hand_offs: HandOffs::default(),
            postponed: Mutex::default(),
            drafts: Mutex::default(),
        }
    }

    pub(crate) fn draft(&self, index: usize, block: impl FnOnce() -> Block) {
        if self.run.state().session().journal.store().is_some() {
            lock(&self.drafts).push(Entry::Drafted { index, block: block() });
        }
    }

    /// The entries that put the reply so far on record in `history`.
    pub(crate) fn take_drafts(&self, history: &History) -> Vec<Entry> {
        if history.has_reply() { Vec::new() } else { std::mem::take(&mut *lock(&self.drafts)) }
    }

    /// Whether no more calls may start. A cancellation closes the gate when it is first noticed.
    pub(crate) fn is_closed(&self) -> bool {
        if self.cancel.wind_down.is_cancelled() {
            self.batch.abort();
            return true;
        }
        self.batch.is_aborted()
    }

    /// Completes when no more calls may start.
    pub(crate) async fn closed(&self) {
        tokio::select! {
            biased;
            () = self.cancel.wind_down.cancelled() => {
                self.batch.abort();
            }
            () = self.batch.aborted() => {}
        }
    }

    /// Closes the gate because a call was denied with an order to stop the run.
    pub(crate) fn stop(&self, reason: &str) {
        self.stop_reason.get_or_init(|| reason.to_owned());
        self.batch.abort();
    }

    pub(crate) fn stop_reason(&self) -> Option<&str> {
        self.stop_reason.get().map(String::as_str)
    }
}
