//! Standard input, as keys or as lines.

use std::{
    future::pending,
    io::{self, BufRead, Read, stdin},
    thread,
};

use crossterm::event::{Event, EventStream, KeyEvent};
use futures_util::StreamExt;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::mpsc,
};

use super::{Manner, terminal::KeyMode};

/// A longer line is split.
const MAX_LINE_BYTES: u64 = 16 << 20;

#[derive(Debug)]
pub(super) enum Typed {
    Key(KeyEvent),
    Paste(String),
    Line(String),
    /// The terminal has a new size.
    Resized,
    /// The program is back after Ctrl-Z.
    Continued,
    End,
}

#[derive(Debug)]
pub(super) enum Input {
    Keys {
        events: EventStream,
        mode: KeyMode,
        continued: Signal,
    },
    /// The reader starts at the first need, so `run` in a script leaves the script's input alone.
    Lines(Option<mpsc::Receiver<String>>),
    Ended,
}

impl Input {
    pub(super) fn open(manner: Manner) -> io::Result<Self> {
        if manner != Manner::Live {
            return Ok(Self::Lines(None));
        }
        let continued = signal(SignalKind::from_raw(rustix::process::Signal::CONT.as_raw()))?;
        Ok(Self::Keys { mode: KeyMode::enter()?, events: EventStream::new(), continued })
    }

    /// The next thing typed. [`Typed::End`] comes once. Safe to cancel.
    pub(super) async fn next(&mut self) -> Typed {
        let typed = match self {
            Self::Keys { events, mode, continued } => tokio::select! {
                event = events.next() => match event {
                    Some(Ok(Event::Key(key))) => Some(Typed::Key(key)),
                    Some(Ok(Event::Paste(text))) => Some(Typed::Paste(text)),
                    Some(Ok(_)) => Some(Typed::Resized),
                    Some(Err(_)) | None => None,
                },
                _ = continued.recv() => mode.apply().ok().map(|()| Typed::Continued),
            },
            Self::Lines(lines) => {
                lines.get_or_insert_with(read_lines).recv().await.map(Typed::Line)
            }
            Self::Ended => pending().await,
        };
        typed.unwrap_or_else(|| {
            *self = Self::Ended;
            Typed::End
        })
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self, Self::Ended)
    }
}

/// Reads on a thread of its own, since such a read cannot be cancelled and must not delay the exit.
fn read_lines() -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel(1);
    thread::spawn(move || {
        let mut line = Vec::new();
        while let Ok(1..) = stdin().lock().take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
            if sender.blocking_send(String::from_utf8_lossy(&line).into_owned()).is_err() {
                break;
            }
            line.clear();
        }
    });
    lines
}
