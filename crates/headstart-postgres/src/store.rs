//! The store's operations.

use std::time::Duration;

use futures_util::{Stream, stream};
use headstart::{
    Error, ErrorKind,
    store::{Record, Store, StoredSession},
};
use tokio_postgres::{Client, Row, error::SqlState, types::Type};

use crate::{
    delete,
    pool::{Pool, store_error},
    statement::{Values, first_value, query},
};

/// How many records are fetched at a time when a session is opened.
const PART_RECORDS: u16 = 256;

/// The records after position `$2`: at most `$3` of them.
const LOAD: &str = "
    SELECT seq, record FROM headstart_records WHERE session = $1 AND seq > $2 ORDER BY seq LIMIT $3";

/// Steps from each id to the next in the primary key, so that a page costs the same however long its
/// sessions are. `$1` is the prefix, and `$2` the least id of the page.
const LIST: &str = "
    WITH RECURSIVE page (session, place) AS (
        SELECT (SELECT min(session) FROM headstart_records WHERE session >= $2), 1::bigint
        UNION ALL
        SELECT (SELECT min(session) FROM headstart_records WHERE session > page.session), place + 1
        FROM page WHERE starts_with(page.session, $1) AND place < $3
    )
    SELECT session, (
        SELECT stored_at FROM headstart_records WHERE session = page.session ORDER BY seq DESC LIMIT 1
    )
    FROM page WHERE starts_with(session, $1) AND place <= $3 ORDER BY place";

const COUNT: &str = "SELECT coalesce(max(seq) + 1, 0) FROM headstart_records WHERE session = $1";

/// Appends records if the session has exactly `$2` so far, which refuses a writer that is behind.
/// Of several writers that pass that check at once, the primary key lets only one through.
/// The commit waits for the disk even on a server that is set not to.
const APPEND: &str = "
    WITH verdict AS (
        SELECT coalesce(max(seq) + 1, 0) = $2 AS fits FROM headstart_records WHERE session = $1
    ), added AS (
        INSERT INTO headstart_records (session, seq, record)
        SELECT $1, $2 + place - 1, record
        FROM verdict, unnest($3) WITH ORDINALITY AS batch (record, place)
        WHERE fits ORDER BY place
    )
    SELECT fits, CASE current_setting('synchronous_commit')
        WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END
    FROM verdict";

/// Keeps sessions in PostgreSQL, one row for each record. Clones share one pool.
#[derive(Clone, Debug)]
pub struct PostgresStore {
    pub(crate) pool: Pool,
    pub(crate) lease: Duration,
}

impl PostgresStore {
    /// The next part of the records after position `after`, and the position of the last of them.
    async fn fetch(&self, session: &str, after: i64) -> Result<(Vec<Record>, i64), Error> {
        let limit = i64::from(PART_RECORDS);
        let values: &Values<'_> =
            &[(&session, Type::TEXT), (&after, Type::INT8), (&limit, Type::INT8)];
        let load =
            async |client: &mut Client| query(client, LOAD, values).await.map_err(store_error);
        let rows = self.pool.with(load).await?;
        let last = rows.last().map_or(Ok(after), |row| row.try_get(0)).map_err(store_error)?;
        let record = |row: Row| row.try_get::<_, &str>(1).map(Record::new).map_err(store_error);
        Ok((rows.into_iter().map(record).collect::<Result<_, _>>()?, last))
    }
}

impl Store for PostgresStore {
    fn load(&self, session: &str) -> impl Stream<Item = Result<Vec<Record>, Error>> + Send {
        stream::try_unfold(Some(-1), move |after| async move {
            let Some(after) = after else { return Ok(None) };
            let (records, last) = self.fetch(session, after).await?;
            let may_have_more = records.len() == usize::from(PART_RECORDS);
            Ok(Some((records, may_have_more.then_some(last))))
        })
    }

    async fn append(&self, session: &str, expected: u64, records: &[Record]) -> Result<(), Error> {
        let texts: Vec<&str> = records.iter().map(Record::as_str).collect();
        let at = i64::try_from(expected).unwrap_or(-1);
        let values: &Values<'_> =
            &[(&session, Type::TEXT), (&at, Type::INT8), (&texts, Type::TEXT_ARRAY)];
        let append = async |client: &mut Client| match query(client, APPEND, values).await {
            Err(error) if error.code() == Some(&SqlState::UNIQUE_VIOLATION) => Ok(None),
            rows => first_value(rows),
        };
        if self.pool.with(append).await? == Some(true) {
            return Ok(());
        }
        let message = format!("another writer has moved session {session:?} on");
        Err(Error::new(ErrorKind::Conflict, message))
    }

    async fn count(&self, session: &str) -> Result<u64, Error> {
        let count = async |client: &mut Client| {
            first_value::<i64>(query(client, COUNT, &[(&session, Type::TEXT)]).await)
        };
        Ok(self.pool.with(count).await?.map_or(0, i64::unsigned_abs))
    }

    async fn list(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<StoredSession>, Error> {
        // No text holds U+0000, so this is the first id that can follow `after`.
        let next = after.map(|after| format!("{after}\u{1}")).unwrap_or_default();
        let least = prefix.max(next.as_str());
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        let values: &Values<'_> =
            &[(&prefix, Type::TEXT), (&least, Type::TEXT), (&limit, Type::INT8)];
        let list =
            async |client: &mut Client| query(client, LIST, values).await.map_err(store_error);
        let stored = |row: Row| Ok(StoredSession::new(row.try_get::<_, &str>(0)?, row.try_get(1)?));
        let page: Result<_, _> = self.pool.with(list).await?.into_iter().map(stored).collect();
        page.map_err(store_error)
    }

    async fn delete(&self, session: &str) -> Result<(), Error> {
        self.pool.with(async |client: &mut Client| delete::run(client, session).await).await
    }

    fn lease(&self) -> Option<Duration> {
        Some(self.lease)
    }

    fn locate(&self, session: &str, index: u64) -> String {
        format!("the row of headstart_records with session {session:?} and seq {index}")
    }
}
