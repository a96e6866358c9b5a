//! A lead starts three researchers in one reply, and merges their answers.
//!
//! The models are scripted and the search only sleeps, so it needs no key and no network:
//! `cargo run --example research_team`. The times are measured on the real clock.

use std::time::Duration;

use headstart::{Agent, BoxError, Dispatch, event::Outcome, tool};
use headstart_sim::{Sim, Turn};
use headstart_tools::SubAgent;
use serde_json::json;

/// A topic, how many milliseconds its search takes, and what that finds.
const LIBRARY: [(&str, u64, &str); 3] = [
    ("cost", 1500, "The new queue costs a third less."),
    ("latency", 1100, "Its slowest deliveries take twice as long."),
    ("migration", 600, "Both queues can run side by side for a month."),
];

/// Search the library for a topic.
#[tool(read_only)]
async fn search(topic: String) -> Result<&'static str, BoxError> {
    let (_, millis, found) =
        LIBRARY.iter().find(|entry| entry.0 == topic).ok_or("no such topic")?;
    tokio::time::sleep(ms(*millis)).await;
    Ok(found)
}

async fn research(dispatch: Dispatch) -> Result<Outcome, BoxError> {
    let researcher = Agent::builder(researcher_model())
        .system("Research one topic, and answer in a sentence.")
        .tool(search())
        .dispatch(dispatch)
        .build()?;
    // The researcher's only tool reads, so its calls do not conflict with one another.
    let lead = Agent::builder(lead_model())
        .tool(SubAgent::new("research", "Have one topic researched.", researcher))
        .dispatch(dispatch)
        .build()?;
    Ok(lead.query("Should we move to the new queue?").await?)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    println!("The models are scripted. ░ writing   · waiting   █ running\n");
    let (eager, after) =
        tokio::try_join!(research(Dispatch::EagerReads), research(Dispatch::AfterMessage))?;
    let shortest = critical_path();
    for (dispatch, outcome) in [(Dispatch::EagerReads, &eager), (Dispatch::AfterMessage, &after)] {
        let (timeline, took) = (&outcome.timeline, outcome.timeline.ended);
        let ratio = took.div_duration_f64(shortest);
        println!("{dispatch}: {took:.3?}, {ratio:.3} times the critical path of {shortest:.3?}");
        println!("{}", timeline.chart(80, after.timeline.ended));
    }
    println!("{}", eager.text);
    println!("{} tokens for the whole team", eager.usage.tokens().total());
    Ok(())
}

/// The least time that the scripts allow: each piece of work begins when its call is complete.
fn critical_path() -> Duration {
    let delegating = delegate().schedule();
    let answered =
        LIBRARY.iter().zip(delegating.calls()).map(|(&(topic, millis, found), &asked)| {
            let looking = look_up(topic).schedule();
            let searched = looking.end().max(looking.calls()[0] + ms(millis));
            asked + searched + answer(found).schedule().end()
        });
    answered.fold(delegating.end(), Duration::max) + answer("The answer.").schedule().end()
}

fn lead_model() -> Sim {
    Sim::from_fn(|asked| match &asked.last_results()[..] {
        [] => delegate(),
        answers => answer(&answers.iter().map(|it| it.text()).collect::<Vec<_>>().join(" ")),
    })
}

fn researcher_model() -> Sim {
    Sim::from_fn(|asked| match asked.last_results().first() {
        None => look_up(asked.first_user_text()),
        Some(found) => answer(&found.text()),
    })
}

fn delegate() -> Turn {
    let ask = |turn: Turn, topic| turn.call("research", json!({"task": topic})).lasting(ms(500));
    LIBRARY.iter().map(|entry| entry.0).fold(Turn::new().first_token(ms(400)), ask)
}

fn look_up(topic: &str) -> Turn {
    Turn::new().first_token(ms(400)).call("search", json!({"topic": topic})).lasting(ms(200))
}

fn answer(text: &str) -> Turn {
    Turn::new().first_token(ms(400)).text(text).lasting(ms(400))
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
