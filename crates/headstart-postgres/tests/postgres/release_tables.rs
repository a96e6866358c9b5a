//! Tables that releases wrote.

#[path = "../../../headstart/tests/runtime/released/reading.rs"]
mod reading;

use std::fs;

use crate::support::Database;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../headstart/tests/fixtures/stored");

async fn assert_opens_and_goes_on(release: &str) {
    let fixture = |name| fs::read_to_string(format!("{STORED}/{release}/{name}")).unwrap();
    // The dump's tables are restored into this test's own schema.
    let db = Database::new().await;
    let dump = fixture("tables.sql").replace("CREATE SCHEMA released;", "");
    db.run(&dump.replace("released.headstart_", &format!("{}.headstart_", db.name))).await;
    reading::assert_same(&reading::read(db.store().await).await, &fixture("tables.txt"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_session_of_3ac5fdb_opens_and_goes_on() {
    assert_opens_and_goes_on("3ac5fdb").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_session_of_7496c1b_opens_and_goes_on() {
    assert_opens_and_goes_on("7496c1b").await;
}
