//! Anthropic's Messages API.

mod advice;
mod block;
mod builder;
mod catalog;
mod decode;
mod message;
mod options;
mod request;
mod strict;
mod threads;
mod tool_changes;
mod usage;

use std::sync::Arc;

pub use self::{
    builder::AnthropicBuilder,
    options::{Effort, PromptCache, ThinkingDisplay, ThinkingMode, ToolSearch},
};
use self::{decode::MessageDecoder, options::Settings, threads::Threads};
use headstart_model::{
    Error, Model, ModelInfo, ReplyStream, Request, RequestKind, WarmUp, internal::tap,
};

use crate::wire::{Body, Decoder, Endpoint, explained, split_think_tags};

/// The name on the vendor data of this wire.
const WIRE: &str = "anthropic";

/// The type of the vendor block that holds a code execution container's id. It is not a block of
/// the API's: the id goes back as the request's `container`.
const CONTAINER: &str = "container";

/// A model behind Anthropic's Messages API, or behind any server that speaks it.
///
/// Clones share their connections.
///
/// ```
/// use headstart::model::{Anthropic, Effort, Model, ThinkingMode};
///
/// let model = Anthropic::builder("claude-sonnet-5-6")
///     .base_url("http://127.0.0.1:8080")
///     .api_key("unused")
///     .thinking(ThinkingMode::Adaptive)
///     .effort(Effort::High)
///     .build()?;
/// assert_eq!(model.info().context_window(), Some(1_000_000));
/// # Ok::<(), headstart::Error>(())
/// ```
///
/// # What goes back to the model
///
/// The API checks parts of earlier replies against what it sent. So thinking, citations, calls to
/// server tools and blocks of unknown types go back unchanged, down to the order of their keys and
/// the digits of their numbers. What the API would reject is left out: blank text, thinking that
/// ends a message, a call to a server tool that was cut off, and another wire's data.
///
/// If a reply used a code execution container, the following requests ask for the same one, until a
/// user message holds no results. To keep a container longer, set the `container`
/// [field](AnthropicBuilder::body_field).
///
/// Images must be JPEG, PNG, GIF or WebP, and documents PDF, UTF-8 text or a URL.
///
/// # Strict schemas
///
/// The schema of a strict tool or a typed answer is rewritten into the subset that the provider
/// enforces. Objects are closed, `oneOf` becomes `anyOf`, and a constraint such as `maximum` moves
/// into the description. Input is still checked against the original.
///
/// A map, a value of any type, a schema that refers to its own root and one that is over 64 levels
/// deep are [`Unsupported`](headstart_model::ErrorKind::Unsupported). The provider itself rejects
/// other recursion, and too many strict tools or optional fields.
///
/// # Stop reasons
///
/// | `stop_reason` | [`StopReason`](headstart_model::StopReason) |
/// |---|---|
/// | `tool_use`, `end_turn`, `stop_sequence` | `Done` |
/// | `pause_turn`, `compaction` | `Paused` |
/// | `max_tokens` | `MaxTokens` |
/// | `model_context_window_exceeded` | `ContextFull` |
/// | `refusal` | `Refusal` |
/// | `schema_enforcement_failed` | `Withdrawn` |
///
/// # Limits
///
/// - Calls to Anthropic's browser and computer tools are ordered by their declared effects, like
///   any others. To keep them in order, declare none, or have them all write one resource.
/// - A warm-up that fills the cache is billed as a cache write. With an output schema, a forced
///   call or a thinking budget, the API fills the cache only for a real reply, so the start of one
///   is billed too.
/// - The `resumption` beta is not used.
#[derive(Clone, Debug)]
pub struct Anthropic {
    endpoint: Endpoint,
    settings: Arc<Settings>,
    /// Set if the server is asked to hold conversations.
    threads: Option<Threads>,
    /// Worked out once, since a run asks for it several times in each round.
    info: ModelInfo,
}

impl Anthropic {
    /// A model with the default options.
    ///
    /// The key is `ANTHROPIC_API_KEY` or else `ANTHROPIC_AUTH_TOKEN`. `ANTHROPIC_BASE_URL` names a
    /// server other than Anthropic's, which needs no key.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`](headstart_model::ErrorKind::Config) if none is set, or one is malformed.
    pub fn from_env(model: impl Into<String>) -> Result<Self, Error> {
        Self::builder(model).build()
    }

    /// Starts from the default options.
    pub fn builder(model: impl Into<String>) -> AnthropicBuilder {
        AnthropicBuilder::new(model.into())
    }

    pub(super) fn body(&self, request: &Request) -> Result<Body, Error> {
        request::streamed(&self.settings, self.endpoint.fields(), request, None)
    }

    pub(super) fn decoder(&self) -> impl Decoder + use<> {
        MessageDecoder::new(self.name())
    }
}

impl Model for Anthropic {
    fn name(&self) -> &str {
        &self.settings.model
    }

    fn stream(&self, request: Request) -> ReplyStream {
        // A thread can be continued only once, and that is for the conversation's next turn.
        let reply = match self.threads.as_ref().filter(|_| request.kind == RequestKind::Turn) {
            Some(threads) => threads.stream(&self.endpoint, &self.settings, &request),
            None => self.endpoint.stream(self.body(&request), self.decoder()),
        };
        let sent = request::sent(&self.settings, &request);
        let (settings, choice) = (self.settings.clone(), request.tool_choice);
        let reply = tap(reply, move |item| {
            if let Err(error) = item {
                *error = advice::name_the_option(error.clone(), &settings, &choice);
            }
        });
        explained(split_think_tags(reply, || None), sent, self.endpoint.fields())
    }

    fn info(&self) -> ModelInfo {
        self.info.clone()
    }

    fn warm_up(&self, prefix: Option<Request>) -> WarmUp {
        let Self { endpoint, settings, .. } = self.clone();
        Box::pin(async move {
            let body =
                prefix.and_then(|prefix| request::warm(&settings, endpoint.fields(), prefix));
            endpoint.warm_up(body.transpose()?).await
        })
    }
}
