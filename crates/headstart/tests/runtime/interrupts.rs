//! An interrupt takes effect at once, and leaves a valid and true history.

use std::{
    future::pending,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
};

use headstart::{
    Agent, AgentBuilder,
    event::Stop,
    message::{CallStatus, CallStatus::*, Message},
    model::StopReason,
    policy::{Hooks, Permissions},
    session::Session,
};
use headstart_sim::{Fault, Sim, Turn};
use tokio::time::{Instant, sleep};

use crate::{conversing::*, support::*};

/// Interrupts a run 50 ms in, and checks that it ends there and then.
async fn interrupt(agent: AgentBuilder) -> Session {
    let (session, start) = (agent.build().unwrap().session(), Instant::now());
    let run = session.send("Go.").start();
    sleep(ms(50)).await;
    assert_eq!(session.interrupt(), Some(run.id()));
    assert_eq!(run.await.unwrap().stop, Stop::Interrupted);
    assert_eq!(start.elapsed(), ms(50));
    session
}

#[tokio::test(start_paused = true)]
async fn in_every_state_of_a_reply() {
    let turn = Turn::new;
    let states: [(&str, Turn, &[CallStatus]); 9] = [
        ("connecting", turn().first_token(ms(1000)).text("Hi."), &[]),
        ("thinking", turn().thinking("Hm. ".repeat(50)).lasting(ms(1000)), &[]),
        ("writing text", turn().text("word ".repeat(50)).lasting(ms(100)), &[]),
        ("writing a call", turn().write("a", 0).lasting(ms(1000)), &[]),
        ("backing off", Turn::status(429).retry_after(ms(9000)), &[]),
        ("running a read", turn().read("a", 1000), &[Failed]),
        ("in line", turn().write("a", 1000).write("a", 0), &[MayHaveTakenEffect, NotRun]),
        ("held", turn().write("b", 0).send("a", 0).fail(Fault::Stall), &[Finished, NotRun]),
        (
            "in a server call",
            turn().server_call("s1", "web_search", serde_json::json!({})).fail(Fault::Stall),
            &[],
        ),
    ];
    for (state, turn, expected) in states {
        let (sim, world) = (one_turn(turn), World::default());
        let session = interrupt(world.agent(&sim)).await;
        assert_eq!(statuses_in(&session), expected, "{state}");
        let started = expected.iter().filter(|status| **status != NotRun).count();
        assert_eq!(session.send("Never mind.").await.unwrap().text, "Done.", "{state}");
        quiet().await;
        assert_eq!(world.log().len(), started, "{state}");
        assert_valid(&sim);
    }
}

#[tokio::test(start_paused = true)]
async fn in_every_hook_and_in_an_approval() {
    let hooks: [(Hooks, &[CallStatus]); 6] = [
        (Hooks::new().on_prompt(|_, _| pending()), &[]),
        (Hooks::new().before_request(|_, _| pending()), &[]),
        (Hooks::new().rewrite(|_| pending()), &[NotRun]),
        (Hooks::new().guard(|_| pending()), &[NotRun]),
        (Hooks::new().after_call(|_, _| pending()), &[Finished]),
        (Hooks::new().on_stop(|_, _| pending()), &[Finished]),
    ];
    let agent = || World::default().agent(&one_turn(Turn::new().write("a", 0)));
    for (hooks, expected) in hooks {
        assert_eq!(statuses_in(&interrupt(agent().hooks(hooks)).await), expected);
    }
    let asking = Permissions::default().ask("write".parse().unwrap()).approver(|_| pending());
    assert_eq!(statuses_in(&interrupt(agent().permissions(asking)).await), [NotRun]);
}

#[tokio::test(start_paused = true)]
async fn the_text_that_the_user_saw_is_kept_and_the_model_is_told() {
    let sim = one_turn(Turn::new().text("word ".repeat(50)).lasting(ms(100)));
    let session = interrupt(Agent::builder(sim.clone())).await;
    session.resume().await.unwrap();
    let asked = &sim.requests()[1];
    assert!((5..250).contains(&asked.messages()[1].text().len()));
    assert_has(asked.last_user_text(), "interrupted");
}

#[tokio::test(start_paused = true)]
async fn while_a_server_call_is_pending() {
    let search = Turn::new().thinking("Hm.").server_call("s1", "web_search", serde_json::json!({}));
    let found = Turn::new().server_result("s1", "web_search", serde_json::json!([]));
    for first in [search.clone().stop(StopReason::Paused), search.read("a", 0)] {
        // The turn goes on after the interrupt, or ends with its server call left open.
        for rest in [found.clone().text("Found."), "No luck.".into(), Turn::new()] {
            let stalled = Turn::new().fail(Fault::Stall);
            let sim = Sim::new([first.clone(), stalled, rest, "Fine.".into()]);
            let session = interrupt(World::default().agent(&sim)).await;
            assert_eq!(session.send("Never mind.").await.unwrap().text, "Fine.");
            assert_eq!(sim.requests()[2].messages(), sim.requests()[1].messages());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_next_reply_waits_for_a_tool_that_ignored_the_interrupt() {
    let sim = Sim::new([Turn::new().write("a", 1000), Turn::new().read("a", 0), "Done.".into()]);
    let session = interrupt(World::default().agent(&sim)).await;
    let outcome = session.send("Check.").await.unwrap();
    assert_eq!(starts(&outcome), [Some(950)]);
    assert_eq!(texts(&outcome)[1], "1");
}

#[tokio::test(start_paused = true)]
async fn a_late_interrupt_misses_the_next_run() {
    let session = Agent::builder(echo()).build().unwrap().session();
    assert_eq!(session.interrupt(), None);
    let first = session.send("One.").await.unwrap();
    let second = session.send("Two.").start();
    sleep(ms(5)).await;
    assert!(!session.interrupt_run(first.run));
    assert_eq!(second.await.unwrap().stop, Stop::Done);
}

#[tokio::test(start_paused = true)]
async fn a_waiting_run_ends_at_once_and_the_others_go_on() {
    let session = Agent::builder(echo()).build().unwrap().session();
    let [first, second, third] = ["One.", "Two.", "Three."].map(|text| session.send(text).start());
    sleep(ms(5)).await;
    let start = Instant::now();
    assert!(session.interrupt_run(second.id()));
    assert_eq!(second.await.unwrap().stop, Stop::Interrupted);
    assert_eq!(start.elapsed(), ms(0));

    assert_eq!(session.interrupt(), Some(first.id()));
    assert_eq!(third.await.unwrap().stop, Stop::Done);
    assert_eq!(times_heard(&session.messages(), "Two."), 0);
}

#[tokio::test(start_paused = true)]
async fn an_interrupt_or_an_urgent_notice_at_every_event() {
    for (seed, urgent) in (0..2).flat_map(|seed| [(seed, false), (seed, true)]) {
        let mut at = 0;
        while disturb(seed, urgent, at).await {
            at += 1;
        }
        assert!(at > 30, "the run has only {at} events");
    }
}

/// Disturbs the chores at one event, and then lets them end. False if there is no such event.
async fn disturb(seed: u64, urgent: bool, at: usize) -> bool {
    let (sim, world) = (diligent(seed), World::default());
    let (target, seen) = (Arc::new(OnceLock::<Agent>::new()), Arc::new(AtomicUsize::new(0)));
    let (agent, count) = (Arc::downgrade(&target), seen.clone());
    let hooks = Hooks::new().on_event(move |_| {
        if count.fetch_add(1, Ordering::Relaxed) == at {
            let session = agent.upgrade().unwrap().get().unwrap().directory().get("s").unwrap();
            match urgent {
                true => _ = tokio::spawn(async move { session.post(alert("red").urgent()).await }),
                false => _ = session.interrupt(),
            }
        }
    });
    let store = Shaky { delay: ms(seed % 3), ..Shaky::default() };
    let agent = target.get_or_init(|| world.agent(&sim).hooks(hooks).store(store).build().unwrap());
    let session = agent.open("s").await.unwrap();
    session.send("Go.").await.unwrap();
    if seen.load(Ordering::Relaxed) <= at {
        return false;
    }
    quiet().await;
    assert_eq!(session.resume().await.unwrap().stop, Stop::Done);

    let (messages, case) = (session.messages(), format!("seed {seed}, {urgent}, event {at}"));
    assert_valid(&sim);
    assert_eq!(times_heard(&messages, "Go."), 1, "{case}");
    assert_eq!(times_heard(&messages, "\"red\""), usize::from(urgent), "{case}");
    let results = messages.iter().flat_map(Message::results);
    let calls = messages.iter().flat_map(Message::calls).zip(results);
    let ran = calls.filter(|(_, result)| result.status != NotRun);
    let mut on_record: Vec<_> =
        ran.map(|(call, _)| format!("{} {}", call.name, key_of(&call.input))).collect();
    let mut log = world.log();
    for lines in [&mut on_record, &mut log] {
        lines.retain(|line| !line.starts_with("read"));
        lines.sort();
    }
    assert_eq!(log, ["send a", "send d", "write a", "write b", "write c"], "{case}");
    assert_eq!(on_record, log, "{case}");
    session.close().await;
    assert_eq!(agent.open("s").await.unwrap().messages(), messages, "{case}");
    true
}
