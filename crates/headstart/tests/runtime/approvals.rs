//! An approval that outlives its process.

mod external;
mod postponed;
mod postponed_history;
mod protections;

use headstart::{
    Agent, AgentBuilder, ErrorKind,
    event::Stop,
    message::{CallStatus::*, Notice},
    policy::{Hooks, Verdict},
    session::Session,
    store::{MemoryStore, Store},
};
use headstart_sim::{Sim, Turn};
use serde_json::json;
use tokio::time::sleep;

use crate::{conversing::*, support::*};

/// An agent that defers every `send`.
fn deferring(world: &World, sim: &Sim) -> AgentBuilder {
    world.agent(sim).hooks(Hooks::new().guard(async |call| {
        Ok(if call.name() == "send" { Verdict::Defer } else { Verdict::Allow })
    }))
}

/// A reply that was suspended in a process that has since ended.
struct Suspended {
    world: World,
    sim: Sim,
    store: MemoryStore,
}

impl Suspended {
    async fn at(turn: Turn) -> Self {
        let this = Self { world: World::default(), sim: one_turn(turn), store: MemoryStore::new() };
        let session = this.open().await;
        let outcome = session.send("Go.").await.unwrap();
        assert_eq!((outcome.stop, outcome.pending), (Stop::Suspended, session.pending()));
        this
    }

    fn agent(&self) -> AgentBuilder {
        deferring(&self.world, &self.sim).store(self.store.clone())
    }

    /// The session, in a new agent.
    async fn open(&self) -> Session {
        self.agent().build().unwrap().open("s").await.unwrap()
    }
}

#[tokio::test(start_paused = true)]
async fn siblings_finish_once_and_conflicting_calls_wait() {
    let turn = Turn::new()
        .thinking("Hm.")
        .write("b", 9)
        .wait(ms(1))
        .send("a", 5)
        .id("pay")
        .read("a", 0)
        .read("c", 0);
    let it = Suspended::at(turn).await;
    assert_eq!(it.world.log(), ["write b", "read c"]);

    let session = it.open().await;
    let [call] = &session.pending()[..] else { panic!() };
    assert_eq!((call.id.as_str(), call.name.as_str()), ("pay", "send"));
    let outcome = session.resolve("pay", Verdict::Allow).await.unwrap();
    assert_eq!(outcome.text, "Done.");
    assert_eq!(it.world.log(), ["write b", "read c", "send a", "read a"]);
    assert_eq!(texts(&outcome), ["1", "1", "1", "0"]);
    assert_valid(&it.sim);
}

#[tokio::test(start_paused = true)]
async fn a_call_is_decided_once_whoever_tries() {
    let it = Suspended::at(Turn::new().send("a", 5).id("pay")).await;
    let (one, other) = (it.open().await, it.open().await);
    let approve = async |session: &Session| {
        session.resolve("pay", Verdict::Allow).await.err().map(|error| error.kind())
    };
    assert_eq!(tokio::join!(approve(&one), approve(&other)), (None, Some(ErrorKind::Conflict)));
    assert_eq!(approve(&one).await, Some(ErrorKind::NotFound));
    assert_eq!(approve(&it.open().await).await, Some(ErrorKind::NotFound));
    assert_eq!(it.world.log(), ["send a"]);
}

#[tokio::test(start_paused = true)]
async fn several_calls_are_decided_in_any_order() {
    let turn = Turn::new().send("a", 0).id("one").send("b", 0).id("two").send("a", 0).id("three");
    let it = Suspended::at(turn).await;
    let decide = async |id, verdict| {
        let outcome = it.open().await.resolve(id, verdict).await.unwrap();
        outcome.pending.into_iter().map(|call| call.id).collect::<Vec<_>>()
    };
    assert_eq!(decide("two", Verdict::deny("Too much.")).await, ["one"]);
    assert_eq!(decide("one", Verdict::Allow).await, ["three"]);
    assert_eq!(decide("three", Verdict::Allow).await, [""; 0]);

    assert_eq!(statuses_in(&it.open().await), [Finished, Denied, Finished]);
    assert_has(it.sim.requests()[1].last_results()[1].text(), "Too much.");
    assert_eq!(it.world.log(), ["send a", "send a"]);
    assert_valid(&it.sim);
}

#[tokio::test(start_paused = true)]
async fn deny_and_stop_ends_all_that_was_waiting() {
    let it = Suspended::at(Turn::new().send("a", 0).id("one").send("b", 0).write("a", 0)).await;
    let session = it.open().await;
    let outcome = session.resolve("one", Verdict::deny_and_stop("Fraud.")).await.unwrap();
    assert_eq!(outcome.stop, Stop::Denied("Fraud.".into()));
    assert_eq!(statuses(&outcome), [Denied, NotRun, NotRun]);
    assert!(session.pending().is_empty() && it.world.log().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_guards_have_their_say_again() {
    let it = Suspended::at(Turn::new().send("a", 0).id("pay")).await;
    let frozen = Hooks::new().guard(async |_| Ok(Verdict::deny("The account is frozen.")));
    let session = it.agent().hooks(frozen).build().unwrap().open("s").await.unwrap();
    let outcome = session.resolve("pay", Verdict::Allow).await.unwrap();
    assert_has(&texts(&outcome)[0], "frozen");
    assert!(it.world.log().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_input_that_was_listed_is_the_one_that_runs() {
    let (world, sim) = (World::default(), one_turn(Turn::new().send("a", 0).id("pay")));
    let rename = Hooks::new()
        .rewrite(async |call| Ok(Some(json!({"key": key_of(call.input()) + "+"}).into())));
    // A query with no store stays open for its approval.
    let run = deferring(&world, &sim).hooks(rename).build().unwrap().query("Go.");
    let session = run.session().clone();
    assert_eq!(key_of(&run.await.unwrap().pending[0].input), "a+");
    session.resolve("pay", Verdict::Allow).await.unwrap();
    assert_eq!(world.log(), ["send a+"]);
}

#[tokio::test(start_paused = true)]
async fn meanwhile_prompts_are_refused_and_notices_wait() {
    let it = Suspended::at(Turn::new().send("a", 0).id("pay")).await;
    let session = it.open().await;
    for run in [session.send("Hello?"), session.resume()] {
        assert_eq!(run.await.unwrap_err().kind(), ErrorKind::Suspended);
    }
    assert_eq!(
        session.resolve("pay", Verdict::Defer).await.unwrap_err().kind(),
        ErrorKind::InvalidRequest
    );
    session.post(Notice::user("Hurry.").urgent()).await.unwrap();
    quiet().await;
    assert_eq!((it.sim.request_count(), session.pending().len()), (1, 1));

    it.open().await.resolve("pay", Verdict::Allow).await.unwrap();
    assert_eq!(heard(it.sim.requests()[1].messages()), ["Go.", "Hurry."]);
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_breaks_or_is_interrupted_suspends_nothing() {
    let (world, sim) = (World::default(), one_turn(Turn::new().send("a", 0).write("b", 100)));
    let session = deferring(&world, &sim).build().unwrap().session();
    let run = session.send("Go.").start();
    sleep(ms(50)).await;
    session.interrupt();
    assert_eq!(statuses(&run.await.unwrap()), [NotRun, MayHaveTakenEffect]);
    assert!(session.pending().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_record_runs_no_call_twice_or_unapproved() {
    let turn =
        Turn::new().write("c", 0).send("a", 5).id("one").send("b", 5).id("two").write("a", 0);
    let it = Suspended::at(turn).await;
    for id in ["one", "two"] {
        it.open().await.resolve(id, Verdict::Allow).await.unwrap();
    }
    let records = stored(&it.store, "s").await;
    for kept in 1..=records.len() {
        let (world, sim, store) = (World::default(), echo(), MemoryStore::new());
        store.append("s", 0, &records[..kept]).await.unwrap();
        let agent: Agent = deferring(&world, &sim).store(store).build().unwrap();
        let session = agent.open("s").await.unwrap();
        let listed = session.pending();
        for call in &listed {
            session.resolve(&call.id, Verdict::Allow).await.unwrap();
        }
        assert_eq!(session.send("And?").await.unwrap().stop, Stop::Done, "{kept} records");

        let sent: Vec<_> =
            world.log().into_iter().filter(|line| line.starts_with("send")).collect();
        let approved: Vec<_> =
            listed.iter().map(|it| format!("send {}", key_of(&it.input))).collect();
        assert_eq!(sent, approved, "{kept} records");
        let started = records[..kept].iter().filter(|it| it.as_str().contains("{\"started\""));
        let ran = statuses_in(&session).into_iter().filter(|status| *status != NotRun);
        assert_eq!(ran.count(), started.count() + world.log().len(), "{kept} records");
        assert_valid(&sim);
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_that_a_crash_lost_does_not_run_again_after_a_later_write() {
    let turn = Turn::new().send("a", 0).id("one").read("a", 0).write("a", 100);
    let it = Suspended::at(turn.send("b", 0).id("two")).await;
    drop(it.open().await.resolve("one", Verdict::Allow).start());
    sleep(ms(50)).await;
    let it = Suspended { store: snapshot(&it.store, "s").await, ..it };

    let outcome = it.open().await.resolve("two", Verdict::Allow).await.unwrap();
    assert_eq!(statuses(&outcome), [Finished, NotRun, MayHaveTakenEffect, Finished]);
    assert_eq!(it.world.log(), ["send a", "read a", "write a", "send b"]);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_during_one_decision_leaves_the_others_pending() {
    let it = Suspended::at(Turn::new().send("a", 0).id("one").send("b", 0).id("two")).await;
    let slow = Shaky { inner: it.store.clone(), delay: ms(10), ..Shaky::default() };
    let agent = deferring(&it.world, &it.sim).store(slow).build().unwrap();
    drop(agent.open("s").await.unwrap().resolve("one", Verdict::Allow).start());
    sleep(ms(5)).await;
    assert!(agent.shutdown(ms(1000)).await);

    let outcome = it.open().await.resolve("two", Verdict::Allow).await.unwrap();
    assert_eq!(statuses(&outcome), [NotRun, Finished]);
}

#[tokio::test(start_paused = true)]
async fn stopping_one_decision_leaves_the_other_approvals_waiting() {
    for (is_urgent, status) in [(true, Finished), (false, MayHaveTakenEffect)] {
        let it = Suspended::at(Turn::new().send("a", 50).id("one").send("b", 0).id("two")).await;
        let session = it.open().await;
        let run = session.resolve("one", Verdict::Allow).start();
        sleep(ms(10)).await;
        if is_urgent {
            session.post(alert("red").urgent()).await.unwrap();
        } else {
            session.interrupt();
        }
        assert_eq!(run.await.unwrap().stop, Stop::Suspended);
        let outcome = session.resolve("two", Verdict::Allow).await.unwrap();
        assert_eq!(statuses(&outcome), [status, Finished]);
        assert_eq!(it.world.log(), ["send a", "send b"]);
    }
}
