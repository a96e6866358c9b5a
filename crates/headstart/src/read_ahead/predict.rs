//! Foreseeing the model's next reply.

use std::sync::Arc;

use super::config::Guess;
use crate::{
    context::RunContext,
    history::without_said_words,
    message::{Message, ToolSpec},
    tool::Registry,
};

/// Foresees replies that are made only of reads. A [`Learner`](super::Learner) is one, and so is a
/// function of a [`Conversation`]. Give it to [`ReadAhead::predict`](super::ReadAhead::predict).
///
/// A wrong prediction can waste reads and requests, and cannot change a run's result. Both methods
/// are called on the async runtime, so they must return at once. A panic in one is logged.
///
/// ```
/// use headstart::read_ahead::{Conversation, Guess, Prediction, ReadAhead};
/// use serde_json::json;
///
/// /// The model usually looks up an order that the caller has just named.
/// fn named_order(conversation: &Conversation) -> Vec<Prediction> {
///     let said = conversation.messages().last().map(|last| last.text()).unwrap_or_default();
///     let ids = said.split([' ', '?', '.']).filter_map(|word| word.parse::<u32>().ok());
///     ids.map(|id| Prediction::new([Guess::new("order", json!({"id": id}))], 0.8)).collect()
/// }
///
/// let read_ahead = ReadAhead::new().predict(named_order).extra_requests(0.5);
/// ```
pub trait Predictor: Send + Sync + 'static {
    /// The replies that may come next. The conversation may itself be a guess.
    fn predict(&self, conversation: &Conversation) -> Vec<Prediction>;

    /// Is told the reply that really came to a real conversation. By default it learns nothing.
    fn observe(&self, _conversation: &Conversation, _reply: &Message) {}
}

impl<F: Fn(&Conversation) -> Vec<Prediction> + Send + Sync + 'static> Predictor for F {
    fn predict(&self, conversation: &Conversation) -> Vec<Prediction> {
        self(conversation)
    }
}

/// A history that awaits the model's reply, as a [`Predictor`] sees it.
#[derive(Clone, Debug)]
pub struct Conversation {
    cx: RunContext,
    messages: Arc<Vec<Message>>,
    tools: Vec<ToolSpec>,
}

impl Conversation {
    pub(crate) fn new(cx: &RunContext, messages: &Arc<Vec<Message>>, tools: &Registry) -> Self {
        let opted_in = tools.iter().filter(|tool| tool.read_ahead.is_some());
        let tools = opted_in.map(|tool| tool.spec.clone()).collect();
        Self { cx: cx.clone(), messages: without_said_words(messages), tools }
    }

    /// The context of the run, or of the session if the person is still speaking.
    pub fn context(&self) -> &RunContext {
        &self.cx
    }

    /// The messages, which end in a prompt or in results. Filler and other words that were
    /// [said](Message::is_said) are left out, since they do not change what the model has to answer.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// The tools that have [opted in](crate::tool::DynTool::read_ahead) to being guessed.
    pub fn tools(&self) -> &[ToolSpec] {
        &self.tools
    }
}

/// A whole reply that the model may give: these calls in this order, and nothing else.
#[derive(Clone, Debug)]
pub struct Prediction {
    pub(crate) calls: Vec<Guess>,
    pub(crate) likelihood: f64,
}

impl Prediction {
    /// A reply that has this `likelihood`, from 0 to 1. The likeliest replies are followed first.
    pub fn new(calls: impl IntoIterator<Item = Guess>, likelihood: f64) -> Self {
        let likelihood = if likelihood.is_nan() { 0.0 } else { likelihood.clamp(0.0, 1.0) };
        Self { calls: calls.into_iter().collect(), likelihood }
    }
}
