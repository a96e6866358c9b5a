//! WebSocket mode: a connection remembers its latest response, so a request adds only the new items.
//!
//! Each conversation has a connection of its own. The API can put several on one, but the only way
//! to cancel a response is to close its connection, and that would break the others.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use headstart_model::{
    Error, ErrorKind, ModelEvent, ReplyStream, Request, RequestKind,
    internal::{lock, or_else, wait},
};

use super::{
    decode::ResponseDecoder,
    request::{self, Form},
    settings::Settings,
    socket::{IDLE_TIMEOUT, ParkedSocket, Socket},
};
use crate::wire::{
    Endpoint, Events,
    continuation::{Continuations, Digest, HandleSlot, Known},
};

/// Beyond this many idle connections, the one that has waited longest is closed.
const MAX_IDLE_CONNECTIONS: usize = 256;

/// How long a warm-up may take, since no deadline of the runtime covers it.
const WARM_UP_TIMEOUT: Duration = Duration::from_secs(120);

/// A response, and the one connection on which it can be continued.
struct Handle {
    response_id: String,
    socket: ParkedSocket,
}

/// The connections of one model and its clones.
#[derive(Clone, Debug)]
pub(super) struct WebSockets {
    endpoint: Endpoint,
    settings: Arc<Settings>,
    conversations: Arc<Continuations<Handle>>,
    /// The connection that a warm-up has opened, for the next new conversation.
    spare: Arc<Mutex<Option<ParkedSocket>>>,
}

impl WebSockets {
    pub(super) fn new(endpoint: Endpoint, settings: Arc<Settings>) -> Self {
        let conversations = Continuations::new(MAX_IDLE_CONNECTIONS, IDLE_TIMEOUT);
        Self { endpoint, settings, conversations, spare: Arc::default() }
    }

    pub(super) async fn warm_up(self) -> Result<(), Error> {
        let Ok(socket) = tokio::time::timeout(WARM_UP_TIMEOUT, self.connect()).await else {
            let message =
                format!("{} did not answer a warm-up in {WARM_UP_TIMEOUT:?}", self.endpoint);
            return Err(Error::new(ErrorKind::Timeout, message));
        };
        *lock(&self.spare) = Some(socket?.park());
        Ok(())
    }

    /// Continues the conversation on its connection. Failing that, sends all of it on a new one.
    pub(super) fn stream(&self, request: &Request) -> ReplyStream {
        // A response can be continued only once, and that is for the conversation's next turn. Nothing
        // continues any other request, so its connection is not kept.
        if request.kind != RequestKind::Turn {
            let slot = HandleSlot::default();
            return Sender { sockets: self.clone(), request: request.clone(), slot }.send_all();
        }
        // The instructions and the tools go with every request, so they are free to change.
        self.conversations.stream(Digest::default(), &request.messages, |known, slot| {
            let sender = Sender { sockets: self.clone(), request: request.clone(), slot };
            match known {
                Some(known) => {
                    or_else(sender.clone().send_new(known), may_be_lost_state, || sender.send_all())
                }
                None => sender.send_all(),
            }
        })
    }

    async fn connect(&self) -> Result<Socket, Error> {
        let spare = lock(&self.spare).take();
        if let Some(spare) = spare
            && let Some(socket) = spare.resume().await
        {
            return Ok(socket);
        }
        Socket::connect(&self.endpoint).await
    }
}

/// Both `previous_response_not_found` and `websocket_connection_limit_reached` are invalid requests.
/// Any other is worth the same second try, as the server's copy of the history may be its cause.
fn may_be_lost_state(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidRequest | ErrorKind::Connection)
}

/// One request, which can be sent in two forms.
#[derive(Clone)]
struct Sender {
    sockets: WebSockets,
    request: Request,
    slot: HandleSlot<Handle>,
}

impl Sender {
    fn send_all(self) -> ReplyStream {
        wait::open(async move {
            let frame = self.encode(Form::Frame)?;
            let socket = self.sockets.connect().await?;
            self.send(frame, socket).await
        })
    }

    fn send_new(self, Known { messages, handle }: Known<Handle>) -> ReplyStream {
        wait::open(async move {
            let form = Form::Continuation { response_id: &handle.response_id, known: messages };
            let frame = self.encode(form)?;
            let Some(socket) = handle.socket.resume().await else {
                return Err(Error::new(ErrorKind::Connection, "the WebSocket closed while idle"));
            };
            self.send(frame, socket).await
        })
    }

    fn encode(&self, form: Form<'_>) -> Result<bytes::Bytes, Error> {
        let WebSockets { endpoint, settings, .. } = &self.sockets;
        Ok(request::encode(settings, endpoint.fields(), &self.request, form)?.to_bytes())
    }

    async fn send(self, frame: bytes::Bytes, mut socket: Socket) -> Result<ReplyStream, Error> {
        tracing::debug!(endpoint = %self.sockets.endpoint, bytes = frame.len(), "sending a frame");
        socket.send(frame).await?;
        let reading = Box::new(Reading {
            socket,
            decoder: ResponseDecoder::new(&self.sockets.settings.model),
            events: Events::new(),
            error: None,
            slot: self.slot,
        });
        let events = stream::unfold(Some(reading), async |reading| Some(reading?.next().await));
        Ok(events.fuse().boxed())
    }
}

/// A reply that is being read. Dropping it closes the connection, which cancels the response.
struct Reading {
    socket: Socket,
    decoder: ResponseDecoder,
    events: Events,
    /// It is delivered after the events that came before it.
    error: Option<Error>,
    slot: HandleSlot<Handle>,
}

impl Reading {
    /// The next item, and the state to go on with unless that item is the last.
    async fn next(mut self: Box<Self>) -> (Result<ModelEvent, Error>, Option<Box<Self>>) {
        if self.events.is_empty() && self.error.is_none() {
            self.error = self.read_event().await.err();
        }
        match self.events.pop_front() {
            Some(end @ ModelEvent::End(_)) => {
                if let Some(response_id) = self.decoder.response_id().map(str::to_owned) {
                    *lock(&self.slot) = Some(Handle { response_id, socket: self.socket.park() });
                }
                (Ok(end), None)
            }
            Some(event) => (Ok(event), Some(self)),
            None => match self.error.take() {
                Some(error) => (Err(self.socket.redact(error)), None),
                None => (Ok(ModelEvent::Alive), Some(self)),
            },
        }
    }

    async fn read_event(&mut self) -> Result<(), Error> {
        match self.socket.receive().await? {
            Some(json) => self.decoder.decode(&json, &mut self.events),
            None => Ok(()),
        }
    }
}
