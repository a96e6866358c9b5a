//! Calls that wait for approval while the conversation goes on.
//!
//! Such a call is *postponed*: its round closes with a result that says so. An approval makes it one
//! of the history's tasks, so the lease covers it and a crash reports it as lost. Its real result
//! enters the inbox.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Entry, History, InboxItem, InboxKind, StoredOptions, inbox::DECIDED_SOURCE};
use crate::{
    event::PendingCall,
    json::Json,
    message::{Notice, ToolResult},
    util::is_default,
};

/// A postponed call, with all that another process needs to run it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Postponed {
    pub(crate) id: String,
    pub(crate) tool: String,
    /// The input that would run.
    pub(crate) input: Json,
    /// The name of the agent that asked, whose tool, guards and layers apply.
    pub(crate) agent: String,
    /// The options of the run that asked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) options: StoredOptions,
    /// The entry that postponed it, once there is one.
    #[serde(skip)]
    pub(crate) seq: u64,
}

impl Postponed {
    pub(crate) fn to_pending(&self) -> PendingCall {
        PendingCall {
            id: self.id.clone(),
            name: self.tool.clone(),
            input: self.input.clone(),
            is_external: false,
            in_background: true,
        }
    }
}

impl History {
    pub(crate) fn postponed_call(&self, id: &str) -> Option<&Postponed> {
        self.postponed.iter().find(|call| call.id == id)
    }

    /// The entry for a result of the open round, whose call may be among the `postponed`. A call that
    /// the provider has withdrawn from the reply waits for nothing.
    pub(crate) fn finishing(&self, result: ToolResult, postponed: &[Postponed]) -> Entry {
        let is_in_reply =
            |id: &str| self.round.iter().flat_map(|round| round.calls()).any(|call| call.id == id);
        match postponed.iter().find(|call| call.id == result.id && is_in_reply(&call.id)) {
            Some(call) => Entry::Postponed { call: call.clone(), result },
            None => Entry::Finished(result),
        }
    }

    /// Applies [`Entry::Approved`].
    pub(super) fn approve(&mut self, id: String) -> Result<(), &'static str> {
        let call = self.take_postponed(&id).ok_or("approves a call that does not wait")?;
        self.tasks.insert(id, call.tool.clone());
        self.approved = Some(call);
        Ok(())
    }

    pub(super) fn approved_call(&self, id: &str) -> Option<&Postponed> {
        self.approved.as_ref().filter(|call| call.id == id)
    }

    pub(super) fn take_postponed(&mut self, id: &str) -> Option<Postponed> {
        let position = self.postponed.iter().position(|call| call.id == id)?;
        Some(self.postponed.remove(position))
    }

    /// What a copy's model is told of the postponed calls. They stay with the original, or one
    /// approval in each would run them twice.
    pub(super) fn postponed_for_copy(&self) -> Vec<InboxItem> {
        let ended = self.inbox.values().filter(|it| it.source.as_deref() == Some(DECIDED_SOURCE));
        let ended = ended.map(|item| InboxItem { kind: InboxKind::Quiet, ..item.clone() });
        ended.chain(self.postponed_elsewhere()).collect()
    }

    fn postponed_elsewhere(&self) -> Option<InboxItem> {
        let running = self.approved.iter().filter(|call| self.tasks.contains_key(&call.id));
        let mut calls = Vec::new();
        for call in running.chain(&self.postponed) {
            calls.push(json!({"id": call.id, "tool": call.tool, "input": call.input.as_str()}));
        }
        if calls.is_empty() {
            return None;
        }
        let event = "This conversation is a copy. These calls are pending in the original, and \
                     may take effect there. Their results will not come here.";
        let payload = json!({"event": event, "calls": calls});
        Some(InboxItem::new(InboxKind::Quiet, &Notice::new("fork", payload)))
    }
}
