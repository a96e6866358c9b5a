//! What each server offers now, and which are down.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{Arc, Mutex},
};

use headstart::{Error, tool::DynTool};
use tokio::sync::watch;

use crate::{names, util::lock};

/// A server that is down, and why.
#[derive(Clone, Debug)]
pub struct Failure {
    server: String,
    cause: Error,
}

impl Failure {
    pub(crate) fn new(server: &str, cause: Error) -> Self {
        Self { server: server.to_owned(), cause }
    }

    /// The server's name, as it was given.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// What went wrong. For a program, the text ends with the last of its standard error.
    pub fn cause(&self) -> &Error {
        &self.cause
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MCP server {:?}: {}", self.server, self.cause)
    }
}

impl std::error::Error for Failure {}

/// What one server offers.
#[derive(Default)]
pub(crate) struct Offer {
    pub(crate) tools: Vec<DynTool>,
    /// As the model gets them.
    pub(crate) instructions: Option<String>,
    /// What has been left out, and the settings that have no effect.
    pub(crate) warnings: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Catalogue {
    state: Mutex<State>,
    /// Changes whenever the tools are asked for.
    reads: watch::Sender<()>,
}

/// Kept by name, so that the order in which servers start leaves no trace in a prompt.
#[derive(Default)]
struct State {
    offered: BTreeMap<String, Offer>,
    all: Arc<[DynTool]>,
    down: BTreeMap<String, Error>,
}

impl Catalogue {
    pub(crate) fn tools(&self) -> Arc<[DynTool]> {
        self.reads.send_replace(());
        lock(&self.state).all.clone()
    }

    /// Tells of each later call to [`tools`](Self::tools).
    pub(crate) fn reads(&self) -> watch::Receiver<()> {
        self.reads.subscribe()
    }

    pub(crate) fn instructions(&self, prefix: &str) -> Option<String> {
        let state = lock(&self.state);
        let (_, offer) =
            state.offered.iter().find(|(server, _)| names::prefix(server) == prefix)?;
        offer.instructions.clone()
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (server, offer) in &lock(&self.state).offered {
            warnings
                .extend(offer.warnings.iter().map(|why| format!("MCP server {server:?}: {why}")));
        }
        warnings
    }

    /// The names of all the servers, whether or not they are up.
    pub(crate) fn servers(&self) -> BTreeSet<String> {
        let state = lock(&self.state);
        state.offered.keys().chain(state.down.keys()).cloned().collect()
    }

    pub(crate) fn failures(&self) -> Vec<Failure> {
        let state = lock(&self.state);
        state.down.iter().map(|(server, cause)| Failure::new(server, cause.clone())).collect()
    }

    pub(crate) fn offer(&self, server: &str, offer: Offer) {
        for warning in &offer.warnings {
            tracing::warn!(server, "{warning}");
        }
        let mut state = lock(&self.state);
        state.offered.insert(server.to_owned(), offer);
        state.all = state.offered.values().flat_map(|offer| &offer.tools).cloned().collect();
    }

    /// Offers `tool` for a server that has never listed any.
    pub(crate) fn offer_if_unlisted(&self, server: &str, tool: DynTool) {
        let is_listed = lock(&self.state).offered.contains_key(server);
        if !is_listed {
            self.offer(server, Offer { tools: vec![tool], ..Offer::default() });
        }
    }

    /// Records a failure. The server's tools stay on offer, because a call to one restarts it.
    pub(crate) fn mark_down(&self, server: &str, cause: Error) {
        tracing::warn!(server, %cause, "an MCP server is down");
        lock(&self.state).down.insert(server.to_owned(), cause);
    }

    pub(crate) fn mark_up(&self, server: &str) {
        lock(&self.state).down.remove(server);
    }
}
