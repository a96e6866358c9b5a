//! Drafts and guessed replies.

mod costs;
mod drafts;
mod ending;
mod real_work;
mod replies;
mod wires;

use std::time::Duration;

use headstart::{
    Agent, AgentBuilder,
    event::Outcome,
    model::Model,
    read_ahead::{Conversation, Guess, Prediction, ReadAhead},
};
use headstart_sim::{Sim, Turn};
use serde_json::json;

use crate::support::*;

const ASK: &str = "What are a and b?";
const ANSWER: &str = "Both are 0.";

/// A reply whose first token takes a second.
fn slow() -> Turn {
    Turn::new().first_token(ms(1000))
}

/// Two reads of 100 ms in replies of their own, and the answer: 3,200 ms one after another.
fn lookups() -> Sim {
    Sim::by_history([(
        ASK,
        vec![slow().read("a", 100), slow().read("b", 100), slow().text(ANSWER)],
    )])
}

/// Predicts a read of each key in turn, from each prompt on.
fn in_turn(keys: &'static [&str], likelihood: f64) -> ReadAhead {
    ReadAhead::new().extra_requests(1.0).predict(move |conversation: &Conversation| {
        let since_prompt = conversation.messages().iter().rev().step_by(2);
        let key = keys.get(since_prompt.take_while(|it| it.results().next().is_some()).count());
        let read = key.map(|key| Guess::new("read", json!({"ms": 100, "key": key})));
        Vec::from_iter(read.map(|read| Prediction::new([read], likelihood)))
    })
}

fn drafts_only() -> ReadAhead {
    ReadAhead::new().extra_requests(1.0)
}

fn agent(world: &World, model: &(impl Model + Clone), settings: ReadAhead) -> AgentBuilder {
    let tools = [world.read().read_ahead(Duration::from_secs(600)), world.write()];
    Agent::builder(model.clone()).tools(tools).read_ahead(settings)
}

fn first_word(outcome: &Outcome) -> u128 {
    outcome.time_to_first_word().unwrap().as_millis()
}

/// Whether each guessed request was taken, in the order that they were sent.
fn taken(outcome: &Outcome) -> Vec<bool> {
    outcome.timeline.guessed_requests.iter().map(|it| it.head_start.is_some()).collect()
}
