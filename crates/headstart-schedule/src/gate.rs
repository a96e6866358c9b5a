//! The layer at which a call starts, and after which it cannot be taken back.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::task::JoinHandle;
use tower::{Layer, Service};

use crate::{
    refused::Refused,
    ticket::{GatePass, Ticketed},
};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Admits each call whose turn has come, and runs the inner service in a task of its own, which
/// keeps the call's place in line until it ends.
///
/// A write is admitted once, and nothing is admitted after its batch was
/// [aborted](crate::Batch::abort). Otherwise the response is a [`Refused`].
///
/// If the response is dropped, as by a timeout, a read's task is cancelled and a write's runs on.
/// The inner service is in effect part of the tool: a retry there would repeat a write.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct GateLayer {}

impl GateLayer {
    /// The layer. Its service must be called within a tokio runtime.
    pub fn new() -> Self {
        Self {}
    }
}

impl<S> Layer<S> for GateLayer {
    type Service = Gate<S>;

    fn layer(&self, inner: S) -> Gate<S> {
        Gate { inner }
    }
}

/// The service that a [`GateLayer`] makes. It decides on a call, and calls the inner service, before
/// `call` returns.
#[derive(Clone, Debug)]
pub struct Gate<S> {
    inner: S,
}

impl<S, R> Service<Ticketed<R>> for Gate<S>
where
    S: Service<R>,
    S::Response: Send + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send + 'static,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = GateFuture<S::Response>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Ticketed<R>) -> Self::Future {
        let GatePass { hold, runs_once } = match request.ticket.pass_gate() {
            Ok(pass) => pass,
            Err(refused) => return GateFuture { task: Err(refused), cancel_on_drop: false },
        };
        let work = self.inner.call(request.request);
        let task = tokio::spawn(async move {
            let _place = hold;
            work.await.map_err(Into::into)
        });
        GateFuture { task: Ok(task), cancel_on_drop: !runs_once }
    }
}

/// The response of a [`Gate`]. A panic of the inner service comes out as a
/// [`JoinError`](tokio::task::JoinError).
#[derive(Debug)]
pub struct GateFuture<T> {
    task: Result<JoinHandle<Result<T, BoxError>>, Refused>,
    cancel_on_drop: bool,
}

impl<T> GateFuture<T> {
    /// Leaves a read's task running if the response is dropped, for a caller that stops it itself.
    #[doc(hidden)]
    pub fn without_cancel_on_drop(mut self) -> Self {
        self.cancel_on_drop = false;
        self
    }
}

impl<T> Future for GateFuture<T> {
    type Output = Result<T, BoxError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.task {
            Ok(task) => Poll::Ready(ready!(Pin::new(task).poll(cx))?),
            Err(refused) => {
                // A layer that retries for ever must still let its task be cancelled.
                ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
                Poll::Ready(Err(refused.clone().into()))
            }
        }
    }
}

impl<T> Drop for GateFuture<T> {
    fn drop(&mut self) {
        if self.cancel_on_drop
            && let Ok(task) = &self.task
        {
            task.abort();
        }
    }
}
