//! `--permission-mode`, `--allow` and `--deny`.

use headstart::policy::{Permissions, Rule};

use crate::{args::Options, console::Approver};

pub(crate) fn permissions(options: &Options, approver: Approver) -> Permissions {
    let mut permissions = Permissions::new(options.permission_mode);
    for rule in &options.allow {
        permissions = permissions.allow(rule.clone());
    }
    let kept = options.kept_deny.iter().filter(|rule| !is_dormant(rule, options));
    for rule in options.deny.iter().chain(kept) {
        permissions = permissions.deny(rule.clone());
    }
    permissions.approver(move |approval| approver.clone().ask(approval))
}

/// Whether a rule is for a tool that only a flag brings, and that flag is not given.
fn is_dormant(rule: &Rule, options: &Options) -> bool {
    match rule.tool() {
        "skill" => options.skills.is_empty(),
        "unsandboxed" => !options.sandbox,
        tool => {
            (tool.starts_with("mcp__") || tool == "tool_search") && options.mcp_config.is_empty()
        }
    }
}
