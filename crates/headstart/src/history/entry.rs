//! The stored format. `docs/reference/storage.md` describes it; what has been released must open for ever.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{InboxItem, Postponed, Said, archive::Archive};
use crate::{
    event::RunId,
    json::Json,
    message::{Block, CallStatus, Message, ToolResult},
    util::is_default,
};

/// One change to a history. Every prefix of a journal is a valid journal.
///
/// Entries hold finished text, never the means to word it, so that a later release rebuilds the
/// same bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    /// The session begins as a copy of another.
    Forked {
        messages: Vec<Message>,
        task: String,
        /// The agent that the session had been handed to before these messages.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        hand_off: Option<String>,
        /// What the summary that begins the messages has replaced.
        #[serde(default, skip_serializing_if = "Archive::is_empty")]
        archive: Archive,
    },
    /// The run that begins has other options than the one before it.
    Options(StoredOptions),
    /// An item enters the inbox. It is known by this entry's sequence number.
    Queued(InboxItem),
    /// A held inbox item is replaced.
    Released {
        seq: u64,
        #[serde(rename = "mail")]
        item: InboxItem,
    },
    /// All inbox items that are not held become one user message.
    Delivered {},
    /// A whole block of a reply that is still streaming.
    Drafted { index: usize, block: Block },
    /// A write or a background call is about to start.
    Started { id: String, tool: String, background: bool },
    /// A call has its result.
    Finished(ToolResult),
    /// The reply as it is kept, in place of its draft. `tokens` is the size of the context after it.
    Replied {
        blocks: Vec<Block>,
        paused: bool,
        tokens: u64,
        /// The run that it is part of, for a barge-in.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        run: Option<RunId>,
    },
    /// The draft is dropped: nothing started after all.
    Voided {},
    /// These calls of the reply wait.
    Suspended {
        calls: Vec<Deferred>,
        #[serde(default, skip_serializing_if = "is_default")]
        options: StoredOptions,
    },
    /// The calls that were waiting for approval still are, and now these are too.
    AlsoSuspended { calls: Vec<Deferred> },
    /// One of the calls that wait for approval has been decided.
    Resolved { id: String },
    /// An external call that was waiting has its result.
    Supplied(ToolResult),
    /// A call waits for approval while the conversation goes on. Its result says so.
    Postponed { call: Postponed, result: ToolResult },
    /// A postponed call has been approved, and is about to run.
    Approved { id: String },
    /// A postponed call has ended, whether or not it ran, and this inbox item tells of it.
    Concluded {
        id: String,
        status: CallStatus,
        #[serde(rename = "mail")]
        item: InboxItem,
    },
    /// The tool of this call has stored a value, or removed it if it is `null`.
    Stored { key: String, call: String, value: Json },
    /// The reply and its results join the messages.
    Settled {},
    /// Background work has ended, and this inbox item tells of it.
    TaskEnded {
        id: String,
        #[serde(rename = "mail")]
        item: InboxItem,
    },
    /// The summary replaces the first `dropped` messages, and the rest lose their reasoning, which
    /// was bound to what went before.
    Compacted {
        dropped: usize,
        summary: Vec<Block>,
        /// Whether calls keep reasoning that is plain text, which some servers require.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        keeps_reasoning: bool,
    },
    /// The note replaces each image and document in these messages, which the provider rejected.
    Withheld { from: usize, to: usize, note: String },
    /// The latest request was refused for what it said. If something new is asked before the next
    /// reply, the note replaces what has come since the last one.
    Refused { note: Block },
    /// The messages lose their reasoning, which the provider rejected.
    ThinkingDropped {},
    /// Only the first `kept` messages stay. The open round goes too, and so do the inbox items that
    /// are no notices. The item tells of the writes that stay done.
    Rewound {
        kept: usize,
        task: String,
        #[serde(rename = "mail", default, skip_serializing_if = "Option::is_none")]
        item: Option<InboxItem>,
        /// The inbox items that this one takes the place of.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        replaces: Vec<u64>,
    },
    /// The replies from message `from` on, a suspended one included, keep only the first `bytes` of
    /// all their text. Only format 2 has it.
    Truncated { from: usize, bytes: usize },
    /// Each of these words becomes a message of the assistant's. They are held while a round is open
    /// or the provider is in the middle of a turn. The note goes before them if there is no message
    /// yet, and after them if the model has something to answer.
    Said {
        words: Vec<Said>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        note: Option<Block>,
    },
    /// The assistant's words at each of these places keep only so many bytes, and the reasoning after
    /// the first cut goes. The places are the messages, then one for a suspended reply, and then the
    /// held words.
    Heard { kept: BTreeMap<usize, usize> },
    /// The process that runs the session's writes is alive. `lingering` says whether a write whose
    /// call was given up is still running.
    Heartbeat { lingering: bool },
}

/// A call that waits for approval or for its result, with the input that would run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Deferred {
    pub(crate) id: String,
    pub(crate) tool: String,
    pub(crate) input: Json,
    /// Set if the call has been handed out to run elsewhere, and waits for its result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) external: Option<External>,
}

impl Deferred {
    pub(crate) fn for_approval(id: String, tool: String, input: Json) -> Self {
        Self { id, tool, input, external: None }
    }

    pub(crate) fn for_result(id: String, tool: String, input: Json, is_write: bool) -> Self {
        let external = if is_write { External::Write } else { External::Read };
        Self { id, tool, input, external: Some(external) }
    }

    /// Whether the call is a write that has been handed out to run elsewhere.
    pub(crate) fn is_external_write(&self) -> bool {
        self.external == Some(External::Write)
    }
}

/// What a call that runs elsewhere does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum External {
    Read,
    Write,
}

/// What is stored of a run's options, for the run that goes on with its work.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StoredOptions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tools: Option<Vec<String>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) single_call: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) max_tokens: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) needs: Needs,
}

/// What a run had that cannot be stored, and that its work must not go on without.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Needs {
    /// The names of the types in the context of the run and of its session.
    pub(crate) context: Vec<String>,
    pub(crate) budget: bool,
    pub(crate) model: bool,
}
