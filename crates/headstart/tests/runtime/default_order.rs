//! What the default settings mean for writes: none runs for a reply that does not end cleanly, or
//! after a failure that it depends on.

use headstart::{
    Agent, Dispatch, Effects, Resource,
    message::CallStatus::*,
    tool::{DynTool, tool_fn},
};
use headstart_sim::{Fault, Sim, Turn};

use crate::support::*;

/// Sends an e-mail, and declares nothing.
fn email(world: &World) -> DynTool<Op> {
    let world = world.clone();
    tool_fn("email", "Sends it.", move |op: Op, _| {
        world.note(format!("email {}", op.key));
        async { Ok(()) }
    })
}

#[tokio::test(start_paused = true)]
async fn reads_start_at_once_and_no_write_runs_for_a_reply_that_breaks() {
    use Fault::*;
    for fault in [Refusal, Disconnect, Eof, Error, MaxTokens] {
        let world = World::default();
        let turn = Turn::new().read("a", 0).write("b", 0).op("email", "c", 0);
        let sim = one_turn(turn.wait(ms(1000)).fail(fault));
        let agent = Agent::builder(sim).tools([world.read(), world.write(), email(&world)]);
        _ = agent.build().unwrap().query("Go.").await;
        assert_eq!(world.log(), ["read a"], "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn even_under_eager_a_tool_that_declares_nothing_waits() {
    let world = World::default();
    let turn = Turn::new().write("b", 0).op("email", "c", 0).wait(ms(1000)).fail(Fault::Refusal);
    let agent = Agent::builder(Sim::new([turn])).tools([world.write(), email(&world)]);
    _ = agent.dispatch(Dispatch::Eager).build().unwrap().query("Go.").await;
    assert_eq!(world.log(), ["write b"]);
}

#[tokio::test(start_paused = true)]
async fn an_order_is_not_shipped_after_its_payment_has_failed() {
    let world = World::default();
    let charge = tool_fn("charge", "Charges.", async |_: Op, _| Err::<(), _>("Declined.".into()));
    let charge = charge.effects(|op| Effects::writes(Resource::new(&op.key)));
    let sim = one_turn(Turn::new().op("charge", "7", 0).send("7", 0).send("8", 0));
    let outcome = ask(Agent::builder(sim).tools([charge, world.send()])).await;
    assert_eq!(statuses(&outcome), [Failed, NotRun, Finished]);
    assert_eq!(world.log(), ["send 8"]);
}
