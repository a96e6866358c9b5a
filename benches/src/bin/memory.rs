//! How much heap the runtime uses. A program of its own, because counting allocations slows them.

use headstart::{Agent, BoxError};
use headstart_benches::scaling::{Axis, update};
use headstart_sim::{Sim, Turn};
use peak_alloc::PeakAlloc;
use serde_json::json;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const SESSIONS: usize = 10_000;

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<(), BoxError> {
    idle_sessions().await?;
    for axis in Axis::ALL {
        let (what, small) = axis.describe();
        let (less, more) = (peak(axis, small).await?, peak(axis, small * 10).await?);
        let (large, ratio) = (small * 10, more / less);
        println!(
            "peak heap for {small} and {large} {what}: {less:.0} KB and {more:.0} KB; ratio {ratio:.1}"
        );
    }
    Ok(())
}

async fn idle_sessions() -> Result<(), BoxError> {
    let script = Sim::from_fn(|asked| match asked.turns() {
        0 => Turn::new().call("update", json!({"key": "a", "note": "b"})),
        _ => Turn::new().text("Done."),
    });
    let agent = Agent::builder(script.with_log_size(0)).tool(update("update")).build()?;
    let before = HEAP.current_usage();
    let mut sessions = Vec::with_capacity(SESSIONS);
    for _ in 0..SESSIONS {
        let session = agent.session();
        session.send("Go.").await?;
        sessions.push(session);
    }
    let each = HEAP.current_usage().saturating_sub(before) as f64 / SESSIONS as f64 / 1e3;
    println!("an idle session, with its history of four short messages: {each:.1} KB");
    Ok(())
}

/// In kilobytes.
async fn peak(axis: Axis, size: usize) -> Result<f64, BoxError> {
    let work = axis.prepare(size);
    HEAP.reset_peak_usage();
    let before = HEAP.current_usage();
    work.await?;
    Ok(HEAP.peak_usage().saturating_sub(before) as f64 / 1e3)
}
