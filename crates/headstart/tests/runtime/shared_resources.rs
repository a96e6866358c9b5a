//! Order between sessions, on the resources that their calls name.

use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use headstart::{
    Agent, AgentBuilder, Effects, Resource,
    event::{Outcome, Stop, Wait},
    message::CallStatus::*,
    policy::{Hooks, Permissions, Verdict},
    schedule::SharedResources,
    tool::{DynTool, ToolContext, tool_fn},
};
use headstart_sim::{Sim, Turn};
use tokio::time::sleep;

use crate::support::*;

/// A model that gives each session the turn whose number is its prompt.
fn by_prompt<const N: usize>(turns: [Turn; N]) -> Sim {
    Sim::from_fn(move |asked| match asked.turns() {
        0 => turns[asked.last_user_text().parse::<usize>().unwrap()].clone(),
        _ => "Done.".into(),
    })
}

/// Runs the first `N` prompts at once, each in a session of its own.
async fn together<const N: usize>(agent: AgentBuilder) -> [Outcome; N] {
    let agent = agent.build().unwrap();
    let runs = (0..N).map(|prompt| agent.query(prompt.to_string()).into_future());
    let outcomes: Vec<_> = join_all(runs).await.into_iter().map(Result::unwrap).collect();
    outcomes.try_into().unwrap()
}

#[tokio::test(start_paused = true)]
async fn four_decrements_in_two_sessions_take_a_stock_of_ten_to_six() {
    let stock = Arc::new(Mutex::new(10));
    let shelf = stock.clone();
    let take = tool_fn("take", "Takes one.", move |_: Op, _| {
        let (shelf, seen) = (shelf.clone(), *shelf.lock().unwrap());
        async move {
            sleep(ms(10)).await;
            *shelf.lock().unwrap() = seen - 1;
            Ok(())
        }
    });
    let twice = Turn::new().op("take", "a", 0).op("take", "a", 0);
    let take = take.fixed_effects(Effects::writes(Resource::new("a").child("tea")));
    together::<2>(Agent::builder(by_prompt([twice.clone(), twice])).tool(take)).await;
    assert_eq!(*stock.lock().unwrap(), 6);
}

#[tokio::test(start_paused = true)]
async fn catch_alls_and_resources_of_one_conversation_hold_up_no_other_session() {
    let cart = Effects::writes(Resource::new("a").per_session());
    for effects in [Effects::everything(), Effects::read_only(), cart] {
        let slow =
            World::default().write().fixed_effects(effects).map_spec(|it| it.with_name("slow"));
        let late = || Turn::new().first_token(ms(1));
        let turns =
            [Turn::new().op("slow", "a", 99), late().op("slow", "a", 0), late().write("a", 0)];
        let [_, same, named] = together(World::default().agent(&by_prompt(turns)).tool(slow)).await;
        assert_eq!([starts(&same), starts(&named)], [[Some(1)]; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_listed_resource_is_locked_even_by_a_tool_that_declares_nothing() {
    let slow = World::default().write().fixed_effects(Effects::everything());
    let sim = by_prompt([Turn::new().op("slow", "a", 99), Turn::new().wait(ms(1)).read("a", 0)]);
    let agent = World::default().agent(&sim).tool(slow.map_spec(|it| it.with_name("slow")));
    let [_, other] =
        together(agent.shared_resources(SharedResources::new([Resource::new("a")]))).await;
    assert_eq!(starts(&other), [Some(99)]);
}

/// Puts a note on the customer's own page.
#[headstart::tool(effects = Effects::writes(Resource::new(cx.prompt()).child(key)))]
async fn note(key: String, cx: ToolContext) {
    cx.progress(key);
    sleep(ms(100)).await;
}

#[tokio::test(start_paused = true)]
async fn effects_can_come_from_the_context() {
    let turn = Turn::new().op("note", "a", 0);
    let outcomes =
        together::<2>(Agent::builder(by_prompt([turn.clone(), turn])).tool(note())).await;
    assert_eq!(outcomes.each_ref().map(starts), [[Some(0)]; 2]);
    let effects = outcomes[1].timeline.calls[0].effects.clone();
    assert_eq!(effects, Some(Effects::writes(Resource::new(1).child("a"))));
}

#[tokio::test(start_paused = true)]
async fn only_conflicts_wait_and_the_analysis_names_the_wait() {
    let late = || Turn::new().first_token(ms(1));
    let sim = by_prompt([
        Turn::new().read("a", 100).write("b", 100),
        late().read("a", 10).write("c", 0),
        late().wait(ms(1)).write("a", 0),
    ]);
    let [_, beside, behind] = together(World::default().agent(&sim)).await;
    assert_eq!((starts(&beside), starts(&behind)), (vec![Some(1); 2], vec![Some(100)]));
    assert_eq!(behind.timeline.calls[0].waited_for, [Wait::SharedResource]);
    assert_eq!(behind.timeline.analysis().breakdown.contention, ms(98));
    assert_has(behind.timeline.analysis().to_string(), "write waited 0.10 s for another session");
}

#[tokio::test(start_paused = true)]
async fn an_open_held_asking_or_deferred_call_holds_up_no_other_session() {
    let slow_calls = [
        Turn::new().write("a", 0).lasting(ms(9000)),
        Turn::new().send("a", 0).wait(ms(9000)),
        Turn::new().write("a", 0).id("asks"),
        Turn::new().write("a", 0).id("defers").wait(ms(9000)),
    ];
    for slow in slow_calls {
        let sim = by_prompt([slow, Turn::new().first_token(ms(50)).read("a", 0)]);
        let guard = Hooks::new().guard(async |call| {
            Ok(if call.id() == "defers" { Verdict::Defer } else { Verdict::Allow })
        });
        let asking = Permissions::default().ask("write".parse().unwrap()).approver(async |asked| {
            sleep(ms(if asked.call().id() == "asks" { 9000 } else { 0 })).await;
            Ok(Verdict::Allow)
        });
        let agent = World::default().agent(&sim).hooks(guard).permissions(asking);
        let [_, other] = together(agent).await;
        assert_eq!(starts(&other), [Some(50)]);
    }
}

#[tokio::test(start_paused = true)]
async fn guards_run_under_the_lock_even_after_an_approval() {
    for asks in [false, true] {
        let world = World::default();
        let counters = world.clone();
        let only_one = Hooks::new().guard(move |_| {
            let is_sold_out = counters.get("a") > 0;
            async move { Ok(if is_sold_out { Verdict::deny("Sold out.") } else { Verdict::Allow }) }
        });
        let mut permissions = Permissions::default();
        if asks {
            permissions =
                permissions.approver(async |_| Ok(Verdict::Allow)).ask("write".parse().unwrap());
        }
        let sim = by_prompt([Turn::new().write("a", 10), Turn::new().write("a", 10)]);
        let agent = world.agent(&sim).hooks(only_one).permissions(permissions);
        let [one, other] = together(agent).await;
        assert_eq!([statuses(&one), statuses(&other)], [[Finished], [Denied]]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_lock_lasts_until_the_tool_has_ended_and_the_wait_for_it_has_a_bound() {
    for (time, expected) in [(300, (Finished, Some(300))), (9000, (NotRun, None))] {
        let sim = by_prompt([Turn::new().write("a", time), Turn::new().wait(ms(1)).read("a", 0)]);
        let agent = World::default().agent(&sim).tool_timeout(ms(100));
        let [first, second] =
            together(agent.shared_resources(SharedResources::default().timeout(ms(500)))).await;
        assert_eq!(statuses(&first), [MayHaveTakenEffect]);
        assert_eq!((statuses(&second)[0], starts(&second)[0]), expected);
    }
}

/// Runs a sub-agent that makes the calls of `turn`, with effects that come from its own input.
fn delegate(world: &World, turn: fn(&str) -> Turn, effects: fn(&Op) -> Effects) -> DynTool<Op> {
    let world = world.clone();
    let tool = tool_fn("delegate", "Runs a sub-agent.", move |op: Op, cx| {
        let child = world.agent(&one_turn(turn(&op.key))).build().unwrap();
        let run = child.query("Go.").within(&cx);
        async move { Ok(texts(&run.await?).join(" ")) }
    });
    tool.effects(effects)
}

fn its_key_and_anything(op: &Op) -> Effects {
    Effects::writes(Resource::new(&op.key)).and(Effects::everything())
}

#[tokio::test(start_paused = true)]
async fn a_sub_agent_works_under_the_lock_of_its_call_and_ahead_of_those_who_wait_for_it() {
    let world = World::default();
    let child = |_: &str| Turn::new().wait(ms(20)).write("a", 10).write("b", 0);
    let both = world.write().fixed_effects(
        Effects::writes(Resource::new("a")).and(Effects::writes(Resource::new("b"))),
    );
    let sim =
        by_prompt([Turn::new().op("delegate", "a", 0), Turn::new().wait(ms(1)).op("both", "a", 0)]);
    let tools =
        [delegate(&world, child, its_key_and_anything), both.map_spec(|it| it.with_name("both"))];
    let [parent, other] = together(world.agent(&sim).tools(tools)).await;
    assert_eq!((&parent.stop, texts(&parent)), (&Stop::Done, vec!["1 1".to_owned()]));
    assert_eq!((starts(&other), texts(&other)), (vec![Some(30)], vec!["2".to_owned()]));
}

#[tokio::test(start_paused = true)]
async fn the_calls_of_a_sub_agent_are_ordered_with_the_other_sessions_of_its_parent() {
    let world = World::default();
    let tool = delegate(&world, |key| Turn::new().write(key, 50), |_| Effects::everything());
    let sim = by_prompt([Turn::new().op("delegate", "a", 0), Turn::new().wait(ms(1)).read("a", 0)]);
    let [_, other] = together(world.agent(&sim).tool(tool)).await;
    assert_eq!((starts(&other), texts(&other)), (vec![Some(50)], vec!["1".to_owned()]));
}

#[tokio::test(start_paused = true)]
async fn of_two_sub_agents_that_would_wait_for_each_other_one_is_refused_at_once() {
    let world = World::default();
    let the_other =
        |key: &str| Turn::new().wait(ms(10)).write(if key == "a" { "b" } else { "a" }, 5);
    let sim = by_prompt(["a", "b"].map(|key| Turn::new().op("delegate", key, 0)));
    let tool = delegate(&world, the_other, its_key_and_anything);
    let outcomes = together::<2>(world.agent(&sim).tool(tool)).await;
    let mut answers = outcomes.each_ref().map(|outcome| texts(outcome).remove(0));
    answers.sort();
    assert_eq!(answers[0], "1");
    assert_has(&answers[1], "Not run: another session holds");
    assert!(outcomes.iter().all(|outcome| outcome.timeline.ended <= ms(15)));
}

#[tokio::test(start_paused = true)]
async fn a_session_that_was_handed_over_is_ordered_with_both_agents_sessions() {
    let world = World::default();
    let expert = Sim::from_fn(|asked| match asked.calls().last() {
        None => Turn::new().wait(ms(1)).read("a", 0),
        Some((call, _)) if call.name == "pass" => Turn::new().write("a", 50),
        _ => "Done.".into(),
    });
    let expert = world.agent(&expert).name("expert").build().unwrap();
    let pass = tool_fn("pass", "Hands over.", async |_: Op, cx: ToolContext| cx.hand_off("expert"));
    let sim = by_prompt([Turn::new().op("pass", "", 0), Turn::new().wait(ms(1)).read("a", 0)]);
    let desk = world.agent(&sim).tool(pass.pure()).hand_off_to(&expert);
    let ([_, at_desk], direct) = tokio::join!(together(desk), expert.query("direct"));
    assert_eq!([starts(&at_desk), starts(&direct.unwrap())], [[Some(50)]; 2]);
}

#[tokio::test(start_paused = true)]
async fn background_work_keeps_its_lock_but_not_from_a_barrier_of_its_own_session() {
    let world = World::default();
    let job = world.write().background().map_spec(|it| it.with_name("job"));
    let check = world.read().barrier().map_spec(|it| it.with_name("check"));
    let sim = by_prompt([
        Turn::new().op("job", "a", 100).wait(ms(5)).op("check", "a", 0),
        Turn::new().wait(ms(1)).write("a", 0),
    ]);
    let [own, other] = together(world.agent(&sim).tools([job, check])).await;
    assert_eq!((starts(&own), starts(&other)), (vec![Some(0), Some(5)], vec![Some(100)]));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_for_a_sub_agents_permit_keeps_no_lock_from_it_and_is_guarded_again() {
    for is_guarded in [false, true] {
        let world = World::default();
        let child = |key: &str| Turn::new().wait(ms(20)).write(key, 10);
        let tool = delegate(&world, child, |_| Effects::everything());
        let counters = world.clone();
        let only_one = Hooks::new().guard(move |_| {
            let is_sold_out = is_guarded && counters.get("a") > 0;
            async move { Ok(if is_sold_out { Verdict::deny("Sold out.") } else { Verdict::Allow }) }
        });
        let sim =
            by_prompt([Turn::new().op("delegate", "a", 0), Turn::new().wait(ms(1)).write("a", 0)]);
        let limit = tower::limit::ConcurrencyLimitLayer::new(1);
        let [parent, other] =
            together(world.agent(&sim).tool(tool).hooks(only_one).layer(limit)).await;
        assert_eq!((texts(&parent), other.timeline.ended), (vec!["1".to_owned()], ms(30)));
        assert_eq!(texts(&other), [if is_guarded { "Not run: Sold out." } else { "2" }]);
    }
}
