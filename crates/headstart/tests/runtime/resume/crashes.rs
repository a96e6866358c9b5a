//! A session that is imported, forked, rewound, cut, handed off and given results, in a random order,
//! survives a crash at any record.

use std::collections::{HashMap, HashSet};

use headstart::{
    Agent, Effects, ErrorKind,
    event::Stop,
    message::{Block, CallStatus::*, Message, Role},
    policy::Verdict,
    session::Session,
    store::{FileStore, MemoryStore, Record, Store},
    tool::tool_fn,
};
use headstart_sim::{Sim, Turn};
use serde_json::Value;
use tokio::time::sleep;

use crate::{conversing::*, support::*};

const SEEDS: u64 = 12;

/// A model that answers a prompt with a few calls, and their results with text. No two writes share
/// a key, and each call's id is its key.
fn busy(seed: u64) -> Sim {
    let random = std::sync::Mutex::new(fastrand::Rng::with_seed(seed));
    Sim::from_fn(move |asked| {
        let mut random = random.lock().unwrap();
        let mut turn = Turn::new().first_token(ms(2)).thinking("Hm.").text("Grüße aus 東京.");
        if asked.messages().last().unwrap().results().next().is_none() {
            for _ in 0..random.usize(1..4) {
                let tool = random.choice(["read", "write", "write", "send", "click"]).unwrap();
                let key = format!("key{:08x}", random.u32(..));
                turn = turn.op(tool, &key, random.u64(0..20)).id(key).lasting(ms(3));
            }
            if random.u8(..3) == 0 {
                let other = if asked.system() == "desk" { "billing" } else { "desk" };
                turn = turn.op("transfer", other, 0).id(format!("to{:08x}", random.u32(..)));
            }
        }
        turn
    })
}

/// A team of two with the same tools. Each has its name as its system prompt.
fn agent(world: &World, sim: &Sim, store: impl Store) -> Agent {
    let member = |name: &str| {
        let transfer =
            tool_fn("transfer", "Hands over.", |op: Op, cx| async move { cx.hand_off(&op.key) })
                .effects(|_| Effects::pure());
        world.agent(sim).name(name).system(name).tool(click()).tool(transfer)
    };
    let billing = member("billing").build().unwrap();
    member("desk").hand_off_to(&billing).hooks(defer_sends()).store(store).build().unwrap()
}

/// Each request must have come from the agent that its last finished `transfer` names.
fn assert_right_agents(sim: &Sim, place: &str) {
    for asked in sim.requests() {
        let mut transfers = asked.calls();
        transfers.retain(|(call, result)| call.name == "transfer" && result.status == Finished);
        let named = transfers.last().map_or("desk".to_owned(), |(call, _)| key_of(&call.input));
        assert_eq!(asked.system(), named, "{place}");
    }
}

/// Gives one pending call what it waits for. Returns whether there was one.
async fn answer_pending(session: &Session) -> bool {
    let Some(call) = session.pending().pop() else { return false };
    let run = if call.is_external {
        session.supply(call.id, Ok("Clicked.".into()))
    } else {
        session.resolve(call.id, Verdict::Allow)
    };
    run.await.unwrap();
    true
}

/// Uses a session at random, and checks after each step that another process finds the same.
async fn live(seed: u64, store: &MemoryStore) {
    let (sim, mut random) = (busy(seed), fastrand::Rng::with_seed(seed));
    let process = agent(&World::default(), &sim, store.clone());
    let earlier = [Message::user("Hello."), Message::assistant("Hello there.")];
    let session = process.create("s", earlier).await.unwrap();
    for _ in 0..12 {
        let keep = random.usize(..=session.messages().len());
        let edited = match random.u8(..8) {
            0 => session.rewind(keep).await.map(drop),
            1 => session.truncate_answer(random.choice(["", "Grü", "Grüße aus"]).unwrap()).await,
            2 if store.count("fork").await.unwrap() == 0 => {
                session.fork_at("fork", keep).await.map(drop)
            }
            _ if answer_pending(&session).await => Ok(()),
            step => {
                let run = session.send("Go.").start();
                if step < 5 {
                    sleep(ms(random.u64(1..20))).await;
                    session.wind_down();
                }
                assert!(!statuses(&run.await.unwrap()).contains(&MayHaveTakenEffect));
                Ok(())
            }
        };
        assert!(edited.as_ref().err().is_none_or(|it| it.kind() == ErrorKind::InvalidRequest));

        let other = agent(&World::default(), &sim, store.clone()).open("s").await.unwrap();
        assert_eq!(other.messages(), session.messages(), "seed {seed}");
        assert_eq!(other.pending_messages(), session.pending_messages(), "seed {seed}");
        assert_eq!(other.pending(), session.pending(), "seed {seed}");
        assert_eq!(other.transcript(), session.transcript(), "seed {seed}");
    }
    assert_eq!(sim.rejections(), [""; 0], "seed {seed}");
    assert_right_agents(&sim, &format!("seed {seed}"));
}

fn entry(record: &Record) -> Value {
    serde_json::from_str::<Value>(record.as_str()).unwrap()["entry"].take()
}

/// The ids of the writes that the records show to have started, here or elsewhere.
pub(super) fn started(records: &[Record]) -> HashSet<String> {
    let mut ids = HashSet::new();
    for entry in records.iter().map(entry) {
        ids.extend(entry["started"]["id"].as_str().map(str::to_owned));
        let waiting = entry["suspended"]["calls"].as_array().into_iter().flatten();
        let handed_out = waiting.filter(|call| call["external"] == "write");
        ids.extend(handed_out.map(|call| call["id"].as_str().unwrap().to_owned()));
    }
    ids
}

/// Goes on from `records` in a new process, and checks what the model is then told.
async fn recover(records: &[Record], place: &str) {
    let (world, sim, store) = (World::default(), echo(), MemoryStore::new());
    store.append("s", 0, records).await.unwrap();
    let session = agent(&world, &sim, store.clone()).open("s").await.unwrap();
    while answer_pending(&session).await {}
    let outcome = session.send("And?").await.unwrap();
    assert_eq!(outcome.stop, Stop::Done, "{place}");
    assert_valid(&sim);
    assert_right_agents(&sim, place);

    let statuses: HashMap<_, _> = results(&outcome).iter().map(|it| (&it.id, it.status)).collect();
    let finished: HashMap<String, Value> = (records.iter().map(entry))
        .filter_map(|it| Some((it["finished"]["id"].as_str()?.to_owned(), it["finished"].clone())))
        .collect();
    for id in started(records) {
        assert!(!world.log().iter().any(|line| line.ends_with(&id)), "{id} ran twice, {place}");
        // A barge-in can come between the record of a write's start and the write.
        if finished.get(&id).is_some_and(|result| result["status"] == "not_run") {
            continue;
        }
        match statuses.get(&id) {
            Some(status) => assert!([Finished, MayHaveTakenEffect].contains(status), "{place}"),
            None => {
                assert_eq!(times_heard(&outcome.messages, &id), 1, "{id} is forgotten, {place}")
            }
        }
    }
    for result in records.iter().map(entry).filter_map(|mut it| it.get_mut("supplied").cloned()) {
        let status = statuses.get(&result["id"].as_str().unwrap().to_owned());
        assert!(status.is_none_or(|status| *status == Finished), "a result is lost, {place}");
    }
    let again = agent(&world, &sim, store).open("s").await.unwrap();
    assert_eq!(again.messages(), outcome.messages, "{place}");
}

#[tokio::test(start_paused = true)]
async fn no_write_is_repeated_or_forgotten_after_a_crash_at_any_record() {
    let mut kinds = HashSet::new();
    for seed in 0..SEEDS {
        let store = MemoryStore::new();
        live(seed, &store).await;
        for id in ["s", "fork"] {
            let records = stored(&store, id).await;
            for kept in 1..=records.len() {
                recover(&records[..kept], &format!("seed {seed}, {kept} records of {id}")).await;
            }
            let kind = |entry: Value| entry.as_object().unwrap().keys().next().unwrap().clone();
            kinds.extend(records.iter().map(entry).map(kind));
            for record in &records {
                let holds = |part: &&str| record.as_str().contains(&format!("\"{part}\":"));
                if holds(&"hand_off") {
                    kinds.insert(format!("{} with a hand-off", kind(entry(record))));
                }
            }
        }
    }
    let hand_offs = ["finished with a hand-off", "forked with a hand-off"];
    for kind in
        ["forked", "rewound", "truncated", "supplied", "resolved"].into_iter().chain(hand_offs)
    {
        assert!(kinds.contains(kind), "no seed wrote a `{kind}`");
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_that_the_store_fails_is_whole_or_absent() {
    for lands in [false, true] {
        let inner = MemoryStore::new();
        let open = async |fails_from| {
            let store = Shaky { inner: inner.clone(), fails_from, lands, ..Shaky::default() };
            agent(&World::default(), &echo(), store).open("s").await.unwrap()
        };
        open(None).await.send("Hi.").await.unwrap();

        let failing = open(Some(0)).await;
        assert_eq!(failing.truncate_answer("re:").await.unwrap_err().kind(), ErrorKind::Store);
        let answer =
            Message::new(Role::Assistant, [Block::text(if lands { "re:" } else { "re: Hi." })]);
        assert_eq!(open(None).await.messages()[1], answer);

        assert_eq!(open(Some(0)).await.rewind(0).await.unwrap_err().kind(), ErrorKind::Store);
        assert_eq!(open(None).await.messages().len(), if lands { 0 } else { 2 });
    }
}

#[tokio::test]
async fn a_record_of_format_2_that_is_torn_at_any_byte_is_ignored() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("s.jsonl");
    let whole = r#"{"format":1,"seq":0,"entry":{"forked":{"messages":[],"task":""}}}"#;
    let torn = r#"{"format":2,"seq":1,"entry":{"rewound":{"kept":0,"task":"東京"}}}"#;
    for cut in 0..torn.len() {
        std::fs::write(&path, [whole.as_bytes(), b"\n", &torn.as_bytes()[..cut]].concat()).unwrap();
        assert_eq!(stored(&FileStore::single(&path), "s").await, [Record::new(whole)], "{cut}");
    }
}
