//! What a call asks permission for.

use std::{fmt, sync::Arc};

/// The actions of one call. The call runs only if each of them is allowed.
#[derive(Clone, Debug)]
pub struct Access {
    pub(crate) actions: Vec<Action>,
    pub(crate) preview: Option<String>,
}

impl Access {
    /// A call made of these actions, such as the commands of a pipeline. A call with none counts
    /// as [opaque](Action::opaque).
    pub fn new(actions: impl IntoIterator<Item = Action>) -> Self {
        let mut actions: Vec<_> = actions.into_iter().collect();
        if actions.is_empty() {
            actions.push(Action::opaque());
        }
        Self { actions, preview: None }
    }

    /// The access of a tool that takes no patterns, so that its narrowest rule is its name.
    pub(super) fn whole_tool() -> Self {
        Self::new([Action::opaque().with_narrow_pattern(Some("*".to_owned()))])
    }

    /// Sets what an approver is shown, such as the command or a diff.
    #[must_use]
    pub fn with_preview(mut self, preview: impl Into<String>) -> Self {
        self.preview = Some(preview.into());
        self
    }
}

/// One thing that a call does. Its subject is what a rule's pattern is matched against: the
/// `git status*` of `bash(git status*)`.
#[derive(Clone)]
pub struct Action {
    pub(crate) level: Level,
    /// `None` when the action is opaque.
    pub(crate) subject: Option<String>,
    pub(crate) tool: Option<String>,
    pub(crate) restricted_as: Vec<String>,
    pub(crate) is_sandboxed: bool,
    pub(crate) matcher: Option<Arc<Matcher>>,
    /// The pattern of an allow rule for this action and little else, if there is one.
    pub(crate) narrow_pattern: Option<String>,
}

type Matcher = dyn Fn(&str) -> Match + Send + Sync;

/// How well a rule's pattern fits an action, from the worst to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Match {
    /// No rule with the pattern applies.
    No,
    /// It cannot be told, so a deny or ask rule makes the call need approval.
    Perhaps,
    /// A deny or ask rule applies, and an allow rule does not.
    Resembles,
    /// A rule of any kind applies.
    Yes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    Read,
    ReadOutside,
    Edit,
    Other,
}

impl Action {
    /// Reads inside the workspace, which every mode allows.
    pub fn read(subject: impl Into<String>) -> Self {
        Self::new(Level::Read, Some(subject.into()))
    }

    /// Reads outside the workspace.
    pub fn read_outside(subject: impl Into<String>) -> Self {
        Self::new(Level::ReadOutside, Some(subject.into()))
    }

    /// Writes or edits a file inside the workspace.
    pub fn edit(subject: impl Into<String>) -> Self {
        Self::new(Level::Edit, Some(subject.into()))
    }

    /// Does anything else.
    pub fn other(subject: impl Into<String>) -> Self {
        Self::new(Level::Other, Some(subject.into()))
    }

    /// Does something that cannot be told in advance. No pattern allows it, and it needs approval
    /// if a deny or ask rule for the tool has a pattern that it might match.
    pub fn opaque() -> Self {
        Self::new(Level::Other, None)
    }

    /// Makes the rules of another tool apply as well, for a tool that does the same under another
    /// name.
    #[must_use]
    pub fn also_as_tool(mut self, name: impl Into<String>) -> Self {
        self.tool = Some(name.into());
        self
    }

    /// Makes the deny and ask rules of another tool apply, but not its allow rules, for an action
    /// that would be a way round that tool's rules.
    #[must_use]
    pub fn restricted_as(mut self, tool: impl Into<String>) -> Self {
        self.restricted_as.push(tool.into());
        self
    }

    /// Says that the action runs in a sandbox, where it can change no more than an
    /// [edit](Self::edit) can. `accept-edits` then lets it run, unless a deny or ask rule applies.
    /// The other modes take no account of the sandbox.
    #[must_use]
    pub fn sandboxed(mut self) -> Self {
        self.is_sandboxed = true;
        self
    }

    /// Has `matcher` judge each pattern, for a syntax of the tool's own. Otherwise a pattern is
    /// compared with the subject, and `*` in it matches any text.
    #[must_use]
    pub fn with_matcher(mut self, matcher: impl Fn(&str) -> Match + Send + Sync + 'static) -> Self {
        self.matcher = Some(Arc::new(matcher));
        self
    }

    /// Sets the pattern that an approver is [offered](crate::policy::Approval::rules) for allowing
    /// such actions from then on, or that none is. The default is the subject, unless it has a `*`.
    #[must_use]
    pub fn with_narrow_pattern(mut self, pattern: Option<String>) -> Self {
        self.narrow_pattern = pattern;
        self
    }

    fn new(level: Level, subject: Option<String>) -> Self {
        let is_plain = |subject: &String| !subject.is_empty() && !subject.contains('*');
        Self {
            level,
            narrow_pattern: subject.clone().filter(is_plain),
            subject,
            tool: None,
            restricted_as: Vec::new(),
            is_sandboxed: false,
            matcher: None,
        }
    }
}

impl fmt::Debug for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Action")
            .field("level", &self.level)
            .field("subject", &self.subject)
            .finish_non_exhaustive()
    }
}
