//! OpenAI's Responses API.

mod builder;
mod decode;
mod event;
mod item;
mod message;
mod output;
mod request;
mod settings;
#[cfg(feature = "websocket")]
mod socket;
mod streamed;
#[cfg(feature = "websocket")]
mod websocket;

use std::sync::Arc;

pub use self::builder::ResponsesBuilder;
use self::{decode::ResponseDecoder, request::Form, settings::Settings};
use headstart_model::{Error, Model, ModelInfo, ReplyStream, Request, WarmUp};

use crate::wire::{Body, Decoder, Endpoint, explained, split_think_tags};

/// A model behind OpenAI's Responses API, or behind any server that speaks it.
///
/// OpenAI's current models take tools only on this API. Every request asks the server to store
/// nothing, and carries the model's earlier reasoning back in its encrypted form. Clones share
/// their connections.
///
/// ```
/// use headstart::model::{Effort, Model, Responses};
///
/// let model = Responses::builder("gpt-6-sol")
///     .base_url("http://127.0.0.1:8080/v1")
///     .api_key("unused")
///     .effort(Effort::Low)
///     .build()?;
/// assert_eq!(model.name(), "gpt-6-sol");
/// # Ok::<(), headstart::Error>(())
/// ```
///
/// # Calls
///
/// A call starts when its arguments form one whole JSON object. The API's events that close a call
/// do not count, because they also come for a call that the token limit has cut. A call with no
/// arguments starts when the model begins its next item or the response completes.
///
/// A tool is strict only if its spec says so, and its schema is then rewritten as for
/// [`OpenAi`](crate::OpenAi). The API has no flag for a failed call, so the text of its result
/// begins with `Error:`. Prompts and results can hold images and documents, which are PDF, UTF-8
/// text or a URL.
///
/// Two special types of tool that the application runs are supported. Attach the declaration with
/// [`ToolSpec::with_vendor`](headstart_model::message::ToolSpec::with_vendor), under the wire name
/// `responses`. Their input does not show whether it was cut, so they start like a call with no
/// arguments. Declaring the computer or the local shell tool is an error.
///
/// | declaration | the tool's input |
/// |---|---|
/// | `{"type": "custom"}`, with any `description` and `format` | `{"input": "the model's free text"}` |
/// | `{"type": "apply_patch"}`, on a tool named `apply_patch` | the call's `operation` object |
///
/// # What goes back to the model
///
/// Each request repeats the output items of earlier replies, unchanged and in order, with these
/// exceptions:
///
/// - A blank message is left out, and so is reasoning that no other item follows.
/// - If the history has dropped a reply's reasoning, as a compaction does, its other items go
///   without their ids, which the API would reject.
/// - A call has the status `completed`, and a new `call_id` if the session had already used its
///   own.
/// - If a hook has edited a message, the new text is sent.
///
/// # How a response ends
///
/// | ending | [`StopReason`](headstart_model::StopReason) |
/// |---|---|
/// | `completed` | `Done`, or `Refusal` if a message holds a refusal |
/// | `incomplete`, for `max_output_tokens` | `MaxTokens` |
/// | `incomplete`, for `content_filter` | `Refusal` |
/// | `failed`, or an `error` event | an error, which is retryable unless its code blames the request or the account |
#[derive(Clone, Debug)]
pub struct Responses {
    endpoint: Endpoint,
    settings: Arc<Settings>,
    /// Set if requests go over WebSockets, and not as `POST`s.
    #[cfg(feature = "websocket")]
    websockets: Option<websocket::WebSockets>,
}

impl Responses {
    /// A model with the default options.
    ///
    /// `OPENAI_API_KEY` is the key, and `OPENAI_BASE_URL` names a server other than OpenAI's.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`](headstart_model::ErrorKind::Config) if neither is set, or one is malformed.
    pub fn from_env(model: impl Into<String>) -> Result<Self, Error> {
        Self::builder(model).build()
    }

    /// Starts from the default options.
    pub fn builder(model: impl Into<String>) -> ResponsesBuilder {
        ResponsesBuilder::new(model.into())
    }

    fn new(endpoint: Endpoint, settings: Settings) -> Self {
        let settings = Arc::new(settings);
        Self {
            #[cfg(feature = "websocket")]
            websockets: settings
                .websocket
                .then(|| websocket::WebSockets::new(endpoint.clone(), settings.clone())),
            endpoint,
            settings,
        }
    }

    pub(super) fn body(&self, request: &Request) -> Result<Body, Error> {
        request::encode(&self.settings, self.endpoint.fields(), request, Form::Post)
    }

    pub(super) fn decoder(&self) -> impl Decoder + use<> {
        ResponseDecoder::new(self.name())
    }
}

impl Model for Responses {
    fn name(&self) -> &str {
        &self.settings.model
    }

    fn stream(&self, request: Request) -> ReplyStream {
        let sent = request::sent(&self.settings, &request);
        let read =
            |reply| explained(split_think_tags(reply, || None), sent, self.endpoint.fields());
        #[cfg(feature = "websocket")]
        if let Some(websockets) = &self.websockets {
            return read(websockets.stream(&request));
        }
        read(self.endpoint.stream(self.body(&request), self.decoder()))
    }

    fn info(&self) -> ModelInfo {
        let settings = self.settings.clone();
        ModelInfo::default()
            .with_provider("openai")
            .with_context_window(settings.context_window)
            .with_tool_search(settings.searches_tools)
            .with_prices(move |model| settings.price.filter(|_| model == settings.model))
    }

    /// Opens a connection, and leaves the prompt cache alone.
    fn warm_up(&self, _prefix: Option<Request>) -> WarmUp {
        #[cfg(feature = "websocket")]
        if let Some(websockets) = &self.websockets {
            return Box::pin(websockets.clone().warm_up());
        }
        let endpoint = self.endpoint.clone();
        Box::pin(async move { endpoint.warm_up(None).await })
    }
}
