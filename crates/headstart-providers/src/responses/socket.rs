//! One WebSocket connection, in use or waiting for its conversation's next request.

use std::{fmt, time::Duration};

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use headstart_model::{Error, ErrorKind};
use http::{
    HeaderMap, HeaderValue,
    header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE},
};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::{sync::oneshot, task::JoinHandle, time::Instant};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self, Message, Utf8Bytes,
        handshake::{client::generate_key, derive_accept_key},
        protocol::{Role, WebSocketConfig},
    },
};

use crate::{
    transport::Secrets,
    wire::{Endpoint, malformed, redact},
};

/// The same limit as for a server-sent event.
const MAX_EVENT_BYTES: usize = 32 << 20;

/// Each read clears this much of the buffer, and events are mostly far smaller.
const READ_BUFFER_BYTES: usize = 16 << 10;

/// How long a connection waits for its conversation to go on.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

/// OpenAI closes a connection after 60 minutes, even in mid-reply. None that is this old is reused.
const MAX_AGE: Duration = Duration::from_secs(45 * 60);

pub(super) struct Socket {
    stream: WebSocketStream<TokioIo<Upgraded>>,
    opened_at: Instant,
    /// The credentials that the handshake carried.
    secrets: Secrets,
}

impl Socket {
    /// Makes the handshake through the model's transport, so that its proxy, certificates and
    /// credentials apply.
    pub(super) async fn connect(endpoint: &Endpoint) -> Result<Self, Error> {
        let key = generate_key();
        let mut headers = HeaderMap::new();
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
        headers.insert(SEC_WEBSOCKET_VERSION, HeaderValue::from_static("13"));
        headers.insert(SEC_WEBSOCKET_KEY, key.parse().expect("base64 is a valid header value"));
        let (mut response, secrets) = match endpoint.upgrade(headers).await {
            // A handshake holds none of the conversation, so no change to the history would help.
            Err(error) if error.kind() == ErrorKind::InvalidRequest => {
                return Err(not_accepted(endpoint, &error));
            }
            result => result?,
        };

        let expected = derive_accept_key(key.as_bytes());
        if response.headers().get(SEC_WEBSOCKET_ACCEPT).is_none_or(|accept| *accept != expected) {
            return Err(not_accepted(endpoint, &format_args!("HTTP {}", response.status())));
        }
        let Some(upgrade) = response.extensions_mut().remove::<OnUpgrade>() else {
            let message = "the `websocket` option needs a transport that keeps hyper's `OnUpgrade` \
                           in the extensions of a response, and this one does not";
            return Err(Error::new(ErrorKind::Config, message));
        };
        let io = upgrade.await.map_err(|error| lost(&error))?;
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER_BYTES)
            .max_frame_size(Some(MAX_EVENT_BYTES))
            .max_message_size(Some(MAX_EVENT_BYTES));
        let stream =
            WebSocketStream::from_raw_socket(TokioIo::new(io), Role::Client, Some(config)).await;
        Ok(Self { stream, opened_at: Instant::now(), secrets })
    }

    pub(super) async fn send(&mut self, json: Bytes) -> Result<(), Error> {
        let text = Utf8Bytes::try_from(json).expect("the request's JSON is UTF-8");
        self.stream.send(Message::Text(text)).await.map_err(|error| lost(&error))
    }

    /// The next event, or `None` for a sign of life that has none. Safe to cancel.
    pub(super) async fn receive(&mut self) -> Result<Option<Utf8Bytes>, Error> {
        match self.stream.next().await {
            Some(Ok(Message::Text(text))) => Ok(Some(text)),
            Some(Ok(Message::Binary(bytes))) => bytes.try_into().map(Some).map_err(malformed),
            Some(Ok(Message::Close(Some(close)))) => {
                let reason = close.reason.as_str().escape_debug();
                Err(lost(&format_args!("the server closed it with code {} {reason}", close.code)))
            }
            Some(Ok(Message::Close(None))) | None => Err(lost(&"the server closed it")),
            Some(Ok(_)) => Ok(None),
            Some(Err(tungstenite::Error::Capacity(_))) => {
                let message = format!("an event is over {} MiB", MAX_EVENT_BYTES >> 20);
                Err(Error::new(ErrorKind::Limit, message))
            }
            Some(Err(error)) => Err(lost(&error)),
        }
    }

    /// Hides any credential that the server repeated.
    pub(super) fn redact(&self, error: Error) -> Error {
        redact(error, &self.secrets)
    }

    /// Hands the connection to a task that keeps reading. Without one, the server's pings would go
    /// unanswered while a slow tool runs, and it would hang up.
    pub(super) fn park(mut self) -> ParkedSocket {
        let (wake, woken) = oneshot::channel();
        let task = tokio::spawn(async move {
            // Anything but a ping means that the connection is over, or out of step.
            let answer_pings = async { while let Ok(None) = self.receive().await {} };
            let is_wanted = tokio::select! {
                biased;
                () = answer_pings => false,
                woken = woken => woken.is_ok(),
                () = tokio::time::sleep(IDLE_TIMEOUT) => false,
            };
            (is_wanted && self.opened_at.elapsed() < MAX_AGE).then_some(self)
        });
        ParkedSocket { wake, task }
    }
}

/// An idle connection. Dropping this closes it.
#[derive(Debug)]
pub(super) struct ParkedSocket {
    wake: oneshot::Sender<()>,
    task: JoinHandle<Option<Socket>>,
}

impl ParkedSocket {
    /// The connection, if it is still fit to use.
    pub(super) async fn resume(self) -> Option<Socket> {
        self.wake.send(()).ok()?;
        self.task.await.ok()?
    }
}

/// Shows nothing of the connection, whose buffers hold the conversation.
impl fmt::Debug for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Socket").finish_non_exhaustive()
    }
}

fn not_accepted(endpoint: &Endpoint, answer: &dyn fmt::Display) -> Error {
    let message = format!(
        "{endpoint} did not accept a WebSocket ({answer}): check the base URL, or turn the \
         `websocket` option off"
    );
    Error::new(ErrorKind::Config, message)
}

fn lost(cause: &dyn fmt::Display) -> Error {
    Error::new(ErrorKind::Connection, format!("the WebSocket was lost: {cause}"))
}
