//! What a script does to the files that the rules for the file tools cover. Every function here
//! blocks.

use std::path::{Path, PathBuf};

use headstart::tool::{Action, Match, ToolContext};

use super::{
    aliases::Aliases,
    paths::PathChecker,
    plan::{Part, Plan},
    reads::{GitUse, Reads},
    script::Step,
    word::Word,
};
use crate::{
    files::Target,
    rules::{self, PathPatterns, READERS, WRITERS},
    workspace::Workspace,
};

/// Programs that print the files of a whole folder, with arguments that the analysis does not know.
const SEARCHERS: [&str; 7] = ["ack", "ag", "egrep", "fgrep", "grep", "rg", "rgrep"];
/// Git's commands that can print what a file holds or once held.
#[rustfmt::skip]
const GIT_PRINTERS: &[&str] = &[
    "annotate", "archive", "blame", "cat-file", "diff", "diff-files", "diff-index", "diff-tree",
    "format-patch", "grep", "log", "range-diff", "reflog", "show", "whatchanged",
];
/// Git's commands that print a diff with `--patch`.
const GIT_PATCHERS: [&str; 6] = ["add", "checkout", "commit", "reset", "restore", "stash"];
/// Programs whose work is to print or change the files that they are given.
#[rustfmt::skip]
const FILE_PROGRAMS: &[&str] = &[
    "awk", "base64", "cat", "cp", "diff", "head", "jq", "mv", "perl", "rm", "sed", "sort", "tail", "tee",
    "truncate",
];

/// The actions by which the rules for the file tools bind a script.
pub(super) struct Exposure<'a> {
    cx: &'a ToolContext,
    checker: PathChecker<'a>,
    unreadable: PathPatterns,
    unwritable: PathPatterns,
    /// Whether a sandbox keeps the working tree's files from the script.
    is_sandboxed: bool,
    pub(super) actions: Vec<Action>,
    /// Whether the script may touch such a file, though it does not plainly read or write one.
    pub(super) is_doubtful: bool,
}

impl<'a> Exposure<'a> {
    pub(super) fn new(
        workspace: &'a Workspace,
        folders: &'a [PathBuf],
        is_sandboxed: bool,
        cx: &'a ToolContext,
    ) -> Self {
        let compile = |tools| PathPatterns::restricting(&rules::restrictions(cx, tools), workspace);
        Self {
            cx,
            checker: PathChecker::new(workspace, folders),
            unreadable: compile(READERS),
            unwritable: compile(WRITERS),
            is_sandboxed,
            actions: Vec::new(),
            is_doubtful: false,
        }
    }

    /// Examines each step. `shown_by_git` has the files whose history the script prints, if they
    /// can be told.
    pub(super) fn examine(
        &mut self,
        plan: &Plan,
        knows_folders: bool,
        shown_by_git: Option<&[PathBuf]>,
    ) {
        if self.unreadable.is_empty() && self.unwritable.is_empty() {
            return;
        }
        for Part { step, reads, .. } in &plan.parts {
            // After a `cd` to who knows where, a relative path may name any file.
            match (step, reads) {
                _ if knows_folders || self.is_sandboxed => {}
                (_, Some(reads)) if !reads.names_only && !reads.paths.is_empty() => {
                    self.doubt(READERS)
                }
                (Step::Output(_), _) => self.doubt(WRITERS),
                _ => {}
            }
            match (step, reads) {
                (_, Some(reads)) => self.read(reads),
                (Step::Input(file), None) => self.read(&Reads::of([file.clone()])),
                (Step::Output(file), None) => self.redirect(file),
                (Step::Command { words, .. }, None) => self.unknown_command(words),
                (Step::Expansion(_) | Step::Unknown, None) => {}
            }
        }
        if shown_by_git.is_none_or(|files| files.iter().any(|it| self.unreadable.matches(it))) {
            self.doubt(READERS);
        }
    }

    fn read(&mut self, reads: &Reads) {
        if reads.names_only || self.unreadable.is_empty() {
            return;
        }
        // Of git's reads only `git grep` searches the working tree.
        let searches = reads.git.is_none_or(|git| git == GitUse::Searches);
        let mut is_unbounded = reads.unbounded;
        for word in &reads.paths {
            let Some(paths) = self.checker.named(word) else {
                is_unbounded = true;
                continue;
            };
            for path in paths {
                match self.caught(&path, &self.unreadable) {
                    Some(target) => self.bar(&target, READERS),
                    None if searches => self.search(&path, reads.follows_links),
                    None => {}
                }
            }
        }
        if is_unbounded {
            self.read_anything();
        }
    }

    fn redirect(&mut self, file: &Word) {
        let Some(paths) = self.checker.named(file) else {
            if !self.is_sandboxed {
                self.doubt(WRITERS);
            }
            return;
        };
        for path in paths {
            if let Some(target) = self.caught(&path, &self.unwritable) {
                self.bar(&target, WRITERS);
            }
        }
    }

    /// A program that is no known read may read or write any file that it is given.
    fn unknown_command(&mut self, words: &[Word]) {
        let spellings = Aliases::of(words).spellings;
        let commands = spellings.iter().map(|spelling| spelling.split(' ').collect::<Vec<_>>());
        for command in commands {
            let has_flag = |short: char, long: &str| {
                let is_short = |it: &str| it.starts_with('-') && !it.starts_with("--");
                command.iter().any(|it| *it == long || is_short(it) && it.contains(short))
            };
            match command[..] {
                ["git", "stash", "list" | "show", ..] => self.doubt(READERS),
                ["git", verb, ..] if GIT_PRINTERS.contains(&verb) => self.doubt(READERS),
                ["git", "commit" | "status", ..] if has_flag('v', "--verbose") => {
                    self.doubt(READERS)
                }
                ["git", verb, ..] if GIT_PATCHERS.contains(&verb) && has_flag('p', "--patch") => {
                    self.doubt(READERS)
                }
                ["xargs", ..] => self.touch_anything(),
                ["find", ..] if command.iter().any(|it| it.starts_with("-exec")) => {
                    self.touch_anything()
                }
                [program, ..] if SEARCHERS.contains(&program) => self.read_anything(),
                [program, ..]
                    if FILE_PROGRAMS.contains(&program) && self.has_unknown_word(words) =>
                {
                    self.touch_anything()
                }
                _ => {}
            }
        }
        if self.is_sandboxed {
            return;
        }
        for word in words.iter().skip(1) {
            // As in `--env-file=.env` and `of=disk.img`.
            let value = word.text.split_once('=').map(|(_, it)| Word { text: it.into(), ..*word });
            let paths = [Some(word), value.as_ref()].into_iter().flatten();
            let paths: Vec<_> = paths.filter_map(|it| self.checker.named(it)).flatten().collect();
            for path in paths {
                // Any word could be taken for a path, so a bare one must name a file.
                let exists = path.symlink_metadata().is_ok();
                if exists && self.caught(&path, &self.unreadable).is_some() {
                    self.doubt(READERS);
                }
                let is_path = exists || word.text.contains(['.', '/']);
                if is_path && self.caught(&path, &self.unwritable).is_some() {
                    self.doubt(WRITERS);
                }
            }
        }
    }

    /// Notes a read that may print any file. A sandbox hides those that it must not.
    fn read_anything(&mut self) {
        if !self.is_sandboxed {
            self.doubt(READERS);
        }
    }

    /// Notes a program that may print or change any file.
    fn touch_anything(&mut self) {
        if !self.is_sandboxed {
            self.doubt(READERS);
            self.doubt(WRITERS);
        }
    }

    /// Whether a word could stand for any path, as a variable does.
    fn has_unknown_word(&mut self, words: &[Word]) -> bool {
        words.iter().skip(1).any(|word| self.checker.named(word).is_none())
    }

    fn search(&mut self, folder: &Path, follows_links: bool) {
        if !self.is_sandboxed
            && !self.is_doubtful
            && self.checker.holds_any(folder, follows_links, &self.unreadable) != Some(false)
        {
            self.doubt(READERS);
        }
    }

    fn caught(&self, path: &Path, patterns: &PathPatterns) -> Option<Target> {
        Target::resolve(path, self.cx).ok().filter(|target| target.matches(patterns))
    }

    fn bar(&mut self, target: &Target, tools: &[&str]) {
        self.actions.extend(tools.iter().map(|tool| target.barred_as(tool)));
    }

    /// Makes the call need approval, if one of `tools` has a deny or ask rule.
    fn doubt(&mut self, tools: &[&str]) {
        for tool in tools.iter().filter(|tool| !self.cx.restricted_patterns(tool).is_empty()) {
            let action = Action::read("").restricted_as(*tool).with_matcher(|_| Match::Perhaps);
            self.actions.push(action);
            self.is_doubtful = true;
        }
    }
}
