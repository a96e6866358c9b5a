//! Takes one request to a model, as far as the beginning of its reply.
//!
//! [`build`] makes a turn's request, and [`ModelCall::send`] sends any request through the stack that
//! [`RequestStack::build`] spells out.

mod attempt;
mod build;
mod guess;
mod keep_warm;
mod layers;
mod meter;
mod recovery;
mod retry;
mod side;
mod tool_lists;

use std::{
    fmt,
    future::ready,
    sync::{Arc, Mutex},
};

use tokio_util::sync::CancellationToken;
use tower::ServiceBuilder;

pub use self::layers::RequestService;
use self::layers::{RequestLayers, Sending};
pub(crate) use self::{
    attempt::is_about_the_reply,
    build::{build, check_options, tools},
    keep_warm::{KeepWarm, allow_refreshes},
    meter::require_prices,
    recovery::{Recovery, context_window},
    retry::Retries,
};
use crate::{
    context::RunContext,
    error::Error,
    model::{Model, ReplyStream, Request},
    stage::{Next, apply_layers, stage},
    util::lock,
};

/// An agent's request layers, and the stack once it has been built from them.
#[derive(Default)]
pub(crate) struct RequestStack {
    pub(crate) layers: RequestLayers,
    built: Mutex<Option<RequestService>>,
}

impl RequestStack {
    /// Every stage of a request, from the outside in. `retry::retry` is in `retry.rs`, and so on.
    fn build(&self) -> RequestService {
        let service = ServiceBuilder::new()
            .layer(stage(guess::make_way)) // cancels guesses if the request is held up
            .layer(&self.layers) // the application's
            .layer(stage(tool_lists::add)) // the tools of the earlier requests
            .layer(stage(keep_warm::keep_warm)) // repeats the request while its calls run
            .layer(stage(guess::take_or_send)) // the reply to a guess of this very request
            .layer(stage(retry::retry)) // waits, and sends it again
            .layer(stage(recovery::recover)) // changes it if it is refused
            .layer(stage(attempt::begin)) // tells readers, and waits for the reply to begin
            .layer(stage(guess::heed_limits)) // pauses guessing on a rate limit
            .layer(stage(meter::meter)) // budgets, the charge and the span
            .service_fn(attempt::send);
        RequestService::new(service)
    }

    /// The stack is built on first use, because a layer such as a buffer needs a tokio runtime.
    fn get(&self) -> Result<RequestService, Error> {
        let mut built = lock(&self.built);
        if let Some(stack) = &*built {
            return Ok(stack.clone());
        }
        let stack = apply_layers(|| self.build())?;
        Ok(built.insert(stack).clone())
    }
}

/// A request on its way to a model: what a [request layer](crate::AgentBuilder::request_layer) is
/// given. Cheap to clone.
#[derive(Clone)]
pub struct ModelCall {
    /// The request. Its [`kind`](Request::kind) tells a turn from a summary or a review.
    pub request: Request,
    /// The model to ask.
    pub model: Arc<dyn Model>,
    pub(crate) cx: RunContext,
    pub(crate) tries: Tries,
    /// For a turn, how many rounds the run has had.
    pub(crate) rounds: u32,
    /// For a turn that is kept in the cache: cancelled when its round is over.
    round_ended: Option<CancellationToken>,
    /// Cancelled once the call is past the application's layers, if anything waits for that.
    passed_layers: Option<CancellationToken>,
}

/// How hard the stack tries to get a reply. Every request is metered, whichever it is.
#[derive(Clone)]
pub(crate) enum Tries {
    /// One attempt. Readers hear only of its charge, and the session learns nothing from it.
    Once,
    /// It is retried, and readers hear only of its charges.
    Side(Retries),
    /// It is retried and repaired, and readers hear of each attempt.
    Turn(Retries),
}

impl ModelCall {
    /// A call that gets [one attempt](Tries::Once).
    pub(crate) fn new(cx: RunContext, model: Arc<dyn Model>, request: Request) -> Self {
        let tries = Tries::Once;
        Self { request, model, cx, tries, rounds: 0, round_ended: None, passed_layers: None }
    }

    /// The same call, with another request.
    fn with_request(&self, request: Request) -> Box<Self> {
        let call = Self::new(self.cx.clone(), self.model.clone(), request);
        Box::new(Self { tries: self.tries.clone(), rounds: self.rounds, ..call })
    }

    /// The run that asks.
    pub fn context(&self) -> &RunContext {
        &self.cx
    }

    /// Sends the call through its agent's stack, and resolves once the reply has begun. Dropping the
    /// future or the reply cancels the request.
    pub(crate) fn send(self) -> Sending {
        match self.cx.state().agent().requests.get() {
            Ok(stack) => stack.send(Box::new(self)),
            Err(error) => Box::pin(ready(Err(error))),
        }
    }

    fn is_turn(&self) -> bool {
        matches!(self.tries, Tries::Turn(_))
    }
}

impl fmt::Debug for ModelCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelCall")
            .field("model", &self.model)
            .field("kind", &self.request.kind)
            .finish_non_exhaustive()
    }
}

/// The rest of the stack, as a stage sees it. The call is boxed because each stage's future has room
/// for several copies of it, and every session holds those futures until its first token.
trait Inner: Next<Box<ModelCall>, Output = Result<ReplyStream, Error>> + Clone + Sync {}

impl<S: Next<Box<ModelCall>, Output = Result<ReplyStream, Error>> + Clone + Sync> Inner for S {}
