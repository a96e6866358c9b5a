//! Taking no new work, letting started writes end, and storing everything.

use headstart::{
    Agent, ErrorKind,
    event::Stop,
    message::{CallStatus::*, Notice},
    session::Directory,
    store::MemoryStore,
};
use headstart_sim::{Fault, Sim, Turn};
use tokio::time::{Instant, sleep};

use crate::{conversing::*, support::*};

#[tokio::test(start_paused = true)]
async fn started_writes_end_and_the_next_process_goes_on() {
    let turn = Turn::new().write("a", 300).read("b", 9000).write("a", 0).fail(Fault::Stall);
    let (sim, world, store) = (one_turn(turn), World::default(), MemoryStore::new());
    let agent = || world.agent(&sim).store(store.clone()).build().unwrap();
    let (old, start) = (agent(), Instant::now());
    let session = old.open("s").await.unwrap();
    let runs = ["Go.", "Next."].map(|prompt| session.send(prompt).start());
    sleep(ms(50)).await;
    session.post(Notice::user("Also this.")).await.unwrap();

    assert!(old.shutdown(ms(1000)).await);
    assert_eq!(start.elapsed(), ms(300));
    for run in runs {
        assert_eq!(run.await.unwrap().stop, Stop::Interrupted);
    }
    assert_eq!(sim.request_count(), 1);

    let outcome = agent().open("s").await.unwrap().resume().await.unwrap();
    assert_eq!(statuses(&outcome), [Finished, Failed, NotRun]);
    assert_eq!(times_heard(&outcome.messages, "Also this."), 1);
    assert_eq!(world.get("a"), 1);
    assert_valid(&sim);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_outlasts_the_deadline_may_have_taken_effect() {
    let (sim, store) = (one_turn(Turn::new().write("a", 60_000)), MemoryStore::new());
    let agent = || World::default().agent(&sim).store(store.clone()).build().unwrap();
    let (old, start) = (agent(), Instant::now());
    drop(old.open("s").await.unwrap().send("Go.").start());
    sleep(ms(50)).await;
    assert!(!old.shutdown(ms(500)).await);
    assert_eq!(start.elapsed(), ms(1550), "the deadline, and a second to react");
    assert_eq!(statuses_in(&agent().open("s").await.unwrap()), [MayHaveTakenEffect]);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_never_answers_does_not_hold_it_up() {
    let store = Shaky { delay: ms(9_000_000), ..Shaky::default() };
    let agent = Agent::builder(echo()).store(store).build().unwrap();
    let run = agent.session().send("Go.").start();
    sleep(ms(50)).await;
    let start = Instant::now();
    assert!(!agent.shutdown(ms(500)).await);
    assert_eq!(start.elapsed(), ms(2500));
    assert_eq!(run.await.unwrap_err().kind(), ErrorKind::Store);
}

#[tokio::test(start_paused = true)]
async fn no_new_work_is_taken_from_the_start() {
    let sim = one_turn(Turn::new().write("a", 300));
    let agent = World::default().agent(&sim).build().unwrap();
    let (idle, run) = (agent.session(), agent.query("Go.").start());
    let mut events = idle.subscribe();
    idle.post_every(ms(100), alert("tick"));
    sleep(ms(50)).await;
    let latecomers = async {
        sleep(ms(10)).await;
        for run in [agent.query("Hi."), agent.session().send("Hi."), idle.send("Hi.")] {
            assert_eq!(run.await.unwrap_err().kind(), ErrorKind::Closed);
        }
        assert_eq!(agent.open("s").await.unwrap_err().kind(), ErrorKind::Closed);
        assert_eq!(idle.post(alert("red")).await.unwrap_err().kind(), ErrorKind::Closed);
    };
    assert!(tokio::join!(agent.shutdown(ms(1000)), latecomers).0);
    assert_eq!(statuses(&run.await.unwrap()), [Finished]);
    assert_eq!(next_end(&mut events).await.0, Stop::Failed);
    assert!(events.next().await.is_none());
    assert_eq!(sim.request_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_question_that_a_fork_was_answering_is_kept() {
    let (sim, store) = (one_turn(Turn::new().fail(Fault::Stall)), MemoryStore::new());
    let agent = || Agent::builder(sim.clone()).store(store.clone()).build().unwrap();
    let old = agent();
    old.open("s").await.unwrap().post(Notice::user("Time?").independent()).await.unwrap();
    sleep(ms(50)).await;
    assert!(old.shutdown(ms(1000)).await);
    let outcome = agent().open("s").await.unwrap().resume().await.unwrap();
    assert_eq!((heard(&outcome.messages), outcome.text.as_str()), (vec!["Time?"], "Done."));
}

#[tokio::test(start_paused = true)]
async fn another_agent_in_the_same_directory_goes_on() {
    let directory = Directory::new();
    let agent = |sim: Sim| Agent::builder(sim).directory(directory.clone()).build().unwrap();
    let run = agent(echo()).query("Hi.").start();
    assert!(agent(echo()).shutdown(ms(0)).await);
    assert_eq!(run.await.unwrap().stop, Stop::Done);
}
