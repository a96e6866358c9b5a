//! The `bash` tool.
//!
//! A command is judged by what can be proved of it, in stages that each know only the one before:
//! `syntax` and `word` read the text, `script` flattens it into steps, `readers`, `languages` and
//! `git` know the programs that only read, and `plan` turns steps into effects and actions.
//! Whatever a stage cannot tell writes everything and matches no allow pattern.

mod disguise;
mod flags;
mod footprint;
#[cfg(fuzzing)]
pub mod fuzzing;
mod git;
mod input;
mod languages;
mod plan;
mod process;
mod reach;
mod readers;
mod script;
mod syntax;
mod word;

use std::{io, sync::Arc, time::Duration};

use headstart::{
    Effects, Resource,
    message::{ToolSpec, Vendor},
    tool::{Access, DynTool, IntoTool, Tool, ToolContext, ToolError, ToolOutput},
};
use serde_json::json;
use tempfile::TempDir;
use wildmatch::WildMatchPattern;

pub use self::footprint::Footprint;
pub(crate) use self::process::{End, Process, Ran};
use self::{footprint::Declaration, input::Input, plan::Plan, process::OUTPUT_LIMIT};
use crate::workspace::{self, Workspace, blocking};

/// Variables that would make a checked command line mean something else.
const MISLEADING: [&str; 3] = ["POSIXLY_CORRECT", "GREP_OPTIONS", "RIPGREP_CONFIG_PATH"];

/// The `bash` tool with its defaults. [`Bash`] has the options.
pub fn bash() -> DynTool {
    Bash::new().into_tool()
}

/// A tool that runs each command in a fresh `bash`, in the [`Workspace`].
///
/// A command that provably only reads starts early and in parallel. Any other writes everything
/// and is irreversible, unless its effects are [declared](Self::declare). This is no sandbox: a
/// command that is allowed to run can do whatever the process can.
///
/// ```
/// use std::time::Duration;
///
/// use headstart_tools::{Bash, Footprint};
///
/// let bash = Bash::new()
///     .declare("cargo check*", Footprint::new().reads(".").writes("target").keeps_links())
///     .timeout(Duration::from_secs(300))
///     .withhold("DATABASE_URL")
///     .background(true);
/// ```
#[derive(Clone, Debug)]
pub struct Bash {
    declarations: Arc<Vec<Declaration>>,
    withheld: Vec<String>,
    timeout: Duration,
    max_timeout: Duration,
    background_timeout: Duration,
    background: bool,
    anthropic: bool,
}

impl Bash {
    /// The tool with its defaults.
    pub fn new() -> Self {
        Self {
            declarations: Arc::default(),
            withheld: Vec::new(),
            timeout: Duration::from_secs(120),
            max_timeout: Duration::from_secs(600),
            background_timeout: Duration::from_secs(24 * 3600),
            background: false,
            anthropic: false,
        }
    }

    /// Declares what the simple commands that match `pattern` touch, so that they start early and
    /// overlap with other calls. It grants no permission.
    ///
    /// The pattern is like a permission rule's, where `*` matches any text. The first that matches
    /// counts. None matches a command with a variable or a substitution among its words.
    #[must_use]
    pub fn declare(mut self, pattern: &str, footprint: Footprint) -> Self {
        let pattern = WildMatchPattern::new(pattern);
        Arc::make_mut(&mut self.declarations).push(Declaration { pattern, footprint });
        self
    }

    /// Sets whether the model may run a command in the background, by a `background` input. Such a
    /// call answers "started" at once, and its result arrives as a notice.
    #[must_use]
    pub fn background(self, background: bool) -> Self {
        Self { background, ..self }
    }

    /// Offers the tool as Anthropic's own `bash_20250124` type, and answers `restart` with success.
    ///
    /// Anthropic then describes the tool, as a shell whose state lasts. Here it does not, which a
    /// result says wherever the command seems to count on it.
    #[must_use]
    pub fn anthropic(self) -> Self {
        Self { anthropic: true, ..self }
    }

    /// Sets how long a command may run if the model does not say. The default is two minutes.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets the longest timeout that the model can ask for. The default is ten minutes, and it is
    /// never less than [`timeout`](Self::timeout).
    #[must_use]
    pub fn max_timeout(self, max_timeout: Duration) -> Self {
        Self { max_timeout, ..self }
    }

    /// Sets how long a command may run in the background. The default is a day.
    #[must_use]
    pub fn background_timeout(self, background_timeout: Duration) -> Self {
        Self { background_timeout, ..self }
    }

    /// Keeps an environment variable from commands, as `ANTHROPIC_API_KEY`, `ANTHROPIC_AUTH_TOKEN`
    /// and `OPENAI_API_KEY` always are.
    #[must_use]
    pub fn withhold(mut self, variable: impl Into<String>) -> Self {
        self.withheld.push(variable.into());
        self
    }

    fn longest(&self) -> Duration {
        self.max_timeout.max(self.timeout)
    }

    fn limit(&self, input: &Input) -> Duration {
        if self.in_background(input) {
            input.timeout().unwrap_or(Duration::MAX).min(self.background_timeout)
        } else {
            input.timeout().unwrap_or(self.timeout).min(self.longest())
        }
    }

    /// The plan of the input's command, which is made once.
    async fn plan<'a>(&self, input: &'a Input) -> io::Result<&'a Arc<Plan>> {
        let make = || {
            let (command, declarations) = (input.command().to_owned(), self.declarations.clone());
            blocking(move || Ok(Arc::new(Plan::new(&command, &declarations))))
        };
        input.plan.get_or_try_init(make).await
    }

    /// The shell for a command, and a folder that must last as long as it runs.
    async fn shell(
        &self,
        input: &Input,
        workspace: &Workspace,
    ) -> io::Result<(Process, Option<TempDir>)> {
        let plan = self.plan(input).await?;
        // With `-p`, bash takes no start-up file, function or option from the environment.
        let mut shell = Process::new("bash", workspace.path())
            .args(["--norc", "-p", "-c", "--", input.command()])
            .without(MISLEADING)
            .without(&self.withheld);
        if !plan.only_reads() {
            return Ok((shell, None));
        }
        shell = shell.in_one_group();
        let Some(usage) = plan.git() else { return Ok((shell, None)) };
        shell = git::restrain(shell);
        if usage == git::Use::RefreshesIndex
            && let Ok(Some(repository)) = plan.ground(workspace).await?.repository
        {
            let copy = blocking(move || repository.copy_index()).await?;
            return Ok((shell.env("GIT_INDEX_FILE", copy.path().join("index")), Some(copy)));
        }
        Ok((shell, None))
    }
}

impl Default for Bash {
    fn default() -> Self {
        Self::new()
    }
}

impl Tool for Bash {
    type Input = Input;

    fn spec(&self) -> ToolSpec {
        let spec = ToolSpec::new(
            "bash",
            "Run a bash command in the working folder. Each call gets a fresh shell, so `cd` and \
             variables last only for that call. Commands that only read, such as ls, cat, grep and \
             git diff, run in parallel with each other: send them as separate calls in one reply.",
            input::schema(self),
        )
        .with_limits(
            "There is no standard input, terminal, editor or pager. Processes that the command \
             leaves running are killed when it ends.",
        )
        .with_output_format(&format!(
            "Standard output and standard error together, and the exit status unless it is 0. Of \
             more than {OUTPUT_LIMIT} bytes, only the start and the end.",
        ));
        if self.anthropic {
            return spec.with_vendor(Vendor::new("anthropic", json!({"type": "bash_20250124"})));
        }
        spec
    }

    fn effects(&self) -> Effects {
        Effects::everything().irreversible()
    }

    fn is_trusted(&self) -> bool {
        false
    }

    fn in_background(&self, input: &Input) -> bool {
        self.background && input.background == Some(true)
    }

    async fn classify(&self, input: &Input, cx: &ToolContext) -> Result<Effects, ToolError> {
        // An error would make the call conflict with everything, but not hold it back.
        let bounded = async || -> Result<_, ToolError> {
            let plan = self.plan(input).await?.clone();
            if !plan.is_known() {
                return Ok(None);
            }
            if plan.git().is_some() {
                // An earlier call could change the repository's settings.
                cx.settled(Resource::everything()).await?;
            } else if plan.is_declared() {
                cx.settled(workspace::links()).await?;
            } else {
                return Ok(Some(Effects::read_only()));
            }
            let workspace = Workspace::of(cx)?;
            let ground = plan.ground(&workspace).await?;
            Ok(blocking(move || plan.effects(&workspace, &ground)).await?)
        };
        Ok(bounded().await.ok().flatten().unwrap_or_else(|| self.effects()))
    }

    async fn access(&self, input: &Input, cx: &ToolContext) -> Result<Access, ToolError> {
        let (plan, workspace) = (self.plan(input).await?.clone(), Workspace::of(cx)?);
        let ground = plan.ground(&workspace).await?;
        let actions = blocking(move || Ok(plan.actions(&workspace, &ground))).await?;
        Ok(Access::new(actions).with_preview(input.command()))
    }

    async fn call(&self, input: Input, cx: ToolContext) -> Result<ToolOutput, ToolError> {
        if input.command.is_none() && input.restart == Some(true) {
            return Ok(format!("Restarted. {FRESH_SHELL}").into());
        }
        input.check()?;
        let (shell, _copy_of_index) = self.shell(&input, &Workspace::of(&cx)?).await?;
        let Ran { output, end, left_children } =
            shell.watch(self.limit(&input), cx.cancelled(), |text| cx.progress(text)).await?;

        let mut text = if output.is_empty() { "[no output]".into() } else { output };
        let mut note = |note: &str| {
            text.extend([if text.ends_with('\n') { "[" } else { "\n[" }, note, "]"]);
        };
        if left_children {
            note("Processes that the command left running were killed.");
        }
        if self.anthropic && self.plan(&input).await?.ends_in_setting() {
            note(FRESH_SHELL);
        }
        if end.is_success() {
            return Ok(text.into());
        }
        note(&end.to_string());
        Err(match end {
            End::Exited(_) => ToolError::new(text),
            End::TimedOut(_) | End::Cancelled => ToolError::uncertain(text),
        })
    }
}

const FRESH_SHELL: &str =
    "Each command gets a fresh shell in the working folder: `cd` and variables do not last.";
