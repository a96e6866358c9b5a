//! `--permission-mode`, `--allow` and `--deny`.

use headstart::{
    policy::{Permissions, Rule},
    tool::DynTool,
};

use crate::{
    args::Options,
    console::{self, Approver},
    exit::Failure,
};

const MCP_PREFIX: &str = "mcp__";
/// The tools that only some flags bring.
const OPTIONAL_TOOLS: [&str; 2] = ["skill", "tool_search"];

pub(crate) fn permissions(options: &Options, approver: Approver) -> Permissions {
    let permissions = Permissions::new(options.permission_mode);
    let permissions = options.allow.iter().cloned().fold(permissions, Permissions::allow);
    let permissions = options.deny.iter().cloned().fold(permissions, Permissions::deny);
    permissions.approver(move |approval| approver.clone().ask(approval))
}

/// Refuses a rule for a tool that the program never has: `--deny Bash` would deny nothing.
pub(crate) fn check(options: &Options, tools: &[DynTool]) -> Result<(), Failure> {
    let mut names: Vec<_> = tools.iter().map(|tool| tool.spec().name()).collect();
    names.extend(OPTIONAL_TOOLS);
    let is_known = |rule: &Rule| {
        is_for_mcp(rule) || names.iter().chain([&MCP_PREFIX]).any(|name| may_name(rule, name))
    };
    match rules(options).find(|rule| !is_known(rule)) {
        None => Ok(()),
        Some(rule) => Err(Failure::misuse(format!(
            "the rule `{rule}` names no tool; there are {} and {MCP_PREFIX}SERVER__TOOL",
            names.join(", ")
        ))),
    }
}

/// The same mistake is only a warning here, since a server's tools can change.
pub(crate) fn check_mcp(options: &Options, tools: &[DynTool]) {
    for rule in rules(options).filter(|rule| is_for_mcp(rule) && !tools.is_empty()) {
        if !tools.iter().any(|tool| may_name(rule, tool.spec().name())) {
            console::warn(&format!("the rule `{rule}` names no tool of the MCP servers"));
        }
    }
}

fn rules(options: &Options) -> impl Iterator<Item = &Rule> {
    options.allow.iter().chain(&options.deny)
}

fn is_for_mcp(rule: &Rule) -> bool {
    rule.to_string().starts_with(MCP_PREFIX)
}

/// Judges a rule's tool up to its first wildcard.
fn may_name(rule: &Rule, tool: &str) -> bool {
    let rule = rule.to_string();
    let named = rule.split_once('(').map_or(&*rule, |(named, _)| named);
    named.split_once('*').map_or(named == tool, |(start, _)| tool.starts_with(start))
}
