//! Lends connections under a deadline, and words the driver's errors.

use std::{error::Error as _, fmt, time::Duration};

use deadpool_postgres::{Manager, Object, PoolError};
use headstart::{Error, ErrorKind};
use tokio_postgres::Client;

#[derive(Clone)]
pub(crate) struct Pool {
    connections: deadpool_postgres::Pool,
    timeout: Duration,
}

impl Pool {
    pub(crate) fn new(manager: Manager, size: usize, timeout: Duration) -> Result<Self, Error> {
        let built = deadpool_postgres::Pool::builder(manager).max_size(size).build();
        let connections =
            built.map_err(|error| Error::new(ErrorKind::Config, error.to_string()))?;
        Ok(Self { connections, timeout })
    }

    /// Runs `work` on one connection, which is closed if it fails, times out or is dropped.
    pub(crate) async fn with<T>(
        &self,
        work: impl AsyncFnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let attempt = async {
            let mut loan = Loan(None);
            let connection = loan.0.insert(self.connections.get().await.map_err(unavailable)?);
            let done = work(connection).await?;
            drop(loan.0.take());
            Ok(done)
        };
        tokio::time::timeout(self.timeout, attempt).await.unwrap_or_else(|_| {
            let message = format!("PostgreSQL gave no answer in {:?}", self.timeout);
            Err(Error::new(ErrorKind::Store, message).with_retryable(true))
        })
    }
}

/// Keeps a connection out of the pool when it is dropped. One that was left in mid-statement, or
/// leads to a server that has been demoted, would fail every later borrower too.
struct Loan(Option<Object>);

impl Drop for Loan {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

fn unavailable(error: PoolError) -> Error {
    match error {
        PoolError::Backend(error) => failed(error),
        other => Error::new(ErrorKind::Store, format!("PostgreSQL: {other}")),
    }
}

/// Takes the server's message but not its detail, which can quote a record.
pub(crate) fn failed(error: tokio_postgres::Error) -> Error {
    let (message, is_transient) = match (error.as_db_error(), error.source()) {
        // The classes of lost connections, rollbacks, exhausted resources and restarts.
        (Some(db), _) => (
            db.message().to_owned(),
            matches!(db.code().code().get(..2), Some("08" | "40" | "53" | "57")),
        ),
        (None, Some(cause)) => {
            let io = cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
            // A certificate that is refused comes as invalid data.
            (
                format!("{error}: {cause}"),
                io.is_some_and(|io| io != std::io::ErrorKind::InvalidData),
            )
        }
        (None, None) => (error.to_string(), error.is_closed()),
    };
    Error::new(ErrorKind::Store, format!("PostgreSQL: {message}")).with_retryable(is_transient)
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let connections = self.connections.status().size;
        f.debug_struct("Pool").field("connections", &connections).finish_non_exhaustive()
    }
}
