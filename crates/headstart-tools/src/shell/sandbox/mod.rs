//! The sandbox that commands can run in: bubblewrap, with a filter on system calls.
//!
//! `mounts` decides what the file system looks like, and `batch` makes many mounts quickly. `search`
//! finds the files to protect, with `survey` and `watcher` so that it need not list every folder each
//! time. `seccomp` closes the ways to the host that namespaces leave open, and `report` tells the
//! model what happened.

mod batch;
mod mounts;
mod report;
mod search;
mod seccomp;
mod survey;
mod watcher;

use std::{
    collections::BTreeSet,
    env,
    ffi::OsString,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use headstart::{Error, ErrorKind, RunContext};
use tokio::sync::OnceCell;

pub(super) use self::report::Baseline;
use self::{
    mounts::{Mount, Mounts},
    report::{LEFT_RUNNING, REQUIREMENTS},
    survey::Surveys,
};
use crate::{
    process::{Finished, Process},
    protected,
    rules::{READERS, WRITERS, restrictions},
    workspace::{Workspace, blocking},
};

/// New namespaces of every kind.
const ISOLATION: [&str; 3] = ["--unshare-all", "--unshare-user", "--as-pid-1"];

/// The sandbox's first process. When it ends, the kernel kills all the others before bubblewrap
/// returns. It gives the command the standard input that the filter took the place of, and prints
/// `$0` if the command leaves processes running.
const INIT: &str = r#"exec </dev/null 2>/dev/null
"$@" 2>&1
status=$?
if kill -0 -1; then printf %s "$0"; fi
exit $status"#;

const CHECK_TIMEOUT: Duration = Duration::from_secs(30);

/// Confines the commands of [`Bash`](super::Bash::sandbox), and the checks of
/// [`Verify`](crate::Verify::sandboxed). It needs Linux and bubblewrap.
///
/// A command can write only to the workspace, a private `/tmp` and the paths that are made
/// [`writable`](Self::writable). It has no network, and cannot reach the host's sockets or
/// processes. It can read the rest of the file system, except for the usual credential folders and
/// what the rules for `read_file` catch. `docs/reference/shell.md` lists exactly what is and is not
/// confined.
///
/// Credentials such as `.ssh` and `.aws` are hidden at any depth of the workspace, except inside
/// `node_modules`, `target`, `.venv` and `venv`, which are not searched.
///
/// ```no_run
/// use headstart_tools::{Bash, Sandbox, Workspace};
///
/// # async fn example() -> Result<(), headstart::Error> {
/// let sandbox = Sandbox::new().writable("/var/cache/build")?;
/// sandbox.check(&Workspace::new(".")?).await?;
/// let bash = Bash::new().sandbox(sandbox);
/// # Ok(()) }
/// ```
///
/// It runs on x86-64, AArch64 and RISC-V, with bubblewrap 0.5 or later. It is tested on x86-64 with
/// bubblewrap 0.12, as root and as an ordinary user.
///
/// A command that dies of signal N is reported with the exit status 128 + N. If its output has an
/// error such as "Read-only file system", the result says that the sandbox may have stopped it. The
/// kernel does not report what it refuses, so that hint rests on English error texts. The command
/// is never run again automatically.
///
/// # Cost
///
/// The first command lists the workspace to find the files to protect. Later ones list only the
/// folders that inotify reports as changed, with at most a quarter of the user's watches for each
/// search. Every folder is listed again after a mount or an unmount, and each time on a network or
/// shared file system.
///
/// Each protected file and each folder above it takes a mount. Many mounts are made in one batch by
/// util-linux's `mount`, `unshare` and `setpriv`. Where those cannot run, bubblewrap makes them one
/// by one, which takes about a second for 600.
///
/// # Limits
///
/// A command is not run if it needs over 6,000 mounts, or 1,000 without a batch; if one search
/// examines over 1,000,000 folder entries; or if git takes over 20 s to say where its hooks and
/// settings are. [`check`](Self::check) fails after 30 s.
#[derive(Clone, Debug, Default)]
pub struct Sandbox {
    /// Absolute, with no links in them.
    writable: Vec<PathBuf>,
    surveys: Arc<Surveys>,
    /// Whether this machine lets mounts be made in a batch, once that has been tried.
    can_batch: Arc<OnceCell<bool>>,
}

/// Where one command may write, besides its private `/tmp`.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Writes {
    /// Everywhere that the sandbox allows.
    Anywhere,
    /// Only to these resolved paths, as far as the sandbox allows them.
    Only(Vec<PathBuf>),
}

impl Sandbox {
    /// A sandbox in which only the workspace and a private `/tmp` are writable.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets commands also write to a file or a folder, such as a build cache. A relative path
    /// starts at the process's current folder, and links are followed now.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] if `path` does not exist.
    pub fn writable(mut self, path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let real = fs::canonicalize(path).map_err(|error| {
            let message =
                format!("cannot make {} writable in the sandbox: {error}", path.display());
            Error::new(ErrorKind::Config, message).with_source(error)
        })?;
        self.writable.push(real);
        Ok(self)
    }

    /// Runs an empty command in the sandbox, to learn at start-up whether this machine can make
    /// one. Without this check each command fails with the same cause. None ever runs unconfined.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`], with the cause, if the sandbox is not available.
    pub async fn check(&self, workspace: &Workspace) -> Result<(), Error> {
        let unavailable = |why: &str| {
            Error::new(ErrorKind::Config, format!("the sandbox is not available: {why}"))
        };
        let run = async {
            let (process, _) = self.prepare(workspace, Writes::Anywhere, None).await?;
            process.args(["true"]).run(CHECK_TIMEOUT).await
        };
        match run.await {
            Ok(finished) if finished.end.is_success() => Ok(()),
            Ok(Finished { output, end, .. }) => {
                Err(unavailable(&format!("{} ({end}). {REQUIREMENTS}", output.trim())))
            }
            Err(error) => Err(unavailable(&error.to_string())),
        }
    }

    /// Runs a check, which is a program and its arguments, until it ends or the future is dropped.
    /// Returns notes on what the sandbox did to it. The output of a check that passes is discarded.
    pub(crate) async fn run_check(
        &self,
        command: Vec<OsString>,
        workspace: &Workspace,
        cx: &RunContext,
    ) -> io::Result<(Finished, Vec<String>)> {
        let (process, baseline) = self.prepare(workspace, Writes::Anywhere, Some(cx)).await?;
        let mut finished = process.args(command).run(Duration::MAX).await?;
        if finished.end.is_success() {
            finished.output.clear();
        }
        baseline.explained(finished, "").await
    }

    /// A process that runs its further arguments, a program and that program's own, in the sandbox.
    /// `cx` is the run whose permission rules apply.
    pub(super) async fn prepare(
        &self,
        workspace: &Workspace,
        writes: Writes,
        cx: Option<&RunContext>,
    ) -> io::Result<(Process, Baseline)> {
        let (sandbox, place, cx) = (self.clone(), workspace.clone(), cx.cloned());
        let (mut mounts, baseline) =
            blocking(move || sandbox.lay_out(&place, &writes, cx.as_ref())).await?;
        let in_batch = mounts.is_worth_a_batch()
            && *self.can_batch.get_or_init(|| can_batch(workspace.clone())).await;
        let workspace = workspace.clone();
        blocking(move || {
            let batch = if in_batch { mounts.take_batch()? } else { Vec::new() };
            Ok((process(&workspace, mounts, &batch)?, baseline))
        })
        .await
    }

    /// Decides what a command sees of the file system. It blocks.
    fn lay_out(
        &self,
        workspace: &Workspace,
        writes: &Writes,
        cx: Option<&RunContext>,
    ) -> io::Result<(Mounts, Baseline)> {
        let allowed = self.allowed_paths(workspace);
        let baseline = Baseline::new(workspace, &self.surveys, writable_paths(&allowed, writes))?;
        let mut mounts = Mounts::new(workspace.path(), &allowed, &baseline.writable);
        let mut read_only = Vec::from_iter(baseline.existing.iter().cloned());
        let mut hidden = protected::credentials(workspace);
        hidden.extend(search::key_stores(&self.surveys, workspace)?);
        if let Some(cx) = cx {
            let matching =
                |tools| search::matching_paths(&self.surveys, workspace, restrictions(cx, tools));
            hidden.extend(matching(READERS)?);
            if !baseline.writable.is_empty() {
                read_only.extend(matching(WRITERS)?);
            }
        }
        for path in read_only.iter().chain(&program_folders(workspace)) {
            mounts.make_read_only(path);
        }
        for path in &hidden {
            if workspace.path().starts_with(path) {
                let path = path.display();
                return Err(io::Error::other(format!(
                    "the workspace would be hidden, since {path} holds credentials or a rule for \
                     `read_file` catches it"
                )));
            }
            mounts.hide(path);
        }
        Ok((mounts, baseline))
    }

    /// The workspace and the added paths, less any that a command has since replaced with a link.
    fn allowed_paths(&self, workspace: &Workspace) -> Vec<PathBuf> {
        let mut paths = vec![workspace.path().to_owned()];
        paths.extend(self.writable.iter().cloned());
        paths.retain(|path| fs::canonicalize(path).is_ok_and(|real| real == *path));
        paths
    }
}

/// bubblewrap, ready for the arguments that name a program to run. It blocks.
fn process(
    workspace: &Workspace,
    mounts: Mounts,
    batch: &[(PathBuf, Mount)],
) -> io::Result<Process> {
    let filter = seccomp::filter()?;
    let bubblewrap = workspace.installed_program("bwrap");
    if !bubblewrap.is_file() {
        return Err(io::Error::other(format!("`bwrap` is not installed. {REQUIREMENTS}")));
    }
    // bubblewrap reads the filter from standard input. It is far smaller than a pipe's buffer.
    let (filter_reader, mut filter_writer) = io::pipe()?;
    filter_writer.write_all(&filter)?;
    let process = Process::new(bubblewrap, workspace.path())
        .stdin(filter_reader)
        .env("TMPDIR", "/tmp")
        .args(ISOLATION)
        .args(["--seccomp", "0"])
        .args(mounts.into_arguments()?)
        .args([Path::new("--chdir"), workspace.path()]);
    let process = match batch {
        [] => process.args(["--cap-drop", "ALL", "--"]),
        _ => process.args(["--cap-add", "ALL", "--"]).args(batch::arguments(workspace, batch)),
    };
    // Killing the first process, which is in bubblewrap's group, ends the whole sandbox.
    Ok(process.args(["bash", "--norc", "-p", "-c", INIT, LEFT_RUNNING]).in_one_group())
}

/// Tries whether a batch hides a file and leaves no capability. The programs for it may be missing,
/// or a security module may refuse them.
async fn can_batch(workspace: Workspace) -> bool {
    const FILE: &str = "/etc/passwd";
    const TEST: &str = r#"[ -c "$0" ] && [ "$(grep -c '^Cap.*:.0*$' /proc/self/status)" = 5 ]"#;
    let trial = blocking(move || {
        let mounts = Mounts::new(workspace.path(), &[], &[]);
        process(&workspace, mounts, &[(FILE.into(), Mount::HiddenFile)])
    });
    let Ok(trial) = trial.await else { return false };
    let finished = trial.args(["sh", "-c", TEST, FILE]).run(CHECK_TIMEOUT).await;
    finished.is_ok_and(|finished| finished.end.is_success())
}

/// The paths that are both allowed by the sandbox and wanted by the command.
fn writable_paths(allowed: &[PathBuf], writes: &Writes) -> Vec<PathBuf> {
    let Writes::Only(wanted) = writes else { return allowed.to_vec() };
    let within =
        |path: &PathBuf, folders: &[PathBuf]| folders.iter().any(|it| path.starts_with(it));
    let mut paths = BTreeSet::new();
    paths.extend(wanted.iter().filter(|path| within(path, allowed)));
    paths.extend(allowed.iter().filter(|path| within(path, wanted)));
    paths.into_iter().cloned().collect()
}

/// The folders on `PATH` that lie beside the workspace. An added path may hold one, as `~/.cargo`
/// does, and a program put there would run outside the sandbox.
fn program_folders(workspace: &Workspace) -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).filter_map(|folder| workspace.resolve(folder).ok());
    let is_beside = |it: &PathBuf| !workspace.contains(it) && !workspace.path().starts_with(it);
    folders.filter(is_beside).collect()
}
