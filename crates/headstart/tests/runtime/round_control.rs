//! Choosing each round's model, system prompt and tools, and handing a session to another agent.

use std::sync::Arc;

use headstart::{
    Agent, AgentBuilder, Budget, Compaction, ErrorKind,
    event::Stop,
    message::CallStatus,
    policy::{Hooks, Verdict},
    store::{MemoryStore, Store},
    tool::{DynTool, tool_fn},
};
use headstart_sim::{Fault, Sim, Turn};
use serde_json::json;

use crate::support::{
    Calls, Op, World, ask, assert_has, assert_valid, kinds, ms, one_turn, outcome_of, statuses,
    texts, watch,
};

#[tokio::test(start_paused = true)]
async fn a_hook_chooses_one_rounds_model_prompt_and_tools_from_the_runs_context() {
    struct Plan(&'static str);
    let (world, usual) = (World::default(), Sim::new(["Done."]).with_name("usual"));
    let planner = Sim::new([Turn::new().read("a", 0).write("a", 0)]).with_name("planner");
    let chosen = planner.clone();
    let hooks = Hooks::new().before_round(move |mut round, cx| {
        if round.number() == 1 {
            assert_eq!(round.messages().len(), 1);
            round.model = Arc::new(chosen.clone());
            round.system = cx.get::<Plan>().map(|plan| plan.0.into());
            round.tools.retain(|name| name == "read");
        }
        async { Ok(round) }
    });
    let agent = world.agent(&usual).system("Work.").hooks(hooks).build().unwrap();
    let outcome = agent.query("Go.").context(Plan("Plan first.")).await.unwrap();

    let (first, second) = (&planner.requests()[0], &usual.requests()[0]);
    assert_eq!((first.system(), first.tool_names()), ("Plan first.", vec!["read"]));
    assert_eq!((second.system(), second.tool_names().len()), ("Work.", 3));
    assert_eq!(world.log(), ["read a"]);
    assert_eq!(outcome.usage.models().count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_round_hook_cannot_widen_a_runs_tools() {
    let hooks = Hooks::new().before_round(|mut round, _| async {
        round.tools.push("write".to_owned());
        Ok(round)
    });
    let agent = World::default().agent(&Sim::new(["Done."])).hooks(hooks).build().unwrap();
    let error = agent.query("Go.").tools(["read"]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert_has(error.to_string(), "\"write\"");
}

/// Hands the session to the agent that its `key` names.
fn transfer() -> DynTool<Op> {
    tool_fn("transfer", "Hands over.", |op: Op, cx| async move { cx.hand_off(&op.key) })
        .effects(|_| headstart::Effects::read_only())
}

fn hands_to(agent: &str) -> Turn {
    Turn::new().op("transfer", agent, 0)
}

/// A model that always gives the same answer.
fn says(text: &'static str) -> Sim {
    Sim::from_fn(move |_| text.into())
}

/// Hands over when the prompt is "Billing.", and otherwise answers "Desk."
fn desk_model() -> Sim {
    Sim::from_fn(|asked| match asked.messages().last().unwrap().text().as_str() {
        "Billing." => hands_to("billing"),
        _ => "Desk.".into(),
    })
}

fn desk(model: &Sim, billing: AgentBuilder) -> AgentBuilder {
    let billing = billing.name("billing").system("Bill.").tool(transfer()).build().unwrap();
    Agent::builder(model.clone()).name("desk").tool(transfer()).hand_off_to(&billing)
}

#[tokio::test(start_paused = true)]
async fn of_two_hand_offs_in_one_reply_the_first_succeeds_whichever_ends_first() {
    for (first_takes, second_takes) in [(0, 0), (50, 0), (0, 50)] {
        let transfer = tool_fn("transfer", "Hands over.", |op: Op, cx| async move {
            tokio::time::sleep(ms(op.ms)).await;
            cx.hand_off(&op.key)
        });
        let both = Turn::new().op("transfer", "sales", first_takes);
        let mut desk = Agent::builder(Sim::new([both.op("transfer", "billing", second_takes)]));
        for name in ["sales", "billing"] {
            desk = desk.hand_off_to(&Agent::builder(says(name)).name(name).build().unwrap());
        }
        let outcome = ask(desk.tool(transfer.pure())).await;
        assert_eq!(statuses(&outcome), [CallStatus::Finished, CallStatus::Failed]);
        assert_eq!(outcome.text, "sales");
        assert_has(&texts(&outcome)[1], "has handed it to \"sales\"");
    }
}

#[tokio::test(start_paused = true)]
async fn a_tool_hands_the_run_to_another_agent_and_back_with_no_note() {
    let world = World::default();
    let first = Sim::new([hands_to("billing"), "Anything else?".into()]).with_name("first");
    let second = Sim::new([Turn::new().write("a", 0), hands_to("desk")]).with_name("second");
    let budget = Budget::new();
    let agent = desk(&first, world.agent(&second).budget(budget.clone())).build().unwrap();
    let (events, outcome) = watch(agent.query("Go.")).await;
    let outcome = outcome.unwrap();

    assert_eq!((&outcome.stop, &*outcome.text), (&Stop::Done, "Anything else?"));
    assert_eq!(statuses(&outcome), [CallStatus::Finished; 3]);
    assert_eq!((second.requests()[0].system(), world.get("a")), ("Bill.", 1));
    assert_eq!(kinds(&events).iter().filter(|kind| *kind == "handed_off").count(), 2);
    assert_eq!(outcome.messages.len(), 8);
    assert!(!json!(outcome.messages).to_string().contains("interrupted"));
    assert_eq!((outcome.usage.models().count(), budget.usage().models().count()), (2, 1));
    assert_valid(&first);
    assert_valid(&second);
}

#[tokio::test(start_paused = true)]
async fn one_line_hands_off_to_an_agent_and_on_through_its_own_team() {
    let calls = |tool: &str| Turn::new().call(tool, json!({}));
    let back = headstart::tool::hand_off_tool("desk", "All else.");
    let refunds = Agent::builder(Sim::new([calls("transfer_to_desk")])).name("refunds & returns");
    let refunds = refunds.tool(back).build().unwrap();
    let billing = Agent::builder(Sim::new([calls("transfer_to_refunds___returns")]));
    let billing = billing.name("billing").hand_off_when(&refunds, "Refunds.").build().unwrap();
    let first = Sim::new([calls("transfer_to_billing"), "Back again.".into()]);
    let desk = Agent::builder(first.clone()).name("desk").hand_off_when(&billing, "Bills.");

    let outcome = ask(desk.hand_off_when(&refunds, "Refunds.")).await;
    assert_eq!(outcome.text, "Back again.");
    assert_eq!(statuses(&outcome), [CallStatus::Finished; 3]);
    assert_has(first.requests()[0].request().tools[0].description(), "Bills.");
}

#[tokio::test(start_paused = true)]
async fn an_unknown_name_fails_the_call_and_a_void_reply_hands_nothing_over() {
    let broken = hands_to("billing").wait(ms(10)).fail(Fault::Disconnect);
    let first = Sim::new([broken, hands_to("sales"), "Desk.".into()]);
    let agent = desk(&first, Agent::builder(says("Billing."))).build().unwrap();
    let outcome = agent.query("Go.").await.unwrap();
    assert_eq!(outcome.text, "Desk.");
    assert_has(&texts(&outcome)[0], "There are: desk, billing.");

    let error = Agent::builder(first).hand_off_to(&agent).hand_off_to(&agent).build().unwrap_err();
    assert_has(error.to_string(), "two agents of one team are named \"desk\"");
}

#[tokio::test(start_paused = true)]
async fn both_agents_guards_bind_the_second_and_its_approval_is_resolved_with_its_tools() {
    let guard = |key: &'static str, verdict: Verdict| {
        Hooks::new().guard(move |call| {
            let is_hit = call.input().as_str().contains(&format!("\"{key}\""));
            std::future::ready(Ok(if is_hit { verdict.clone() } else { Verdict::Allow }))
        })
    };
    let (world, store) = (World::default(), MemoryStore::new());
    let second = one_turn(Turn::new().write("a", 0).write("b", 0));
    let build = || {
        let billing = world.agent(&second).hooks(guard("b", Verdict::Defer));
        let agent = desk(&desk_model(), billing).hooks(guard("a", Verdict::deny("No.")));
        agent.store(store.clone()).build().unwrap()
    };
    let session = build().open("s").await.unwrap();
    let pending = session.send("Billing.").await.unwrap().pending;
    session.close().await;

    let session = build().open("s").await.unwrap();
    assert_eq!(session.resolve(&pending[0].id, Verdict::Allow).await.unwrap().text, "Done.");
    assert_eq!(world.log(), ["write b"]);
}

#[tokio::test(start_paused = true)]
async fn a_hand_off_lasts_through_prompts_and_forks_until_it_is_rewound() {
    let agent = desk(&desk_model(), Agent::builder(says("Billing."))).build().unwrap();
    let session = agent.session();
    assert_eq!(session.send("Hello.").await.unwrap().text, "Desk.");
    assert_eq!(session.send("Billing.").await.unwrap().text, "Billing.");
    assert_eq!(session.send("More.").await.unwrap().text, "Billing.");
    assert_eq!(session.fork().await.unwrap().send("More.").await.unwrap().text, "Billing.");
    session.rewind(2).await.unwrap();
    assert_eq!(session.send("More.").await.unwrap().text, "Desk.");
}

#[tokio::test(start_paused = true)]
async fn a_hand_off_outlives_the_compaction_of_its_call() {
    let second = Sim::new([
        "One.".into(),
        Turn::too_long(),
        Turn::too_long(),
        "Two.".into(),
        "Three.".into(),
    ]);
    let compaction = Compaction::new().keep_rounds(1).model(says("A summary."));
    let agent = desk(&desk_model(), Agent::builder(second).compaction(compaction)).build().unwrap();
    let session = agent.session();
    session.send("Billing.").await.unwrap();
    assert_eq!(session.send("More.").await.unwrap().text, "Two.");
    assert_eq!(session.messages().iter().flat_map(|it| it.results()).count(), 0);
    assert_eq!(session.fork().await.unwrap().send("More.").await.unwrap().text, "Three.");
    assert_eq!(session.fork_at("new", 0).await.unwrap().send("Hi.").await.unwrap().text, "Desk.");
}

#[tokio::test(start_paused = true)]
async fn a_runs_tools_may_name_those_of_any_agent_of_the_team() {
    let second = says("Billing.");
    let agent = desk(&desk_model(), World::default().agent(&second)).build().unwrap();
    agent.query("Billing.").tools(["transfer", "write"]).await.unwrap();
    assert_eq!(second.requests()[0].tool_names(), ["write", "transfer"]);

    let error = agent.query("Billing.").tools(["transfer", "nope"]).await.unwrap_err();
    assert_has(error.to_string(), "no tool is named \"nope\"");
}

#[test]
fn a_teams_effects_cover_the_writes_of_each_agent() {
    let agent = desk(&desk_model(), World::default().agent(&says("Billing."))).build().unwrap();
    assert!(agent.max_effects().is_write());
}

#[tokio::test(start_paused = true)]
async fn the_second_agents_time_budget_cuts_its_reply_short() {
    let slow = Sim::new([Turn::new().first_token(ms(60_000)).text("Late.")]);
    let billing = Agent::builder(slow).budget(Budget::new().time(ms(100)));
    let outcome = outcome_of(desk(&desk_model(), billing).build().unwrap().query("Billing.").await);
    assert_eq!((outcome.stop, outcome.timeline.ended), (Stop::Budget, ms(100)));
}

#[tokio::test(start_paused = true)]
async fn a_background_call_is_told_that_it_cannot_hand_off() {
    let billing = Agent::builder(says("Billing.")).name("billing").build().unwrap();
    let agent = Agent::builder(desk_model()).tool(transfer().background()).hand_off_to(&billing);
    let outcome = agent.build().unwrap().query("Billing.").await.unwrap();
    assert_eq!(outcome.text, "Desk.");
    assert_has(json!(outcome.messages).to_string(), "cannot hand the conversation over");
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_at_any_record_the_agent_is_the_one_that_the_history_names() {
    let build = |store: &MemoryStore| {
        let agent = desk(&desk_model(), Agent::builder(says("Billing.")));
        agent.store(store.clone()).build().unwrap()
    };
    let whole = MemoryStore::new();
    build(&whole).open("s").await.unwrap().send("Billing.").await.unwrap();
    let records = crate::conversing::stored(&whole, "s").await;

    let mut answers = Vec::new();
    for count in 1..=records.len() {
        let store = MemoryStore::new();
        store.append("s", 0, &records[..count]).await.unwrap();
        let outcome = build(&store).open("s").await.unwrap().send("More.").await.unwrap();
        let is_handed_over = statuses(&outcome).contains(&CallStatus::Finished);
        assert_eq!(outcome.text, if is_handed_over { "Billing." } else { "Desk." }, "{count}");
        answers.push(outcome.text);
    }
    answers.dedup();
    assert_eq!(answers, ["Desk.", "Billing."]);
}
