//! How much of a lone call's cold start its preparation hides.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use headstart::{Agent, BoxError, tool::raw_tool};
use headstart_benches::{Samples, scaling::instant, size};
use headstart_sim::Turn;
use serde_json::json;
use tokio::sync::OnceCell;

const COLD_START: Duration = Duration::from_millis(300);
/// 30 tokens at 70 a second.
const WRITING: Duration = Duration::from_millis(430);
const REPEAT: usize = 5;

async fn connect(connection: Arc<OnceCell<()>>) {
    connection.get_or_init(|| tokio::time::sleep(COLD_START)).await;
}

async fn run(prepared: bool) -> Result<Duration, BoxError> {
    let connection = Arc::new(OnceCell::new());
    let in_call = connection.clone();
    let mut tool =
        raw_tool("query", "Query a database.", json!({"type": "object"}), move |_, _| {
            let connecting = connect(in_call.clone());
            async {
                connecting.await;
                Ok("1 row")
            }
        });
    if prepared {
        tool = tool.prepare(move |_, _| connect(connection.clone()));
    }
    let call =
        Turn::new().call("query", json!({"sql": "select count(*) from orders"})).lasting(WRITING);
    let agent = Agent::builder(instant([call, Turn::new().text("Done.")])).tool(tool).build()?;
    let start = Instant::now();
    agent.query("Go.").await?;
    Ok(start.elapsed())
}

pub async fn measure() -> Result<(), BoxError> {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..size(REPEAT, 1) {
        times[0].push(run(false).await?);
        times[1].push(run(true).await?);
    }
    let [cold, prepared] = times.map(|times| Samples::from_iter(times).median());
    let hidden = cold.saturating_sub(prepared).div_duration_f64(COLD_START) * 100.0;
    println!(
        "a lone call with a {COLD_START:?} cold start: {cold:.0?}, or {prepared:.0?} prepared; {hidden:.0}% hidden"
    );
    Ok(())
}
