//! Runs one program with no terminal, with bounded output, and with no child left behind.

mod screen;
pub(crate) mod secrets;
mod session;
mod watchdog;

use std::{
    env,
    ffi::OsStr,
    fmt, future, io,
    os::unix::process::ExitStatusExt,
    path::Path,
    pin::pin,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use futures_util::future::maybe_done;
use rustix::process::Signal;
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    process::Command,
    time::{sleep, timeout},
};

pub(crate) use self::screen::Cleaning;
use self::session::Session;
use crate::output::{HeadTail, without_cut_end};

/// How many bytes of output are kept.
pub(crate) const OUTPUT_LIMIT: usize = 30_000;
/// How long a program has to tidy up when asked to stop, as git removes its lock files.
const TERM_GRACE: Duration = Duration::from_millis(500);
/// How long output may still arrive once the program has ended.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(100);
/// How long a killed program is waited for. One stuck in the kernel is reaped by tokio later.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);

/// How many bytes are kept until they are cleaned, so that a progress bar pushes out no message.
const RAW_LIMIT: usize = 512 * 1024;
/// Bytes that are not UTF-8 are slow to convert. Of a piece of them that is larger than this, only
/// the last [`SHOWN_OF_FLOOD`] are shown live.
const FLOOD_BYTES: usize = 4096;
const SHOWN_OF_FLOOD: usize = 128;

/// Editors end at once with nothing changed, pagers pass text on, and nothing asks for a password.
const NON_INTERACTIVE: [(&str, &str); 11] = [
    ("EDITOR", "true"),
    ("VISUAL", "true"),
    ("GIT_EDITOR", "true"),
    ("GIT_SEQUENCE_EDITOR", "true"),
    ("PAGER", "cat"),
    ("MANPAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("SSH_ASKPASS_REQUIRE", "never"),
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
];

/// A program to run in a session of its own, with no input, no terminal and no secret in its
/// environment.
#[derive(Debug)]
pub(crate) struct Process {
    command: Command,
    in_one_group: bool,
    cleaning: Cleaning,
}

/// What a [`Process`] did.
#[derive(Debug)]
pub(crate) struct Finished {
    /// Standard output and standard error as they were written: head and tail, if long.
    pub(crate) output: String,
    pub(crate) end: End,
    /// Whether the program ended before its children, which were then killed.
    pub(crate) left_children: bool,
}

/// Why a [`Process`] ended.
#[derive(Clone, Copy, Debug)]
pub(crate) enum End {
    Exited(ExitStatus),
    TimedOut(Duration),
    Cancelled,
}

impl Process {
    pub(crate) fn new(program: impl AsRef<OsStr>, folder: &Path) -> Self {
        let mut command = Command::new(program);
        command.current_dir(folder).env("PWD", folder).envs(NON_INTERACTIVE).stdin(Stdio::null());
        Self { command, in_one_group: false, cleaning: Cleaning::Redraws }.without(secrets::names())
    }

    pub(crate) fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub(crate) fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Gives the program a standard input.
    pub(crate) fn stdin(mut self, input: impl Into<Stdio>) -> Self {
        self.command.stdin(input);
        self
    }

    /// Gives the program these variables of this process, even if they look like secrets.
    pub(crate) fn passing(mut self, names: &[String]) -> Self {
        self.command.envs(names.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        self
    }

    pub(crate) fn cleaning(self, cleaning: Cleaning) -> Self {
        Self { cleaning, ..self }
    }

    /// Withholds environment variables.
    pub(crate) fn without(mut self, names: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        for name in names {
            self.command.env_remove(name);
        }
        self
    }

    /// Promises that nothing leaves the program's process group, which spares a search for what it
    /// has left running.
    pub(crate) fn in_one_group(self) -> Self {
        Self { in_one_group: true, ..self }
    }

    /// Runs the program for at most `limit`. Dropping the future kills it and its children.
    pub(crate) async fn run(self, limit: Duration) -> io::Result<Finished> {
        self.watch(limit, future::pending(), |_| {}).await
    }

    /// Like [`run`](Self::run), but also ends on `cancelled`, and shows output as it comes.
    pub(crate) async fn watch(
        self,
        limit: Duration,
        cancelled: impl Future<Output = ()>,
        show: impl Fn(&str),
    ) -> io::Result<Finished> {
        let Self { mut command, in_one_group, cleaning } = self;
        // One pipe for both streams keeps their order.
        let (reader, writer) = io::pipe()?;
        let mut pipe = pipe::Receiver::from_owned_fd(reader.into())?;
        command.stdout(writer.try_clone()?).stderr(writer);
        let mut session = Session::spawn(command)?;

        let mut output = HeadTail::new(RAW_LIMIT);
        let end = {
            // It ends when the last process that inherited the pipe has gone.
            let mut reading = pin!(maybe_done(read(&mut pipe, &mut output, show)));
            let end = tokio::select! {
                biased;
                status = session.wait() => End::Exited(status?),
                () = cancelled => End::Cancelled,
                () = sleep(limit) => End::TimedOut(limit),
                never = async { reading.as_mut().await; future::pending().await } => never,
            };
            if !matches!(end, End::Exited(_)) {
                session.signal(Signal::TERM);
                let all_gone = async { tokio::join!(session.wait(), reading.as_mut()) };
                if timeout(TERM_GRACE, all_gone).await.is_err() {
                    session.signal(Signal::KILL);
                    let _ = timeout(KILL_TIMEOUT, session.wait()).await;
                }
            }
            let _ = timeout(DRAIN_TIMEOUT, reading).await;
            end
        };
        let killed_any = session.close(in_one_group).await;
        let left_children = killed_any && matches!(end, End::Exited(_));
        let output = output.finish_cleaned(OUTPUT_LIMIT, |text| cleaning.apply(text));
        Ok(Finished { output, end, left_children })
    }
}

impl End {
    pub(crate) fn is_success(self) -> bool {
        matches!(self, Self::Exited(status) if status.success())
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => match status.code() {
                Some(code) => write!(f, "exit status {code}"),
                None => write!(f, "killed by signal {}", status.signal().unwrap_or_default()),
            },
            Self::TimedOut(limit) => write!(f, "timed out after {limit:?} and was killed"),
            Self::Cancelled => f.write_str("cancelled and killed"),
        }
    }
}

async fn read(pipe: &mut pipe::Receiver, output: &mut HeadTail, show: impl Fn(&str)) {
    let mut buffer = vec![0; 64 * 1024];
    // The first bytes of a character whose last have not come yet.
    let mut held = 0;
    while let Ok(read @ 1..) = pipe.read(&mut buffer[held..]).await {
        let filled = held + read;
        output.push(&buffer[held..filled]);
        let whole = without_cut_end(&buffer[..filled]).len();
        match str::from_utf8(&buffer[..whole]) {
            Ok("") => {}
            Ok(text) => show(text),
            Err(_) if whole <= FLOOD_BYTES => show(&String::from_utf8_lossy(&buffer[..whole])),
            Err(_) => {
                show(&format!(
                    "…{}",
                    String::from_utf8_lossy(&buffer[whole - SHOWN_OF_FLOOD..whole])
                ));
            }
        }
        buffer.copy_within(whole..filled, 0);
        held = filled - whole;
    }
}
