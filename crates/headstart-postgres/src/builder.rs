//! The store's settings.

use std::{fmt, time::Duration};

use headstart::{Error, ErrorKind, store::DEFAULT_LEASE};

use crate::{address, migrate, pool::Pool, store::PostgresStore, tls};

/// PostgreSQL itself allows no more.
const MAX_CONNECTIONS: usize = 262_143;

impl PostgresStore {
    /// Connects with the default [settings](Self::builder), and creates or upgrades the tables.
    ///
    /// # Errors
    ///
    /// Those of [`PostgresStoreBuilder::connect`].
    pub async fn connect(url: impl Into<String>) -> Result<Self, Error> {
        Self::builder(url).connect().await
    }

    /// Begins a store at a `postgres://` URL, or a connection string of `key=value` pairs.
    ///
    /// Loopback and Unix sockets are reached in plain text. Any other host must offer TLS, with a
    /// valid certificate for its name. `sslmode=require` and `sslmode=disable` override both.
    /// TLS always checks the chain and the name, so `verify-ca` and `verify-full` mean the same as
    /// `require`. Client certificates are not supported.
    ///
    /// It also takes three options that hosting providers often add:
    ///
    /// | option | accepted in | effect |
    /// |---|---|---|
    /// | `sslrootcert=system` | a URL or pairs | TLS is required, and the system's authorities are trusted. |
    /// | `schema=agents` | a URL | The tables are in the schema `agents`, which must exist. |
    /// | `pgbouncer=true` | a URL | A `schema` other than `public` is refused. |
    ///
    /// The store prepares no statements, so PgBouncer needs no special mode. But it does not pass a
    /// schema on, so set the role's `search_path` there. The password appears in no error and no
    /// `Debug` output.
    pub fn builder(url: impl Into<String>) -> PostgresStoreBuilder {
        PostgresStoreBuilder::new(url.into())
    }
}

/// Configures a [`PostgresStore`]. Mistakes are reported by [`connect`](Self::connect).
///
/// ```no_run
/// # async fn connect() -> Result<(), headstart::Error> {
/// use std::time::Duration;
///
/// use headstart_postgres::PostgresStore;
///
/// let store = PostgresStore::builder("postgres://app@localhost/app")
///     .max_connections(32)
///     .timeout(Duration::from_secs(5))
///     .connect()
///     .await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct PostgresStoreBuilder {
    url: String,
    max_connections: usize,
    timeout: Duration,
    lease: Duration,
    roots: Option<Vec<u8>>,
}

impl PostgresStoreBuilder {
    fn new(url: String) -> Self {
        let timeout = Duration::from_secs(20);
        Self { url, max_connections: 16, timeout, lease: DEFAULT_LEASE, roots: None }
    }

    /// Sets the size of the pool. A session holds a connection only for one statement. The default
    /// is 16.
    pub fn max_connections(self, max_connections: usize) -> Self {
        Self { max_connections, ..self }
    }

    /// Sets how long one operation may take, with its wait for a connection. The default is 20
    /// seconds. An agent also applies its own
    /// [`store_timeout`](headstart::AgentBuilder::store_timeout).
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets how long after a replica has died in the middle of a write another takes its session over.
    /// The default is 30 seconds. A replica that can store nothing for two thirds of this time tells
    /// its writes to stop.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Trusts the certificate authorities in this PEM text, in place of the system's.
    #[cfg(feature = "tls")]
    pub fn root_certificates(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { roots: Some(pem.into()), ..self }
    }

    /// Connects, and creates or upgrades the tables. Any number of replicas may do this at once.
    ///
    /// The database's encoding must be `UTF8` or `SQL_ASCII`. Once the tables are up to date, the
    /// role needs only `SELECT` on `headstart_migrations`, and `SELECT`, `INSERT` and `DELETE` on
    /// `headstart_records`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] for a mistake in the URL or the settings. [`ErrorKind::Store`] if the
    /// database cannot be reached, or a newer version of this crate has upgraded its tables.
    pub async fn connect(self) -> Result<PostgresStore, Error> {
        if !(1..=MAX_CONNECTIONS).contains(&self.max_connections) {
            let message = format!("`max_connections` must be from 1 to {MAX_CONNECTIONS}");
            return Err(Error::new(ErrorKind::Config, message));
        }
        if self.lease < Duration::from_secs(1) {
            return Err(Error::new(ErrorKind::Config, "`lease` must be at least a second"));
        }
        let manager = tls::manager(address::parse(&self.url)?, self.roots).await?;
        let pool = Pool::new(manager, self.max_connections, self.timeout)?;
        pool.with(migrate::run).await?;
        Ok(PostgresStore { pool, lease: self.lease })
    }
}

/// Leaves out the URL, which may hold a password.
impl fmt::Debug for PostgresStoreBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresStoreBuilder")
            .field("max_connections", &self.max_connections)
            .field("timeout", &self.timeout)
            .field("lease", &self.lease)
            .finish_non_exhaustive()
    }
}
