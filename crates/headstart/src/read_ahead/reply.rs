//! One guessed request, and its reply so far.

use std::{
    sync::{Arc, Mutex, OnceLock},
    task::{Context, Poll, ready},
};

use futures_util::{StreamExt, stream};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::{
    allowance::Basis,
    compare::{has_other_ids, is_same_request, may_be_signed},
    table::Caller,
};
use crate::{
    context::Profile,
    error::{Error, ErrorKind},
    message::{Block, ToolSpec},
    model::{Model, ModelEvent, ReplyStream, Request},
    scope::Meter,
    util::lock,
};

/// A reply that grows beyond this before it is taken is read no further until then.
const MAX_HELD_BYTES: usize = 1 << 20;

/// It holds no context once it has been [stopped](Self::stop) or taken, so a session can keep it
/// without keeping itself alive.
pub(crate) struct GuessedRequest {
    pub(super) basis: Basis,
    pub(super) likelihood: f64,
    pub(super) caller: Caller,
    /// Counts this request alone. Its charges also reach the run's meter.
    pub(crate) meter: Arc<Meter>,
    pub(crate) span: Span,
    /// Cancelled once it has been taken or given up.
    pub(crate) over: CancellationToken,
    /// The tools that the request offers, once it has been sent.
    pub(crate) offered: OnceLock<Arc<[ToolSpec]>>,
    reply: Mutex<HeldReply>,
}

#[derive(Default)]
struct HeldReply {
    /// The request as the application's layers left it, once it has passed them.
    request: Option<(Arc<dyn Model>, Request)>,
    events: Vec<ModelEvent>,
    bytes: usize,
    /// The events to come. There are none after the reply's end, a failure or a stop.
    rest: Option<ReplyStream>,
    sent: Option<Instant>,
    ended: Option<Instant>,
    is_taken: bool,
}

/// What became of a guess that was sent.
#[derive(Clone, Copy)]
pub(super) struct Fate {
    pub(super) sent: Instant,
    /// When its reply ended, or it was taken or stopped.
    pub(super) ended: Instant,
    pub(super) is_taken: bool,
}

/// A reply that the loop has taken.
pub(crate) struct Taken {
    pub(crate) events: ReplyStream,
    /// Whether it is good only if nothing in it is signed.
    pub(crate) has_other_ids: bool,
}

impl GuessedRequest {
    pub(super) fn new(run: &Profile, basis: Basis, likelihood: f64) -> Self {
        Self {
            basis,
            likelihood,
            caller: Caller::of(run),
            meter: Arc::new(Meter::new(Some(run.meter.clone()), [])),
            span: tracing::info_span!(
                "guess_request",
                headstart.guess = tracing::field::Empty,
                headstart.guess.likelihood = likelihood,
                headstart.guess.head_start = tracing::field::Empty,
            ),
            over: CancellationToken::new(),
            offered: OnceLock::new(),
            reply: Mutex::default(),
        }
    }

    /// Holds the reply to `request` for the loop, and returns a copy of it. Reading the copy is what
    /// reads the reply, and the copy ends when the reply is taken.
    ///
    /// Fails if one of the application's layers sends the guess a second time.
    pub(crate) fn hold(
        self: Arc<Self>,
        model: Arc<dyn Model>,
        request: Request,
        events: ReplyStream,
    ) -> Result<ReplyStream, Error> {
        let mut reply = lock(&self.reply);
        if self.over.is_cancelled() || self.offered.set(request.tools.clone()).is_err() {
            return Err(Error::new(
                ErrorKind::Closed,
                "the guess is over, or has been sent before",
            ));
        }
        (reply.request, reply.rest) = (Some((model, request)), Some(events));
        reply.sent = Some(Instant::now());
        drop(reply);
        Ok(Box::pin(stream::poll_fn(move |cx| lock(&self.reply).poll_next(cx))))
    }

    /// Hands the reply over, if it answers exactly this request and has not failed. Unless
    /// `is_unsigned` is known of the model's replies, one to made-up ids must prove it by its end.
    pub(super) fn take(
        &self,
        model: &Arc<dyn Model>,
        real: &Request,
        is_unsigned: bool,
    ) -> Option<Taken> {
        let mut reply = lock(&self.reply);
        let (asked, request) = reply.request.as_ref()?;
        if !Arc::ptr_eq(asked, model) || !is_same_request(request, real) {
            return None;
        }
        let has_other_ids = has_other_ids(request);
        let is_whole = matches!(reply.events.last(), Some(ModelEvent::End(_)));
        let is_doubtful = reply.events.iter().any(may_be_signed) || !(is_unsigned || is_whole);
        if (!is_whole && reply.rest.is_none()) || (has_other_ids && is_doubtful) {
            return None;
        }
        self.over.cancel();
        (reply.request, reply.is_taken) = (None, true);
        let so_far = stream::iter(std::mem::take(&mut reply.events)).map(Ok);
        let events = Box::pin(so_far.chain(stream::iter(reply.rest.take()).flatten()));
        Some(Taken { events, has_other_ids })
    }

    /// Cancels the request, unless it has been taken, and says what became of it if it was sent. Of
    /// several callers, each gets the same answer, and none returns before the request is charged.
    pub(super) fn stop(&self) -> Option<Fate> {
        self.over.cancel();
        let mut reply = lock(&self.reply);
        (reply.request, reply.events, reply.rest) = (None, Vec::new(), None);
        let (sent, is_taken) = (reply.sent?, reply.is_taken);
        Some(Fate { sent, ended: *reply.ended.get_or_insert_with(Instant::now), is_taken })
    }
}

impl HeldReply {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<ModelEvent, Error>>> {
        let Some(rest) = self.rest.as_mut().filter(|_| self.bytes <= MAX_HELD_BYTES) else {
            return Poll::Ready(None);
        };
        let item = ready!(rest.poll_next_unpin(cx));
        if let Some(Ok(event)) = &item {
            self.bytes += size(event);
            self.events.push(event.clone());
        }
        if matches!(item, None | Some(Err(_) | Ok(ModelEvent::End(_)))) {
            (self.rest, self.ended) = (None, Some(Instant::now()));
        }
        Poll::Ready(item)
    }
}

/// About how much memory an event takes.
fn size(event: &ModelEvent) -> usize {
    let content = match event {
        ModelEvent::Text(_, text)
        | ModelEvent::Thinking(_, text)
        | ModelEvent::CallInput(_, text) => text.len(),
        ModelEvent::Block(_, Block::Vendor(vendor)) => vendor.json.as_str().len(),
        ModelEvent::Block(_, block) => block.as_text().map_or(0, str::len),
        _ => 0,
    };
    size_of::<ModelEvent>() + content
}
