//! The promise under a hedge or a fallback, with either request broken at every event in turn: no
//! call of a request that lost ever runs, and the result is still the serial one.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use fastrand::Rng;
use futures_util::StreamExt;
use headstart::{
    Agent,
    event::{EventKind, Outcome},
    message::Message,
    model::{Fallback, Hedge, Model, ModelEvent, ModelInfo, Reply, ReplyStream, Request},
};
use headstart_sim::{Fault, Sim, Turn};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    serial::{
        case::Case,
        ensure,
        trace::wanted,
        world::{Cells, Op, World},
    },
    support::{ms, results, watch},
};

/// When the second request is sent, unless the first has begun or failed.
const LATE: Duration = Duration::from_millis(10);
const FAULTS: [Fault; 7] = {
    use Fault::*;
    [Disconnect, Eof, Error, Stall, MaxTokens, Refusal, Fallback]
};

#[derive(Clone, Copy, Debug)]
struct Plan {
    seed: u64,
    hedges: bool,
    /// Which request breaks, after how many events, and how.
    broken: (usize, usize, Fault),
}

/// One request to a model inside the wrapper, as seen from that model's side.
#[derive(Debug)]
struct Sent {
    /// Which of the runtime's requests it serves.
    race: usize,
    /// When it yielded its first content.
    began: Option<Instant>,
    closed: Option<Instant>,
}

#[derive(Default)]
struct Log {
    races: usize,
    sent: Vec<Sent>,
}

/// Notes when each request to its model begins to write, and when it is dropped.
#[derive(Clone)]
struct Watched(Sim, Arc<Mutex<Log>>);

struct Closing(usize, Arc<Mutex<Log>>);

impl Closing {
    fn note(&self, change: impl FnOnce(&mut Sent)) {
        change(&mut self.1.lock().unwrap().sent[self.0]);
    }
}

impl Drop for Closing {
    fn drop(&mut self) {
        self.note(|sent| sent.closed = Some(Instant::now()));
    }
}

impl Model for Watched {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn info(&self) -> ModelInfo {
        ModelInfo::default()
    }

    fn stream(&self, request: Request) -> ReplyStream {
        if request.tools.is_empty() {
            return Sim::new([Turn::new().first_token(LATE).text("Hi.")]).stream(request);
        }
        let reply = self.0.stream(request);
        let mut log = self.1.lock().unwrap();
        let (closing, race) = (Closing(log.sent.len(), self.1.clone()), log.races);
        log.sent.push(Sent { race, began: None, closed: None });
        Box::pin(reply.inspect(move |event| {
            if !matches!(event, Err(_) | Ok(ModelEvent::Usage(..) | ModelEvent::Alive)) {
                closing.note(|sent| sent.began = sent.began.or(Some(Instant::now())));
            }
        }))
    }
}

/// The reply to the nth request. Often both requests of a race begin in the same millisecond.
fn turn(seed: u64, request: usize, wanted: &[&Op]) -> Turn {
    let dice = &mut Rng::with_seed(seed << 8 | request as u64);
    let begins = dice.choice([0, 1, 2, 11, 11, 12, 30]).unwrap();
    let mut turn = Turn::new().wait(ms(begins)).delta_size(60);
    for op in wanted.iter().take(3) {
        turn = turn.call("op", json!(Op { request, ..Op::clone(op) })).lasting(ms(dice.u64(..4)));
    }
    turn.text("That is all.")
}

async fn wrap(model: Watched, hedges: bool) -> Arc<dyn Model> {
    if !hedges {
        let fallback = Fallback::new(model.clone(), model).first_token_timeout(LATE);
        return Arc::new(fallback.cooldown(ms(50)));
    }
    let hedge = Hedge::new(model).quantile(0.5).max_extra(1.0);
    for _ in 0..30 {
        Reply::read(hedge.stream(Request::new([Message::user("Warming up.")]))).await.unwrap();
    }
    Arc::new(hedge)
}

/// Plays a plan, checks it, and returns how many races had a loser that was still open.
async fn check(plan: Plan) -> Result<usize, String> {
    let (case, world) = (Case::draw(plan.seed), World::default());
    let log = Arc::new(Mutex::new(Log::default()));
    let sim = Sim::from_fn({
        let log = log.clone();
        move |asked| {
            let request = log.lock().unwrap().sent.len();
            let turn = turn(plan.seed, request, &wanted(&case, asked));
            match plan.broken {
                (broken, events, fault) if broken == request => turn.fail_after(events, fault),
                _ => turn,
            }
        }
    });
    let count_races = headstart::policy::Hooks::new().before_request({
        let log = log.clone();
        move |request, _| {
            log.lock().unwrap().races += 1;
            async { Ok(request) }
        }
    });
    let agent = Agent::builder(wrap(Watched(sim.clone(), log.clone()), plan.hedges).await)
        .tool(world.tool().effects(Op::effects))
        .hooks(count_races)
        .silence_timeout(ms(90));
    let agent = Case::draw(plan.seed).configure(agent);
    let (events, outcome) = watch(agent.build().unwrap().query("Go.")).await;
    let outcome = crate::support::outcome_of(outcome);
    sleep(ms(1000)).await;
    sim.rejections().into_iter().try_for_each(Err)?;

    let queued = events.into_iter().filter_map(|event| match event.kind {
        EventKind::CallQueued { call, .. } => Some((call.id, call.input.decode::<Op>().unwrap())),
        _ => None,
    });
    let queued: Vec<(String, Op)> = queued.collect();
    is_serial(&queued, &world, &outcome)?;
    losers_have_no_calls(&queued, &log.lock().unwrap().sent)
}

fn losers_have_no_calls(queued: &[(String, Op)], sent: &[Sent]) -> Result<usize, String> {
    let mut losers = 0;
    for (request, one) in sent.iter().enumerate() {
        let has_calls = queued.iter().any(|(_, op)| op.request == request);
        let mut rivals = sent.iter().enumerate();
        let rival = rivals.find(|(at, other)| *at != request && other.race == one.race);
        let Some(rival_began) = rival.and_then(|(_, rival)| rival.began) else { continue };
        ensure(!has_calls, || format!("request {request} lost, and a call of it was handed on"))?;
        ensure(one.closed.is_some_and(|closed| closed <= rival_began), || {
            format!("request {request} lost, and was left open")
        })?;
        losers += usize::from(one.closed == Some(rival_began));
    }
    Ok(losers)
}

fn is_serial(queued: &[(String, Op)], world: &World, outcome: &Outcome) -> Result<(), String> {
    let begun = world.begun.lock().unwrap();
    let ran: Vec<_> = queued.iter().filter(|(id, _)| begun.iter().any(|it| it.0 == *id)).collect();
    ensure(ran.len() == begun.len(), || "a call ran twice, or was never queued".into())?;
    let (mut values, mut written) = (Cells::default(), HashSet::new());
    for (id, op) in ran {
        ensure(!op.is_write() || written.insert(op.number), || format!("{op:?} ran again"))?;
        let expected = op.run_alone(&mut values);
        let is_true = match results(outcome).into_iter().find(|result| result.id == *id) {
            Some(result) => result.text() == expected,
            None => !op.is_write(),
        };
        ensure(is_true, || format!("alone, {op:?} gives {expected}"))?;
    }
    ensure(values == *world.values.lock().unwrap(), || "the final state is not serial".into())
}

/// Set `HEADSTART_CASES` to try more seeds: a tenth of that many.
#[tokio::test(start_paused = true)]
async fn no_call_of_a_loser_runs_wherever_either_request_breaks() {
    let seeds = std::env::var("HEADSTART_CASES").map_or(60, |cases| cases.parse().unwrap()) / 10;
    let mut losers = [0, 0];
    for seed in 0..seeds {
        let case = Case::draw(seed);
        let ops: Vec<&Op> = case.ops.iter().collect();
        let dice = &mut Rng::with_seed(seed);
        for (hedges, request) in [(false, 0), (false, 1), (true, 0), (true, 1)] {
            for events in 0..turn(seed, request, &ops).schedule().events() {
                let fault = dice.choice(FAULTS).unwrap();
                let plan = Plan { seed, hedges, broken: (request, events, fault) };
                let checked = check(plan).await;
                losers[usize::from(hedges)] +=
                    checked.unwrap_or_else(|why| panic!("{plan:?}: {why}"));
            }
        }
    }
    assert!(losers.iter().all(|&losers| losers > 50), "too few races to prove much: {losers:?}");
}
