//! `--permission-mode`, `--allow` and `--deny`.

use headstart::policy::{Mode, Permissions};

use crate::{args::Options, console::Approver};

/// The name by which a rule catches the model's requests to run a command outside the sandbox.
const UNSANDBOXED: &str = "unsandboxed";

pub(crate) fn permissions(options: &Options, approver: Approver) -> Permissions {
    let mut permissions = Permissions::new(options.permission_mode);
    for rule in &options.allow {
        permissions = permissions.allow(rule.clone());
    }
    for rule in &options.deny {
        permissions = permissions.deny(rule.clone());
    }
    if options.sandbox && allows_every_command(options) {
        // Otherwise the model could leave the sandbox whenever it liked.
        permissions = permissions.ask(UNSANDBOXED.parse().expect("a tool's name is a rule"));
    }
    permissions.approver(move |approval| approver.clone().ask(approval))
}

fn allows_every_command(options: &Options) -> bool {
    options.permission_mode == Mode::Bypass
        || options.allow.iter().any(|rule| rule.names("bash") && rule.pattern().is_none())
}
