//! Work that goes on after its call has been answered, and the layers that stay with it.

use std::future::pending;

use headstart::{
    Agent, BoxError, Effects, ErrorKind, Resource, ToolService,
    event::{EventKind, Stop},
    message::{Block, CallStatus::*, ToolResult},
    policy::Hooks,
    store::MemoryStore,
    tool::{Call, DynTool, ToolOutput, tool_fn},
};
use headstart_sim::{Fault, Sim, Turn, call_tool_with};
use serde_json::json;
use tokio::time::sleep;
use tower::{
    ServiceExt, layer::layer_fn, limit::ConcurrencyLimitLayer, service_fn, timeout::TimeoutLayer,
    util::MapResponseLayer,
};

use crate::{conversing::*, support::*};

/// A write that takes no notice of being cancelled.
fn book() -> DynTool<Op> {
    let tool = tool_fn("book", "Books a seat.", |op: Op, _| async move {
        sleep(ms(op.ms)).await;
        Ok("Booked: ABC123")
    });
    tool.fixed_effects(Effects::writes(Resource::new("a")))
}

fn redact(output: ToolOutput) -> ToolOutput {
    let text: String = output.blocks().iter().filter_map(Block::as_text).collect();
    text.replace("ABC123", "***").into()
}

#[tokio::test(start_paused = true)]
async fn a_barrier_waits_for_an_overdue_write_only_if_they_conflict() {
    for (key, at) in [("a", 150), ("b", 100)] {
        let world = World::default();
        let barrier = world.read().map_spec(|spec| spec.with_name("barrier")).barrier();
        let sim = one_turn(Turn::new().write("a", 150).op("barrier", key, 0));
        let outcome = ask(world.agent(&sim).tool(barrier).tool_timeout(ms(100))).await;
        assert_eq!(starts(&outcome), [Some(0), Some(at)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_result_reaches_the_events_the_journal_and_the_next_request_and_wakes_nobody() {
    for cause in ["timeout", "layer", "interrupt"] {
        let sim = Sim::from_fn(|asked| match asked.turns() {
            0 => Turn::new().op("book", "a", 500).id("booking"),
            _ => "Done.".into(),
        });
        let store = MemoryStore::new();
        let agent = || Agent::builder(sim.clone()).tool(book()).store(store.clone());
        let first = match cause {
            "timeout" => agent().tool_timeout(ms(100)),
            "layer" => agent().layer(TimeoutLayer::new(ms(100))),
            _ => agent(),
        };
        let session = first.build().unwrap().open("s").await.unwrap();
        let mut events = session.subscribe();
        let run = session.send("Go.").start();
        sleep(ms(200)).await;
        session.interrupt();
        assert_eq!(statuses(&run.await.unwrap()), [MayHaveTakenEffect], "{cause}");
        next_end(&mut events).await;

        let requests = sim.request_count();
        let EventKind::LateResult { result, .. } = events.next().await.unwrap().kind else {
            panic!("{cause}: no late result");
        };
        assert_eq!((&*result.id, &*result.text()), ("booking", "Booked: ABC123"));
        quiet().await;
        assert_eq!(sim.request_count(), requests, "{cause}");

        session.close().await;
        let reopened = agent().build().unwrap().open("s").await.unwrap();
        let outcome = reopened.send("Did it work?").await.unwrap();
        assert_eq!(times_heard(&outcome.messages, "Booked: ABC123"), 1, "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_ends_as_it_is_interrupted_is_reported_exactly_once() {
    let polite = tool_fn("book", "Ends when told.", |_: Op, cx| async move {
        cx.cancelled().await;
        Ok("Booked: ABC123")
    });
    for tool in [polite, book()] {
        let sim = one_turn(Turn::new().op("book", "a", 100));
        let session = Agent::builder(sim).tool(tool).build().unwrap().session();
        let _run = session.send("Go.").start();
        sleep(ms(100)).await;
        session.interrupt();
        quiet().await;
        let messages = session.send("Well?").await.map_or(session.messages(), |it| it.messages);
        assert_eq!(json!(*messages).to_string().matches("ABC123").count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_result_passes_the_after_hooks_and_precedes_a_conflicting_call() {
    let hooks = Hooks::new().after_call(async |_, result| {
        sleep(ms(10)).await;
        Ok(ToolResult::new(&result.id, result.status, result.text().replace("ABC123", "***")))
    });
    let sim = one_turn(Turn::new().op("book", "a", 500).read("a", 0));
    let agent = World::default().agent(&sim).tool(book()).hooks(hooks).tool_timeout(ms(100));
    let outcome = ask(agent).await;
    assert_eq!(starts(&outcome), [Some(0), Some(510)]);
    assert_eq!(times_heard(sim.requests()[1].messages(), "Booked: ***"), 1);
}

#[tokio::test(start_paused = true)]
async fn an_inner_layer_keeps_its_permit_until_an_interrupted_write_has_ended() {
    let world = World::default();
    let sim = Sim::new([Turn::new().write("a", 500), Turn::new().write("b", 0), "Done.".into()]);
    let agent = world.agent(&sim).inner_layer(ConcurrencyLimitLayer::new(1));
    let session = agent.build().unwrap().session();
    let _run = session.send("Go.").start();
    sleep(ms(100)).await;
    session.interrupt();
    let second = session.send("Again.").await.unwrap();
    assert_eq!(second.timeline.calls[0].ended, ms(400));
}

#[tokio::test(start_paused = true)]
async fn an_inner_layer_sees_the_real_work_of_a_background_call() {
    for (time, heard) in [(50, "Booked: ***"), (500, "timed out")] {
        let sim = Sim::from_fn(move |asked| match asked.turns() {
            0 => Turn::new().op("book", "a", time),
            _ => "Done.".into(),
        });
        let agent = Agent::builder(sim).tool(book().background());
        let agent = agent.inner_layer(MapResponseLayer::new(redact));
        let outcome = ask(agent.inner_layer(TimeoutLayer::new(ms(100)))).await;
        assert_eq!(times_heard(&outcome.messages, heard), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_inner_layer_cannot_run_a_write_twice() {
    let twice = layer_fn(|inner: ToolService| {
        service_fn(move |call: Call| {
            let inner = inner.clone();
            async move {
                inner.clone().oneshot(call.clone()).await?;
                inner.oneshot(call).await
            }
        })
    });
    let world = World::default();
    let result =
        call_tool_with(world.write(), json!({"key": "a"}), |it| it.inner_layer(twice)).await;
    assert_eq!((result.status, world.get("a")), (MayHaveTakenEffect, 1));
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_is_never_ready_or_never_answers_has_a_bound() {
    let silent = || layer_fn(|_| service_fn(|_: Call| pending::<Result<ToolOutput, BoxError>>()));
    let never_ready = || ConcurrencyLimitLayer::new(0);
    let world = World::default();
    let agent = || world.agent(&one_turn(Turn::new().write("a", 0))).layer_timeout(ms(700));
    let agents = [
        (agent().layer(never_ready()), NotRun),
        (agent().layer(silent()), NotRun),
        (agent().inner_layer(never_ready()), Failed),
        (agent().inner_layer(silent()), Failed),
    ];
    for (agent, status) in agents {
        let outcome = ask(agent).await;
        assert_eq!((statuses(&outcome), outcome.timeline.ended), (vec![status], ms(700)));
        assert_has(&texts(&outcome)[0], "a layer kept the call waiting");
    }
    assert_eq!(world.log(), [""; 0]);

    let slow_tool = world.agent(&one_turn(Turn::new().write("a", 2000))).layer_timeout(ms(700));
    assert_eq!(statuses(&ask(slow_tool.layer(ConcurrencyLimitLayer::new(1))).await), [Finished]);
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_panics_when_it_is_applied_fails_each_run() {
    let agent = Agent::builder(echo()).layer(ConcurrencyLimitLayer::new(usize::MAX));
    let session = agent.build().unwrap().session();
    for _ in 0..2 {
        let (events, ended) = watch(session.send("Go.")).await;
        let error = ended.unwrap_err();
        assert_eq!(
            (kinds(&events), error.kind()),
            (vec!["run_finished".into()], ErrorKind::Config)
        );
        assert_has(error.to_string(), "a layer panicked");
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_as_a_run_is_cleared_away_hangs_no_reader() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("dropped");
        }
    }
    let session = Agent::builder(echo()).build().unwrap().session();
    let mut events = session.subscribe();
    watch(session.send("Go.").context(Bomb)).await.1.unwrap();
    assert_eq!(session.send("Again.").await.unwrap_err().kind(), ErrorKind::Closed);
    while events.next().await.is_some() {}
}

#[tokio::test(start_paused = true)]
async fn a_nested_run_keeps_the_place_of_a_tool_that_returns_at_once() {
    let world = World::default();
    let child = world.agent(&one_turn(Turn::new().wait(ms(50)).write("a", 50))).build().unwrap();
    let hasty = tool_fn("hasty", "Starts a sub-agent, and returns.", move |_: Op, cx| {
        drop(child.session().send("Go.").within(&cx).start());
        async { Ok(()) }
    });
    let sim = one_turn(Turn::new().op("hasty", "a", 0).read("a", 0));
    let outcome = ask(world.agent(&sim).tool(hasty)).await;
    assert_eq!((outcome.stop.clone(), starts(&outcome)[1]), (Stop::Done, Some(100)));
    assert_eq!(texts(&outcome)[1], "1");
}

#[tokio::test(start_paused = true)]
async fn a_read_hears_of_its_timeout_before_it_is_dropped() {
    let world = World::default();
    let log = world.clone();
    let tidy = tool_fn("tidy", "Cleans up.", move |_: Op, cx| {
        let log = log.clone();
        async move {
            cx.cancelled().await;
            log.note("cleaned up");
            Ok(())
        }
    });
    call_tool_with(tidy.pure(), json!({"key": "a"}), |agent| agent.tool_timeout(ms(100))).await;
    quiet().await;
    assert_eq!(world.log(), ["cleaned up"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_a_layer_has_done_keeps_its_result_when_the_reply_breaks_during_its_hooks() {
    let remote = layer_fn(|inner: ToolService| {
        service_fn(move |call: Call| {
            let inner = inner.clone();
            async move {
                if call.id() == "remote" {
                    Ok("Done there.".into())
                } else {
                    inner.oneshot(call).await
                }
            }
        })
    });
    let slow = Hooks::new().after_call(async |_, result| {
        sleep(ms(100)).await;
        Ok(result)
    });
    let turn =
        Turn::new().write("a", 0).write("b", 0).id("remote").wait(ms(50)).fail(Fault::Disconnect);
    let outcome = ask(World::default().agent(&one_turn(turn)).layer(remote).hooks(slow)).await;
    assert_eq!(texts(&outcome), ["1", "Done there."]);
}
