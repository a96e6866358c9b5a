//! What is stored, and how surely.

use headstart::{
    Agent, ErrorKind,
    store::{Record, Store},
    tool,
};
use headstart_postgres::PostgresStore;
use headstart_sim::{Sim, Turn, check_store};
use serde_json::json;

use crate::support::{Database, assert_says};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_passes_the_conformance_suite() {
    for isolation in ["", "%20-cdefault_transaction_isolation%3Dserializable"] {
        let db = Database::new().await;
        check_store(PostgresStore::connect(db.url + isolation).await.unwrap()).await;
    }
}

/// Says it again.
#[tool(pure)]
async fn echo(text: String) -> String {
    text
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn u0000_survives_in_a_prompt_an_input_a_result_and_an_answer() {
    let (db, text) = (Database::new().await, "a\0b");
    let sim = Sim::new([Turn::new().call("echo", json!({"text": text})), text.into()]);
    let agent = |store| Agent::builder(sim.clone()).tool(echo()).store(store).build().unwrap();
    let live = agent(db.store().await).session().send(text).await.unwrap();

    let loaded = agent(db.store().await).open(&live.session).await.unwrap().messages();
    assert_eq!(loaded, live.messages);
    let result = loaded[2].results().next().unwrap();
    assert_eq!([loaded[0].text(), result.text(), loaded[3].text()], [text; 3]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_commit_is_synchronous_even_where_the_default_is_not() {
    let db = Database::new().await;
    let url = format!("{}%20-csynchronous_commit%3Doff", db.url);
    let store = PostgresStore::connect(url).await.unwrap();
    db.run(
        "CREATE TABLE seen (setting text);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO seen VALUES (current_setting('synchronous_commit')); RETURN NULL;
         END $$;
         CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON headstart_records
             INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()",
    )
    .await;
    store.append("a", 0, &[Record::new("{}")]).await.unwrap();
    assert_eq!(db.texts("SELECT * FROM seen").await, ["on"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_damaged_row_is_named_and_a_deleted_session_takes_no_more() {
    let db = Database::new().await;
    let agent = Agent::builder(Sim::new(["Hi.", "Hi."])).store(db.store().await).build().unwrap();
    let session = agent.open("a").await.unwrap();
    session.send("Hello.").await.unwrap();

    db.run("INSERT INTO headstart_records VALUES ('b', 0, 'not JSON')").await;
    assert_says(&agent.open("b").await.unwrap_err(), "session \"b\" and seq 0");

    db.run("DELETE FROM headstart_records WHERE session = 'a'").await;
    assert_eq!(session.send("Hello?").await.unwrap_err().kind(), ErrorKind::Conflict);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn deleting_a_prefix_leaves_no_row_of_its_forks_and_queries() {
    let db = Database::new().await;
    let model = Sim::from_fn(|_| "Hello.".into());
    let agent = Agent::builder(model).store(db.store().await).build().unwrap();
    let session = agent.open("ada/1").await.unwrap();
    session.send("Hi.").await.unwrap();
    session.fork().await.unwrap().fork().await.unwrap();
    agent.session_under(&session).send("Help.").into_query().await.unwrap();
    agent.ephemeral_session().send("A secret.").into_query().await.unwrap();
    agent.open("adam/1").await.unwrap().send("Hi.").await.unwrap();
    assert_eq!(agent.list("ada/", None, 9).await.unwrap().len(), 4);

    agent.delete_prefix("ada/").await.unwrap();
    assert_eq!(db.texts("SELECT DISTINCT session FROM headstart_records").await, ["adam/1"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_append_that_commits_during_a_deletion_leaves_nothing() {
    let db = Database::new().await;
    let store = db.store().await;
    store.append("a", 0, &[Record::new("{}")]).await.unwrap();
    db.run("BEGIN; INSERT INTO headstart_records VALUES ('a', 1, '{}')").await;
    let commit_late = async {
        while store.count("a").await.unwrap() != 0 {}
        db.run("COMMIT").await;
    };
    let (deleted, ()) = tokio::join!(store.delete("a"), commit_late);
    deleted.unwrap();
    assert_eq!(db.texts("SELECT record FROM headstart_records").await, [""; 0]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_tables_of_the_first_schema_open_whole_and_can_be_listed() {
    let db = Database::new().await;
    db.run(
        r#"CREATE TABLE headstart_migrations (
               version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());
           INSERT INTO headstart_migrations VALUES (1);
           CREATE TABLE headstart_records (
               session text COLLATE "C" NOT NULL, seq bigint NOT NULL CHECK (seq >= 0),
               record text NOT NULL, stored_at timestamptz NOT NULL DEFAULT now(),
               PRIMARY KEY (session, seq))"#,
    )
    .await;
    let journal = include_str!("../../../headstart/tests/runtime/fixtures/format-1.jsonl");
    for (seq, record) in (0_i64..).zip(journal.lines()) {
        let insert = "INSERT INTO headstart_records VALUES ('old', $1, $2)";
        db.client.execute(insert, &[&seq, &record]).await.unwrap();
    }
    let agent = Agent::builder(Sim::new(["Hi."])).store(db.store().await).build().unwrap();
    assert_eq!(agent.list("o", None, 9).await.unwrap()[0].id, "old");
    assert_eq!(agent.open("old").await.unwrap().send("Hi.").await.unwrap().messages.len(), 17);
    assert_eq!(db.texts("SELECT version::text FROM headstart_migrations").await, ["1"]);
}
