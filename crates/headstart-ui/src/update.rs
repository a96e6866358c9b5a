//! Changes to a chat's screen, in a form that belongs to neither protocol.

use std::pin::Pin;

use futures_core::Stream;
use headstart::{
    event::{PendingCall, Stop},
    message::{ToolCall, ToolResult},
};

use crate::transcript::Exchange;

/// The `data` of each server-sent event of one response. Dropping it does not stop the run.
pub type EventData = Pin<Box<dyn Stream<Item = String> + Send>>;

/// One change. `Started` comes first and `Finished` or `Failed` last. A step is one reply of the
/// model, with the results of its calls.
#[derive(Debug)]
pub(crate) enum Update {
    /// The response begins. It writes the answer of the last of these exchanges.
    Started(Vec<Exchange>),
    StepStarted,
    TextStarted(TextPart),
    TextDelta(TextPart, String),
    TextEnded(TextPart),
    CallOpened {
        id: String,
        name: String,
    },
    InputDelta {
        id: String,
        text: String,
    },
    CallComplete(ToolCall),
    Result(ToolResult),
    /// All that the current step has shown is to be removed. The step goes on.
    StepTakenBack,
    StepFinished,
    Finished {
        stop: Stop,
        /// The calls that the client is asked to answer.
        pending: Vec<PendingCall>,
    },
    Failed(String),
}

/// A stretch of text or of reasoning.
#[derive(Clone, Debug)]
pub(crate) struct TextPart {
    pub(crate) id: String,
    pub(crate) is_reasoning: bool,
}
