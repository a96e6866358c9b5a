//! The handle on a group of servers, and its builder.

use std::{collections::BTreeMap, fmt, sync::Arc};

use headstart::{
    Error,
    tool::{DynTool, Toolset},
};
use tokio::sync::watch;

#[cfg(feature = "oauth")]
use crate::oauth::OAuth;
use crate::{
    catalogue::{Catalogue, Failure},
    config::Config,
    names,
    server::{Server, Source},
    supervisor::Supervisor,
    tools,
};

/// Running MCP servers, as a [`Toolset`]. Cheap to clone; any number of agents can share it.
///
/// Dropping the last handle stops the servers in the background, or kills them if the runtime ends
/// first. Await [`shutdown`](Self::shutdown) to let them leave in good order.
#[derive(Clone)]
pub struct Mcp {
    catalogue: Arc<Catalogue>,
    /// Each supervisor holds a receiver until its server has gone.
    stop: watch::Sender<bool>,
}

impl Mcp {
    /// A builder with no servers.
    pub fn builder() -> McpBuilder {
        McpBuilder::default()
    }

    /// The servers that are down now, in the order of their names.
    ///
    /// One that never started offers only `mcp__{server}__unavailable`, which tells the model so.
    /// One that died later is restarted by the next call to it, and then leaves this list.
    pub fn failures(&self) -> Vec<Failure> {
        self.catalogue.failures()
    }

    /// What the servers offer in vain, a line each: a tool that is left out and why, instructions
    /// that were cut, and a setting for a tool that does not exist. They are logged too.
    pub fn warnings(&self) -> Vec<String> {
        self.catalogue.warnings()
    }

    /// Stops every external server, for all clones of this handle, and waits until they have gone.
    /// Calls to them fail from then on.
    ///
    /// A program's input is closed first. What is left of its process group gets `SIGTERM` a
    /// second later, and `SIGKILL` two seconds after that.
    pub async fn shutdown(&self) {
        self.stop.send_replace(true);
        self.stop.closed().await;
    }
}

impl Toolset for Mcp {
    fn tools(&self) -> Arc<[DynTool]> {
        self.catalogue.tools()
    }

    fn prefixes(&self) -> Vec<String> {
        self.catalogue.servers().iter().map(|server| names::prefix(server)).collect()
    }

    fn has_listed(&self, prefix: &str) -> bool {
        !self.failures().iter().any(|failure| names::prefix(failure.server()) == prefix)
    }

    fn instructions(&self, prefix: &str) -> Option<String> {
        self.catalogue.instructions(prefix)
    }
}

impl fmt::Debug for Mcp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mcp")
            .field("tools", &self.tools().len())
            .field("failures", &self.failures())
            .finish()
    }
}

/// The servers of an [`Mcp`], before they start.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct McpBuilder {
    /// An error stands for an entry of a file that cannot be used.
    servers: BTreeMap<String, Result<Server, Error>>,
    #[cfg(feature = "oauth")]
    oauth: Option<OAuth>,
}

impl McpBuilder {
    /// Adds a server, in place of any earlier one of that name.
    pub fn server(mut self, name: impl Into<String>, server: Server) -> Self {
        self.servers.insert(name.into(), Ok(server));
        self
    }

    /// Adds the servers of a file, in place of any earlier ones of their names. Its entries
    /// that cannot be used will be among the [failures](Mcp::failures).
    pub fn config(mut self, config: Config) -> Self {
        for failure in config.failures() {
            self.servers.insert(failure.server().to_owned(), Err(failure.cause().clone()));
        }
        self.servers.extend(config.into_servers().map(|(name, server)| (name, Ok(server))));
        self
    }

    /// Signs in to each HTTP server that asks for it and has no `Authorization` header.
    ///
    /// All calls through the [`Mcp`] are then made as that one user, so start one for each user.
    #[cfg(feature = "oauth")]
    pub fn oauth(self, oauth: OAuth) -> Self {
        Self { oauth: Some(oauth), ..self }
    }

    /// Starts all the servers at once, and waits until each has listed its tools or failed.
    ///
    /// A failure does not hold back the others: look at [`Mcp::failures`].
    ///
    /// # Panics
    ///
    /// If there is an external server and this is not polled on a tokio runtime with I/O and time.
    pub async fn start(self) -> Mcp {
        let mcp = Mcp { catalogue: Arc::default(), stop: watch::Sender::new(false) };
        let mut starting = Vec::new();
        for (name, server) in self.servers {
            #[cfg(feature = "oauth")]
            let server = server.map(|server| server.with_oauth(&name, self.oauth.as_ref()));
            match server.and_then(Server::checked) {
                Err(cause) => mcp.catalogue.mark_down(&name, cause),
                Ok(Server { source: Source::InProcess(own), settings, .. }) => {
                    mcp.catalogue.offer(&name, tools::in_process(&name, &settings, own));
                }
                Ok(Server { source: Source::External(address), settings, .. }) => {
                    let (catalogue, stop) = (mcp.catalogue.clone(), mcp.stop.subscribe());
                    starting.push(Supervisor::spawn(name, address, settings, catalogue, stop));
                }
            }
        }
        // Asking for a session is what starts a server, and a failure is in the catalogue.
        futures_util::future::join_all(starting.iter().map(|handle| handle.session())).await;
        for failure in mcp.failures() {
            mcp.catalogue.offer_if_unlisted(failure.server(), tools::unavailable(failure.server()));
        }
        mcp
    }
}
