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
