//! Two processes never overlap the writes of one session.

use std::{collections::HashSet, time::Duration};

use headstart::{
    Agent, ErrorKind,
    event::Stop,
    message::CallStatus::*,
    session::Session,
    store::{DEFAULT_LEASE, FileStore, MemoryStore, Record, Store},
    tool::tool_fn,
};
use headstart_sim::Turn;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use crate::{conversing::*, support::*};

const SECOND: Duration = Duration::from_secs(1);

/// Session `s` in a process whose model makes one write that takes `millis`.
async fn replica(world: &World, store: impl Store, millis: u64) -> Session {
    let agent = world.agent(&one_turn(Turn::new().write("a", millis))).store(store);
    agent.build().unwrap().open("s").await.unwrap()
}

/// Sends a prompt as a service does, which opens the session again after a conflict.
async fn insist(world: &World, store: &MemoryStore) {
    while let Err(error) = replica(world, store.clone(), 0).await.send("Me too.").await {
        assert_eq!(error.kind(), ErrorKind::Conflict);
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_replica_waits_for_a_write_however_long_it_takes() {
    for millis in [5_000, 200_000] {
        let (world, store, start) = (World::default(), MemoryStore::new(), Instant::now());
        let run = replica(&world, store.clone(), millis).await.send("Go.").start();
        sleep(SECOND).await;
        insist(&world, &store).await;
        assert!((ms(millis)..ms(millis) + SECOND).contains(&start.elapsed()));
        assert_eq!(statuses(&run.await.unwrap()), [Finished]);
        assert_eq!(statuses_in(&replica(&world, store, 0).await), [Finished, Finished]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_outlives_its_call_keeps_the_lease_until_it_ends() {
    let (world, store, start) = (World::default(), MemoryStore::new(), Instant::now());
    let session = replica(&world, store.clone(), 100_000).await;
    let run = session.send("Go.").start();
    sleep(SECOND).await;
    session.interrupt();
    assert_eq!(statuses(&run.await.unwrap()), [MayHaveTakenEffect]);
    drop(session);
    insist(&world, &store).await;
    assert!((100 * SECOND..101 * SECOND).contains(&start.elapsed()), "{:?}", start.elapsed());
}

/// What a process leaves that dies in the middle of a write.
async fn crashed() -> MemoryStore {
    let store = MemoryStore::new();
    drop(replica(&World::default(), store.clone(), 5_000).await.send("Go.").start());
    sleep(SECOND).await;
    snapshot(&store, "s").await
}

#[tokio::test(start_paused = true)]
async fn a_crashed_replica_is_taken_over_when_its_lease_has_run_out() {
    let (world, store) = (World::default(), crashed().await);
    let (session, start) = (replica(&world, store, 0).await, Instant::now());
    let waiting = session.send("Hello?").start();
    sleep(SECOND).await;
    session.interrupt();
    assert_eq!((waiting.await.unwrap().stop, start.elapsed()), (Stop::Interrupted, SECOND));

    let outcome = session.send("Hello?").await.unwrap();
    assert_eq!(statuses(&outcome), [MayHaveTakenEffect, Finished]);
    assert_eq!(start.elapsed(), DEFAULT_LEASE);
}

#[tokio::test(start_paused = true)]
async fn nobody_waits_for_a_lease_of_long_ago_or_on_a_store_that_locks() {
    let records = stored(&crashed().await, "s").await;
    let backdate = |record: &Record| {
        let mut record: serde_json::Value = serde_json::from_str(record.as_str()).unwrap();
        if let Some(lease) = record.get_mut("lease") {
            lease["at"] = 1_000_000_000.into();
        }
        Record::new(record.to_string())
    };
    let (old, folder) = (MemoryStore::new(), tempfile::tempdir().unwrap());
    old.append("s", 0, &records.iter().map(backdate).collect::<Vec<_>>()).await.unwrap();
    let files = FileStore::new(folder.path());
    files.append("s", 0, &records).await.unwrap();
    files.release("s");

    let (world, start) = (World::default(), Instant::now());
    for session in [replica(&world, old, 0).await, replica(&world, files, 0).await] {
        assert_eq!(statuses(&session.send("Hello?").await.unwrap())[0], MayHaveTakenEffect);
    }
    assert!(start.elapsed() < SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_cannot_renew_its_lease_stops_its_write_in_time() {
    let patient = tool_fn("write", "Writes until it is told to stop.", async |_: Op, cx| {
        cx.cancelled().await;
        Ok(())
    });
    let store = Shaky::default();
    let agent = Agent::builder(one_turn(Turn::new().write("a", 0))).tool(patient);
    let session = agent.store(store.clone()).build().unwrap().open("s").await.unwrap();
    let (run, start) = (session.send("Go.").start(), Instant::now());
    sleep(SECOND).await;
    store.delete("s").await.unwrap();
    _ = run.await;
    assert_eq!(start.elapsed().as_secs(), 20);
}

/// Replicas get prompts at random times. Some lose their store, and some are interrupted.
#[tokio::test(start_paused = true)]
async fn no_two_writes_overlap_whatever_befalls_the_replicas() {
    let mut ends = HashSet::new();
    for seed in 0..20 {
        let (world, inner) = (World::default(), MemoryStore::new());
        let mut random = fastrand::Rng::with_seed(seed);
        let mut replicas = JoinSet::new();
        for _ in 0..8 {
            let log = world.clone();
            let write = tool_fn("write", "Is slow to stop.", move |op: Op, cx| {
                let log = log.clone();
                async move {
                    log.note("begin");
                    _ = timeout(ms(op.ms), cx.cancelled()).await;
                    sleep(5 * SECOND).await;
                    log.note("end");
                    Ok(())
                }
            });
            let model = one_turn(Turn::new().write("a", random.u64(..90_000)).write("a", 0));
            let (delay, fails_from) = (ms(random.u64(..300)), Some(random.usize(3..30)));
            let store = Shaky { inner: inner.clone(), delay, fails_from, ..Shaky::default() };
            let agent = Agent::builder(model).tool(write).store(store).build().unwrap();
            let (start, patience) = (ms(random.u64(..300_000)), ms(random.u64(..150_000)));
            replicas.spawn(async move {
                sleep(start).await;
                let session = agent.open("s").await.unwrap();
                let ended = timeout(patience, session.send("Go.")).await;
                session.interrupt();
                ended.ok().map(|ended| ended.err().map(|error| error.kind()))
            });
        }
        ends.extend(replicas.join_all().await);
        quiet().await;
        assert!(world.log().chunks(2).all(|pair| pair == ["begin", "end"]), "seed {seed}");
    }
    let failures = [ErrorKind::Conflict, ErrorKind::Store].map(|kind| Some(Some(kind)));
    assert!([None, Some(None)].iter().chain(&failures).all(|end| ends.contains(end)), "{ends:?}");
}
