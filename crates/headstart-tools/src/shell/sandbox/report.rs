//! What the model is told about a command that ran in the sandbox.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{search, survey::Surveys};
use crate::{
    process::Finished,
    protected,
    workspace::{Workspace, blocking},
};

/// What the sandbox's first process prints last if the command left processes running.
pub(super) const LEFT_RUNNING: &str = "[processes were left running]";

pub(super) const REQUIREMENTS: &str =
    "The sandbox needs Linux, bubblewrap 0.5 or later, and permission to create user namespaces.";

/// What programs print, in lower case, when the sandbox refuses them something.
#[rustfmt::skip]
const REFUSALS: &[&str] = &[
    "read-only file system", "permission denied", "operation not permitted", "resource busy",
    "readonly database", "erofs", "eacces", "eperm", "no such process",
    "network is unreachable", "connection refused", "could not resolve", "couldn't resolve",
    "name resolution", "failed to connect", "cannot connect", "enetunreach", "econnrefused",
    "eai_again", "enotfound",
];

/// The note for `EXDEV`, which nobody expects within one workspace.
const SEPARATE_MOUNTS: &str = "In the sandbox, /tmp and each folder that holds a protected file are \
    separate mounts, so a rename or a hard link into or out of one fails. `mv` and `cp` work.";

/// How many new protected files a note names.
const MAX_NAMED: usize = 10;

/// The state of things when a command started, from which its end is explained.
pub(in crate::shell) struct Baseline {
    workspace: Workspace,
    surveys: Arc<Surveys>,
    pub(super) writable: Vec<PathBuf>,
    /// The protected paths that are known without a search, whether or not they exist.
    known: Vec<PathBuf>,
    /// The protected paths that existed when the command started.
    pub(super) existing: BTreeSet<PathBuf>,
}

impl Baseline {
    /// Records where the command may write, and which protected paths exist. It blocks.
    pub(super) fn new(
        workspace: &Workspace,
        surveys: &Arc<Surveys>,
        writable: Vec<PathBuf>,
    ) -> io::Result<Self> {
        let known =
            if writable.is_empty() { Vec::new() } else { protected::known_paths(workspace)? };
        let mut baseline = Self {
            workspace: workspace.clone(),
            surveys: surveys.clone(),
            writable,
            known,
            existing: BTreeSet::new(),
        };
        baseline.existing = baseline.protected_paths()?;
        Ok(baseline)
    }

    /// The protected paths that exist now, if the command can write at all.
    fn protected_paths(&self) -> io::Result<BTreeSet<PathBuf>> {
        if self.writable.is_empty() {
            return Ok(BTreeSet::new());
        }
        let mut paths = search::protected_paths(&self.surveys, &self.workspace)?;
        // A path that cannot be examined may exist.
        paths.extend(self.known.iter().filter(|path| !is_missing(path)).cloned());
        Ok(paths)
    }

    /// A command's end without the first process's report, and notes for the model on what the
    /// sandbox did to it. `advice` ends the note on a refusal.
    pub(in crate::shell) async fn explained(
        self,
        mut finished: Finished,
        advice: &'static str,
    ) -> io::Result<(Finished, Vec<String>)> {
        blocking(move || {
            let notes = self.explain(&mut finished, advice);
            Ok((finished, notes))
        })
        .await
    }

    fn explain(&self, finished: &mut Finished, advice: &str) -> Vec<String> {
        if let Some(output) = finished.output.strip_suffix(LEFT_RUNNING) {
            finished.output.truncate(output.len());
            finished.left_children = true;
        } else {
            finished.left_children = false;
        }
        let failed = !finished.end.is_success();
        if failed && finished.output.starts_with("bwrap: ") {
            return vec![format!("Nothing was run outside the sandbox. {REQUIREMENTS}")];
        }

        let mut notes = Vec::new();
        let output = finished.output.to_lowercase();
        if REFUSALS.iter().any(|refusal| has_phrase(&output, refusal)) {
            notes.push(self.refusal_note() + advice);
        }
        if output.contains("cross-device link") {
            notes.push(SEPARATE_MOUNTS.to_owned());
        }
        let now = self.protected_paths().unwrap_or_default();
        let created = now.difference(&self.existing).filter(|path| {
            // A call that ran beside this one may have created a file elsewhere.
            path.exists() && self.writable.iter().any(|folder| path.starts_with(folder))
        });
        let created: Vec<_> =
            created.take(MAX_NAMED).map(|path| self.workspace.name_of(path)).collect();
        if !created.is_empty() {
            let created = created.join(", ");
            tracing::warn!(?created, "a sandboxed command created files that make programs run");
            notes.push(format!(
                "The command created {created}, which can make programs run later outside the \
                 sandbox. Tell the user. It is read-only from now on."
            ));
        }
        notes
    }

    fn refusal_note(&self) -> String {
        let mut places: Vec<_> = self.writable.iter().map(|path| path.to_string_lossy()).collect();
        places.push("a private /tmp".into());
        format!(
            "The sandbox may have stopped this. The command had no network or Unix sockets, could \
             not read credentials or change files such as .git, and could write only to {}.",
            places.join(", "),
        )
    }
}

fn is_missing(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|error| error.kind() != io::ErrorKind::PermissionDenied)
}

/// Whether `phrase` occurs at the start of a word, so that `eperm` is not found in `filepermission`.
fn has_phrase(text: &str, phrase: &str) -> bool {
    text.match_indices(phrase).any(|(at, _)| !text[..at].ends_with(char::is_alphabetic))
}
