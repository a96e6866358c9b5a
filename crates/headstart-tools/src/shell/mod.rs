//! The `bash` tool, and its options.
//!
//! A command is judged by what can be proved of it, in stages that each know only the one before:
//! `syntax` and `word` read the text, `script` flattens it into steps, `readers`, `languages` and
//! `git` know the programs that only read, `plan` turns steps into effects, and `actions` into
//! what the permission rules judge. `exposure` and `history` add what the rules for the file tools
//! make of it.
//! Whatever a stage cannot tell writes everything and matches no allow pattern.
//!
//! With a `sandbox`, `confinement` chooses what a command may write, and its effects follow from that.

mod actions;
mod aliases;
mod confinement;
mod exposure;
mod flags;
mod footprint;
#[cfg(fuzzing)]
pub mod fuzzing;
mod git;
mod history;
mod input;
mod languages;
mod paths;
mod pattern;
mod pipeline;
mod plan;
mod readers;
mod reads;
mod sandbox;
mod script;
mod syntax;
mod tool;
mod word;

use std::{sync::Arc, time::Duration};

use headstart::tool::{DynTool, IntoTool};
use wildmatch::WildMatchPattern;

use self::{footprint::Declaration, tool::BashTool};
pub use self::{footprint::Footprint, sandbox::Sandbox};

/// The `bash` tool with its defaults. [`Bash`] has the options.
pub fn bash() -> DynTool {
    Bash::new().into_tool()
}

/// A tool that runs each command in a fresh `bash`, in the [`Workspace`](crate::Workspace).
///
/// A command that provably only reads starts early and in parallel. Any other writes everything
/// and is irreversible, unless its effects are [declared](Self::declare). Without a
/// [sandbox](Self::sandbox), a command that is allowed to run can do whatever the process can.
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
///     .allow_background();
/// ```
#[derive(Clone, Debug)]
pub struct Bash {
    declarations: Arc<Vec<Declaration>>,
    sandbox: Option<Sandbox>,
    withheld: Vec<String>,
    passed: Vec<String>,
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
            sandbox: None,
            withheld: Vec::new(),
            passed: Vec::new(),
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

    /// Runs commands in a sandbox. In `accept-edits` they then run without asking, and a
    /// [declared](Self::declare) command can write only what it declares.
    ///
    /// The model can ask to run a command outside the sandbox, by an `unsandboxed` input. That needs
    /// approval, even in `bypass` mode or under a rule that allows all of `bash`. The rule
    /// `unsandboxed` denies or allows it.
    #[must_use]
    pub fn sandbox(self, sandbox: Sandbox) -> Self {
        Self { sandbox: Some(sandbox), ..self }
    }

    /// Lets the model run a command in the background, by a `background` input. Such a call
    /// answers "started" at once, and its result arrives as a notice.
    #[must_use]
    pub fn allow_background(self) -> Self {
        Self { background: true, ..self }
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

    /// Keeps an environment variable from commands, as those that look like secrets are by default:
    /// a name such as `GITHUB_TOKEN`, or a value such as a URL with a password.
    #[must_use]
    pub fn withhold(mut self, variable: impl Into<String>) -> Self {
        self.withheld.push(variable.into());
        self
    }

    /// Lets commands have an environment variable that looks like a secret. The model can then read
    /// it. [`withhold`](Self::withhold) wins over this.
    #[must_use]
    pub fn pass_env(mut self, variable: impl Into<String>) -> Self {
        self.passed.push(variable.into());
        self
    }

    fn longest_timeout(&self) -> Duration {
        self.max_timeout.max(self.timeout)
    }
}

impl Default for Bash {
    fn default() -> Self {
        Self::new()
    }
}

impl IntoTool for Bash {
    fn into_tool(self) -> DynTool {
        BashTool(self).into_tool()
    }
}
