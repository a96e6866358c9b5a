//! Getting a tool ready while the model is still writing its input.

use std::{future::pending, sync::Arc};

use headstart::{
    Agent,
    message::CallStatus::*,
    policy::{Hooks, Mode, Permissions, Verdict},
    tool::{DynTool, tool_fn},
};
use headstart_sim::{Fault, Turn};
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep},
};

use crate::support::*;

/// Logs when it is dropped.
struct Witness(World, Instant);

impl Witness {
    fn note(&self, what: &str) {
        self.0.note(format!("{what} at {}", self.1.elapsed().as_millis()));
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.note("dropped");
    }
}

/// The world's `write`, with a preparation that logs all that it is told and never ends.
fn prepared(world: &World) -> DynTool<Op> {
    let (log, epoch) = (world.clone(), Instant::now());
    world.write().prepare(move |mut fields, _| {
        let witness = Witness(log.clone(), epoch);
        async move {
            witness.note("named");
            while let Some((name, value)) = fields.next().await {
                witness.note(&format!("{name}={value}"));
            }
            witness.note("whole");
            pending().await
        }
    })
}

/// One byte of `input` a millisecond, from 100 ms on.
fn slowly(input: &str) -> Turn {
    let turn = Turn::new().first_token(ms(100)).raw_call("write", input);
    turn.lasting(ms(input.len() as u64)).delta_size(1)
}

#[tokio::test(start_paused = true)]
async fn it_is_told_at_the_name_gets_each_field_as_it_closes_and_ends_with_its_call() {
    let world = World::default();
    let sim = one_turn(slowly(r#"{"key":"a,}","x":[1,{"y":2}], "ms":50}"#).wait(ms(500)));
    let agent = Agent::builder(sim).tool(prepared(&world)).dispatch(headstart::Dispatch::Eager);
    let outcome = ask(agent).await;
    let mut log = world.log();
    log.retain(|line| line != "write a,}");
    let expected = [
        "named at 100",
        r#"key="a,}" at 113"#,
        r#"x=[1,{"y":2}] at 129"#,
        "ms=50 at 138",
        "whole at 138",
        "dropped at 188",
    ];
    assert_eq!((log, starts(&outcome)), (expected.map(String::from).into(), vec![Some(138)]));
}

#[tokio::test(start_paused = true)]
async fn it_is_dropped_when_its_call_is_cut() {
    for fault in [Fault::Disconnect, Fault::MaxTokens, Fault::Refusal] {
        let world = World::default();
        let sim = one_turn(slowly(r#"{"key":"a"}"#).fail_after(2 + 5, fault));
        _ = Agent::builder(sim).tool(prepared(&world)).build().unwrap().query("Go.").await;
        sleep(ms(1)).await;
        assert_eq!(world.log(), ["named at 100", "dropped at 105"], "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_skipped_if_anything_could_deny_the_call() {
    let (none, rule) = (Permissions::default, |text: &str| text.parse().unwrap());
    let guard = Hooks::new().guard(|_| async { Ok(Verdict::Allow) });
    let cases = [
        (true, none(), guard, false),
        (true, none(), Hooks::new().rewrite(|_| async { Ok(None) }), false),
        (true, none().deny(rule("write")), Hooks::new(), false),
        (true, none().ask(rule("write")), Hooks::new(), false),
        (true, none().deny(rule("send")), Hooks::new(), true),
        (false, none(), Hooks::new(), false),
        (false, none().allow(rule("write")), Hooks::new(), true),
        (false, Permissions::new(Mode::Bypass), Hooks::new(), true),
    ];
    for (at, (is_trusted, permissions, hooks, prepares)) in cases.into_iter().enumerate() {
        let world = World::default();
        let tool = if is_trusted { prepared(&world) } else { prepared(&world).untrusted() };
        let agent =
            Agent::builder(one_turn(slowly(r#"{"key":"a"}"#))).tool(tool).tool(world.send());
        ask(agent.permissions(permissions).hooks(hooks)).await;
        assert_eq!(world.log().contains(&"named at 100".into()), prepares, "case {at}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_hides_a_cold_start_behind_the_writing_of_the_input() {
    for (prepares, ends) in [(false, 400 + 300 + 20), (true, 400 + 20)] {
        let connection = Arc::new(OnceCell::new());
        let connect = move || {
            let connection = connection.clone();
            async move { *connection.get_or_init(|| sleep(ms(300))).await }
        };
        let early = connect.clone();
        let query = tool_fn("query", "Needs a connection.", move |op: Op, _| {
            let connecting = connect();
            async move {
                connecting.await;
                sleep(ms(op.ms)).await;
                Ok(())
            }
        });
        let query = if prepares { query.prepare(move |_, _| early()) } else { query };
        let sim = one_turn(Turn::new().op("query", "a", 20).lasting(ms(400)));
        assert_eq!(ask(Agent::builder(sim).tool(query)).await.timeline.ended, ms(ends));
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_panics_does_the_call_no_harm() {
    let tool = World::default().write().prepare(|_, _| async { panic!("cold") });
    let outcome = ask(Agent::builder(one_turn(slowly(r#"{"key":"a"}"#))).tool(tool)).await;
    assert_eq!(statuses(&outcome), [Finished]);
}
