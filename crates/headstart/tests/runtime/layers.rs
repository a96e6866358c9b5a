//! tower's own layers around the tools.

use std::{future::Ready, sync::Mutex};

use headstart::{
    BoxError, Effects, Resource, ToolService,
    message::CallStatus::*,
    tool::{Call, DynTool, ToolOutput, tool_fn},
};
use headstart_sim::{Fault, Turn};
use tower::{
    ServiceBuilder, ServiceExt,
    buffer::BufferLayer,
    layer::layer_fn,
    limit::ConcurrencyLimitLayer,
    retry::{Policy, RetryLayer},
    service_fn,
    timeout::TimeoutLayer,
};

use crate::support::*;

/// Tries again after any error, so many times.
#[derive(Clone)]
struct Again(u32);

impl Policy<Call, ToolOutput, BoxError> for Again {
    type Future = Ready<()>;

    fn retry(&mut self, _: &mut Call, got: &mut Result<ToolOutput, BoxError>) -> Option<Ready<()>> {
        self.0 = self.0.checked_sub(1).filter(|_| got.is_err())?;
        Some(std::future::ready(()))
    }

    fn clone_request(&mut self, call: &Call) -> Option<Call> {
        Some(call.clone())
    }
}

/// Fails the first two times that it runs.
fn flaky(world: &World) -> DynTool<Op> {
    let world = world.clone();
    tool_fn("flaky", "Fails twice.", move |_: Op, _| {
        world.note("flaky");
        let tries = world.log().len();
        async move { if tries > 2 { Ok("at last") } else { Err(format!("try {tries}").into()) } }
    })
}

#[tokio::test(start_paused = true)]
async fn a_timeout_counts_running_time_only() {
    let turn = Turn::new().send("a", 80).write("a", 80).read("a", 101).wait(ms(500));
    let agent = World::default().agent(&one_turn(turn)).layer(TimeoutLayer::new(ms(100)));
    let outcome = ask(agent).await;
    assert_eq!(statuses(&outcome), [Finished, Finished, Failed]);
    assert_has(&texts(&outcome)[2], "timed out");
}

#[tokio::test]
async fn a_write_that_outlives_its_timeout_on_a_blocking_thread_keeps_its_place() {
    let world = World::default();
    let (release, released) = std::sync::mpsc::channel::<()>();
    let held = Mutex::new(Some((released, world.clone())));
    let blocking = tool_fn("blocking", "Blocks a thread.", move |_: Op, _| {
        let (released, world) = held.lock().unwrap().take().unwrap();
        let work = move || released.recv().map(|()| world.note("blocking ended"));
        async { Ok(tokio::task::spawn_blocking(work).await??) }
    });
    let timeout = layer_fn(|inner: ToolService| {
        service_fn(move |call: Call| {
            let limit = ms(if call.name() == "blocking" { 5 } else { 60_000 });
            ServiceBuilder::new().timeout(limit).service(inner.clone()).oneshot(call)
        })
    });
    let sim = one_turn(Turn::new().op("blocking", "a", 0).read("a", 0));
    let agent = world.agent(&sim).tool(blocking).layer(timeout).build().unwrap();

    let mut run = agent.query("Go.");
    while kinds(&[run.next().await.unwrap()]) != ["call_finished"] {}
    // Room for the second call to start, if it were going to.
    tokio::time::sleep(ms(10)).await;
    release.send(()).unwrap();
    assert_eq!(statuses(&run.await.unwrap()), [MayHaveTakenEffect, Finished]);
    assert_eq!(world.log(), ["blocking ended", "read a"]);
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_one_does_not_deadlock_on_conflicting_or_held_calls() {
    let turn = Turn::new().send("a", 10).write("a", 10).read("a", 10).read("b", 10).read("c", 10);
    let sim = one_turn(turn.wait(ms(100)));
    let outcome = ask(World::default().agent(&sim).layer(ConcurrencyLimitLayer::new(1))).await;
    assert_eq!(starts(&outcome), [100, 110, 120, 0, 10].map(Some));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_in_a_layer_when_the_reply_breaks_never_starts() {
    let turn = Turn::new().write("a", 100).write("b", 0).wait(ms(10)).fail(Fault::Disconnect);
    let world = World::default();
    let agent = world.agent(&one_turn(turn)).layer(BufferLayer::<Call>::new(4));
    let outcome = ask(agent.layer(ConcurrencyLimitLayer::new(1))).await;
    assert_eq!((statuses(&outcome), world.log()), (vec![Finished, NotRun], vec!["write a".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_retry_runs_a_read_again_but_never_a_write() {
    let (read, write) = (Effects::read_only(), Effects::writes(Resource::new("a")));
    for (effects, runs, status, text) in
        [(read, 3, Finished, "at last"), (write, 1, Failed, "try 1")]
    {
        let world = World::default();
        let agent = world.agent(&one_turn(Turn::new().op("flaky", "a", 0)));
        let agent = agent.tool(flaky(&world).fixed_effects(effects));
        let outcome = ask(agent.layer(RetryLayer::new(Again(5)))).await;
        assert_eq!((statuses(&outcome), texts(&outcome)), (vec![status], vec![text.into()]));
        assert_eq!(world.log().len(), runs);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_around_a_timeout_does_not_repeat_a_write_or_call_it_failed() {
    let world = World::default();
    let agent =
        world.agent(&one_turn(Turn::new().write("a", 150))).layer(RetryLayer::new(Again(5)));
    let outcome = ask(agent.layer(TimeoutLayer::new(ms(100)))).await;
    assert_eq!((statuses(&outcome), world.log().len()), (vec![MayHaveTakenEffect], 1));
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_works_behind_a_buffer() {
    let sim = one_turn(Turn::new().read("a", 0).read("b", 0).read("c", 0));
    let limit = ServiceBuilder::new().buffer::<Call>(1).rate_limit(1, ms(100));
    let outcome = ask(World::default().agent(&sim).layer(limit)).await;
    assert_eq!(starts(&outcome), [0, 100, 200].map(Some));
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_answers_for_the_tool_is_reported_truly() {
    let layer = layer_fn(|inner: ToolService| {
        service_fn(move |call: Call| {
            let inner = inner.clone();
            async move {
                match &*call.input().decode::<Op>()?.key {
                    "cached" => Ok("from the cache".into()),
                    "shed" => Err("overloaded".into()),
                    "before" => panic!("too soon"),
                    _ => inner.oneshot(call).await.map(|_| panic!("too late")),
                }
            }
        })
    });
    let turn = Turn::new().write("cached", 0).write("shed", 0).write("before", 0).write("after", 0);
    let world = World::default();
    let outcome = ask(world.agent(&one_turn(turn)).layer(layer)).await;
    assert_eq!(statuses(&outcome), [Finished, NotRun, NotRun, MayHaveTakenEffect]);
    assert_eq!(texts(&outcome)[..2], ["from the cache", "Not run: overloaded"]);
    assert_eq!(world.log(), ["write after"]);
}

#[tokio::test(start_paused = true)]
async fn the_first_layer_is_the_outermost() {
    let world = World::default();
    let noting = |name: &'static str| {
        let world = world.clone();
        tower::util::MapRequestLayer::new(move |call: Call| {
            world.note(name);
            call
        })
    };
    let sim = one_turn(Turn::new().read("a", 0));
    ask(world.agent(&sim).layer(noting("outer")).layer(noting("inner"))).await;
    assert_eq!(world.log(), ["outer", "inner", "read a"]);
}
