//! OpenAI's Chat Completions API, as the many servers that copy it speak it.

mod builder;
mod calls;
mod chunk;
mod decode;
mod message;
mod reasoning;
mod redirect;
mod request;
pub(crate) mod setup;
mod strict;
mod unknown;

use std::sync::Arc;

use futures_util::TryStreamExt;

pub use self::builder::OpenAiBuilder;
use self::{decode::ChatDecoder, reasoning::Reasoning};
pub(super) use self::{message::media_url, strict::tighten};
use headstart_model::{Error, Model, ModelInfo, ReplyStream, Request, WarmUp, message::Price};

use crate::wire::{Body, Decoder, Endpoint, explained, split_think_tags};

/// The name on the vendor data of this wire.
const WIRE: &str = "openai";

/// A model behind a Chat Completions endpoint, such as llama.cpp's, Ollama's, vLLM's or OpenAI's.
/// OpenAI's current models take tools only through [`Responses`](super::Responses).
///
/// This wire has no event for the end of a call, so a call starts when its JSON object closes. One
/// with no arguments at all waits for the reply to end cleanly. Clones share their connections.
///
/// ```
/// use headstart::model::{Model, OpenAi};
///
/// let model = OpenAi::builder("qwen3:8b")
///     .base_url("http://127.0.0.1:11434/v1")
///     .body_field("temperature", serde_json::json!(0.2))
///     .context_window(32_768)
///     .build()?;
/// assert_eq!(model.name(), "qwen3:8b");
/// # Ok::<(), headstart::Error>(())
/// ```
///
/// # Requests
///
/// The wire has no flag for a failed call, so the text of its result begins with `Error:`. A
/// result's images and documents go in a user message after the results. A document is a PDF or
/// UTF-8 text. OpenAI's own servers and Azure's get the limit on a reply as
/// `max_completion_tokens`.
///
/// Reasoning, signatures and unknown members of a call go back as they came, even an empty
/// `reasoning_content`, and so do a message's unknown lists and objects. Reasoning that follows a
/// reply's last text or call is dropped.
///
/// Claude caches a prompt only when asked, so a model with `claude` in its name gets a top-level
/// `cache_control`, here and on [`Responses`](super::Responses).
///
/// # Strict schemas
///
/// The schema of a strict tool or a typed answer is rewritten into the form that OpenAI accepts.
/// Every object is closed, every property becomes required, and `oneOf` becomes `anyOf`. To keep a
/// property optional, let it be `null`. A map, and a schema that is over 64 levels deep, are
/// [`Unsupported`](headstart_model::ErrorKind::Unsupported).
#[derive(Clone, Debug)]
pub struct OpenAi {
    endpoint: Endpoint,
    settings: Arc<Settings>,
}

#[derive(Clone, Debug, Default)]
struct Settings {
    model: String,
    max_tokens: Option<u32>,
    wait_for_finish: bool,
    /// Whether the server is OpenAI's own or Azure's, whose newer models reject fields that others need.
    is_official: bool,
    price: Option<Price>,
    context_window: Option<u64>,
}

impl OpenAi {
    /// A model with the default options.
    ///
    /// `OPENAI_BASE_URL` names the server and `OPENAI_API_KEY` is the key. Without a base URL the
    /// server is OpenAI's, and only then is a missing key an error.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`](headstart_model::ErrorKind::Config) if neither is set, or one is malformed.
    pub fn from_env(model: impl Into<String>) -> Result<Self, Error> {
        Self::builder(model).build()
    }

    /// Starts from the default options.
    pub fn builder(model: impl Into<String>) -> OpenAiBuilder {
        OpenAiBuilder::new(model.into())
    }

    pub(super) fn body(&self, request: &Request) -> Result<Body, Error> {
        request::encode(&self.settings, self.endpoint.fields(), request)
    }

    pub(super) fn decoder(&self) -> impl Decoder + use<> {
        ChatDecoder::new(self.name(), self.settings.wait_for_finish)
    }
}

impl Model for OpenAi {
    fn name(&self) -> &str {
        &self.settings.model
    }

    fn stream(&self, request: Request) -> ReplyStream {
        let reply = self.endpoint.stream(self.body(&request), self.decoder());
        let reply = Box::pin(reply.map_err(redirect::point_to_responses));
        let reply = split_think_tags(reply, Reasoning::tagged);
        explained(reply, request::sent(&self.settings, &request), self.endpoint.fields())
    }

    fn info(&self) -> ModelInfo {
        let settings = self.settings.clone();
        ModelInfo::default()
            .with_provider("openai")
            .with_context_window(settings.context_window)
            .with_prices(move |model| settings.price.filter(|_| model == settings.model))
    }

    /// Only connects: this wire has no request that fills a cache without writing a reply.
    fn warm_up(&self, _prefix: Option<Request>) -> WarmUp {
        let endpoint = self.endpoint.clone();
        Box::pin(async move { endpoint.warm_up(None).await })
    }
}
