//! The protocol and its transports. No other module knows rmcp.

mod credentials;
mod errors;
mod exact;
mod http;
mod http_call;
mod http_client;
mod listing;
mod observe;
mod process;
mod sanitize;
mod session;
mod stdio;
mod subscription;

use std::{future::pending, sync::Arc, time::Duration};

use headstart::{Error, ErrorKind};
use rmcp::{
    RoleClient,
    model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion},
    service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService},
    transport::Transport,
};

#[cfg(feature = "oauth")]
pub(crate) use self::http::{get, is_loopback};
pub(crate) use self::{
    credentials::Challenge,
    http::{parse_header, parse_url},
    listing::Listing,
    session::{CallError, Session},
};
use self::{
    observe::{Observed, Signals},
    process::Process,
    stdio::Stdio,
};
use crate::server::Address;

/// How long to wait while telling an HTTP server that its session is over.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// One connection to a server, with its process if it is a program. Dropping it kills the program,
/// and [`close`](Self::close) first lets it exit by itself.
#[derive(Default)]
pub(crate) struct Connection {
    process: Option<Process>,
    service: Option<RunningService<RoleClient, ClientConfig>>,
    signals: Arc<Signals>,
}

impl Connection {
    /// Starts or connects to the server, and does the handshake.
    ///
    /// `initialize` goes first because nearly every server knows it, while some that predate
    /// `server/discover` meet it with silence.
    pub(crate) async fn open(&mut self, address: &Address) -> Result<Arc<Session>, Error> {
        let mut service = self.attempt(address, ClientLifecycleMode::Initialize).await?;
        if let Err(ClientInitializeError::JsonRpcError(_)) = service {
            let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
            let mode = ClientLifecycleMode::Discover { preferred_versions };
            service = self.attempt(address, mode).await?.or(service);
        }
        let service = self.service.insert(service.map_err(errors::from_handshake)?);
        let over_http = matches!(address, Address::Http(_));
        Ok(Arc::new(Session::new(service.peer().clone(), self.signals.clone(), over_http).await))
    }

    async fn attempt(
        &mut self,
        address: &Address,
        mode: ClientLifecycleMode,
    ) -> Result<Handshake, Error> {
        self.signals = Arc::default();
        self.process = None;
        Ok(match address {
            Address::Http(endpoint) => {
                self.handshake(http::transport(endpoint, self.signals.clone())?, mode).await
            }
            Address::Program(program) => {
                let (process, output, input) = Process::spawn(program)?;
                self.process = Some(process);
                self.handshake(Stdio::new(sanitize::lines(output), input), mode).await
            }
        })
    }

    async fn handshake(
        &self,
        transport: impl Transport<RoleClient> + 'static,
        mode: ClientLifecycleMode,
    ) -> Handshake {
        let identity = Implementation::new("headstart", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(ClientCapabilities::default(), identity)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
            .serve_with_lifecycle(Observed::new(transport, self.signals.clone()), mode)
            .await
    }

    /// Completes when the server can no longer answer.
    pub(crate) async fn lost(&mut self) -> Error {
        // A program's children can hold its output open after it has gone.
        let exited = async {
            match &mut self.process {
                Some(process) => process.exited().await,
                None => pending().await,
            }
        };
        tokio::select! {
            cause = self.signals.lost() => cause,
            () = exited => {
                self.signals.mark_lost(errors::connection_closed());
                errors::connection_closed()
            }
        }
    }

    /// Adds the program's exit status and the end of its standard error to `cause`.
    pub(crate) async fn explain(&mut self, cause: Error) -> Error {
        let Some(process) = &mut self.process else { return cause };
        let status = match cause.kind() {
            ErrorKind::Connection => process.status().await,
            _ => None,
        };
        let what =
            status.map_or_else(|| cause.to_string(), |status| format!("it ended ({status})"));
        match process.last_words() {
            words if words.is_empty() => Error::new(cause.kind(), what),
            words => Error::new(cause.kind(), format!("{what}; its standard error ends: {words}")),
        }
    }

    /// Fails the calls in flight with `cause`, and waits until the server has gone.
    pub(crate) async fn close(self, cause: Error) {
        self.signals.mark_ended(cause);
        let close_session = async {
            if let Some(mut service) = self.service {
                service.close_with_timeout(CLOSE_TIMEOUT).await.ok();
            }
        };
        let stop = async {
            if let Some(process) = self.process {
                process.stop().await;
            }
        };
        tokio::join!(close_session, stop);
    }
}

type Handshake = Result<RunningService<RoleClient, ClientConfig>, ClientInitializeError>;
