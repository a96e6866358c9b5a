//! A small world of counters with tools that act on it, and ways to look at a run.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use headstart::{
    Agent, AgentBuilder, Dispatch, Effects, Resource,
    event::{Event, Outcome, RunError, Stop},
    message::{CallStatus, Message, ToolResult},
    model::{Anthropic, Model, ModelEvent, ModelInfo, ReplyStream, Request},
    session::Run,
    tool::{DynTool, tool_fn},
};
use headstart_sim::{Server, Sim, Turn};
use serde_json::json;
use tokio::time::sleep;

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The input of the world's tools: which counter, and how long the call takes.
#[derive(serde::Deserialize, schemars::JsonSchema)]
pub(crate) struct Op {
    pub(crate) key: String,
    #[serde(default)]
    pub(crate) ms: u64,
}

/// Counters by name, and a log of the calls that began: `"read a"`, `"write a"`, `"send a"`.
#[derive(Clone, Default)]
pub(crate) struct World(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    counters: BTreeMap<String, u64>,
    log: Vec<String>,
}

impl World {
    /// An agent with the tools `read`, `write` and `send`. It starts writes early, since more can go
    /// wrong then.
    pub(crate) fn agent(&self, model: &(impl Model + Clone)) -> AgentBuilder {
        let tools = [self.read(), self.write(), self.send()];
        Agent::builder(model.clone()).tools(tools).dispatch(Dispatch::Eager)
    }

    /// Answers with a counter as it is at the end of the call.
    pub(crate) fn read(&self) -> DynTool<Op> {
        self.tool("read", 0).effects(|op| Effects::reads(Resource::new(&op.key)))
    }

    /// Adds one to a counter at the end of the call, and answers with the sum. It takes no notice
    /// of being cancelled.
    pub(crate) fn write(&self) -> DynTool<Op> {
        self.tool("write", 1).effects(|op| Effects::writes(Resource::new(&op.key)))
    }

    /// Like `write`, but irreversible.
    pub(crate) fn send(&self) -> DynTool<Op> {
        self.tool("send", 1).effects(|op| Effects::writes(Resource::new(&op.key))).irreversible()
    }

    pub(crate) fn get(&self, key: &str) -> u64 {
        self.add(key, 0)
    }

    pub(crate) fn log(&self) -> Vec<String> {
        self.0.lock().unwrap().log.clone()
    }

    /// Adds a line of the test's own to the log.
    pub(crate) fn note(&self, line: impl Into<String>) {
        self.0.lock().unwrap().log.push(line.into());
    }

    fn add(&self, key: &str, amount: u64) -> u64 {
        let mut state = self.0.lock().unwrap();
        let counter = state.counters.entry(key.to_owned()).or_default();
        *counter += amount;
        *counter
    }

    fn tool(&self, name: &'static str, amount: u64) -> DynTool<Op> {
        let world = self.clone();
        tool_fn(name, "Acts on a counter.", move |op: Op, _| {
            let world = world.clone();
            async move {
                world.note(format!("{name} {}", op.key));
                sleep(ms(op.ms)).await;
                Ok(world.add(&op.key, amount).to_string())
            }
        })
    }
}

/// Calls to the world's tools, each with its counter and how many milliseconds it runs.
pub(crate) trait Calls: Sized {
    fn op(self, tool: &str, key: &str, ms: u64) -> Self;

    fn read(self, key: &str, ms: u64) -> Self {
        self.op("read", key, ms)
    }

    fn write(self, key: &str, ms: u64) -> Self {
        self.op("write", key, ms)
    }

    fn send(self, key: &str, ms: u64) -> Self {
        self.op("send", key, ms)
    }
}

impl Calls for Turn {
    fn op(self, tool: &str, key: &str, ms: u64) -> Self {
        self.call(tool, json!({"key": key, "ms": ms}))
    }
}

/// A model that gives `turn`, and then says "Done."
pub(crate) fn one_turn(turn: Turn) -> Sim {
    Sim::new([turn, "Done.".into()])
}

/// A model that sends exactly these events, a millisecond apart, as its first reply. The replies
/// after it are the scripted model's.
#[derive(Clone)]
pub(crate) struct Raw {
    first: Arc<Mutex<VecDeque<Vec<ModelEvent>>>>,
    then: Sim,
}

impl Raw {
    pub(crate) fn new(events: impl IntoIterator<Item = ModelEvent>, then: &Sim) -> Self {
        let first = VecDeque::from([events.into_iter().collect()]);
        Self { first: Arc::new(Mutex::new(first)), then: then.clone() }
    }
}

impl Model for Raw {
    fn name(&self) -> &str {
        "raw"
    }

    fn info(&self) -> ModelInfo {
        ModelInfo::default()
    }

    fn stream(&self, request: Request) -> ReplyStream {
        let Some(events) = self.first.lock().unwrap().pop_front() else {
            return self.then.stream(request);
        };
        Box::pin(stream::iter(events).then(|event| async {
            sleep(ms(1)).await;
            Ok(event)
        }))
    }
}

/// A client of the scripted model's server.
pub(crate) fn anthropic(server: &Server) -> Anthropic {
    Anthropic::builder("sim").api_key("dummy").base_url(server.anthropic_url()).build().unwrap()
}

/// Answers one prompt.
pub(crate) async fn ask(agent: AgentBuilder) -> Outcome {
    agent.build().unwrap().query("Go.").await.unwrap()
}

/// The outcome of a run that may have stopped short, but has not failed.
#[track_caller]
pub(crate) fn outcome_of(ended: Result<Outcome, RunError>) -> Outcome {
    match ended {
        Err(short) if short.outcome().stop != Stop::Failed => short.outcome().clone(),
        ended => ended.unwrap(),
    }
}

/// Asks one prompt, which must get no whole answer.
pub(crate) async fn ask_in_vain(agent: AgentBuilder) -> Outcome {
    agent.build().unwrap().query("Go.").await.unwrap_err().outcome().clone()
}

/// Reads a run to its end.
pub(crate) async fn watch(mut run: Run) -> (Vec<Event>, Result<Outcome, RunError>) {
    let events = run.by_ref().collect().await;
    (events, run.await)
}

/// The `type` of each event, in its JSON form.
pub(crate) fn kinds(events: &[Event]) -> Vec<String> {
    events.iter().map(|event| json!(event)["type"].as_str().unwrap().to_owned()).collect()
}

/// Every result in the history.
pub(crate) fn results(outcome: &Outcome) -> Vec<&ToolResult> {
    outcome.messages.iter().flat_map(Message::results).collect()
}

pub(crate) fn statuses(outcome: &Outcome) -> Vec<CallStatus> {
    results(outcome).iter().map(|result| result.status).collect()
}

pub(crate) fn texts(outcome: &Outcome) -> Vec<String> {
    results(outcome).iter().map(|result| result.text()).collect()
}

/// When each complete call started, in milliseconds.
pub(crate) fn starts(outcome: &Outcome) -> Vec<Option<u128>> {
    outcome.timeline.calls.iter().map(|call| call.started.map(|at| at.as_millis())).collect()
}

/// Checks that a real API would have taken every request, and that each extends the last.
#[track_caller]
pub(crate) fn assert_valid(sim: &Sim) {
    assert_eq!(sim.rejections(), [""; 0]);
    for pair in sim.requests().windows(2) {
        assert!(pair[1].messages().starts_with(pair[0].messages()), "{pair:#?}");
    }
}

#[track_caller]
pub(crate) fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{part:?} is not in {:?}", text.as_ref());
}
