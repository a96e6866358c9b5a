//! What becomes of a postponed call when the session changes around it.

use headstart::{
    Agent, ErrorKind,
    event::Stop,
    message::CallStatus::*,
    policy::{Hooks, Verdict},
    tool::tool_fn,
};
use tokio::time::sleep;

use super::postponed::*;
use crate::{conversing::*, support::*};

#[tokio::test(start_paused = true)]
async fn a_rewind_withdraws_it_with_its_message_and_never_brings_it_back() {
    let desk = Desk::new();
    let session = desk.paying().await;
    session.send("send b other").await.unwrap();
    assert_eq!(session.rewind(4).await.unwrap().writes, []);
    assert_eq!(pending_ids(&desk.open().await), ["pay"]);
    let withdrawn = session.resolve("other", Verdict::Allow).await.unwrap_err();
    assert_eq!(withdrawn.kind(), ErrorKind::NotFound);

    session.resolve("pay", Verdict::Allow).await.unwrap();
    let [(call, result)] = &session.rewind(4).await.unwrap().writes[..] else { panic!() };
    assert_eq!((&*call.id, key_of(&call.input), result.status), ("pay", "a".into(), Finished));
    let outcome = session.send("Well?").await.unwrap();
    assert_eq!(outcome.pending, []);
    assert_eq!(times_heard(&outcome.messages, r#""status":"finished","tool":"send""#), 1);
}

#[tokio::test(start_paused = true)]
async fn a_denial_that_is_rewound_is_told_again() {
    let session = Desk::new().paying().await;
    session.resolve("pay", Verdict::deny("No.")).await.unwrap();
    assert_eq!(session.rewind(4).await.unwrap().writes, []);
    let messages = session.send("Well?").await.unwrap().messages;
    assert_eq!((times_heard(&messages, "denied"), times_heard(&messages, "had run")), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_fork_cannot_run_it_and_is_told_so() {
    let session = Desk::new().paying().await;
    for fork in [session.fork().await.unwrap(), session.fork_at("edit", 0).await.unwrap()] {
        let error = fork.resolve("pay", Verdict::Allow).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound);
        let messages = fork.send("Well?").await.unwrap().messages;
        assert_eq!(times_heard(&messages, "pending in the original"), 1);
    }
    assert_eq!(pending_ids(&session), ["pay"]);
}

#[tokio::test(start_paused = true)]
async fn a_fork_is_told_of_one_that_is_running_or_was_lost_in_a_crash() {
    let desk = Desk::new();
    let session = desk.paying().await;
    let _run = session.resolve("pay", Verdict::Allow).start();
    sleep(ms(5)).await;
    let crashed = Desk { store: snapshot(&desk.store, "s").await, ..Desk::new() }.open().await;
    for (fork, told) in [
        (session.fork_at("edit", 0).await, "pending in the original"),
        (crashed.fork_at("edit", 0).await, "may_have_taken_effect"),
    ] {
        assert_eq!(times_heard(&fork.unwrap().send("Well?").await.unwrap().messages, told), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn it_outlasts_a_summary() {
    let desk = Desk::new();
    desk.paying().await;
    summarise(&desk.store, 4).await;
    let session = desk.open().await;
    session.send("send a again").await.unwrap();
    session.rewind(1).await.unwrap();
    assert_eq!(pending_ids(&session), ["pay"]);
    session.resolve("pay", Verdict::Allow).await.unwrap();
    assert_has(decision_in(&session), r#"\"key\":\"a\""#);
}

#[tokio::test(start_paused = true)]
async fn after_a_hand_off_it_runs_under_the_agent_that_asked() {
    let desk = Desk::new();
    let open = async || {
        let billing = Agent::builder(desk.sim.clone()).name("billing").system("billing");
        let billing = billing.tools([desk.world.send(), transfer()]).build().unwrap();
        let front = Agent::builder(desk.sim.clone()).name("front").system("front");
        let front = front.tools([desk.world.write(), transfer()]).hand_off_to(&billing);
        open(front.hooks(postpone_sends()).store(desk.store.clone())).await
    };
    let session = open().await;
    assert_eq!(session.current_agent(), "front");
    session.send("transfer billing there").await.unwrap();
    assert_eq!(open().await.current_agent(), "billing");
    for prompt in ["send a pay", "transfer front back", "write a later"] {
        session.send(prompt).await.unwrap();
    }

    open().await.resolve("pay", Verdict::Allow).await.unwrap();
    assert_eq!(desk.world.log(), ["send a"]);
    assert_eq!(desk.sim.requests().last().unwrap().system(), "front");
}

#[derive(Debug)]
struct Tenant(&'static str);

#[tokio::test(start_paused = true)]
async fn it_keeps_the_context_of_its_own_run_beside_a_suspended_one() {
    let desk = Desk::new();
    let open = async || {
        let whose = |name: &'static str| {
            tool_fn(name, "Names the tenant.", async |_: Op, cx| Ok(cx.get::<Tenant>().unwrap().0))
        };
        let suspend = Hooks::new().guard(async |call| {
            Ok(if call.name() == "write" { Verdict::Defer } else { Verdict::Allow })
        });
        let agent = Agent::builder(desk.sim.clone()).tools([whose("send"), whose("write")]);
        open(agent.hooks(postpone_sends()).hooks(suspend).store(desk.store.clone())).await
    };
    let session = open().await;
    session.send("send a pay").context(Tenant("ada")).await.unwrap();
    session.send("Hello.").await.unwrap();
    let lacking = open().await.resolve("pay", Verdict::Allow).await.unwrap_err();
    assert_eq!(lacking.kind(), ErrorKind::Config);

    session.send("write b edit").context(Tenant("bob")).await.unwrap();
    let outcome = session.resolve("pay", Verdict::Allow).await.unwrap();
    assert_eq!((outcome.stop, pending_ids(&session)), (Stop::Suspended, vec!["edit".into()]));
    let outcome = session.resolve("edit", Verdict::Allow).await.unwrap();
    assert_eq!(texts(&outcome)[1], "bob");
    assert_has(decision_in(&session), r#""output":"ada""#);
    assert_valid(&desk.sim);
}

#[tokio::test(start_paused = true)]
async fn another_process_does_not_take_the_session_over_while_it_runs() {
    let desk = Desk::new();
    let session = desk.paying().await;
    let run = session.resolve("pay", Verdict::Allow).start();
    sleep(ms(5)).await;
    let error = desk.open().await.send("write a rushed").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Conflict);
    run.await.unwrap();
    assert_eq!(desk.world.log(), ["send a"]);
}
