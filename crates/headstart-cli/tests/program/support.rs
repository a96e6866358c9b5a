//! A scratch folder, a scripted server, and the program aimed at both.

use std::{
    env, fs,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{ExitStatus, Output, Stdio},
    time::Duration,
};

use headstart_sim::{Conversation, Server, Sim, Turn};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
    time::{sleep, timeout},
};

/// Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Appends its process id to `pid`, and then runs for longer than any test.
pub(crate) const LINGER: &str = "echo $$ >> pid; exec sleep 300";

pub(crate) struct Rig {
    folder: TempDir,
    state: TempDir,
    pub(crate) server: Server,
}

impl Rig {
    pub(crate) async fn new(turns: impl IntoIterator<Item = impl Into<Turn>>) -> Self {
        Self::with(Sim::new(turns)).await
    }

    pub(crate) async fn with(sim: Sim) -> Self {
        let [folder, state] = [(); 2].map(|()| TempDir::new().unwrap());
        Self { folder, state, server: Server::start(sim).await.unwrap() }
    }

    /// The program, with a dummy key and with no address but the scripted server's.
    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_headstart"));
        command.args(args).current_dir(self.folder.path()).kill_on_drop(true);
        command.env_clear().env("PATH", env::var_os("PATH").unwrap());
        command.env("XDG_STATE_HOME", self.state());
        command.env("ANTHROPIC_API_KEY", "dummy").env("OPENAI_API_KEY", "dummy");
        command.env("ANTHROPIC_BASE_URL", self.server.anthropic_url());
        command.env("OPENAI_BASE_URL", self.server.openai_url());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn spawn(&self, args: &[&str]) -> Child {
        self.command(args).spawn().unwrap()
    }

    pub(crate) async fn run(&self, args: &[&str]) -> Ended {
        ended(self.spawn(args)).await
    }

    pub(crate) async fn feed(&self, args: &[&str], input: impl AsRef<[u8]>) -> Ended {
        let mut child = self.command(args).stdin(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_ref()).await.unwrap();
        ended(child).await
    }

    /// The requests so far, none of which the strict server may have rejected.
    pub(crate) fn requests(&self) -> Vec<Conversation> {
        assert_eq!(self.server.sim().rejections(), [""; 0]);
        self.server.sim().requests()
    }

    /// The texts of the results that the request at `index` brought.
    pub(crate) fn results(&self, index: usize) -> Vec<String> {
        self.requests()[index].last_results().iter().map(|result| result.text()).collect()
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Where the program keeps what it stores by default.
    pub(crate) fn state(&self) -> &Path {
        self.state.path()
    }

    pub(crate) fn write(&self, name: &str, content: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Waits for a process to write its id to a file.
    pub(crate) async fn process(&self, file: &str) -> Process {
        until(|| self.read(file).ends_with('\n')).await;
        Process(Pid::from_raw(self.read(file).trim().parse().unwrap()))
    }
}

/// A process that the program started. It does not outlive the test.
pub(crate) struct Process(Option<Pid>);

impl Process {
    pub(crate) async fn gone(mut self) {
        let id = self.0.unwrap();
        // In a container, nobody may reap an orphan.
        let stat = || fs::read_to_string(format!("/proc/{}/stat", id.as_raw_pid()));
        until(|| test_kill_process(id).is_err() || stat().is_ok_and(|it| it.contains(") Z ")))
            .await;
        self.0 = None;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.into_iter().for_each(|id| _ = kill_process(id, Signal::KILL));
    }
}

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) status: ExitStatus,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Ended {
    #[track_caller]
    pub(crate) fn expect(self, code: i32) -> Self {
        assert_eq!(shell_code(self.status), code, "{self:#?}");
        self
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.err.contains(text), "no {text:?} in {self:#?}");
        self
    }

    pub(crate) fn events(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub(crate) async fn ended(child: Child) -> Ended {
    let Output { status, stdout, stderr } = soon(child.wait_with_output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ended { status, out: text(stdout), err: text(stderr) }
}

/// The status as a shell reports it.
pub(crate) fn shell_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap())
}

pub(crate) fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap().cast_signed()).unwrap(), signal).unwrap();
}

pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    timeout(PATIENCE, work).await.expect("the program is stuck")
}

pub(crate) async fn until(mut holds: impl FnMut() -> bool) {
    soon(async {
        while !holds() {
            sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

pub(crate) fn shell(command: &str) -> Turn {
    Turn::new().call("bash", json!({"command": command}))
}

/// How often the text occurs in a request.
pub(crate) fn count(request: &Conversation, text: &str) -> usize {
    request.body().unwrap().matches(text).count()
}
