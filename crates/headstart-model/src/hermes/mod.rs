//! Tool calls written as `<tool_call>` text, for models and servers that have no other kind.

mod call;
mod parser;
mod prompt;
mod reply;
mod state;
mod tags;

use std::sync::{Arc, atomic::AtomicBool};

use futures_util::stream;

use self::reply::ParsedReply;
use crate::{Model, ModelInfo, ReplyStream, Request, ToolChoice, WarmUp, message::Message};

/// Gives tools to a model that only writes text, in the Hermes format.
///
/// The tools are listed in the system prompt. The model writes each call as a JSON object in
/// `<tool_call>` tags, and the call is complete the instant that object closes. Results go back in
/// `<tool_response>` tags, in the order of the calls. Text in `<think>` tags is reasoning: calls
/// in it are ignored, and it is not sent back. If the model begins to write a call's result itself,
/// the reply ends there, without any usage that the server would have reported later.
///
/// | option | handling |
/// |---|---|
/// | [`ToolChoice::None`] | no tool is listed, and a call that the model writes anyway is dropped |
/// | [`Request::single_call`] | the model is told, and calls after the first are dropped |
/// | [`Request::output_schema`] | passed to the inner model if no tool can be called; else the model is told, and `Run::answer` checks it |
/// | [`ToolChoice::Any`], [`ToolChoice::Tool`], strict tools | refused: a prompt cannot enforce them |
///
/// A refusal is an error of kind [`Unsupported`](crate::ErrorKind::Unsupported).
///
/// ```
/// use headstart::model::*;
///
/// struct Writer;
///
/// impl Model for Writer {
///     fn name(&self) -> &str {
///         "writer"
///     }
///
///     fn info(&self) -> ModelInfo {
///         ModelInfo::default()
///     }
///
///     fn stream(&self, _: Request) -> ReplyStream {
///         let text = r#"<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>"#;
///         let events = [ModelEvent::Text(0, text.into()), ModelEvent::End(StopReason::Done)];
///         Box::pin(futures_util::stream::iter(events.map(Ok)))
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), headstart::Error> {
/// let reply = Reply::read(Hermes::new(Writer).stream(Request::default())).await?;
/// let call = reply.message.calls().next().unwrap();
/// assert_eq!((call.name.as_str(), call.input.as_str()), ("weather", r#"{"city": "Oslo"}"#));
/// # Ok(())
/// # }
/// ```
///
/// # Departures from the format
///
/// | the model writes | what happens |
/// |---|---|
/// | the arguments before the name, as a string, under `parameters`, or not at all | the call runs |
/// | an array of calls in one tag | each is a call, and can start when its object closes |
/// | a whole object with no closing tag | the call runs |
/// | a tag inside a JSON string | it is part of the string |
/// | an object that never closes | the call does not run, and the model is told that it was cut off |
/// | malformed JSON, or XML, in a closed tag | that call gets an error result, and later calls still run |
///
/// Several user messages in a row are merged, since many chat templates need the roles to
/// alternate.
#[derive(Clone, Debug)]
pub struct Hermes {
    inner: Arc<dyn Model>,
    example: Arc<[Message]>,
    open_think: bool,
    /// Whether the latest reply began as reasoning, with no `<think>`.
    began_in_think: Arc<AtomicBool>,
}

impl Hermes {
    /// Wraps a text model, which is never sent a tool, a call or a result except as text.
    pub fn new(inner: impl Model) -> Self {
        Self {
            inner: Arc::new(inner),
            example: prompt::example().into(),
            open_think: false,
            began_in_think: Arc::default(),
        }
    }

    /// Replaces the example exchange that goes before the history whenever tools are on offer.
    ///
    /// Small models copy an exchange far better than they follow an instruction. The default shows
    /// two calls in one reply, to a tool that it marks as made up. Give messages with calls to your
    /// own tools and their results, ending with the assistant's answer, or none to save the tokens.
    #[must_use]
    pub fn with_example(mut self, exchange: impl IntoIterator<Item = Message>) -> Self {
        self.example = exchange.into_iter().collect();
        self
    }

    /// Sets whether a reply begins as reasoning, because the chat template ends the prompt with
    /// `<think>`. Nothing before the reply's `</think>` is then taken for a call.
    ///
    /// It changes nothing where the server sends reasoning apart from text. It is off by default, and
    /// a `</think>` that closes nothing then shows the same. That is slower: a reply with a call
    /// before the tag is asked for again, and later replies are held back until their `</think>`.
    #[must_use]
    pub fn with_open_think(self, open_think: bool) -> Self {
        Self { open_think, ..self }
    }
}

impl Model for Hermes {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn stream(&self, request: Request) -> ReplyStream {
        let text = match prompt::as_text(&request, &self.example) {
            // The reply is one JSON value, in whose strings a tag is only text.
            Ok(text) if text.output_schema.is_some() => return self.inner.stream(text),
            Ok(text) => text,
            Err(error) => return Box::pin(stream::iter([Err(error)])),
        };
        let max_calls = match request.tool_choice {
            ToolChoice::None => 0,
            _ if request.single_call => 1,
            _ => usize::MAX,
        };
        Box::pin(ParsedReply::new(self.inner.stream(text), max_calls, self))
    }

    fn info(&self) -> ModelInfo {
        self.inner.info().with_tool_search(false)
    }

    fn warm_up(&self, prefix: Option<Request>) -> WarmUp {
        match prefix.map(|prefix| prompt::as_text(&prefix, &self.example)).transpose() {
            Ok(prefix) => self.inner.warm_up(prefix),
            Err(error) => Box::pin(async { Err(error) }),
        }
    }
}
