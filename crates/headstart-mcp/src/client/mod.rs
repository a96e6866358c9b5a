//! The protocol and its transports. No other module knows rmcp.

mod fault;
mod http;
mod http_client;
mod mend;
mod process;
mod session;
mod subscription;
mod tap;

use std::{future::pending, sync::Arc, time::Duration};

use headstart::{Error, ErrorKind};
use rmcp::{
    RoleClient,
    model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion},
    service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService},
    transport::{Transport, async_rw::AsyncRwTransport},
};

pub(crate) use self::{
    http::{parse_header, parse_url},
    session::{CallError, Session},
};
use self::{
    process::Process,
    tap::{Signals, Tap},
};
use crate::server::Address;

/// How long an HTTP server has to hear that its session is over.
const GOODBYE: Duration = Duration::from_secs(2);

/// What one life of a server holds. Dropping it kills the program; closing it is gentler.
#[derive(Default)]
pub(crate) struct Connection {
    process: Option<Process>,
    service: Option<RunningService<RoleClient, ClientConfig>>,
    signals: Arc<Signals>,
}

impl Connection {
    /// Starts or reaches the server, and shakes hands.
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
        let service = self.service.insert(service.map_err(fault::of_handshake)?);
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
                self.shake_hands(http::transport(endpoint, self.signals.clone())?, mode).await
            }
            Address::Program(program) => {
                let (process, output, input) = Process::spawn(program)?;
                self.process = Some(process);
                self.shake_hands(AsyncRwTransport::new(mend::lines(output), input), mode).await
            }
        })
    }

    async fn shake_hands(
        &self,
        transport: impl Transport<RoleClient> + 'static,
        mode: ClientLifecycleMode,
    ) -> Handshake {
        let identity = Implementation::new("headstart", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(ClientCapabilities::default(), identity)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
            .serve_with_lifecycle(Tap::new(transport, self.signals.clone()), mode)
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
            () = exited => fault::hung_up(),
        }
    }

    /// Adds what the program has to say to `cause`.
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
        self.signals.end(cause);
        let goodbye = async {
            if let Some(mut service) = self.service {
                service.close_with_timeout(GOODBYE).await.ok();
            }
        };
        let stop = async {
            if let Some(process) = self.process {
                process.stop().await;
            }
        };
        tokio::join!(goodbye, stop);
    }
}

type Handshake = Result<RunningService<RoleClient, ClientConfig>, ClientInitializeError>;
