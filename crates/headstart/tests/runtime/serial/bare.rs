//! The same promise for the bare scheduler, and for sessions that share resources, on one thread
//! under a paused clock and on several threads.

use std::{
    collections::HashSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use fastrand::Rng;
use futures_util::future::join_all;
use headstart::{
    Agent, BoxError, Resource,
    schedule::{GateLayer, OrderLayer, Scheduler, SharedResources, Ticketed},
    tool::tool_fn,
};
use headstart_sim::{Sim, Turn};
use serde_json::json;
use tokio::{task::yield_now, time::sleep};
use tower::{ServiceBuilder, ServiceExt, service_fn};

use super::{
    case::Case,
    ensure,
    world::{Cells, Op},
};
use crate::support::ms;

/// A call that has begun, with its answer once it has one.
type Began = (Op, Option<String>);

/// The cells, and the calls in the order that they began.
#[derive(Default)]
struct Stage {
    state: Mutex<(Cells, Vec<Began>)>,
    /// On several threads time is real, so a call only yields.
    is_timed: bool,
    running: AtomicUsize,
}

impl Stage {
    async fn pause(&self, time: u64) {
        if self.is_timed {
            return sleep(ms(time)).await;
        }
        for _ in 0..time / 5 {
            yield_now().await;
        }
    }

    /// Touches the call's cells as it begins and again as it ends, so that any overlap shows.
    async fn perform(self: Arc<Self>, op: Op) -> Result<String, BoxError> {
        let (position, seen) = {
            let (values, began) = &mut *self.state.lock().unwrap();
            began.push((op.clone(), None));
            (began.len() - 1, op.touch(values, 0))
        };
        self.running.fetch_add(op.is_write().into(), Ordering::SeqCst);
        self.pause(op.ms).await;
        let (values, began) = &mut *self.state.lock().unwrap();
        let answer = op.touch(values, seen).to_string();
        began[position].1 = Some(answer.clone());
        self.running.fetch_sub(op.is_write().into(), Ordering::SeqCst);
        Ok(answer)
    }

    /// The calls must have the results of running one by one in the order that they began, and that
    /// order must be their session's wherever they conflict.
    async fn check(&self) -> Result<(), String> {
        while self.running.load(Ordering::SeqCst) > 0 {
            self.pause(5).await;
        }
        let (values, began) = &*self.state.lock().unwrap();
        let (mut expected, mut numbers) = (Cells::default(), HashSet::new());
        for (position, (op, answer)) in began.iter().enumerate() {
            let alone = op.run_alone(&mut expected);
            ensure(answer.as_ref().is_none_or(|it| *it == alone), || format!("{op:?} overlapped"))?;
            ensure(numbers.insert(op.number), || format!("{op:?} ran twice"))?;
            let overtakes = |(earlier, _): &(Op, _)| {
                let is_later_in_session =
                    earlier.request == op.request && earlier.number > op.number;
                is_later_in_session && earlier.conflicts_with(op)
            };
            ensure(!began[..position].iter().any(overtakes), || format!("{op:?} was overtaken"))?;
        }
        ensure(expected == *values, || "the final state is not serial".into())
    }
}

/// The calls of one session. Its number stands in their `request`.
fn draw(dice: &mut Rng, session: usize) -> Case {
    let mut case = Case::draw(dice.u64(..));
    for op in &mut case.ops {
        (op.number, op.request) = (100 * session + op.number, session);
    }
    case
}

/// Plays a session's calls as one reply, which is aborted one time in three. Slow calls time out.
async fn play_bare(stage: Arc<Stage>, case: Case, shared: SharedResources, seed: u64) {
    let dice = &mut Rng::with_seed(seed);
    let in_tool = stage.clone();
    let gate = ServiceBuilder::new()
        .timeout(ms(if stage.is_timed { 100 } else { 60_000 }))
        .layer(GateLayer::new())
        .service_fn(move |op| in_tool.clone().perform(op));
    let tools = ServiceBuilder::new()
        .layer(OrderLayer::new(service_fn(async |op: Op| Ok::<_, BoxError>(op.effects()))))
        .service_fn(move |call: Ticketed<Op>| {
            let (gate, shared) = (gate.clone(), shared.clone());
            async move {
                shared.lock(call.ticket()).await?;
                gate.oneshot(call).await
            }
        });

    let batch = Scheduler::new().batch(case.mode);
    let mut calls = Vec::new();
    for op in &case.ops {
        let place = batch.reserve();
        stage.pause(dice.u64(..30)).await;
        let ticket = place.ticket().clone();
        calls.push((op, ticket, tokio::spawn(tools.clone().oneshot(place.with(op.clone())))));
    }
    let write_started = (dice.u8(..3) == 0).then(|| batch.abort().write_started());
    batch.commit();
    let mut wrote = false;
    for (op, ticket, task) in calls {
        drop(task.await.unwrap());
        wrote |= op.is_write() && ticket.has_started();
        match write_started {
            Some(_) => assert!(!(op.irreversible && ticket.has_started()), "{op:?} was not held"),
            None => assert!(ticket.has_started(), "{op:?} never ran"),
        }
    }
    assert!(write_started.is_none_or(|reported| reported == wrote), "the abort misreported");
}

async fn play_agent(stage: Arc<Stage>, case: Case, shared: SharedResources, _: u64) {
    let turn = case.ops.iter().fold(Turn::new(), |turn, op| turn.call("op", json!(op)));
    let tool = tool_fn("op", "Acts on cells.", move |op: Op, _| {
        let performing = stage.clone().perform(op);
        async { Ok(performing.await?) }
    });
    let agent = Agent::builder(Sim::new([turn, "Done.".into()])).tool(tool.effects(Op::effects));
    let agent = case.configure(agent).shared_resources(shared).build().unwrap();
    let outcome = agent.query("Go.").await.unwrap();
    assert!(outcome.timeline.calls.iter().all(|call| call.started.is_some()));
}

/// Plays one session with nothing shared, or several that share `resources`.
async fn check(seed: u64, is_timed: bool, resources: &[&str]) -> Result<(), String> {
    let dice = &mut Rng::with_seed(seed);
    let sessions = dice.usize(1..=3);
    let resources = resources.iter().filter(|_| sessions > 1).map(Resource::new);
    let shared = SharedResources::new(resources);
    let stage = Arc::new(Stage { is_timed, ..Stage::default() });
    let tasks = (0..sessions).map(|session| {
        let (stage, case, shared) = (stage.clone(), draw(dice, session), shared.clone());
        match dice.bool() {
            true => tokio::spawn(play_bare(stage, case, shared, dice.u64(..))),
            false => tokio::spawn(play_agent(stage, case, shared, dice.u64(..))),
        }
    });
    for ended in join_all(tasks).await {
        ended.map_err(|panic| panic.to_string())?;
    }
    stage.check().await
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("HEADSTART_CASES").map_or(300, |cases| cases.parse().unwrap())
}

#[tokio::test(start_paused = true)]
async fn bare_schedulers_and_agents_that_share_resources_are_serial_in_effect() {
    for seed in seeds() {
        assert_eq!(check(seed, true, &["a", "b", "c"]).await, Ok(()), "seed {seed}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn they_are_on_several_threads_too() {
    for seed in seeds() {
        assert_eq!(check(seed, false, &["a", "b", "c"]).await, Ok(()), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_property_notices_a_catch_all_that_touches_a_resource_which_is_not_listed() {
    for seed in 0..100 {
        if check(seed, true, &["a", "b"]).await.is_err() {
            return;
        }
    }
    panic!("no seed shows it");
}
