//! What permission rules can say about a tool.

use std::{fmt, sync::Arc};

use super::{DynTool, Toolset};

type PatternCheck = Arc<dyn Fn(&str) -> Result<(), String> + Send + Sync>;

/// The names and patterns by which a [rule](crate::policy::Rule) can match a tool's calls. An agent
/// refuses to build with a rule that fits none of its tools.
///
/// By default a tool goes by its own name, and takes no pattern.
///
/// ```
/// use headstart::tool::RuleTargets;
///
/// // For rules such as `fetch(https://docs.rs/*)`.
/// let targets = RuleTargets::new().patterns(|pattern| {
///     if pattern.starts_with("https://") { Ok(()) } else { Err("is no https URL".into()) }
/// });
/// ```
#[derive(Clone, Default)]
pub struct RuleTargets {
    own_patterns: Option<PatternCheck>,
    pub(crate) named: Vec<Target>,
    pub(crate) prefixes: Vec<Prefix>,
}

/// One name that a rule can have.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) name: String,
    pub(crate) is_trusted: bool,
    patterns: Option<PatternCheck>,
    pub(crate) is_exception: bool,
}

/// How the names of some tools that come and go begin.
#[derive(Clone, Debug)]
pub(crate) struct Prefix {
    pub(crate) text: String,
    /// Whether its toolset knows at present which such tools there are.
    pub(crate) is_listed: bool,
}

impl RuleTargets {
    /// The tool's own name, with no pattern.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets rules for the tool have a pattern, which is matched against its
    /// [actions](super::Action). `check` refuses a pattern that could never match, with words that
    /// complete "the pattern …".
    #[must_use]
    pub fn patterns(
        mut self,
        check: impl Fn(&str) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        self.own_patterns = Some(Arc::new(check));
        self
    }

    /// Adds a name that the tool's actions give to [`also_as_tool`](super::Action::also_as_tool)
    /// or [`restricted_as`](super::Action::restricted_as), with the check for its [patterns](Self::patterns).
    #[must_use]
    pub fn also_as_tool(
        mut self,
        name: impl Into<String>,
        check: impl Fn(&str) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        let patterns = Some(Arc::new(check) as PatternCheck);
        self.named.push(Target {
            name: name.into(),
            is_trusted: true,
            patterns,
            is_exception: false,
        });
        self
    }

    /// Makes a name that was [added](Self::also_as_tool) an exception: an untrusted tool's actions
    /// of that name need approval even in bypass mode or under a rule for the whole tool. Only an
    /// allow rule with this very name, or with a pattern, lets them run unasked.
    #[must_use]
    pub fn exception(mut self, name: &str) -> Self {
        for target in &mut self.named {
            target.is_exception |= target.name == name;
        }
        self
    }

    pub(crate) fn add_tool(&mut self, tool: &DynTool) {
        let declared = tool.parts.rule_targets.clone();
        let Self { own_patterns, named, prefixes } =
            declared.unwrap_or_else(|| tool.parts.tool.rule_targets());
        let name = tool.spec().name().to_owned();
        let is_trusted = tool.parts.trusted;
        self.named.push(Target { name, is_trusted, patterns: own_patterns, is_exception: false });
        self.named.extend(named);
        self.prefixes.extend(prefixes);
    }

    pub(crate) fn add_toolset(&mut self, toolset: &dyn Toolset) {
        for tool in toolset.tools().iter() {
            self.add_tool(tool);
        }
        for text in toolset.prefixes() {
            self.prefixes.push(Prefix { is_listed: toolset.has_listed(&text), text });
        }
    }
}

impl Target {
    /// Says why a pattern could never match, if it could not.
    pub(crate) fn check_pattern(&self, pattern: &str) -> Result<(), String> {
        match &self.patterns {
            Some(check) => check(pattern).map_err(|why| format!("has a pattern that {why}")),
            None => Err(format!(
                "has a pattern, but `{}` takes none. To judge its input, use a guard",
                self.name
            )),
        }
    }
}

impl fmt::Debug for RuleTargets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.named.iter().map(|target| &target.name)).finish()
    }
}
