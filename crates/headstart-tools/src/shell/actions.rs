//! A script as the actions that the permission rules judge. Every function here blocks.

use std::path::PathBuf;

use headstart::tool::{Action, ToolContext};

use super::{
    aliases::Aliases,
    exposure::Exposure,
    paths::PathChecker,
    pattern,
    plan::{self, Location, Part, Plan},
    reads::{GitUse, Reads},
    script::Step,
};
use crate::{protected, workspace::Workspace};

/// The name by which rules catch every request to leave the sandbox. With a colon, it also starts
/// the subject of each step of such a request.
pub(super) const UNSANDBOXED: &str = "unsandboxed";

/// Where a command is to run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Isolation {
    /// The tool has no sandbox.
    None,
    Sandboxed,
    /// The tool has a sandbox, and the model asks to run outside it.
    Unsandboxed,
}

pub(super) struct Actions {
    pub(super) actions: Vec<Action>,
    /// Whether the script needs approval because of a file that it does not plainly read or write.
    pub(super) may_touch_restricted_files: bool,
}

/// One action for each step, an opaque one for each step that may run something that cannot be
/// told, and those by which the rules for the file tools bind the script.
pub(super) fn of(
    plan: &Plan,
    isolation: Isolation,
    workspace: &Workspace,
    location: &Location,
    shown_by_git: Option<&[PathBuf]>,
    cx: &ToolContext,
) -> Actions {
    let root = [workspace.path().to_owned()];
    let folders = location.folders.as_deref();
    let is_sandboxed = isolation == Isolation::Sandboxed;
    let mut exposure = Exposure::new(workspace, folders.unwrap_or(&root), is_sandboxed, cx);
    exposure.examine(plan, folders.is_some(), shown_by_git);
    let mut actions = exposure.actions;

    let mut judge = ReadJudge::new(plan, workspace, location);
    for Part { step, reads, .. } in &plan.parts {
        // In a repository that is not plain, git may run any program.
        let reads = reads.as_ref().filter(|it| it.git.is_none() || location.repository.is_ok());
        let Aliases { mut spellings, is_incomplete } = match step {
            Step::Command { words, .. } => Aliases::of(words),
            _ => Aliases::default(),
        };
        let action = match (plan::subject(step), reads) {
            (None, _) => Action::opaque(),
            // A rule that allows a command in the sandbox does not allow it outside.
            (Some(subject), _) if isolation == Isolation::Unsandboxed => {
                let outside = |text: &String| format!("{UNSANDBOXED}: {text}");
                let narrow = pattern::narrow(step, &subject).as_ref().map(outside);
                spellings.extend(spellings.iter().map(outside).collect::<Vec<_>>());
                spellings.push(subject.clone());
                judged(Action::other, outside(&subject), spellings, narrow)
            }
            (Some(subject), reads) => {
                let of_kind = match reads {
                    Some(reads) if judge.stays_inside(reads) => Action::read,
                    Some(_) => Action::read_outside,
                    None => Action::other,
                };
                let narrow = pattern::narrow(step, &subject);
                judged(of_kind, subject, spellings, narrow)
            }
        };

        let mark = |action: Action| match isolation {
            Isolation::Sandboxed if !writes_protected_name(step, workspace) => action.sandboxed(),
            Isolation::Unsandboxed => action.also_as_tool(UNSANDBOXED),
            Isolation::Sandboxed | Isolation::None => action,
        };
        actions.push(mark(action));
        if is_incomplete && reads.is_none() {
            actions.push(mark(Action::opaque()));
        }
    }
    if actions.is_empty() {
        actions.push(Action::read(":"));
    }
    Actions { actions, may_touch_restricted_files: exposure.is_doubtful }
}

/// The action of a step, which patterns for commands are matched against.
fn judged(
    of_kind: fn(String) -> Action,
    subject: String,
    spellings: Vec<String>,
    narrow_pattern: Option<String>,
) -> Action {
    of_kind(subject.clone())
        .with_narrow_pattern(narrow_pattern)
        .with_matcher(move |pattern| pattern::fit(pattern, &subject, &spellings))
}

/// Whether a step redirects output to a file such as `.envrc` that does not exist yet. The sandbox
/// can keep only an existing file read-only.
fn writes_protected_name(step: &Step, workspace: &Workspace) -> bool {
    let Step::Output(file) = step else { return false };
    let Ok(real) = workspace.resolve(&file.text) else { return false };
    !real.exists() && real.strip_prefix(workspace.path()).is_ok_and(protected::has_protected_name)
}

/// Decides which of a script's reads provably stay inside the workspace.
struct ReadJudge<'a> {
    workspace: &'a Workspace,
    location: &'a Location,
    /// `None` if the folders that the script can be in cannot be told.
    checker: Option<PathChecker<'a>>,
    only_reads: bool,
    stays_in_root: bool,
}

impl<'a> ReadJudge<'a> {
    fn new(plan: &Plan, workspace: &'a Workspace, location: &'a Location) -> Self {
        Self {
            workspace,
            location,
            checker: location.folders.as_deref().map(|it| PathChecker::new(workspace, it)),
            only_reads: plan.only_reads(),
            stays_in_root: plan.stays_in_root(workspace)
                && !plan.parts.iter().any(may_change_folder),
        }
    }

    fn stays_inside(&mut self, reads: &Reads) -> bool {
        if reads.unbounded {
            return false;
        }
        if reads.paths.is_empty() && reads.git.is_none() {
            return true;
        }
        if let Some(usage) = reads.git {
            let repository_is_inside = match &self.location.repository {
                Ok(Some(repository)) => self.workspace.contains(&repository.top),
                // With no repository, `git diff` compares any two folders.
                _ => usage != GitUse::RefreshesIndex,
            };
            if !repository_is_inside {
                return false;
            }
        }
        // A step that writes could make a link before this one runs, but no link changes `.`.
        let names_only_root = self.stays_in_root
            && reads.git.is_none()
            && reads.paths.iter().all(|path| plan::is_root(self.workspace, path));
        (self.only_reads || names_only_root)
            && self.checker.as_mut().is_some_and(|checker| checker.is_inside(reads))
    }
}

/// Whether a step may change folder in a way that [`Reads::enters`] does not tell.
fn may_change_folder(part: &Part) -> bool {
    const FOLDER_CHANGERS: [&str; 7] = ["cd", "pushd", "popd", ".", "source", "builtin", "command"];
    match &part.step {
        Step::Command { words, .. } if part.reads.is_none() => {
            words.first().is_some_and(|program| FOLDER_CHANGERS.contains(&program.text.as_str()))
                || Aliases::of(words).is_incomplete
        }
        step => matches!(step, Step::Unknown),
    }
}
