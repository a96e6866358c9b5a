//! How much heap the runtime uses. A program of its own, because counting allocations slows them.

use std::io;

use headstart::{Agent, BoxError};
use headstart_benches::{
    scaling::{Axis, update},
    size,
};
use headstart_sim::{Sim, Turn};
use peak_alloc::PeakAlloc;
use serde_json::json;
use tokio::runtime::{Builder, Runtime};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const SESSIONS: usize = 10_000;

fn main() -> Result<(), BoxError> {
    runtime()?.block_on(idle_sessions())?;
    for axis in Axis::ALL {
        let (what, small) = axis.describe();
        let (less, more) = (peak(axis, small)?, peak(axis, small * 10)?);
        let (large, ratio) = (small * 10, more / less);
        println!(
            "peak heap for {small} and {large} {what}: {less:.0} KB and {more:.0} KB; ratio {ratio:.1}"
        );
    }
    Ok(())
}

/// A runtime for one measurement. Dropping it ends the sessions' tasks, which would otherwise free
/// their memory during the next measurement and hide what that one uses.
fn runtime() -> io::Result<Runtime> {
    Builder::new_multi_thread().worker_threads(2).enable_all().build()
}

async fn idle_sessions() -> Result<(), BoxError> {
    let script = Sim::from_fn(|asked| match asked.turns() {
        0 => Turn::new().call("update", json!({"key": "a", "note": "b"})),
        _ => Turn::new().text("Done."),
    });
    let agent = Agent::builder(script.with_log_size(0)).tool(update("update")).build()?;
    let before = HEAP.current_usage();
    let count = size(SESSIONS, 10);
    let mut sessions = Vec::with_capacity(count);
    for _ in 0..count {
        let session = agent.session();
        session.send("Go.").await?;
        sessions.push(session);
    }
    let each = HEAP.current_usage().saturating_sub(before) as f64 / count as f64 / 1e3;
    println!("an idle session, with its history of four short messages: {each:.1} KB");
    Ok(())
}

/// In kilobytes.
fn peak(axis: Axis, size: usize) -> Result<f64, BoxError> {
    let runtime = runtime()?;
    let work = axis.prepare(size);
    HEAP.reset_peak_usage();
    let before = HEAP.current_usage();
    runtime.block_on(work)?;
    Ok(HEAP.peak_usage().saturating_sub(before) as f64 / 1e3)
}
