//! How a model's requests reach its server.
//!
//! Every HTTP wire sends its requests through a [`Transport`], which is a tower service over the
//! `http` crate's types. The built-in one can be given a private certificate authority or a proxy.
//! The application can wrap it in layers, or replace it with a client of its own. A [`Credential`]
//! is a key or a token that a callback supplies, and renews when it expires.
//!
//! ```
//! use headstart::model::{Anthropic, transport::Transport};
//!
//! let transport = Transport::builder().proxy("http://127.0.0.1:3128").build()?.logged();
//! let model = Anthropic::builder("claude-sonnet-5-6")
//!     .base_url("http://127.0.0.1:8080")
//!     .api_key("unused")
//!     .transport(transport)
//!     .build()?;
//! # Ok::<(), headstart::Error>(())
//! ```

mod builder;
mod client;
mod credential;
mod failure;
mod log;
mod pool;
mod record;
mod request_body;
mod response_body;
mod secrets;
mod service;

pub use self::{
    builder::TransportBuilder, credential::Credential, request_body::RequestBody,
    response_body::ResponseBody, service::Transport,
};
pub(crate) use self::{
    credential::{CredentialSource, Issued},
    record::Unrecorded,
    secrets::{Secret, Secrets},
};
