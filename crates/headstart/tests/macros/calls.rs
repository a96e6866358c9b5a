//! What happens when a model calls a tool.

use std::{num::ParseIntError, time::Duration};

use headstart::{
    Agent, Effects, Resource,
    message::CallStatus::{self, Failed, Finished},
    tool,
    tool::{DynTool, ToolContext, ToolError, ToolOutput},
};
use headstart_sim::{Sim, Turn};
use serde_json::json;

/// The status and text of each call of `turn`.
async fn answers(tools: Vec<DynTool>, turn: Turn) -> Vec<(CallStatus, String)> {
    let sim = Sim::new([turn, Turn::new().text("Done.")]);
    Agent::builder(sim.clone()).tools(tools).build().unwrap().query("Go.").await.unwrap();
    sim.requests()[1].last_results().iter().map(|result| (result.status, result.text())).collect()
}

#[tokio::test]
async fn each_parameter_gets_its_value() {
    /// Echo.
    #[tool]
    async fn echo(
        r#type: String,
        context: ToolContext,
        input: Option<u8>,
        #[serde(default, rename = "CX")] cx: u8,
        #[cfg(any())] absent: u8,
    ) -> String {
        format!("{type} {} {input:?} {cx}", context.call_id())
    }

    let turn = Turn::new().call("echo", json!({"type": "a", "input": 1, "CX": 2})).id("one");
    let turn = turn.call("echo", json!({"type": "b"})).id("two").call("echo", json!({}));
    let answers = answers(vec![echo()], turn).await;
    assert_eq!(answers[0], (Finished, "a one Some(1) 2".into()));
    assert_eq!(answers[1], (Finished, "b two None 0".into()));
    assert!(answers[2].0 == Failed && answers[2].1.contains("\"type\""), "{answers:?}");
}

#[tokio::test]
async fn outputs_and_errors_of_every_kind_are_converted() {
    /// A.
    #[tool]
    async fn bare() -> &'static str {
        "bare"
    }
    /// B.
    #[tool]
    async fn parse(text: String) -> Result<ToolOutput, ToolError> {
        ToolOutput::json(&[text.parse::<u8>()?])
    }
    /// C.
    #[tool(pure)]
    async fn typed() -> Result<(), ParseIntError> {
        "".parse::<u8>().map(drop)
    }
    /// D.
    #[tool]
    async fn worded() -> Result<serde_json::Value, String> {
        Err("No.".into())
    }

    let tools = vec![bare(), parse(), typed(), worded()];
    let turn = Turn::new().call("bare", json!({})).call("parse", json!({"text": "7"}));
    let answers = answers(tools, turn.call("typed", json!({})).call("worded", json!({}))).await;
    assert_eq!(answers[..2], [(Finished, "bare".into()), (Finished, "[7]".into())]);
    assert!(answers[2].0 == Failed && answers[2].1.contains("empty string"), "{answers:?}");
    assert!(answers[3].0 == Failed && answers[3].1.contains("No."), "{answers:?}");
}

#[tokio::test(start_paused = true)]
async fn effects_from_the_parameters_order_the_calls() {
    /// Takes a second, and says at which second it began.
    #[tool(effects = Effects::writes(Resource::new("stock").child(sku)))]
    async fn restock(sku: String, cx: ToolContext) -> Result<String, &'static str> {
        let began = cx.get::<tokio::time::Instant>().ok_or("no clock")?.elapsed().as_secs();
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(format!("{sku} at {began}"))
    }

    let call = |turn: Turn, sku| turn.call("restock", json!({"sku": sku}));
    let sim = Sim::new([["a", "b", "a"].into_iter().fold(Turn::new(), call), "Done.".into()]);
    let agent = Agent::builder(sim.clone()).tool(restock()).context(tokio::time::Instant::now());
    agent.build().unwrap().query("Go.").await.unwrap();

    let texts: Vec<_> = sim.requests()[1].last_results().iter().map(|it| it.text()).collect();
    assert_eq!(texts, ["a at 0", "b at 0", "a at 1"]);
}
