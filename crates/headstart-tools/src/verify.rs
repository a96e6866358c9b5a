//! A check that runs on each file that the model writes, or once on the project after a reply.

use std::{
    collections::HashSet,
    ffi::OsString,
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures_util::future::BoxFuture;
use headstart::{
    BoxError, RunContext,
    message::{Notice, ToolResult},
    policy::Hooks,
    session::Session,
    tool::Call,
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    files::{EDIT_FILE, WRITE_FILE},
    output::HeadTail,
    process::{Finished, Process},
    shell::Sandbox,
    workspace::{Workspace, blocking, resource},
};

const FINDINGS_BYTES: usize = 8_000;

/// How much longer than its check the hook may take. A hook that times out hides the result.
const HOOK_MARGIN: Duration = Duration::from_secs(30);

type Findings = Result<Option<String>, BoxError>;
/// Checks one file, or with `None` the project.
type Check =
    dyn Fn(Option<PathBuf>, &Workspace, &RunContext) -> BoxFuture<'static, Findings> + Send + Sync;

/// A policy that runs a check, such as a linter, on each file that a file tool has written, and
/// adds the findings to the call's result.
///
/// The call still holds its place, so the check sees the file as this call left it. Other files
/// may be changing meanwhile. The write stays, whatever the check says.
///
/// ```
/// # fn with(agent: headstart::AgentBuilder) {
/// use headstart_tools::Verify;
///
/// let json = Verify::new(|path| async move {
///     let parsed = serde_json::from_slice::<serde_json::Value>(&tokio::fs::read(path).await?);
///     Ok(parsed.err().map(|error| error.to_string()))
/// });
/// let agent = agent.hooks(json.extensions(["json"]));
/// # }
/// ```
///
/// Findings of over 8 kB keep their start and their end. If a check cannot run or times out, the
/// model is told so. Files that `bash` writes are not checked.
pub struct Verify {
    check: Box<Check>,
    applies: Box<dyn Fn(&Path) -> bool + Send + Sync>,
    timeout: Duration,
    whole_project: bool,
}

/// The project checks that are due in a session, each known by its address.
#[derive(Default)]
struct Due(Mutex<HashSet<usize>>);

impl Due {
    fn checks(&self) -> MutexGuard<'_, HashSet<usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Verify {
    /// Runs `check` on the file's absolute path, with its links followed. It returns its findings,
    /// or `None` if all is well. If it fails, the model is told that the file is unchecked.
    pub fn new<F, Fut>(check: F) -> Self
    where
        F: Fn(PathBuf) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<String>, BoxError>> + Send + 'static,
    {
        Self::from_check(Box::new(move |path, workspace, _| {
            Box::pin(check(path.unwrap_or_else(|| workspace.path().to_owned())))
        }))
    }

    /// Runs a program in the workspace, with the file's absolute path after `args`. If it exits
    /// with a failure, its output is the finding.
    ///
    /// No shell is involved. As under [`bash`](crate::bash), the program gets no input and no
    /// variable that looks like a secret, and is killed with its children when its time is up.
    ///
    /// The program runs unasked, with this process's rights. One that runs the project's code, as
    /// `cargo check` runs `build.rs`, belongs in [`sandboxed`](Self::sandboxed).
    ///
    /// ```
    /// let lint = headstart_tools::Verify::command("ruff", ["check"]).extensions(["py"]);
    /// ```
    pub fn command(
        program: impl Into<OsString>,
        args: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        let program = program.into();
        let args: Vec<OsString> = args.into_iter().map(Into::into).collect();
        Self::from_check(Box::new(move |path, workspace, _| {
            let process = Process::new(&program, workspace.path()).args(&args).args(path);
            Box::pin(async {
                // `Verify::timeout` bounds the program: it drops this future, which kills it.
                Ok(findings(process.run(Duration::MAX).await?, Vec::new()))
            })
        }))
    }

    /// Like [`command`](Self::command), but confines the program as `sandbox` confines a command
    /// of [`Bash`](crate::Bash::sandbox), under the run's rules for files. If the sandbox cannot be
    /// made, the program does not run.
    ///
    /// ```
    /// use headstart_tools::{Bash, Sandbox, Verify};
    ///
    /// let sandbox = Sandbox::new();
    /// let bash = Bash::new().sandbox(sandbox.clone());
    /// let check = Verify::sandboxed(sandbox, "cargo", ["check"]).whole_project();
    /// ```
    pub fn sandboxed(
        sandbox: Sandbox,
        program: impl Into<OsString>,
        args: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        let mut command = vec![program.into()];
        command.extend(args.into_iter().map(Into::into));
        Self::from_check(Box::new(move |path, workspace, cx| {
            let (sandbox, workspace, cx) = (sandbox.clone(), workspace.clone(), cx.clone());
            let mut command = command.clone();
            command.extend(path.map(OsString::from));
            Box::pin(async move {
                let (finished, notes) = sandbox.run_check(command, &workspace, &cx).await?;
                Ok(findings(finished, notes))
            })
        }))
    }

    /// Checks the project once after a reply's last write, in place of each file. A function then
    /// gets the workspace's path, and a program gets no path.
    ///
    /// The check runs when all the reply's calls have their results, if one of them wrote a chosen
    /// file. The model reads the outcome as a notice in its next request, even if all is well, so it
    /// need not spend a request on running the check itself.
    ///
    /// The check does not wait for background commands. If it is interrupted, it runs again after
    /// the next reply that has calls.
    ///
    /// ```
    /// use headstart_tools::{Sandbox, Verify};
    ///
    /// let check = Verify::sandboxed(Sandbox::new(), "cargo", ["check"]);
    /// let check = check.extensions(["rs", "toml"]).whole_project();
    /// ```
    #[must_use]
    pub fn whole_project(self) -> Self {
        Self { whole_project: true, ..self }
    }

    /// Chooses the files that are checked. By default all are.
    #[must_use]
    pub fn when(self, applies: impl Fn(&Path) -> bool + Send + Sync + 'static) -> Self {
        Self { applies: Box::new(applies), ..self }
    }

    /// Checks only files with one of these extensions, in place of any earlier choice.
    #[must_use]
    pub fn extensions(self, extensions: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let extensions: Vec<String> = extensions.into_iter().map(Into::into).collect();
        self.when(move |path| {
            let mut wanted = extensions.iter().map(|wanted| wanted.trim_start_matches('.'));
            path.extension().is_some_and(|found| wanted.any(|it| found.eq_ignore_ascii_case(it)))
        })
    }

    /// Sets how long one check may take. The default is a minute.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    fn from_check(check: Box<Check>) -> Self {
        let timeout = Duration::from_secs(60);
        Self { check, applies: Box::new(|_| true), timeout, whole_project: false }
    }

    async fn add_findings(&self, call: &Call, result: ToolResult) -> ToolResult {
        let written = if result.is_error() { None } else { written_by(call).await };
        let Some((path, workspace)) = written.filter(|(path, _)| (self.applies)(path)) else {
            return result;
        };
        if self.whole_project {
            Session::of(call.context()).state::<Due>().checks().insert(self.address());
            return result;
        }
        let check = (self.check)(Some(path), &workspace, call.context());
        let note = match tokio::time::timeout(self.timeout, check).await {
            Ok(Ok(None)) => return result,
            Ok(Ok(Some(findings))) => format!("A check of the saved file found:\n{findings}"),
            Ok(Err(error)) => format!("The file is saved, but its check failed to run: {error}"),
            Err(_) => format!("The file is saved, but its check took over {:?}.", self.timeout),
        };
        result.with_text(bounded(&note))
    }

    /// Checks the project if a write has made that due. A check that is interrupted stays due.
    async fn check_project(&self, cx: &RunContext) -> Result<Option<Notice>, BoxError> {
        let due = Session::of(cx).state::<Due>();
        if !due.checks().contains(&self.address()) {
            return Ok(None);
        }
        let check = (self.check)(None, &Workspace::of(cx)?, cx);
        let outcome = match tokio::time::timeout(self.timeout, check).await {
            Ok(Ok(None)) => "passed".to_owned(),
            Ok(Ok(Some(findings))) => format!("found:\n{findings}"),
            Ok(Err(error)) => format!("failed to run: {error}"),
            Err(_) => format!("took over {:?}", self.timeout),
        };
        due.checks().remove(&self.address());
        let note = bounded(&format!("After the writes above, a check of the project {outcome}"));
        Ok(Some(Notice::new("project_check", json!(note))))
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

/// What a program printed, if it failed, and the sandbox's notes on it.
fn findings(Finished { output, end, .. }: Finished, notes: Vec<String>) -> Option<String> {
    let mut lines = Vec::new();
    if !end.is_success() {
        lines.push(format!("{output}[{end}]"));
    }
    lines.extend(notes.iter().map(|note| format!("[{note}]")));
    (!lines.is_empty()).then(|| lines.join("\n"))
}

fn bounded(note: &str) -> String {
    let mut bounded = HeadTail::new(FINDINGS_BYTES);
    bounded.push(note.as_bytes());
    bounded.finish()
}

/// The file that a call wrote, and its workspace. A file tool is recognised by its declared write
/// of the file, which covers the text editor and renamed tools, or else by its name, which covers
/// a tool whose effects were overridden.
async fn written_by(call: &Call) -> Option<(PathBuf, Workspace)> {
    #[derive(Deserialize)]
    struct Input {
        path: String,
    }

    if !call.effects().is_write() {
        return None;
    }
    let Input { path } = call.input().decode().ok()?;
    let workspace = Workspace::of(call.context()).ok()?;
    let (path, workspace) =
        blocking(move || Ok((workspace.resolve(path)?, workspace))).await.ok()?;
    let file = resource(&path);
    let is_claimed = call.effects().claims().any(|claim| claim == (&file, true));
    (is_claimed || [WRITE_FILE, EDIT_FILE].contains(&call.name())).then_some((path, workspace))
}

impl From<Verify> for Hooks {
    fn from(verify: Verify) -> Self {
        let mut hooks = Self::new().timeout(verify.timeout.saturating_add(HOOK_MARGIN));
        let verify = Arc::new(verify);
        if verify.whole_project {
            let verify = verify.clone();
            hooks = hooks.after_round(move |cx| {
                let verify = verify.clone();
                async move { verify.check_project(&cx).await }
            });
        }
        hooks.after_call(move |call, result| {
            let verify = verify.clone();
            async move { Ok(verify.add_findings(&call, result).await) }
        })
    }
}

impl fmt::Debug for Verify {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verify").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
