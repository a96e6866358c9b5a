//! What each server offers now, and which are down.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{Arc, Mutex},
};

use headstart::{Error, tool::DynTool};

use crate::util::lock;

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

#[derive(Default)]
pub(crate) struct Catalogue(Mutex<State>);

/// Kept by name, so that the order in which servers start leaves no trace in a prompt.
#[derive(Default)]
struct State {
    offered: BTreeMap<String, Vec<DynTool>>,
    all: Arc<[DynTool]>,
    down: BTreeMap<String, Error>,
}

impl Catalogue {
    pub(crate) fn tools(&self) -> Arc<[DynTool]> {
        lock(&self.0).all.clone()
    }

    /// The names of all the servers, whether or not they are up.
    pub(crate) fn servers(&self) -> BTreeSet<String> {
        let state = lock(&self.0);
        state.offered.keys().chain(state.down.keys()).cloned().collect()
    }

    pub(crate) fn failures(&self) -> Vec<Failure> {
        let state = lock(&self.0);
        state.down.iter().map(|(server, cause)| Failure::new(server, cause.clone())).collect()
    }

    pub(crate) fn offer(&self, server: &str, tools: Vec<DynTool>) {
        let mut state = lock(&self.0);
        state.offered.insert(server.to_owned(), tools);
        state.all = state.offered.values().flatten().cloned().collect();
    }

    /// Offers `tool` for a server that has never listed any.
    pub(crate) fn offer_if_unlisted(&self, server: &str, tool: DynTool) {
        let is_listed = lock(&self.0).offered.contains_key(server);
        if !is_listed {
            self.offer(server, vec![tool]);
        }
    }

    /// Records a failure. The server's tools stay on offer, because a call to one restarts it.
    pub(crate) fn mark_down(&self, server: &str, cause: Error) {
        tracing::warn!(server, %cause, "an MCP server is down");
        lock(&self.0).down.insert(server.to_owned(), cause);
    }

    pub(crate) fn mark_up(&self, server: &str) {
        lock(&self.0).down.remove(server);
    }
}
