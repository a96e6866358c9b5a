//! A session that is imported, forked, rewound, spoken in, talked over, handed off, and given results,
//! decisions and stored values, in a random order, survives a crash at any record.

use std::collections::{HashMap, HashSet};

use headstart::{
    Agent, Effects, ErrorKind, Resource,
    event::{Outcome, PendingCall, Stop},
    message::{Block, CallStatus::*, Message, Role},
    policy::{Hooks, Verdict},
    session::{Session, Stored},
    store::{FileStore, MemoryStore, Record, Store},
    tool::tool_fn,
};
use headstart_sim::{Fault, Sim, Turn};
use serde_json::Value;
use tokio::time::sleep;

use crate::{conversing::*, support::*};

const SEEDS: u64 = 12;
/// The key of the latest call of `mark`.
const MARK: Stored<String> = Stored::new("mark");

/// A model that answers a prompt with a few calls, and their results with text. Some replies break.
/// No two writes share a key, and each call's id is its key.
fn busy(seed: u64) -> Sim {
    let random = std::sync::Mutex::new(fastrand::Rng::with_seed(seed));
    Sim::from_fn(move |asked| {
        let mut random = random.lock().unwrap();
        let mut turn = Turn::new().first_token(ms(2)).thinking("Hm.").text("Grüße aus 東京.");
        if !asked.messages().last().unwrap().user_blocks().is_empty() {
            for _ in 0..random.usize(1..4) {
                let tools = ["read", "write", "send", "click", "refund", "mark"];
                let tool = random.choice(tools).unwrap();
                let key = format!("key{:08x}", random.u32(..));
                turn = turn.op(tool, &key, random.u64(0..20)).id(key).lasting(ms(3));
            }
            if random.u8(..3) == 0 {
                let other = if asked.system() == "desk" { "billing" } else { "desk" };
                turn = turn.op("transfer", other, 0).id(format!("to{:08x}", random.u32(..)));
            }
        }
        if random.u8(..5) == 0 { turn.fail(Fault::Disconnect) } else { turn }
    })
}

/// A team of two with the same tools. Each has its name as its system prompt.
fn agent(world: &World, sim: &Sim, store: impl Store) -> Agent {
    let member = |name: &str| {
        let log = world.clone();
        let refund = tool_fn("refund", "Refunds.", move |op: Op, _| {
            log.note(format!("refund {}", op.key));
            async { Ok(()) }
        });
        let refund = refund.effects(|op| Effects::writes(Resource::new(&op.key)));
        let mark = tool_fn("mark", "Marks.", async |op: Op, cx| Ok(MARK.set(&cx, &op.key).await?));
        let tools = [click(), transfer(), refund, mark.fixed_effects(MARK.writes())];
        world.agent(sim).name(name).system(name).tools(tools)
    };
    let billing = member("billing").build().unwrap();
    let postpone_refunds = Hooks::new().guard(async |call| {
        Ok(if call.name() == "refund" { Verdict::DeferAndContinue } else { Verdict::Allow })
    });
    let desk = member("desk").hand_off_to(&billing).hooks(defer_sends()).hooks(postpone_refunds);
    desk.store(store).build().unwrap()
}

/// The stored mark must be that of the last `mark` in the history. One that a crash cut short may or
/// may not have set it.
fn assert_right_mark(session: &Session, place: &str) {
    let mut possible = vec![None];
    for pair in session.transcript().messages.windows(2) {
        for call in pair[0].calls().filter(|call| call.name == "mark") {
            match pair[1].results().find(|result| result.id == call.id).map(|it| it.status) {
                Some(Finished) => possible = vec![Some(call.id.clone())],
                Some(MayHaveTakenEffect) => possible.push(Some(call.id.clone())),
                _ => {}
            }
        }
    }
    assert!(possible.contains(&session.stored(MARK).unwrap()), "{place}");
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

/// Gives a pending call what it waits for. Some refunds are denied.
async fn answer(session: &Session, call: PendingCall) {
    let run = if call.is_external {
        session.supply(call.id, Ok("Clicked.".into()))
    } else if call.in_background && call.id.ends_with(['0', '1', '2', '3']) {
        session.resolve(call.id, Verdict::deny("No."))
    } else {
        session.resolve(call.id, Verdict::Allow)
    };
    run.await.unwrap();
}

/// Uses a session at random, and checks after each step that another process finds the same.
async fn live(seed: u64, store: &MemoryStore) {
    let (sim, mut random) = (busy(seed), fastrand::Rng::with_seed(seed));
    let process = agent(&World::default(), &sim, store.clone());
    let earlier = [Message::user("Hello."), Message::assistant("Hello there.")];
    let session = process.create("s", earlier).await.unwrap();
    session.set_spoken(true);
    let mut runs = vec![session.say("Wie geht's?").await.unwrap()];
    for number in 0..16 {
        let keep = random.usize(..=session.messages().len());
        let is_suspended = !session.pending_messages().is_empty();
        let heard = random.choice(["", "grü", "Grüße aus 東京 Moment", "Anders"]).unwrap();
        let edited = match random.u8(..9) {
            0 => session.rewind(keep).await.map(drop),
            1 => session.barge_in(*random.choice(runs.iter().rev().take(2)).unwrap(), heard).await,
            8 => session.say("Noch da?").await.map(|run| runs.push(run)),
            2 if number > 6 && store.count("fork").await.unwrap() == 0 => {
                session.fork_at("fork", keep).await.map(drop)
            }
            _ if is_suspended || !session.pending().is_empty() && random.bool() => {
                answer(&session, random.choice(session.pending()).unwrap()).await;
                Ok(())
            }
            step => {
                let run = session.send("Go.").start();
                runs.push(run.id());
                sleep(ms(random.u64(1..20))).await;
                if random.bool() {
                    session.say("Moment bitte.").await.unwrap();
                }
                if step < 5 {
                    session.barge_in(run.id(), heard).await.unwrap();
                }
                assert!(!statuses(&run.await.unwrap()).contains(&MayHaveTakenEffect));
                // Words that were said in a run's last moment are stored after it.
                sleep(ms(1)).await;
                Ok(())
            }
        };
        assert!(edited.as_ref().err().is_none_or(|it| it.kind() == ErrorKind::InvalidRequest));

        let other = agent(&World::default(), &sim, store.clone()).open("s").await.unwrap();
        assert_eq!(other.messages(), session.messages(), "seed {seed}");
        assert_eq!(other.pending_messages(), session.pending_messages(), "seed {seed}");
        assert_eq!(other.pending(), session.pending(), "seed {seed}");
        assert_eq!(other.transcript(), session.transcript(), "seed {seed}");
        assert_eq!(other.current_agent(), session.current_agent(), "seed {seed}");
        assert_right_mark(&session, &format!("seed {seed}"));
        assert_right_mark(&other, &format!("seed {seed}"));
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

/// No refund whose approval is among the `records` may have run again in `world`, and the model must
/// know how each one in its history has ended.
fn assert_refunds_ended_once(records: &[Record], world: &World, outcome: &Outcome, place: &str) {
    let ids = |path: &str| -> Vec<String> {
        let entries = records.iter().map(entry);
        entries.filter_map(|it| Some(it.pointer(path)?.as_str()?.to_owned())).collect()
    };
    let approved = ids("/approved/id");
    for id in ids("/postponed/call/id") {
        let runs = world.log().iter().filter(|line| line.ends_with(&id)).count();
        assert!(runs + usize::from(approved.contains(&id)) <= 1, "{id} ran twice, {place}");
        if approved.contains(&id) || results(outcome).iter().any(|result| result.id == id) {
            assert_eq!(times_heard(&outcome.messages, &id), 1, "{id} is forgotten, {place}");
        }
    }
}

/// Goes on from `records` in a new process, and checks what the model is then told.
async fn recover(records: &[Record], place: &str) {
    let (world, sim, store) = (World::default(), echo(), MemoryStore::new());
    store.append("s", 0, records).await.unwrap();
    let session = agent(&world, &sim, store.clone()).open("s").await.unwrap();
    while let Some(call) = session.pending().pop() {
        answer(&session, call).await;
    }
    let outcome = session.send("And?").await.unwrap();
    assert_eq!(outcome.stop, Stop::Done, "{place}");
    assert_valid(&sim);
    assert_right_agents(&sim, place);
    assert_refunds_ended_once(records, &world, &outcome, place);
    // A fork that is cut before its messages has only their values.
    if records.iter().map(entry).any(|it| it.get("forked").is_some()) {
        assert_right_mark(&session, place);
    }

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
    // What was said since the last change of the past is there, once.
    let entries = records.iter().rev().map(entry);
    let lasting = entries.take_while(|it| it.get("rewound").or(it.get("heard")).is_none());
    let said: Vec<Value> =
        lasting.filter_map(|it| it["said"]["words"].as_array().cloned()).flatten().collect();
    let found = outcome.messages.iter().filter(|message| message.is_said()).count();
    let is_edited = records.iter().map(entry).any(|it| {
        it.get("rewound").or(it.get("heard")).is_some() || it["forked"]["messages"][2].is_object()
    });
    assert!(found == said.len() || (is_edited && found > said.len()), "words are lost, {place}");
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
    let edits = ["forked", "rewound", "said", "heard", "stored"];
    let answers = ["supplied", "resolved", "postponed", "approved", "concluded"];
    for kind in edits.into_iter().chain(answers).chain(hand_offs) {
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
        let run = open(None).await.send("Hi.").await.unwrap().run;

        let failing = open(Some(0)).await;
        assert_eq!(failing.barge_in(run, "re:").await.unwrap_err().kind(), ErrorKind::Store);
        let answer =
            Message::new(Role::Assistant, [Block::text(if lands { "re:" } else { "re: Hi." })]);
        assert_eq!(open(None).await.messages()[1], answer);

        assert_eq!(open(Some(0)).await.say("Well?").await.unwrap_err().kind(), ErrorKind::Store);
        assert_eq!(open(None).await.messages().len(), if lands { 3 } else { 2 });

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
