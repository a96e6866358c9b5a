//! Threads: the server holds the conversation, and a request adds only the new messages.

use std::{sync::Arc, time::Duration};

use headstart_model::{
    Error, ErrorKind, ModelEvent, ReplyStream, Request,
    internal::{lock, or_else},
};

use super::{
    decode::MessageDecoder,
    options::Settings,
    request::{self, Thread},
};
use crate::{
    sse,
    wire::{
        Decoder, Endpoint, Events,
        continuation::{Continuations, Digest, HandleSlot, Known},
    },
};

pub(super) const BETA: &str = "message-threads-2026-08-12";

/// Beyond this many threads the oldest is forgotten, and its session sends its whole history again.
const MAX_THREADS: usize = 10_000;

/// How long the server is said to keep a thread after its last request.
const THREAD_LIFETIME: Duration = Duration::from_secs(300);

/// How to go on from a reply.
enum Handle {
    /// Continue the thread that ends in the message with this id.
    Thread {
        id: String,
        /// Whether the thread was created because the server had lost the last one.
        is_replacement: bool,
    },
    /// The server refuses this conversation's threads or keeps losing them, so do not ask again.
    Unthreaded,
}

/// The threads of one model and its clones.
#[derive(Clone, Debug)]
pub(super) struct Threads(Arc<Continuations<Handle>>);

impl Threads {
    pub(super) fn new() -> Self {
        Self(Continuations::new(MAX_THREADS, THREAD_LIFETIME))
    }

    /// Continues a thread if there is one. Failing that it creates one, and failing that it does
    /// without.
    pub(super) fn stream(
        &self,
        endpoint: &Endpoint,
        settings: &Arc<Settings>,
        request: &Request,
    ) -> ReplyStream {
        self.0.stream(Digest::of_preamble(request), &request.messages, |known, slot| {
            let sender = Sender {
                endpoint: endpoint.clone(),
                settings: settings.clone(),
                request: request.clone(),
                slot,
                is_replacement: false,
            };
            match known {
                Some(Known { handle: Handle::Thread { id, is_replacement }, messages }) => {
                    let thread = Thread::Continue { previous_message_id: &id, known: messages };
                    or_else(sender.send(Some(thread)), may_be_about_the_thread, move || {
                        match is_replacement {
                            true => sender.send(None),
                            false => Sender { is_replacement: true, ..sender }.create(),
                        }
                    })
                }
                Some(Known { handle: Handle::Unthreaded, .. }) => sender.send(None),
                None => sender.create(),
            }
        })
    }
}

/// Gateways drop the codes that would say for certain, and a rejected request costs nothing.
fn may_be_about_the_thread(error: &Error) -> bool {
    error.kind() == ErrorKind::InvalidRequest || error.status() == Some(409)
}

/// One request, which can be sent in several forms.
struct Sender {
    endpoint: Endpoint,
    settings: Arc<Settings>,
    request: Request,
    slot: HandleSlot<Handle>,
    is_replacement: bool,
}

impl Sender {
    fn create(self) -> ReplyStream {
        or_else(self.send(Some(Thread::Create)), may_be_about_the_thread, move || self.send(None))
    }

    fn send(&self, thread: Option<Thread<'_>>) -> ReplyStream {
        let decoder = ThreadDecoder {
            inner: MessageDecoder::new(&self.settings.model),
            is_threaded: thread.is_some(),
            slot: self.slot.clone(),
            is_replacement: self.is_replacement,
        };
        let body = request::streamed(&self.settings, self.endpoint.fields(), &self.request, thread);
        self.endpoint.stream(body, decoder)
    }
}

/// Decodes a reply as usual, and leaves its handle in the slot when it ends.
struct ThreadDecoder {
    inner: MessageDecoder,
    is_threaded: bool,
    slot: HandleSlot<Handle>,
    is_replacement: bool,
}

impl Decoder for ThreadDecoder {
    fn event(&mut self, event: &sse::Event<'_>, out: &mut Events) -> Result<(), Error> {
        self.inner.event(event, out)?;
        if let Some(ModelEvent::End(_)) = out.back() {
            *lock(&self.slot) = match self.inner.message_id() {
                Some(id) if self.is_threaded => {
                    Some(Handle::Thread { id: id.to_owned(), is_replacement: self.is_replacement })
                }
                _ => Some(Handle::Unthreaded),
            };
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Events) -> Result<(), Error> {
        self.inner.finish(out)
    }
}
