//! The command line.

use std::path::{Path, PathBuf};

use clap::{
    Args, Parser,
    builder::{PossibleValue, PossibleValuesParser, TypedValueParser},
    value_parser,
};
use headstart::{
    Dispatch,
    policy::{Mode, Rule},
};

use crate::model::ModelOptions;

const AFTER_HELP: &str = "\
Examples:
  headstart demo
  headstart run 'Fix the failing test.' --allow 'bash(cargo test*)'
  git diff | headstart run 'Review this.'
  headstart chat --continue --record times.jsonl
  headstart check --provider responses --model gpt-6-sol
  headstart replay times.jsonl

Environment:
  ANTHROPIC_API_KEY   the key for --provider anthropic (or ANTHROPIC_AUTH_TOKEN)
  ANTHROPIC_BASE_URL  its default --base-url
  OPENAI_API_KEY      the key for the other providers
  OPENAI_BASE_URL     their default --base-url
  XDG_STATE_HOME      holds the stored chats [default: ~/.local/state]
  RUST_LOG            turns on tracing, as in RUST_LOG=headstart=debug
  NO_COLOR            turns off colour

Limits:
  A piped prompt or line has at most 16 MiB, and an AGENTS.md 256 KiB.
  On exit, running tools get 5 seconds to end before they are killed.

Exit status:
  0      the model finished its answer
  1      the run failed
  2      a flag, a key or a file is wrong, and nothing ran
  3      the run stopped short: a limit on rounds or tokens, a refusal, or a cut prompt
  4      a call was denied because there was no terminal to ask on
  128+N  signal N ended it: 130 for Ctrl-C, 141 for a closed standard output";

const CHECK_HELP: &str = "\
Checks:
  a reply              a short prompt gets text; if it gets an error, nothing else is tried
  token counts         the server reports usage, which budgets need
  several calls        asked for three calls, the model makes two or more in one reply, all valid
  calls stream apart   the first call is complete 20 ms or more before the last
  results sent back    the server accepts the results, and the model goes on from them
  reasoning sent back  the server accepts its own reasoning; skipped if there was none
  an image             the model names the colour of a green square
  the prompt cache     over half of a repeated prompt is read from the cache; the prompt has
                       about 5,000 tokens, or half of --context-window if that is less
  a typed answer       the answer matches a schema that the prompt does not mention

A reply may take 5 minutes and, without --max-tokens, 2,048 tokens. A request is sent once more
if its connection is lost. With --fallback-model you cannot tell which model passed a check.

Exit status:
  0  no check failed
  1  a check failed
  2  a flag or the key is wrong, or you declined to go on";

/// An agent that starts each tool call while the model is still writing the next.
#[derive(Debug, Parser)]
#[command(name = "headstart", version, propagate_version = true, after_help = AFTER_HELP)]
pub(crate) enum Command {
    /// Time one task under three dispatch modes, with no key or network
    #[command(display_name = "headstart")]
    Demo,
    /// Do one task with the coding tools, and stream the answer
    #[command(display_name = "headstart", after_help = AFTER_HELP)]
    Run {
        /// The task, or `-` to read it from standard input. Piped text is added to it. With
        /// --session or --continue it can be left out, to go on with unfinished work
        #[arg(required_unless_present_any = ["session", "continues"])]
        prompt: Option<String>,
        /// Wait for piped text, however long it takes to begin
        #[arg(long)]
        stdin: bool,
        #[command(flatten)]
        options: Options,
    },
    /// Talk to the same agent, and steer it while it works
    #[command(display_name = "headstart", after_help = AFTER_HELP)]
    Chat(Options),
    /// Try what headstart assumes of a model's server. On a hosted API this costs a few cents
    #[command(display_name = "headstart", after_help = CHECK_HELP)]
    Check(ModelOptions),
    /// Play timing traces in each dispatch mode, and show what starting early saves
    #[command(display_name = "headstart")]
    Replay {
        /// Trace files, such as --record writes, or folders of .jsonl files
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// Print one JSON object, in place of the table
        #[arg(long)]
        json: bool,
    },
}

/// The flags that `run` and `chat` share.
#[derive(Debug, Args)]
pub(crate) struct Options {
    #[command(flatten)]
    pub(crate) model: ModelOptions,
    /// The agent's role, in place of the built-in one. It is still told of its workspace and calls
    #[arg(long, value_name = "TEXT", help_heading = "Model")]
    pub(crate) system: Option<String>,
    /// The most replies that one prompt may take
    #[arg(long, value_name = "N", default_value = "100", help_heading = "Model")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub(crate) max_rounds: u32,
    /// Do not change a request that the server refuses, ask again after an empty reply, or stop a
    /// model that repeats itself
    #[arg(long, help_heading = "Model")]
    pub(crate) no_recovery: bool,

    /// The workspace: the folder that the tools work in [default: .]
    #[arg(long, value_name = "DIR", help_heading = "Tools")]
    pub(crate) cwd: Option<PathBuf>,
    /// When calls may start
    #[arg(long, value_name = "MODE", default_value = "eager-reads", help_heading = "Tools")]
    #[arg(value_parser = one_of(DISPATCH_MODES).try_map(|name| name.parse::<Dispatch>()))]
    pub(crate) dispatch: Dispatch,
    /// Start the servers of a {"mcpServers": …} file. Repeatable
    #[arg(long, value_name = "FILE", help_heading = "Tools")]
    pub(crate) mcp_config: Vec<PathBuf>,
    /// Offer the skills in a folder; a prompt invokes one as `/name`. Repeatable
    #[arg(long, value_name = "DIR", help_heading = "Tools")]
    pub(crate) skills: Vec<PathBuf>,

    /// What runs without asking. With no terminal, what would ask is denied
    #[arg(long, value_name = "MODE", default_value = "default", help_heading = "Permissions")]
    #[arg(value_parser = one_of(PERMISSION_MODES).try_map(|name| name.parse::<Mode>()))]
    pub(crate) permission_mode: Mode,
    /// Run matching calls without asking, as in 'bash(cargo test*)'. Repeatable
    #[arg(long, value_name = "RULE", help_heading = "Permissions")]
    pub(crate) allow: Vec<Rule>,
    /// Deny matching calls, whatever else allows them. Repeatable
    #[arg(long, value_name = "RULE", help_heading = "Permissions")]
    pub(crate) deny: Vec<Rule>,
    /// The deny rules that a resumed session brings along.
    #[arg(skip)]
    pub(crate) kept_deny: Vec<Rule>,
    /// Give commands this environment variable, though it looks like a secret. Repeatable
    #[arg(long, value_name = "NAME", value_parser = set_variable, help_heading = "Permissions")]
    pub(crate) pass_env: Vec<String>,
    /// Confine commands to the workspace, with no network. In accept-edits they then run without
    /// asking. Needs Linux and bubblewrap
    #[arg(long, help_heading = "Permissions")]
    pub(crate) sandbox: bool,
    /// Let sandboxed commands also write here, as to a build cache. Repeatable
    #[arg(long, value_name = "PATH", requires = "sandbox", help_heading = "Permissions")]
    pub(crate) sandbox_write: Vec<PathBuf>,
    /// Resume a session without the sandbox that it had
    #[arg(long, conflicts_with = "sandbox", help_heading = "Permissions")]
    pub(crate) no_sandbox: bool,

    /// Keep the conversation in a file, and resume it if the file exists
    #[arg(long, value_name = "FILE", help_heading = "Session")]
    pub(crate) session: Option<PathBuf>,
    /// Resume the latest chat in this workspace
    #[arg(long = "continue", short, conflicts_with = "session", help_heading = "Session")]
    pub(crate) continues: bool,
    /// Do not store this chat
    #[arg(long, conflicts_with_all = ["session", "continues"], help_heading = "Session")]
    pub(crate) no_store: bool,

    /// Print one JSON event a line, in place of the answer
    #[arg(long, help_heading = "Output")]
    pub(crate) json: bool,
    /// Afterwards, draw when each call ran and say what took the time
    #[arg(long, help_heading = "Output")]
    pub(crate) timeline: bool,
    /// Write the timeline as a trace that Perfetto opens
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub(crate) trace: Option<PathBuf>,
    /// Add the session's timing to a trace file, for `headstart replay`
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub(crate) record: Option<PathBuf>,
    /// Also record the prompts, the model's words, and each call's input, result and resources
    #[arg(long, requires = "record", help_heading = "Output")]
    pub(crate) record_content: bool,
}

impl Options {
    pub(crate) fn workspace(&self) -> &Path {
        self.cwd.as_deref().unwrap_or(Path::new("."))
    }
}

const DISPATCH_MODES: [(&str, &str); 4] = [
    ("eager-reads", "Reads at once, and writes when the reply has ended"),
    ("eager", "Declared writes at once too, even if the reply then breaks off"),
    ("after-message", "When the reply has ended, in parallel"),
    ("sequential", "When the reply has ended, one at a time"),
];

const PERMISSION_MODES: [(&str, &str); 4] = [
    ("default", "Reads inside the workspace"),
    ("accept-edits", "Also file writes and edits inside the workspace, and sandboxed commands"),
    ("plan", "Reads inside the workspace; all that writes is denied"),
    ("bypass", "Everything that no --deny rule matches"),
];

fn set_variable(name: &str) -> Result<String, &'static str> {
    match std::env::var_os(name) {
        Some(_) => Ok(name.to_owned()),
        None => Err("no variable of this name is set; give one name, without a value"),
    }
}

fn one_of(values: [(&'static str, &'static str); 4]) -> PossibleValuesParser {
    PossibleValuesParser::new(values.map(|(name, help)| PossibleValue::new(name).help(help)))
}
