//! `headstart demo`: one task under three dispatch modes, over real HTTP, against a scripted model.

use std::{
    io::{self, Write},
    time::Duration,
};

use headstart::{
    Agent, Dispatch, Effects, Error, Resource, event::Outcome, message::ToolResult,
    model::Anthropic, tool, tool::ToolContext,
};
use headstart_sim::{Conversation, Server, Sim, Turn};
use serde_json::json;
use tokio::{sync::Mutex, time::sleep};

use crate::{
    console::fill,
    exit::{Failure, Status},
    report::LEGEND,
};

const INTRODUCTION: &str = "\
One task, five tool calls, three ways to dispatch them. The model is scripted \
and the tools only wait. The HTTP, the event stream and the times are real.";

/// The slowest comes first, and its time is the scale of all the charts.
const MODES: [(Dispatch, &str); 3] = [
    (Dispatch::Sequential, "Sequential: after the reply, one call at a time"),
    (Dispatch::AfterMessage, "AfterMessage: after the reply, in parallel"),
    (Dispatch::Eager, "Eager: each call as soon as the model has written it"),
];

/// Runs the task in each mode, and draws each timeline `width` columns wide as soon as it is known.
pub(crate) async fn show(width: usize) -> Result<Status, Failure> {
    let say = |text: &str| print(&fill(text, width));
    say(&format!("{INTRODUCTION}\n\n{LEGEND}\n"))?;
    let server = Server::start(Sim::from_fn(script)).await;
    let server = server.map_err(|why| Failure::new(format!("cannot serve on loopback: {why}")))?;
    let mut outcomes: Vec<Outcome> = Vec::new();
    for (dispatch, title) in MODES {
        say(title)?;
        let outcome = plan_a_trip(&server, dispatch).await.map_err(Failure::new)?;
        let first = outcomes.first().unwrap_or(&outcome);
        if outcome.text != first.text {
            return Err(Failure::new(format!("{dispatch} gave other results: {}", outcome.text)));
        }
        print(&format!("{}\n", outcome.timeline.chart(width, first.timeline.ended)))?;
        outcomes.push(outcome);
    }
    let [sequential, after, eager] = [0, 1, 2].map(|at| outcomes[at].timeline.ended.as_secs_f64());
    say(&format!(
        "Eager took {eager:.2} s, AfterMessage {after:.2} s and Sequential {sequential:.2} s.\n\
         The results were the same: read_plan waits for add_to_plan in every mode."
    ))?;
    Ok(Status::Done)
}

fn print(text: &str) -> Result<(), Failure> {
    io::stdout().write_all(text.as_bytes()).map_err(Failure::of_output)
}

async fn plan_a_trip(server: &Server, dispatch: Dispatch) -> Result<Outcome, Error> {
    let model = Anthropic::builder("scripted").api_key("unused").base_url(server.anthropic_url());
    let agent = Agent::builder(model.build()?)
        .tool(find_flights())
        .tool(find_hotels())
        .tool(weather())
        .tool(add_to_plan())
        .tool(read_plan())
        .context(Plan::default())
        .dispatch(dispatch)
        .build()?;
    Ok(agent.query("Plan a weekend in Lisbon.").await?)
}

/// Five calls, and then an answer that repeats their results.
fn script(asked: &Conversation) -> Turn {
    let turn = Turn::new().first_token(ms(150));
    if asked.turns() > 0 {
        let results: Vec<_> = asked.last_results().into_iter().map(ToolResult::text).collect();
        return turn.text(results.join(" ")).lasting(ms(100));
    }
    let calls = [
        ("find_flights", json!({"city": "Lisbon"})),
        ("find_hotels", json!({"city": "Lisbon"})),
        ("weather", json!({"city": "Lisbon"})),
        ("add_to_plan", json!({"item": "Ride tram 28."})),
        ("read_plan", json!({})),
    ];
    calls.into_iter().fold(turn, |turn, (name, input)| turn.call(name, input).lasting(ms(200)))
}

type Plan = Mutex<Vec<String>>;

/// Find flights to a city.
#[tool(pure)]
async fn find_flights(city: String) -> String {
    sleep(ms(800)).await;
    format!("Three flights go to {city}.")
}

/// Find hotels in a city.
#[tool(pure)]
async fn find_hotels(city: String) -> String {
    sleep(ms(550)).await;
    format!("Two hotels in {city} have rooms.")
}

/// The weekend's weather in a city.
#[tool(pure)]
async fn weather(city: String) -> String {
    sleep(ms(250)).await;
    format!("It will be sunny in {city}.")
}

/// Add an item to the plan.
#[tool(effects = Effects::writes(Resource::new("plan")))]
async fn add_to_plan(item: String, cx: ToolContext) -> Result<String, &'static str> {
    sleep(ms(300)).await;
    plan(&cx)?.lock().await.push(item);
    Ok("Added.".into())
}

/// Read the whole plan.
#[tool(effects = Effects::reads(Resource::new("plan")))]
async fn read_plan(cx: ToolContext) -> Result<String, &'static str> {
    let items = plan(&cx)?.lock().await.join(" ");
    sleep(ms(100)).await;
    Ok(format!("The plan: {items}"))
}

fn plan(cx: &ToolContext) -> Result<&Plan, &'static str> {
    cx.get().ok_or("There is no plan.")
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
