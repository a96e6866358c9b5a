//! [MCP](https://modelcontextprotocol.io) servers as headstart tools.
//!
//! [`Mcp`] is a [`Toolset`](headstart::tool::Toolset): hand it to an agent's builder, and the
//! servers' tools get the same early, ordered dispatch as any other. Each is named
//! `mcp__{server}__{tool}`.
//!
//! ```no_run
//! use headstart_mcp::{Config, Mcp, Server};
//!
//! # async fn example() -> Result<(), headstart::Error> {
//! let mcp = Mcp::builder()
//!     .server("fs", Server::command("mcp-server-filesystem").arg("/srv/notes"))
//!     .server("wiki", Server::http("https://wiki.example/mcp").confined())
//!     .config(Config::load("mcp.json")?)
//!     .start()
//!     .await;
//!
//! for failure in mcp.failures() {
//!     eprintln!("{failure}");
//! }
//! // Agent::builder(model).toolset(mcp.clone())
//! mcp.shutdown().await;
//! # Ok(())
//! # }
//! ```
//!
//! An external server's tools are not trusted: they follow the permission mode and its rules.
//! Their annotations decide only when a call may start; see [`Server::effects`].

mod catalogue;
mod client;
mod config;
mod content;
mod handle;
mod names;
#[cfg(feature = "oauth")]
mod oauth;
#[cfg(not(feature = "oauth"))]
#[path = "oauth/absent.rs"]
mod oauth;
mod restarts;
mod schema;
mod server;
mod server_handle;
mod supervisor;
mod template;
mod tool_filter;
mod tools;
mod util;

#[cfg(feature = "oauth")]
pub use crate::oauth::{FileTokenStore, OAuth, OAuthClient, SignIn, TokenKey, TokenStore, Tokens};
pub use crate::{
    catalogue::Failure,
    config::Config,
    handle::{Mcp, McpBuilder},
    server::Server,
    template::EffectsTemplate,
};
