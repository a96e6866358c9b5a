//! What a run tells the outside: events as it goes, and an outcome at its end.

mod attempts;
mod emitter;
mod outcome;
mod queue;
mod subscribers;
mod timeline;

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

pub(crate) use self::{
    emitter::{Emitter, Observer},
    queue::EventQueue,
    subscribers::Subscribers,
    timeline::Checks,
};
pub use self::{
    outcome::{Outcome, PendingCall, RunError, Stop},
    timeline::{
        Analysis, Breakdown, CallTiming, GuessFate, GuessTiming, GuessedRequestTiming,
        RequestTiming, Timeline, TimingTrace, Wait,
    },
};
use crate::{
    error::{Error, ErrorKind},
    json::Json,
    message::{Block, Message, Notice, ToolCall, ToolResult, Usage},
};

/// Names one run, in every process. It is written as a UUID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RunId(Uuid);

impl RunId {
    pub(crate) fn new() -> Self {
        Self(Uuid::new_v4())
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for RunId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let malformed = |_| Error::new(ErrorKind::InvalidRequest, "a run's id is a UUID");
        text.parse().map(Self).map_err(malformed)
    }
}

impl Serialize for RunId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for RunId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// Something that happened in a run. It serializes as one flat object with a `type`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
    /// The id of the run's session. A sub-agent has a session of its own, and so has the fork that
    /// answers an independent notice.
    pub session: Arc<str>,
    /// The run that it happened in.
    pub run: RunId,
    /// The reply that it belongs to, counted from 1 in each run; 0 before the first.
    pub attempt: u32,
    /// When it happened, on the clock of the run's [`Timeline`].
    #[serde(rename = "at_ms", serialize_with = "millis")]
    pub at: Duration,
}

/// The kinds of [`Event`]. An `index` is a block's position in its reply.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// The run's turn has come. Its prompt is stored, if there is a store.
    #[non_exhaustive]
    RunStarted {},
    /// A notice has entered the history.
    #[non_exhaustive]
    NoticeDelivered {
        /// Its source.
        source: String,
    },
    /// An independent notice is being answered, by the run that this event belongs to.
    #[non_exhaustive]
    AsideStarted {
        /// The notice.
        notice: Notice,
    },
    /// Older messages were replaced by a summary.
    #[non_exhaustive]
    Compacted {
        /// How many.
        messages: usize,
    },
    /// A reply begins.
    #[non_exhaustive]
    AttemptStarted {
        /// The name of the model that was asked.
        model: String,
    },
    /// The reply comes from another model than the one that was asked, such as a
    /// [fallback](crate::model::Fallback). It precedes the reply's content.
    #[non_exhaustive]
    AnsweredBy {
        /// That model's name.
        model: String,
    },
    /// More text.
    #[non_exhaustive]
    TextDelta {
        /// The block.
        index: usize,
        /// The new text.
        text: String,
    },
    /// Words that were [said](crate::session::Session::say) in the assistant's voice, and that no
    /// model has streamed.
    #[non_exhaustive]
    Said {
        /// All of them.
        text: String,
    },
    /// More reasoning.
    #[non_exhaustive]
    ThinkingDelta {
        /// The block.
        index: usize,
        /// The new text.
        text: String,
    },
    /// A block other than a call is whole.
    #[non_exhaustive]
    BlockComplete {
        /// Its position.
        index: usize,
        /// The block.
        block: Block,
    },
    /// A call is complete and in line. A `CallFinished` follows, unless the call is deferred.
    #[non_exhaustive]
    CallQueued {
        /// Its position.
        index: usize,
        /// The call.
        call: ToolCall,
    },
    /// A call is waiting for the approver.
    #[non_exhaustive]
    ApprovalRequested {
        /// The call's id.
        id: String,
    },
    /// A call waits for approval while the conversation [goes on](crate::policy::Verdict::DeferAndContinue).
    /// That is on record, so any process can decide it.
    #[non_exhaustive]
    CallDeferred {
        /// The call.
        call: PendingCall,
    },
    /// A call has passed the gate.
    #[non_exhaustive]
    CallStarted {
        /// The call's id.
        id: String,
    },
    /// A running call has something to show. Pieces follow one another like output on a terminal.
    #[non_exhaustive]
    CallProgress {
        /// The call's id.
        id: String,
        /// The new text.
        text: String,
    },
    /// A call has its result, whether or not it ran.
    #[non_exhaustive]
    CallFinished {
        /// The result.
        result: ToolResult,
        /// The tool's name.
        name: String,
        /// The time from its start to its result, if it started.
        #[serde(rename = "duration_ms", serialize_with = "optional_millis")]
        duration: Option<Duration>,
    },
    /// Background work has ended.
    #[non_exhaustive]
    TaskFinished {
        /// Its real result, under the id of the call that began it.
        result: ToolResult,
    },
    /// A read has begun that the model has not asked for.
    #[non_exhaustive]
    GuessStarted {
        /// The tool's name.
        name: String,
        /// The input that was guessed.
        input: Json,
    },
    /// A call has taken the output of a guess, and so does not run its tool.
    #[non_exhaustive]
    GuessTaken {
        /// The call's id.
        id: String,
    },
    /// A guess is given up: it failed, went stale, gave way, or was never asked for.
    #[non_exhaustive]
    GuessWasted {
        /// The tool's name.
        name: String,
        /// The input that was guessed.
        input: Json,
    },
    /// A request is sent as a [guess](crate::read_ahead). Nothing of its reply is an event until it is
    /// taken.
    #[non_exhaustive]
    RequestGuessed {},
    /// The loop has taken a guessed request's reply, and so sends no request.
    #[non_exhaustive]
    GuessedReplyTaken {
        /// How long the request had been under way.
        #[serde(rename = "head_start_ms", serialize_with = "millis")]
        head_start: Duration,
    },
    /// A guessed request is given up: it failed, gave way, or was not the loop's request.
    #[non_exhaustive]
    GuessedReplyWasted {
        /// What it used.
        usage: Usage,
    },
    /// A write has returned after its call was given up, on a timeout or an interrupt. The model
    /// hears of it with the next request.
    #[non_exhaustive]
    LateResult {
        /// What it returned, under the id of its call.
        result: ToolResult,
    },
    /// Nothing of this attempt enters the history, and none of its writes started. Take back what
    /// you showed of it.
    #[non_exhaustive]
    AttemptVoid {
        /// The cause.
        reason: String,
    },
    /// The model will be asked again after a failure.
    #[non_exhaustive]
    Retrying {
        /// The failure.
        reason: String,
        /// How long the run waits first.
        #[serde(rename = "delay_ms", serialize_with = "millis")]
        delay: Duration,
    },
    /// The run goes on, but not quite as it was set up: the provider took a request only in a
    /// changed form, the server drops part of the prompt, or the model is in a loop.
    #[non_exhaustive]
    Warning {
        /// What happened, for a person to read.
        message: String,
        /// Whether the server has dropped part of the prompt, so that the reply may be a guess.
        is_prompt_cut: bool,
    },
    /// A tool has [handed](crate::tool::ToolContext::hand_off) the session to another agent, which
    /// goes on with the run.
    #[non_exhaustive]
    HandedOff {
        /// The name of that agent.
        agent: String,
    },
    /// The history that the other events of a [live](crate::session::Run::live) run add to. It comes
    /// before the first reply.
    #[non_exhaustive]
    Baseline {
        /// The messages, up to the run's prompt or the suspended reply that the run goes on with.
        /// For a reader that joins a long run late, they include the run's earlier rounds.
        messages: Vec<Message>,
        /// If the first message is a summary, how many messages of the
        /// [transcript](crate::session::Session::transcript) it stands for, the omitted included.
        #[serde(skip_serializing_if = "Option::is_none")]
        summarised: Option<usize>,
    },
    /// The model has begun to write a call. It is queued only if it becomes complete.
    #[non_exhaustive]
    CallOpened {
        /// Its position.
        index: usize,
        /// The call's id.
        id: String,
        /// The tool's name.
        name: String,
    },
    /// More of an open call's input.
    #[non_exhaustive]
    InputDelta {
        /// The call's position.
        index: usize,
        /// The new piece of JSON text.
        text: String,
    },
    /// A request has ended and is charged to the run. It may be one that was void, or one made
    /// on the side, as for a summary.
    #[non_exhaustive]
    RequestCharged {
        /// Its tokens and cost.
        usage: Usage,
    },
    /// What the history keeps of this attempt. It is less than was streamed if the reply broke
    /// after a write had started. An attempt has either this event or an `AttemptVoid`.
    #[non_exhaustive]
    ReplyKept {
        /// The reply.
        reply: Message,
    },
    /// An event of a run inside one of this run's calls.
    #[non_exhaustive]
    Nested {
        /// The call's id.
        id: String,
        /// The inner run's event.
        event: Box<Event>,
    },
    /// The reader fell behind, and events were dropped here.
    #[non_exhaustive]
    Lost {
        /// How many.
        count: u64,
    },
    /// The run is over.
    #[non_exhaustive]
    RunFinished {
        /// Why. In JSON it is a name, with a `reason` beside it if it [has one](Stop::reason).
        #[serde(flatten, serialize_with = "stop_and_reason")]
        stop: Stop,
        /// The answer.
        text: String,
        /// The error, if the run ends in one.
        error: Option<String>,
        /// What the run used.
        usage: Usage,
    },
}

fn stop_and_reason<S: Serializer>(stop: &Stop, serializer: S) -> Result<S::Ok, S::Error> {
    let name = stop.to_string();
    let reason = stop.reason().map(|reason| ("reason", reason));
    serializer.collect_map([("stop", name.as_str())].into_iter().chain(reason))
}

fn millis<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_micros() as f64 / 1e3)
}

fn optional_millis<S: Serializer>(time: &Option<Duration>, out: S) -> Result<S::Ok, S::Error> {
    match time {
        Some(time) => millis(time, out),
        None => out.serialize_none(),
    }
}

#[cfg(test)]
mod tests;
