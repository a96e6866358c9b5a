//! Makes sure that a reply's stream ends, and says so if it does not end properly.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_core::Stream;
use tokio::time::{Instant, Sleep, sleep_until};

use crate::{
    ModelEvent, ReplyStream,
    error::{Error, ErrorKind},
    reader::ended_early,
    util::{deadline, panic_text},
};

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

impl Deadlines {
    /// Starts the deadlines. The last item of the stream is then [`ModelEvent::End`] or an error,
    /// even if `reply` stalls, panics or just stops.
    pub fn apply(self, reply: ReplyStream) -> ReplyStream {
        let now = Instant::now();
        Box::pin(Timed {
            reply,
            deadlines: self,
            heard: now,
            progressed: now,
            is_queued: false,
            is_over: false,
            timer: Box::pin(sleep_until(deadline(now, self.silence.min(self.progress)))),
        })
    }
}

struct Timed {
    reply: ReplyStream,
    deadlines: Deadlines,
    heard: Instant,
    progressed: Instant,
    /// Whether the last event was [`ModelEvent::Queued`]. Only the deadline on progress runs then.
    is_queued: bool,
    is_over: bool,
    /// Never later than either deadline. It is moved only when it fires, not for each event.
    timer: Pin<Box<Sleep>>,
}

impl Stream for Timed {
    type Item = Result<ModelEvent, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.is_over {
            return Poll::Ready(None);
        }
        let polled = catch_unwind(AssertUnwindSafe(|| self.reply.as_mut().poll_next(cx)));
        let polled =
            polled.unwrap_or_else(|panic| Poll::Ready(Some(Err(panicked(panic_text(&*panic))))));
        let checked = match &polled {
            Poll::Ready(Some(Ok(event))) => self.hear(event),
            Poll::Ready(Some(Err(error))) => Err(error.clone()),
            Poll::Ready(None) => Err(ended_early()),
            Poll::Pending => Err(ready!(self.poll_timeout(cx))),
        };
        if let Err(error) = checked {
            self.is_over = true;
            return Poll::Ready(Some(Err(error)));
        }
        polled
    }
}

impl Timed {
    fn poll_timeout(&mut self, cx: &mut Context<'_>) -> Poll<Error> {
        loop {
            ready!(self.timer.as_mut().poll(cx));
            if let Err(timeout) = self.check_deadlines() {
                return Poll::Ready(timeout);
            }
        }
    }

    fn hear(&mut self, event: &ModelEvent) -> Result<(), Error> {
        self.is_over = matches!(event, ModelEvent::End(_));
        self.heard = Instant::now();
        let was_queued =
            std::mem::replace(&mut self.is_queued, matches!(event, ModelEvent::Queued));
        match event {
            // A stream of nothing but these must not keep the timer from being heard.
            ModelEvent::Queued => self.check_deadlines()?,
            _ if was_queued => {
                // The request has only now been sent, so both deadlines start again.
                self.progressed = self.heard;
                self.check_deadlines()?;
            }
            ModelEvent::Alive => self.check_deadlines()?,
            _ => self.progressed = self.heard,
        }
        Ok(())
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
                // It may have been thinking unseen, and each retry pays for that again.
                return Err(Error::new(ErrorKind::Timeout, message).costly());
            }
            _ => {
                self.timer.as_mut().reset(silent.min(stuck));
                return Ok(());
            }
        };
        Err(Error::new(ErrorKind::Timeout, message))
    }
}

fn panicked(panic: &str) -> Error {
    Error::new(ErrorKind::Protocol, format!("the model's stream panicked: {panic}"))
}
