//! Models that do as their prompt says, and a store of counters for them to work on.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use headstart::{
    Agent, AgentBuilder, Effects, Resource,
    event::Outcome,
    message::{Block, CallStatus, Message},
    tool::{DynTool, tool_fn},
};
use headstart_sim::{Sim, Turn};
use headstart_tools::SubAgent;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::{Call, results};

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A prompt that has an [`obedient`] model make these calls.
pub(crate) fn plan(calls: impl IntoIterator<Item = Call>) -> String {
    json!(Vec::from_iter(calls)).to_string()
}

/// A model that makes the calls of its latest prompt in one reply, with the ids `c1`, `c2` and so
/// on through the session, and then answers with their results. It says "Noted." to anything else.
pub(crate) fn obedient() -> Sim {
    Sim::from_fn(|asked| {
        let results: Vec<_> = asked.last_results().iter().map(|result| result.text()).collect();
        if !results.is_empty() {
            return Turn::new().text(results.join(","));
        }
        let Ok(calls) = serde_json::from_str::<Vec<(String, Value)>>(asked.last_user_text()) else {
            return "Noted.".into();
        };
        let calls = calls.into_iter().zip(asked.calls().len() + 1..);
        calls.fold(Turn::new(), |turn, ((tool, input), n)| {
            turn.call(tool, input).id(format!("c{n}"))
        })
    })
}

/// A call of the sub-agent `tool`, whose model is to make `calls`.
pub(crate) fn delegate(tool: &'static str, calls: impl IntoIterator<Item = Call>) -> Call {
    (tool, json!({"task": plan(calls)}))
}

/// The call with one more field in its input.
pub(crate) fn with((tool, mut input): Call, field: &str, value: impl Into<Value>) -> Call {
    input[field] = value.into();
    (tool, input)
}

pub(crate) fn in_background(call: Call) -> Call {
    with(call, "background", true)
}

/// Answers with a counter after so many seconds.
pub(crate) fn get(key: &str, seconds: u64) -> Call {
    ("get", json!({"key": key, "seconds": seconds}))
}

/// Adds one to a counter after so many seconds, unless it is told to stop first.
pub(crate) fn add(key: &str, seconds: u64) -> Call {
    ("add", json!({"key": key, "seconds": seconds}))
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
pub(crate) struct Op {
    key: String,
    seconds: u64,
    #[serde(default)]
    background: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Counters(Arc<Mutex<BTreeMap<String, u64>>>);

impl Counters {
    pub(crate) fn value(&self, key: &str) -> u64 {
        self.0.lock().unwrap().get(key).copied().unwrap_or_default()
    }

    pub(crate) fn getter(&self) -> DynTool<Op> {
        self.tool("get", 0, Effects::reads)
    }

    pub(crate) fn adder(&self) -> DynTool<Op> {
        self.tool("add", 1, Effects::writes)
    }

    /// An obedient agent with `get`.
    pub(crate) fn reader(&self) -> AgentBuilder {
        Agent::builder(obedient()).tool(self.getter())
    }

    /// An obedient agent with `get` and `add`.
    pub(crate) fn writer(&self) -> AgentBuilder {
        self.reader().tool(self.adder())
    }

    fn tool(&self, name: &str, amount: u64, claim: fn(Resource) -> Effects) -> DynTool<Op> {
        let counters = self.0.clone();
        tool_fn(name, "Acts on a counter.", move |op: Op, cx| {
            let counters = counters.clone();
            async move {
                tokio::select! {
                    biased;
                    () = cx.cancelled() => return Err("Stopped.".into()),
                    () = sleep(secs(op.seconds)) => {}
                }
                let mut counters = counters.lock().unwrap();
                let counter = counters.entry(op.key).or_default();
                *counter += amount;
                Ok(counter.to_string())
            }
        })
        .effects(move |op| claim(Resource::new("counters").child(&op.key)))
        .at_most(claim(Resource::new("counters")))
        .background_when(|op| op.background)
    }
}

/// The agent as the tool `child`.
pub(crate) fn child(agent: AgentBuilder) -> SubAgent {
    SubAgent::new("child", "Does a task.", agent.build().unwrap())
}

/// Has an obedient agent make `calls`, in a query.
pub(crate) async fn perform(agent: AgentBuilder, calls: impl IntoIterator<Item = Call>) -> Outcome {
    agent.build().unwrap().query(plan(calls)).await.unwrap()
}

pub(crate) fn texts(outcome: &Outcome) -> Vec<String> {
    results(outcome).iter().map(|result| result.text()).collect()
}

pub(crate) fn statuses(outcome: &Outcome) -> Vec<CallStatus> {
    results(outcome).iter().map(|result| result.status).collect()
}

/// When each call started, in seconds.
pub(crate) fn starts(outcome: &Outcome) -> Vec<Option<u64>> {
    outcome.timeline.calls.iter().map(|call| call.started.map(|at| at.as_secs())).collect()
}

/// The payloads of the notices in a history.
pub(crate) fn notices(messages: &[Message]) -> Vec<Value> {
    let texts = messages.iter().flat_map(Message::blocks).filter_map(Block::as_text);
    let payloads = texts.filter(|text| text.starts_with("<notice")).map(|text| text.lines().nth(2));
    payloads.map(|payload| serde_json::from_str(payload.unwrap()).unwrap()).collect()
}

#[track_caller]
pub(crate) fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{part:?} is not in {:?}", text.as_ref());
}
