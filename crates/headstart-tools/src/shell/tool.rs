//! A call of `bash`: its effects, its actions and its result.

use std::{io, sync::Arc, time::Duration};

use headstart::{
    Effects, Resource,
    message::{ToolSpec, Vendor},
    tool::{Access, RuleTargets, Tool, ToolContext, ToolError, ToolOutput},
};
use serde_json::json;

use super::{
    Bash,
    actions::{self, Actions, Isolation, UNSANDBOXED},
    confinement::Confinement,
    git,
    input::{self, Input},
    pattern, pipeline,
    plan::{Location, Plan},
    reads::GitUse,
    sandbox::Sandbox,
};
use crate::{
    process::{Cleaning, End, Finished, OUTPUT_LIMIT, Process, secrets},
    rules::{self, READERS, WRITERS},
    tasks::LiveOutput,
    workspace::{self, Workspace, blocking},
};

/// Environment variables that change how programs parse their arguments. They are removed, so that
/// a command means what the analysis took it to mean.
const PARSING_VARIABLES: [&str; 3] = ["POSIXLY_CORRECT", "GREP_OPTIONS", "RIPGREP_CONFIG_PATH"];

const LIMITS: &str = "There is no standard input, terminal, editor or pager. Processes that the \
                      command leaves running are killed when it ends.";

const SANDBOX_LIMITS: &str = "Commands run in a sandbox. They have no network, and can write only \
    to the working folder, any build caches that the user allows, and a /tmp that is emptied after \
    each command. .git is read-only.";

const AFTER_REFUSAL: &str = " It was not run again. If it must run outside the sandbox, call it \
    with `\"unsandboxed\": true`, which needs approval.";

const FRESH_SHELL: &str =
    "Each command gets a fresh shell in the working folder: `cd` and variables do not last.";

pub(super) struct BashTool(pub(super) Bash);

impl BashTool {
    fn timeout(&self, input: &Input) -> Duration {
        if self.in_background(input) {
            input.timeout().unwrap_or(Duration::MAX).min(self.0.background_timeout)
        } else {
            input.timeout().unwrap_or(self.0.timeout).min(self.0.longest_timeout())
        }
    }

    /// The analysis of the input's command. It is made on first use and kept in the input.
    async fn plan<'a>(&self, input: &'a Input) -> io::Result<&'a Arc<Plan>> {
        let make = || {
            let (command, declarations) = (input.command().to_owned(), self.0.declarations.clone());
            blocking(move || Ok(Arc::new(Plan::new(&command, &declarations))))
        };
        input.plan.get_or_try_init(make).await
    }

    /// Where the input's command runs. It is found on first use, so ask only once the earlier
    /// writes have ended.
    async fn location<'a>(&self, input: &'a Input, cx: &ToolContext) -> io::Result<&'a Location> {
        let (plan, workspace) = (self.plan(input).await?, Workspace::of(cx)?);
        input.location.get_or_try_init(|| plan.location(&workspace)).await
    }

    fn isolation(&self, input: &Input) -> Isolation {
        match self.0.sandbox {
            None => Isolation::None,
            Some(_) if input.unsandboxed == Some(true) => Isolation::Unsandboxed,
            Some(_) => Isolation::Sandboxed,
        }
    }

    /// The sandbox that the input's command runs in, if any.
    fn sandbox(&self, input: &Input) -> Option<&Sandbox> {
        self.0.sandbox.as_ref().filter(|_| self.isolation(input) == Isolation::Sandboxed)
    }

    async fn confinement<'a>(
        &self,
        input: &'a Input,
        cx: &ToolContext,
    ) -> io::Result<&'a Confinement> {
        let plan = self.plan(input).await?;
        Ok(input.confinement.get_or_init(|| Confinement::of(plan, cx)).await)
    }

    /// The effects of a command, if they are less than everything.
    async fn effects(&self, input: &Input, cx: &ToolContext) -> Result<Option<Effects>, ToolError> {
        if self.sandbox(input).is_some() {
            return Ok(Some(self.confinement(input, cx).await?.effects.clone()));
        }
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
        let is_plain = plan.git().is_none() || self.location(input, cx).await?.repository.is_ok();
        // A declared command of the same script could change the repository's settings first.
        let git_only_reads = is_plain && plan.only_reads();
        Ok(blocking(move || plan.effects(&workspace, git_only_reads)).await?)
    }

    /// Runs the input's command in `shell`, which is bash or a program that runs it.
    async fn run(&self, shell: Process, input: &Input, cx: &ToolContext) -> io::Result<Finished> {
        let plan = self.plan(input).await?;
        // With `-p`, bash takes no start-up file, function or option from the environment.
        let shell = shell
            .args(["--norc", "-p", "-c", "--", &pipeline::checked(input.command(), plan)])
            .cleaning(if plan.only_reads() { Cleaning::Sequences } else { Cleaning::Redraws })
            .passing(&self.0.passed)
            .without(PARSING_VARIABLES)
            .without(&self.0.withheld);
        let live = self.in_background(input).then(|| LiveOutput::begin(cx));
        let show = |text: &str| {
            cx.progress(text);
            if let Some(live) = &live {
                live.push(text);
            }
        };
        shell.watch(self.timeout(input), cx.cancelled(), show).await
    }

    /// A note for a command that mentions variables which were kept from it.
    fn note_on_secrets(&self, command: &str, output: &str) -> Option<String> {
        let names = secrets::names().filter_map(|name| name.into_string().ok());
        let missed: Vec<_> = names
            .filter(|name| !self.0.passed.contains(name))
            .filter(|name| command.contains(name) || output.contains(name))
            .collect();
        let names = missed.join(", ");
        (!missed.is_empty()).then(|| {
            format!("Commands do not get variables that look like secrets, unless the user passes them: {names}.")
        })
    }

    /// Runs a command with no sandbox. Git's reads are kept from changing the repository.
    async fn run_unconfined(&self, input: &Input, cx: &ToolContext) -> io::Result<Finished> {
        let (plan, workspace) = (self.plan(input).await?, Workspace::of(cx)?);
        let mut shell = Process::new("bash", workspace.path());
        // The folder must last as long as the command runs.
        let mut _index_copy = None;
        if plan.only_reads() {
            shell = shell.in_one_group();
            if plan.git().is_some() {
                shell = git::without_side_effects(shell);
            }
            if plan.git() == Some(GitUse::RefreshesIndex)
                && let Ok(Some(repository)) = self.location(input, cx).await?.repository.clone()
            {
                let copy = blocking(move || repository.copy_index()).await?;
                shell = shell.env("GIT_INDEX_FILE", copy.path().join("index"));
                _index_copy = Some(copy);
            }
        }
        self.run(shell, input, cx).await
    }

    /// Runs a command in the sandbox, and returns notes on what the sandbox did to it.
    async fn run_sandboxed(
        &self,
        sandbox: &Sandbox,
        input: &Input,
        cx: &ToolContext,
    ) -> io::Result<(Finished, Vec<String>)> {
        let writes = self.confinement(input, cx).await?.writes.clone();
        let prepared = sandbox.prepare(&Workspace::of(cx)?, writes, Some(cx)).await;
        let (mut shell, baseline) = prepared.map_err(|error| {
            io::Error::other(format!("The command was not run, for lack of a sandbox: {error}"))
        })?;
        let plan = self.plan(input).await?;
        if plan.only_reads() && plan.git().is_some() {
            shell = git::without_side_effects(shell);
        }
        let finished = self.run(shell.args(["bash"]), input, cx).await?;
        baseline.explained(finished, AFTER_REFUSAL).await
    }
}

impl Tool for BashTool {
    type Input = Input;

    fn spec(&self) -> ToolSpec {
        let mut limits = LIMITS.to_owned();
        if self.0.sandbox.is_some() {
            limits.extend([" ", SANDBOX_LIMITS]);
        }
        let spec = ToolSpec::new(
            "bash",
            "Run a bash command in the working folder. Each call gets a fresh shell, so `cd` and \
             variables last only for that call. Commands that only read, such as ls, cat, grep and \
             git diff, run in parallel with each other: send them as separate calls in one reply.",
            input::schema(&self.0),
        )
        .with_limits(&limits)
        .with_output_format(&format!(
            "Standard output and standard error together, and the exit status unless it is 0. A \
             pipeline such as `make | tail` fails if `make` does. Of more than {OUTPUT_LIMIT} bytes, \
             only the start and the end.",
        ));
        if self.0.anthropic {
            return spec.with_vendor(Vendor::new("anthropic", json!({"type": "bash_20250124"})));
        }
        spec
    }

    fn max_effects(&self) -> Effects {
        Effects::everything().irreversible()
    }

    fn is_trusted(&self) -> bool {
        false
    }

    fn in_background(&self, input: &Input) -> bool {
        self.0.background && input.background == Some(true)
    }

    async fn classify(&self, input: &Input, cx: &ToolContext) -> Result<Effects, ToolError> {
        // A classifier's error makes the call conflict with everything, but does not hold it to the
        // end of the reply. So every failure here becomes the maximum effects instead.
        Ok(self.effects(input, cx).await.ok().flatten().unwrap_or_else(|| self.max_effects()))
    }

    fn rule_targets(&self) -> RuleTargets {
        let mut targets = RuleTargets::new().patterns(pattern::check);
        if self.0.sandbox.is_some() {
            targets = targets.also_as_tool(UNSANDBOXED, pattern::check).exception(UNSANDBOXED);
        }
        rules::also_bound_by(WRITERS, rules::also_bound_by(READERS, targets))
    }

    async fn access(&self, input: &Input, cx: &ToolContext) -> Result<Access, ToolError> {
        let (plan, workspace) = (self.plan(input).await?.clone(), Workspace::of(cx)?);
        let location = self.location(input, cx).await?.clone();
        let shown = if rules::restrictions(cx, READERS).is_empty() {
            Some(Vec::new())
        } else {
            plan.shown_by_git(&location).await
        };
        let (isolation, cx) = (self.isolation(input), cx.clone());
        let judge =
            move || Ok(actions::of(&plan, isolation, &workspace, &location, shown.as_deref(), &cx));
        let Actions { actions, may_touch_restricted_files } = blocking(judge).await?;

        let mut preview = String::new();
        if isolation == Isolation::Unsandboxed {
            preview += "# Outside the sandbox:\n";
        }
        if may_touch_restricted_files {
            preview += "# May print or change a file that a rule covers:\n";
        }
        Ok(Access::new(actions).with_preview(preview + input.command()))
    }

    async fn call(&self, input: Input, cx: ToolContext) -> Result<ToolOutput, ToolError> {
        if input.command.is_none() && input.restart == Some(true) {
            return Ok(format!("Restarted. {FRESH_SHELL}").into());
        }
        input.check()?;
        let (finished, sandbox_notes) = match self.sandbox(&input) {
            Some(sandbox) => self.run_sandboxed(sandbox, &input, &cx).await?,
            None => (self.run_unconfined(&input, &cx).await?, Vec::new()),
        };
        let Finished { output, end, left_children } = finished;

        let secrets_note = self.note_on_secrets(input.command(), &output);
        let mut text = if output.is_empty() { "[no output]".into() } else { output };
        let mut note = |note: &str| {
            text.extend([if text.ends_with('\n') { "[" } else { "\n[" }, note, "]"]);
        };
        for other in sandbox_notes.iter().chain(&secrets_note) {
            note(other);
        }
        if left_children {
            note("Processes that the command left running were killed.");
        }
        if self.0.anthropic && self.plan(&input).await?.ends_in_shell_state() {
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
