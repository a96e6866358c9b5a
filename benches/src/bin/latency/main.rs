//! How long a task takes in each dispatch mode, beside the least that it can take.

mod report;
mod workload;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use clap::Parser;
use futures_util::future::try_join_all;
use headstart::{Agent, BoxError, Dispatch, model::Anthropic};
use headstart_benches::Samples;
use headstart_sim::{Server, Sim};

use crate::workload::{Pace, WORKLOADS, Workload};

const MODES: [Dispatch; 4] =
    [Dispatch::Sequential, Dispatch::AfterMessage, Dispatch::EagerReads, Dispatch::Eager];

/// Runs each workload in all four dispatch modes, over HTTP on loopback. The model is scripted and
/// the tools sleep.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    pace: Pace,
    /// How often to run each workload in each mode
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Also write latency.md and latency.svg to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

struct Row {
    workload: Workload,
    bound: Duration,
    /// In the order of `MODES`.
    times: Vec<Samples>,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let Args { pace, repeat, out } = Args::parse();
    println!("{}\n", report::conditions(pace, repeat));
    let rows = try_join_all(
        (0..).zip(WORKLOADS).map(|(at, workload)| measure(at, workload, pace, repeat)),
    )
    .await?;
    let table = report::table(&rows);
    print!("{table}");
    if let Some(folder) = out {
        std::fs::create_dir_all(&folder)?;
        std::fs::write(folder.join("latency.md"), table)?;
        std::fs::write(folder.join("latency.svg"), report::chart(&rows, pace))?;
    }
    Ok(())
}

/// Runs spend their time asleep, so they all go side by side. They start a little apart, so that
/// they do not all want the processor at the same instants.
async fn measure(
    position: u32,
    workload: Workload,
    pace: Pace,
    repeat: u32,
) -> Result<Row, BoxError> {
    let times = try_join_all((0..).zip(MODES).map(|(at, mode)| async move {
        let mut times = Vec::new();
        tokio::time::sleep(Duration::from_millis(7) * (position * 4 + at)).await;
        for _ in 0..repeat {
            times.push(run(workload, pace, mode).await?);
        }
        Ok::<Samples, BoxError>(times.into_iter().collect())
    }));
    Ok(Row { workload, bound: workload.bound(pace), times: times.await? })
}

async fn run(workload: Workload, pace: Pace, mode: Dispatch) -> Result<Duration, BoxError> {
    let server = Server::start(Sim::new(workload.script(pace))).await?;
    let model = Anthropic::builder("scripted").api_key("dummy").base_url(server.anthropic_url());
    let agent = Agent::builder(model.build()?).tools(workload::tools()).dispatch(mode).build()?;
    agent.warm_up().await?;
    let start = Instant::now();
    let outcome = agent.query("Do the work.").await?;
    let took = start.elapsed();
    match outcome
        .messages
        .iter()
        .flat_map(|message| message.results())
        .find(|result| result.is_error())
    {
        Some(result) => Err(format!("a call failed: {}", result.text()).into()),
        None => Ok(took),
    }
}
