//! The tables, and how they are brought up to date.

use headstart::{Error, ErrorKind};
use tokio_postgres::{Client, GenericClient, IsolationLevel, error::SqlState, types::Type};

use crate::pool::failed;

/// The schema's version is the number of these that have run. Add to the end, and never edit one.
///
/// A record is `text` because `jsonb` reorders keys, rewrites numbers and refuses `\u0000`.
const MIGRATIONS: &[&str] = &[r#"
    CREATE TABLE headstart_records (
        session   text COLLATE "C" NOT NULL,
        seq       bigint NOT NULL CHECK (seq >= 0),
        record    text NOT NULL,
        stored_at timestamptz NOT NULL DEFAULT now(),
        PRIMARY KEY (session, seq)
    )"#];

/// The lock's number is "headstar" in ASCII.
const BEGIN: &str = "
    SELECT pg_advisory_xact_lock(x'6865616473746172'::bigint);
    CREATE TABLE IF NOT EXISTS headstart_migrations (
        version    integer PRIMARY KEY,
        applied_at timestamptz NOT NULL DEFAULT now()
    )";

pub(crate) async fn run(client: &mut Client) -> Result<(), Error> {
    check_encoding(client).await?;
    // A role that may not create tables can use those that are up to date.
    if due(client).await?.next().is_none() {
        return Ok(());
    }
    // At a stricter level, the work of the replica that held the lock before would stay unseen.
    let transaction = client.build_transaction().isolation_level(IsolationLevel::ReadCommitted);
    let transaction = transaction.start().await.map_err(failed)?;
    transaction.batch_execute(BEGIN).await.map_err(failed)?;
    for (version, migration) in due(&transaction).await? {
        transaction.batch_execute(migration).await.map_err(failed)?;
        let note = "INSERT INTO headstart_migrations (version) VALUES ($1)";
        transaction.query_typed(note, &[(&version, Type::INT4)]).await.map_err(failed)?;
    }
    transaction.commit().await.map_err(failed)
}

/// The migrations that have not run, each with its version.
async fn due(
    client: &impl GenericClient,
) -> Result<impl Iterator<Item = (i32, &'static &'static str)>, Error> {
    let latest = "SELECT version FROM headstart_migrations ORDER BY version DESC LIMIT 1";
    let found: i32 = match client.query_typed(latest, &[]).await {
        Ok(rows) => rows.first().map_or(Ok(0), |row| row.try_get(0)).map_err(failed)?,
        Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => 0,
        Err(error) => return Err(failed(error)),
    };
    let known = MIGRATIONS.len();
    if usize::try_from(found).is_ok_and(|found| found > known) {
        let message = format!(
            "the database's schema is at version {found}, and this headstart-postgres knows only \
             {known}: upgrade it"
        );
        return Err(Error::new(ErrorKind::Store, message));
    }
    Ok((1..).zip(MIGRATIONS).filter(move |(version, _)| *version > found))
}

/// Another encoding would work until the first character that it lacks.
async fn check_encoding(client: &Client) -> Result<(), Error> {
    let row = client.query_typed_one("SHOW server_encoding", &[]).await.map_err(failed)?;
    match row.try_get(0).map_err(failed)? {
        "UTF8" | "SQL_ASCII" => Ok(()),
        other => {
            let message = format!("the database's encoding is {other}, and sessions need UTF8");
            Err(Error::new(ErrorKind::Config, message))
        }
    }
}
