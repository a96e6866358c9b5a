//! The layer that classifies a call and waits for its turn.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;
use tower::{Layer, Service, util::Oneshot};

use crate::{
    effects::Effects,
    refused::Refused,
    ticket::{Reservation, Ticketed},
    turn::Turn,
};

/// Classifies each call, and passes it on once the earlier calls that conflict with it have ended
/// and its batch allows it to start.
///
/// The classifier is a service from the request to its [`Effects`]. It runs at once, while earlier
/// calls are still running, and later calls wait for it, so it should be quick and always ready. If
/// it fails, so does the call. For a call that cannot be classified but should run, return
/// `Effects::everything().irreversible()`.
#[derive(Clone, Debug)]
pub struct OrderLayer<C> {
    classifier: C,
}

impl<C> OrderLayer<C> {
    /// A layer that asks `classifier` what each call touches.
    pub fn new(classifier: C) -> Self {
        Self { classifier }
    }
}

impl<C: Clone, S> Layer<S> for OrderLayer<C> {
    type Service = Order<C, S>;

    fn layer(&self, inner: S) -> Order<C, S> {
        Order { classifier: self.classifier.clone(), inner }
    }
}

/// The service that an [`OrderLayer`] makes.
///
/// It is always ready, and readies a clone of the inner service only when a call's turn has come.
/// So no call holds a permit of the inner service while it waits for another.
#[derive(Clone, Debug)]
pub struct Order<C, S> {
    classifier: C,
    inner: S,
}

impl<C, S, R> Service<Ticketed<R>> for Order<C, S>
where
    R: Clone,
    C: Service<R, Response = Effects> + Clone,
    C::Error: Into<S::Error>,
    S: Service<Ticketed<R>> + Clone,
    S::Error: From<Refused>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = OrderFuture<C, S, R>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Ticketed<R>) -> Self::Future {
        let effects = Oneshot::new(self.classifier.clone(), request.request.clone());
        OrderFuture {
            step: Step::Classifying { effects },
            reservation: request.reservation.take(),
            waiting: Some((self.inner.clone(), request)),
        }
    }
}

pin_project! {
    /// The response of an [`Order`]. When it completes or is dropped, the call gives up its place,
    /// unless its tool is still running.
    pub struct OrderFuture<C, S, R>
    where
        C: Service<R>,
        S: Service<Ticketed<R>>,
    {
        #[pin]
        step: Step<Oneshot<C, R>, Oneshot<S, Ticketed<R>>>,
        // The inner service and its request, until the call's turn has come.
        waiting: Option<(S, Ticketed<R>)>,
        reservation: Option<Reservation>,
    }
}

pin_project! {
    #[project = StepProjection]
    enum Step<E, F> {
        Classifying { #[pin] effects: E },
        Waiting { turn: Turn },
        Calling { #[pin] response: F },
    }
}

impl<C, S, R> OrderFuture<C, S, R>
where
    C: Service<R, Response = Effects>,
    C::Error: Into<S::Error>,
    S: Service<Ticketed<R>>,
    S::Error: From<Refused>,
{
    fn poll_steps(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<<Self as Future>::Output> {
        const FINISHED: &str = "an `OrderFuture` was polled after it had completed";
        let mut this = self.project();
        loop {
            let next = match this.step.as_mut().project() {
                StepProjection::Classifying { effects } => {
                    let effects = ready!(effects.poll(cx)).map_err(Into::into)?;
                    let (_, request) = this.waiting.as_ref().expect(FINISHED);
                    request.ticket.classify(effects);
                    Step::Waiting { turn: request.ticket.turn() }
                }
                StepProjection::Waiting { turn } => {
                    ready!(Pin::new(turn).poll(cx))?;
                    let (inner, request) = this.waiting.take().expect(FINISHED);
                    Step::Calling { response: Oneshot::new(inner, request) }
                }
                StepProjection::Calling { response } => return response.poll(cx),
            };
            this.step.set(next);
        }
    }
}

impl<C, S, R> Future for OrderFuture<C, S, R>
where
    C: Service<R, Response = Effects>,
    C::Error: Into<S::Error>,
    S: Service<Ticketed<R>>,
    S::Error: From<Refused>,
{
    type Output = Result<S::Response, S::Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let response = ready!(self.as_mut().poll_steps(cx));
        // The caller may keep a completed future, and the calls behind it should not wait for that.
        *self.project().reservation = None;
        Poll::Ready(response)
    }
}

impl<C: Service<R>, S: Service<Ticketed<R>>, R> fmt::Debug for OrderFuture<C, S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OrderFuture").finish_non_exhaustive()
    }
}
