//! Plays timing traces through the headstart runtime, to show what each dispatch mode would gain.
//!
//! This is the library behind `headstart replay`. A model writes each reply at the trace's pace,
//! and tools sleep for as long as the real ones ran. The clock is paused and skips every wait, so a
//! day of sessions takes seconds and the result is the same on any machine.
//! [`TimingTrace`](headstart::event::TimingTrace) records a trace.
//!
//! ```no_run
//! let report = headstart_replay::replay(&["traces"])?;
//! println!("{report}");
//! # Ok::<(), headstart::Error>(())
//! ```
//!
//! Depending on this crate turns on tokio's `test-util` feature.
//!
//! # Method
//!
//! Each file is played by a fresh agent of the real runtime, with no limit on concurrent calls.
//! Three rows follow those of the dispatch modes:
//!
//! - `read-ahead` opts every read in, with no maximum age. Its learner starts each file knowing
//!   nothing, and sees only the past. A guess that the trace never asks for takes its tool's median
//!   time.
//! - `ask-ahead` also guesses replies, with `extra_requests(0.5)`. A trace holds no drafts, so
//!   their gain comes on top.
//! - `hedged` adds a default `Hedge`, and is an estimate. The second request's time to its first
//!   token is drawn from the same file, with a fixed seed, as if the two requests were independent.
//!
//! A file has at most 256 MiB, and a time in it at most 30 days. Hidden files in a folder are
//! skipped.

mod files;
mod guesses;
mod play;
mod redrawn;
mod report;
mod rows;
mod script;
mod text;
mod trace;

use std::path::Path;

use headstart::Error;

pub use crate::report::Report;
use crate::script::Script;

/// Plays trace files, and the `.jsonl` files below folders, in each dispatch mode. Each file gets
/// a fresh agent. It blocks until all have been played.
///
/// # Errors
///
/// [`ErrorKind::Config`](headstart::ErrorKind::Config) if a path cannot be read, a line is not a
/// valid session, or there is no session at all. The message names the file, the line and the
/// cause. Any other kind is the runtime's own failure to play a session.
pub fn replay(paths: &[impl AsRef<Path>]) -> Result<Report, Error> {
    let scripts: Vec<Script> = files::read_all(paths)?.into_iter().map(Script::new).collect();
    Ok(Report::new(&scripts, play::every_row(&scripts)?))
}
