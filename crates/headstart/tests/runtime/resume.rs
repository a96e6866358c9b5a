//! A session in a new process is the session that the old one left.

mod crashes;
mod summaries;

use std::{collections::HashMap, fs};

use headstart::{
    Agent, AgentBuilder, ErrorKind,
    event::Stop,
    message::{CallStatus::*, Media, Message, Notice},
    store::{FileStore, MemoryStore, Record},
};
use headstart_sim::{Sim, Turn};
use serde_json::Value;
use tokio::time::sleep;

use crate::{conversing::*, support::*};

const WRITES: [&str; 5] = ["send a", "send d", "write a", "write b", "write c"];

/// The writes whose start is among `records`, as the world logs them.
fn started(records: &[Record], history: &[Message]) -> Vec<String> {
    let calls = history.iter().flat_map(Message::calls);
    let lines: HashMap<_, _> =
        calls.map(|call| (&*call.id, format!("{} {}", call.name, key_of(&call.input)))).collect();
    let line = |record: &Record| {
        let record: Value = serde_json::from_str(record.as_str()).unwrap();
        lines.get(record["entry"]["started"]["id"].as_str()?).cloned()
    };
    records.iter().filter_map(line).collect()
}

fn writes(world: &World) -> Vec<String> {
    world.log().into_iter().filter(|line| !line.starts_with("read")).collect()
}

#[tokio::test(start_paused = true)]
async fn from_every_prefix_of_a_journal_cut_at_any_byte() {
    let folder = tempfile::tempdir().unwrap();
    let (path, seed) = (folder.path().join("s.jsonl"), 7);
    let open = async |world: &World, sim: &Sim| {
        world.agent(sim).store(FileStore::single(&path)).build().unwrap().open("s").await.unwrap()
    };
    let session = open(&World::default(), &diligent(seed)).await;
    session.post_after(ms(20), Notice::user("Grüße, 東京."));
    session.post_after(ms(30), alert("Why?").independent());
    let history = session.send("Go.").await.unwrap().messages;
    session.close().await;
    let journal = fs::read_to_string(&path).unwrap();
    let records: Vec<_> = journal.lines().map(Record::new).collect();
    let ends: Vec<_> = journal.match_indices('\n').map(|(at, _)| at).collect();

    // Any cut loads as the whole records before it, so one cut in each record stands for all.
    let file = fs::File::options().write(true).open(&path).unwrap();
    for cut in (0..journal.len()).rev() {
        file.set_len(cut as u64).unwrap();
        let whole = ends.partition_point(|&end| end <= cut);
        assert_eq!(stored(&FileStore::single(&path), "s").await, records[..whole], "{cut}");
    }
    let mut random = fastrand::Rng::with_seed(seed);
    for (whole, from) in [0].into_iter().chain(ends.iter().copied()).enumerate() {
        let cut = random.usize(from..ends.get(whole).copied().unwrap_or(journal.len()));
        fs::write(&path, &journal.as_bytes()[..cut]).unwrap();
        let (world, sim) = (World::default(), diligent(seed));
        let session = open(&world, &sim).await;
        assert_eq!(session.send("Carry on.").await.unwrap().stop, Stop::Done);
        session.close().await;

        assert_valid(&sim);
        let mut all = [started(&records[..whole], &history), writes(&world)].concat();
        all.sort();
        assert_eq!(all, WRITES, "cut at {cut}");
        for message in ["Go.", "Grüße, 東京.", "Why?"] {
            let is_stored = records[..whole].iter().any(|it| it.as_str().contains(message));
            let times = times_heard(&session.messages(), message);
            assert_eq!(times, usize::from(is_stored), "{message}, cut at {cut}");
        }
        let again = open(&world, &sim).await;
        assert_eq!(again.messages(), session.messages(), "cut at {cut}");
        again.close().await;
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_each_result_is_true_and_nothing_starts() {
    let turn = Turn::new().write("a", 10).write("b", 1000).write("b", 0).send("c", 0);
    let (sim, store) = (one_turn(turn.wait(ms(1000))), MemoryStore::new());
    let agent = World::default().agent(&sim).store(store.clone()).build().unwrap();
    drop(agent.open("s").await.unwrap().send("Go.").start());
    sleep(ms(50)).await;

    let (world, sim, left) = (World::default(), echo(), snapshot(&store, "s").await);
    let before = stored(&left, "s").await;
    let session = world.agent(&sim).store(left.clone()).build().unwrap().open("s").await.unwrap();
    assert_eq!(stored(&left, "s").await, before, "opening writes nothing");
    let outcome = session.resume().await.unwrap();
    assert_eq!(statuses(&outcome), [Finished, MayHaveTakenEffect, NotRun, NotRun]);
    assert!(world.log().is_empty());
    assert_valid(&sim);
}

#[tokio::test(start_paused = true)]
async fn background_work_that_died_with_its_process_is_reported_once() {
    let (sim, store) = (one_turn(Turn::new().write("a", 9000)), MemoryStore::new());
    let agent = Agent::builder(sim).tool(World::default().write().background());
    let agent = agent.store(store.clone()).build().unwrap();
    agent.open("s").await.unwrap().send("Go.").await.unwrap();

    let left = snapshot(&store, "s").await;
    for _ in 0..2 {
        let agent = Agent::builder(echo()).store(left.clone()).build().unwrap();
        let outcome = agent.open("s").await.unwrap().send("And?").await.unwrap();
        assert_eq!(times_heard(&outcome.messages, "may_have_taken_effect"), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_finish_in_reverse_resume_as_the_live_request() {
    let turn = Turn::new().thinking("Hm.").write("a", 30).write("b", 20).write("c", 10);
    let sim = Sim::new([turn, Turn::new().first_token(ms(1000)).text("Live."), "Resumed.".into()]);
    let store = MemoryStore::new();
    let open = async |store| World::default().agent(&sim).store(store).build()?.open("s").await;
    drop(open(store.clone()).await.unwrap().send("Go.").start());
    sleep(ms(100)).await;
    open(snapshot(&store, "s").await).await.unwrap().resume().await.unwrap();
    assert_eq!(sim.requests()[2].messages(), sim.requests()[1].messages());
}

#[tokio::test(start_paused = true)]
async fn a_stale_process_is_fenced_off_before_its_write() {
    let turns = [Turn::new().first_token(ms(100)).write("a", 0), "Other.".into(), "Back.".into()];
    let (sim, world, store) = (Sim::new(turns), World::default(), MemoryStore::new());
    let [stale, other] = [(); 2].map(|()| world.agent(&sim).store(store.clone()).build().unwrap());
    let session = stale.open("s").await.unwrap();
    let run = session.send("Go.").start();
    sleep(ms(50)).await;
    other.open("s").await.unwrap().send("Mine now.").await.unwrap();

    assert_eq!(run.await.unwrap_err().kind(), ErrorKind::Conflict);
    assert!(world.log().is_empty());
    assert_eq!(session.send("Hello?").await.unwrap_err().kind(), ErrorKind::Conflict);
    let outcome = stale.open("s").await.unwrap().send("Hello?").await.unwrap();
    assert_eq!(heard(&outcome.messages), ["Go.", "Mine now.", "Hello?"]);
}

#[tokio::test(start_paused = true)]
async fn no_write_starts_unrecorded_wherever_the_store_fails() {
    for (first, lands) in (0..20).flat_map(|first| [(first, false), (first, true)]) {
        let store = Shaky { delay: ms(1), fails_from: Some(first), lands, ..Shaky::default() };
        let (sim, world) = (diligent(3), World::default());
        let agent = world.agent(&sim).store(store.clone()).build().unwrap();
        let ended = agent.open("s").await.unwrap().send("Go.").await;
        let failure = ended.err().filter(|failure| failure.kind() == ErrorKind::Store);
        let has_failed = store.appends.load(std::sync::atomic::Ordering::Relaxed) > first;
        assert_eq!(failure.is_some(), has_failed, "append {first}");
        let Some(failure) = failure else { continue };

        let history = &failure.outcome().messages;
        let recorded = started(&stored(&store.inner, "s").await, history);
        assert!(writes(&world).iter().all(|write| recorded.contains(write)), "append {first}");
        let ran = statuses(failure.outcome()).into_iter().filter(|status| *status != NotRun);
        assert!(ran.count() >= writes(&world).len(), "append {first}");

        let healed = world.agent(&sim).store(store.inner).build().unwrap();
        healed.open("s").await.unwrap().send("Carry on.").await.unwrap();
        let count = |write| writes(&world).iter().filter(|line| *line == write).count();
        assert!(WRITES.into_iter().all(|write| count(write) <= 1), "append {first}");
        assert!(sim.rejections().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_never_answers_has_a_deadline() {
    let store = Shaky { delay: ms(9_000_000), ..Shaky::default() };
    let agent = Agent::builder(echo()).store(store).store_timeout(ms(500)).build().unwrap();
    assert_has(agent.open("s").await.unwrap_err().to_string(), "no answer in 500ms");
    assert_eq!(agent.session().send("Hi.").await.unwrap_err().kind(), ErrorKind::Store);
    assert_eq!(agent.session().post(alert("red")).await.unwrap_err().kind(), ErrorKind::Store);
}

#[cfg(feature = "http")]
mod over_http {
    use headstart::model::{Hermes, OpenAi};
    use headstart_sim::{Recording, Server};

    use super::*;
    use crate::recordings::recordings;

    fn openai(url: String) -> OpenAi {
        OpenAi::builder("sim").api_key("dummy").base_url(url).build().unwrap()
    }

    #[tokio::test]
    async fn a_session_stays_valid_as_it_moves_between_the_wires() {
        let sim = Sim::from_fn(|asked| match asked.last_user_text().strip_prefix("Write ") {
            Some(key) if asked.calls().iter().all(|(call, _)| key_of(&call.input) != key) => {
                Turn::new().thinking("Hm.").text("On it.").write(key, 0).id("same").read(key, 0)
            }
            _ => Turn::new().thinking("So.").text("Done."),
        });
        let (server, world) = (Server::start(sim).await.unwrap(), World::default());
        let store = MemoryStore::new();
        let wires = [
            world.agent(&anthropic(&server)),
            world.agent(&openai(server.openai_url())),
            world.agent(&Hermes::new(openai(server.hermes_url()))),
        ];
        let wires = wires.map(|agent: AgentBuilder| agent.store(store.clone()).build().unwrap());
        // Every wire follows every other.
        for (step, wire) in [0, 1, 2, 0, 2, 1, 0].into_iter().enumerate() {
            let session = wires[wire].open("s").await.unwrap();
            let mut run = session.send(format!("Write {step}"));
            if step == 0 {
                run = run.image(Media::from_bytes("image/png", b"png"));
            }
            let outcome = run.await.unwrap_or_else(|error| panic!("step {step}: {error}"));
            assert_eq!(statuses(&outcome), vec![Finished; 2 * step + 2]);
            session.close().await;
        }
        assert_eq!(server.sim().rejections(), [""; 0]);
    }

    #[tokio::test]
    #[ignore = "needs third-party recordings, in the folder that HEADSTART_STREAMS names"]
    async fn every_recorded_block_goes_back_as_a_live_session_sends_it() {
        let paths = recordings("anthropic").read_dir().unwrap();
        let paths = paths.map(|entry| entry.unwrap().path());
        let paths: Vec<_> = paths.filter(|path| path.extension().unwrap() == "sse").collect();
        assert!(!paths.is_empty());
        for path in paths {
            let recording = Recording::sse(fs::read(&path).unwrap(), 4096);
            let turns = [Turn::replay(recording)].into_iter().chain(vec!["Done.".into(); 6]);
            let server = Server::start(Sim::new(turns).with_checks(false)).await.unwrap();
            let (model, store) = (anthropic(&server), MemoryStore::new());
            let open = async |store| {
                let agent = Agent::builder(model.clone()).max_retries(0).store(store);
                agent.build().unwrap().open("s").await.unwrap()
            };
            let live = open(store.clone()).await;
            // Some recordings break off, and what they leave must be the same too.
            _ = live.send("Go.").await;
            let resumed = open(snapshot(&store, "s").await).await;
            let mut bodies = Vec::new();
            for session in [live, resumed] {
                let before = server.sim().request_count();
                session.send("And?").await.unwrap();
                bodies.push(server.sim().requests()[before].body().unwrap().to_owned());
            }
            assert!(bodies[0] == bodies[1], "{}", path.display());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_fork_of_a_crashed_session_knows_of_its_started_write() {
    let (sim, store) = (one_turn(Turn::new().write("a", 1000)), MemoryStore::new());
    let agent = World::default().agent(&sim).store(store.clone()).build().unwrap();
    drop(agent.open("s").await.unwrap().send("Go.").start());
    sleep(ms(50)).await;

    let left = snapshot(&store, "s").await;
    let before = stored(&left, "s").await;
    let agent = World::default().agent(&sim).store(left.clone()).build().unwrap();
    let fork = agent.open("s").await.unwrap().fork().await.unwrap();
    assert_eq!(statuses_in(&fork), [MayHaveTakenEffect]);
    assert_eq!(stored(&left, "s").await, before);
}
