//! How the program ends: exit statuses, and the signals that end it.

use std::{
    fmt, fs,
    future::poll_fn,
    io::{self, ErrorKind},
    process::ExitCode,
    task::Poll,
};

use headstart::event::Stop;
use signal_hook::low_level::emulate_default_handler;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// The exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Done,
    Failed,
    /// A flag, a key or a file is wrong, and nothing ran.
    Misused,
    StoppedShort,
    /// A call needed approval, and there was nobody to ask.
    Unapproved,
    Signalled(SignalKind),
}

impl From<&Stop> for Status {
    fn from(stop: &Stop) -> Self {
        match stop {
            Stop::Done => Self::Done,
            Stop::Failed => Self::Failed,
            _ => Self::StoppedShort,
        }
    }
}

impl Status {
    /// The code for `main` to return. After Ctrl-C the process dies of that signal instead: a shell
    /// reports the same 130, and only then does it stop the loop or script that ran the program.
    pub(crate) fn exit(self) -> ExitCode {
        if self == Self::Signalled(SignalKind::interrupt()) {
            _ = emulate_default_handler(SignalKind::interrupt().as_raw_value());
        }
        ExitCode::from(match self {
            Self::Done => 0,
            Self::Failed => 1,
            Self::Misused => 2,
            Self::StoppedShort => 3,
            Self::Unapproved => 4,
            Self::Signalled(signal) => 128 + signal.as_raw_value() as u8,
        })
    }
}

/// An early end, and what to tell the user.
#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) status: Status,
    pub(crate) message: Option<String>,
}

impl Failure {
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Self { status: Status::Failed, message: Some(cause.to_string()) }
    }

    pub(crate) fn misuse(cause: impl fmt::Display) -> Self {
        Self { status: Status::Misused, ..Self::new(cause) }
    }

    /// A write to standard output failed. A reader that has left, as `head` does, needs no message.
    pub(crate) fn of_output(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::BrokenPipe => {
                Self { status: Status::Signalled(SignalKind::pipe()), message: None }
            }
            _ => Self::new(format_args!("cannot write to standard output: {error}")),
        }
    }
}

/// The signals that would end the process at once, caught so that it can first end its children.
#[derive(Debug)]
pub(crate) struct Signals(Vec<(SignalKind, Signal)>);

impl Signals {
    pub(crate) fn catch() -> io::Result<Self> {
        use SignalKind as Kind;
        let kinds = [Kind::interrupt(), Kind::terminate(), Kind::hangup(), Kind::quit()];
        let kinds = kinds.into_iter().filter(|&kind| kind != Kind::hangup() || !is_under_nohup());
        let caught = kinds.map(|kind| Ok((kind, signal(kind)?)));
        caught.collect::<io::Result<_>>().map(Self)
    }

    /// Leaves Ctrl-C to another listener.
    pub(crate) fn ignore_interrupts(&mut self) {
        self.0.retain(|(kind, _)| *kind != SignalKind::interrupt());
    }

    pub(crate) async fn next(&mut self) -> Status {
        poll_fn(|cx| {
            let mut signals = self.0.iter_mut();
            let raised =
                signals.find_map(|(kind, it)| it.poll_recv(cx).is_ready().then_some(*kind));
            raised.map_or(Poll::Pending, |kind| Poll::Ready(Status::Signalled(kind)))
        })
        .await
    }
}

/// Whether the process began with SIGHUP ignored, which catching it would undo. Only Linux says.
fn is_under_nohup() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & 1 << (SignalKind::hangup().as_raw_value() - 1) != 0)
}
