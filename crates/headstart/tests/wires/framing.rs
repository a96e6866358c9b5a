//! However a server frames its calls, the ones that run are the ones that the model meant.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use headstart::{
    Agent,
    model::{Model, transport::Transport},
    tool::{ToolError, tool_fn},
};
use serde_json::{Map, Value, json};

use crate::{
    anthropic, openai, responses,
    support::{Response, Server},
};

const SEEDS: u64 = 300;

/// Its start can be taken for a restatement of itself.
const NESTED: &str = r#"{"x":{"x":1}}"#;

const INPUTS: [&str; 6] = [
    "{}",
    r#"{"x":1}"#,
    r#"{"x": [1, {}], "y": {}}"#,
    r#"{"text":"a \"{}\" and a \\ in é"}"#,
    r#"{"code":"{\"code\":2}"}"#,
    NESTED,
];

/// How a server sends every call's arguments.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    Plain,
    Cumulative,
    /// The last piece holds the whole.
    Restated,
    /// The whole follows the last piece.
    Repeated,
    /// The JSON is in a string of its own.
    Quoted,
}

struct Script {
    rng: Rng,
    style: Style,
    has_placeholder: bool,
    calls: Vec<(&'static str, &'static str)>,
}

impl Script {
    fn new(seed: u64) -> Self {
        use Style::*;
        let mut rng = Rng::with_seed(seed);
        let calls = (0..rng.usize(1..4))
            .map(|_| (rng.choice(["a", "b"]).unwrap(), rng.choice(INPUTS).unwrap()))
            .collect();
        let style = rng.choice([Plain, Cumulative, Restated, Repeated, Quoted]).unwrap();
        Self { style, has_placeholder: rng.bool(), calls, rng }
    }

    /// The arguments in a call's opening event, and then their pieces.
    fn pieces(&mut self, input: &str) -> (&'static str, Vec<String>) {
        let text =
            if self.style == Style::Quoted { json!(input).to_string() } else { input.into() };
        let inner = text.char_indices().skip(1).map(|(at, _)| at);
        let mut ends: Vec<usize> = inner.filter(|_| self.rng.u8(..4) == 0).collect();
        ends.push(text.len());
        let mut start = 0;
        let mut pieces = Vec::new();
        for end in ends {
            let restates = self.style == Style::Cumulative
                || (self.style == Style::Restated && end == text.len());
            pieces.push(text[if restates { 0 } else { start }..end].to_owned());
            start = end;
        }
        pieces.extend((self.style == Style::Repeated).then_some(text));
        (if self.has_placeholder { "{}" } else { "" }, pieces)
    }

    fn chat(&mut self) -> Vec<String> {
        let (ids, indexes) = (self.rng.u8(..3), self.rng.u8(..3));
        // Without a lasting id, a name that comes again is the only sign of another call.
        let repeats_name = ids == 0 && self.rng.bool();
        // Only another index tells the same call again from a restatement.
        if indexes > 0 {
            self.calls.dedup();
        }
        let sendings = if ids > 0 && self.rng.bool() { 2 } else { 1 };
        let calls = self.calls.clone().into_iter().enumerate();
        let mut events = vec![openai::delta(json!({ "content": "Looking." }))];
        for (number, (name, input)) in calls.flat_map(|call| vec![call; sendings]) {
            let index = [Some(number), Some(0), None][usize::from(indexes)];
            let (first, rest) = self.pieces(input);
            for (step, piece) in [first.to_owned()].into_iter().chain(rest).enumerate() {
                let id = match ids {
                    0 => Some(format!("functions.{name}:{number}")),
                    1 => Some(format!("id-{}", events.len())),
                    _ => None,
                };
                let name = (step == 0 || repeats_name).then_some(name);
                let function = json!({ "name": name, "arguments": piece });
                let fragment = json!({ "index": index, "id": id, "function": function });
                events.push(openai::delta(json!({ "tool_calls": [fragment] })));
            }
        }
        events.push(openai::finish(self.rng.choice(["tool_calls", "stop", "tool_use"]).unwrap()));
        events.extend(self.rng.bool().then(|| "data: [DONE]\n\n".to_owned()));
        events
    }

    fn messages(&mut self) -> Vec<String> {
        let (shares_index, omits_stops) = (self.rng.bool(), self.rng.bool());
        let mut events = vec![anthropic::begin()];
        events.extend(self.rng.bool().then(|| anthropic::start(0, json!({ "type": "text" }))));
        events.push(anthropic::delta(0, "text_delta", "text", "Looking."));
        for (number, (name, input)) in self.calls.clone().into_iter().enumerate() {
            let index = if shares_index { 0 } else { 2 * number + 1 };
            let block = json!({ "type": "tool_use", "id": format!("t:{number}"), "name": name });
            let (first, rest) = self.pieces(input);
            events.extend([anthropic::start(index, block), anthropic::input(index, first)]);
            events.extend(rest.iter().map(|piece| anthropic::input(index, piece)));
            events.extend((!omits_stops).then(|| anthropic::stop(index)));
        }
        let delta = json!({ "stop_reason": self.rng.choice(["tool_use", "end_turn"]) });
        events.push(anthropic::event(json!({ "type": "message_delta", "delta": delta })));
        events.extend(self.rng.bool().then(|| anthropic::event(json!({ "type": "message_stop" }))));
        events
    }

    fn responses(&mut self) -> Vec<String> {
        let (indexes, closes) = (self.rng.u8(..3), self.rng.usize(..3));
        let (changes_ids, has_deltas) = (self.rng.bool(), closes == 0 || self.rng.bool());
        let text = json!({ "output_index": 0, "delta": "Looking." });
        let mut events = vec![responses::event("output_text.delta", text)];
        let mut listed = Vec::new();
        for (number, (name, input)) in self.calls.clone().into_iter().enumerate() {
            let index = [Some(number + 1), Some(0), None][usize::from(indexes)];
            let mut id =
                || format!("fc_{number}_{}", if changes_ids { self.rng.u32(..) } else { 0 });
            let (opening_id, delta_id, closing_id) = (id(), id(), id());
            let item = |id: &str, arguments: &str| {
                json!({ "type": "function_call", "id": id, "call_id": format!("c{number}"),
                    "name": name, "arguments": arguments })
            };
            let about =
                |step, item| responses::event(step, json!({ "output_index": index, "item": item }));
            events.push(about("output_item.added", item(&opening_id, "")));
            let (first, rest) = self.pieces(input);
            for piece in [first.to_owned()].into_iter().chain(rest).filter(|_| has_deltas) {
                let delta = json!({ "output_index": index, "item_id": delta_id, "delta": piece });
                events.push(responses::event("function_call_arguments.delta", delta));
            }
            events.extend(vec![about("output_item.done", item(&closing_id, input)); closes]);
            listed.push(item(&closing_id, input));
        }
        self.rng.shuffle(&mut listed);
        listed.truncate(self.rng.usize(..4));
        events.push(responses::event("completed", json!({ "response": { "output": listed } })));
        events
    }
}

/// Runs an agent whose tools start as early as any can, and returns the calls that ran.
async fn run(model: Arc<dyn Model>) -> (Vec<String>, Result<String, String>) {
    let ran = Arc::new(Mutex::new(Vec::new()));
    let tools = ["a", "b"].map(|name| {
        let ran = ran.clone();
        let tool = tool_fn(name, "Looks.", move |input: Map<String, Value>, _| {
            ran.lock().unwrap().push(format!("{name} {}", Value::Object(input)));
            async { Ok::<_, ToolError>("ok") }
        });
        tool.pure()
    });
    let agent = Agent::builder(model).tools(tools).max_retries(0).build().unwrap();
    let answer = agent.query("Go.").await.map(|it| it.text).map_err(|error| error.to_string());
    let ran = ran.lock().unwrap().clone();
    (ran, answer)
}

async fn check(
    write: fn(&mut Script) -> Vec<String>,
    answer: String,
    connect: fn(&Server, Transport) -> Arc<dyn Model>,
) {
    let transport = Transport::default();
    for seed in 0..SEEDS {
        let mut script = Script::new(seed);
        let mut events = write(&mut script);
        let is_cut = script.rng.u8(..4) == 0;
        if is_cut {
            events.truncate(script.rng.usize(1..events.len()));
        }
        events.insert(script.rng.usize(..events.len()), "data: : keepalive\n\n".to_owned());
        let body = events.concat();
        let first = Response::status(200).chunks(&body, script.rng.usize(20..2_000));
        let server = Server::start([first, Response::ok(&answer)]).await;
        let (ran, outcome) = run(connect(&server, transport.clone())).await;

        let describe =
            |(name, input): &(&str, &str)| format!("{name} {}", input.parse::<Value>().unwrap());
        let mut meant: Vec<String> = script.calls.iter().map(describe).collect();
        for call in &ran {
            let at = meant.iter().position(|it| it == call);
            meant.remove(at.unwrap_or_else(|| panic!("seed {seed}: {call} ran, from\n{body}")));
        }
        let is_ambiguous =
            script.style == Style::Restated && script.calls.iter().any(|call| call.1 == NESTED);
        match outcome {
            Ok(_) if is_cut || is_ambiguous => {}
            Err(error) if is_cut || is_ambiguous => {
                assert!(error.contains("reply") || error.contains("call"), "seed {seed}: {error}");
            }
            outcome => assert!(
                meant.is_empty() && outcome.as_deref().is_ok_and(|text| text == "Done."),
                "seed {seed}: {meant:?} did not run, with {outcome:?}, from\n{body}"
            ),
        }
    }
}

#[tokio::test]
async fn chat_completions_runs_only_the_calls_that_were_meant() {
    let answer = openai::delta(json!({ "content": "Done." })) + &openai::finish("stop");
    check(Script::chat, answer, |server, transport| {
        Arc::new(openai::builder(server).transport(transport).build().unwrap())
    })
    .await;
}

#[tokio::test]
async fn messages_runs_only_the_calls_that_were_meant() {
    check(Script::messages, anthropic::says("Done."), |server, transport| {
        Arc::new(anthropic::builder(server).transport(transport).build().unwrap())
    })
    .await;
}

#[tokio::test]
async fn responses_runs_only_the_calls_that_were_meant() {
    let answer = responses::done(0, responses::message("Done.")) + &responses::completed();
    check(Script::responses, answer, |server, transport| {
        Arc::new(responses::builder(server).transport(transport).build().unwrap())
    })
    .await;
}
