//! What holds for a whole tree of runs: limits, budgets, permissions and cancellation.

use std::sync::{Arc, Mutex};

use headstart::{
    Agent, AgentBuilder, Budget,
    event::{Stop, Timeline},
    message::{CallStatus::*, Price, Tokens},
    policy::{Hooks, Mode, Permissions, Reviewer, Verdict},
};
use headstart_sim::{Sim, Turn};
use headstart_tools::{SubAgent, report_finding};
use serde_json::{Value, json};
use tokio::time::sleep;
use tower::limit::{ConcurrencyLimitLayer, GlobalConcurrencyLimitLayer};

use crate::team::*;

fn myself() -> SubAgent {
    SubAgent::recursive("child", "Yourself.")
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_one_call_does_not_deadlock() {
    let limits: [fn(AgentBuilder) -> AgentBuilder; 2] =
        [|agent| agent.layer(ConcurrencyLimitLayer::new(1)), |agent| agent.max_concurrent_calls(1)];
    for limit in limits {
        let counters = Counters::default();
        let inner = || delegate("child", [add("a", 1), add("a", 1)]);
        let outer = || delegate("child", [add("a", 1), inner()]);
        let calls = [outer(), in_background(outer()), with(outer(), "name", "ann"), get("a", 0)];
        let agent = limit(counters.writer().tool(myself().allow_background().keep(1)));
        let outcome = perform(agent, calls).await;

        assert_eq!(texts(&outcome)[3], "9");
        assert_eq!(outcome.timeline.ended, secs(9));
    }
}

#[tokio::test(start_paused = true)]
async fn a_limiter_of_the_parent_alone_may_be_global() {
    let counters = Counters::default();
    let agent = counters.reader().tool(child(counters.reader()));
    let calls = [delegate("child", [get("a", 1)]), delegate("child", [get("a", 1)])];
    let outcome = perform(agent.layer(GlobalConcurrencyLimitLayer::new(1)), calls).await;
    assert_eq!(starts(&outcome), [Some(0), Some(1)]);
}

/// Every reply takes a second and 100 tokens, costs a dollar, and spawns two children.
fn breeder() -> Sim {
    Sim::from_fn(|_| {
        let spawn = |turn: Turn| turn.call("child", json!({"task": "Go."}));
        spawn(spawn(Turn::new().first_token(secs(1)))).usage(Tokens::new(100, 0))
    })
    .with_price(Price::new(10_000.0, 0.0))
}

/// How many runs are nested in this one, and how deep.
fn size(timeline: &Timeline) -> (usize, usize) {
    let nested = timeline.calls.iter().flat_map(|call| &call.nested).map(size);
    nested.fold((0, 0), |(runs, depth), below| (runs + below.0 + 1, depth.max(below.1 + 1)))
}

#[tokio::test(start_paused = true)]
async fn two_children_in_every_reply_meet_the_limits_on_depth_and_count() {
    for (max_depth, max_runs, expected) in [(2, 100, (20, 2)), (100, 10, (10, 3)), (0, 9, (0, 0))] {
        let model = breeder();
        let agent = Agent::builder(model.clone()).tool(myself()).max_rounds(2);
        let outcome = agent
            .max_depth(max_depth)
            .max_nested_runs(max_runs)
            .build()
            .unwrap()
            .query("Go.")
            .await
            .unwrap_err()
            .outcome()
            .clone();

        assert_eq!((&outcome.stop, size(&outcome.timeline)), (&Stop::MaxRounds, expected));
        assert_eq!(model.request_count(), 2 * (expected.0 + 1));
        assert_eq!(outcome.usage.tokens().total(), 100 * model.request_count() as u64);
        assert_eq!(model.rejections(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn two_children_in_every_reply_meet_the_budget() {
    // Replies begin in waves of 1, 2, 4 and 8, and the budget is checked before each.
    let budgets = [
        (Budget::new().tokens(700), 7),
        (Budget::new().cost(6.5), 7),
        (Budget::new().time(secs(5) / 2), 7),
    ];
    for (budget, most) in budgets {
        let model = breeder();
        let agent = Agent::builder(model.clone()).tool(myself()).max_depth(100).build().unwrap();
        let outcome =
            agent.query("Go.").budget(budget.clone()).await.unwrap_err().outcome().clone();
        sleep(secs(60)).await;

        assert_eq!(outcome.stop, Stop::Budget);
        assert!((most..=2 * most).contains(&model.request_count()), "{}", model.request_count());
        assert_eq!(outcome.usage, budget.usage());
    }
}

#[tokio::test(start_paused = true)]
async fn children_in_the_background_cannot_keep_a_session_breeding() {
    let model = Sim::from_fn(|asked| {
        let answers = notices(asked.messages());
        let is_news = asked.last_results().is_empty();
        match is_news && answers.iter().all(|answer| answer["status"] == "finished") {
            true => Turn::new().call("child", json!({"task": "Go."})),
            false => "Waiting.".into(),
        }
    });
    let worker = Sim::from_fn(|_| Turn::new().first_token(secs(1)).text("Done."));
    let tool = child(Agent::builder(worker.clone())).always_background();
    let session = Agent::builder(model).tool(tool).max_nested_runs(5).build().unwrap().session();
    session.send("Go.").await.unwrap();
    sleep(secs(60)).await;

    assert_eq!(worker.request_count(), 5);
    assert_has(notices(&session.messages())[5].to_string(), "only 5 sub-agent runs");
}

#[tokio::test(start_paused = true)]
async fn findings_cannot_keep_a_session_breeding() {
    let model = Sim::from_fn(|asked| match asked.last_results().is_empty() {
        true if asked.calls().len() < 20 => Turn::new().call("child", json!({"task": "Go."})),
        _ => "Waiting.".into(),
    });
    let worker = Sim::from_fn(|asked| match asked.last_results().is_empty() {
        true => Turn::new().first_token(secs(1)).call("report_finding", json!({"text": "More."})),
        false => Turn::new().first_token(secs(1)).text("Done."),
    });
    let tool = child(Agent::builder(worker.clone()).tool(report_finding()));
    let agent = Agent::builder(model).tool(tool.always_background().forward_findings());
    let session = agent.max_nested_runs(5).build().unwrap().session();
    session.send("Go.").await.unwrap();
    sleep(secs(60)).await;

    assert_eq!(worker.request_count(), 2 * 5);
}

#[tokio::test(start_paused = true)]
async fn a_childs_own_limits_hold_below_it_and_cannot_loosen_its_parents() {
    let deep = || [delegate("child", [delegate("child", [delegate("child", [get("a", 0)])])])];
    let middle = || Counters::default().reader().tool(myself());
    let lead = |middle| Agent::builder(obedient()).tool(child(middle));

    assert_eq!(perform(lead(middle()), deep()).await.text, "0");
    assert_has(perform(lead(middle().max_depth(1)), deep()).await.text, "only 2 deep");
    assert_has(perform(lead(middle().max_nested_runs(1)), deep()).await.text, "only 1 sub-agent");
    assert_has(perform(lead(middle().max_depth(9)).max_depth(1), deep()).await.text, "only 1 deep");
}

/// A lead whose grandchild has an untrusted `add`, and would let it do anything.
fn three_deep(counters: &Counters) -> AgentBuilder {
    let yes = |_| async { Ok(Verdict::Allow) };
    let lax = |agent: AgentBuilder| agent.permissions(Permissions::new(Mode::Bypass).approver(yes));
    let worker = lax(counters.reader().tool(counters.adder().untrusted()));
    counters.writer().tool(child(lax(Agent::builder(obedient()).tool(child(worker)))))
}

fn two_down(key: &str) -> crate::support::Call {
    delegate("child", [delegate("child", [add(key, 0)])])
}

#[tokio::test(start_paused = true)]
async fn a_child_never_has_more_permission_than_its_parent() {
    let counters = Counters::default();
    let forbid = Permissions::new(Mode::Bypass).deny("add".parse().unwrap());
    let guard = Hooks::new().guard(|call| async move {
        Ok(if call.name() == "add" { Verdict::deny("Frozen.") } else { Verdict::Allow })
    });
    let leads = [
        (three_deep(&counters), "nobody to ask"),
        (three_deep(&counters).permissions(Permissions::new(Mode::Plan)), "plan mode"),
        (three_deep(&counters).permissions(forbid), "The rule `add`"),
        (three_deep(&counters).permissions(Permissions::new(Mode::Bypass)).hooks(guard), "Frozen."),
    ];
    for (lead, why) in leads {
        assert_has(perform(lead, [two_down("a")]).await.text, why);
    }
    assert_eq!(counters.value("a"), 0);
}

#[tokio::test(start_paused = true)]
async fn approvals_reach_the_roots_handler_and_its_order_to_stop_ends_the_tree() {
    let (counters, asked) = (Counters::default(), Arc::new(Mutex::new(Vec::new())));
    let depths = asked.clone();
    let permissions = Permissions::new(Mode::Default).approver(move |approval| {
        depths.lock().unwrap().push(approval.call().context().depth());
        let verdict = match approval.preview() {
            input if input.contains("yes") => Verdict::Allow,
            input if input.contains("stop") => Verdict::deny_and_stop("Enough."),
            _ => Verdict::deny("No."),
        };
        async { Ok(verdict) }
    });
    let calls = [two_down("yes"), two_down("no"), two_down("stop"), add("after", 0)];
    let outcome = perform(three_deep(&counters).permissions(permissions), calls).await;

    assert_eq!(*asked.lock().unwrap(), [2, 2, 2]);
    assert_eq!(texts(&outcome)[..2], ["1", "Denied. No."]);
    assert_eq!((statuses(&outcome)[3], outcome.stop), (NotRun, Stop::Denied("Enough.".into())));
    assert_eq!(["no", "stop", "after"].map(|key| counters.value(key)), [0; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_reviewer_is_shown_the_users_task_and_not_what_a_model_made_of_it() {
    let (judge, calls) = (Sim::new(["APPROVE"]), [two_down("a")]);
    let reviewer = Reviewer::new(judge.clone()).when(|call| call.name() == "add");
    let lead = three_deep(&Counters::default()).permissions(Permissions::new(Mode::Bypass));
    assert_eq!(perform(lead.hooks(reviewer), calls.clone()).await.text, "1");

    let question: Value = serde_json::from_str(judge.requests()[0].last_user_text()).unwrap();
    assert_eq!(question["task"], plan(calls));
}

#[tokio::test(start_paused = true)]
async fn a_child_inherits_its_parents_context() {
    struct Tenant(&'static str);
    let whose = headstart::tool::raw_tool("whose", "Tells.", json!({"type": "object"}), |_, cx| {
        std::future::ready(Ok(cx.get::<Tenant>().map_or("nobody's", |tenant| tenant.0)))
    });
    let agent = Agent::builder(obedient()).tool(child(Agent::builder(obedient()).tool(whose)));
    let run = agent.build().unwrap().query(plan([delegate("child", [("whose", json!({}))])]));
    assert_eq!(run.context(Tenant("acme")).await.unwrap().text, "acme");
}

#[tokio::test(start_paused = true)]
async fn no_request_follows_the_cancelling_of_the_root() {
    let tools: [fn(&Sim) -> SubAgent; 4] = [
        |_| myself(),
        |_| myself().always_background(),
        |_| myself().confined_to(headstart::Effects::writes(headstart::Resource::new("a"))),
        |model| myself().briefing(model.clone()).confined_to(headstart::Effects::everything()),
    ];
    for (tool, how) in tools.into_iter().flat_map(|tool| (0..4).map(move |how| (tool, how))) {
        let model = breeder();
        let briefer = Sim::from_fn(|_| Turn::status(529).retry_after(secs(1)));
        let agent = Agent::builder(model.clone()).tool(tool(&briefer)).build().unwrap();
        let run = agent.query("Go.").start();
        let session = run.session().clone();
        sleep(secs(5) / 2).await;

        let requests = || model.request_count() + briefer.request_count();
        let before = requests();
        assert!(before >= 3);
        match how {
            0 => drop(run),
            1 => assert!(session.interrupt().is_some()),
            2 => session.close().await,
            _ => assert!(agent.shutdown(secs(1)).await),
        }
        drop(session);
        sleep(secs(600)).await;
        assert_eq!(requests(), before, "way {how}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_run_has_the_usage_and_timeline_of_its_children() {
    let model = Sim::new([Turn::new().text("Slowly").wait(secs(60)).usage(Tokens::new(5000, 1))]);
    let agent = Agent::builder(obedient()).tool(child(Agent::builder(model))).build().unwrap();
    let budget = Budget::new();
    let run = agent.query(plan([delegate("child", [])])).budget(budget.clone()).start();
    sleep(secs(1)).await;
    run.session().interrupt();
    let outcome = run.await.unwrap();
    sleep(secs(1)).await;

    assert!(outcome.usage.tokens().input > 5000);
    assert_eq!((outcome.timeline.ended, size(&outcome.timeline)), (secs(1), (1, 1)));
    assert_eq!(outcome.usage, budget.usage());
}

#[tokio::test(start_paused = true)]
async fn a_childs_write_that_outlives_an_interrupt_keeps_the_parents_place() {
    let counters = Counters::default();
    let stubborn =
        headstart::tool::raw_tool("slow", "Ignores a stop.", json!({"type": "object"}), {
            |_, _| async {
                sleep(secs(10)).await;
                Ok(())
            }
        });
    let agent = counters.reader().tool(child(Agent::builder(obedient()).tool(stubborn)));
    let session = agent.build().unwrap().session();
    let run = session.send(plan([delegate("child", [("slow", json!({}))])])).start();
    sleep(secs(1)).await;
    session.interrupt();
    assert_eq!(statuses(&run.await.unwrap()), [MayHaveTakenEffect]);

    session.send("Go on.").await.unwrap();
    assert_eq!(starts(&session.send(plan([get("a", 0)])).await.unwrap()), [Some(9)]);
}
