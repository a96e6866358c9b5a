//! Listing and deleting sessions, and keeping them out of the store.

use std::fs;

use headstart::{
    Agent, ErrorKind,
    event::Stop,
    store::{FileStore, MemoryStore, Store},
};
use headstart_sim::Turn;
use tokio::time::sleep;

use crate::{conversing::*, support::*};

async fn ids(agent: &Agent, prefix: &str) -> Vec<String> {
    let page = agent.list(prefix, None, 100).await.unwrap();
    page.into_iter().map(|stored| stored.id).collect()
}

async fn a_prefix_leaves_nothing(store: impl Store) {
    let agent = Agent::builder(echo()).store(store).build().unwrap();
    let longest = format!("ada/{}", "é".repeat(126));
    for id in ["ada/1", &longest, "adam/1"] {
        let session = agent.open(id).await.unwrap();
        session.send("Hi.").await.unwrap();
        let fork = session.fork().await.unwrap().fork().await.unwrap();
        assert_eq!(agent.open(fork.id()).await.unwrap().messages().len(), 2);
        agent.session_under(&session).send("Help.").into_query().await.unwrap();
    }
    assert_eq!([ids(&agent, "ada/").await.len(), ids(&agent, "").await.len()], [8, 12]);

    let open = agent.open("ada/1").await.unwrap();
    agent.delete_prefix("ada/").await.unwrap();
    assert_eq!(open.send("Hi.").await.unwrap_err().kind(), ErrorKind::Closed);
    let left = ids(&agent, "").await;
    assert!(left.len() == 4 && left.iter().all(|id| id.starts_with("adam/1")), "{left:?}");
    assert!(agent.open("ada/1").await.unwrap().messages().is_empty());
    assert_eq!(agent.delete_prefix("").await.unwrap_err().kind(), ErrorKind::InvalidRequest);
}

#[tokio::test]
async fn deleting_a_prefix_leaves_nothing_of_its_forks_and_helpers() {
    a_prefix_leaves_nothing(MemoryStore::new()).await;
    let folder = tempfile::tempdir().unwrap();
    a_prefix_leaves_nothing(FileStore::new(folder.path())).await;
    assert_eq!(folder.path().read_dir().unwrap().count(), 4);
}

async fn a_session_takes_what_hangs_under_it(store: impl Store, id: &str) {
    let agent = Agent::builder(echo()).store(store).build().unwrap();
    let helper = Agent::builder(echo()).store(MemoryStore::new()).build().unwrap();
    let session = agent.open(id).await.unwrap();
    session.send("Hi.").await.unwrap();
    let fork = session.fork().await.unwrap();
    helper.session_under(&fork).send("Help.").into_query().await.unwrap();
    let under = format!("{id}~");
    assert_eq!((ids(&agent, &under).await.len(), ids(&helper, "").await.len()), (2, 0));

    agent.delete(id).await.unwrap();
    assert_eq!(fork.send("Hi.").await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(ids(&agent, &under).await, [""; 0]);
}

#[tokio::test]
async fn deleting_a_session_deletes_its_forks_and_sub_agents() {
    let three_uuids = ["0b8f2c1e-7a55-4c1d-9e3f-5d2a6b7c8d9e"; 3].join("/");
    for id in ["ada/1", &three_uuids, &"É".repeat(128)] {
        a_session_takes_what_hangs_under_it(MemoryStore::new(), id).await;
        let folder = tempfile::tempdir().unwrap();
        a_session_takes_what_hangs_under_it(FileStore::new(folder.path()), id).await;
        a_session_takes_what_hangs_under_it(FileStore::single(folder.path().join("j")), id).await;
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_reaches_any_depth_and_spares_ids_that_only_look_alike() {
    let agent = Agent::builder(echo()).store(MemoryStore::new()).build().unwrap();
    for id in ["ada/1~draft", "ada/10"] {
        agent.open(id).await.unwrap().send("Hi.").await.unwrap();
    }
    let mut session = agent.open("ada/1").await.unwrap();
    for _ in 0..80 {
        session = agent.open(session.fork().await.unwrap().id()).await.unwrap();
    }
    agent.delete("ada/1").await.unwrap();
    assert_eq!(ids(&agent, "").await, ["ada/10", "ada/1~draft"]);
}

#[tokio::test(start_paused = true)]
async fn a_plain_query_leaves_no_record_that_nobody_owns() {
    let agent = Agent::builder(echo()).store(MemoryStore::new()).build().unwrap();
    let run = agent.query("Ada's diagnosis is a made-up one.");
    agent.session_under(run.session()).send("Help.").await.unwrap();
    run.await.unwrap();
    assert_eq!(ids(&agent, "").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_session_at_work_is_stopped_and_writes_nothing_afterwards() {
    let (sim, store) = (one_turn(Turn::new().write("a", 30_000)), MemoryStore::new());
    let agent = World::default().agent(&sim).store(store.clone()).build().unwrap();
    let run = agent.open("s").await.unwrap().send("Go.").start();
    sleep(ms(50)).await;
    agent.delete("s").await.unwrap();
    assert_eq!(run.await.unwrap().stop, Stop::Interrupted);
    quiet().await;
    assert_eq!(ids(&agent, "").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn another_process_neither_shows_nor_revives_a_deleted_session() {
    let store = MemoryStore::new();
    let [one, other] =
        [(); 2].map(|()| Agent::builder(echo()).store(store.clone()).build().unwrap());
    let (shown, revived) = (one.open("a").await.unwrap(), one.open("b").await.unwrap());
    for session in [&shown, &revived] {
        session.send("Hi.").await.unwrap();
        other.delete(session.id()).await.unwrap();
    }
    assert!(one.open("a").await.unwrap().messages().is_empty());
    assert_eq!(revived.send("Hello?").await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(ids(&one, "").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_file_that_is_open_elsewhere_is_named_and_the_rest_are_deleted() {
    let folder = tempfile::tempdir().unwrap();
    let agent = || Agent::builder(echo()).store(FileStore::new(folder.path())).build().unwrap();
    let busy = agent().open("u1").await.unwrap();
    busy.send("Hi.").await.unwrap();
    fs::write(folder.path().join("u2.jsonl"), "damaged").unwrap();
    for stray in ["u3.txt", "u%zz.jsonl", "u 4.jsonl"] {
        fs::write(folder.path().join(stray), "not ours").unwrap();
    }

    let error = agent().delete_prefix("u").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Conflict);
    assert_has(error.to_string(), "u1.jsonl");
    assert_eq!(ids(&agent(), "").await, ["u1"]);
    assert_eq!(folder.path().read_dir().unwrap().count(), 4);
}

#[tokio::test(start_paused = true)]
async fn an_ephemeral_session_and_what_comes_of_it_are_never_stored() {
    let agent = Agent::builder(echo()).store(MemoryStore::new()).build().unwrap();
    let session = agent.ephemeral_session();
    session.send("A secret.").await.unwrap();
    assert_eq!(session.fork().await.unwrap().send("And?").await.unwrap().messages.len(), 4);
    agent.session_under(&session).send("Help.").await.unwrap();
    assert_eq!(ids(&agent, "").await, [""; 0]);
}
