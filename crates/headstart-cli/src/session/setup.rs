//! The flags that a session keeps, so that resuming sends it nowhere new and drops no protection.

use std::path::PathBuf;

use headstart::policy::Rule;
use serde::{Deserialize, Serialize};

use crate::{args::Options, exit::Failure, model::Destination};

/// A stored format: a member may be added, but none may change its meaning.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Setup {
    #[serde(flatten)]
    destination: Destination,
    /// Missing if the path is not UTF-8.
    workspace: Option<PathBuf>,
    deny: Vec<String>,
    #[serde(default)]
    sandbox: bool,
}

impl Setup {
    pub(super) fn of(options: &Options) -> Self {
        let workspace = options.workspace().canonicalize().ok();
        Self {
            destination: options.model.destination(),
            workspace: workspace.filter(|path| path.to_str().is_some()),
            deny: options.deny.iter().chain(&options.kept_deny).map(Rule::to_string).collect(),
            sandbox: options.sandbox,
        }
    }

    /// Fills in what the flags leave open. `--allow` with the very same rule lifts a deny rule.
    pub(super) fn apply(&self, options: &mut Options) -> Result<(), Failure> {
        options.model.resume(&self.destination).map_err(Failure::misuse)?;
        if let (None, Some(workspace)) = (&options.cwd, &self.workspace) {
            if !workspace.is_dir() {
                return Err(Failure::misuse(format!(
                    "the session's workspace, {}, is gone; name its new place with --cwd",
                    workspace.display()
                )));
            }
            options.cwd = Some(workspace.clone());
        }
        options.sandbox |= self.sandbox && !options.no_sandbox;
        for rule in &self.deny {
            let mut given = options.allow.iter().chain(&options.deny);
            if !given.any(|given| given.to_string() == *rule) {
                options.kept_deny.push(rule.parse().map_err(Failure::misuse)?);
            }
        }
        Ok(())
    }
}
