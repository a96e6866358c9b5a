//! What a slow, failing or busy store costs the sessions around it.

use futures_util::future::join_all;
use headstart::{
    Agent, ErrorKind,
    event::Stop,
    message::CallStatus::*,
    policy::{Hooks, Verdict},
    store::MemoryStore,
    tool::tool_fn,
};
use headstart_sim::{Sim, Turn};
use tokio::time::{Instant, sleep};

use crate::{conversing::*, support::*};

#[tokio::test(start_paused = true)]
async fn a_slow_load_holds_up_only_its_own_id() {
    let store = Shaky { delay: ms(100), ..Shaky::default() };
    let agent = Agent::builder(echo()).store(store).build().unwrap();
    let (ids, start) = ((0..1000).map(|id| id.to_string()).collect::<Vec<_>>(), Instant::now());
    let opened = join_all(ids.iter().map(|id| agent.open(id))).await;
    assert!(opened.iter().all(Result::is_ok));
    assert_eq!(start.elapsed(), ms(100));
}

#[tokio::test(start_paused = true)]
async fn a_sub_agent_fails_when_the_store_of_its_parent_has() {
    let world = World::default();
    let tireless = Sim::from_fn(|_| Turn::new().first_token(ms(100)).write("a", 0));
    let (child, log) = (world.agent(&tireless).build().unwrap(), world.clone());
    let delegate = tool_fn("delegate", "Runs a sub-agent.", move |_: Op, cx| {
        let (run, log) = (child.query("Go.").within(&cx), log.clone());
        async move {
            log.note(format!("{:?}", run.await.unwrap_err().kind()));
            Ok(())
        }
    });
    // The prompt, its delivery and the call's start are stored, and then the reply is not.
    let store = Shaky { fails_from: Some(3), ..Shaky::default() };
    let sim = one_turn(Turn::new().op("delegate", "a", 0).wait(ms(10)));
    let delegate =
        delegate.fixed_effects(headstart::Effects::writes(headstart::Resource::new("a")));
    let agent = world.agent(&sim).tool(delegate).store(store).build().unwrap();
    assert_eq!(agent.session().send("Go.").await.unwrap_err().kind(), ErrorKind::Store);
    sleep(ms(60_000)).await;
    assert_eq!((world.log(), tireless.request_count()), (vec!["Store".to_owned()], 1));
}

/// Defers `count` calls, with a read behind each if asked, and approves them one by one, each time
/// in a new process. Returns the journal.
async fn approve_one_by_one(count: usize, with_reads: bool) -> String {
    let mut turn = Turn::new();
    for key in (0..count).map(|key| key.to_string()) {
        turn = turn.send(&key, 0);
        if with_reads {
            turn = turn.read(&key, 0);
        }
    }
    let (world, sim, store) = (World::default(), one_turn(turn), MemoryStore::new());
    let open = async || {
        let defer = Hooks::new().guard(async |call| {
            Ok(if call.name() == "send" { Verdict::Defer } else { Verdict::Allow })
        });
        let agent = world.agent(&sim).hooks(defer).store(store.clone()).build().unwrap();
        agent.open("s").await.unwrap()
    };
    let mut outcome = open().await.send("Go.").await.unwrap();
    for left in (1..=count).rev() {
        let session = open().await;
        assert_eq!((session.pending().len(), session.pending()), (left, outcome.pending));
        outcome = session.resolve(&session.pending()[0].id, Verdict::Allow).await.unwrap();
    }
    assert_eq!(outcome.stop, Stop::Done);
    assert!(statuses(&outcome).iter().all(|status| *status == Finished));
    stored(&store, "s").await.iter().map(|record| record.as_str()).collect()
}

#[tokio::test(start_paused = true)]
async fn approving_many_calls_one_by_one_grows_the_journal_linearly() {
    for with_reads in [false, true] {
        let (few, many) =
            (approve_one_by_one(20, with_reads).await, approve_one_by_one(80, with_reads).await);
        assert!(many.len() < 4 * few.len(), "{} and {} bytes", few.len(), many.len());
        assert_eq!(many.contains("also_suspended"), with_reads);
    }
}
