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
mod tap;
mod tool_lists;

use std::{
    fmt,
    sync::{Arc, Mutex},
};

use tokio_util::sync::CancellationToken;
use tower::{ServiceBuilder, ServiceExt};

use self::layers::RequestLayers;
pub use self::layers::RequestService;
pub(crate) use self::{
    attempt::is_about_the_reply,
    build::{build, check_options, tools},
    keep_warm::KeepWarm,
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
    Turn {
        retries: Retries,
        /// Cancelled when the round of this request is over.
        round: CancellationToken,
    },
}

impl ModelCall {
    /// A call that gets [one attempt](Tries::Once).
    pub(crate) fn new(cx: RunContext, model: Arc<dyn Model>, request: Request) -> Self {
        Self { request, model, cx, tries: Tries::Once, rounds: 0, passed_layers: None }
    }

    /// The run that asks.
    pub fn context(&self) -> &RunContext {
        &self.cx
    }

    /// Sends the call through its agent's stack, and resolves once the reply has begun. Dropping the
    /// future or the reply cancels the request.
    pub(crate) async fn send(self) -> Result<ReplyStream, Error> {
        self.cx.state().agent().requests.get()?.oneshot(self).await
    }

    fn is_turn(&self) -> bool {
        matches!(self.tries, Tries::Turn { .. })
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

/// The rest of the stack, as a stage sees it.
trait Inner: Next<ModelCall, Output = Result<ReplyStream, Error>> + Clone + Sync {}

impl<S: Next<ModelCall, Output = Result<ReplyStream, Error>> + Clone + Sync> Inner for S {}
