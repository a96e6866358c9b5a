//! The three kinds of notice, in the middle of a deployment: `cargo run --example notices`.
//!
//! The model is scripted, so no key is needed.

use std::time::Duration;

use headstart::{
    Agent, BoxError,
    event::EventKind,
    message::Notice,
    tool,
    tool::{ToolContext, ToolError},
};
use headstart_sim::{Sim, Turn};
use serde_json::json;
use tokio::time::sleep;

/// Rolls the release out to one region.
#[tool]
async fn deploy(region: String, cx: ToolContext) -> Result<String, ToolError> {
    tokio::select! {
        () = sleep(Duration::from_secs(1)) => Ok(format!("{region} is on the new release.")),
        () = cx.cancelled() => Err(ToolError::new("The rollout was stopped part-way.")),
    }
}

fn model() -> Sim {
    let deploy = |region| Turn::new().call("deploy", json!({"region": region}));
    Sim::from_fn(move |asked| match asked.last_user_text() {
        text if text.contains("error_rate") => "Errors are up, so I stopped. Check Asia.".into(),
        text if text.starts_with("Do Asia") => deploy("asia"),
        text if text.starts_with("Deploy") => deploy("europe"),
        _ => "Release 2.4.".into(),
    })
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let session = Agent::builder(model()).tool(deploy()).build()?.session();
    let ms = Duration::from_millis;

    // Answered at once by a read-only fork, while Europe's rollout goes on.
    session.post_after(ms(300), Notice::user("Which release is this?").independent());
    // Regular: it waits for Europe's result.
    session.post_after(ms(600), Notice::user("Do Asia next."));
    // Stops Asia's rollout, and the model is asked again.
    session.post_after(ms(1500), Notice::new("monitor", json!({"error_rate": 0.12})).urgent());

    // A subscription has the events of every run, the fork's included.
    let mut events = session.subscribe();
    let run = session.send("Deploy release 2.4 to Europe.").start();
    while let Some(event) = events.next().await {
        let who = if event.run == run.id() { "main" } else { "fork" };
        match event.kind {
            EventKind::AsideStarted { notice, .. } => println!("{who}  asked {}", notice.payload()),
            EventKind::NoticeDelivered { source, .. } => println!("{who}  hears from {source}"),
            EventKind::CallQueued { call, .. } => println!("{who}  {} {}", call.name, call.input),
            EventKind::CallFinished { result, .. } => println!("{who}  → {:?}", result.status),
            EventKind::RunFinished { text, .. } => {
                println!("{who}  says: {text}");
                if event.run == run.id() {
                    break;
                }
            }
            _ => {}
        }
    }
    run.await?;
    Ok(())
}
