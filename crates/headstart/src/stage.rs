//! Lets an async function be a tower layer, so that each stage of a stack reads as plain code.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    task::{Context, Poll},
};

use tower::{Layer, Service, ServiceExt};

use crate::{
    error::{Error, ErrorKind},
    util::panic_text,
};

/// Builds a stack, in which a layer of the application may panic.
pub(crate) fn apply_layers<S>(build: impl FnOnce() -> S) -> Result<S, Error> {
    catch_unwind(AssertUnwindSafe(build)).map_err(|panic| {
        let message = format!("a layer panicked when it was applied: {}", panic_text(&*panic));
        Error::new(ErrorKind::Config, message)
    })
}

/// The layer that calls `function` with each request and the service inside it.
pub(crate) fn stage<F>(function: F) -> StageLayer<F> {
    StageLayer { function }
}

pub(crate) struct StageLayer<F> {
    function: F,
}

impl<F: Clone, S> Layer<S> for StageLayer<F> {
    type Service = Stage<F, S>;

    fn layer(&self, next: S) -> Stage<F, S> {
        Stage { function: self.function.clone(), next }
    }
}

/// A stage is always ready. Its function readies the next service when it needs it.
#[derive(Clone)]
pub(crate) struct Stage<F, S> {
    function: F,
    next: S,
}

impl<F, S, Request, Fut, T, E> Service<Request> for Stage<F, S>
where
    F: Fn(Request, S) -> Fut,
    S: Clone,
    Fut: Future<Output = Result<T, E>>,
{
    type Response = T;
    type Error = E;
    type Future = Fut;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), E>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Fut {
        (self.function)(request, self.next.clone())
    }
}

/// The rest of the stack, as a stage sees it. It stands for the bounds of a tower service.
pub(crate) trait Next<Request>: Send + 'static {
    type Output;

    /// Readies the service and calls it.
    fn run(self, request: Request) -> impl Future<Output = Self::Output> + Send + 'static;
}

impl<S, Request> Next<Request> for S
where
    S: Service<Request> + Send + 'static,
    S::Future: Send,
    Request: Send + 'static,
{
    type Output = Result<S::Response, S::Error>;

    fn run(self, request: Request) -> impl Future<Output = Self::Output> + Send + 'static {
        self.oneshot(request)
    }
}
