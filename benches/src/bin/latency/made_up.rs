//! Measures the made-up tasks.
//!
//! The modes are compared on a paused clock, which a busy machine cannot disturb. That clock hides
//! the runtime's own cost, so the default mode also runs on the real one, over HTTP.

use std::time::Duration;

use futures_util::future::try_join_all;
use headstart::{
    Agent, BoxError, Dispatch,
    model::{Anthropic, Model},
};
use headstart_benches::Samples;
use headstart_sim::{Server, Sim};
use tokio::{
    runtime::{Builder, Runtime},
    time::{Instant, sleep},
};

use crate::{
    modes::{MODES, Times},
    workload::{self, Pace, WORKLOADS, Workload},
};

pub struct Row {
    workload: Workload,
    pub bound: Duration,
    /// On the paused clock.
    pub times: Times,
    /// The default mode on the real clock.
    pub real: Samples,
}

impl Row {
    pub fn label(&self) -> String {
        let note = if self.workload.is_control { " (control)" } else { "" };
        format!("{}{note}", self.workload.name)
    }
}

pub fn measure(pace: Pace, repeat: u32) -> Result<Vec<Row>, BoxError> {
    // Runs spend their time asleep, so they all go side by side. They start a little apart, so
    // that they do not all want the processor at the same instants.
    let real = (0..).zip(WORKLOADS).map(|(position, workload)| async move {
        sleep(Duration::from_millis(7) * position).await;
        over_http(workload, pace, repeat).await
    });
    let real = Runtime::new()?.block_on(try_join_all(real))?;

    let paused = Builder::new_current_thread().enable_time().start_paused(true).build()?;
    let mut rows = Vec::new();
    for (workload, real) in WORKLOADS.into_iter().zip(real) {
        let mut times = Times::default();
        for (time, mode) in times.iter_mut().zip(MODES) {
            *time = paused.block_on(run(Sim::new(workload.script(pace)), mode))?;
        }
        rows.push(Row { workload, bound: workload.bound(pace), times, real });
    }
    Ok(rows)
}

async fn over_http(workload: Workload, pace: Pace, repeat: u32) -> Result<Samples, BoxError> {
    let mut times = Vec::new();
    for _ in 0..repeat {
        let server = Server::start(Sim::new(workload.script(pace))).await?;
        let model =
            Anthropic::builder("scripted").api_key("dummy").base_url(server.anthropic_url());
        times.push(run(model.build()?, Dispatch::default()).await?);
    }
    Ok(times.into_iter().collect())
}

async fn run(model: impl Model, mode: Dispatch) -> Result<Duration, BoxError> {
    let agent = Agent::builder(model).tools(workload::tools()).dispatch(mode).build()?;
    agent.warm_up().await?;
    let start = Instant::now();
    let outcome = agent.query("Do the work.").await?;
    let took = start.elapsed();
    let mut results = outcome.messages.iter().flat_map(|message| message.results());
    match results.find(|result| result.is_error()) {
        Some(result) => Err(format!("a call failed: {}", result.text()).into()),
        None => Ok(took),
    }
}
