//! The replay, beside one pass of the runtime over as many rounds and calls.

use std::fs;

use headstart::{Agent, BoxError};
use headstart_benches::{
    scaling::{instant, update},
    shape::Shape,
};
use headstart_sim::Turn;
use serde_json::{Value, json};

use crate::table::{compare, sizes, time_run, timed};

pub async fn measure() -> Result<(), BoxError> {
    let scratch = tempfile::tempdir()?;
    let file = scratch.path().join("tasks.jsonl");
    let (name, shape) = Shape::built_in()?.into_iter().next().ok_or("there is no shape")?;
    for tasks in sizes(10, 500, 2) {
        let trace = shape.draw(tasks as u32, 1)?;
        fs::write(&file, &trace)?;
        let scripts = trace.lines().map(script).collect::<Result<Vec<_>, _>>()?;

        let replay = async || {
            let file = file.clone();
            let replay = tokio::task::spawn_blocking(|| headstart_replay::replay(&[file]));
            timed(async { Ok(replay.await??) }).await
        };
        let one_pass = async || {
            let mut total = std::time::Duration::ZERO;
            for script in &scripts {
                let agent = Agent::builder(instant(script.clone())).tool(update("update"));
                total += time_run(agent.max_rounds(u32::MAX)).await?;
            }
            Ok(total)
        };
        let what = format!("the replay of {tasks} {name} tasks in every mode");
        compare(&what, replay, "running each once", one_pass).await?;
    }
    Ok(())
}

/// A script with the rounds and calls of one line of a trace.
fn script(line: &str) -> Result<Vec<Turn>, BoxError> {
    let session: Value = serde_json::from_str(line)?;
    let rounds = session["rounds"].as_array().ok_or("no rounds")?;
    let turn = |round: &Value| match round["calls"].as_array().map_or(0, Vec::len) {
        0 => Turn::new().text("Done."),
        calls => (0..calls).fold(Turn::new(), |turn, key| {
            turn.call("update", json!({"key": key.to_string(), "note": ""}))
        }),
    };
    Ok(rounds.iter().map(turn).collect())
}
