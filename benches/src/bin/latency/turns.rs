//! A caller's wait for the first word, in drawn conversations with a shop, on a paused clock.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use fastrand::Rng;
use headstart::{
    Agent, BoxError, Json,
    read_ahead::{Learner, ReadAhead},
    session::Session,
    tool::{DynTool, raw_tool},
};
use headstart_sim::{Conversation, Sim, Turn};
use serde_json::{Value, json};
use tokio::{runtime, time::sleep};

const TOOL_TIME: Duration = Duration::from_millis(300);
/// From the caller's last word until the turn is confirmed.
const CONFIRMATION: Duration = Duration::from_millis(300);
const WORD_TIME: Duration = Duration::from_millis(350);
const FIRST_TOKEN: Duration = Duration::from_millis(700);
const ANSWER: &str = "Here is what I can tell you.";

/// The caps on extra requests that are compared. The first row does not speculate at all.
const CAPS: [Option<f64>; 5] = [None, Some(0.0), Some(0.2), Some(0.4), Some(0.7)];

pub struct Row {
    pub cap: Option<f64>,
    /// The mean wait in turns that only look things up, and in all turns.
    pub lookups: Duration,
    pub all: Duration,
    /// Requests, as a multiple of those that the conversations need.
    pub requests: f64,
}

/// What the caller says, and the model's replies.
#[derive(Clone)]
struct Exchange {
    said: String,
    replies: Vec<Turn>,
    is_lookup: bool,
    /// The number of words after which the caller pauses, though the turn goes on.
    false_pause: Option<usize>,
}

pub fn measure(conversations: u32, seed: u64) -> Result<Vec<Row>, BoxError> {
    let dice = &mut Rng::with_seed(seed);
    let drawn: Vec<_> = (0..conversations).map(|number| draw(1000 + number, dice)).collect();
    let runtime =
        runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    CAPS.into_iter().map(|cap| runtime.block_on(play(&drawn, cap))).collect()
}

/// Customer `number` says who they are and asks about their orders. The model has habits, and does
/// not always keep to them.
fn draw(number: u32, dice: &mut Rng) -> Vec<Exchange> {
    let call = |tool, id: &str| Turn::new().call(tool, json!({"id": id}));
    let (email, orders) = (format!("caller{number}@example.com"), orders_of(number));
    let mut identifying = vec![call("find_customer", &email)];
    if dice.f64() < 0.8 {
        identifying.push(call("account", &format!("C{number}")));
    }
    let named = &orders[dice.usize(..orders.len())];
    let (question, lookups) = match dice.u8(..4) {
        0 => {
            let all = orders.iter().fold(Turn::new(), |it, id| it.call("order", json!({"id": id})));
            ("What have I ordered lately?".to_owned(), vec![all])
        }
        1 => ("Where is the thing that I ordered?".to_owned(), vec![call("order", named)]),
        _ => (format!("Has order {named} left you yet?"), vec![call("order", named)]),
    };
    let mut turns = vec![
        ("Hello, I have a question about an order.".to_owned(), Vec::new(), false),
        (format!("Of course, my address is {email}."), identifying, true),
        (question, lookups, true),
    ];
    if dice.bool() {
        turns.push(("Then please cancel it.".to_owned(), vec![call("cancel", named)], false));
    }
    turns.push(("That is all, thank you.".to_owned(), Vec::new(), false));

    let exchanges = turns.into_iter().map(|(said, calls, is_lookup)| {
        let replies = calls.into_iter().chain([ANSWER.into()]);
        let paced =
            |it: Turn| it.first_token(FIRST_TOKEN).lasting(Duration::from_millis(dice.u64(..600)));
        let replies = replies.map(paced).collect();
        let false_pause = (dice.u8(..3) == 0).then(|| dice.usize(1..said.split(' ').count()));
        Exchange { said, replies, is_lookup, false_pause }
    });
    exchanges.collect()
}

fn orders_of(number: u32) -> Vec<String> {
    (0..=number % 4).map(|order| format!("#{number}{order}")).collect()
}

fn tool(name: &'static str) -> DynTool {
    let schema = json!({"type": "object", "properties": {"id": {"type": "string"}}});
    raw_tool(name, "A tool of the shop.", schema, move |input: Json, _| async move {
        sleep(TOOL_TIME).await;
        let input: Value = input.decode()?;
        let number: String = input["id"].to_string().matches(char::is_numeric).take(4).collect();
        Ok(match name {
            "find_customer" => json!({"customer": format!("C{number}")}),
            "account" => json!({"orders": orders_of(number.parse()?)}),
            _ => json!({"order": input["id"], "state": "packed"}),
        })
    })
}

async fn play(conversations: &[Vec<Exchange>], cap: Option<f64>) -> Result<Row, BoxError> {
    let script = Arc::new(Mutex::new(Vec::new()));
    let model = model(script.clone());
    let reads = ["find_customer", "account", "order"];
    let reads = reads.map(|it| tool(it).read_only().read_ahead(Duration::from_secs(60)));
    let mut agent = Agent::builder(model.clone()).tools(reads).tool(tool("cancel"));
    if let Some(cap) = cap {
        agent = agent.read_ahead(ReadAhead::new().learn(Learner::new()).extra_requests(cap));
    }
    let agent = agent.build()?;

    let (mut waits, mut needed) = (Vec::new(), 0);
    for conversation in conversations {
        script.lock().map_err(|it| it.to_string())?.clone_from(conversation);
        let session = agent.session();
        for exchange in conversation {
            speak(&session, exchange, cap.is_some()).await?;
            let outcome = session.send(&exchange.said).await?;
            let first_word = outcome.timeline.first_word.filter(|_| outcome.text == ANSWER);
            waits.push((exchange.is_lookup, CONFIRMATION + first_word.ok_or("a wrong answer")?));
            needed += exchange.replies.len();
        }
    }
    let mean = |only_lookups: bool| {
        let waits = waits.iter().filter(|(is_lookup, _)| *is_lookup || !only_lookups);
        waits.clone().map(|(_, wait)| *wait).sum::<Duration>() / waits.count() as u32
    };
    let requests = model.request_count() as f64 / needed as f64;
    Ok(Row { cap, lookups: mean(true), all: mean(false), requests })
}

/// Gives the replies of the conversation that is being played, by their place in the turn.
fn model(script: Arc<Mutex<Vec<Exchange>>>) -> Sim {
    let answer = move |asked: &Conversation| {
        let script = script.lock().ok()?;
        let exchange = script.iter().find(|it| it.said == asked.last_user_text())?;
        let since_prompt =
            asked.messages().iter().rev().take_while(|it| it.text() != exchange.said);
        exchange.replies.get(since_prompt.count() / 2).cloned()
    };
    let other = Turn::new().first_token(FIRST_TOKEN).text("Go on?");
    Sim::from_fn(move |asked| answer(asked).unwrap_or_else(|| other.clone())).with_log_size(0)
}

/// Says a turn word by word, until the moment at which it is confirmed.
async fn speak(session: &Session, exchange: &Exchange, speculates: bool) -> Result<(), BoxError> {
    let words: Vec<&str> = exchange.said.split(' ').collect();
    for count in (1..=words.len()).filter(|_| speculates) {
        sleep(WORD_TIME).await;
        let so_far = words[..count].join(" ");
        if count == words.len() || Some(count) == exchange.false_pause {
            session.draft(so_far)?;
            sleep(CONFIRMATION).await;
        } else {
            session.partial(so_far)?;
        }
    }
    Ok(())
}
