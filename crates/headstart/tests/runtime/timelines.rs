//! What a timeline says about a run, and its export as a timing trace.

use headstart::{
    Agent, AgentBuilder, Compaction, Dispatch, Effects, Resource,
    event::{Outcome, TimingTrace},
    message::ToolSpec,
    policy::{Hooks, Permissions, Verdict},
    tool::{DynTool, Tool, ToolContext, ToolError, ToolOutput, tool_fn},
};
use headstart_sim::{Sim, Turn};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::*;

fn slow_approver(millis: u64) -> Permissions {
    Permissions::default().approver(move |_| async move {
        sleep(ms(millis)).await;
        Ok(Verdict::Allow)
    })
}

/// An agent whose `write` has to be approved, which takes five seconds.
fn asking(sim: &Sim) -> AgentBuilder {
    let world = World::default();
    Agent::builder(sim.clone())
        .tools([world.read(), world.write().untrusted(), world.send()])
        .permissions(slow_approver(5000))
}

fn slow_guard(millis: u64) -> Hooks {
    Hooks::new().guard(move |_| async move {
        sleep(ms(millis)).await;
        Ok(Verdict::Allow)
    })
}

fn sleeper(name: &str) -> DynTool<Op> {
    tool_fn(name, "Sleeps.", async |op: Op, _| {
        sleep(ms(op.ms)).await;
        Ok(())
    })
}

fn rounds(trace: &TimingTrace) -> Value {
    serde_json::from_str::<Value>(&trace.to_string()).unwrap()["rounds"].take()
}

fn export(outcome: &Outcome) -> Value {
    let mut trace = TimingTrace::new();
    trace.add(&outcome.timeline);
    rounds(&trace)
}

/// A run that waits for each thing that a run can wait for.
async fn eventful_run() -> Outcome {
    let sim = Sim::new([
        Turn::status(429).retry_after(ms(700)),
        Turn::new().first_token(ms(300)).write("a", 1000).wait(ms(200)),
        Turn::too_long(),
        Turn::new().first_token(ms(400)).text("Done.").wait(ms(50)),
    ]);
    let summariser = Sim::new([Turn::new().first_token(ms(900)).text("The gist.")]);
    let slow_prompt = Hooks::new().on_prompt(async |prompt, _| {
        sleep(ms(30)).await;
        Ok(prompt)
    });
    let agent = asking(&sim).dispatch(Dispatch::Eager).hooks(slow_guard(260)).hooks(slow_prompt);
    ask(agent.compaction(Compaction::new().model(summariser))).await
}

#[tokio::test(start_paused = true)]
async fn the_analysis_accounts_for_the_whole_run_and_names_the_largest_share() {
    let outcome = eventful_run().await;
    let analysis = outcome.timeline.analysis();
    let it = analysis.breakdown;

    assert_eq!(
        [it.first_tokens, it.writing, it.retries, it.compaction],
        [700, 250, 700, 900].map(ms)
    );
    // The guard's first 200 ms passed while the model was writing.
    assert_eq!([it.guards, it.approvals, it.tools, it.other], [60, 5000, 1000, 30].map(ms));
    assert_eq!(outcome.timeline.ended, ms(8640));
    assert_has(analysis.to_string(), "Where the 8.64 s went:\n  approvals        5.00 s   58%\n");
    assert_has(analysis.to_string(), "The largest share is approvals");
}

#[tokio::test(start_paused = true)]
async fn a_trace_keeps_all_of_the_time_but_the_waits_for_a_person() {
    let call = json!({"tool": "write", "complete_ms": 1030, "guard_ms": 260, "run_ms": 1000, "writes": ["1"]});
    let expected = json!([
        {"first_token_ms": 1030, "end_ms": 1230, "prompt": true, "calls": [call]},
        {"first_token_ms": 1300, "end_ms": 1350, "calls": []},
    ]);
    assert_eq!(export(&eventful_run().await), expected);
}

#[tokio::test(start_paused = true)]
async fn every_mode_shows_what_the_early_start_is_worth_and_exports_the_same_trace() {
    let turn = Turn::new().write("a", 300).wait(ms(100)).read("b", 250).wait(ms(100));
    let turn = turn.send("c", 40).read("c", 10).wait(ms(100));
    let cases = [
        (Dispatch::Eager, 250, "Saved against waiting for each message: 0.25 s"),
        (Dispatch::EagerReads, 0, "Saved against waiting for each message: 0.00 s"),
        (Dispatch::AfterMessage, 0, "Starting reads early would have saved 0.00 s"),
        (Dispatch::Sequential, 300, "Starting reads early would have saved 0.30 s"),
    ];
    for (mode, saved, line) in cases {
        let outcome = ask(World::default().agent(&one_turn(turn.clone())).dispatch(mode)).await;
        let analysis = outcome.timeline.analysis();
        assert_eq!(analysis.saved, ms(saved), "{mode}");
        assert_has(analysis.to_string(), line);
        let calls = json!([
            {"tool": "write", "complete_ms": 0, "run_ms": 300, "writes": ["1"]},
            {"tool": "read", "complete_ms": 100, "run_ms": 250, "reads": ["2"]},
            {"tool": "send", "complete_ms": 200, "run_ms": 40, "writes": ["3"], "irreversible": true},
            {"tool": "read", "complete_ms": 200, "run_ms": 10, "reads": ["3"]},
        ]);
        assert_eq!(export(&outcome)[0]["calls"], calls, "{mode}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_estimate_agrees_with_running_each_mode() {
    let mut dice = fastrand::Rng::with_seed(7);
    let tool = sleeper("act").effects(|op| {
        let (kind, path) = op.key.split_at(1);
        let resource = path.chars().fold(Resource::everything(), |above, name| above.child(name));
        match kind {
            "r" => Effects::reads(resource),
            "w" => Effects::writes(resource),
            _ => Effects::writes(resource).irreversible(),
        }
    });
    for _ in 0..60 {
        let mut turn = Turn::new();
        for _ in 0..dice.usize(1..8) {
            let kind = ["r", "r", "w", "w", "s"][dice.usize(..5)];
            let path = ["", "a", "b", "aa", "ab", "aba"][dice.usize(..6)];
            turn =
                turn.op("act", &format!("{kind}{path}"), dice.u64(..200)).wait(ms(dice.u64(..80)));
        }
        let run =
            |mode| ask(Agent::builder(one_turn(turn.clone())).tool(tool.clone()).dispatch(mode));
        let eager = run(Dispatch::EagerReads).await.timeline;
        for mode in [Dispatch::AfterMessage, Dispatch::Sequential] {
            let slow = run(mode).await.timeline;
            assert_eq!(slow.analysis().saved, slow.ended - eager.ended, "{mode}: {turn:?}");
        }
    }
}

/// A tool that implements the trait, and leaves the classifier out.
struct Plain;

impl Tool for Plain {
    type Input = Op;

    fn spec(&self) -> ToolSpec {
        ToolSpec::of::<Op>("act", "Sleeps.")
    }

    async fn call(&self, op: Op, _: ToolContext) -> Result<ToolOutput, ToolError> {
        sleep(ms(op.ms)).await;
        Ok(().into())
    }
}

/// The same, with a classifier that finds that every call may write everything.
struct Classified;

impl Tool for Classified {
    type Input = Op;

    fn spec(&self) -> ToolSpec {
        Plain.spec()
    }

    async fn classify(&self, _: &Op, _: &ToolContext) -> Result<Effects, ToolError> {
        Ok(Effects::everything())
    }

    async fn call(&self, op: Op, cx: ToolContext) -> Result<ToolOutput, ToolError> {
        Plain.call(op, cx).await
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_tool_without_a_classifier_is_told_to_declare_its_effects() {
    let advice = Some("Declaring the effects of act could save up to 0.10 s more");
    let cases = [
        (sleeper("act"), advice),
        (DynTool::new(Plain), advice),
        (DynTool::new(Classified), None),
        (sleeper("act").effects(|_| Effects::everything()), None),
        (sleeper("act").classify(async |_, _| Ok(Effects::everything())), None),
    ];
    for (tool, expected) in cases {
        let sim = one_turn(Turn::new().op("act", "a", 100).op("act", "b", 100));
        let outcome = ask(Agent::builder(sim).tool(tool)).await;
        let text = outcome.timeline.analysis().to_string();
        assert_eq!(text.lines().find(|line| line.starts_with("Declaring")), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_critical_path_is_whole_and_its_text_is_short() {
    let turn = (0..2000).fold(Turn::new(), |turn, _| turn.write("a", 1));
    let outcome = ask(World::default().agent(&one_turn(turn))).await;
    let analysis = outcome.timeline.analysis();
    assert_eq!(analysis.critical_path.len(), 2000);
    assert_has(analysis.to_string(), "write (0.00 s), and 1992 more\n");
}

#[tokio::test(start_paused = true)]
async fn an_approval_inside_a_sub_agent_is_not_the_tools_time() {
    let inner = asking(&one_turn(Turn::new().write("a", 100))).build().unwrap();
    let targets = inner.rule_targets();
    let delegate = tool_fn("delegate", "Delegates.", move |_: Op, cx| {
        let run = inner.query("Go.").within(&cx);
        async move { Ok(run.await?.text) }
    })
    .rule_targets(targets);
    let agent = Agent::builder(one_turn(Turn::new().op("delegate", "a", 0))).tool(delegate);
    let outcome = ask(agent.permissions(slow_approver(5000))).await;

    let breakdown = outcome.timeline.analysis().breakdown;
    assert_eq!((breakdown.approvals, breakdown.tools), (ms(5000), ms(100)));
    assert_eq!(export(&outcome)[0]["calls"][0]["run_ms"], 100);
}

#[tokio::test(start_paused = true)]
async fn a_session_is_one_trace_and_a_deferred_call_stays_in_its_round() {
    let paying = Turn::new().first_token(ms(10)).send("a", 70).id("pay").read("a", 5);
    let sim = Sim::new([paying, Turn::new().first_token(ms(20)).text("Paid."), "Bye.".into()]);
    let defer = Hooks::new().guard(async |call| {
        Ok(if call.name() == "send" { Verdict::Defer } else { Verdict::Allow })
    });
    let session = World::default().agent(&sim).hooks(defer).build().unwrap().session();
    let mut trace = TimingTrace::new();
    for run in [session.send("Pay."), session.resolve("pay", Verdict::Allow), session.send("Bye.")]
    {
        sleep(ms(60_000)).await;
        trace.add(&run.await.unwrap().timeline);
    }

    let calls = json!([
        {"tool": "send", "complete_ms": 10, "run_ms": 70, "writes": ["1"], "irreversible": true},
        {"tool": "read", "complete_ms": 10, "run_ms": 5, "reads": ["1"]},
    ]);
    let expected = json!([
        {"first_token_ms": 10, "end_ms": 10, "prompt": true, "calls": calls},
        {"first_token_ms": 20, "end_ms": 20, "calls": []},
        {"first_token_ms": 0, "end_ms": 0, "prompt": true, "calls": []},
    ]);
    assert_eq!(rounds(&trace), expected);
}

#[tokio::test(start_paused = true)]
async fn inputs_results_and_names_are_exported_only_on_request() {
    let tool = tool_fn("look", "Looks.", async |op: Op, _| Ok(op.key)).effects(|op| {
        let file = Effects::reads(Resource::new("files").child(&op.key));
        file.and(Effects::writes(Resource::local("notes")))
    });
    let sim = one_turn(Turn::new().op("look", "secret", 0).op("look", "[1]", 0));
    let outcome = ask(Agent::builder(sim).tool(tool)).await;

    let plain = json!({"tool": "look", "complete_ms": 0, "run_ms": 0, "reads": ["1/2"], "writes": ["local:3"]});
    assert_eq!(export(&outcome)[0]["calls"][0], plain);
    assert_eq!(export(&outcome)[0]["calls"][1]["reads"], json!(["1/4"]));

    let mut trace = TimingTrace::new();
    trace.add_with_content(&outcome.timeline, &outcome.messages);
    let calls = &rounds(&trace)[0]["calls"];
    assert_eq!(calls[0]["reads"], json!(["files/secret"]));
    assert_eq!(calls[0]["input"], json!({"key": "secret", "ms": 0}));
    assert_eq!((&calls[0]["result"], &calls[1]["result"]), (&json!("secret"), &json!([1])));
}
