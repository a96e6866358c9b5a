//! The two protocols, on the scripted model. `scripts/ui/test.sh` reads them with the real clients.

use std::time::Duration;

use futures_util::StreamExt;
use headstart::{
    Agent, AgentBuilder, ErrorKind,
    message::ToolSpec,
    policy::{Hooks, Verdict},
    session::Session,
    tool::{external_tool, tool_fn},
};
use headstart_sim::{Fault, Gate, Sim, Turn};
use headstart_ui::{EventData, ag_ui, ai_sdk};
use serde_json::{Value, json};

const PAUSE: Duration = Duration::from_millis(10);

/// An agent with the write `save`.
fn agent(turns: impl IntoIterator<Item = Turn>) -> AgentBuilder {
    let save =
        tool_fn("save", "Saves.", |_: serde_json::Map<String, Value>, _| async { Ok("Saved.") });
    let save = save.fixed_effects(headstart::Effects::writes(headstart::Resource::new("notes")));
    Agent::builder(Sim::new(turns)).tool(save).dispatch(headstart::Dispatch::Eager)
}

fn session(agent: AgentBuilder) -> Session {
    agent.build().unwrap().session()
}

fn deferring(agent: AgentBuilder) -> AgentBuilder {
    agent.hooks(Hooks::new().guard(|_| async { Ok(Verdict::Defer) }))
}

async fn read(data: EventData) -> Vec<Value> {
    let data: Vec<String> = data.collect().await;
    data.iter().filter(|it| *it != "[DONE]").map(|it| serde_json::from_str(it).unwrap()).collect()
}

fn user(text: &str) -> Value {
    json!({"id": text, "role": "user", "parts": [{"type": "text", "text": text}]})
}

fn chat(messages: Value) -> ai_sdk::Request {
    serde_json::from_value(json!({"id": "c", "messages": messages})).unwrap()
}

async fn post(session: &Session, request: ai_sdk::Request) -> Vec<Value> {
    read(request.answer(session, |run| run).await.unwrap()).await
}

async fn run_agent(session: &Session, messages: Value) -> Vec<Value> {
    let body = json!({"threadId": "t", "runId": "r", "messages": messages});
    let request: ag_ui::Request = serde_json::from_value(body).unwrap();
    read(request.answer(session, |run| run).await.unwrap()).await
}

/// What a client of the AI SDK would have on its screen: text, and calls in brackets.
fn screen(chunks: &[Value]) -> String {
    let (mut shown, mut step) = (String::new(), 0);
    for chunk in chunks {
        match chunk["type"].as_str().unwrap() {
            "start-step" => step = shown.len(),
            "reset-step" => shown.truncate(step),
            "text-delta" => shown += chunk["delta"].as_str().unwrap(),
            "tool-input-start" => shown += &format!("[{}]", chunk["toolName"].as_str().unwrap()),
            "tool-output-available" => shown += &format!("={}", chunk["output"]),
            _ => {}
        }
    }
    shown
}

fn of_type<'a>(chunks: &'a [Value], kind: &str) -> Vec<&'a Value> {
    chunks.iter().filter(|chunk| chunk["type"] == kind).collect()
}

fn broken_after_a_write() -> [Turn; 2] {
    let turn = Turn::new().text("Saving.").call("save", json!({})).wait(PAUSE);
    [turn.raw_call("save", r#"{"a": "#).unclosed().fail(Fault::Disconnect), "Done.".into()]
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_breaks_after_a_write_shows_only_what_the_history_keeps() {
    let chunks = post(&session(agent(broken_after_a_write())), chat(json!([user("Go.")]))).await;
    assert_eq!(screen(&chunks), r#"Saving.[save]="Saved."Done."#);
    assert_eq!(of_type(&chunks, "reset-step").len(), 1);

    let prompt = json!([{"id": "u", "role": "user", "content": "Go."}]);
    let events = run_agent(&session(agent(broken_after_a_write())), prompt.clone()).await;
    assert_eq!(of_type(&events, "MESSAGES_SNAPSHOT")[0]["messages"], prompt);
    assert_eq!(of_type(&events, "TOOL_CALL_START").len(), of_type(&events, "TOOL_CALL_END").len());
}

#[tokio::test(start_paused = true)]
async fn reasoning_that_is_taken_back_is_emptied_for_ag_ui() {
    let turns = [Turn::new().thinking("Hmm.").text("No").fail(Fault::Disconnect), "Yes.".into()];
    let prompt = json!([{"id": "u", "role": "user", "content": "Go."}]);
    let events = run_agent(&session(agent(turns)), prompt).await;
    let kept = &of_type(&events, "MESSAGES_SNAPSHOT")[0]["messages"];
    assert_eq!((&kept[1]["role"], &kept[1]["content"]), (&json!("reasoning"), &json!("")));
}

#[tokio::test(start_paused = true)]
async fn several_decisions_are_one_response_and_a_reconnect_draws_the_whole_answer() {
    let gate = Gate::new();
    let calls = Turn::new().text("Both.").call("save", json!({})).id("a");
    let turns = [calls.call("load", json!({})).id("b"), Turn::new().text("Done.").gate(&gate)];
    let load = tool_fn("load", "Loads.", |_: serde_json::Map<String, Value>, _| async { Ok("") });
    let session =
        session(deferring(agent(turns).tool(load.effects(|_| headstart::Effects::pure()))));
    let first = post(&session, chat(json!([user("Go.")]))).await;
    assert_eq!(of_type(&first, "tool-approval-request").len(), 2);

    let mut messages = json!(ai_sdk::messages(&session));
    assert_eq!(messages[1]["id"], first[0]["messageId"]);
    for (part, approved) in [(2, true), (3, false)] {
        messages[1]["parts"][part]["state"] = json!("approval-responded");
        messages[1]["parts"][part]["approval"]["approved"] = json!(approved);
    }
    let request = chat(messages);
    assert!(request.has_decisions());
    let second = request.answer(&session, |run| run).await.unwrap();
    gate.reached().await;
    let joined = ai_sdk::reconnect(&session).unwrap();
    gate.open();

    let (second, joined) = (read(second).await, read(joined).await);
    assert_eq!(screen(&second), r#"="Saved."Done."#);
    assert_eq!(
        (of_type(&second, "tool-output-denied").len(), of_type(&second, "finish").len()),
        (1, 1)
    );
    assert_eq!(screen(&joined), r#"Both.[save][load]="Saved."Done."#);
    assert_eq!(joined[0], first[0]);
    assert_eq!(screen(&read(ai_sdk::reconnect(&session).unwrap()).await), screen(&joined));
    let again = request.answer(&session, |run| run).await;
    assert_eq!(again.err().unwrap().kind(), ErrorKind::NotFound);
}

#[tokio::test(start_paused = true)]
async fn a_client_can_edit_a_prompt_but_not_the_rest_of_the_history() {
    let session = session(agent(["1.", "2.", "3."].map(Turn::from)));
    post(&session, chat(json!([user("Made up."), user("One.")]))).await;
    post(&session, chat(json!([user("Two.")]))).await;
    let edit = |earlier: &str| {
        let body =
            json!({"id": "c", "messageId": "New.", "messages": [user(earlier), user("New.")]});
        serde_json::from_value::<ai_sdk::Request>(body).unwrap()
    };
    let stale = edit("Other.").answer(&session, |run| run).await;
    assert_eq!(stale.err().unwrap().kind(), ErrorKind::InvalidRequest);

    post(&session, edit("One.")).await;
    let texts: Vec<String> = session.messages().iter().map(|message| message.text()).collect();
    assert_eq!(texts, ["One.", "1.", "New.", "3."]);
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_runs_in_the_client_is_handed_out_once_and_its_result_is_taken() {
    let start = || {
        let turns = [Turn::new().call("locate", json!({})).id("a"), "Done.".into()];
        let spec = ToolSpec::new("locate", "Where the user is.", json!({"type": "object"}));
        session(agent(turns).tool(external_tool(spec)))
    };
    let handed_out = |chunks: &[Value]| chunks.iter().any(|it| it["providerExecuted"] == false);
    let result = |session: &Session| session.messages()[2].results().next().unwrap().text();

    let session = start();
    assert!(handed_out(&post(&session, chat(json!([user("Go.")]))).await));
    assert!(!handed_out(&read(ai_sdk::reconnect(&session).unwrap()).await));
    let part = json!({"type": "tool-locate", "toolCallId": "a", "state": "output-available", "output": "Oslo"});
    post(&session, chat(json!([{"role": "assistant", "parts": [part]}]))).await;
    assert_eq!(result(&session), "Oslo");

    let session = start();
    let events = run_agent(&session, json!([{"id": "u", "role": "user", "content": "Go."}])).await;
    assert_eq!(events.last().unwrap()["outcome"]["pendingToolCallIds"], json!(["a"]));
    let message = json!({"id": "m", "role": "tool", "toolCallId": "a", "content": "Oslo"});
    let events = run_agent(&session, json!([message])).await;
    assert_eq!((result(&session), of_type(&events, "TOOL_CALL_RESULT").len()), ("Oslo".into(), 0));
}

#[tokio::test(start_paused = true)]
async fn ag_ui_hands_a_clients_tool_out_after_the_approval_in_the_same_reply() {
    let calls = Turn::new().call("locate", json!({})).id("a").call("save", json!({})).id("b");
    let spec = ToolSpec::new("locate", "Where the user is.", json!({"type": "object"}));
    let defer_saves = Hooks::new().guard(async |call| {
        Ok(if call.name() == "save" { Verdict::Defer } else { Verdict::Allow })
    });
    let session = session(agent([calls]).tool(external_tool(spec).pure()).hooks(defer_saves));
    let events = run_agent(&session, json!([{"id": "u", "role": "user", "content": "Go."}])).await;
    assert_eq!(events.last().unwrap()["outcome"]["interrupts"][0]["id"], "b");

    let resume = json!([{"interruptId": "b", "status": "resolved", "payload": {"approved": true}}]);
    let body = json!({"threadId": "t", "runId": "r2", "messages": [], "resume": resume});
    let request: ag_ui::Request = serde_json::from_value(body).unwrap();
    let events = read(request.answer(&session, |run| run).await.unwrap()).await;
    assert_eq!(events.last().unwrap()["outcome"]["pendingToolCallIds"], json!(["a"]));
}

#[tokio::test(start_paused = true)]
async fn a_failure_ends_the_stream_without_its_details() {
    let chunks = post(&session(agent([Turn::status(401)])), chat(json!([user("Go.")]))).await;
    assert_eq!(chunks.last(), Some(&json!({"type": "error", "errorText": "The run failed."})));
}
