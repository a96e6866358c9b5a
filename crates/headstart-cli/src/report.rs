//! What is shown and written after a run: `--timeline`, `--trace` and `--record`.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use headstart::event::{Outcome, RunError};

use crate::{
    args::Options,
    console::{Console, Style, chart_width},
    exit::{Failure, Status},
    record::Recorder,
};

pub(crate) const LEGEND: &str = "░ the model writes   · waiting   █ the tool runs";

#[derive(Clone, Debug)]
pub(crate) struct Report {
    timeline: bool,
    trace: Option<PathBuf>,
    recorder: Option<Recorder>,
}

impl Report {
    /// Fails now, before any tokens are spent, if a trace cannot be written.
    pub(crate) fn new(options: &Options) -> Result<Self, Failure> {
        let session = ("--session", options.session.as_deref());
        let misuse = |path, error| Failure::misuse(unwritable(path, &error));
        if let Some(path) = &options.trace {
            try_out(path, &[session]).map_err(|error| misuse(path, error))?;
        }
        let mut recorder = None;
        if let Some(path) = &options.record {
            let tried = try_out(path, &[session, ("--trace", options.trace.as_deref())]);
            let made = tried.and_then(|()| Recorder::new(path, options.record_content));
            recorder = Some(made.map_err(|error| misuse(path, error))?);
        }
        Ok(Self { timeline: options.timeline, trace: options.trace.clone(), recorder })
    }

    /// Reports on a run, whether or not it failed, and gives the exit status that it calls for.
    pub(crate) fn give(&self, ended: &Result<Outcome, RunError>, console: &mut Console) -> Status {
        let outcome = ended.as_ref().unwrap_or_else(|it| it.outcome());
        let Outcome { timeline, stop, .. } = outcome;
        if let Some(recorder) = &self.recorder {
            recorder.add(outcome);
        }
        if self.timeline && !timeline.requests.is_empty() {
            let chart = timeline.chart(chart_width(), timeline.ended);
            let analysis = timeline.analysis().to_string();
            console.note(Style::Plain, &format!("\n{chart}{LEGEND}\n\n{}", analysis.trim_end()));
        }
        if let Some(path) = &self.trace
            && let Err(error) = write_private(path, timeline.to_trace().as_str())
        {
            console.note(Style::Bad, &format!("error: {}", unwritable(path, &error)));
            return Status::Failed;
        }
        match Status::from(stop) {
            Status::Done if console.has_cut_prompt() => Status::StoppedShort,
            status => status,
        }
    }

    /// Writes the runs that were reported on to the file of `--record`, once the session is over.
    pub(crate) fn save_record(&self) -> Result<(), Failure> {
        let Some(recorder) = &self.recorder else { return Ok(()) };
        recorder.save().map_err(|error| Failure::new(unwritable(&recorder.path, &error)))
    }
}

/// Checks that a trace may be written and is not the file of another flag. Leaves it as it was.
fn try_out(trace: &Path, others: &[(&str, Option<&Path>)]) -> io::Result<()> {
    let is_new = trace.symlink_metadata().is_err();
    let file = File::options().create(true).append(true).open(trace)?.metadata()?;
    let is_same_file = |path: &Path| {
        path.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (file.dev(), file.ino()))
    };
    let clash = others.iter().find(|(_, path)| path.is_some_and(is_same_file));
    if is_new {
        fs::remove_file(trace)?;
    }
    match clash {
        Some((flag, _)) => Err(io::Error::other(format!("that is the file of {flag}"))),
        None => Ok(()),
    }
}

fn write_private(path: &Path, text: &str) -> io::Result<()> {
    let mut file =
        File::options().create(true).write(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(text.as_bytes())
}

fn unwritable(path: &Path, error: &io::Error) -> String {
    format!("cannot write the trace to {}: {error}", path.display())
}
