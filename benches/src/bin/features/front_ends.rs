//! The streams for chat front ends, beside reading the same run's own events.

use futures_util::StreamExt;
use headstart::{Agent, BoxError, session::Session};
use headstart_benches::scaling::instant;
use headstart_sim::Turn;
use headstart_ui::{ag_ui, ai_sdk};
use serde_json::json;

use crate::{
    project::{Text, in_bytes},
    table::{compare, sizes, timed},
};

pub async fn measure() -> Result<(), BoxError> {
    let message = json!({"id": "m", "role": "user", "parts": [{"type": "text", "text": "Go."}]});
    let ai_sdk: ai_sdk::Request =
        serde_json::from_value(json!({"id": "c", "messages": [message]}))?;
    let message = json!({"id": "m", "role": "user", "content": "Go."});
    let ag_ui: ag_ui::Request =
        serde_json::from_value(json!({"threadId": "c", "runId": "r", "messages": [message]}))?;

    let mut text = Text::new()?;
    for bytes in sizes(1_000, 100_000, 100) {
        // One delta for each token, as a hosted model sends them.
        let answer = Turn::new().delta_size(4).text(text.draw(bytes));
        let session = || -> Result<Session, BoxError> {
            Ok(Agent::builder(instant([answer.clone()])).build()?.session())
        };
        let events = async || {
            let session = session()?;
            timed(async {
                let mut run = session.send("Go.");
                while run.next().await.is_some() {}
                Ok(run.await?)
            })
            .await
        };
        let to_ai_sdk = async || {
            let (session, request) = (session()?, ai_sdk.clone());
            timed(async { Ok(request.answer(&session, |run| run).await?.count().await) }).await
        };
        let to_ag_ui = async || {
            let (session, request) = (session()?, ag_ui.clone());
            timed(async { Ok(request.answer(&session, |run| run).await?.count().await) }).await
        };
        let what = format!("stream, an answer of {}", in_bytes(bytes));
        compare(&format!("AI SDK {what}"), to_ai_sdk, "the run's own events", events).await?;
        compare(&format!("AG-UI {what}"), to_ag_ui, "the run's own events", events).await?;
    }
    Ok(())
}
