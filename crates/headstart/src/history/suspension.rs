//! A round whose calls wait for approvals, or for results from elsewhere. Its records take space that
//! is linear in the number of calls.

use std::collections::HashMap;

use super::{Deferred, Entry, History, Postponed, entry::StoredOptions, round::OpenRound};
use crate::{
    event::PendingCall,
    message::{Block, Message, Role},
};

/// How many waiting calls are written out again when a round is suspended anew. It is simpler to
/// repeat a few.
const MAX_REPEATED: usize = 16;

impl History {
    /// The calls that wait for an approval or a result.
    pub(crate) fn waiting(&self) -> &[Deferred] {
        self.round.as_ref().map_or(&[], |round| &round.deferred)
    }

    /// The postponed calls, and then those that the open round waits for.
    pub(crate) fn pending(&self) -> Vec<PendingCall> {
        let pending = |call: &Deferred| PendingCall {
            id: call.id.clone(),
            name: call.tool.clone(),
            input: call.input.clone(),
            is_external: call.external.is_some(),
            in_background: false,
        };
        let postponed = self.postponed.iter().map(Postponed::to_pending);
        postponed.chain(self.waiting().iter().map(pending)).collect()
    }

    /// The suspended reply, and then the results that its calls have so far.
    pub(crate) fn pending_messages(&self) -> Vec<Message> {
        if self.waiting().is_empty() { Vec::new() } else { self.open_round() }
    }

    /// The messages, and then the reply whose calls are not all answered, with its results so far.
    pub(crate) fn with_open_round(&self) -> Vec<Message> {
        self.messages.iter().cloned().chain(self.open_round()).collect()
    }

    fn open_round(&self) -> Vec<Message> {
        let Some(round) = &self.round else { return Vec::new() };
        let reply = Message::new(Role::Assistant, round.reply.iter().flatten().cloned());
        let results = reply.calls().filter_map(|call| round.results.get(&call.id));
        let results = Message::new(Role::User, results.cloned().map(Block::Result));
        if results.blocks().is_empty() { vec![reply] } else { vec![reply, results] }
    }

    /// Whether the open round's reply is on record whole.
    pub(crate) fn has_reply(&self) -> bool {
        self.round.as_ref().is_some_and(|round| round.reply.is_some())
    }

    /// Whether this write of the open round has started, here or elsewhere.
    pub(crate) fn has_started(&self, call: &str) -> bool {
        self.round.as_ref().is_some_and(|round| round.started.contains(call))
    }

    /// The entry that suspends the round on these `calls`, if it needs one. `others_wait` says
    /// whether more calls wait behind them.
    pub(crate) fn suspending(
        &self,
        mut calls: Vec<Deferred>,
        others_wait: bool,
        options: StoredOptions,
    ) -> Option<Entry> {
        let on_record: HashMap<&String, &Deferred> =
            self.waiting().iter().map(|call| (&call.id, call)).collect();
        let mut repeated = 0;
        for call in &mut calls {
            if let Some(earlier) = on_record.get(&call.id) {
                // A call that was already waiting still waits for the same thing.
                call.external = earlier.external;
                repeated += 1;
            }
        }
        let only_adds = repeated == on_record.len() && options == self.options;
        if repeated <= MAX_REPEATED || !only_adds {
            return Some(Entry::Suspended { calls, options });
        }
        calls.retain(|call| !on_record.contains_key(&call.id));
        // Calls that wait behind a deferred one survive a crash only if the suspension is on record.
        (!calls.is_empty() || others_wait).then_some(Entry::AlsoSuspended { calls })
    }
}

impl OpenRound {
    /// Sets the calls that wait.
    pub(super) fn suspend(&mut self, calls: Vec<Deferred>) {
        self.deferred.clear();
        self.also_suspend(calls);
    }

    /// Adds to the calls that wait, and keeps those in the order of the reply.
    pub(super) fn also_suspend(&mut self, calls: Vec<Deferred>) {
        self.resumed = false;
        calls.iter().for_each(|call| _ = self.running.remove(&call.id));
        let handed_out = calls.iter().filter(|call| call.is_external_write());
        self.started.extend(handed_out.map(|call| call.id.clone()));
        self.deferred.extend(calls);
        let in_reply = self.reply.iter().flatten().filter_map(Block::as_call);
        let positions: HashMap<&String, usize> = in_reply.map(|call| &call.id).zip(0..).collect();
        self.deferred.sort_by_key(|call| positions.get(&call.id).copied());
    }

    /// Ends one call's wait, which sets the round going.
    pub(super) fn resume(&mut self, id: &str) {
        self.deferred.retain(|call| call.id != id);
        self.resumed = true;
    }
}
