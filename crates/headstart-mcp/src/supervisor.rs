//! The task that owns one external server: it starts it when asked, follows its list of tools,
//! notices its death and stops it.

use std::{convert::Infallible, future::pending, iter, mem, sync::Arc, time::Duration};

use headstart::{Error, ErrorKind};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tracing::Instrument;

use crate::{
    catalogue::Catalogue,
    client::{Connection, Listing, Session},
    oauth,
    server::{Address, Settings},
    server_handle::{ServerHandle, SessionRequest, shut_down},
    tools,
};

/// Keeps a server that announces a change after every listing from spinning the client.
const RELIST_PAUSE: Duration = Duration::from_millis(50);

/// How long a list of tools is taken to hold at least. Many servers say that theirs holds for 0 ms.
const MIN_LIFETIME: Duration = Duration::from_secs(1);
/// One sign-in to be let in, and one for a further scope that the listing needs.
const MAX_SIGN_INS: usize = 2;

pub(crate) struct Supervisor {
    address: Address,
    requests: mpsc::Receiver<SessionRequest>,
    lister: Lister,
}

impl Supervisor {
    /// The task ends once `stop` is set or its sender is dropped, and holds it until then.
    pub(crate) fn spawn(
        name: String,
        address: Address,
        settings: Settings,
        catalogue: Arc<Catalogue>,
        stop: watch::Receiver<bool>,
    ) -> ServerHandle {
        let span = tracing::info_span!(parent: None, "mcp", server = name);
        let (handle, requests) = ServerHandle::channel();
        let lister = Lister { name, settings, catalogue, handle: handle.clone(), listed: None };
        tokio::spawn(Self { address, requests, lister }.run(stop).instrument(span));
        handle
    }

    async fn run(mut self, mut stop: watch::Receiver<bool>) {
        loop {
            // The connection outlives the futures below, so it is closed however they end.
            let mut connection = Connection::default();
            let cause = tokio::select! {
                biased;
                _ = stop.wait_for(|&stop| stop) => None,
                cause = self.serve(&mut connection) => Some(cause),
            };
            let Some(cause) = cause else { return connection.close(shut_down()).await };
            connection.close(cause).await;
        }
    }

    /// Starts the server when a call first needs it, serves it until it goes down, and returns why.
    async fn serve(&mut self, connection: &mut Connection) -> Error {
        let Some(first) = self.requests.recv().await else { return shut_down() };
        let started = match self.start(connection).await {
            Ok(session) => {
                self.lister.catalogue.mark_up(&self.lister.name);
                Ok(session)
            }
            Err(cause) => Err(self.report(connection, cause).await),
        };
        // Every request that waited gets the result of this one attempt.
        for request in iter::once(first).chain(iter::from_fn(|| self.requests.try_recv().ok())) {
            request.send(started.clone()).ok();
        }
        let session = match started {
            Ok(session) => session,
            Err(cause) => return cause,
        };
        let answer = async {
            while let Some(request) = self.requests.recv().await {
                request.send(Ok(session.clone())).ok();
            }
        };
        let cause = tokio::select! {
            biased;
            cause = connection.lost() => cause,
            never = self.lister.follow(&session) => match never {},
            () = answer => shut_down(),
        };
        self.report(connection, cause).await
    }

    /// The time that the user takes to sign in does not count towards the startup timeout.
    async fn start(&mut self, connection: &mut Connection) -> Result<Arc<Session>, Error> {
        let mut started = self.connect(connection).await;
        for _ in 0..MAX_SIGN_INS {
            let Some(signing_in) = started.as_ref().err().and_then(oauth::sign_in) else { break };
            signing_in.await?;
            mem::take(connection).close(shut_down()).await;
            started = self.connect(connection).await;
        }
        started
    }

    async fn connect(&mut self, connection: &mut Connection) -> Result<Arc<Session>, Error> {
        let limit = self.lister.settings.startup_timeout;
        let start = async {
            let session = connection.open(&self.address).await?;
            self.lister.list(&session).await?;
            // Some servers add tools as soon as the handshake is over.
            if session.list_is_stale() {
                self.lister.list(&session).await?;
            }
            Ok(session)
        };
        let late = || Error::new(ErrorKind::Timeout, format!("it did not start within {limit:?}"));
        timeout(limit, start).await.map_err(|_| late())?
    }

    async fn report(&self, connection: &mut Connection, cause: Error) -> Error {
        let cause = connection.explain(cause).await;
        self.lister.catalogue.mark_down(&self.lister.name, cause.clone());
        cause
    }
}

/// Lists the server's tools, and keeps the catalogue up to date with them.
struct Lister {
    name: String,
    settings: Settings,
    catalogue: Arc<Catalogue>,
    handle: ServerHandle,
    listed: Option<Listing>,
}

impl Lister {
    async fn list(&mut self, session: &Session) -> Result<(), Error> {
        let version = session.list_version();
        let listing = session.list_tools().await?;
        if !self.listed.as_ref().is_some_and(|listed| listed.offers_the_same(&listing)) {
            let offer = tools::external(&self.name, &self.settings, &self.handle, &listing);
            self.catalogue.offer(&self.name, offer);
        }
        self.listed = Some(listing);
        session.mark_listed(version);
        Ok(())
    }

    async fn follow(&mut self, session: &Session) -> Infallible {
        loop {
            let version = tokio::select! {
                version = session.list_changed() => version,
                () = self.expired() => session.list_version(),
            };
            let listing = timeout(self.settings.startup_timeout, self.list(session)).await;
            if !matches!(listing, Ok(Ok(()))) {
                tracing::warn!(
                    ?listing,
                    "the changed tools could not be listed; the old ones stay"
                );
                session.mark_listed(version);
            }
            sleep(RELIST_PAUSE).await;
        }
    }

    /// Completes once the list's lifetime has passed and an agent has asked for the tools, so that
    /// an idle client does not poll.
    async fn expired(&self) {
        let lifetime = self.listed.as_ref().and_then(|listed| listed.lifetime);
        let Some(lifetime) = lifetime else { return pending().await };
        let mut reads = self.catalogue.reads();
        sleep(lifetime.max(MIN_LIFETIME)).await;
        // The catalogue holds the sender, so this cannot fail.
        reads.changed().await.ok();
    }
}
