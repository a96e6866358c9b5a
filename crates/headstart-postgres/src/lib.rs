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
//!
//! # Expiring sessions
//!
//! Rows stay until their session is [deleted](headstart::Agent::delete). To expire idle sessions in
//! bulk, delete whole sessions, since one with a missing record cannot be opened:
//!
//! ```sql
//! DELETE FROM headstart_records WHERE session IN (
//!     SELECT session FROM headstart_records GROUP BY session
//!     HAVING max(stored_at) < now() - interval '90 days');
//! ```

mod address;
mod builder;
mod delete;
mod migrate;
mod pool;
mod statement;
mod store;
mod tls;

pub use crate::{builder::PostgresStoreBuilder, store::PostgresStore};
