//! What is shown and written after a run: `--timeline` and `--trace`.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use headstart::event::{Outcome, RunError};

use crate::{
    args::Options,
    console::{Console, Style, chart_width},
    exit::{Failure, Status},
};

pub(crate) const LEGEND: &str = "░ the model writes   · waiting   █ the tool runs";

#[derive(Clone, Debug)]
pub(crate) struct Report {
    timeline: bool,
    trace: Option<PathBuf>,
}

impl Report {
    /// Fails now, before any tokens are spent, if the trace cannot be written.
    pub(crate) fn new(options: &Options) -> Result<Self, Failure> {
        if let Some(path) = &options.trace {
            let opened = File::options().create(true).append(true).open(path);
            opened.map_err(|error| Failure::misuse(unwritable(path, &error)))?;
        }
        Ok(Self { timeline: options.timeline, trace: options.trace.clone() })
    }

    /// Reports on a run, whether or not it failed, and gives the exit status that it calls for.
    pub(crate) fn give(&self, ended: &Result<Outcome, RunError>, console: &mut Console) -> Status {
        let Outcome { timeline, stop, .. } = ended.as_ref().unwrap_or_else(|it| it.outcome());
        if self.timeline && !timeline.requests.is_empty() {
            let chart = timeline.chart(chart_width(), timeline.ended);
            let analysis = timeline.analysis().to_string();
            console.note(Style::Plain, &format!("\n{chart}{LEGEND}\n\n{}", analysis.trim_end()));
        }
        if let Some(path) = &self.trace
            && let Err(error) = fs::write(path, timeline.to_trace().as_str())
        {
            console.note(Style::Bad, &format!("error: {}", unwritable(path, &error)));
            return Status::Failed;
        }
        stop.into()
    }
}

fn unwritable(path: &Path, error: &io::Error) -> String {
    format!("cannot write the trace to {}: {error}", path.display())
}
