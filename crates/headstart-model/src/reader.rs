//! Drives a reply's stream through the assembler.

use futures_util::StreamExt;

use crate::{
    Assembler, ReplyStream, Step,
    error::{Error, ErrorKind},
};

/// Reads a reply step by step.
pub struct Reader {
    stream: ReplyStream,
    assembler: Assembler,
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reader").finish_non_exhaustive()
    }
}

impl Reader {
    /// A reader of `stream`, which should be under [deadlines](crate::Deadlines::apply).
    pub fn new(stream: ReplyStream) -> Self {
        Self { stream, assembler: Assembler::default() }
    }

    /// The next step. Safe to cancel. Do not call it after [`Step::End`] or an error.
    pub async fn next(&mut self, taken: impl Fn(&str) -> bool) -> Result<Step, Error> {
        loop {
            if let Some(step) = self.assembler.pop() {
                return Ok(step);
            }
            // A stream that is always ready must not keep the worker from the calls it starts.
            tokio::task::consume_budget().await;
            let event = self.stream.next().await.ok_or_else(ended_early)??;
            self.assembler.push(event, &taken)?;
        }
    }

    /// The reply so far.
    pub fn assembler(&mut self) -> &mut Assembler {
        &mut self.assembler
    }

    /// Closes the stream, and hands over the reply so far.
    pub fn close(self) -> Assembler {
        self.assembler
    }
}

pub(crate) fn ended_early() -> Error {
    Error::new(ErrorKind::Connection, "the reply ended before its closing event")
}
