//! A schema for each test, and a link to the database that a test can break.

use std::{
    env,
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use headstart::Error;
use headstart_postgres::PostgresStore;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_postgres::{Client, Config, NoTls, config::Host};

pub(crate) struct Database {
    /// Leads to a schema of the test's own.
    pub(crate) url: String,
    pub(crate) name: String,
    pub(crate) client: Arc<Client>,
}

impl Database {
    pub(crate) async fn new() -> Self {
        let name = format!("test_{:x}", RandomState::new().hash_one(()));
        let url = format!("{}?options=-csearch_path%3D{name}", base_url());
        let client = connect(&url).await;
        client.batch_execute(&format!("CREATE SCHEMA {name}")).await.unwrap();
        Self { url, name, client }
    }

    pub(crate) async fn store(&self) -> PostgresStore {
        PostgresStore::connect(&self.url).await.unwrap()
    }

    pub(crate) async fn run(&self, sql: &str) {
        self.client.batch_execute(sql).await.unwrap();
    }

    pub(crate) async fn texts(&self, sql: &str) -> Vec<String> {
        self.client.query(sql, &[]).await.unwrap().iter().map(|row| row.get(0)).collect()
    }
}

pub(crate) fn base_url() -> String {
    env::var("DATABASE_URL").expect("DATABASE_URL is set by `just test-postgres`")
}

pub(crate) async fn connect(url: &str) -> Arc<Client> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    Arc::new(client)
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum State {
    Up,
    /// Connections are closed, old and new.
    Down,
    /// Connections stay open and carry nothing, even once the link is up again.
    Silent,
}

/// A proxy in front of the database.
#[derive(Clone)]
pub(crate) struct Link {
    pub(crate) url: String,
    state: watch::Sender<State>,
}

impl Link {
    pub(crate) async fn to(database: &Database) -> Self {
        let config: Config = database.url.parse().unwrap();
        let Host::Tcp(host) = &config.get_hosts()[0] else { panic!("the tests need TCP") };
        let server = format!("{host}:{}", config.get_ports()[0]);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = database.url.replace(&server, &listener.local_addr().unwrap().to_string());
        let (state, seen) = watch::channel(State::Up);
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(relay(near, TcpStream::connect(&server).await.unwrap(), seen.clone()));
            }
        });
        Self { url, state }
    }

    pub(crate) fn set(&self, state: State) {
        self.state.send_replace(state);
    }
}

async fn relay(mut near: TcpStream, mut far: TcpStream, mut state: watch::Receiver<State>) {
    let is_silent = tokio::select! {
        biased;
        state = state.wait_for(|state| *state != State::Up) => state.is_ok_and(|state| *state == State::Silent),
        _ = copy_bidirectional(&mut near, &mut far) => false,
    };
    if is_silent {
        std::future::pending::<()>().await;
    }
}

#[track_caller]
pub(crate) fn assert_says(error: &Error, part: &str) {
    assert!(error.to_string().contains(part), "{part:?} is not in {error:?}");
}
