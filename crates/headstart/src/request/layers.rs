//! The application's tower layers, as one layer of the request stack.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use tower::{Layer, Service};

use super::{Inner, ModelCall, attempt::under_deadlines};
use crate::{
    error::{BoxError, Error, ErrorKind},
    model::ReplyStream,
    stage::Next,
    util::{caught, within},
};

pub(crate) type Sending = BoxFuture<'static, Result<ReplyStream, Error>>;

/// The service that a [request layer](crate::AgentBuilder::request_layer) wraps: the layers inside
/// it, then the retries, the budgets and the model. It is always ready.
///
/// Its future resolves once the reply has begun, and the response is the whole reply's events. A
/// failure before that is the service's error, and a later one is an item of the stream.
#[derive(Clone)]
pub struct RequestService(Arc<dyn Fn(Box<ModelCall>) -> Sending + Send + Sync>);

impl RequestService {
    pub(super) fn new(inner: impl Inner) -> Self {
        Self(Arc::new(move |call| Box::pin(inner.clone().run(call))))
    }

    pub(super) fn send(&self, call: Box<ModelCall>) -> Sending {
        (self.0)(call)
    }
}

impl Service<ModelCall> for RequestService {
    type Response = ReplyStream;
    type Error = Error;
    type Future = Sending;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: ModelCall) -> Sending {
        self.send(Box::new(call))
    }
}

impl fmt::Debug for RequestService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestService").finish_non_exhaustive()
    }
}

/// Layers of the application, the outermost first.
#[derive(Default)]
pub(crate) struct RequestLayers(Vec<Box<dyn Fn(RequestService) -> RequestService + Send + Sync>>);

impl RequestLayers {
    pub(crate) fn push<L>(&mut self, layer: L)
    where
        L: Layer<RequestService> + Send + Sync + 'static,
        L::Service: Service<ModelCall, Response = ReplyStream> + Clone + Send + Sync + 'static,
        <L::Service as Service<ModelCall>>::Error: Into<BoxError>,
        <L::Service as Service<ModelCall>>::Future: Send,
    {
        self.0.push(Box::new(move |inner| {
            let service = layer.layer(inner);
            RequestService(Arc::new(move |call| Box::pin(through(service.clone(), *call))))
        }));
    }
}

impl<S: Inner> Layer<S> for RequestLayers {
    type Service = Layered;

    fn layer(&self, inner: S) -> Layered {
        let innermost = RequestService::new(inner);
        Layered(self.0.iter().rev().fold(innermost, |service, layer| layer(service)))
    }
}

/// The application's layers with the stages inside them, as the stage outside sees them.
#[derive(Clone)]
pub(crate) struct Layered(RequestService);

impl Service<Box<ModelCall>> for Layered {
    type Response = ReplyStream;
    type Error = Error;
    type Future = Sending;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: Box<ModelCall>) -> Sending {
        self.0.send(call)
    }
}

/// Sends a call through one of the application's services, which may fail, panic or stall.
async fn through<E: Into<BoxError>>(
    service: impl Next<ModelCall, Output = Result<ReplyStream, E>>,
    call: ModelCall,
) -> Result<ReplyStream, Error> {
    let cx = call.cx.clone();
    let limits = &cx.state().agent().limits;
    let timeout = limits.layer_timeout;
    let sending = async { service.run(call).await.map_err(Into::into) };
    let failed = |how: String| Error::new(ErrorKind::Hook, format!("a request layer {how}"));
    match within(timeout, caught(sending)).await {
        Some(Ok(Ok(reply))) => Ok(under_deadlines(reply, limits)),
        Some(Ok(Err(error))) => Err(match error.downcast::<Error>() {
            Ok(ours) => *ours,
            Err(theirs) => failed(format!("failed: {theirs}")).with_source(theirs),
        }),
        Some(Err(panic)) => Err(failed(format!("panicked: {panic}"))),
        None => Err(failed(format!("gave no reply in {timeout:?}"))),
    }
}
