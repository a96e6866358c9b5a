//! The stored format. `docs/storage.md` describes it; what has been released must open for ever.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    error::{Error, ErrorKind},
    json::Json,
    message::{Block, Message, Notice, ToolResult},
    store::Record,
};

/// The newest format. Each record is written in the oldest format that has its kind of entry.
const LATEST_FORMAT: u32 = 2;
const TASK_SOURCE: &str = "background_task";
const LATE_SOURCE: &str = "late_result";
pub(super) const REWIND_SOURCE: &str = "rewind";
/// The sources of the notices in which the runtime says what became of calls.
pub(super) const CALL_NOTICE_SOURCES: [&str; 3] = [TASK_SOURCE, LATE_SOURCE, REWIND_SOURCE];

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
        /// The agent that the session had been handed to before these messages. Since format 2.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        hand_off: Option<String>,
    },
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
    /// A call has its result. One that hands the session off is in format 2.
    Finished(ToolResult),
    /// The reply as it is kept, in place of its draft. `tokens` is the size of the context after it.
    Replied { blocks: Vec<Block>, paused: bool, tokens: u64 },
    /// The draft is dropped: nothing started after all.
    Voided {},
    /// These calls of the reply wait. A reader that does not know `options` passes over them, so they
    /// need no new format. External calls do: since format 2.
    Suspended {
        calls: Vec<Deferred>,
        #[serde(default, skip_serializing_if = "StoredOptions::is_default")]
        options: StoredOptions,
    },
    /// The calls that were waiting for approval still are, and now these are too. Since format 2.
    AlsoSuspended { calls: Vec<Deferred> },
    /// One of the calls that wait for approval has been decided.
    Resolved { id: String },
    /// An external call that was waiting has its result. Since format 2.
    Supplied(ToolResult),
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
        /// Whether calls keep reasoning that is plain text, which some servers require. Since
        /// format 2.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        keeps_reasoning: bool,
    },
    /// The note replaces each image and document in these messages, which the provider rejected.
    Withheld { from: usize, to: usize, note: String },
    /// The messages lose their reasoning, which the provider rejected.
    ThinkingDropped {},
    /// Only the first `kept` messages stay. The open round goes too, and so do the inbox items that
    /// are no notices. The item tells of the writes that stay done. Since format 2.
    Rewound {
        kept: usize,
        task: String,
        #[serde(rename = "mail", default, skip_serializing_if = "Option::is_none")]
        item: Option<InboxItem>,
    },
    /// The replies from message `from` on, a suspended one included, keep only the first `bytes` of
    /// all their text. Since format 2.
    Truncated { from: usize, bytes: usize },
}

/// A prompt, a notice or a system note that waits in a session's inbox for the next request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct InboxItem {
    pub(crate) kind: InboxKind,
    /// The notice's source, unless this is a prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) source: Option<String>,
    pub(crate) blocks: Vec<Block>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum InboxKind {
    /// A run's prompt. It needs an answer, but starts no other run if its own ends first.
    Prompt,
    /// It needs an answer, and wakes an idle session.
    Waking,
    /// It goes along with the next request.
    Quiet,
    /// A fork is answering it.
    Held,
    /// A fork's exchange, which joins the history without a request.
    Answered,
}

impl InboxItem {
    pub(crate) fn new(kind: InboxKind, notice: &Notice) -> Self {
        Self { kind, source: Some(notice.source().to_owned()), blocks: vec![notice.to_block()] }
    }

    /// A message from the runtime itself to the model. Unlike a notice it is not marked as data, so it must
    /// quote nothing from outside.
    pub(crate) fn system_note(text: &str) -> Self {
        Self {
            kind: InboxKind::Quiet,
            source: None,
            blocks: vec![Block::text(format!("[{text}]"))],
        }
    }

    pub(crate) fn is_task_result(&self) -> bool {
        self.source.as_deref() == Some(TASK_SOURCE)
    }

    /// A notice that says how background work ended.
    pub(crate) fn task_result(kind: InboxKind, tool: &str, result: &ToolResult) -> Self {
        Self::of_result(kind, TASK_SOURCE, tool, result)
    }

    /// A notice of what a write returned after its call was given up. It wakes nobody.
    pub(crate) fn late_result(tool: &str, result: &ToolResult) -> Self {
        Self::of_result(InboxKind::Quiet, LATE_SOURCE, tool, result)
    }

    fn of_result(kind: InboxKind, source: &str, tool: &str, result: &ToolResult) -> Self {
        let payload = json!({"id": result.id, "tool": tool, "status": result.status, "output": result.text()});
        let mut item = Self::new(kind, &Notice::new(source, payload));
        let media = result.content.iter().filter(|block| block.as_text().is_none());
        item.blocks.extend(media.cloned());
        item
    }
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

/// The options of a suspended run that are plain data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StoredOptions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tools: Option<Vec<String>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) single_call: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) max_tokens: Option<u32>,
}

impl StoredOptions {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Serialize, Deserialize)]
struct Envelope<E> {
    format: u32,
    seq: u64,
    entry: E,
}

impl Entry {
    fn format(&self) -> u32 {
        let hands_off = |result: &ToolResult| result.hand_off.is_some();
        match self {
            Self::AlsoSuspended { .. } | Self::Rewound { .. } | Self::Truncated { .. } => 2,
            Self::Supplied(_) => 2,
            // A reader of format 1 would pass over a hand-off, and let the wrong agent answer.
            Self::Finished(result) if hands_off(result) => 2,
            Self::Forked { hand_off: Some(_), .. } => 2,
            Self::Forked { messages, .. }
                if messages.iter().flat_map(Message::results).any(hands_off) =>
            {
                2
            }
            Self::Suspended { calls, .. } if calls.iter().any(|it| it.external.is_some()) => 2,
            Self::Compacted { keeps_reasoning: true, .. } => 2,
            _ => 1,
        }
    }

    pub(super) fn encode(&self, seq: u64) -> Result<Record, Error> {
        let text = serde_json::to_string(&Envelope { format: self.format(), seq, entry: self });
        text.map(Record::new).map_err(|error| Error::new(ErrorKind::Store, error.to_string()))
    }

    /// Reads the record at `seq`. An error says what is wrong with it.
    pub(super) fn decode(record: &Record, seq: u64) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let damaged = |error: serde_json::Error| {
            // The caller names the record's real line.
            format!("is damaged ({error})").replace(" at line 1 column ", " at column ")
        };
        let Header { format } = serde_json::from_str(record.as_str()).map_err(damaged)?;
        if !(1..=LATEST_FORMAT).contains(&format) {
            return Err(format!(
                "is in format {format}, and this release reads formats 1 to {LATEST_FORMAT}"
            ));
        }
        let envelope: Envelope<Self> = serde_json::from_str(record.as_str()).map_err(damaged)?;
        if envelope.entry.format() != format {
            return Err(format!("is damaged (format {format} has no such entry)"));
        }
        if envelope.seq != seq {
            return Err("is out of sequence: a record is missing or repeated".to_owned());
        }
        Ok(envelope.entry)
    }
}
