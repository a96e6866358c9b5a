//! One permission rule.

use std::{fmt, str::FromStr};

use wildmatch::WildMatchPattern;

use crate::{
    error::{Error, ErrorKind},
    tool::{Action, Match},
};

/// `*` matches any text. `?` is common in commands and URLs, so the wildcard for one character is
/// a noncharacter, which nobody types.
type Wildcards = WildMatchPattern<'*', '\u{ffff}'>;

/// A tool's name, and optionally a pattern for what the call does. In the name, `*` matches any
/// text. The tool says [which patterns it takes](crate::tool::RuleTargets).
///
/// Building an agent fails if a rule's name fits no tool of the agent, its sub-agents or its
/// hand-offs, or if the tool cannot read the pattern. A rule may wait for a toolset that has listed
/// nothing yet, such as an MCP server that is down. While a deny or ask rule matches no tool, it
/// applies to each new tool for which it [may have been meant](crate::tool::Toolset::prefixes).
///
/// ```
/// use headstart::policy::Rule;
///
/// for rule in ["send_invoice", "mcp__browser__*", "bash(git status*)", "edit_file(src/*)"] {
///     assert_eq!(rule.parse::<Rule>()?.to_string(), rule);
/// }
/// # Ok::<(), headstart::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    text: String,
    tool: Wildcards,
    /// `None` matches every action, even an opaque one.
    pattern: Option<String>,
}

impl Rule {
    pub(super) fn new(tool: &str, pattern: &str) -> Self {
        let pattern = (pattern != "*").then(|| pattern.to_owned());
        let text = pattern.as_ref().map_or_else(|| tool.to_owned(), |it| format!("{tool}({it})"));
        Self { text, tool: Wildcards::new(tool), pattern }
    }

    /// The part that names tools: `bash` in `bash(git status*)`.
    pub fn tool(&self) -> &str {
        self.text.split_once('(').map_or(&self.text, |(tool, _)| tool)
    }

    /// The pattern for what a call does, unless the rule matches every call of its tools.
    pub fn pattern(&self) -> Option<&str> {
        self.pattern.as_deref()
    }

    /// Whether the rule is for the tool of this name.
    pub fn names(&self, tool: &str) -> bool {
        self.tool.matches(tool)
    }

    /// Whether the rule could be for some tool whose name begins with `prefix`.
    pub(super) fn may_name_a_tool_under(&self, prefix: &str) -> bool {
        match self.tool().split_once('*') {
            Some((start, _)) => start.starts_with(prefix) || prefix.starts_with(start),
            None => self.tool().starts_with(prefix),
        }
    }

    pub(super) fn allows_all_of(&self, tool: &str) -> bool {
        self.pattern.is_none() && self.names(tool)
    }

    pub(super) fn allows(&self, tool: &str, action: &Action) -> bool {
        self.matches(tool, action) == Match::Yes
    }

    pub(super) fn matches(&self, tool: &str, action: &Action) -> Match {
        if self.names(tool) || action.tool.as_deref().is_some_and(|alias| self.names(alias)) {
            self.fit(action)
        } else if action.restricted_as.iter().any(|other| self.names(other)) {
            self.fit(action).min(Match::Resembles)
        } else {
            Match::No
        }
    }

    fn fit(&self, action: &Action) -> Match {
        let Some(pattern) = &self.pattern else { return Match::Yes };
        if let Some(matcher) = &action.matcher {
            return matcher(pattern);
        }
        match &action.subject {
            Some(subject) if Wildcards::new(pattern).matches(subject) => Match::Yes,
            Some(_) => Match::No,
            None => Match::Perhaps,
        }
    }
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let bad = |why| Error::new(ErrorKind::Config, format!("the rule {text:?} {why}"));
        let (tool, subject) = match text.split_once('(') {
            None => (text, None),
            Some((tool, rest)) => match rest.strip_suffix(')').map(str::trim) {
                None => return Err(bad("does not end with `)`")),
                Some("") => return Err(bad("has an empty pattern")),
                subject => (tool, subject),
            },
        };
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-*".contains(&byte);
        if tool.is_empty() || !tool.bytes().all(legal) {
            return Err(bad("does not start with a tool's name, as `bash(git status*)` does"));
        }
        Ok(Self { text: text.to_owned(), ..Self::new(tool, subject.unwrap_or("*")) })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
