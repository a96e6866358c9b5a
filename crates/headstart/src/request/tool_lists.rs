//! The stage that tells a wire which tools the conversation's earlier requests had, so that a change
//! of tools need not cost the provider's prompt cache.

use std::sync::Mutex;

use super::{Inner, ModelCall, Tries};
use crate::{
    error::Error,
    model::{ReplyStream, RequestKind, ToolLists},
    util::lock,
};

/// Only a turn adds to the session's lists. Any other request works on a copy.
pub(super) async fn add(mut call: Box<ModelCall>, next: impl Inner) -> Result<ReplyStream, Error> {
    let lists = call.cx.state().session().slots.get::<Mutex<ToolLists>>();
    let (tools, messages) = (&call.request.tools, &call.request.messages[..]);
    call.request.tool_lists = match (&call.tries, call.request.kind, messages) {
        (Tries::Turn(_), ..) => lock(&lists).record(tools, messages),
        (_, RequestKind::Guess, _) => lock(&lists).clone().record(tools, messages),
        (_, RequestKind::FollowUp, [turn @ .., _]) => lock(&lists).clone().record(tools, turn),
        _ => ToolLists::default(),
    };
    next.run(call).await
}
