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
    let live = agent(db.store().await).query(text).await.unwrap();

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
