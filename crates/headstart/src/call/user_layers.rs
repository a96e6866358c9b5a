//! The application's tower layers, as one layer of the stack.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::{BoxFuture, Either};
use tower::{Layer, Service, ServiceExt, util::BoxCloneSyncService};

use super::shared;
use crate::{context::Call, error::BoxError, tool::ToolOutput};

/// The service that a [layer](crate::AgentBuilder::layer) wraps: the layers inside it, then the
/// gate and the call's tool.
///
/// A tool's own error comes out as it was, so a retry policy can downcast it. The gate admits a
/// write once: a layer that calls again gets the first failure's text back.
#[derive(Clone)]
pub struct ToolService(BoxCloneSyncService<Call, ToolOutput, BoxError>);

impl Service<Call> for ToolService {
    type Response = ToolOutput;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<ToolOutput, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, call: Call) -> Self::Future {
        self.0.call(call)
    }
}

impl fmt::Debug for ToolService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolService").finish_non_exhaustive()
    }
}

type BoxedLayer = Box<dyn Fn(ToolService) -> ToolService + Send + Sync>;

/// Layers of the application, the outermost first.
#[derive(Default)]
pub(crate) struct UserLayers(Vec<BoxedLayer>);

impl UserLayers {
    pub(crate) fn push<L>(&mut self, layer: L)
    where
        L: Layer<ToolService> + Send + Sync + 'static,
        L::Service: Service<Call, Response = ToolOutput> + Clone + Send + Sync + 'static,
        <L::Service as Service<Call>>::Error: Into<BoxError>,
        <L::Service as Service<Call>>::Future: Send,
    {
        self.0.push(Box::new(move |inner| {
            ToolService(BoxCloneSyncService::new(layer.layer(inner).map_err(Into::into)))
        }));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<S> Layer<S> for UserLayers
where
    S: Service<Call, Response = ToolOutput, Error = BoxError> + Clone + Send + Sync + 'static,
    S::Future: Send,
{
    type Service = Wrapped<S>;

    fn layer(&self, inner: S) -> Wrapped<S> {
        if self.is_empty() {
            return Wrapped::Bare(inner);
        }
        let mut service = ToolService(BoxCloneSyncService::new(inner));
        for layer in self.0.iter().rev() {
            service = layer(service);
        }
        Wrapped::Layered(Arc::new(service))
    }
}

/// A service inside the application's layers. With no layers, nothing is boxed.
#[derive(Clone)]
pub(crate) enum Wrapped<S> {
    Bare(S),
    /// Behind an `Arc`, so that the stages around it can be cloned without the application's code.
    Layered(Arc<ToolService>),
}

impl<S: Service<Call, Response = ToolOutput, Error = BoxError>> Service<Call> for Wrapped<S> {
    type Response = ToolOutput;
    type Error = BoxError;
    type Future = Either<S::Future, BoxFuture<'static, Result<ToolOutput, BoxError>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        match self {
            Self::Bare(inner) => inner.poll_ready(cx),
            // Each call readies a clone of its own.
            Self::Layered(_) => Poll::Ready(Ok(())),
        }
    }

    fn call(&mut self, call: Call) -> Self::Future {
        match self {
            Self::Bare(inner) => Either::Left(inner.call(call)),
            Self::Layered(layers) => {
                let mut layers = ToolService::clone(layers);
                Either::Right(Box::pin(async move {
                    shared::unlocked_while_waiting(&call, layers.ready()).await?;
                    layers.call(call).await
                }))
            }
        }
    }
}
