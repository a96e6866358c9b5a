//! Standard input, as keys or as lines.

use std::{
    future::pending,
    io::{self, BufRead, BufReader, IsTerminal, Read, stdin},
    thread,
};

use crossterm::event::{Event, EventStream, KeyEvent};
use futures_util::StreamExt;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::mpsc,
};

use super::terminal::{ConsoleMode, KeyMode};
use crate::text;

/// What the user has done.
#[derive(Debug)]
pub(crate) enum UserInput {
    /// A message's first key has been pressed.
    Typing,
    Line(String),
    /// A line could not be read, for this reason.
    Unreadable(String),
    End,
}

/// Something that arrived from standard input or the terminal.
#[derive(Debug)]
pub(super) enum InputEvent {
    Key(KeyEvent),
    Paste(String),
    Line(io::Result<String>),
    /// The terminal has a new size.
    Resized,
    /// The program is back after Ctrl-Z.
    Continued,
    End,
}

/// The source of [`InputEvent`]s.
#[derive(Debug)]
pub(super) enum Input {
    Keys {
        events: EventStream,
        mode: KeyMode,
        continued: Signal,
    },
    /// The reader starts on first use, so `run` in a script leaves the script's input alone.
    Lines(Option<mpsc::Receiver<io::Result<String>>>),
    Ended,
}

impl Input {
    pub(super) fn open(mode: ConsoleMode) -> io::Result<Self> {
        if mode != ConsoleMode::Live {
            return Ok(Self::Lines(None));
        }
        let continued = signal(SignalKind::from_raw(rustix::process::Signal::CONT.as_raw()))?;
        Ok(Self::Keys { mode: KeyMode::enter()?, events: EventStream::new(), continued })
    }

    /// Waits for the next event. [`InputEvent::End`] comes once. Safe to cancel.
    pub(super) async fn next(&mut self) -> InputEvent {
        let event = match self {
            Self::Keys { events, mode, continued } => tokio::select! {
                event = events.next() => match event {
                    Some(Ok(Event::Key(key))) => Some(InputEvent::Key(key)),
                    Some(Ok(Event::Paste(text))) => Some(InputEvent::Paste(text)),
                    Some(Ok(_)) => Some(InputEvent::Resized),
                    Some(Err(_)) | None => None,
                },
                _ = continued.recv() => mode.apply().ok().map(|()| InputEvent::Continued),
            },
            Self::Lines(lines) => {
                lines.get_or_insert_with(read_lines).recv().await.map(InputEvent::Line)
            }
            Self::Ended => pending().await,
        };
        event.unwrap_or_else(|| {
            *self = Self::Ended;
            InputEvent::End
        })
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self, Self::Ended)
    }
}

/// Reads lines on a separate thread, since a blocking read cannot be cancelled and must not delay
/// the exit.
fn read_lines() -> mpsc::Receiver<io::Result<String>> {
    let (sender, lines) = mpsc::channel(1);
    thread::spawn(move || {
        // Looking for a byte-order mark takes three bytes, which a typed answer may not have.
        let input: Box<dyn Read> = if stdin().is_terminal() {
            Box::new(stdin())
        } else {
            Box::new(text::decoder(stdin()))
        };
        let mut input = BufReader::new(input);
        while !input.fill_buf().is_ok_and(<[u8]>::is_empty) {
            let mut bytes = Vec::new();
            let read =
                input.by_ref().take(text::MAX_PROMPT_BYTES + 1).read_until(b'\n', &mut bytes);
            let line = read.and_then(|_| text::checked(bytes, text::MAX_PROMPT_BYTES));
            if sender.blocking_send(line).is_err() {
                break;
            }
        }
    });
    lines
}
