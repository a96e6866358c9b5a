//! Agents, and clients of both protocols.

use std::time::Duration;

use futures_util::StreamExt;
use headstart::{
    Agent, AgentBuilder, Effects, Resource,
    message::ToolSpec,
    policy::{Hooks, Verdict},
    session::Session,
    tool::{DynTool, external_tool, tool_fn},
};
use headstart_sim::{Sim, Turn};
use headstart_ui::{EventData, View, ag_ui, ai_sdk};
use serde_json::{Value, json};

pub(crate) const PAUSE: Duration = Duration::from_millis(10);

/// An agent with the write `save`.
pub(crate) fn agent(turns: impl IntoIterator<Item = Turn>) -> AgentBuilder {
    let save =
        tool_fn("save", "Saves.", |_: serde_json::Map<String, Value>, _| async { Ok("Saved.") });
    Agent::builder(Sim::new(turns))
        .tool(save.fixed_effects(Effects::writes(Resource::new("notes"))))
}

pub(crate) fn session(agent: AgentBuilder) -> Session {
    agent.build().unwrap().session()
}

pub(crate) fn deferring(agent: AgentBuilder) -> AgentBuilder {
    agent.hooks(Hooks::new().guard(|_| async { Ok(Verdict::Defer) }))
}

pub(crate) async fn read(data: EventData) -> Vec<Value> {
    let data: Vec<String> = data.collect().await;
    data.iter().filter(|it| *it != "[DONE]").map(|it| serde_json::from_str(it).unwrap()).collect()
}

pub(crate) fn user(text: &str) -> Value {
    json!({"id": text, "role": "user", "parts": [{"type": "text", "text": text}]})
}

pub(crate) fn chat(messages: Value) -> ai_sdk::Request {
    serde_json::from_value(json!({"id": "c", "messages": messages})).unwrap()
}

pub(crate) async fn post(view: impl Into<View>, request: ai_sdk::Request) -> Vec<Value> {
    read(request.answer(view, |run| run).await.unwrap()).await
}

pub(crate) async fn run_agent(view: impl Into<View>, messages: Value) -> Vec<Value> {
    read(input(messages).answer(view, |run| run).await.unwrap()).await
}

/// What a client of the AI SDK would have on its screen: text, and calls in brackets.
pub(crate) fn screen(chunks: &[Value]) -> String {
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

pub(crate) fn of_type<'a>(chunks: &'a [Value], kind: &str) -> Vec<&'a Value> {
    chunks.iter().filter(|chunk| chunk["type"] == kind).collect()
}

pub(crate) fn input(messages: Value) -> ag_ui::Request {
    serde_json::from_value(json!({"threadId": "t", "runId": "r", "messages": messages})).unwrap()
}

/// An AG-UI client's messages, when it has only this prompt.
pub(crate) fn asking(text: &str) -> Value {
    json!([{"id": "u", "role": "user", "content": text}])
}

/// A view with every grant but that of errors.
pub(crate) fn trusted(session: &Session) -> View {
    let view = View::new(session).show_reasoning().show_tools(|_| true);
    view.allow_approvals(|_| true).run_in_client(|_| true)
}

/// A tool that runs elsewhere.
pub(crate) fn locate() -> DynTool {
    external_tool(ToolSpec::new("locate", "Where the user is.", json!({"type": "object"})))
}
