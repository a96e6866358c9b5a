//! Draws tasks that are shaped like real sessions, and replays them on a paused clock.

use std::{fs, time::Duration};

use headstart::BoxError;
use headstart_benches::shape::Shape;
use serde::Deserialize;

use crate::modes::Times;

#[derive(clap::Args, Clone, Copy, Debug)]
pub struct Draw {
    /// How many tasks to draw of each shape
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(1..))]
    pub tasks: u32,
    /// The seed that they are drawn with
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

pub struct Row {
    pub name: &'static str,
    pub drawn: Replayed,
    /// The traces that the shape was computed from.
    pub traces: Replayed,
}

/// What the benchmark uses of a replay's report.
#[derive(Deserialize)]
pub struct Replayed {
    sequential_ms: u64,
    after_message_ms: u64,
    eager_reads_ms: u64,
    eager_ms: u64,
    eager_split_ms: Split,
}

#[derive(Deserialize)]
struct Split {
    first_tokens: u64,
    writing: u64,
    tools: u64,
}

impl Replayed {
    pub fn times(&self) -> Times {
        [self.eager_reads_ms, self.eager_ms, self.after_message_ms, self.sequential_ms]
            .map(Duration::from_millis)
    }

    /// The percentages of the time in the default mode that go to first tokens, writing and tools.
    pub fn split(&self) -> [f64; 3] {
        let Split { first_tokens, writing, tools } = self.eager_split_ms;
        [first_tokens, writing, tools].map(|part| 100.0 * part as f64 / self.eager_reads_ms as f64)
    }
}

pub fn measure(draw: Draw) -> Result<Vec<Row>, BoxError> {
    let folder = tempfile::tempdir()?;
    let mut rows = Vec::new();
    for (name, shape) in Shape::built_in()? {
        let file = folder.path().join(name);
        fs::write(&file, shape.draw(draw.tasks, draw.seed)?)?;
        let report = serde_json::to_value(headstart_replay::replay(&[file])?)?;
        let (drawn, traces) =
            (Replayed::deserialize(report)?, Replayed::deserialize(shape.replayed)?);
        rows.push(Row { name, drawn, traces });
    }
    Ok(rows)
}
