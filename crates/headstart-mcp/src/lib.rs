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
//!
//! # Names
//!
//! Providers allow 64 ASCII letters, digits, `_` and `-` in a name, of which the server's name gets
//! up to 40. A name that does not fit is cleaned up and given a digest of the original, so the tool
//! `a.b` of the server `s` is `mcp__s__a_b-108bf50c`. So is a server's name that contains `__` or
//! ends in `_`, so that the rule `mcp__a__*` matches only one server.
//!
//! A name never depends on which other tools exist, and tools are sorted by name. The prompt is
//! therefore the same on every start, which the provider's cache relies on.
//!
//! # Schemas
//!
//! Providers want one object in JSON Schema 2020-12, so each schema is adapted. The server is left
//! to reject what the adapted schema lets through. Numbers keep all their digits, in arguments and
//! in results.
//!
//! | the server lists | the model gets |
//! |---|---|
//! | keywords of an older draft, such as a list in `items` | their form in 2020-12 |
//! | a union or a `$ref` at the root, of up to 256 parts | one object with the fields of all branches |
//! | a `pattern` in a dialect that cannot be compiled | the pattern in the description |
//! | a schema that is not valid or refers to another document, or a tool that runs only as a task | no such tool; it is among the [`Mcp::warnings`] |
//!
//! # Results
//!
//! | the server sends | the model gets |
//! |---|---|
//! | a text resource, or a link to a resource | text that includes the resource's URI |
//! | a PNG, JPEG, GIF or WebP image, of up to 3.75 MiB and 8,000 pixels a side | an image |
//! | a PDF of up to 10 MB | a document |
//! | a larger image or PDF, audio, or other binary data | a note of its type and size |
//! | `structuredContent` | its JSON, unless the ordinary content already has all its values |
//! | `isError` | a failed call, with the server's text |
//! | `input_required` with only a `requestState` | nothing yet: the call goes on from that state after a pause, until its timeout |
//!
//! Lines of a program's output that are no messages are skipped. On stdio and in event streams,
//! half of a surrogate pair becomes U+FFFD.
//!
//! # Limits
//!
//! | what | limit | beyond it |
//! |---|---|---|
//! | a message from a server | 16 MiB | The call that it answers fails. |
//! | a list of tools | 20,000 tools, 1,000 pages | The listing fails. |
//! | fetches of a list whose `ttlMs` has passed | one a second | The old list stays meanwhile. |
//! | a server's instructions | 8 KiB | The rest is cut, with a warning. |
//! | a server's words in an error | 1,000 characters, and the last 800 bytes of its standard error | The rest is left out. |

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
