//! One attempt: from the sending of a request to the beginning of its reply.

use std::task::Poll;

use futures_util::{StreamExt, stream};

use super::{Inner, ModelCall};
use crate::{
    error::{Error, ErrorKind},
    model::{Deadlines, ReplyStream},
    refusal::is_unparsed_call,
    scope::Limits,
};

/// The stage that waits for the reply to begin, so that the stages above see a refusal as an error.
pub(super) async fn begin(call: Box<ModelCall>, next: impl Inner) -> Result<ReplyStream, Error> {
    let readers = call.is_turn().then(|| (call.cx.state().emitter.clone(), call.model.clone()));
    let reply = next.run(call).await?;
    let Some((emitter, model)) = readers else { return begun(reply).await };
    emitter.begin_attempt(model.name());
    begun(reply).await.inspect_err(|error| emitter.fail_attempt(error.to_string()))
}

async fn begun(mut reply: ReplyStream) -> Result<ReplyStream, Error> {
    let mut first = loop {
        // A stream of nothing but pings must not keep the worker for itself.
        tokio::task::consume_budget().await;
        match reply.next().await {
            Some(Ok(event)) if !event.begins_reply() => {}
            Some(Err(error)) if !is_about_the_reply(&error) => return Err(error),
            first => break first,
        }
    };
    Ok(Box::pin(stream::poll_fn(move |cx| match first.take() {
        Some(first) => Poll::Ready(Some(first)),
        None => reply.as_mut().poll_next(cx),
    })))
}

/// Whether the request was accepted, and the server then failed to parse what the model wrote.
pub(crate) fn is_about_the_reply(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidRequest | ErrorKind::Server)
        && is_unparsed_call(&error.to_string())
}

/// The bottom of the stack. Nothing is sent until the reply is polled.
pub(super) async fn send(call: Box<ModelCall>) -> Result<ReplyStream, Error> {
    let ModelCall { mut request, model, cx, .. } = *call;
    let limits = &cx.state().agent().limits;
    request.patience = Some(limits.silence_timeout.min(limits.progress_timeout));
    Ok(under_deadlines(model.stream(request), limits))
}

pub(super) fn under_deadlines(reply: ReplyStream, limits: &Limits) -> ReplyStream {
    Deadlines { silence: limits.silence_timeout, progress: limits.progress_timeout }.apply(reply)
}
