//! Sessions that move between replicas, while replicas and the database fail.

use std::{env, process::Stdio, sync::Arc, time::Duration};

use headstart::{
    Agent, AgentBuilder, ErrorKind,
    event::{Outcome, Stop},
    message::{CallStatus, Message},
    policy::{Hooks, Mode, Permissions, Verdict},
    tool,
    tool::{ToolContext, ToolError},
};
use headstart_postgres::PostgresStore;
use headstart_sim::{Gate, Sim, Turn};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::Command,
};
use tokio_postgres::Client;

use crate::support::{Database, Link, State, connect};

/// Makes `pay` say that it has paid, and then hang until its process is killed.
struct Hang;

/// Pays somebody. Nothing here stops it from paying twice.
#[tool]
async fn pay(to: String, cx: ToolContext) -> Result<String, ToolError> {
    let ledger = cx.get::<Arc<Client>>().unwrap();
    ledger.execute("INSERT INTO payments VALUES ($1)", &[&to]).await?;
    if cx.get::<Hang>().is_some() {
        std::io::Write::write_all(&mut std::io::stdout(), b"\npaid\n")?;
        // Reading, so that it also ends if the test that started it does.
        tokio::io::stdin().read_u8().await?;
    }
    Ok("Paid.".into())
}

/// Asks for the payments until the history holds their results.
fn model(pays: Turn) -> Sim {
    Sim::from_fn(move |asked| if asked.calls().is_empty() { pays.clone() } else { "Done.".into() })
}

fn paying(names: &[&str]) -> Turn {
    names.iter().fold(Turn::new(), |turn, to| turn.call("pay", json!({"to": to})))
}

async fn database() -> Database {
    let db = Database::new().await;
    db.run("CREATE TABLE payments (payee text)").await;
    db
}

async fn replica(url: &str, ledger: &Arc<Client>, pays: Turn) -> AgentBuilder {
    let store = PostgresStore::builder(url).lease(Duration::from_secs(3)).connect().await.unwrap();
    Agent::builder(model(pays)).tool(pay()).context(ledger.clone()).store(store)
}

async fn resume(db: &Database, pays: Turn) -> Outcome {
    let agent = replica(&db.url, &db.client, pays).await.build().unwrap();
    agent.open("s").await.unwrap().resume().await.unwrap()
}

async fn payments(db: &Database) -> Vec<String> {
    db.texts("SELECT payee FROM payments ORDER BY payee").await
}

fn statuses(outcome: &Outcome) -> Vec<CallStatus> {
    outcome.messages.iter().flat_map(Message::results).map(|result| result.status).collect()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_replica_killed_in_mid_write_is_resumed_with_no_write_repeated() {
    // The doomed replica is this test again, in a process of its own.
    if let Ok(url) = env::var("DOOMED_REPLICA") {
        let doomed = replica(&url, &connect(&url).await, paying(&["ada"])).await;
        _ = doomed.context(Hang).build().unwrap().open("s").await.unwrap().send("Pay.").await;
        return;
    }
    let db = database().await;
    let mut doomed = Command::new(env::current_exe().unwrap())
        .args(["--ignored", "killed_in_mid_write"])
        .env("DOOMED_REPLICA", &db.url)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (_stdin, stdout) = (doomed.stdin.take(), doomed.stdout.take().unwrap());
    let mut lines = BufReader::new(stdout).lines();
    while lines.next_line().await.unwrap().expect("the replica ended early") != "paid" {}
    doomed.kill().await.unwrap();

    let outcome = resume(&db, paying(&["ada"])).await;
    assert_eq!(statuses(&outcome), [CallStatus::MayHaveTakenEffect]);
    assert_eq!(outcome.text, "Done.");
    assert_eq!(payments(&db).await, ["ada"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_replica_that_was_overtaken_cannot_start_its_write() {
    let (db, gate) = (database().await, Gate::new());
    let slow = Turn::new().gate(&gate).call("pay", json!({"to": "ada"}));
    let first = replica(&db.url, &db.client, slow).await.build().unwrap();
    let run = first.open("s").await.unwrap().send("Pay.").start();
    gate.reached().await;

    assert_eq!(statuses(&resume(&db, paying(&["ada"])).await), [CallStatus::Finished]);
    gate.open();
    assert_eq!(run.await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(payments(&db).await, ["ada"]);
    assert_eq!(first.open("s").await.unwrap().messages().last().unwrap().text(), "Done.");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn after_a_restart_one_of_two_racing_approvals_runs_the_call() {
    let db = database().await;
    let start = async || {
        let asks = Permissions::new(Mode::Default).ask("pay".parse().unwrap());
        let defers = asks.approver(|_| async { Ok(Verdict::Defer) });
        replica(&db.url, &db.client, paying(&["ada"])).await.permissions(defers).build().unwrap()
    };
    let old = start().await;
    let suspended = old.open("s").await.unwrap().send("Pay.").await.unwrap();
    assert_eq!(suspended.stop, Stop::Suspended);
    assert!(old.shutdown(Duration::from_secs(60)).await);

    let (one, other) = (start().await, start().await);
    let (one, other) = (one.open("s").await.unwrap(), other.open("s").await.unwrap());
    assert_eq!(one.pending(), suspended.pending);
    assert_eq!(payments(&db).await, [""; 0]);
    let call = &suspended.pending[0].id;
    let ends = tokio::join!(one.resolve(call, Verdict::Allow), other.resolve(call, Verdict::Allow));
    let ((Ok(won), Err(lost)) | (Err(lost), Ok(won))) = ends else { panic!("{ends:?}") };
    assert_eq!((statuses(&won), lost.kind()), (vec![CallStatus::Finished], ErrorKind::Conflict));
    assert_eq!(payments(&db).await, ["ada"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn without_the_database_no_write_starts_and_with_it_the_session_goes_on() {
    let db = database().await;
    let link = Link::to(&db).await;
    let breaker = link.clone();
    // The database goes away between the first payment and the second.
    let hooks = Hooks::new().after_call(move |_, result| {
        breaker.set(State::Down);
        async { Ok(result) }
    });
    let agent = replica(&link.url, &db.client, paying(&["ada", "bob"])).await;
    let agent = agent.hooks(hooks).build().unwrap();

    let failure = agent.open("s").await.unwrap().send("Pay.").await.unwrap_err();
    assert_eq!((failure.kind(), failure.error().is_retryable()), (ErrorKind::Store, true));
    assert_eq!(statuses(failure.outcome()), [CallStatus::Finished, CallStatus::NotRun]);
    assert_eq!(agent.open("s").await.unwrap_err().kind(), ErrorKind::Store);

    link.set(State::Up);
    let outcome = agent.open("s").await.unwrap().resume().await.unwrap();
    assert_eq!(statuses(&outcome)[0], CallStatus::MayHaveTakenEffect);
    assert_eq!(payments(&db).await, ["ada"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn opening_catches_up_with_another_replica() {
    let db = database().await;
    let start = async || replica(&db.url, &db.client, "Hi.".into()).await.build().unwrap();
    let (one, other) = (start().await, start().await);
    let kept = one.open("s").await.unwrap();
    kept.send("One.").await.unwrap();
    other.open("s").await.unwrap().send("Two.").await.unwrap();

    assert_eq!(kept.messages().len(), 2);
    assert_eq!(one.open("s").await.unwrap().messages().len(), 4);
}
