//! Spreads requests over as many HTTP/2 connections as they need.
//!
//! A reqwest client keeps one HTTP/2 connection to a server, and silently queues the requests that
//! exceed the server's limit on streams. A reply streams for minutes, so that queue would barely
//! move. The pool therefore keeps several clients for a server, and gives each no more requests than
//! the limit.
//!
//! reqwest does not tell the limit. The pool assumes the usual one, and learns a lower one by
//! watching: hyper reads a request's body only once its stream is open, so a body that stays unread
//! while other streams are open shows that the connection is full.

use std::{
    collections::HashMap,
    pin::{Pin, pin},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use headstart_model::{
    Error,
    internal::{lock, wait::own_wait},
};
use http::{Request, Response, Version, uri::Authority};
use http_body::{Body, Frame, SizeHint};
use reqwest::Client;
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout},
};

use super::{RequestBody, ResponseBody, Secrets, client::ClientSettings, failure};

/// The smallest limit that RFC 9113 recommends, and the one that most servers set.
const USUAL_STREAM_LIMIT: usize = 100;

/// How long a lower limit is believed. A busy machine can make a connection look full.
const LEARNED_LIMIT_LIFETIME: Duration = Duration::from_secs(600);

/// With this many connections to one server, further requests wait for a free stream.
const MAX_CONNECTIONS: usize = 256;

/// How often a request that has no stream yet looks at its connection.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// How often one request is sent again because the server turned its stream away unread.
const MAX_REFUSALS: usize = 16;

/// The built-in transport.
pub(super) struct Pool {
    settings: ClientSettings,
    servers: Mutex<HashMap<ServerKey, Arc<Server>>>,
}

#[derive(PartialEq, Eq, Hash)]
struct ServerKey {
    is_https: bool,
    /// A connection can change protocol only in HTTP/1.1, so such requests have clients of their own.
    is_upgrade: bool,
    authority: Option<Authority>,
}

impl Pool {
    pub(super) fn new(settings: ClientSettings) -> Self {
        Self { settings, servers: Mutex::default() }
    }

    pub(super) async fn send(
        &self,
        request: Request<RequestBody>,
    ) -> Result<Response<ResponseBody>, Error> {
        let uri = request.uri();
        let is_https = uri.scheme_str() == Some("https");
        let is_upgrade = request.headers().contains_key(http::header::UPGRADE);
        let key = ServerKey { is_https, is_upgrade, authority: uri.authority().cloned() };
        // HTTP/2 is negotiated by TLS.
        let server = lock(&self.servers)
            .entry(key)
            .or_insert_with(|| Server::new(is_https && !is_upgrade))
            .clone();

        let mut refusals = 0;
        loop {
            let slot = server.reserve();
            let set_up = || self.settings.client(uri, is_upgrade);
            let client = slot.connection.client.get_or_try_init(set_up).await?;
            match server.attempt(client, &slot, &request).await {
                Some(Ok(response)) => {
                    server.note_version(response.version());
                    let mut response = Response::from(response);
                    if !response.status().is_success() {
                        // A layer may have added credentials that the model does not know of, and
                        // an error's text may repeat them.
                        response.extensions_mut().insert(Secrets::of(&request));
                    }
                    return Ok(response.map(|body| ResponseBody::new(body).holding(slot)));
                }
                Some(Err(error)) if was_refused(&error) && refusals < MAX_REFUSALS => {
                    server.note_version(Version::HTTP_2);
                    refusals += 1;
                }
                Some(Err(error)) => return Err(failure::no_response(uri, error.into())),
                // The connection was full. The limit is now known, so another one is chosen.
                None => {}
            }
        }
    }
}

/// The connections to one server, and what is known of it.
struct Server(Mutex<ServerState>);

struct ServerState {
    connections: Vec<Arc<Connection>>,
    /// `None` until the server has answered.
    is_http2: Option<bool>,
    /// A limit on streams that was observed, and when.
    learned_limit: Option<(usize, Instant)>,
}

/// One client. Over HTTP/2 it has one connection, and over HTTP/1 as many as it needs.
#[derive(Default)]
struct Connection {
    client: OnceCell<Client>,
    /// The requests that it has been given, and whose responses are not over.
    requests: AtomicUsize,
    /// Those of them whose streams are open.
    open_streams: AtomicUsize,
}

impl Server {
    fn new(may_be_http2: bool) -> Arc<Self> {
        let is_http2 = if may_be_http2 { None } else { Some(false) };
        let state = ServerState { connections: Vec::new(), is_http2, learned_limit: None };
        Arc::new(Self(Mutex::new(state)))
    }

    /// A slot on the first connection that has room, or on a new one.
    fn reserve(&self) -> Slot {
        let mut state = lock(&self.0);
        let limit = state.stream_limit();
        let load = |connection: &&Arc<Connection>| connection.requests.load(Relaxed);
        let mut chosen = state.connections.iter().find(|connection| load(connection) < limit);
        let is_overflow = chosen.is_none() && state.connections.len() >= MAX_CONNECTIONS;
        if is_overflow {
            chosen = state.connections.iter().min_by_key(load);
        }
        let connection = match chosen.cloned() {
            Some(connection) => connection,
            None => {
                let connection = Arc::<Connection>::default();
                state.connections.push(connection.clone());
                connection
            }
        };
        connection.requests.fetch_add(1, Relaxed);
        Slot { connection, stream: Arc::default(), is_overflow }
    }

    /// Sends the request once. `None` means that it was withdrawn, unsent, from a full connection.
    async fn attempt(
        &self,
        client: &Client,
        slot: &Slot,
        request: &Request<RequestBody>,
    ) -> Option<reqwest::Result<reqwest::Response>> {
        let watched = request.clone().map(|body| reqwest::Body::wrap(slot.watch(body)));
        let mut response = pin!(async { client.execute(watched.try_into()?).await });
        // An empty body is never read, so it shows nothing.
        if lock(&self.0).is_http2 == Some(false) || request.body().is_end_stream() {
            return Some(response.await);
        }

        if let Ok(result) = timeout(CHECK_INTERVAL, &mut response).await {
            return Some(result);
        }
        while slot.is_waiting() {
            let open_before = slot.connection.open_streams.load(Relaxed);
            if let Ok(result) = own_wait(timeout(CHECK_INTERVAL, &mut response)).await {
                return Some(result);
            }
            let open = slot.connection.open_streams.load(Relaxed);
            // With no stream open, the connection is still being made.
            let is_full = open_before > 0 && open > 0 && lock(&self.0).is_http2 == Some(true);
            if is_full && !slot.is_overflow && slot.withdraw() {
                lock(&self.0).learned_limit = Some((open.max(open_before), Instant::now()));
                return None;
            }
        }
        Some(response.await)
    }

    fn note_version(&self, version: Version) {
        lock(&self.0).is_http2 = Some(version == Version::HTTP_2);
    }
}

impl ServerState {
    fn stream_limit(&self) -> usize {
        if self.is_http2 == Some(false) {
            return usize::MAX;
        }
        match self.learned_limit {
            Some((limit, since)) if since.elapsed() < LEARNED_LIMIT_LIFETIME => limit,
            _ => USUAL_STREAM_LIMIT,
        }
    }
}

/// One request's share of a connection, until its response is dropped.
struct Slot {
    connection: Arc<Connection>,
    stream: Arc<Mutex<StreamState>>,
    /// Whether every connection was full and no more may be made.
    is_overflow: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum StreamState {
    #[default]
    Waiting,
    Open,
    /// The request was given up before its stream opened.
    Withdrawn,
}

impl Slot {
    fn watch(&self, body: RequestBody) -> WatchedBody {
        WatchedBody { body, connection: self.connection.clone(), stream: self.stream.clone() }
    }

    fn is_waiting(&self) -> bool {
        *lock(&self.stream) == StreamState::Waiting
    }

    /// Makes sure that the body is never sent, unless its stream is open already.
    fn withdraw(&self) -> bool {
        let mut stream = lock(&self.stream);
        if *stream == StreamState::Waiting {
            *stream = StreamState::Withdrawn;
        }
        *stream == StreamState::Withdrawn
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if !self.withdraw() {
            self.connection.open_streams.fetch_sub(1, Relaxed);
        }
        self.connection.requests.fetch_sub(1, Relaxed);
    }
}

/// A body that notes when it is first read.
struct WatchedBody {
    body: RequestBody,
    connection: Arc<Connection>,
    stream: Arc<Mutex<StreamState>>,
}

impl Body for WatchedBody {
    type Data = Bytes;
    type Error = &'static str;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let mut stream = lock(&self.stream);
        match *stream {
            StreamState::Open => {}
            StreamState::Waiting => {
                *stream = StreamState::Open;
                self.connection.open_streams.fetch_add(1, Relaxed);
            }
            // hyper still opens the stream of a queued request that was dropped. Failing resets
            // that stream, so that the server never gets the request twice.
            StreamState::Withdrawn => return Poll::Ready(Some(Err("the request was withdrawn"))),
        }
        drop(stream);
        Pin::new(&mut self.body).poll_frame(cx).map_err(|never| match never {})
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Whether the server says that it did not process the request (RFC 9113, section 8.7). That happens
/// to a burst that is sent before the server's limit arrives, and when it retires a connection.
fn was_refused(error: &reqwest::Error) -> bool {
    let mut causes = headstart_model::internal::causes(error);
    causes.find_map(|cause| cause.downcast_ref::<h2::Error>()).is_some_and(|error| {
        let is_retired = error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR);
        error.is_remote() && (is_retired || error.reason() == Some(h2::Reason::REFUSED_STREAM))
    })
}
