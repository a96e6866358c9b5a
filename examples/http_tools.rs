//! Three tools behind an HTTP service, with effects declared by key.
//!
//! This is also the driver for the black-box judge in `benches/referee`, which plays the model,
//! hosts the tools and sets the environment: `REFEREE_URL` for the tools, `REFEREE_WIRE`
//! (`anthropic`, `responses`, `chat` or `hermes`), and that wire's usual base URL and key.

use std::env;

use headstart::{
    Agent, BoxError, Dispatch, Effects, Resource,
    model::{Anthropic, Hermes, OpenAi, Responses},
    tool::{DynTool, ToolError, tool_fn},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MODEL: &str = "claude-sonnet-5-6";

#[derive(Deserialize, Serialize, JsonSchema)]
struct Input {
    key: String,
    tag: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

impl Input {
    fn resource(&self) -> Resource {
        Resource::new("keys").child(&self.key)
    }
}

/// A tool that posts its input to the service, and returns the response's text.
fn remote(
    client: &reqwest::Client,
    service: &str,
    name: &str,
    description: &str,
) -> DynTool<Input> {
    let (client, url) = (client.clone(), format!("{service}/tool/{name}"));
    tool_fn(name, description, move |input: Input, _| {
        let request = client.post(&url).json(&input);
        async move {
            let response = request.send().await?;
            let (status, text) = (response.status(), response.text().await?);
            if status == 200 { Ok(text) } else { Err(ToolError::new(text)) }
        }
    })
}

// One thread, as the other runtimes have when they are compared with this one.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let service = env::var("REFEREE_URL").map_err(|_| "set REFEREE_URL to the tools' service")?;
    let agent = match env::var("REFEREE_WIRE").as_deref().unwrap_or("anthropic") {
        "anthropic" => Agent::builder(Anthropic::from_env(MODEL)?),
        "responses" => Agent::builder(Responses::from_env(MODEL)?),
        "chat" => Agent::builder(OpenAi::from_env(MODEL)?),
        "hermes" => Agent::builder(Hermes::new(OpenAi::from_env(MODEL)?)),
        other => {
            let wires = "anthropic, responses, chat or hermes";
            return Err(format!("REFEREE_WIRE is {other:?}: use {wires}").into());
        }
    };
    let client = reqwest::Client::new();
    let tool = |name, description| remote(&client, &service, name, description);
    let agent = agent
        .tool(tool("lookup", "Read a key.").effects(|input| Effects::reads(input.resource())))
        .tool(tool("update", "Change a key.").effects(|input| Effects::writes(input.resource())))
        .tool(
            tool("send", "Send a key. This cannot be undone.")
                .effects(|input| Effects::writes(input.resource()))
                .irreversible(),
        )
        // `update` may start before its reply has ended. By default only `lookup` would.
        .dispatch(Dispatch::Eager)
        .max_rounds(1000)
        .build()?;
    println!("{}", agent.query("Do the work.").await?.text);
    Ok(())
}
