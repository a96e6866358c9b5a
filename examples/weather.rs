//! An agent with one tool. Set `ANTHROPIC_API_KEY`, then `cargo run --example weather`.

use headstart::{Agent, BoxError, model::Anthropic, tool};

/// Current weather for one city.
#[tool(pure)]
async fn weather(city: String) -> String {
    format!("18 °C and clear in {city}") // Call your weather service here.
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let model = Anthropic::from_env("claude-sonnet-5-6")?;
    let agent = Agent::builder(model).system("Be brief.").tool(weather()).build()?;

    // Tokyo's lookup runs while the model is still writing the call for Osaka.
    let outcome = agent.query("Is it warmer in Tokyo or Osaka?").await?;
    println!("{}", outcome.text);
    Ok(())
}
