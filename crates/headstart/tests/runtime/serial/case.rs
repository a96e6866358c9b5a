//! What a seed draws: calls, a mode, features, and how the first few replies break.

use fastrand::Rng;
use headstart::{AgentBuilder, Dispatch, model::StopReason};
use headstart_sim::{Fault, Gate, Turn};
use serde_json::json;

use super::{
    features,
    world::{Op, PATHS},
};
use crate::support::ms;

#[derive(Clone, Debug)]
pub(super) struct Case {
    pub(super) mode: Dispatch,
    features: Vec<&'static str>,
    pub(super) ops: Vec<Op>,
    /// The last one repeats, and does not break.
    replies: Vec<Reply>,
}

#[derive(Clone, Debug)]
struct Reply {
    /// Draws its pace, and the blocks between its calls.
    seed: u64,
    max_calls: usize,
    ending: Ending,
}

/// An `f64` is the share of the reply's events that come first.
#[derive(Clone, Debug)]
enum Ending {
    Stop(StopReason),
    Fault(f64, Fault),
    Interrupt(f64),
}

fn pick<T>(dice: &mut Rng, choices: impl Into<Vec<T>>) -> T {
    dice.choice(choices.into()).unwrap()
}

impl Case {
    pub(super) fn draw(seed: u64) -> Self {
        use Dispatch::*;
        let dice = &mut Rng::with_seed(seed);
        let mode =
            pick(dice, [Eager, Eager, Eager, EagerReads, EagerReads, AfterMessage, Sequential]);
        let ops = (0..dice.usize(1..=9)).map(|number| draw_op(dice, number)).collect();
        let mut endings: Vec<_> = (0..dice.usize(..=3)).map(|_| draw_ending(dice)).collect();
        // A run gives up on the second reply in a row that only pings.
        let mut pinging = 0;
        endings.retain(|ending| {
            let pings = matches!(ending, Ending::Fault(_, Fault::Pings(_)));
            pinging += u8::from(pings);
            !pings || pinging == 1
        });
        endings.push(Ending::Stop(StopReason::Done));
        let reply = |ending| Reply { seed: dice.u64(..), max_calls: dice.usize(2..=9), ending };
        let replies = endings.into_iter().map(reply).collect();
        Self { mode, features: features::draw(dice), ops, replies }
    }

    /// Gives an agent the case's mode and features.
    pub(super) fn configure(&self, agent: AgentBuilder) -> AgentBuilder {
        features::add(agent.dispatch(self.mode), &self.features)
    }

    /// The reply to a request, which asks for the first of the `wanted` calls. If the run is to be
    /// interrupted, the reply stops at `interrupt`.
    pub(super) fn turn(&self, request: usize, wanted: &[&Op], interrupt: &Gate) -> Turn {
        let reply = &self.replies[request.min(self.replies.len() - 1)];
        let dice = &mut Rng::with_seed(reply.seed);
        let mut turn = Turn::new().first_token(ms(dice.u64(..20))).delta_size(dice.usize(20..200));
        for op in wanted.iter().take(reply.max_calls) {
            turn = match dice.u8(..6) {
                0 => turn.text("Next.").lasting(ms(dice.u64(..20))),
                1 => turn.thinking("Hm.").lasting(ms(dice.u64(..20))),
                _ => turn,
            };
            turn = turn.call("op", json!(Op { request, ..Op::clone(op) }));
            turn = turn.lasting(ms(dice.u64(..30)));
        }
        turn = turn.text("That is all.").lasting(ms(dice.u64(..40)));
        if dice.u8(..4) == 0 {
            turn = turn.late_stops();
        }
        let events = turn.schedule().events() as f64;
        match reply.ending.clone() {
            Ending::Stop(stop) => turn.stop(stop),
            Ending::Fault(share, fault) => turn.fail_after((share * events) as usize, fault),
            Ending::Interrupt(share) => turn.gate_after((share * events) as usize, interrupt),
        }
    }
}

fn draw_op(dice: &mut Rng, number: usize) -> Op {
    let mut paths = |counts: [usize; 4]| {
        (0..pick(dice, counts)).map(|_| pick(dice, PATHS).to_owned()).collect()
    };
    Op {
        number,
        request: 0,
        reads: paths([0, 1, 1, 2]),
        writes: paths([0, 0, 1, 2]),
        irreversible: dice.u8(..8) == 0,
        fails: dice.u8(..8) == 0,
        ms: pick(dice, [0, 1, 5, 20, 45, 120]),
    }
}

fn draw_ending(dice: &mut Rng) -> Ending {
    use {Fault::*, StopReason as Stop};
    let faults = [Disconnect, Eof, Error, Stall, Pings(ms(40)), MaxTokens, Refusal, Fallback];
    let stops = [Stop::Done, Stop::Paused, Stop::Withdrawn, Stop::Other("odd".into())];
    match dice.u8(..10) {
        0 => Ending::Interrupt(dice.f64()),
        1 | 2 => Ending::Stop(pick(dice, stops)),
        _ => Ending::Fault(dice.f64(), pick(dice, faults)),
    }
}
