//! The second scene's task: one call in each reply, which an early start cannot speed up.

use std::time::Duration;

use headstart::{
    AgentBuilder,
    message::Message,
    read_ahead::{self, Guess, Prediction, ReadAhead},
    tool,
};
use headstart_sim::{Conversation, Turn};
use serde_json::{Value, json};
use tokio::time::sleep;

pub(super) const PROMPT: &str = "I am Ada. Where are my last two orders?";

const TOOL_TIME: Duration = Duration::from_millis(200);
const MAX_AGE: Duration = Duration::from_secs(60);

pub(super) fn with_tools(agent: AgentBuilder) -> AgentBuilder {
    agent.tool(find_customer()).tool(order())
}

pub(super) fn predictions() -> ReadAhead {
    ReadAhead::new().predict(next_read)
}

/// The model finds the customer by name, and then tends to read her orders one by one.
fn next_read(conversation: &read_ahead::Conversation) -> Vec<Prediction> {
    let messages = conversation.messages();
    let results: Vec<String> =
        messages.iter().flat_map(Message::results).map(|it| it.text()).collect();
    let guess = match results.split_first() {
        None => {
            let name = conversation.context().prompt().split([' ', '.']).nth(2);
            name.map(|name| Guess::new("find_customer", json!({"name": name})))
        }
        Some((orders, read)) => {
            let orders: Vec<u32> = serde_json::from_str(orders).unwrap_or_default();
            orders.get(read.len()).map(|id| Guess::new("order", json!({"id": id})))
        }
    };
    Vec::from_iter(guess.map(|guess| Prediction::new([guess], 0.8)))
}

/// Three replies with a call each, and then an answer that repeats their results.
pub(super) fn script(asked: &Conversation) -> Turn {
    let turn = Turn::new().first_token(Duration::from_millis(350));
    let turn = match asked.turns() {
        0 => turn.call("find_customer", json!({"name": "Ada"})),
        1 => turn.call("order", json!({"id": 19})),
        2 => turn.call("order", json!({"id": 18})),
        _ => {
            let results: Vec<_> = asked.calls().iter().map(|(_, result)| result.text()).collect();
            turn.text(results.join(" "))
        }
    };
    turn.lasting(Duration::from_millis(150))
}

/// The numbers of a customer's orders, the latest first.
#[tool(read_only, read_ahead = MAX_AGE)]
async fn find_customer(name: String) -> Value {
    sleep(TOOL_TIME).await;
    if name == "Ada" { json!([19, 18, 7]) } else { json!([]) }
}

/// Where an order is.
#[tool(read_only, read_ahead = MAX_AGE)]
async fn order(id: u32) -> String {
    sleep(TOOL_TIME).await;
    format!("Order {id} has been shipped.")
}
