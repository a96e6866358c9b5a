//! What permission rules mean for paths: their patterns, and the files that they keep from tools.

mod pattern;

use std::path::Path;

use headstart::{
    RunContext,
    tool::{Match, RuleTargets},
};

pub(crate) use self::pattern::PathPatterns;
use self::pattern::{Case, check};
use crate::{
    files::{EDIT_FILE, READ_FILE, WRITE_FILE},
    workspace::Workspace,
};

/// The tools whose deny and ask rules keep a file from being read.
pub(crate) const READERS: &[&str] = &[READ_FILE];
/// The tools whose deny and ask rules keep a file from being changed.
pub(crate) const WRITERS: &[&str] = &[WRITE_FILE, EDIT_FILE];

/// The targets of a tool whose own rules have paths as their patterns.
pub(crate) fn path_targets() -> RuleTargets {
    RuleTargets::new().patterns(check)
}

/// Adds file tools whose rules bind another tool too.
pub(crate) fn also_bound_by(tools: &[&str], targets: RuleTargets) -> RuleTargets {
    tools.iter().fold(targets, |targets, &tool| targets.also_as_tool(tool, check))
}

/// The patterns of the deny and ask rules for these tools.
pub(crate) fn restrictions(cx: &RunContext, tools: &[&str]) -> Vec<String> {
    tools.iter().flat_map(|tool| cx.restricted_patterns(tool)).collect()
}

/// How a pattern fits a path. An allow rule goes by where the path lands. A deny or ask rule also
/// matches the path as it was spelled, and in any case, since many file systems ignore case.
pub(crate) fn fit(
    pattern: &str,
    workspace: &Workspace,
    real: &Path,
    spelled: &Path,
    is_folder: bool,
) -> Match {
    let (Ok(exact), Ok(folded)) = (
        PathPatterns::compile(&[pattern], Case::Exact, workspace),
        PathPatterns::compile(&[pattern], Case::Folded, workspace),
    ) else {
        return Match::Perhaps;
    };
    if exact.matches_as(real, is_folder)
        && (workspace.contains(real) || pattern::is_absolute(pattern))
    {
        Match::Yes
    } else if folded.matches_as(real, is_folder) || folded.matches_as(spelled, is_folder) {
        Match::Resembles
    } else {
        Match::No
    }
}

/// The pattern for one file or folder and no other.
pub(crate) fn narrow_pattern(workspace: &Workspace, real: &Path) -> Option<String> {
    let (start, rest) = match real.strip_prefix(workspace.path()) {
        Ok(relative) => ("./", relative),
        Err(_) => ("/", real),
    };
    let pattern = format!("{start}{}", globset::escape(rest.to_str()?));
    (!pattern.contains('\\') && check(&pattern).is_ok()).then_some(pattern)
}
