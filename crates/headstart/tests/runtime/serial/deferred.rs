//! The same promise when calls wait for approvals, which come in any order and in other processes.

use fastrand::Rng;
use headstart::{
    Agent,
    event::Stop,
    message::CallStatus::{Denied, NotRun},
    policy::{Hooks, Verdict},
    store::MemoryStore,
};
use headstart_sim::Turn;
use serde_json::json;

use super::{
    case::Case,
    world::{Cells, Op, World},
};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn deferred_calls_decided_in_any_order_are_serial_in_effect() {
    for seed in 0..150 {
        let (case, mut dice) = (Case::draw(seed), Rng::with_seed(!seed));
        let ops = &case.ops;
        let (world, store, deferred) = (World::default(), MemoryStore::new(), dice.u16(..));
        let sim =
            one_turn(ops.iter().fold(Turn::new(), |turn, op| {
                turn.call("op", json!(op)).lasting(ms(dice.u64(..30)))
            }));
        let open = async || {
            let guard = Hooks::new().guard(move |call| async move {
                let is_deferred = (deferred >> call.input().decode::<Op>()?.number) & 1 == 1;
                Ok(if is_deferred { Verdict::Defer } else { Verdict::Allow })
            });
            let agent = Agent::builder(sim.clone()).tool(world.tool().effects(Op::effects));
            let agent = case.configure(agent).hooks(guard).store(store.clone()).build().unwrap();
            agent.open("s").await.unwrap()
        };

        let (mut denied, mut decided) = (Vec::new(), 0_u16);
        let mut outcome = open().await.send("Go.").await.unwrap();
        while let Some(call) = dice.choice(outcome.pending.clone()) {
            let number = call.input.decode::<Op>().unwrap().number;
            assert_eq!((decided >> number) & 1, 0, "seed {seed}: call {number} is asked twice");
            decided |= 1 << number;
            let verdict = if dice.u8(..4) == 0 { Verdict::deny("No.") } else { Verdict::Allow };
            denied.extend((verdict != Verdict::Allow).then_some(number));
            outcome = open().await.resolve(call.id, verdict).await.unwrap();
        }

        assert_eq!(outcome.stop, Stop::Done, "seed {seed}");
        let (mut values, mut failed, mut ran) = (Cells::default(), Vec::<&Op>::new(), 0);
        for (op, result) in ops.iter().zip(results(&outcome)) {
            let follows_failure = op.is_write() && failed.iter().any(|it| it.conflicts_with(op));
            let was_asked = (decided >> op.number) & 1 == 1;
            let is_deferred = (deferred >> op.number) & 1 == 1;
            assert_eq!(was_asked, is_deferred && !follows_failure, "seed {seed}");
            if follows_failure {
                assert_eq!(result.status, NotRun, "seed {seed}");
            } else if denied.contains(&op.number) {
                assert_eq!(result.status, Denied, "seed {seed}");
            } else {
                assert_eq!(result.text(), op.run_alone(&mut values), "seed {seed}");
                ran += 1;
            }
            failed.extend((op.is_write() && result.is_error()).then_some(op));
        }
        assert_eq!(values, *world.values.lock().unwrap(), "seed {seed}");
        assert_eq!(world.begun.lock().unwrap().len(), ran, "seed {seed}");
        assert_valid(&sim);
    }
}
