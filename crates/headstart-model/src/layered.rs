//! Tower middleware around a model.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use futures_core::future::BoxFuture;
use futures_util::{StreamExt, stream};
use tokio::sync::Mutex;
use tower::{Layer, Service};

use crate::{
    Model, ModelEvent, ModelInfo, ReplyStream, Request, WarmUp,
    error::{BoxError, Error, ErrorKind},
    reroute::reroute,
    wait,
};

/// A model as a tower service. It is always ready.
///
/// Like an HTTP client's, its future resolves when the server begins to answer, and the response is
/// the stream of the whole reply. A failure before that, such as a 429, is the service's error. A
/// later failure is an item of the stream.
#[derive(Clone, Debug)]
pub struct ModelService {
    model: Arc<dyn Model>,
    /// Whether this is the model that a [`Layered`] wraps, and not one that its layer routes to.
    is_wrapped: bool,
}

impl ModelService {
    /// Makes a service of `model`.
    pub fn new(model: impl Model) -> Self {
        Self { model: Arc::new(model), is_wrapped: false }
    }
}

impl Service<Request> for ModelService {
    type Response = ReplyStream;
    type Error = Error;
    type Future = BoxFuture<'static, Result<ReplyStream, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let model = self.model.clone();
        let reply = if self.is_wrapped { model.stream(request) } else { reroute(model, request) };
        Box::pin(answered(reply))
    }
}

/// The reply, once the server has sent anything, even a ping.
async fn answered(mut reply: ReplyStream) -> Result<ReplyStream, Error> {
    let mut event = reply.next().await.transpose()?;
    while event == Some(ModelEvent::Queued) {
        event = wait::own_wait(reply.next()).await.transpose()?;
        if event == Some(ModelEvent::Alive) {
            // This one ends the wait. It does not come from the server.
            event = reply.next().await.transpose()?;
        }
    }
    match event {
        Some(first) => Ok(Box::pin(stream::iter([Ok(first)]).chain(reply))),
        None => Ok(Box::pin(stream::empty())),
    }
}

/// A model inside tower middleware. It keeps the model's name, prices and context window.
///
/// The layer wraps a [`ModelService`], once, and all requests share the result. The time that a
/// request waits for it to be ready does not count as the model's silence. A warm-up goes straight
/// to the model.
///
/// A layer's error keeps its kind if it is an [`Error`]. Any other, such as a timeout's, is a
/// retryable error of kind [`Connection`](ErrorKind::Connection).
///
/// ```
/// use std::time::Duration;
///
/// use headstart::model::{Layered, Model};
/// use tower::ServiceBuilder;
/// # let model = headstart_sim::Sim::new(["Hello."]).with_context_window(200_000);
///
/// let limits = ServiceBuilder::new()
///     .rate_limit(50, Duration::from_secs(60))
///     .timeout(Duration::from_secs(20));
/// # let runtime = tokio::runtime::Runtime::new().unwrap();
/// # let _inside = runtime.enter();
/// let model = Layered::new(model, limits);
/// assert_eq!(model.info().context_window(), Some(200_000));
/// ```
///
/// A wait inside a layer's own future, as behind tower's `Buffer`, does count as silence. No
/// `Buffer` is needed, since the service need not be `Clone`.
#[derive(Clone)]
pub struct Layered {
    model: Arc<dyn Model>,
    alternatives: Vec<Arc<dyn Model>>,
    send: Arc<dyn Fn(Request) -> ReplyStream + Send + Sync>,
}

impl Layered {
    /// Wraps `model` in `layer`, which can be a whole `ServiceBuilder`.
    pub fn new<L, S>(model: impl Model, layer: L) -> Self
    where
        L: Layer<ModelService, Service = S>,
        S: Service<Request, Response = ReplyStream> + Send + 'static,
        S::Error: Into<BoxError> + Send,
        S::Future: Send,
    {
        let model: Arc<dyn Model> = Arc::new(model);
        let service = Arc::new(Mutex::new(
            layer.layer(ModelService { model: model.clone(), is_wrapped: true }),
        ));
        let send = move |request| {
            let service = service.clone();
            wait::open(async move {
                let reply = wait::call_shared(&service, request).await;
                reply.map_err(|error| layer_failed(error.into()))
            })
        };
        Self { model, alternatives: Vec::new(), send: Arc::new(send) }
    }

    /// Declares another model that the layer may send a request to, as a fallback does.
    ///
    /// Its replies are then charged at its own prices, the context window is the smallest that is
    /// known, and deferred tools are left to the provider only if every model searches them.
    #[must_use]
    pub fn with_alternative(mut self, model: impl Model) -> Self {
        self.alternatives.push(Arc::new(model));
        self
    }
}

impl Model for Layered {
    fn name(&self) -> &str {
        self.model.name()
    }

    fn stream(&self, request: Request) -> ReplyStream {
        (self.send)(request)
    }

    fn info(&self) -> ModelInfo {
        ModelInfo::of_group(&*self.model, &self.alternatives)
    }

    fn warm_up(&self, prefix: Option<Request>) -> WarmUp {
        self.model.warm_up(prefix)
    }
}

impl fmt::Debug for Layered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layered")
            .field("model", &self.model)
            .field("alternatives", &self.alternatives)
            .finish_non_exhaustive()
    }
}

fn layer_failed(error: BoxError) -> Error {
    match error.downcast::<Error>() {
        Ok(error) => *error,
        Err(other) => {
            let message = format!("a layer around the model failed: {other}");
            Error::new(ErrorKind::Connection, message).with_source(other)
        }
    }
}
