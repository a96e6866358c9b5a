//! Takes a suspended round up again, with a decision or with an external call's result.

use crate::{
    call::{Dispatcher, Origin},
    engine::{Engine, Next},
    error::{Error, ErrorKind},
    event::EventKind,
    history::{Deferred, Entry},
    message::{CallStatus, ToolCall, ToolResult},
    policy::Verdict,
    scope::Cancel,
    tool::{ToolError, ToolOutput},
};

impl Engine<'_> {
    /// Records the decision, which only one process can, and goes on with the round.
    pub(super) async fn resolve(&mut self, id: String, verdict: Verdict) -> Result<Next, Error> {
        let (denial, stop) = match verdict {
            Verdict::Allow => (None, None),
            Verdict::Deny(reason) => (Some(reason), None),
            Verdict::DenyAndStop(reason) => (Some(reason.clone()), Some(reason)),
            Verdict::Defer => {
                return Err(Error::new(ErrorKind::InvalidRequest, "deferring resolves nothing"));
            }
        };
        let Some(decided) = self.waiting_call(&id) else {
            let message = format!("no call with the id {id:?} is waiting for approval");
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        if decided.external.is_some() && denial.is_none() {
            let message = format!("call {id} runs elsewhere, and needs a result, not an approval");
            return Err(Error::new(ErrorKind::InvalidRequest, message));
        }
        let tools = self.tools().await;
        let denial =
            denial.map(|why| ToolResult::new(&id, CallStatus::Denied, format!("Denied. {why}")));
        let mut entries = vec![Entry::Resolved { id }];
        entries.extend(denial.clone().map(Entry::Finished));
        self.journal().record(|_| Ok(entries)).await?;
        self.announce();
        self.emit_baseline();

        let round = self.open_round();
        let calls = Dispatcher::new(self.cx, tools, &round);
        if let Some(result) = denial {
            self.emit(|| EventKind::CallFinished { result });
        }
        match stop {
            Some(reason) => calls.reply.stop(&reason),
            None => calls.reply.batch.commit(),
        }
        Ok(self.dispatch_unanswered(calls, &round, Some(decided)).await)
    }

    /// Records an external call's result, which only one process can, and goes on with the round.
    pub(super) async fn supply(
        &mut self,
        id: String,
        response: Result<ToolOutput, ToolError>,
    ) -> Result<Next, Error> {
        let Some(waiting) = self.waiting_call(&id) else {
            let message = format!("no call with the id {id:?} is waiting for its result");
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        // Otherwise whoever may send results could answer for a call that nobody has approved.
        if waiting.external.is_none() {
            let message = format!("call {id} needs an approval, not a result");
            return Err(Error::new(ErrorKind::InvalidRequest, message));
        }
        let tools = self.tools().await;
        let round = self.open_round();
        let calls = Dispatcher::new(self.cx, tools, &round);
        let result = calls.result_of_external(waiting, response).await;
        let supplied = Entry::Supplied(result.clone());
        self.journal().record(|_| Ok(vec![supplied])).await?;
        self.announce();
        self.emit_baseline();
        self.emit(|| EventKind::CallFinished { result });
        calls.reply.batch.commit();
        Ok(self.dispatch_unanswered(calls, &round, None).await)
    }

    fn waiting_call(&self, id: &str) -> Option<Deferred> {
        self.journal().read(|history| history.waiting().iter().find(|call| call.id == id).cloned())
    }

    /// Puts the round's calls that have no result back in line, and waits for them. If the `decided`
    /// call is among them, it has been approved.
    async fn dispatch_unanswered(
        &mut self,
        mut calls: Dispatcher,
        round: &Cancel,
        decided: Option<Deferred>,
    ) -> Next {
        let waiting = self.journal().read(|history| history.waiting().to_vec());
        let unanswered: Vec<ToolCall> = self.journal().read(|history| {
            history.round.iter().flat_map(|round| round.unanswered()).cloned().collect()
        });
        for (index, call) in unanswered.into_iter().enumerate() {
            let is_this = |other: &&Deferred| other.id == call.id;
            let (input, origin) = if let Some(approved) = decided.iter().find(is_this) {
                (approved.input.clone(), Origin::Approved)
            } else if let Some(other) = waiting.iter().find(is_this) {
                (other.input.clone(), Origin::StillDeferred)
            } else {
                (call.input.clone(), Origin::New)
            };
            calls.open(index, &call.id, call.name.clone());
            let call = ToolCall::new(call.id, call.name, input).with_vendor(call.vendor);
            calls.complete(index, call, origin);
        }
        self.answer_calls(calls, round, None).await.map_or(Next::Ask, Next::Stop)
    }
}
