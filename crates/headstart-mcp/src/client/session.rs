//! Requests to a server, once the handshake is over.

use std::{pin::pin, sync::Arc, time::Duration};

use headstart::{Error, ErrorKind, Json, tool::ToolContext};
use rmcp::{
    Peer, RoleClient, ServiceError,
    model::{
        CallToolRequest, CallToolRequestParams, CancelledNotificationParam, ClientRequest,
        PingRequest, RequestId,
    },
    service::PeerRequestOptions,
};
use serde_json::{Map, Value};
use tokio::{
    runtime::Handle,
    time::{sleep, timeout},
};

use super::{
    errors,
    exact::{Arguments, json},
    listing::{self, Listing},
    observe::{ProgressListener, Signals},
    subscription::subscribe,
};

/// The pauses before going on with a call that the server has not finished.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// The longest wait for a ping, a cancellation or a new listing around a call.
const HOUSEKEEPING_TIMEOUT: Duration = Duration::from_secs(3);

/// Why a call has no result.
pub(crate) enum CallError {
    /// The server said no, or never got the call.
    Refused(Error),
    /// The server may have done the work.
    Unanswered(Error),
}

pub(crate) struct Session {
    peer: Peer<RoleClient>,
    signals: Arc<Signals>,
    runtime: Handle,
    over_http: bool,
    /// Whether the server keeps state for this client, as it does up to protocol 2025-11-25.
    has_session: bool,
}

impl Session {
    pub(super) async fn new(
        peer: Peer<RoleClient>,
        signals: Arc<Signals>,
        over_http: bool,
    ) -> Self {
        let has_session =
            peer.peer_info().is_none_or(|info| info.protocol_version.has_initialize());
        if !has_session {
            subscribe(&peer, &signals).await;
        }
        Self { peer, signals, runtime: Handle::current(), over_http, has_session }
    }

    /// Whether the server can remember a call for this client, as a program or an HTTP session can.
    pub(crate) fn keeps_state(&self) -> bool {
        !self.over_http || self.signals.state.borrow().has_session_id
    }

    /// Whether the server is known to have gone, or to have ended the session.
    pub(crate) fn is_lost(&self) -> bool {
        self.signals.state.borrow().lost.is_some()
    }

    pub(crate) async fn list_tools(&self) -> Result<Listing, Error> {
        listing::fetch(&self.peer).await
    }

    /// Makes a call, within `limit`.
    ///
    /// A server may answer that it is not done yet, with a state to go on from. Only then is the
    /// call sent again, with that state.
    pub(crate) async fn call(
        &self,
        tool: &str,
        arguments: &Json,
        cx: &ToolContext,
        limit: Duration,
    ) -> Result<Value, CallError> {
        let mut abandoned = pin!(async {
            tokio::select! {
                biased;
                cause = self.signals.ended() => cause,
                () = cx.cancelled() => Error::new(ErrorKind::Closed, "the call was cancelled"),
                () = sleep(limit) => {
                    Error::new(ErrorKind::Timeout, format!("it did not answer within {limit:?}"))
                }
            }
        });
        // rmcp reads this copy for the arguments that go into headers.
        let rounded = arguments.decode().map_err(CallError::Refused)?;
        let mut params = CallToolRequestParams::new(tool.to_owned()).with_arguments(rounded);
        let mut pause = FIRST_PAUSE;
        loop {
            let result = match self.send(params.clone(), arguments, cx, abandoned.as_mut()).await {
                // The earlier requests may have done part of the work.
                Err(CallError::Refused(cause)) if params.request_state.is_some() => {
                    return Err(CallError::Unanswered(cause));
                }
                result => result?,
            };
            let Some(state) = state_to_resume(&result) else { return complete(result) };
            params.request_state = Some(state.to_owned());
            tokio::select! {
                biased;
                cause = &mut abandoned => return Err(CallError::Unanswered(cause)),
                () = sleep(pause) => pause = LONGEST_PAUSE.min(pause * 2),
            }
        }
    }

    /// Sends one request, and never repeats it. If `abandoned` completes first, or this future is
    /// dropped, the server is sent a cancellation.
    async fn send(
        &self,
        params: CallToolRequestParams,
        arguments: &Json,
        cx: &ToolContext,
        abandoned: impl Future<Output = Error>,
    ) -> Result<Value, CallError> {
        let listener = Arc::new(cx.clone());
        let mut request = CallToolRequest::new(params);
        request.extensions.insert(ProgressListener(Arc::downgrade(&listener)));
        request.extensions.insert(Arguments(arguments.clone()));

        let mut in_flight = InFlight { session: self, id: None };
        let exchange = async {
            let (request, options) = (request.into(), PeerRequestOptions::no_options());
            let sent = self.peer.send_cancellable_request(request, options).await?;
            in_flight.id = Some(sent.id.clone());
            let answer = sent.await_response().await;
            in_flight.id = None;
            answer
        };
        let answer = tokio::select! {
            biased;
            answer = exchange => Ok(answer),
            cause = abandoned => Err(cause),
        };
        // Awaited, so that the next call in line reaches the server after the cancellation.
        if let Some(id) = in_flight.id.take() {
            cancel(self.peer.clone(), id).await;
        }
        match answer.map_err(CallError::Unanswered)? {
            Ok(result) => {
                self.list_caught_up().await;
                json(&result).map_err(CallError::Unanswered)
            }
            Err(error) => Err(self.diagnose(error).await),
        }
    }

    /// If the server has gone, waits for the supervisor to say how, so that the error has the
    /// cause and the next call finds the server marked as down.
    async fn diagnose(&self, error: ServiceError) -> CallError {
        let mut cause = errors::from_request(&error);
        let is_lost = match &error {
            _ if errors::is_session_expired(&error) => true,
            // Over HTTP, the loss of one connection says little about the others.
            _ if self.over_http && self.has_session => self.session_has_expired().await,
            _ if self.over_http => errors::is_unreachable(&error),
            ServiceError::TransportClosed => true,
            ServiceError::TransportSend(_) => cause.kind() == ErrorKind::Connection,
            _ => false,
        };
        if is_lost {
            self.signals.mark_lost(cause.clone());
            cause = timeout(HOUSEKEEPING_TIMEOUT, self.signals.ended()).await.unwrap_or(cause);
        }
        if errors::is_refusal(&error) {
            CallError::Refused(cause)
        } else {
            CallError::Unanswered(cause)
        }
    }

    async fn session_has_expired(&self) -> bool {
        let ping = self.peer.send_request(ClientRequest::PingRequest(PingRequest::default()));
        let Ok(Err(error)) = timeout(HOUSEKEEPING_TIMEOUT, ping).await else { return false };
        let is_busy = matches!(errors::from_request(&error).kind(), ErrorKind::RateLimited);
        !is_busy && !errors::is_unknown_method(&error) && !errors::is_unauthorized(&error)
    }

    /// Lets a change that a call announced reach the catalogue before the next round reads it.
    async fn list_caught_up(&self) {
        let version = self.list_version();
        let caught_up = self.signals.wait(|state| (state.listed >= version).then_some(()));
        timeout(HOUSEKEEPING_TIMEOUT, caught_up).await.ok();
    }

    pub(crate) fn list_version(&self) -> u64 {
        self.signals.state.borrow().announced
    }

    pub(crate) fn list_is_stale(&self) -> bool {
        let state = self.signals.state.borrow();
        state.listed < state.announced
    }

    /// Waits until the server announces a change to its tools, and returns the new version.
    pub(crate) async fn list_changed(&self) -> u64 {
        self.signals.wait(|state| (state.listed < state.announced).then_some(state.announced)).await
    }

    pub(crate) fn mark_listed(&self, version: u64) {
        self.signals.state.send_modify(|state| state.listed = version);
    }
}

/// Cancels a request whose future is dropped, as that of a cancelled read is.
struct InFlight<'a> {
    session: &'a Session,
    id: Option<RequestId>,
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id.take() {
            self.session.runtime.spawn(cancel(self.session.peer.clone(), id));
        }
    }
}

async fn cancel(peer: Peer<RoleClient>, id: RequestId) {
    let notice = peer.notify_cancelled(CancelledNotificationParam::new(Some(id), None));
    timeout(HOUSEKEEPING_TIMEOUT, notice).await.ok();
}

/// The state in an answer that asks for no input, only to be called again.
fn state_to_resume(result: &Value) -> Option<&str> {
    let asks_nothing = result["inputRequests"].as_object().is_none_or(Map::is_empty);
    if result["resultType"] == "input_required" && asks_nothing {
        result["requestState"].as_str()
    } else {
        None
    }
}

fn complete(result: Value) -> Result<Value, CallError> {
    let why = match result["resultType"].as_str() {
        None | Some("complete") if result.is_object() => return Ok(result),
        Some("input_required") => "it asked for input, which this client cannot give",
        _ => "its answer is not a tool's result",
    };
    Err(CallError::Unanswered(Error::new(ErrorKind::Protocol, why)))
}
