//! What is shown and written after a run: `--timeline` and `--trace`.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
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
            let tried = try_out(path, options.session.as_deref());
            tried.map_err(|error| Failure::misuse(unwritable(path, &error)))?;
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

/// Checks that a trace may be written, and leaves the file as it was.
fn try_out(trace: &Path, session: Option<&Path>) -> io::Result<()> {
    let is_new = trace.symlink_metadata().is_err();
    let file = File::options().create(true).append(true).open(trace)?.metadata()?;
    let session = session.and_then(|path| path.metadata().ok());
    if is_new {
        fs::remove_file(trace)?;
    }
    if session.is_some_and(|it| (it.dev(), it.ino()) == (file.dev(), file.ino())) {
        return Err(io::Error::other("that is the file of --session"));
    }
    Ok(())
}

fn unwritable(path: &Path, error: &io::Error) -> String {
    format!("cannot write the trace to {}: {error}", path.display())
}
