//! The application's tower layers, around the one router.

use std::{
    fmt,
    sync::Mutex,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use tower::{Layer, Service, ServiceExt, util::BoxCloneSyncService};

use crate::{
    error::BoxError,
    tool::{Call, ToolOutput},
    util::lock,
};

/// The service that a [layer](crate::AgentBuilder::layer) wraps: the layers inside it, then the
/// gate and the call's tool.
///
/// A tool's own error comes out as it was, so a retry policy can downcast it. The gate admits a
/// write once: a layer that calls again gets the first failure's text back.
#[derive(Clone)]
pub struct ToolService(BoxCloneSyncService<Call, ToolOutput, BoxError>);

pub(crate) type Stack = ToolService;

impl ToolService {
    fn router() -> Self {
        Self(BoxCloneSyncService::new(tower::service_fn(|call: Call| async move {
            let job = call.launch.and_then(|job| job.upgrade());
            job.ok_or("the call is not ready to run, or already has its result")?.launch().await
        })))
    }
}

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

/// A layer without its type.
pub(crate) struct BoxedLayer(Box<dyn Fn(ToolService) -> ToolService + Send + Sync>);

impl BoxedLayer {
    pub(crate) fn new<L>(layer: L) -> Self
    where
        L: Layer<ToolService> + Send + Sync + 'static,
        L::Service: Service<Call, Response = ToolOutput> + Clone + Send + Sync + 'static,
        <L::Service as Service<Call>>::Error: Into<BoxError>,
        <L::Service as Service<Call>>::Future: Send,
    {
        Self(Box::new(move |inner| {
            ToolService(BoxCloneSyncService::new(layer.layer(inner).map_err(Into::into)))
        }))
    }
}

/// An agent's layers, applied once for each depth of nesting. A call holds a limiter's permit while
/// the run nested in it works, so the two must not draw on the same permits.
pub(crate) struct Stacks {
    layers: Vec<BoxedLayer>,
    by_depth: Mutex<Vec<Stack>>,
}

impl Stacks {
    pub(crate) fn new(layers: Vec<BoxedLayer>) -> Self {
        Self { layers, by_depth: Mutex::default() }
    }

    /// The stack for runs at `depth`, the first layer outermost; `None` if there are no layers.
    pub(crate) fn at(&self, depth: usize) -> Option<Stack> {
        if self.layers.is_empty() {
            return None;
        }
        let mut stacks = lock(&self.by_depth);
        while stacks.len() <= depth {
            stacks.push(
                self.layers.iter().rfold(ToolService::router(), |inner, layer| layer.0(inner)),
            );
        }
        stacks.get(depth).cloned()
    }
}
