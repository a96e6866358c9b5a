//! How long work takes in each dispatch mode: made-up tasks with several slow calls in a reply, and
//! tasks that are shaped like real sessions.

mod chart;
mod drawn;
mod made_up;
mod modes;
mod table;
mod turns;
mod workload;

use std::{fs, path::PathBuf};

use clap::Parser;
use headstart::BoxError;

use crate::{
    chart::{Group, Panel},
    drawn::Draw,
    workload::Pace,
};

/// Plays conversations with and without speculation, and tasks in all four dispatch modes. The model is scripted and the tools sleep.
#[derive(Parser)]
struct Args {
    #[command(flatten, next_help_heading = "Made-up tasks")]
    pace: Pace,
    /// How often to run each of them on the real clock, over HTTP on loopback
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    #[command(flatten, next_help_heading = "Drawn tasks")]
    draw: Draw,
    /// How many conversations to draw, with the same seed
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..=9000))]
    conversations: u32,
    /// Also write latency.md and latency.svg to this folder
    #[arg(long, value_name = "DIR", help_heading = "Output")]
    out: Option<PathBuf>,
}

fn main() -> Result<(), BoxError> {
    let Args { pace, repeat, draw, conversations, out } = Args::parse();
    let made_up = made_up::measure(pace, repeat)?;
    let drawn = drawn::measure(draw)?;
    let turns = turns::measure(conversations, draw.seed)?;
    let tables = [
        table::of_turns(&turns, conversations),
        table::of_made_up(&made_up, pace, repeat),
        table::of_drawn(&drawn, draw),
    ];
    let text = tables.join("\n");
    print!("{text}");

    if let Some(folder) = out {
        let made_up = made_up.iter().map(|row| Group { label: row.label(), times: row.times });
        let drawn = drawn.iter().map(|row| Group {
            label: row.name.to_owned(),
            times: row.drawn.times().map(|time| time / draw.tasks),
        });
        let panels = [
            Panel {
                title: "Made-up tasks with several slow calls in a reply",
                caption: pace.to_string(),
                groups: made_up.collect(),
            },
            Panel {
                title: "Tasks shaped like real sessions",
                caption: format!(
                    "The mean of {} tasks, drawn from quantiles of traces.",
                    draw.tasks
                ),
                groups: drawn.collect(),
            },
        ];
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("latency.md"), text)?;
        fs::write(folder.join("latency.svg"), chart::svg(&panels))?;
    }
    Ok(())
}
