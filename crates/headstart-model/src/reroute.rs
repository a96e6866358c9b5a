//! Sends a request to another model than the one that it was changed for.
//!
//! Recovery changes a request for the model that refused it. A spare has refused nothing, so it
//! gets the request as the application made it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Poll, ready},
};

use futures_util::{StreamExt, stream};

use crate::{
    Error, ErrorKind, Model, ReplyStream, Request,
    refusal::{differ, is_blocked},
};

/// A request before and after recovery changed it.
#[derive(Debug)]
pub(crate) struct Adapted {
    before: Request,
    after: Request,
    is_rerouted: AtomicBool,
}

impl Request {
    /// Takes note that recovery has made this request out of `before`.
    pub(crate) fn adapted_from(mut self, before: Self) -> Self {
        let after = self.clone();
        self.adapted = Some(Arc::new(Adapted { before, after, is_rerouted: false.into() }));
        self
    }

    /// Whether another model was asked, so that a reply proves nothing about the changes.
    pub(crate) fn was_rerouted(&self) -> bool {
        self.adapted.as_ref().is_some_and(|adapted| adapted.is_rerouted.load(Relaxed))
    }
}

/// Asks `model` without recovery's changes, and with them only if it refuses that.
pub(crate) fn reroute(model: Arc<dyn Model>, request: Request) -> ReplyStream {
    let Some(adapted) = &request.adapted else { return model.stream(request) };
    let Adapted { before, after, is_rerouted } = &**adapted;
    is_rerouted.store(true, Relaxed);

    // A layer may have changed the request since, as to hide something. Such a part stays as it is.
    let mut plain = request.clone();
    plain.adapted = None;
    plain.adjustments = before.adjustments.clone();
    if Arc::ptr_eq(&plain.messages, &after.messages) {
        plain.messages = before.messages.clone();
    }
    if Arc::ptr_eq(&plain.tools, &after.tools) {
        plain.tools = before.tools.clone();
    }
    if plain.max_tokens == after.max_tokens {
        plain.max_tokens = before.max_tokens;
    }
    if (&plain.system, &plain.output_schema) == (&after.system, &after.output_schema) {
        plain.system = before.system.clone();
        plain.output_schema = before.output_schema.clone();
    }
    if !differ(&plain, &request) {
        return model.stream(plain);
    }
    let is_curable = |error: &Error| is_about_the_request(error) && !is_blocked(error);
    or_else(model.stream(plain), is_curable, move || model.stream(request))
}

/// Whether the model is well, and has rejected this one request. A 404 is a model that is gone.
pub(crate) fn is_about_the_request(error: &Error) -> bool {
    use ErrorKind::{ContextTooLong, InvalidRequest, Limit, StaleThinking, Unsupported};
    matches!(error.kind(), ContextTooLong | InvalidRequest | Limit | StaleThinking | Unsupported)
        && !error.is_retryable()
        && error.status() != Some(404)
}

/// The events of `first`, or those of `second` if `first` fails before the reply has begun with an
/// error that `is_curable`.
pub fn or_else(
    first: ReplyStream,
    is_curable: fn(&Error) -> bool,
    second: impl FnOnce() -> ReplyStream + Send + 'static,
) -> ReplyStream {
    let mut current = first;
    let mut second = Some(second);
    Box::pin(stream::poll_fn(move |cx| {
        loop {
            let item = ready!(current.poll_next_unpin(cx));
            match &item {
                Some(Ok(event)) if !event.begins_reply() => {}
                Some(Err(error)) if is_curable(error) => {
                    if let Some(second) = second.take() {
                        tracing::debug!(%error, "sending the request in another form");
                        current = second();
                        continue;
                    }
                }
                _ => second = None,
            }
            return Poll::Ready(item);
        }
    }))
}
