//! One three-call task on a real model behind a Chat Completions server, early reads against AfterMessage.

use std::time::Duration;

use clap::Parser;
use headstart::{
    Agent, BoxError, Dispatch,
    event::{Outcome, Stop},
    model::{Hermes, OpenAi},
    tool::tool_fn,
};
use headstart_benches::Samples;

const TASK: &str = "Get the weather in Tokyo, Osaka and Kyoto. Make all three calls in one reply.";
const MODES: [Dispatch; 2] = [Dispatch::AfterMessage, Dispatch::EagerReads];

/// Runs a three-call task through the Hermes wire. The tools sleep.
#[derive(Parser)]
struct Args {
    /// The server, such as http://127.0.0.1:8080/v1
    base_url: String,
    /// The model's name on that server
    #[arg(long, default_value = "local")]
    model: String,
    /// How long the first, second and third city's calls take, in seconds
    #[arg(long, num_args = 3, default_values_t = [8, 4, 2])]
    seconds: Vec<u64>,
    /// How often to run each mode
    #[arg(long, default_value_t = 3)]
    repeat: u32,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Weather {
    city: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let args = Args::parse();
    // The first run fills the server's prompt cache, and is not counted.
    println!("{}\n", run(&args, Dispatch::EagerReads).await?.text);
    let mut outcomes: [Vec<Outcome>; 2] = Default::default();
    for _ in 0..args.repeat {
        for (mode, outcomes) in MODES.into_iter().zip(&mut outcomes) {
            outcomes.push(run(&args, mode).await?);
        }
    }
    let span =
        outcomes.iter().flatten().map(|outcome| outcome.timeline.ended).max().unwrap_or_default();
    for (mode, outcomes) in MODES.into_iter().zip(outcomes) {
        let total: Samples = outcomes.iter().map(|outcome| outcome.timeline.ended).collect();
        let idle: Samples = outcomes.iter().map(model_idle).collect();
        let (median, spread) = (total.median(), total.spread());
        println!(
            "{mode}: median {median:.1?} (spread {spread:.1?}), the model idle for {:.1?}",
            idle.median()
        );
        outcomes
            .last()
            .into_iter()
            .for_each(|outcome| println!("{}", outcome.timeline.chart(80, span)));
    }
    Ok(())
}

fn model_idle(outcome: &Outcome) -> Duration {
    outcome.timeline.requests.windows(2).map(|pair| pair[1].sent - pair[0].ended).sum()
}

async fn run(args: &Args, mode: Dispatch) -> Result<Outcome, BoxError> {
    let seconds = args.seconds.clone();
    let weather =
        tool_fn("get_weather", "Current weather for one city.", move |input: Weather, _| {
            let city =
                ["Tokyo", "Osaka", "Kyoto"].iter().position(|city| input.city.contains(city));
            let found = city.map(|at| {
                (Duration::from_secs(seconds[at]), ["18 C, rain", "21 C, sun", "19 C, cloud"][at])
            });
            async move {
                let (takes, report) = found.ok_or("unknown city")?;
                tokio::time::sleep(takes).await;
                Ok(format!("{}: {report}", input.city))
            }
        });
    let chat = OpenAi::builder(&args.model).base_url(&args.base_url).api_key("").max_tokens(200);
    let model = Hermes::new(chat.body_field("temperature", serde_json::json!(0)).build()?);
    let agent = Agent::builder(model).tool(weather.pure()).dispatch(mode).max_rounds(4).build()?;
    let outcome = match agent.query(TASK).await {
        // Only the first reply is measured.
        Err(short) if short.outcome().stop != Stop::Failed => short.outcome().clone(),
        ended => ended?,
    };
    match outcome
        .timeline
        .calls
        .iter()
        .filter(|call| call.attempt == 1 && call.started.is_some())
        .count()
    {
        3 => Ok(outcome),
        calls => {
            let reply = outcome.messages.get(1);
            Err(format!("the first reply ran {calls} calls, not three: {reply:?}").into())
        }
    }
}
