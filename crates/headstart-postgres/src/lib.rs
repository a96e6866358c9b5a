//! A [`Store`](headstart::store::Store) on PostgreSQL, for sessions that move between machines.
//!
//! Any replica can resume any session. When two go on with one session at once, the first to
//! append wins, and the other gets [`ErrorKind::Conflict`](headstart::ErrorKind::Conflict) before
//! it can start a write. While one has a write running, the others wait. If it dies, they take
//! over when its [lease](PostgresStoreBuilder::lease) has run out.
//!
//! ```no_run
//! # async fn chat(model: impl headstart::model::Model) -> Result<(), headstart::Error> {
//! use headstart::Agent;
//! use headstart_postgres::PostgresStore;
//!
//! let store = PostgresStore::connect("postgres://app@localhost/app").await?;
//! let agent = Agent::builder(model).store(store).build()?;
//! agent.open("ada").await?.send("Where were we?").await?;
//! # Ok(()) }
//! ```
//!
//! The `tls` feature, on by default, adds TLS through rustls.

mod address;
mod builder;
mod delete;
mod migrate;
mod pool;
mod statement;
mod store;
mod tls;

pub use crate::{builder::PostgresStoreBuilder, store::PostgresStore};
