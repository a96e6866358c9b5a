//! Drives a reply's stream through the assembler, under deadlines.

use std::{pin::Pin, time::Duration};

use futures_util::StreamExt;
use tokio::time::{Instant, Sleep, sleep_until};

use crate::{
    Assembler, ModelEvent, ReplyStream, Step,
    error::{Error, ErrorKind},
    util::{caught, deadline},
};

/// A model that has sent only pings for this long may have been thinking unseen, and a retry would
/// pay for that again. A shorter deadline is set in order to retry early.
const COSTLY_WAIT: Duration = Duration::from_secs(60);

/// How long a model may keep the runtime waiting.
#[derive(Clone, Copy, Debug)]
pub struct Deadlines {
    /// With no event at all.
    pub silence: Duration,
    /// With nothing but signs of life.
    pub progress: Duration,
}

impl Default for Deadlines {
    fn default() -> Self {
        Self { silence: Duration::from_secs(300), progress: Duration::from_secs(900) }
    }
}

/// Reads a reply step by step, within its deadlines.
pub struct Reader {
    stream: ReplyStream,
    assembler: Assembler,
    deadlines: Deadlines,
    heard: Instant,
    progressed: Instant,
    /// Whether the last event was [`ModelEvent::Queued`]. Only the deadline on progress runs then.
    is_queued: bool,
    /// Never later than either deadline. It is moved only when it fires, not for each event.
    timer: Pin<Box<Sleep>>,
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reader").finish_non_exhaustive()
    }
}

impl Reader {
    /// Starts the deadlines.
    pub fn new(stream: ReplyStream, deadlines: Deadlines) -> Self {
        let now = Instant::now();
        let timer = Box::pin(sleep_until(deadline(now, deadlines.silence.min(deadlines.progress))));
        let assembler = Assembler::default();
        Self { stream, assembler, deadlines, heard: now, progressed: now, is_queued: false, timer }
    }

    /// The next step. Safe to cancel. Do not call it after [`Step::End`] or an error.
    pub async fn next(&mut self, taken: impl Fn(&str) -> bool) -> Result<Step, Error> {
        loop {
            if let Some(step) = self.assembler.pop() {
                return Ok(step);
            }
            // A stream that is always ready must not keep the worker from the calls it starts.
            tokio::task::consume_budget().await;
            let event = tokio::select! {
                biased;
                event = caught(self.stream.next()) => event.map_err(panicked)?.ok_or_else(ended_early)??,
                () = &mut self.timer => {
                    self.check_deadlines()?;
                    continue;
                }
            };
            self.heard = Instant::now();
            let was_queued = std::mem::replace(&mut self.is_queued, event == ModelEvent::Queued);
            match event {
                ModelEvent::Queued => {}
                _ if was_queued => {
                    // The request has only now been sent, so both deadlines start again.
                    self.progressed = self.heard;
                    self.check_deadlines()?;
                }
                ModelEvent::Alive => self.check_deadlines()?,
                _ => self.progressed = self.heard,
            }
            self.assembler.push(event, &taken)?;
        }
    }

    /// The reply so far.
    pub fn assembler(&mut self) -> &mut Assembler {
        &mut self.assembler
    }

    fn check_deadlines(&mut self) -> Result<(), Error> {
        let Deadlines { silence, progress } = self.deadlines;
        let stuck = deadline(self.progressed, progress);
        let silent = if self.is_queued { stuck } else { deadline(self.heard, silence) };
        let message = match Instant::now() {
            now if now >= stuck && self.is_queued => {
                format!("the request waited for {progress:?} and was not sent")
            }
            now if now >= silent => format!("the model was silent for {silence:?}"),
            now if now >= stuck => {
                let message = format!(
                    "the model made no progress for {progress:?}; if it thinks for longer than \
                     that, raise `progress_timeout`"
                );
                let error = Error::new(ErrorKind::Timeout, message);
                return Err(error.with_retryable(progress < COSTLY_WAIT));
            }
            _ => {
                self.timer.as_mut().reset(silent.min(stuck));
                return Ok(());
            }
        };
        Err(Error::new(ErrorKind::Timeout, message))
    }
}

fn panicked(panic: String) -> Error {
    Error::new(ErrorKind::Protocol, format!("the model's stream panicked: {panic}"))
}

fn ended_early() -> Error {
    Error::new(ErrorKind::Connection, "the reply ended before its closing event")
}
