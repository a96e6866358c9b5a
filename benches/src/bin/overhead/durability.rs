//! What a journal costs a write with a large input.

use std::time::{Duration, Instant};

use headstart::{Agent, BoxError, store::FileStore};
use headstart_benches::{
    Samples,
    scaling::{instant, update},
    size,
};
use headstart_sim::Turn;
use serde_json::json;

const REPEAT: usize = 31;
const INPUT_BYTES: usize = 200_000;

pub async fn measure() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let call = Turn::new().call("update", json!({"key": "a", "note": "x".repeat(INPUT_BYTES)}));
    let mut runs: [Vec<[Duration; 2]>; 2] = Default::default();
    for _ in 0..size(REPEAT, 1) {
        for (stored, runs) in [false, true].into_iter().zip(&mut runs) {
            let agent = Agent::builder(instant([call.clone(), Turn::new().text("Done.")]))
                .tool(update("update"));
            let agent =
                if stored { agent.store(FileStore::new(folder.path())) } else { agent }.build()?;
            let start = Instant::now();
            let outcome = agent.session().send("Go.").await?;
            let took = start.elapsed();
            let call = outcome.timeline.calls.first().ok_or("no call was made")?;
            runs.push([call.started.ok_or("the call did not start")? - call.complete, took]);
        }
    }
    for (at, what) in ["from a complete call to its start", "the whole run"].into_iter().enumerate()
    {
        let [plain, stored] = runs
            .each_ref()
            .map(|runs| runs.iter().map(|run| run[at]).collect::<Samples>().median());
        println!(
            "a write with 200 KB of input, {what}: {plain:.2?} with no store, {stored:.2?} with a file store"
        );
    }
    Ok(())
}
