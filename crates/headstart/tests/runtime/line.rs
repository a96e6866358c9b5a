//! When calls start.

use std::time::Duration;

use headstart::{
    Dispatch, Effects, Resource,
    event::{Outcome, Wait},
    message::CallStatus::*,
    tool::{DynTool, tool_fn},
};
use headstart_sim::{Gate, Sim, Turn};
use tokio::time::sleep;

use crate::support::*;

fn waits(outcome: &Outcome) -> Vec<&[Wait]> {
    outcome.timeline.calls.iter().map(|call| &call.waited_for[..]).collect()
}

fn renamed(tool: DynTool<Op>, name: &str) -> DynTool<Op> {
    tool.map_spec(|spec| spec.with_name(name))
}

#[tokio::test(start_paused = true)]
async fn a_call_starts_when_its_object_closes_though_its_stop_comes_last() {
    let gate = Gate::new();
    let opener = gate.clone();
    let open = tool_fn("open", "Opens the gate.", move |_: Op, _| {
        opener.open();
        async { Ok(()) }
    });
    let sim = one_turn(Turn::new().op("open", "a", 0).gate(&gate).read("a", 0).late_stops());
    let outcome = ask(World::default().agent(&sim).tool(open.pure()).max_retries(0)).await;
    assert_eq!(statuses(&outcome), [Finished, Finished]);
}

#[tokio::test(start_paused = true)]
async fn each_mode_starts_calls_when_it_says_and_all_give_the_same_results() {
    let expected = [
        ("eager", [10, 20, 120, 100, 50]),
        ("eager-reads", [10, 100, 200, 100, 50]),
        ("after-message", [100, 100, 200, 100, 100]),
        ("sequential", [100, 200, 300, 400, 500]),
    ];
    for (name, at) in expected {
        let calls = [("read", "a"), ("write", "b"), ("read", "b"), ("send", "c"), ("read", "a")];
        let call = |turn: Turn, (tool, key)| turn.op(tool, key, 100).lasting(ms(10));
        let sim = one_turn(calls.into_iter().fold(Turn::new(), call).wait(ms(50)));
        let mode: Dispatch = name.parse().unwrap();
        let outcome = ask(World::default().agent(&sim).dispatch(mode)).await;
        assert_eq!((mode.to_string(), starts(&outcome)), (name.into(), at.map(Some).into()));
        assert_eq!(texts(&outcome), ["0", "1", "1", "1", "0"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_held_call_keeps_its_place_and_the_timeline_says_who_waited_for_what() {
    let sim =
        one_turn(Turn::new().send("a", 10).id("held").read("a", 0).read("b", 0).wait(ms(100)));
    let outcome = ask(World::default().agent(&sim)).await;
    assert_eq!(starts(&outcome), [100, 110, 0].map(Some));
    assert_eq!(waits(&outcome), [&[Wait::MessageEnd][..], &[Wait::Call("held".into())], &[]]);
}

#[tokio::test(start_paused = true)]
async fn declarations_decide_what_overlaps() {
    let world = World::default();
    let undeclared = tool_fn("undeclared", "A tool.", |op: Op, _| async move {
        sleep(ms(op.ms)).await;
        Ok(())
    });
    let tools = [
        undeclared,
        renamed(world.read(), "pure").pure(),
        renamed(world.read(), "read_only").read_only(),
        renamed(world.write(), "below").fixed_effects(Effects::writes(Resource::new("a").child(1))),
    ];
    let cases = [
        ("undeclared", "undeclared", 10),
        ("undeclared", "read", 10),
        ("undeclared", "pure", 0),
        ("read_only", "read_only", 0),
        ("read_only", "write", 10),
        ("write", "read_only", 10),
        ("read", "below", 10),
        ("below", "read", 10),
        ("read", "read", 0),
    ];
    for (first, second, at) in cases {
        let sim = one_turn(Turn::new().op(first, "a", 10).op(second, "a", 10));
        let outcome = ask(world.agent(&sim).tools(tools.clone())).await;
        assert_eq!(starts(&outcome), [Some(0), Some(at)], "{first}, {second}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_place_covers_everything_until_it_is_classified_and_for_good_if_that_fails() {
    for (key, expected) in [("fine", [30, 30]), ("fails", [30, 130]), ("panics", [30, 130])] {
        let world = World::default();
        let slow = renamed(world.write(), "slow").classify(|op: Op, _| async move {
            sleep(ms(30)).await;
            assert_ne!(op.key, "panics");
            if op.key == "fails" { Err("lost".into()) } else { Ok(Effects::pure()) }
        });
        let sim = one_turn(Turn::new().op("slow", key, 100).read("b", 0));
        assert_eq!(starts(&ask(world.agent(&sim).tool(slow)).await), expected.map(Some));
    }
}

#[tokio::test(start_paused = true)]
async fn a_classifier_can_resolve_a_name_after_the_calls_that_could_change_it() {
    let world = World::default();
    let links = world.clone();
    let through = renamed(world.write(), "through").classify(move |_: Op, cx| {
        let links = links.clone();
        async move {
            cx.settled(Resource::new("link")).await?;
            Ok(Effects::writes(Resource::new(format!("target{}", links.get("link")))))
        }
    });
    let turn = Turn::new().write("link", 10).op("through", "x", 50);
    let sim = one_turn(turn.read("target0", 0).read("target1", 0));
    assert_eq!(starts(&ask(world.agent(&sim).tool(through)).await), [0, 10, 10, 60].map(Some));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_outlives_its_timeout_is_not_overlapped() {
    let sim = one_turn(Turn::new().write("a", 150).read("a", 0).read("b", 0));
    let outcome = ask(World::default().agent(&sim).tool_timeout(ms(100))).await;
    assert_eq!(statuses(&outcome), [MayHaveTakenEffect, Finished, Finished]);
    assert_eq!((starts(&outcome), &*texts(&outcome)[1]), ([0, 150, 0].map(Some).into(), "1"));
    assert_has(&texts(&outcome)[0], "timed out after 100ms");
}

#[tokio::test(start_paused = true)]
async fn after_the_grace_period_its_waiters_are_not_run_in_this_reply_or_the_next() {
    let first = Turn::new().write("a", 9000).id("stuck").write("a", 0).read("a", 0);
    let sim = Sim::new([first, Turn::new().read("a", 0).read("b", 0), "Done.".into()]);
    let outcome =
        ask(World::default().agent(&sim).tool_timeout(ms(100)).grace_period(ms(50))).await;
    assert_eq!(statuses(&outcome), [MayHaveTakenEffect, NotRun, NotRun, NotRun, Finished]);
    assert_has(&texts(&outcome)[1], "conflicts with stuck");
    assert!(outcome.timeline.ended <= ms(250), "{:?}", outcome.timeline.ended);
}

#[tokio::test(start_paused = true)]
async fn even_in_sequence_a_stuck_write_holds_up_only_its_conflicts() {
    let sim = one_turn(Turn::new().write("a", 900_000).write("b", 0).write("a", 0));
    let agent = World::default().agent(&sim).dispatch(Dispatch::Sequential).tool_timeout(ms(100));
    assert_eq!(statuses(&ask(agent).await), [MayHaveTakenEffect, Finished, NotRun]);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_signals_a_write_and_drops_a_read() {
    let polite = tool_fn("polite", "Stops when told.", |_: Op, cx| async move {
        cx.cancelled().await;
        Err::<(), _>("stopped".into())
    });
    let turn = Turn::new().op("polite", "a", 0).read("b", 9000).write("b", 0);
    let agent = World::default()
        .agent(&one_turn(turn))
        .tool(polite.fixed_effects(Effects::writes(Resource::new("a"))))
        .tool_timeout(ms(100));
    let outcome = ask(agent).await;
    assert_eq!(statuses(&outcome), [MayHaveTakenEffect, Failed, Finished]);
    assert_eq!(starts(&outcome), [0, 0, 100].map(Some));
}

#[tokio::test(start_paused = true)]
async fn a_call_takes_a_slot_only_when_its_turn_has_come() {
    let turn = Turn::new().send("a", 10).read("a", 10).read("b", 10).read("c", 10).wait(ms(100));
    let outcome = ask(World::default().agent(&one_turn(turn)).max_concurrent_calls(1)).await;
    assert_eq!(starts(&outcome), [100, 110, 0, 10].map(Some));
    assert_eq!(waits(&outcome)[3], [Wait::Slot]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn on_several_threads_conflicting_calls_keep_their_order() {
    let world = World::default();
    let keys = || (0..300).map(|n| ["a", "b", "c"][n % 3]);
    let turn = keys().fold(Turn::new(), |turn, key| turn.write(key, 0).read(key, 0));
    let outcome = ask(world.agent(&one_turn(turn)).tool_timeout(Duration::MAX)).await;
    let expected: Vec<_> = (0..600).map(|n| (n / 6 + 1).to_string()).collect();
    assert_eq!(texts(&outcome), expected);
}
