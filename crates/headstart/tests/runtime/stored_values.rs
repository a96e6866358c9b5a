//! Typed values that tools store with a session.

use std::time::Duration;

use headstart::{
    Agent, AgentBuilder, Dispatch, Effects, ErrorKind, Resource,
    message::CallStatus::*,
    policy::{Hooks, Verdict},
    read_ahead::{Guess, ReadAhead},
    session::{Session, Stored},
    store::MemoryStore,
    tool::{DynTool, tool_fn},
};
use headstart_sim::{Fault, Sim, Turn};
use serde_json::json;
use tokio::time::sleep;

use crate::{conversing::*, support::*};

const TRAIL: Stored<String> = Stored::new("trail");

/// Adds its key to the trail, with a pause between getting and setting it. It declares no effects.
fn append() -> DynTool<Op> {
    tool_fn("append", "Adds to the trail.", async |op: Op, cx| {
        let trail = TRAIL.get(&cx)?.unwrap_or_default() + &op.key;
        sleep(ms(op.ms)).await;
        TRAIL.set(&cx, &trail).await?;
        Ok(trail)
    })
}

fn show() -> DynTool<Op> {
    tool_fn("show", "Shows the trail.", async |op: Op, cx| {
        sleep(ms(op.ms)).await;
        Ok(TRAIL.get(&cx)?.unwrap_or("-".into()))
    })
    .fixed_effects(TRAIL.reads())
}

fn agent(sim: &Sim) -> AgentBuilder {
    let clear =
        tool_fn("clear", "Clears the trail.", async |_: Op, cx| Ok(TRAIL.remove(&cx).await?));
    Agent::builder(sim.clone()).tools([append().fixed_effects(TRAIL.writes()), show(), clear])
}

async fn open(store: &MemoryStore, id: &str) -> Session {
    agent(&obedient()).store(store.clone()).build().unwrap().open(id).await.unwrap()
}

fn trail(session: &Session) -> String {
    session.stored(TRAIL).unwrap().unwrap_or("-".into())
}

#[tokio::test(start_paused = true)]
async fn a_value_survives_a_restart_and_follows_forks_and_rewinds() {
    let store = MemoryStore::new();
    for prompt in ["append a one", "append b two", "clear x three"] {
        open(&store, "s").await.send(prompt).await.unwrap();
    }
    let session = open(&store, "s").await;
    assert_eq!(trail(&session), "-");

    let fork = session.fork_at("fork", 8).await.unwrap();
    assert_eq!(trail(&fork), "ab");
    fork.rewind(4).await.unwrap();
    fork.send("append z four").await.unwrap();
    assert_eq!(trail(&open(&store, "fork").await), "az");

    for (keep, expected) in [(12, "-"), (9, "ab"), (7, "ab"), (5, "a"), (0, "-")] {
        session.rewind(keep).await.unwrap();
        assert_eq!(trail(&session), expected);
        assert_eq!(trail(&session.fork().await.unwrap()), expected);
        assert_eq!(trail(&open(&store, "s").await), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_outlasts_the_summary_of_its_call() {
    let store = MemoryStore::new();
    for prompt in ["append a one", "append b two", "append c three"] {
        open(&store, "s").await.send(prompt).await.unwrap();
    }
    summarise(&store, 8).await;
    let session = open(&store, "s").await;
    for (keep, expected) in [(5, "abc"), (1, "ab"), (0, "-")] {
        session.rewind(keep).await.unwrap();
        assert_eq!(trail(&session), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_see_it_as_they_would_one_by_one() {
    for seed in 0..100 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let (mut turn, mut serial, mut expected) = (Turn::new(), String::new(), Vec::new());
        for key in ["a", "b", "c", "d", "e", "f"] {
            let tool = if serial.is_empty() || dice.bool() { "append" } else { "show" };
            serial += if tool == "append" { key } else { "" };
            expected.push(serial.clone());
            turn = turn.op(tool, key, dice.u64(..30)).lasting(ms(dice.u64(..10)));
        }
        let append = if dice.bool() { append() } else { append().fixed_effects(TRAIL.writes()) };
        let agent = Agent::builder(one_turn(turn)).tools([append, show()]);
        let agent = if dice.bool() { agent.dispatch(Dispatch::Eager) } else { agent };
        assert_eq!(texts(&ask(agent).await), expected, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_void_attempt_leaves_nothing_behind() {
    let broken = Turn::new().op("append", "a", 0).wait(ms(20)).fail(Fault::Disconnect);
    let session = agent(&one_turn(broken)).build().unwrap().session();
    session.send("Go.").await.unwrap();
    assert_eq!(trail(&session), "-");
}

#[tokio::test(start_paused = true)]
async fn a_use_that_could_race_is_refused() {
    let unrelated = || Effects::writes(Resource::new("other"));
    for (tool, cause) in [
        (append().fixed_effects(unrelated()), "add the key's `reads()`"),
        (append().fixed_effects(Effects::read_only()), "add the key's `writes()`"),
        (append().background(), "in the background"),
    ] {
        let sim = obedient();
        let session = Agent::builder(sim.clone()).tool(tool).build().unwrap().session();
        session.send("append a one").await.unwrap();
        quiet().await;
        assert_has(format!("{:?}", session.messages()), cause);
        assert_eq!(trail(&session), "-");
    }
}

#[tokio::test(start_paused = true)]
async fn a_background_call_that_names_it_is_waited_for() {
    let tools = [append().fixed_effects(TRAIL.writes()).background(), show()];
    let session = Agent::builder(obedient()).tools(tools).build().unwrap().session();
    assert_eq!(texts(&session.send("append a one, show x two").await.unwrap())[1], "a");
}

#[tokio::test(start_paused = true)]
async fn a_task_whose_call_is_rewound_leaves_nothing_behind() {
    for (keep, expected) in [(0, "-"), (1, "-"), (3, "a")] {
        let task = append().fixed_effects(TRAIL.writes()).background();
        let session = Agent::builder(obedient()).tool(task).build().unwrap().session();
        session.send("append a one").await.unwrap();
        session.rewind(keep).await.unwrap();
        quiet().await;
        assert_eq!(trail(&session), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_approved_call_never_acts_on_a_value_that_changed_while_it_waited() {
    let postpone = || {
        Hooks::new().guard(async |call| {
            Ok(if call.id() == "late" { Verdict::DeferAndContinue } else { Verdict::Allow })
        })
    };
    for (effects, meanwhile, expected) in [
        (Effects::everything(), "Hello.", "ab"),
        (Effects::everything(), "put a same", "ab"),
        (Effects::everything(), "put z other", "z"),
        (TRAIL.writes(), "put z other", "ab"),
    ] {
        let put = tool_fn("put", "Sets the trail.", async |op: Op, cx| {
            Ok(TRAIL.set(&cx, &op.key).await?)
        });
        let tools = [append().fixed_effects(effects), put.fixed_effects(TRAIL.writes())];
        let session =
            Agent::builder(obedient()).tools(tools).hooks(postpone()).build().unwrap().session();
        for prompt in ["put a first", "append b late", meanwhile] {
            session.send(prompt).await.unwrap();
        }
        let outcome = session.resolve("late", Verdict::Allow).await.unwrap();
        assert_eq!(trail(&session), expected);
        assert_eq!(times_heard(&outcome.messages, "changed while"), usize::from(expected == "z"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_guard_gets_it_in_order_and_cannot_set_it() {
    let guard = Hooks::new().guard(async |call| {
        assert!(TRAIL.set(call.context(), &"guard".into()).await.is_err());
        let is_full = TRAIL.get(call.context())?.is_some_and(|trail| trail.len() == 2);
        Ok(if is_full { Verdict::deny("Full.") } else { Verdict::Allow })
    });
    let session = agent(&obedient()).hooks(guard).build().unwrap().session();
    let outcome = session.send("append a one, append b two, append c three").await.unwrap();
    assert_eq!(texts(&outcome), ["a", "ab", "Denied. Full."]);
}

#[tokio::test(start_paused = true)]
async fn a_read_made_ahead_goes_stale_when_a_rewind_changes_the_value() {
    let tools = [append(), show().read_ahead(Duration::from_secs(60))];
    let session = Agent::builder(obedient())
        .tools(tools)
        .read_ahead(ReadAhead::new())
        .build()
        .unwrap()
        .session();
    session.send("append a one").await.unwrap();
    session.read_ahead([Guess::new("show", json!({"key": "x", "ms": 10}))]).await.unwrap();
    sleep(ms(20)).await;
    session.rewind(0).await.unwrap();
    assert_eq!(texts(&session.send("show x two").await.unwrap()), ["-"]);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_is_too_large_or_cannot_be_read_back_is_refused() {
    const RATE: Stored<f64> = Stored::new("rate");
    let rate =
        tool_fn("rate", "Sets a rate.", async |_: Op, cx| Ok(RATE.set(&cx, &f64::NAN).await?));
    let session = agent(&obedient()).tool(rate).build().unwrap().session();
    session.send("append a one").await.unwrap();
    session.send(format!("append {} two", "x".repeat(64 << 10))).await.unwrap();
    let outcome = session.send("rate x three").await.unwrap();
    assert_eq!((statuses(&outcome), trail(&session)), (vec![Finished, Failed, Failed], "a".into()));
    assert_has(&texts(&outcome)[1], "the limit is 65536");
    assert_has(&texts(&outcome)[2], "\"rate\" cannot be stored");
}

#[tokio::test(start_paused = true)]
async fn a_value_of_another_type_is_an_error_and_stays() {
    let session = open(&MemoryStore::new(), "s").await;
    session.send("append a one").await.unwrap();
    let error = session.stored(Stored::<u32>::new("trail")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Json);
    assert_has(error.to_string(), "\"trail\" does not decode as `u32`");
    assert_eq!(trail(&session), "a");
}

#[tokio::test(start_paused = true)]
async fn an_approved_call_sets_a_value_while_its_own_reply_is_suspended() {
    let hooks = Hooks::new().guard(async |call| {
        Ok(if call.name() == "append" { Verdict::DeferAndContinue } else { Verdict::Defer })
    });
    let agent = agent(&obedient()).tool(World::default().send()).hooks(hooks);
    let session = agent.build().unwrap().session();
    session.send("append a one, send b two").await.unwrap();
    session.resolve("one", Verdict::Allow).await.unwrap();
    assert_eq!((trail(&session), session.pending().len()), ("a".into(), 1));
}
