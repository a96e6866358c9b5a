//! Checks rules against the tools that an agent has, so that no rule silently matches nothing.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashSet},
    fmt,
    sync::Arc,
};

use super::{Permissions, Rule};
use crate::tool::{DynTool, RuleTargets, Toolset};

/// How many tools' names an error suggests.
const MAX_SUGGESTED: usize = 16;

/// The tools that an agent's rules bind: its own, and those of the agents that it hands off to.
#[derive(Default)]
pub(crate) struct Roster {
    pub(crate) tools: Vec<DynTool>,
    pub(crate) toolsets: Vec<Arc<dyn Toolset>>,
}

/// The tools for which a deny or ask rule that matches nothing may have been meant.
#[derive(Debug, Default)]
pub(super) enum Suspects {
    /// Every rule matches a tool, and the tools never change.
    #[default]
    Nobody,
    /// Any tool but these, which were there when the rules were checked.
    AllBut(HashSet<String>),
}

impl Suspects {
    pub(super) fn include(&self, tool: &str) -> bool {
        matches!(self, Self::AllBut(cleared) if !cleared.contains(tool))
    }
}

impl Roster {
    /// What rules can name, as things stand.
    pub(crate) fn targets(&self) -> RuleTargets {
        let mut targets = RuleTargets::new();
        for tool in &self.tools {
            targets.add_tool(tool);
        }
        for toolset in &self.toolsets {
            targets.add_toolset(&**toolset);
        }
        targets
    }

    /// Refuses a rule that fits no tool, unless it waits for a toolset that lists nothing yet.
    pub(super) fn check(&self, sets: &[Permissions]) -> Result<Suspects, String> {
        if sets.is_empty() {
            return Ok(Suspects::Nobody);
        }
        let targets = self.targets();
        for rule in sets.iter().flat_map(Permissions::rules) {
            let mut unlisted = targets.prefixes.iter().filter(|prefix| !prefix.is_listed);
            let is_awaited = unlisted.any(|prefix| rule.may_name_a_tool_under(&prefix.text));
            if !is_awaited || targets.named.iter().any(|target| rule.names(&target.name)) {
                check_rule(rule, &targets)?;
            }
        }

        let restrictions: Vec<_> = sets.iter().flat_map(Permissions::restrictions).collect();
        if restrictions.is_empty() {
            let all_run =
                targets.prefixes.is_empty() && targets.named.iter().all(|it| it.is_trusted);
            if all_run && sets.iter().any(Permissions::expects_questions) {
                return Err("the permissions have an approver or an allow rule, but every call \
                            would run unasked, since the application's own tools are trusted. Add \
                            an ask rule, or mark the tools `.untrusted()`. If a tool runs another \
                            agent, give it that agent's `rule_targets`"
                    .to_owned());
            }
            return Ok(Suspects::Nobody);
        }
        if targets.prefixes.is_empty() {
            return Ok(Suspects::Nobody);
        }
        let awaited: Vec<_> =
            restrictions.into_iter().filter(|rule| check_rule(rule, &targets).is_err()).collect();
        let names = targets.named.iter().map(|target| target.name.clone());
        let cleared = names.filter(|name| !awaited.iter().any(|it| is_near(it, name, &targets)));
        Ok(Suspects::AllBut(cleared.collect()))
    }
}

/// Whether a rule fits no tool at present, and so may have been meant for this one.
pub(super) fn may_be_meant_for(rule: &Rule, tool: &str, targets: &RuleTargets) -> bool {
    is_near(rule, tool, targets) && check_rule(rule, targets).is_err()
}

/// Whether a rule and a tool fall under the same prefix of a toolset. An empty prefix tells no tool
/// apart, so it counts even before its tools are listed.
fn is_near(rule: &Rule, tool: &str, targets: &RuleTargets) -> bool {
    let mut prefixes = targets.prefixes.iter().filter(|it| it.is_listed || it.text.is_empty());
    prefixes
        .any(|prefix| tool.starts_with(&prefix.text) && rule.may_name_a_tool_under(&prefix.text))
}

/// Says why a rule fits none of the targets, if it fits none.
fn check_rule(rule: &Rule, targets: &RuleTargets) -> Result<(), String> {
    let mut refusal = None;
    for target in targets.named.iter().filter(|target| rule.names(&target.name)) {
        match rule.pattern().map_or(Ok(()), |pattern| target.check_pattern(pattern)) {
            Ok(()) => return Ok(()),
            Err(why) => refusal = refusal.or(Some(why)),
        }
    }
    let why = refusal.unwrap_or_else(|| format!("names no tool. {}", suggest(rule, targets)));
    Err(format!("the rule `{rule}` {why}"))
}

/// Lists the tools, first those whose names begin most like the rule's.
fn suggest(rule: &Rule, targets: &RuleTargets) -> String {
    let likeness = |name: &str| {
        name.bytes().zip(rule.tool().bytes()).take_while(|(a, b)| a.eq_ignore_ascii_case(b)).count()
    };
    let names = targets.named.iter().map(|target| target.name.as_str());
    let ranked: BTreeSet<_> = names.map(|name| (Reverse(likeness(name)), name)).collect();
    let shown: Vec<_> = ranked.iter().take(MAX_SUGGESTED).map(|&(_, name)| name).collect();
    match ranked.len() - shown.len() {
        _ if shown.is_empty() => "The agent has none".to_owned(),
        0 => format!("The tools are {}", shown.join(", ")),
        more => format!("The tools are {} and {more} more", shown.join(", ")),
    }
}

impl fmt::Debug for Roster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Roster").field("tools", &self.tools).finish_non_exhaustive()
    }
}
