//! Reading ahead changes nothing but time: a seeded session is played with it and without it.
//!
//! Reads end sooner with it, which would shift background work and other sessions against the
//! replies, and so change what the model reads for good reasons. So both plays keep to a timetable.
//! In each slot a reply comes at the start, breaks at `BREAK` if it does, has its results sent at
//! `RESULTS`, and another session writes at `OUTSIDER`.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use fastrand::Rng;
use headstart::{
    Agent, AgentBuilder, Resource,
    event::{GuessFate, Outcome},
    policy::Hooks,
    read_ahead::{Guess, Learner, ReadAhead},
    schedule::SharedResources,
    tool::{DynTool, raw_tool, tool_fn},
};
use headstart_sim::{Fault, Sim, Turn};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    ensure,
    world::{Cells, Op, PATHS, World},
};
use crate::support::ms;

const SLOT: u64 = 10_000;
const BREAK: u64 = 4000;
const RESULTS: u64 = 6000;
const OUTSIDER: u64 = 8000;
const LONG: Duration = Duration::from_secs(3600);

/// Each call, with its tool.
type Calls = Vec<(&'static str, Op)>;

#[derive(Clone)]
struct Script {
    /// The reads that the model draws on, and that guesses are drawn from too.
    reads: Vec<Op>,
    /// The calls of each reply, and how the reply breaks.
    replies: Vec<(Calls, Option<Fault>)>,
    outsider: Vec<Op>,
    seed: u64,
}

fn draw_op(dice: &mut Rng, number: usize, is_write: bool) -> Op {
    // A task keeps its place only on what it names, and the first path names everything.
    let paths = vec![dice.choice(&PATHS[1..]).unwrap().to_string()];
    let (reads, writes) = if is_write { (Vec::new(), paths) } else { (paths, Vec::new()) };
    let ms = dice.choice([0, 5, 45, 120]).unwrap();
    Op {
        number,
        request: 0,
        reads,
        writes,
        irreversible: false,
        fails: is_write && dice.u8(..8) == 0,
        ms,
    }
}

impl Script {
    fn draw(seed: u64) -> Self {
        let dice = &mut Rng::with_seed(seed);
        let reads: Vec<Op> = (0..4).map(|number| draw_op(dice, number, false)).collect();
        let mut replies = Vec::new();
        for reply in 0..dice.usize(2..=6) {
            let mut calls = Vec::new();
            for position in 0..dice.usize(1..=4) {
                let write = draw_op(dice, 100 + 10 * reply + position, true);
                // Only one call at a time outlasts its slot.
                let may_linger = position == 0 && reply % 3 == 0;
                calls.push(match dice.u8(..10) {
                    0 | 1 if may_linger => ("op", Op { ms: SLOT, fails: false, ..write }),
                    2 | 3 if may_linger => {
                        ("job", Op { ms: dice.choice([50, SLOT]).unwrap(), ..write })
                    }
                    4 => ("delegate", write),
                    5 => ("op", Op { irreversible: dice.bool(), ..write }),
                    _ => ("op", dice.choice(&reads).unwrap().clone()),
                });
            }
            let fault = dice.choice([Fault::Disconnect, Fault::MaxTokens, Fault::Error]);
            replies.push((calls, fault.filter(|_| dice.u8(..5) == 0)));
        }
        let outsider =
            (0..dice.usize(..4)).map(|number| draw_op(dice, 900 + number, true)).collect();
        Self { reads, replies, outsider, seed }
    }

    /// Some of the reads, one that is never asked for and fails, and a write.
    fn guesses(&self, dice: &mut Rng) -> Vec<Guess> {
        let wrong = [Op { fails: true, ..draw_op(dice, 50, false) }, draw_op(dice, 51, true)];
        let chosen = self.reads.iter().chain(&wrong).filter(|_| dice.bool());
        chosen.map(|op| Guess::new("op", json!(op))).collect()
    }
}

#[derive(Clone)]
struct Play {
    script: Script,
    world: World,
    shared: SharedResources,
    epoch: Instant,
    reads_ahead: bool,
    /// What each sub-agent answered.
    children: Arc<Mutex<Vec<String>>>,
}

impl Play {
    /// The time until the next instant that is `phase` into its slot.
    fn until(&self, phase: u64) -> Duration {
        ms((SLOT + phase - self.epoch.elapsed().as_millis() as u64 % SLOT) % SLOT)
    }

    fn agent(&self, model: Sim, has_pace: bool) -> AgentBuilder {
        let op = self.world.tool().effects(Op::effects).read_ahead(LONG);
        let agent = Agent::builder(model).tool(op).shared_resources(self.shared.clone());
        let modes = [headstart::Dispatch::EagerReads, headstart::Dispatch::Eager];
        let agent = agent.dispatch(modes[self.script.seed as usize % 2]);
        if !self.reads_ahead {
            return agent;
        }
        let (script, dice) = (self.script.clone(), Mutex::new(Rng::with_seed(self.script.seed)));
        let guess = Arc::new(move || Ok(script.guesses(&mut dice.lock().unwrap())));
        let (after_op, after_pace) = (guess.clone(), guess.clone());
        let guesses =
            ReadAhead::new().learn(Learner::new()).max_wasted(1000).on_prompt(move |_| guess());
        let guesses = guesses.after("op", move |_, _| after_op());
        agent.read_ahead(if has_pace {
            guesses.after("pace", move |_, _| after_pace())
        } else {
            guesses
        })
    }

    /// A sub-agent that reads, does the call's write, and reads again.
    fn delegate(&self) -> DynTool<Op> {
        let play = self.clone();
        let tool = tool_fn("delegate", "Runs a sub-agent.", move |write: Op, cx| {
            let read = &play.script.reads[write.number % 4];
            let turns = [read, &write, read]
                .map(|op| Turn::new().first_token(ms(20)).call("op", json!(op)));
            let child = play.agent(Sim::new(turns.into_iter().chain(["Done.".into()])), false);
            let (run, children) =
                (child.build().unwrap().query("Go.").within(&cx), play.children.clone());
            async move {
                let answer = json!(*run.await?.messages).to_string();
                children.lock().unwrap().push(answer.clone());
                Ok(answer)
            }
        });
        let reads = self.script.reads.clone();
        tool.effects(move |write| write.effects().and(reads[write.number % 4].effects()))
    }

    fn model(&self) -> Sim {
        let (play, requests) = (self.clone(), AtomicUsize::new(0));
        Sim::from_fn(move |_| {
            let turn = Turn::new().first_token(play.until(0));
            let Some((calls, fault)) =
                play.script.replies.get(requests.fetch_add(1, Ordering::Relaxed))
            else {
                return turn.text("Done.");
            };
            let turn = calls
                .iter()
                .fold(turn, |turn, (tool, op)| turn.call(*tool, json!(op)).lasting(ms(10)));
            match fault {
                Some(fault) => turn.wait(ms(BREAK)).fail(*fault),
                None => turn.call("pace", json!({})),
            }
        })
    }

    async fn outsider(&self, shared: SharedResources) {
        for op in &self.script.outsider {
            sleep(self.until(OUTSIDER)).await;
            let sim = Sim::new([Turn::new().call("op", json!(op)).wait(ms(1)), "Done.".into()]);
            let agent = Agent::builder(sim).tool(self.world.tool().effects(Op::effects));
            agent.shared_resources(shared.clone()).build().unwrap().query("Go.").await.unwrap();
        }
    }
}

struct Played {
    requests: Vec<String>,
    children: Vec<String>,
    values: Cells,
    outcome: Outcome,
}

/// If the outsider `is_hidden`, its writes are in no version that a guess is checked against.
async fn play(script: &Script, reads_ahead: bool, is_hidden: bool) -> Played {
    let sharing = || SharedResources::new([Resource::everything()]).timeout(LONG);
    let (world, children) = (World::default(), Arc::default());
    let play = Play {
        script: script.clone(),
        world,
        shared: sharing(),
        epoch: Instant::now(),
        reads_ahead,
        children,
    };
    let clock = play.clone();
    let hold_results = Hooks::new().after_call(move |call, result| {
        let wait = if call.name() == "pace" { clock.until(RESULTS) } else { Duration::ZERO };
        async move {
            sleep(wait).await;
            Ok(result)
        }
    });
    let pace =
        raw_tool("pace", "Ends a reply.", json!({"type": "object"}), |_, _| async { Ok(()) });
    let job =
        play.world.tool().effects(Op::effects).map_spec(|it| it.with_name("job")).background();
    let sim = play.model();
    let agent =
        play.agent(sim.clone(), true).tool(pace.pure().barrier()).tools([job, play.delegate()]);
    let agent = agent.hooks(hold_results).tool_timeout(ms(1000)).max_retries(100);
    let agent = agent.grace_period(LONG).task_conflict_timeout(LONG).build().unwrap();

    let outsider = play.outsider(if is_hidden { sharing() } else { play.shared.clone() });
    let (outcome, ()) = tokio::join!(agent.query("Go."), outsider);
    sleep(ms(3 * SLOT)).await;
    let requests = sim.requests().iter().map(|asked| json!(asked.messages()).to_string()).collect();
    let mut children = play.children.lock().unwrap().clone();
    children.sort();
    Played {
        requests,
        children,
        values: *play.world.values.lock().unwrap(),
        outcome: outcome.unwrap(),
    }
}

/// Says what reading ahead has changed, or else how many guesses were taken.
async fn check(seed: u64, is_hidden: bool) -> Result<usize, String> {
    let script = Script::draw(seed);
    let (off, on) = (play(&script, false, is_hidden).await, play(&script, true, is_hidden).await);
    ensure(on.requests == off.requests, || {
        format!("the requests differ:\n{:?}\n{:?}", on.requests.last(), off.requests.last())
    })?;
    ensure(on.children == off.children, || "a sub-agent saw something else".into())?;
    ensure(on.values == off.values, || "the final state differs".into())?;
    for (with, without) in on.outcome.timeline.calls.iter().zip(&off.outcome.timeline.calls) {
        let is_no_later =
            with.started.zip(without.started).is_none_or(|(with, without)| with <= without);
        ensure(is_no_later, || format!("{with:?} starts later than {without:?}"))?;
    }
    let guesses = on.outcome.timeline.guesses.iter();
    Ok(guesses.filter(|guess| matches!(guess.fate, GuessFate::Taken(_))).count())
}

#[tokio::test(start_paused = true)]
async fn reading_ahead_changes_no_request_or_result_and_delays_no_call() {
    let cases = std::env::var("HEADSTART_CASES").map_or(120, |cases| cases.parse().unwrap());
    let mut taken = 0;
    for seed in 0..cases {
        taken += check(seed, false).await.unwrap_or_else(|why| panic!("seed {seed}: {why}"));
    }
    assert!(taken as u64 > cases / 2, "only {taken} guesses were taken");
}

#[tokio::test(start_paused = true)]
async fn the_property_notices_a_write_that_the_version_check_does_not_see() {
    for seed in 0..100 {
        if check(seed, true).await.is_err_and(|why| why.contains("requests differ")) {
            return;
        }
    }
    panic!("no seed shows it");
}
