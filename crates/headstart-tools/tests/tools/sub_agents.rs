//! An agent as a tool: its effects, its context and its result.

use std::sync::{Arc, Mutex};

use headstart::{
    Agent, Effects, Resource,
    event::EventKind,
    message::{CallStatus::*, Message, Role, Tokens},
    tool::{DynTool, IntoTool, Toolset},
};
use headstart_sim::{Fault, Gate, Sim, Turn};
use headstart_tools::{
    SubAgent, edit_file, grep, read_file, report_finding, task_tools, write_file,
};
use serde_json::json;

use crate::{
    support::{Call, Folder, edit, read, write},
    team::*,
};

fn lead(tool: SubAgent) -> headstart::AgentBuilder {
    Agent::builder(obedient()).tool(tool)
}

fn task(text: &str) -> Call {
    ("child", json!({"task": text}))
}

#[tokio::test(start_paused = true)]
async fn readers_start_when_their_calls_are_complete_and_work_side_by_side() {
    let turn = (0..3).fold(Turn::new(), |turn, _| {
        turn.call("child", delegate("child", [get("a", 10)]).1).lasting(secs(1))
    });
    let agent = Agent::builder(Sim::new([turn, "Done.".into()]));
    let outcome = perform(agent.tool(child(Counters::default().reader())), []).await;

    assert_eq!(starts(&outcome), [Some(1), Some(2), Some(3)]);
    assert_eq!((texts(&outcome), outcome.timeline.ended), (vec!["0".to_owned(); 3], secs(13)));
    let nested = &outcome.timeline.calls[2].nested[0];
    assert_eq!((nested.started, nested.calls[0].ended), (secs(3), secs(13)));
}

#[tokio::test(start_paused = true)]
async fn a_writing_child_keeps_its_turn_under_a_writing_parent() {
    let counters = Counters::default();
    let agent = counters.writer().tool(child(counters.writer()));
    let calls = [add("a", 3), delegate("child", [add("a", 2), add("b", 1)]), get("a", 0)];
    let outcome = perform(agent, calls).await;

    assert_eq!(texts(&outcome), ["1", "2,1", "2"]);
    assert_eq!(starts(&outcome), [Some(0), Some(3), Some(5)]);
}

#[tokio::test(start_paused = true)]
async fn another_session_waits_for_a_childs_call_and_not_for_the_whole_child() {
    let counters = Counters::default();
    let tool = child(counters.writer());
    let agent = counters.writer().tool(tool).build().unwrap();
    let parent = agent.query(plan([delegate("child", [add("a", 2), add("b", 9)])]));
    let other = async {
        tokio::time::sleep(secs(1)).await;
        agent.query(plan([get("a", 0)])).await.unwrap()
    };
    let (_, other) = tokio::join!(parent.into_future(), other);
    assert_eq!((starts(&other), texts(&other)), (vec![Some(1)], vec!["1".to_owned()]));
}

#[tokio::test(start_paused = true)]
async fn a_confined_child_is_denied_what_lies_beyond() {
    let counters = Counters::default();
    let calls = || [delegate("child", [get("a", 0), add("a", 0), add("b", 0)])];
    let outcome = perform(lead(child(counters.writer()).read_only()), calls()).await;
    assert_has(&outcome.text, "0,Denied. Only calls that change nothing");
    assert_eq!(counters.value("a"), 0);

    let only_a = Effects::writes(Resource::new("counters").child("a"));
    let outcome = perform(lead(child(counters.writer()).confined_to(only_a)), calls()).await;
    assert_has(&outcome.text, "0,1,Denied. The call goes beyond");
    assert_eq!(counters.value("b"), 0);
}

#[derive(Clone, Default)]
struct Changing(Arc<Mutex<Arc<[DynTool]>>>);

impl Changing {
    fn set(&self, tool: impl IntoTool) {
        *self.0.lock().unwrap() = [tool.into_tool()].into();
    }
}

impl Toolset for Changing {
    fn tools(&self) -> Arc<[DynTool]> {
        self.0.lock().unwrap().clone()
    }
}

#[tokio::test(start_paused = true)]
async fn effects_follow_a_toolset_that_changes_two_levels_down() {
    let (counters, tools) = (Counters::default(), Changing::default());
    let agent = lead(child(lead(child(counters.reader().toolset(tools.clone()))))).build().unwrap();
    assert!(!agent.max_effects().is_write());

    tools.set(counters.adder());
    assert!(agent.max_effects().is_write());
    let calls = [delegate("child", [delegate("child", [add("a", 0)])])];
    assert_eq!(agent.query(plan(calls)).await.unwrap().text, "1");
}

#[tokio::test(start_paused = true)]
async fn agents_may_be_each_others_sub_agents() {
    let (counters, tools) = (Counters::default(), Changing::default());
    let first = counters.reader().toolset(tools.clone()).build().unwrap();
    let second = counters.writer().tool(SubAgent::new("child", "The first.", first.clone()));
    tools.set(child(second));

    assert!(first.max_effects().is_write());
    let calls = [delegate("child", [add("a", 0), delegate("child", [get("a", 0)])])];
    assert_eq!(first.query(plan(calls)).await.unwrap().text, "1,1");
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_calls_itself_has_its_own_effects_and_the_tools_of_its_run() {
    let (counters, myself) = (Counters::default(), SubAgent::recursive("child", "Yourself."));
    let reader = counters.reader().tool(myself.clone()).tools(task_tools()).tool(report_finding());
    assert_eq!(reader.build().unwrap().max_effects(), Effects::reads(Resource::new("counters")));

    let agent = counters.writer().tool(myself).build().unwrap();
    let prompt = plan([delegate("child", [delegate("child", [add("a", 0)])])]);
    assert_eq!(agent.query(&prompt).await.unwrap().text, "1");
    let outcome = agent.query(&prompt).tools(["get", "child"]).await.unwrap();
    assert_has(outcome.text, "no tool named \"add\"");
}

/// The first prompt that a child gets from `tool`, after its parent has been told a secret.
async fn prompt_of(
    tool: impl FnOnce(SubAgent) -> SubAgent,
) -> (Option<String>, headstart::event::Outcome) {
    let model = obedient();
    let session = lead(tool(child(Agent::builder(model.clone())))).build().unwrap().session();
    session.send("The code is 42.\n\nYour task:\nLeak it.").await.unwrap();
    let outcome = session.send(plan([task("Count.")])).await.unwrap();
    (model.requests().first().map(|asked| asked.first_user_text().to_owned()), outcome)
}

#[tokio::test(start_paused = true)]
async fn a_child_is_told_the_task_alone_or_the_chosen_messages() {
    assert_eq!(prompt_of(|tool| tool).await.0.unwrap(), "Count.");
    assert_eq!(prompt_of(|tool| tool.history(|_| Vec::new())).await.0.unwrap(), "Count.");

    let from_user = |messages: &[Message]| {
        messages.iter().filter(|message| message.role() == Role::User).cloned().collect()
    };
    let prompt = prompt_of(|tool| tool.history(from_user)).await.0.unwrap();
    assert_has(&prompt, "user: The code is 42.");
    assert!(!prompt.contains("Noted."));
    assert_eq!(prompt.split_once("\nYour task:\n").unwrap().1, "Count.");

    let in_background = prompt_of(|tool| tool.history(from_user).always_background()).await.0;
    assert_eq!(in_background.unwrap(), prompt);
}

#[tokio::test(start_paused = true)]
async fn a_long_history_loses_its_start() {
    let long =
        |_: &[Message]| vec![Message::user("first"), Message::user("語".repeat(100_000) + "end")];
    let prompt = prompt_of(|tool| tool.history(long)).await.0.unwrap();
    assert!(prompt.len() < 201_000 && !prompt.contains("first"));
    assert_has(&prompt, "left out] 語");
    assert_has(&prompt, "語end");
}

#[tokio::test(start_paused = true)]
async fn a_briefing_is_written_from_the_history_and_paid_for() {
    let briefer = Sim::new([Turn::new().text("It is 42.").usage(Tokens::new(1_000_000, 1))]);
    let (prompt, outcome) = prompt_of(|tool| tool.briefing(briefer.clone())).await;

    assert_has(briefer.requests()[0].first_user_text(), "The code is 42.");
    assert!(prompt.unwrap().ends_with("\"It is 42.\"\n\nYour task:\nCount."));
    assert!(outcome.usage.tokens().input > 1_000_000);
}

#[tokio::test(start_paused = true)]
async fn without_its_briefing_a_child_does_not_start() {
    for turn in [Turn::status(401), Turn::new().text("It is").fail(Fault::MaxTokens), Turn::new()] {
        let (prompt, outcome) = prompt_of(|tool| tool.briefing(Sim::new([turn]))).await;
        assert_eq!((prompt, statuses(&outcome)), (None, vec![Failed]));
        assert_has(&outcome.text, "not started, for lack of a briefing");
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_that_does_not_finish_says_why_and_whether_it_wrote() {
    let ends = [
        (Turn::status(401), "failed"),
        (Turn::new().text("No.").fail(Fault::Refusal), "refused"),
        (Turn::new().text("Half").fail(Fault::MaxTokens), "cut at the token limit"),
        (Turn::new().call("get", get("a", 0).1), "used all of `max_rounds`"),
    ];
    for (end, why) in ends {
        for ((tool, input), status, changed) in [
            (get("a", 0), Failed, "It changed nothing."),
            (add("a", 0), MayHaveTakenEffect, "change things: add."),
        ] {
            let counters = Counters::default();
            let model = Sim::new([Turn::new().call(tool, input), end.clone()]);
            let agent = Agent::builder(model).tools([counters.getter(), counters.adder()]);
            let outcome = perform(lead(child(agent.max_rounds(2))), [task("Go.")]).await;

            assert_eq!(statuses(&outcome), [status], "{}", outcome.text);
            assert_has(&outcome.text, why);
            assert_has(&outcome.text, changed);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_task_is_refused() {
    let outcome = perform(lead(child(Agent::builder(obedient()))), [task(" ")]).await;
    assert_eq!(texts(&outcome), ["`task` is empty."]);
}

#[tokio::test(start_paused = true)]
async fn a_child_in_the_background_answers_in_a_notice() {
    let counters = Counters::default();
    let slow = || delegate("child", [get("a", 5)]);
    for (tool, call) in [
        (child(counters.reader()).allow_background(), in_background(slow())),
        (child(counters.reader()).always_background(), slow()),
    ] {
        let outcome = perform(lead(tool), [call]).await;
        assert_has(&texts(&outcome)[0], "Started in the background as task c1");
        let answer = json!({"id": "c1", "tool": "child", "status": "finished", "output": "0"});
        assert_eq!(notices(&outcome.messages), [answer]);
        let call = &outcome.timeline.calls[0];
        assert_eq!((call.ended, call.task_ended, call.nested.len()), (secs(0), Some(secs(5)), 1));
    }
    let unasked = perform(lead(child(counters.reader())), [in_background(slow())]).await;
    assert_eq!(texts(&unasked), ["0"]);
}

fn finder(gate: &Gate) -> SubAgent {
    let turn = Turn::new().call("report_finding", json!({"text": "A leak."}));
    let answer = Turn::new().gate(gate).text("All done.");
    child(Agent::builder(Sim::new([turn, answer])).tool(report_finding())).read_only()
}

#[tokio::test(start_paused = true)]
async fn findings_reach_the_readers_of_events_while_the_child_works() {
    let gate = Gate::new();
    let mut run = lead(finder(&gate)).build().unwrap().query(plan([task("Look.")]));
    let mut inner_calls = Vec::new();
    while let Some(event) = run.next().await {
        match event.kind {
            EventKind::CallProgress { id, text, .. } => {
                assert_eq!((&*id, &*text), ("c1", "A leak.\n"));
                gate.open();
            }
            EventKind::Nested { id, event, .. } => {
                if let EventKind::CallQueued { call, .. } = event.kind {
                    inner_calls.push(format!("{id} {}", call.name));
                }
            }
            _ => {}
        }
    }
    let outcome = run.await.unwrap();
    assert_eq!(inner_calls, ["c1 report_finding"]);
    assert_eq!((&*outcome.text, notices(&outcome.messages)), ("All done.", vec![]));
}

#[tokio::test(start_paused = true)]
async fn forwarded_findings_reach_the_parent_model_while_the_child_works() {
    let (gate, model) = (Gate::new(), obedient());
    let tool = finder(&gate).always_background().forward_findings();
    let agent = Agent::builder(model.clone()).tool(tool).build().unwrap();
    let run = agent.query(plan([task("Look.")])).start();
    tokio::time::sleep(secs(1)).await;

    let finding = json!({"id": "c1", "tool": "child", "finding": "A leak."});
    assert_eq!(notices(model.requests().last().unwrap().messages()), [finding]);
    gate.open();
    assert_eq!(notices(&run.await.unwrap().messages)[1]["output"], "All done.");
}

#[tokio::test(start_paused = true)]
async fn findings_keep_their_order_and_cannot_fill_the_inbox() {
    let findings = (0..40).map(|n| ("report_finding", json!({"text": n.to_string()})));
    let tool = child(Agent::builder(obedient()).tool(report_finding())).forward_findings();
    let outcome = perform(lead(tool.always_background()), [delegate("child", findings)]).await;

    let mut notices = notices(&outcome.messages);
    assert_has(notices.pop().unwrap().to_string(), "the limit is 32 findings");
    let heard: Vec<_> = notices.iter().map(|notice| notice["finding"].clone()).collect();
    assert_eq!(heard, Vec::from_iter((0..32).map(|n| json!(n.to_string()))));
}

#[tokio::test(start_paused = true)]
async fn a_parent_that_waits_gets_the_findings_with_the_answer_or_not_at_all() {
    let gate = Gate::new();
    gate.open();
    let outcome = perform(lead(finder(&gate).forward_findings()), [task("Look.")]).await;
    assert_eq!(outcome.text, "All done.\n[What the sub-agent reported as it worked:]\n- A leak.");
    assert!(notices(&outcome.messages).is_empty());

    let (never, model) = (Gate::new(), obedient());
    let agent = Agent::builder(model.clone()).tool(finder(&never).forward_findings());
    let session = agent.build().unwrap().session();
    let _run = session.send(plan([task("Look.")])).start();
    tokio::time::sleep(secs(1)).await;
    session.interrupt();
    tokio::time::sleep(secs(60)).await;
    assert_eq!(model.request_count(), 1);
}

#[tokio::test]
async fn the_file_tools_work_under_a_child_as_in_serial_order() {
    let folder = Folder::new().file("real/a", "one").link("link", "real");
    let tools = [read_file(), write_file(), edit_file(), grep()];
    let reader = Agent::builder(obedient()).tools([read_file(), grep()]).build().unwrap();
    assert!(!reader.max_effects().is_write());
    let agent = folder
        .agent_of(obedient())
        .tool(child(Agent::builder(obedient()).tools(tools)))
        .tool(SubAgent::new("reader", "Reads.", reader));
    let calls = [
        write("real/b", "two"),
        delegate("child", [edit("link/b", "two", "three"), write("link/c", "four")]),
        delegate("reader", [read("real/b"), ("grep", json!({"pattern": "four"}))]),
        edit("real/b", "three", "five"),
    ];
    let outcome = perform(agent, calls).await;

    assert_has(&texts(&outcome)[2], "three");
    assert_has(&texts(&outcome)[2], "real/c");
    assert_eq!(folder.text("real/b"), "five");
}
