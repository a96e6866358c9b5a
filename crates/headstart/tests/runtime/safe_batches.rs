//! Saving requests: the failure rule for several writes in one reply, and a tool that ends the run.

use headstart::{
    AgentBuilder, Effects, Resource,
    event::Stop,
    message::CallStatus::*,
    policy::{Hooks, Verdict},
    store::MemoryStore,
    tool,
    tool::tool_fn,
};
use headstart_sim::{Sim, Turn};
use serde_json::json;

use crate::{conversing::*, support::*};

/// An agent whose `fail` is a write that fails. Calls with the ids `denied` and `asks…` are denied
/// and deferred.
fn agent(world: &World, sim: &Sim) -> AgentBuilder {
    let fail = tool_fn("fail", "Fails.", |_: Op, _| async { Err::<(), _>("No such text.".into()) });
    let guard = Hooks::new().guard(async |call| {
        Ok(match call.id() {
            "denied" => Verdict::deny("No."),
            id if id.starts_with("asks") => Verdict::Defer,
            _ => Verdict::Allow,
        })
    });
    world.agent(sim).tool(fail.effects(|op| Effects::writes(Resource::new(&op.key)))).hooks(guard)
}

#[tokio::test(start_paused = true)]
async fn a_write_that_does_not_succeed_stops_only_the_later_writes_that_conflict_with_it() {
    let firsts = [
        (Turn::new().op("fail", "a", 0).id("first"), Failed),
        (Turn::new().write("a", 0).id("denied"), Denied),
        (Turn::new().write("a", 150).id("first"), MayHaveTakenEffect),
    ];
    for (first, status) in firsts {
        let turn = first.write("a", 0).read("a", 0).write("b", 0).send("a", 0);
        let sim = Sim::new([turn, Turn::new().write("a", 0), "Done.".into()]);
        let outcome = ask(agent(&World::default(), &sim).tool_timeout(ms(100))).await;
        assert_eq!(statuses(&outcome), [status, NotRun, Finished, Finished, NotRun, Finished]);
        assert_has(&texts(&outcome)[1], &format!("({})", results(&outcome)[0].id));
    }
}

#[tokio::test(start_paused = true)]
async fn neither_a_failed_read_nor_a_later_failure_stops_anything() {
    let turn =
        Turn::new().read("a", 0).id("denied").send("a", 0).call("fail", json!({"key": true}));
    let outcome = ask(agent(&World::default(), &one_turn(turn.wait(ms(10))))).await;
    assert_eq!(statuses(&outcome), [Denied, Finished, Failed]);
}

#[tokio::test(start_paused = true)]
async fn a_background_write_that_fails_stops_the_write_that_waited_for_it() {
    let job = tool_fn("job", "Fails.", |_: Op, _| async { Err::<(), _>("No.".into()) });
    let job = job.fixed_effects(Effects::writes(Resource::new("a"))).background();
    let turn = Turn::new().op("job", "a", 0).write("a", 0).write("b", 0);
    let (world, sim) = (World::default(), Sim::new([turn, "Done.".into(), "Done.".into()]));
    ask(world.agent(&sim).tool(job)).await;
    assert_eq!(world.log(), ["write b"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_with_invalid_input_may_have_been_any_write_of_its_tool() {
    let sim = one_turn(Turn::new().call("write", json!({"key": true})).write("b", 0).read("b", 0));
    let outcome = ask(agent(&World::default(), &sim)).await;
    assert_eq!(statuses(&outcome), [Failed, NotRun, Finished]);
}

#[tokio::test(start_paused = true)]
async fn a_call_of_a_tool_that_does_not_exist_may_have_been_any_write() {
    let sim = one_turn(Turn::new().op("apply_patch", "a", 0).write("b", 0).read("b", 0));
    let outcome = ask(agent(&World::default(), &sim)).await;
    assert_eq!(statuses(&outcome), [Failed, NotRun, Finished]);
}

#[tokio::test(start_paused = true)]
async fn a_denial_in_another_process_stops_the_writes_that_waited_for_it() {
    let turn = Turn::new()
        .write("a", 0)
        .id("asks_a")
        .write("b", 0)
        .id("asks_b")
        .write("a", 0)
        .write("b", 0);
    let (world, sim, store) = (World::default(), one_turn(turn), MemoryStore::new());
    let open = async || {
        let agent = agent(&world, &sim).store(store.clone());
        agent.build().unwrap().open("s").await.unwrap()
    };
    open().await.send("Go.").await.unwrap();
    open().await.resolve("asks_a", Verdict::deny("No.")).await.unwrap();
    let outcome = open().await.resolve("asks_b", Verdict::Allow).await.unwrap();
    assert_eq!(statuses(&outcome), [Denied, Finished, NotRun, Finished]);
}

/// Hands the caller over to a person.
#[tool(pure, ends_run)]
async fn transfer(to: String) -> Result<String, &'static str> {
    if to.is_empty() { Err("Say to whom.") } else { Ok(format!("Transferred to {to}.")) }
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_succeeds_ends_the_run_with_its_result_and_a_valid_history() {
    let to = |to: &str| Turn::new().call("transfer", json!({"to": to}));
    let (world, sim) =
        (World::default(), Sim::new([to(""), to("Ada").write("a", 50), "Hello.".into()]));
    let session = world.agent(&sim).tool(transfer()).max_rounds(2).build().unwrap().session();
    for run in [session.send("Go."), session.resume()] {
        let outcome = run.await.unwrap();
        assert_eq!((&outcome.stop, &*outcome.text), (&Stop::Done, "Transferred to Ada."));
        assert_eq!(
            (statuses(&outcome), sim.request_count()),
            (vec![Failed, Finished, Finished], 2)
        );
    }
    assert_eq!(session.send("Back again.").await.unwrap().text, "Hello.");
    assert_valid(&sim);
}

#[tokio::test(start_paused = true)]
async fn a_stop_hook_can_send_a_run_that_a_tool_has_ended_back_to_work() {
    let hooks =
        Hooks::new().on_stop(async |answer, _| Ok((answer != "Done.").then(|| "Not yet.".into())));
    let sim = one_turn(Turn::new().call("transfer", json!({"to": "Ada"})));
    let outcome = ask(World::default().agent(&sim).tool(transfer()).hooks(hooks)).await;
    assert_eq!((&*outcome.text, times_heard(&outcome.messages, "Not yet.")), ("Done.", 1));
}
