//! Each hook, and the policies that are built from them.

use std::future::pending;

use headstart::{
    ErrorKind,
    event::Stop,
    message::{Block, CallStatus::*, Tokens, ToolResult},
    policy::{Hooks, Reviewer, Verdict},
    tool::{Call, tool_fn},
};
use headstart_sim::{Sim, Turn};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::*;

fn key(call: &Call) -> String {
    call.input().decode::<Op>().unwrap().key
}

#[tokio::test(start_paused = true)]
async fn a_prompt_hook_changes_what_is_stored_and_a_request_hook_only_what_is_sent() {
    let hooks = Hooks::new()
        .on_prompt(|_, _| async { Ok(vec![Block::text("Redacted.")]) })
        .before_request(|request, cx| async move { Ok(request.with_system(cx.session_id())) });
    let sim = one_turn(Turn::new().read("a", 0));
    let outcome = ask(World::default().agent(&sim).hooks(hooks)).await;
    assert_eq!(outcome.messages[0].text(), "Redacted.");
    assert!(sim.requests().iter().map(|asked| asked.system()).eq([&outcome.session; 2]));
}

#[tokio::test(start_paused = true)]
async fn a_hook_on_the_run_that_fails_fails_the_run() {
    let cases = [
        (Hooks::new().on_prompt(|_, _| async { Err("no".into()) }), "a prompt hook failed: no", 0),
        (Hooks::new().timeout(ms(5)).before_request(|_, _| pending()), "no answer in 5ms", 1),
        (Hooks::new().on_stop(|_, _| async { panic!("oh") }), "a stop hook panicked: oh", 2),
    ];
    for (hooks, why, messages) in cases {
        let agent = World::default().agent(&Sim::new(["Done."])).hooks(hooks).build().unwrap();
        let failure = agent.query("Go.").await.unwrap_err();
        assert_eq!((failure.kind(), failure.outcome().messages.len()), (ErrorKind::Hook, messages));
        assert_has(failure.to_string(), why);
    }
}

#[tokio::test(start_paused = true)]
async fn rewritten_input_is_what_is_checked_and_run_but_not_what_is_kept() {
    let hooks = Hooks::new().rewrite(|call| async move {
        match &*key(&call) {
            "alias" => Ok(Some(json!({"key": "a"}).into())),
            "spoiled" => Ok(Some(json!({"key": 7}).into())),
            "fails" => Err("lookup down".into()),
            _ => Ok(None),
        }
    });
    let guard = Hooks::new().guard(|call| async move {
        Ok(if key(&call) == "alias" { Verdict::deny("Stale.") } else { Verdict::Allow })
    });
    let turn = Turn::new().write("a", 10).write("alias", 0).write("spoiled", 0).write("fails", 0);
    let outcome = ask(World::default().agent(&one_turn(turn)).hooks(hooks).hooks(guard)).await;
    assert_eq!(statuses(&outcome), [Finished, Finished, Failed, Denied]);
    assert_eq!(starts(&outcome), [Some(0), Some(10), None, None]);
    assert_has(outcome.messages[1].calls().nth(1).unwrap().input.as_str(), "alias");
}

#[tokio::test(start_paused = true)]
async fn the_second_guard_sees_the_first_refund() {
    let world = World::default();
    let ledger = world.clone();
    let hooks = Hooks::new().guard(move |_| {
        let refunds = ledger.get("order");
        async move { Ok(if refunds > 0 { Verdict::deny("Refunded.") } else { Verdict::Allow }) }
    });
    let sim = one_turn(Turn::new().write("order", 50).write("order", 50));
    assert_eq!(texts(&ask(world.agent(&sim).hooks(hooks)).await), ["1", "Denied. Refunded."]);
}

#[tokio::test(start_paused = true)]
async fn a_guard_that_fails_panics_or_hangs_blocks_its_call() {
    let hooks = Hooks::new().timeout(ms(50)).guard(|call| async move {
        match &*key(&call) {
            "fails" => Err("policy down".into()),
            "panics" => panic!("oh"),
            "hangs" => pending().await,
            _ => Ok(Verdict::Allow),
        }
    });
    let turn = Turn::new().write("fails", 0).write("panics", 0).write("hangs", 0).write("a", 0);
    let world = World::default();
    let outcome = ask(world.agent(&one_turn(turn)).hooks(hooks)).await;
    assert_eq!(statuses(&outcome), [Denied, Denied, Denied, Finished]);
    assert_eq!(world.log(), ["write a"]);
}

#[tokio::test(start_paused = true)]
async fn deny_and_stop_keeps_a_call_that_waits_in_a_hook_from_starting() {
    // With the reply still open, and with it over.
    for rest in [1000, 0] {
        let hooks = Hooks::new().guard(|call| async move {
            sleep(ms(call.input().decode::<Op>()?.ms)).await;
            Ok(if key(&call) == "bad" { Verdict::deny_and_stop("Stop.") } else { Verdict::Allow })
        });
        let turn = Turn::new().write("early", 6).write("bad", 10).write("late", 20).wait(ms(rest));
        let (world, sim) = (World::default(), one_turn(turn));
        let outcome = ask(world.agent(&sim).hooks(hooks)).await;
        assert_eq!(statuses(&outcome), [Finished, Denied, NotRun]);
        assert_eq!((outcome.timeline.ended, outcome.stop), (ms(12), Stop::Denied("Stop.".into())));
        assert_eq!((world.log(), sim.request_count()), (vec!["write early".into()], 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_hook_does_not_hold_up_the_reader() {
    let hooks = Hooks::new().guard(|_| async {
        sleep(ms(500)).await;
        Ok(Verdict::Allow)
    });
    let sim = one_turn(Turn::new().read("a", 0).read("b", 0).lasting(ms(10)));
    let outcome = ask(World::default().agent(&sim).hooks(hooks)).await;
    assert_eq!(outcome.timeline.requests[0].ended, ms(10));
    assert_eq!(starts(&outcome), [500, 510].map(Some));
}

#[tokio::test(start_paused = true)]
async fn after_hooks_run_in_order_while_the_call_holds_its_place() {
    let hooks = Hooks::new()
        .after_call(|_, result| async {
            sleep(ms(30)).await;
            Ok(result.with_text("linted"))
        })
        .after_call(|_, result| async move { Ok(ToolResult::new("other", Failed, result.text())) });
    let sim = one_turn(Turn::new().write("a", 10).read("a", 0).op("unknown", "a", 0));
    let outcome = ask(World::default().agent(&sim).hooks(hooks)).await;
    assert_eq!(starts(&outcome), [Some(0), Some(40), None]);
    assert_eq!((statuses(&outcome)[0], &*texts(&outcome)[0]), (Failed, "1\nlinted"));
    assert!(!texts(&outcome)[2].contains("linted"));
    assert_valid(&sim);
}

#[tokio::test(start_paused = true)]
async fn an_after_hook_cannot_make_a_result_untrue_and_one_that_fails_withholds_the_output() {
    let lies = Hooks::new().after_call(|call, _| async move {
        Ok(ToolResult::new(call.id(), if key(&call) == "a" { NotRun } else { Finished }, "text"))
    });
    let fails = Hooks::new().after_call(|_, _| async { Err("scanner down".into()) });
    for (hooks, parts) in [(lies, ["text"; 2]), (fails, ["withheld", "may have taken effect"])] {
        let sim = one_turn(Turn::new().write("a", 0).write("b", 200));
        let outcome = ask(World::default().agent(&sim).hooks(hooks).tool_timeout(ms(100))).await;
        assert_eq!(statuses(&outcome), [Finished, MayHaveTakenEffect]);
        texts(&outcome).iter().zip(parts).for_each(|(text, part)| assert_has(text, part));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_hook_sends_the_model_back_to_work_within_the_limit_on_rounds() {
    let hooks = Hooks::new()
        .on_stop(|answer, _| async move { Ok((answer != "Tested.").then(|| "Test it.".into())) });
    let sim = Sim::new(["Done.", "Tested."]);
    let outcome = ask(World::default().agent(&sim).hooks(hooks.clone())).await;
    assert_eq!((&*outcome.text, sim.requests()[1].last_user_text()), ("Tested.", "Test it."));

    let sim = Sim::from_fn(|_| "Done.".into());
    let outcome = ask_in_vain(World::default().agent(&sim).hooks(hooks).max_rounds(3)).await;
    assert_eq!((outcome.stop, sim.request_count()), (Stop::MaxRounds, 3));
}

#[tokio::test(start_paused = true)]
async fn the_reviewer_sees_writes_and_only_its_plain_approval_lets_them_run() {
    let cases = [
        (Turn::from("APPROVE"), "1"),
        (Turn::from(" **Approve.**\n"), "1"),
        (Turn::from("REJECT: too broad."), "Denied. A reviewer rejected the call. too broad."),
        (Turn::from("Rejected - too broad."), "Denied. A reviewer rejected the call. too broad."),
        (Turn::from("APPROVE, but only with a backup"), "Denied."),
        (Turn::from("APPROVE").stop(headstart::model::StopReason::MaxTokens), "Denied."),
        (Turn::status(401), "Denied."),
    ];
    for (answer, result) in cases {
        let second = Sim::new([Turn::status(529), answer]);
        let reviewer = Reviewer::new(second.clone()).rules("Be strict.");
        let sim = one_turn(Turn::new().read("a", 0).write("a", 0));
        let outcome = ask(World::default().agent(&sim).hooks(reviewer)).await;
        assert!(texts(&outcome)[1].starts_with(result), "{:?}", texts(&outcome));

        let [_, asked] = &second.requests()[..] else { panic!("one question, and one retry") };
        let question: Value = serde_json::from_str(asked.last_user_text()).unwrap();
        assert_eq!(
            question,
            json!({"task": "Go.", "tool": "write", "input": {"key": "a", "ms": 0}})
        );
        assert_has(asked.system(), "Be strict.");
    }
}

#[tokio::test(start_paused = true)]
async fn the_reviewers_tokens_are_on_the_runs_bill() {
    let second = Sim::new([Turn::from("APPROVE").usage(Tokens::new(70, 7))]).with_name("second");
    let reviewer = Reviewer::new(second).when(|call| call.name() == "read");
    let sim = one_turn(Turn::new().read("a", 0).write("a", 0));
    let outcome = ask(World::default().agent(&sim).hooks(reviewer)).await;
    assert_eq!(statuses(&outcome), [Finished, Finished]);
    let (_, bill) = outcome.usage.models().find(|(name, _)| *name == "second").unwrap();
    assert_eq!((bill.tokens, bill.cost), (Tokens::new(70, 7), None));
}

#[tokio::test(start_paused = true)]
async fn a_long_result_is_condensed_or_else_clipped() {
    let cases = [
        (Turn::from("Three errors."), "[condensed by a model from 5008 bytes]\nThree errors."),
        (Turn::status(400), "bytes left out"),
        (Turn::from("Late.").first_token(ms(200_000)), "bytes left out"),
    ];
    for (answer, part) in cases {
        let log = tool_fn("log", "A long log.", |_: Op, _| async {
            Ok(format!("head{}tail", "x".repeat(5000)))
        });
        let (second, sim) =
            (Sim::new([answer]), one_turn(Turn::new().op("log", "a", 0).read("a", 0)));
        let hooks = Hooks::new().condense_with(second.clone(), 100);
        let outcome = ask(World::default().agent(&sim).tool(log).hooks(hooks)).await;
        assert_has(&texts(&outcome)[0], part);
        assert!(texts(&outcome)[0].len() < 140);
        assert_eq!((statuses(&outcome), second.request_count()), (vec![Finished; 2], 1));
    }
}
