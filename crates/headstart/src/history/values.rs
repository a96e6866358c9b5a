//! The values that tools store with a session.
//!
//! Each version of a value names the call that set it, and goes wherever that call goes: a rewind
//! that removes the call uncovers the version before.

use std::collections::{BTreeMap, HashSet};

use super::{Entry, History};
use crate::{json::Json, message::Message};

/// The versions of each key, oldest first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Values(BTreeMap<String, Vec<Version>>);

#[derive(Clone, Debug)]
struct Version {
    /// The entry that set it.
    seq: u64,
    call: String,
    /// `null` if the call removed the value.
    value: Json,
}

impl Values {
    pub(crate) fn get(&self, key: &str) -> Option<Json> {
        let latest = self.0.get(key)?.last()?;
        (latest.value.as_str() != "null").then(|| latest.value.clone())
    }

    pub(super) fn set(&mut self, seq: u64, key: String, call: String, value: Json) {
        let versions = self.0.entry(key).or_default();
        versions.pop_if(|latest| latest.call == call);
        versions.push(Version { seq, call, value });
    }

    /// Keeps the versions that were set by the calls whose ids pass `stays`.
    pub(super) fn retain(&mut self, stays: impl Fn(&str) -> bool) {
        for versions in self.0.values_mut() {
            versions.retain(|version| stays(&version.call));
        }
    }

    /// Drops the versions that no rewind can uncover once a summary has replaced these messages.
    pub(super) fn compact(&mut self, replaced: &[Message]) {
        let calls: HashSet<&String> =
            replaced.iter().flat_map(Message::calls).map(|call| &call.id).collect();
        for versions in self.0.values_mut() {
            if let Some(last) = versions.iter().rposition(|it| calls.contains(&it.call)) {
                versions.drain(..last);
            }
        }
    }

    /// The entries that give a copy the versions whose calls' ids pass `stays`.
    pub(super) fn copying(&self, stays: impl Fn(&str) -> bool) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (key, versions) in &self.0 {
            for Version { call, value, .. } in versions.iter().filter(|it| stays(&it.call)).cloned()
            {
                entries.push(Entry::Stored { key: key.clone(), call, value });
            }
        }
        entries
    }
}

impl History {
    /// Whether the call with this id was postponed, and another call has changed the value since.
    pub(crate) fn has_changed_under(&self, key: &str, id: &str) -> bool {
        let Some(call) = self.approved_call(id) else { return false };
        let versions = self.values.0.get(key).map_or(&[][..], Vec::as_slice);
        let then = versions.iter().rfind(|it| it.seq < call.seq || it.call == id);
        then.map(|it| &it.value) != versions.last().map(|it| &it.value)
    }

    /// Whether a rewind has removed this call, whose tool is still running.
    pub(crate) fn has_removed_call(&self, id: &str) -> bool {
        let mut messages = self.archive.messages.iter().chain(self.messages.iter()).rev();
        // The call may be among the messages that the archive has let go.
        let has_all = self.summarised_count().is_none_or(|it| it == self.archive.messages.len());
        let mut open = self.round.iter().flat_map(|round| round.calls());
        has_all
            && !self.has_started(id)
            && !open.any(|call| call.id == id)
            && !messages.any(|message| message.calls().any(|call| call.id == id))
    }
}
