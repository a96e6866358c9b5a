//! What a script does, step by step, and its effects for the scheduler.

use std::{io, path::PathBuf, sync::Arc};

use headstart::Effects;

use super::{
    footprint::{Declaration, Footprint},
    git::{NotPlain, Repository},
    history::Shown,
    paths,
    pipeline::Pipeline,
    readers,
    reads::{GitUse, Reads},
    script::{Script, Step},
    word::{self, Kind, Word},
};
use crate::workspace::{Workspace, blocking};

/// A script's steps, judged by their text alone.
#[derive(Debug)]
pub(super) struct Plan {
    pub(super) parts: Vec<Part>,
    loops: bool,
    pub(super) pipelines: Vec<Pipeline>,
}

#[derive(Debug)]
pub(super) struct Part {
    pub(super) step: Step,
    /// What the step reads, if it provably does nothing else.
    pub(super) reads: Option<Reads>,
    declared: Option<Footprint>,
}

/// The folders and the repository that a script runs in. It is valid only once the earlier writes
/// have ended.
#[derive(Clone, Debug)]
pub(super) struct Location {
    /// Every folder that the script can be in, if they can be told.
    pub(super) folders: Option<Vec<PathBuf>>,
    /// The one repository that its git commands read, if there is one.
    pub(super) repository: Result<Option<Repository>, NotPlain>,
}

impl Plan {
    /// Parses and analyses a script. It blocks.
    pub(super) fn new(source: &str, declarations: &[Declaration]) -> Self {
        let Script { steps, loops, pipelines } = Script::parse(source);
        let parts = steps.into_iter().map(|step| Part {
            reads: reads(&step),
            declared: declared(&step, declarations),
            step,
        });
        Self { parts: parts.collect(), loops, pipelines }
    }

    /// Whether each step is a read or is declared.
    pub(super) fn is_known(&self) -> bool {
        self.parts.iter().all(|part| part.reads.is_some() || part.declared.is_some())
    }

    /// Whether each step is a read, provided that the repository is plain.
    pub(super) fn only_reads(&self) -> bool {
        self.parts.iter().all(|part| part.reads.is_some())
    }

    pub(super) fn is_declared(&self) -> bool {
        self.parts.iter().any(|part| part.declared.is_some())
    }

    /// Whether the last step changes only the shell, and so is meant for a later command.
    pub(super) fn ends_in_shell_state(&self) -> bool {
        let Some(Part { step: Step::Command { words, .. }, .. }) = self.parts.last() else {
            return false;
        };
        words.first().is_none_or(|program| {
            matches!(program.text.as_str(), "cd" | "pushd" | "export" | "source" | "." | "alias")
        })
    }

    pub(super) fn git(&self) -> Option<GitUse> {
        self.reads().filter_map(|reads| reads.git).max()
    }

    pub(super) fn reads(&self) -> impl Iterator<Item = &Reads> {
        self.parts.iter().filter_map(|part| part.reads.as_ref())
    }

    fn entered_folders(&self) -> impl Iterator<Item = &Word> {
        self.reads().filter_map(|reads| reads.enters.as_ref())
    }

    /// Whether every `cd` of the script goes to the workspace's root, however links may change.
    pub(super) fn stays_in_root(&self, workspace: &Workspace) -> bool {
        self.entered_folders().all(|to| is_root(workspace, to))
    }

    pub(super) async fn location(self: &Arc<Self>, workspace: &Workspace) -> io::Result<Location> {
        let folders = if self.entered_folders().next().is_none() {
            Some(vec![workspace.path().to_owned()])
        } else if self.loops {
            None
        } else {
            let (plan, workspace) = (self.clone(), workspace.clone());
            blocking(move || Ok(paths::folders(&workspace, plan.entered_folders()))).await?
        };
        let repository = match (self.git(), &folders) {
            (None, _) => Ok(None),
            (Some(_), None) => Err(NotPlain),
            (Some(_), Some(folders)) => only_repository(workspace, folders).await,
        };
        Ok(Location { folders, repository })
    }

    /// The files whose content the script's git commands print from the repository, if they can be
    /// told.
    pub(super) async fn shown_by_git(&self, location: &Location) -> Option<Vec<PathBuf>> {
        let mut files = Vec::new();
        let shown = self.reads().map(|reads| &reads.shown_by_git);
        for shown in shown.filter(|shown| !matches!(shown, Shown::Nothing)) {
            let repository = location.repository.as_ref().ok()?.as_ref()?;
            for folder in location.folders.as_ref()? {
                files.extend(shown.files(repository, folder).await?);
            }
        }
        Some(files)
    }

    /// The effects of a [known](Self::is_known) script, if they can be bounded.
    /// `git_only_reads` says that no setting can make a read of git's do more. It blocks.
    pub(super) fn effects(
        &self,
        workspace: &Workspace,
        git_only_reads: bool,
    ) -> io::Result<Option<Effects>> {
        // A footprint's paths are those of a command that runs in the workspace's own folder.
        let stays = self.stays_in_root(workspace);
        let mut effects = Effects::pure();
        for part in &self.parts {
            effects = effects.and(match (&part.declared, &part.reads) {
                (Some(footprint), _) if stays || !footprint.has_paths() => {
                    footprint.effects(workspace)?
                }
                (_, None) => return Ok(None),
                (_, Some(reads)) if reads.git.is_some() && git_only_reads => Effects::read_only(),
                (_, Some(reads)) if reads.git.is_some() => return Ok(None),
                // The `tail` of `cargo check | tail` adds nothing.
                (_, Some(reads)) if reads.paths.is_empty() && !reads.unbounded => Effects::pure(),
                (_, Some(_)) => Effects::read_only(),
            });
        }
        Ok(Some(if self.is_declared() { effects } else { Effects::read_only() }))
    }

    /// The paths that the script's declared commands write.
    pub(super) fn declared_writes(&self) -> impl Iterator<Item = &PathBuf> {
        self.parts
            .iter()
            .filter_map(|part| part.declared.as_ref())
            .flat_map(Footprint::written_paths)
    }
}

/// Whether a word names the workspace's own folder, from there and through no link.
pub(super) fn is_root(workspace: &Workspace, word: &Word) -> bool {
    word.as_literal().is_some_and(|path| workspace.path().join(path) == workspace.path())
}

/// The text of a step that a rule's pattern is matched against.
pub(super) fn subject(step: &Step) -> Option<String> {
    match step {
        Step::Command { assignments, words } => {
            Some(word::normalised(assignments.iter().chain(words)))
        }
        Step::Input(file) => Some(format!("< {}", file.normalised())),
        Step::Output(file) => Some(format!("> {}", file.normalised())),
        Step::Expansion(word) => Some(format!(": {}", word.normalised())),
        Step::Unknown => None,
    }
}

fn reads(step: &Step) -> Option<Reads> {
    match step {
        Step::Command { assignments, words } if assignments.is_empty() => readers::reads(words),
        // To bash, /dev/tcp/host/port is a connection.
        Step::Input(file) if file.kind < Kind::Dynamic && !file.text.starts_with("/dev/") => {
            Some(Reads::of([file.clone()]))
        }
        Step::Expansion(word) => Some(Reads::of([word.clone()])),
        _ => None,
    }
}

fn declared(step: &Step, declarations: &[Declaration]) -> Option<Footprint> {
    let Step::Command { words, .. } = step else { return None };
    let subject = subject(step).filter(|_| words.iter().all(|word| word.kind < Kind::Dynamic))?;
    let declaration = declarations.iter().find(|declared| declared.pattern.matches(&subject))?;
    Some(declaration.footprint.clone())
}

async fn only_repository(
    workspace: &Workspace,
    folders: &[PathBuf],
) -> Result<Option<Repository>, NotPlain> {
    let workspace = workspace.clone();
    let git = blocking(move || Ok(workspace.installed_program("git"))).await.or(Err(NotPlain))?;
    let mut only: Option<Repository> = None;
    for folder in folders {
        match (Repository::find(&git, folder).await?, &only) {
            (Some(found), Some(only)) if found.top != only.top => return Err(NotPlain),
            (found, None) => only = found,
            _ => {}
        }
    }
    Ok(only)
}
