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
///
/// # Processes
///
/// A command runs in its own Unix session, with no standard input and no terminal. Editors exit at
/// once, pagers pass their text through, and the shell reads no start-up file and imports no
/// function.
///
/// Standard output and standard error are merged in order, and are reported live as progress. The
/// result has no colour codes and, unless the command only reads, just the last state of a line
/// that was redrawn. Output of over 30 kB keeps its first and its last 15 kB.
///
/// | the command | what happens |
/// |---|---|
/// | exits with a status other than 0, or dies of a signal | The result is an error, with the output and the status. |
/// | has a pipeline such as `make \| tail`, in which a command that is no known read fails | A note says so. If the pipeline ends the script, or ends in a filter such as `tail` or `tee`, it has that command's status, which `&&`, `if` and `set -e` see. Dying of SIGPIPE is no failure. |
/// | times out or is interrupted | It gets SIGTERM, and SIGKILL 0.5 s later. The result is an error with the output so far. A write "may have taken effect". |
/// | is a read, and its reply breaks | It gets SIGKILL. |
/// | leaves processes running, as `server &` does | They are killed, and the result says so. |
/// | is 128 KiB or longer | The call fails. |
///
/// A watchdog kills the command's Unix session if this process dies, even of `kill -9`, unless that
/// happens in the instant after the command has started. A process that starts its own session is
/// killed only in the sandbox. Without Linux's `/proc`, one that starts its own process group
/// survives too.
///
/// # Known reads
///
/// | programs | count as a read |
/// |---|---|
/// | `cat` `head` `tail` `wc` `ls` `du` `stat` `grep` `egrep` `fgrep` `cut` `nl` `od` `hexdump` `column` `paste` `comm` `cmp` `tac` `rev` `readlink` `realpath` `cksum` `md5sum` `sha1sum` `sha256sum` | always, and also when `xargs` runs them |
/// | `df` `tr` `basename` `dirname` `echo` `pwd` `seq` `yes` `sleep` `true` `false` `uname` `whoami` `id` `ps` `nproc` `which` `type` `printenv`, `set -euo pipefail`, `exit` | always |
/// | `rg` `find` `sort` `uniq` `diff` `tree` `file` `jq` `date` `printf` `test` `cd` `command -v` | with harmless arguments |
/// | `sed` | with harmless arguments, and a script made only of addresses, `p`, `d`, `q`, `=` and `s/…/…/` |
/// | `awk` | with no flag but `-F`, and a program that has no `system`, no `getline`, and no `>` or pipe after a `print` |
/// | `git` with `status` `diff` `log` `show` `blame` `grep` `shortlog` `ls-files` `ls-tree` `cat-file` `rev-parse` `rev-list` `merge-base` `describe` | with harmless arguments, in a plain repository |
/// | `git` with `branch` `tag` `remote` `stash` | when they only list, with harmless arguments, in a plain repository |
///
/// Arguments are harmless if every flag is known to be safe for that program, and no word could
/// expand to a flag. `$x` and `*.rs` could, but `./*.rs` could not.
///
/// A variable assignment is never a read, and neither is a redirect of output to any file but
/// `/dev/null`. Beside a write, `cd` needs a rule of its own unless it names the workspace itself:
/// `bash(make*)` does not allow `cd web && make`, which runs another makefile.
///
/// A repository's settings can make even `git diff` run another program. A repository is plain if
/// its own settings name no filter, diff program, merge driver or gpg program, it is no partial
/// clone, and git says so within 20 s. Git's reads run without hooks, the file system monitor and
/// optional locks. `git diff` would still rewrite the index, so it gets a copy.
///
/// # Limits of the analysis
///
/// - A command is not analysed, and so writes everything, if it has a function, `[[ ]]`, arithmetic
///   on variables, or a `${…}` form that can assign or evaluate. The same holds beyond 64 KiB, 256
///   parts, 7 nested substitutions, 200 brackets and compound commands, or 3 `case` commands.
/// - A pipeline that begins with a redirect, has a here-document in its last stage, or stands in a
///   script that names `PIPESTATUS` is checked only if it ends the script. One inside `$( )`, or in a
///   command that is not analysed, may go unchecked.
/// - A read needs approval if proving that it stays in the workspace takes over 50,000 paths or 8
///   working folders.
/// - Deny and ask rules look past 8 leading flags and values. If a wrapper such as `env` is
///   followed by over 32 words, the program counts as unknown.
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

    /// Keeps an environment variable from commands, as those that look like secrets are by default.
    ///
    /// A name looks like a secret if it has a word such as `KEY`, `TOKEN`, `SECRET`, `PASSWORD` or
    /// `AUTH`, unless it ends as `_FILE` and `_SOCK` do. A value does if it holds a password or a
    /// private key. If a command or its output mentions such a variable, the result says that it
    /// was kept back.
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
