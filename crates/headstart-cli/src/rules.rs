//! `--permission-mode`, `--allow` and `--deny`.

use headstart::{
    policy::{Hooks, Permissions, Rule, Verdict},
    tool::DynTool,
};

use crate::{args::Options, console::Approver};

pub(crate) fn permissions(options: &Options, mcp: &[DynTool], approver: Approver) -> Permissions {
    let mut permissions = Permissions::new(options.permission_mode);
    for rule in &options.allow {
        permissions = permissions.allow(rule.clone());
    }
    let kept = options.kept_deny.iter().filter(|rule| !is_dormant(rule, options, mcp));
    for rule in options.deny.iter().chain(kept) {
        permissions = permissions.deny(rule.clone());
    }
    permissions.approver(move |approval| approver.clone().ask(approval))
}

/// Enforces the kept rules for MCP tools that a server may yet list. [`Permissions`] would refuse
/// them for naming no tool.
pub(crate) fn late_tool_guard(options: &Options, mcp: &[DynTool]) -> Hooks {
    let mut waiting = options.kept_deny.clone();
    waiting.retain(|rule| rule.tool().starts_with("mcp__") && is_dormant(rule, options, mcp));
    if waiting.is_empty() || options.mcp_config.is_empty() {
        return Hooks::new();
    }
    Hooks::new().guard(move |call| {
        let verdict = match waiting.iter().find(|rule| rule.names(call.name())) {
            Some(rule) => Verdict::deny(format!("The rule `{rule}` forbids this call.")),
            None => Verdict::Allow,
        };
        async { Ok(verdict) }
    })
}

/// Whether a kept rule is for a tool that this start does not bring. It stays in the session.
fn is_dormant(rule: &Rule, options: &Options, mcp: &[DynTool]) -> bool {
    let mut specs = mcp.iter().map(DynTool::spec);
    match rule.tool() {
        "skill" => options.skills.is_empty(),
        "unsandboxed" => !options.sandbox,
        "tool_search" => !specs.any(|spec| spec.is_deferred()),
        tool => tool.starts_with("mcp__") && !specs.any(|spec| rule.names(spec.name())),
    }
}
