//! Speculation changes nothing but time: a seeded conversation is held with it and without it.
//!
//! The model's reply is a function of all that its request says, and repeats a digest of that. So a
//! reply that is taken for any other request shows in the text, the history or the writes.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, Mutex},
    time::Duration,
};

use fastrand::Rng;
use headstart::{
    Agent, Dispatch, Effects, Json, Resource,
    event::{EventKind, Outcome},
    message::{Block, Message, Notice},
    policy::Hooks,
    read_ahead::{Conversation, Guess, Learner, Prediction, ReadAhead},
    schedule::SharedResources,
    session::Session,
    tool::{DynTool, ToolContext, raw_tool},
};
use headstart_sim::{Fault, Sim, Turn};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::ensure;
use crate::support::ms;

const KEYS: [&str; 3] = ["a", "b", "c"];
/// The word after which a reply stalls, and its reader interrupts it.
const STALL: &str = "Hm";

/// What a history says, whatever the ids of its calls.
fn content(messages: &[Message]) -> Vec<String> {
    let said = |block: &Block| match block {
        Block::Call(call) => format!("{} {}", call.name, call.input.decode::<Value>().unwrap()),
        Block::Result(result) => format!("{:?} {}", result.status, result.text()),
        Block::Thinking(thinking) => thinking.text.clone(),
        other => other.as_text().unwrap_or_default().to_owned(),
    };
    messages.iter().flat_map(Message::blocks).map(said).collect()
}

fn digest(of: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    of.hash(&mut hasher);
    hasher.finish()
}

/// The model's next calls. They depend on no result, so a predictor can be right about them while
/// its results are stale.
fn next_calls(seed: u64, messages: &[Message]) -> Vec<(&'static str, &'static str)> {
    let dice = &mut Rng::with_seed(digest((seed, messages.len())));
    let call = |dice: &mut Rng| {
        (if dice.u8(..6) == 0 { "write" } else { "read" }, dice.choice(KEYS).unwrap())
    };
    (0..dice.choice([0, 1, 1, 2]).unwrap()).map(|_| call(dice)).collect()
}

fn model(seed: u64) -> Sim {
    let faults = Mutex::new((Rng::with_seed(seed), HashSet::new()));
    Sim::from_fn(move |asked| {
        let heard = digest((asked.system(), content(asked.messages())));
        let dice = &mut Rng::with_seed(heard);
        let mut turn = Turn::new().first_token(ms(dice.u64(20..400)));
        if dice.u8(..12) == 0 {
            turn = turn.thinking(format!("About {heard}."));
        }
        let calls = next_calls(seed, asked.messages());
        if calls.is_empty() || dice.u8(..12) == 0 {
            turn = turn.text(format!("I heard {heard}."));
        }
        for (tool, key) in &calls {
            turn = turn.raw_call(*tool, format!(r#"{{ "key": "{key}" }}"#));
        }
        turn = turn.lasting(ms(dice.u64(..200)));
        // These faults strike different requests in the two plays, and a retry hides them.
        let (luck, struck) = &mut *faults.lock().unwrap();
        let is_struck = luck.u8(..8) == 0 && struck.insert(heard);
        match dice.u8(..16) {
            0 if calls.is_empty() => Turn::new().text(STALL).fail(Fault::Stall),
            1 if calls.is_empty() => turn.fail(Fault::MaxTokens),
            _ if is_struck && luck.bool() => Turn::status(luck.choice([429, 500]).unwrap()),
            _ if is_struck && calls.iter().all(|(tool, _)| *tool == "read") => {
                turn.fail(Fault::Error)
            }
            _ => turn,
        }
    })
}

/// Every write so far, as its key and its author. A read tells how many its key has had.
type Writes = Arc<Mutex<Vec<String>>>;

fn tool(name: &'static str, author: &'static str, writes: &Writes) -> DynTool {
    let key = |input: &Json| input.decode::<Value>().unwrap()["key"].as_str().unwrap().to_owned();
    let writes = writes.clone();
    let schema = json!({"type": "object", "properties": {"key": {"type": "string"}}});
    let tool = raw_tool(name, "Acts on a key.", schema, move |input: Json, cx: ToolContext| {
        let (key, mut writes) = (key(&input), writes.lock().unwrap());
        let count = writes.iter().filter(|write| write.starts_with(&key)).count();
        if name == "write" {
            writes.push(format!("{key} by {author}, as a guess: {}", cx.is_guess()));
        }
        async move {
            if name == "write" && author == "us" && count % 3 == 0 {
                Session::of(&cx).post(Notice::new("audit", json!(count))).await?;
            }
            sleep(ms(if key == "a" { 10 } else { 250 })).await;
            Ok(format!("{key} has had {count} writes"))
        }
    });
    let tool = tool.classify(move |input, _| {
        let key = Resource::new(key(&input));
        std::future::ready(Ok(if name == "write" {
            // The notices that writes post have an order too.
            Effects::writes(key).and(Effects::writes(Resource::new("audit").per_session()))
        } else {
            Effects::reads(key)
        }))
    });
    tool.read_ahead(Duration::from_secs(3600))
}

fn predictions(seed: u64, conversation: &Conversation) -> Vec<Prediction> {
    let dice = &mut Rng::with_seed(digest((seed, content(conversation.messages()))));
    let wrong = vec![(dice.choice(["read", "write"]).unwrap(), dice.choice(KEYS).unwrap())];
    let right = (dice.u8(..5) > 0).then(|| next_calls(seed, conversation.messages()));
    let predict = |calls: Vec<(&str, &str)>| {
        let calls = calls.into_iter().map(|(tool, key)| Guess::new(tool, json!({"key": key})));
        Prediction::new(calls, 0.5 + dice.f64() / 2.0)
    };
    right.into_iter().chain([wrong]).map(predict).collect()
}

#[derive(Debug, Default, PartialEq)]
struct Held {
    shown: Vec<String>,
    history: Vec<String>,
    writes: Vec<String>,
}

/// Holds the conversation, and also returns how many guessed replies were taken.
async fn hold(seed: u64, speculates: bool) -> (Held, usize) {
    let (dice, writes, shared) =
        (&mut Rng::with_seed(seed), Writes::default(), SharedResources::default());
    let write_b = Sim::from_fn(|asked| match asked.turns() {
        0 => Turn::new().call("write", json!({"key": "b"})),
        _ => "Done.".into(),
    });
    let outsider = Agent::builder(write_b).tool(tool("write", "them", &writes));
    let outsider = outsider.shared_resources(shared.clone()).build().unwrap();

    // Before some real requests another session writes, and before some the system prompt changes.
    let (rival, visited) = (outsider.clone(), Arc::new(Mutex::new(HashSet::new())));
    let hooks = Hooks::new().before_request(move |request, cx| {
        let (rival, visited, at) = (rival.clone(), visited.clone(), request.messages.len());
        async move {
            let is_new = !cx.is_guess() && visited.lock().unwrap().insert(at);
            if is_new && digest((seed, at, "write")) % 4 == 0 {
                rival.query("Write.").await?;
            }
            let changes =
                visited.lock().unwrap().iter().filter(|at| digest((seed, at)) % 8 == 0).count();
            Ok(request.with_system(format!("Version {changes}.")))
        }
    });
    let sim = model(seed);
    let tools = [tool("read", "us", &writes), tool("write", "us", &writes)];
    let mut agent = Agent::builder(sim.clone()).tools(tools).hooks(hooks).shared_resources(shared);
    agent = agent
        .dispatch(dice.choice([Dispatch::EagerReads, Dispatch::Eager]).unwrap())
        .loop_guard(None);
    if speculates {
        let predictor = move |conversation: &Conversation| predictions(seed, conversation);
        let settings = ReadAhead::new().predict(predictor).extra_requests(8.0);
        // Without optimisation a learner doubles the time of a case, so only some have one.
        let learns = seed.is_multiple_of(8);
        agent = agent.read_ahead(if learns { settings.learn(Learner::new()) } else { settings });
    }
    let session = agent.build().unwrap().session();

    let (mut held, mut taken) = (Held::default(), 0);
    for turn in 0..dice.usize(2..=5) {
        let said = format!("Turn {turn} is whole.");
        for _ in 0..dice.usize(..4) {
            let words = if dice.u8(..3) > 0 { &said } else { &said[..dice.usize(4..said.len())] };
            match (dice.u8(..4), speculates) {
                (0, true) => session.partial(words).unwrap(),
                (_, true) => session.draft(words).unwrap(),
                _ => {}
            }
            sleep(ms(dice.choice([0, 30, 300, 2000]).unwrap())).await;
        }
        match dice.u8(..8) {
            0 => _ = outsider.query("Write.").await.unwrap(),
            1 => {
                session.post(Notice::new("bank", json!(turn))).await.unwrap();
                sleep(Duration::from_secs(25)).await;
                session.interrupt();
            }
            _ => {}
        }
        let outcome = speak(&session, said, &mut held.shown).await;
        taken +=
            outcome.timeline.guessed_requests.iter().filter(|it| it.head_start.is_some()).count();
        // A notice that the run has left behind begins another.
        sleep(Duration::from_secs(25)).await;
        session.interrupt();
    }
    assert_eq!(sim.rejections(), [""; 0], "seed {seed}");
    held.history = content(&session.messages());
    held.writes = writes.lock().unwrap().clone();
    // Writes of different keys do not conflict, and so have no order.
    held.writes.sort_by_key(|write| write.chars().next());
    (held, taken)
}

/// Sends a prompt, and adds the text of each attempt that stands to `shown`.
async fn speak(session: &Session, said: String, shown: &mut Vec<String>) -> Outcome {
    let (mut run, mut text) = (session.send(said), String::new());
    while let Some(event) = run.next().await {
        match event.kind {
            EventKind::TextDelta { text: piece, .. } if piece == STALL => _ = session.interrupt(),
            EventKind::TextDelta { text: piece, .. } => text += &piece,
            EventKind::AttemptVoid { .. } => text.clear(),
            EventKind::AttemptStarted { .. } if !text.is_empty() => {
                shown.push(std::mem::take(&mut text))
            }
            _ => {}
        }
    }
    shown.push(text);
    run.await.unwrap_or_else(|failure| failure.outcome().clone())
}

async fn check(seed: u64) -> Result<usize, String> {
    let ((plain, _), (ahead, taken)) = (hold(seed, false).await, hold(seed, true).await);
    ensure(plain == ahead, || format!("seed {seed}: {plain:#?} became {ahead:#?}"))?;
    Ok(taken)
}

/// Set `HEADSTART_CASES` to try more seeds.
#[tokio::test(start_paused = true)]
async fn speculation_changes_no_text_history_or_write() {
    let cases = std::env::var("HEADSTART_CASES").map_or(40, |cases| cases.parse().unwrap());
    let mut taken = 0;
    for seed in 0..cases {
        taken += check(seed).await.unwrap_or_else(|why| panic!("{why}"));
    }
    assert!(taken as u64 > cases, "only {taken} guessed replies were taken");
}
