//! `--permission-mode`, `--allow` and `--deny`.

use headstart::{
    policy::{Permissions, Rule},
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
