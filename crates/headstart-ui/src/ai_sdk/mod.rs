//! The UI message stream of Vercel's AI SDK, as `useChat` reads it.
//!
//! | the client's request | answer it with |
//! |---|---|
//! | `POST /api/chat` | [`Request::answer`], under [`HEADER`] |
//! | `GET /api/chat/{id}/stream` | [`reconnect`], under [`HEADER`] |
//! | loading a page | [`messages`] |
//!
//! It needs version 7.0.138 or later of the `ai` package, which takes a broken reply back on a
//! `reset-step` chunk, and replaces an answer when it reconnects.

mod chunks;
mod history;
mod request;

pub use self::{history::messages, request::Request};
use crate::{response, transcript::Exchange, update::EventData, view::View};

/// The name and the value of the header that marks a response as a UI message stream.
pub const HEADER: (&str, &str) = ("x-vercel-ai-ui-message-stream", "v1");

/// The last answer from its beginning, for `resumeStream`. The client puts it in place of what it
/// has of that answer. If the answer is still being written in this process, the stream follows it.
///
/// Returns `None` if the session has no answer to give, to which the status is 204.
pub fn reconnect(view: impl Into<View>) -> Option<EventData> {
    let view = view.into();
    let exchanges = Exchange::all_of(&view);
    let has_answer = exchanges.last().is_some_and(|last| !last.replies.is_empty());
    (has_answer || view.session.watch().is_some())
        .then(|| chunks::encode(response::replay(view), chunks::Encoder::default()))
}
