//! Migrations, passwords, TLS and deadlines.

use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use headstart::{
    ErrorKind,
    store::{Record, Store},
};
use headstart_postgres::PostgresStore;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use crate::support::{Database, Link, State, assert_says, base_url};

fn as_user(url: &str, login: &str) -> String {
    format!("postgres://{login}@{}", url.split_once('@').unwrap().1)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replicas_that_start_at_once_migrate_once() {
    for isolation in ["", "%20-cdefault_transaction_isolation%3Dserializable"] {
        let db = Database::new().await;
        let url = db.url.clone() + isolation;
        try_join_all((0..8).map(|_| PostgresStore::connect(&url))).await.unwrap();
        assert_eq!(db.texts("SELECT version::text FROM headstart_migrations").await, ["1"]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_newer_schema_is_refused() {
    let db = Database::new().await;
    db.store().await;
    db.run("INSERT INTO headstart_migrations VALUES (99)").await;
    let error = PostgresStore::connect(&db.url).await.unwrap_err();
    assert_says(&error, "at version 99");
    assert!(!error.is_retryable());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tables_that_are_up_to_date_need_only_select_and_insert() {
    let db = Database::new().await;
    db.store().await;
    let name = &db.name;
    db.run(&format!(
        "CREATE ROLE {name} LOGIN PASSWORD 'dummy'; GRANT USAGE ON SCHEMA {name} TO {name};
         GRANT SELECT ON headstart_migrations TO {name};
         GRANT SELECT, INSERT ON headstart_records TO {name}"
    ))
    .await;
    let store = PostgresStore::connect(as_user(&db.url, &format!("{name}:dummy"))).await.unwrap();
    store.append("a", 0, &[Record::new("{}")]).await.unwrap();
    assert_eq!(store.load("a").try_concat().await.unwrap().len(), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_encoding_that_lacks_characters_is_refused() {
    let db = Database::new().await;
    db.run(&format!("CREATE DATABASE {} ENCODING LATIN1 LOCALE 'C' TEMPLATE template0", db.name))
        .await;
    let url = format!("{}?dbname={}", base_url(), db.name);
    assert_says(&PostgresStore::connect(url).await.unwrap_err(), "LATIN1");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_password_never_shows() {
    let db = Database::new().await;
    let builder = PostgresStore::builder(as_user(&db.url, "headstart:wrong-secret"));
    assert!(!format!("{builder:?}").contains("secret"));
    let error = builder.connect().await.unwrap_err();
    assert_says(&error, "password authentication failed");
    assert!(!error.is_retryable() && !format!("{error:?}").contains("secret"));

    let config: tokio_postgres::Config = db.url.parse().unwrap();
    let password = str::from_utf8(config.get_password().unwrap()).unwrap();
    assert!(!format!("{:?}", db.store().await).contains(password));
}

#[cfg(feature = "tls")]
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tls_checks_the_certificate_and_the_name() {
    let db = Database::new().await;
    let pem = std::fs::read(std::env::var("DATABASE_CERTIFICATE").unwrap()).unwrap();
    let url = format!("{}&sslmode=verify-full&application_name={}", db.url, db.name);

    let _store = PostgresStore::builder(&url).root_certificates(&*pem).connect().await.unwrap();
    let join = "SELECT ssl::text FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)";
    assert_eq!(db.texts(&format!("{join} WHERE application_name = '{}'", db.name)).await, ["true"]);

    let untrusted = PostgresStore::connect(&url).await.unwrap_err();
    assert_says(&untrusted, "certificate");
    assert!(!untrusted.is_retryable());
    let misnamed = PostgresStore::builder(url.replace("localhost", "127.0.0.1"));
    assert_says(
        &misnamed.root_certificates(pem).connect().await.unwrap_err(),
        "not valid for name",
    );
    let empty = PostgresStore::builder(&url).root_certificates("ca.pem");
    assert_says(&empty.connect().await.unwrap_err(), "no certificate");
}

#[tokio::test]
async fn a_server_without_tls_is_refused_when_the_url_demands_it() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("postgres://app@{}/app?sslmode=require", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.read_u64().await.unwrap();
        socket.write_all(b"N").await.unwrap();
    });
    let error = tokio::spawn(PostgresStore::connect(url)).await.unwrap().unwrap_err();
    assert_says(&error, "TLS");
    assert!(!error.is_retryable());
}

#[tokio::test(start_paused = true)]
async fn a_server_that_never_answers_meets_the_deadline() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("postgres://app@{}/app", listener.local_addr().unwrap());
    let error = PostgresStore::connect(url).await.unwrap_err();
    assert_says(&error, "no answer in 20s");
    assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::Store, true));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_connection_that_went_silent_is_not_lent_again() {
    let db = Database::new().await;
    let link = Link::to(&db).await;
    let store = PostgresStore::builder(&link.url).max_connections(1).connect().await.unwrap();

    link.set(State::Silent);
    tokio::time::timeout(Duration::from_millis(50), store.load("a").try_concat())
        .await
        .unwrap_err();
    link.set(State::Up);
    assert_eq!(store.load("a").try_concat().await.unwrap(), []);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_schema_of_a_url_holds_the_tables() {
    let db = Database::new().await;
    let name = &db.name;
    db.run(&format!(r#"CREATE SCHEMA "My ""{name}\,""#)).await;
    let url = format!("{}?schema=My%20%22{name}%5C%2C&pgbouncer=false", base_url());
    PostgresStore::connect(url).await.unwrap();
    let tables = format!(
        "SELECT tablename::text FROM pg_tables WHERE schemaname LIKE 'My%{name}%' ORDER BY 1"
    );
    assert_eq!(db.texts(&tables).await, ["headstart_migrations", "headstart_records"]);
}
