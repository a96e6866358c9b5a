//! Modes, rules and the approver.

use std::{fmt, str::FromStr, time::Duration};

use super::{Approval, Rule, Verdict, hooks::Hook};
use crate::{
    error::{BoxError, Error, ErrorKind},
    tool::{Action, Level, Match},
};

/// What may run without asking. The application's own tools are
/// [trusted](crate::tool::Tool::is_trusted), and only [`Plan`](Self::Plan) restricts those.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Reads inside the workspace run. The rest asks.
    #[default]
    Default,
    /// File writes and edits inside the workspace run too, and so do
    /// [sandboxed](Action::sandboxed) actions.
    AcceptEdits,
    /// Only reads run. The rest is denied, even if a rule allows it or the tool is trusted. A tool
    /// that declares no effects counts as a write.
    Plan,
    /// Everything runs, unless a deny or ask rule says otherwise.
    Bypass,
}

impl Mode {
    const NAMES: [(Self, &str); 4] = [
        (Self::Default, "default"),
        (Self::AcceptEdits, "accept-edits"),
        (Self::Plan, "plan"),
        (Self::Bypass, "bypass"),
    ];
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize].1)
    }
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = Self::NAMES.into_iter().find(|&(_, name)| name == text);
        found.map(|(mode, _)| mode).ok_or_else(|| {
            let names = "default, accept-edits, plan or bypass";
            Error::new(ErrorKind::Config, format!("{text:?} is no permission mode: use {names}"))
        })
    }
}

/// Which calls run, which are denied, and who is asked about the rest.
///
/// A deny rule wins over an ask rule, that over an allow rule, and that over the mode. Every
/// action of a call must be allowed. This is no sandbox: a call that runs can do whatever the
/// process can.
///
/// For an agent that has only the application's own tools, start from `Permissions::default()`
/// and name those that must [`ask`](Self::ask).
///
/// ```
/// use headstart::policy::{Mode, Permissions, Verdict};
///
/// let permissions = Permissions::new(Mode::AcceptEdits)
///     .allow("bash(cargo test*)".parse()?)
///     .deny("read_file(*.env)".parse()?)
///     .approver(|_approval| async { Ok(Verdict::deny("Not during the freeze.")) });
/// # Ok::<(), headstart::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Permissions {
    mode: Mode,
    allow: Vec<Rule>,
    ask: Vec<Rule>,
    deny: Vec<Rule>,
    /// An agent is built with at most one.
    pub(super) approvers: Vec<Hook<Approval, Verdict>>,
    approval_timeout: Option<Duration>,
}

/// What the rules and the mode say, from the mildest to the strictest.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ruling {
    Run,
    /// The mode asks, because no allow rule matches.
    AskForLackOfRule,
    /// A deny or ask rule asks.
    Ask,
    Deny(String),
}

pub(super) const ONLY_READS: &str = "In plan mode only reads may run.";
const APPROVAL_TIMEOUT: Duration = Duration::from_secs(3600);

impl Permissions {
    /// A mode, with no rules and no approver.
    pub fn new(mode: Mode) -> Self {
        Self { mode, ..Self::default() }
    }

    /// Lets matching calls run without asking.
    #[must_use]
    pub fn allow(mut self, rule: Rule) -> Self {
        self.allow.push(rule);
        self
    }

    /// Sends matching calls to the approver.
    #[must_use]
    pub fn ask(mut self, rule: Rule) -> Self {
        self.ask.push(rule);
        self
    }

    /// Denies matching calls.
    #[must_use]
    pub fn deny(mut self, rule: Rule) -> Self {
        self.deny.push(rule);
        self
    }

    /// Sets who decides on the calls that ask, those of nested runs included. Without an approver,
    /// or if it fails, they are denied. A second approver fails the agent's build.
    ///
    /// Several calls may be asking at once. The future is dropped if its call is cancelled.
    #[must_use]
    pub fn approver<F, Fut>(mut self, approver: F) -> Self
    where
        F: Fn(Approval) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Verdict, BoxError>> + Send + 'static,
    {
        self.approvers.push(Hook::new("the approver", APPROVAL_TIMEOUT, approver));
        self
    }

    /// Sets how long the approver may take. The default is an hour; for longer, it can
    /// [defer](Verdict::Defer).
    #[must_use]
    pub fn approval_timeout(self, timeout: Duration) -> Self {
        Self { approval_timeout: Some(timeout), ..self }
    }

    pub(super) fn approver_hook(&self) -> Option<Hook<Approval, Verdict>> {
        let timeout = self.approval_timeout.unwrap_or(APPROVAL_TIMEOUT);
        self.approvers.first().map(|hook| hook.with_timeout(timeout))
    }

    pub(super) fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.restrictions().chain(&self.allow)
    }

    /// The deny and ask rules.
    pub(super) fn restrictions(&self) -> impl Iterator<Item = &Rule> {
        self.deny.iter().chain(&self.ask)
    }

    pub(super) fn has_restrictions(&self) -> bool {
        self.restrictions().next().is_some()
    }

    /// Whether an allow rule was written for this exception, by its name or with a pattern.
    pub(super) fn allows_exception(&self, exception: &str, tool: &str, action: &Action) -> bool {
        let mut specific =
            self.allow.iter().filter(|it| it.pattern().is_some() || it.tool() == exception);
        specific.any(|rule| rule.allows(tool, action))
    }

    pub(super) fn is_plan(&self) -> bool {
        self.mode == Mode::Plan
    }

    /// Whether there is a setting that matters only if some call needs approval.
    pub(super) fn expects_questions(&self) -> bool {
        self.mode == Mode::Default && (!self.approvers.is_empty() || !self.allow.is_empty())
    }

    /// Whether the rules and the mode let every action of a tool run.
    pub(super) fn always_runs(&self, tool: &str, trusted: bool) -> bool {
        if trusted {
            return !self.restrictions().any(|rule| rule.names(tool));
        }
        // An action of such a tool may fall under another tool's rules.
        !self.has_restrictions()
            && match self.mode {
                Mode::Bypass => true,
                Mode::Plan => false,
                _ => self.allow.iter().any(|rule| rule.allows_all_of(tool)),
            }
    }

    /// Whether a deny or ask rule could catch the action.
    pub(super) fn restricts(&self, tool: &str, action: &Action) -> bool {
        self.restrictions().any(|rule| rule.matches(tool, action) != Match::No)
    }

    /// Judges a call by the deny and ask rules that match nothing and may have been meant for it.
    pub(super) fn judge_by_strays(&self, is_stray: impl Fn(&Rule) -> bool) -> Ruling {
        if let Some(rule) = self.deny.iter().find(|rule| is_stray(rule)) {
            return Ruling::Deny(format!(
                "The rule `{rule}` matches no tool, so it may have been meant for this one. The \
                 user must correct it."
            ));
        }
        if self.ask.iter().any(is_stray) { Ruling::Ask } else { Ruling::Run }
    }

    pub(super) fn judge(&self, tool: &str, trusted: bool, action: &Action) -> Ruling {
        let forbids = |rule: &&Rule| rule.matches(tool, action) >= Match::Resembles;
        if let Some(rule) = self.deny.iter().find(forbids) {
            return Ruling::Deny(format!("The rule `{rule}` forbids this call."));
        }
        let is_read = matches!(action.level, Level::Read | Level::ReadOutside);
        if self.is_plan() && !trusted && !is_read {
            return Ruling::Deny(ONLY_READS.into());
        }
        if self.restricts(tool, action) {
            return Ruling::Ask;
        }
        match (self.mode, action.level) {
            (Mode::Bypass, _) | (_, Level::Read) | (Mode::AcceptEdits, Level::Edit) => Ruling::Run,
            (Mode::AcceptEdits, _) if action.is_sandboxed => Ruling::Run,
            _ if trusted || self.allow.iter().any(|rule| rule.allows(tool, action)) => Ruling::Run,
            _ => Ruling::AskForLackOfRule,
        }
    }
}

impl fmt::Debug for Permissions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permissions")
            .field("mode", &self.mode)
            .field("allow", &self.allow)
            .field("ask", &self.ask)
            .field("deny", &self.deny)
            .finish_non_exhaustive()
    }
}
