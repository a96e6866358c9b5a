//! An agent loop of your own, on async-openai, with only the scheduler from headstart.
//! `cargo run --example own_loop` plays it against a scripted model, and needs no key.

mod script;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use async_openai::{Client, config::OpenAIConfig, types::chat::FinishReason};
use futures_util::StreamExt;
use headstart::{
    BoxError, Dispatch, Effects, Resource,
    model::InputReader,
    schedule::{GateLayer, OrderLayer, Scheduler},
};
use serde_json::{Value, json};
use tower::{ServiceBuilder, ServiceExt, service_fn};

/// What a call touches. A call is its tool's name and its input.
async fn classify((tool, input): (String, Value)) -> Result<Effects, BoxError> {
    let file = Resource::new(input["file"].as_str().ok_or("`file` is missing")?);
    Ok(if tool == "read" { Effects::reads(file) } else { Effects::writes(file) })
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let script = script::Script::start().await?;
    let config = OpenAIConfig::new().with_api_base(script.url()).with_api_key("dummy");
    let client = Client::with_config(config);
    let scheduler = Scheduler::new();
    let tools = ServiceBuilder::new()
        .layer(OrderLayer::new(service_fn(classify)))
        .concurrency_limit(8)
        .timeout(Duration::from_secs(30))
        .layer(GateLayer::new())
        .service_fn(script::run_tool);

    let mut messages = vec![json!({"role": "user", "content": "Update the notes."})];
    let began = Instant::now();
    loop {
        let request = json!({"model": "scripted", "messages": messages, "tools": script::tools()});
        let mut reply = client.chat().create_stream(serde_json::from_value(request)?).await?;
        // An early return drops the batch, and then none of its calls starts any more.
        let batch = scheduler.batch(Dispatch::default());
        let (mut open, mut running) = (BTreeMap::new(), BTreeMap::new());
        let (mut text, mut finish) = (String::new(), None);
        while let Some(chunk) = reply.next().await {
            let Some(choice) = chunk?.choices.pop() else { continue };
            text.extend(choice.delta.content);
            finish = finish.or(choice.finish_reason);
            for piece in choice.delta.tool_calls.unwrap_or_default() {
                let Some(function) = piece.function else { continue };
                if let (Some(id), Some(name)) = (piece.id, function.name) {
                    // A call takes its place in line as it opens.
                    open.insert(piece.index, (id, name, InputReader::new(), batch.reserve()));
                }
                let Some((_, _, reader, _)) = open.get_mut(&piece.index) else { continue };
                if let Some(input) = reader.push(&function.arguments.unwrap_or_default())?
                    && let Some((id, name, _, place)) = open.remove(&piece.index)
                {
                    // The call starts at its closing brace, while the model writes the next.
                    let task = tools.clone().oneshot(place.with((name.clone(), input.decode()?)));
                    let function = json!({"name": name, "arguments": input.as_str()});
                    let call = json!({"id": id, "type": "function", "function": function});
                    running.insert(piece.index, (call, tokio::spawn(task)));
                }
            }
        }
        if !open.is_empty() || !matches!(finish, Some(FinishReason::Stop | FinishReason::ToolCalls))
        {
            let a_write_ran = batch.abort().write_started();
            return Err(format!("the reply was cut (a write had started: {a_write_ran})").into());
        }
        batch.commit();
        if running.is_empty() {
            script.report(&text, began.elapsed());
            return Ok(());
        }
        let calls: Vec<&Value> = running.values().map(|(call, _)| call).collect();
        messages.push(json!({"role": "assistant", "tool_calls": calls}));
        for (call, task) in running.into_values() {
            let content = task.await?.unwrap_or_else(|error| format!("Error: {error}"));
            messages.push(json!({"role": "tool", "tool_call_id": call["id"], "content": content}));
        }
    }
}
