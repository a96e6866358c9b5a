//! The same promise for a tree: any call may be another agent, or run in the background, or both.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use fastrand::Rng;
use headstart::{
    Agent,
    event::Stop,
    tool::{ToolContext, ToolError, tool_fn},
};
use headstart_sim::{Gate, Sim};
use tokio::time::{sleep, timeout};
use tower::limit::ConcurrencyLimitLayer;

use super::{
    case::Case,
    ensure,
    trace::wanted,
    world::{Cells, Op},
};
use crate::support::ms;

const FOR_EVER: Duration = Duration::from_secs(86_400);

/// One agent's script. Its calls' numbers are unique in the whole tree.
#[derive(Debug)]
struct Team {
    case: Case,
    /// The calls that are agents.
    children: BTreeMap<usize, Arc<Team>>,
    background: HashSet<usize>,
    one_at_a_time: bool,
}

/// Which calls may run in the background.
type Detaches = fn(&Op) -> bool;

/// A task keeps its place only on what it names, and the empty path is everything.
fn names_its_cells(op: &Op) -> bool {
    !op.reads.iter().chain(&op.writes).any(String::is_empty)
}

impl Team {
    fn draw(dice: &mut Rng, depth: usize, numbers: &mut usize, detaches: Detaches) -> Arc<Self> {
        let mut case = Case::draw(dice.u64(..));
        case.ops.truncate(7 - 2 * depth);
        let (mut children, mut background) = (BTreeMap::new(), HashSet::new());
        for op in &mut case.ops {
            *numbers += 1;
            op.number = *numbers;
            if depth < 2 && dice.u8(..4) == 0 {
                let child = Self::draw(dice, depth + 1, numbers, detaches);
                let below = || child.case.ops.iter();
                op.reads = below().flat_map(|op| op.reads.clone()).collect();
                op.writes = below().flat_map(|op| op.writes.clone()).collect();
                op.irreversible = below().any(|op| op.irreversible);
                children.insert(op.number, child);
            }
            background.extend((dice.u8(..3) == 0 && detaches(op)).then_some(op.number));
        }
        Arc::new(Self { case, children, background, one_at_a_time: dice.u8(..5) == 0 })
    }

    fn leaves(&self) -> usize {
        let leaves = |op: &Op| self.children.get(&op.number).map_or(1, |child| child.leaves());
        self.case.ops.iter().map(leaves).sum()
    }
}

/// The request and number of each call on the way to one. Serial order is the order of these.
type Position = Vec<(usize, usize)>;

#[derive(Default)]
struct Stage {
    values: Mutex<Cells>,
    /// Each call that began and is no agent, with its answer if it got that far.
    ran: Mutex<Vec<(Position, Op, Option<String>)>>,
    models: Mutex<Vec<Sim>>,
    /// How many runs ended with their work undone.
    unfinished: AtomicUsize,
    /// Any model that reaches it has the root interrupted.
    interrupt: Gate,
}

impl Stage {
    fn agent(self: &Arc<Self>, team: &Arc<Team>, above: Position) -> Agent {
        let (script, interrupt, requests) =
            (team.clone(), self.interrupt.clone(), AtomicUsize::new(0));
        let model = Sim::from_fn(move |asked| {
            let request = requests.fetch_add(1, Ordering::Relaxed);
            script.case.turn(request, &wanted(&script.case, asked), &interrupt)
        });
        self.models.lock().unwrap().push(model.clone());
        let (stage, script, background) = (self.clone(), team.clone(), team.background.clone());
        let tool = tool_fn("op", "Acts on cells.", move |op: Op, cx| {
            let position = [&above[..], &[(op.request, op.number)]].concat();
            stage.clone().perform(script.children.get(&op.number).cloned(), op, position, cx)
        });
        let tool =
            tool.effects(Op::effects).background_when(move |op| background.contains(&op.number));
        let mut agent = team.case.configure(Agent::builder(model).tool(tool));
        if team.one_at_a_time {
            agent = agent.layer(ConcurrencyLimitLayer::new(1));
        }
        let agent = agent.silence_timeout(ms(90)).progress_timeout(ms(150)).max_nested_runs(1000);
        agent.task_conflict_timeout(2 * FOR_EVER).tool_timeout(2 * FOR_EVER).build().unwrap()
    }

    async fn perform(
        self: Arc<Self>,
        child: Option<Arc<Team>>,
        op: Op,
        position: Position,
        cx: ToolContext,
    ) -> Result<String, ToolError> {
        if let Some(child) = child {
            let ended = self.agent(&child, position).query("Go.").within(&cx).await;
            let outcome = crate::support::outcome_of(ended);
            self.unfinished.fetch_add((outcome.stop != Stop::Done).into(), Ordering::Relaxed);
            return Ok(outcome.text);
        }
        let at = {
            let mut ran = self.ran.lock().unwrap();
            ran.push((position, op.clone(), None));
            ran.len() - 1
        };
        let seen = op.touch(&mut self.values.lock().unwrap(), 0);
        sleep(ms(op.ms)).await;
        let answer = op.touch(&mut self.values.lock().unwrap(), seen).to_string();
        self.ran.lock().unwrap()[at].2 = Some(answer.clone());
        if op.fails { Err(answer.into()) } else { Ok(answer) }
    }

    fn requests(&self) -> usize {
        self.models.lock().unwrap().iter().map(Sim::request_count).sum()
    }
}

/// Plays a seed, and says what is wrong with the result.
async fn check(seed: u64, detaches: Detaches) -> Result<(), String> {
    let team = Team::draw(&mut Rng::with_seed(seed), 0, &mut 0, detaches);
    let stage = Arc::new(Stage::default());
    let run = stage.agent(&team, Position::new()).query("Go.");
    let session = run.session().clone();
    let interrupter = async {
        stage.interrupt.reached().await;
        session.interrupt();
        std::future::pending().await
    };
    let outcome = tokio::select! {
        ended = timeout(FOR_EVER, run.into_future()) => crate::support::outcome_of(ended.or(Err("it deadlocks"))?),
        never = interrupter => never,
    };
    let work = || (stage.requests(), stage.ran.lock().unwrap().len());
    let at_the_end = work();
    // Interrupted writes go on to their end.
    sleep(ms(60_000)).await;
    ensure(work() == at_the_end && session.tasks().is_empty(), || "work outlives the root".into())?;
    stage.models.lock().unwrap().iter().flat_map(Sim::rejections).try_for_each(Err)?;

    let mut ran = stage.ran.lock().unwrap();
    ran.sort_by(|one, other| one.0.cmp(&other.0));
    let (mut values, mut numbers) = (Cells::default(), HashSet::new());
    for (position, op, answer) in ran.iter() {
        let expected = op.run_alone(&mut values);
        ensure(answer.as_ref().is_none_or(|answer| *answer == expected), || {
            format!("{op:?} at {position:?} differs from its serial answer")
        })?;
        ensure(numbers.insert(op.number) || !op.is_write(), || format!("{op:?} ran again"))?;
    }
    ensure(values == *stage.values.lock().unwrap(), || "the final state is not serial".into())?;
    let is_done = outcome.stop == Stop::Done && stage.unfinished.load(Ordering::Relaxed) == 0;
    ensure(!is_done || numbers.len() == team.leaves(), || "a call never ran".into())
}

#[tokio::test(start_paused = true)]
async fn nested_and_background_calls_with_any_break_are_serial_in_effect() {
    let cases = std::env::var("HEADSTART_CASES").map_or(200, |cases| cases.parse().unwrap());
    for seed in 0..cases {
        assert_eq!(check(seed, names_its_cells).await, Ok(()), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_property_notices_a_task_that_has_left_the_line() {
    for seed in 0..100 {
        if check(seed, |_| true).await.is_err_and(|why| why.contains("serial")) {
            return;
        }
    }
    panic!("no seed shows it");
}
