//! The description of what a read-only command looks at.

use super::{
    flags::Arguments,
    history::Shown,
    word::{Kind, Word},
};

/// What a command that changes nothing looks at.
#[derive(Debug, Default)]
pub(super) struct Reads {
    pub(super) paths: Vec<Word>,
    /// Whether the command shows only names and metadata, and no file's content.
    pub(super) names_only: bool,
    /// Whether the command follows the links that it finds in a folder.
    pub(super) follows_links: bool,
    /// Whether the command leaves out what ignore files name, as ripgrep does by default.
    pub(super) skips_ignored: bool,
    /// Whether the command may look at more than `paths`: at any file, or at the environment.
    pub(super) unbounded: bool,
    /// The folder that the command changes to, as `cd` and `git -C` do.
    pub(super) enters: Option<Word>,
    pub(super) git: Option<GitUse>,
    pub(super) shown_by_git: Shown,
}

impl Reads {
    pub(super) fn of(paths: impl IntoIterator<Item = Word>) -> Self {
        Self { paths: paths.into_iter().collect(), ..Self::default() }
    }

    /// Treats every operand as a path.
    pub(super) fn operands(arguments: Arguments<'_>) -> Self {
        Self::of(arguments.operands.into_iter().cloned().chain(arguments.files))
    }

    pub(super) fn unbounded() -> Self {
        Self { unbounded: true, ..Self::default() }
    }

    /// Treats the operands as text. A glob still counts, since the shell lists folders to expand it.
    pub(super) fn text(words: &[Word]) -> Self {
        Self::of(words.iter().filter(|word| word.kind > Kind::Status).cloned()).names()
    }

    pub(super) fn names(self) -> Self {
        Self { names_only: true, ..self }
    }

    pub(super) fn or_current_folder(mut self) -> Self {
        if self.paths.is_empty() {
            self.paths.push(Word::literal("."));
        }
        self
    }
}

/// How a command uses its repository.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum GitUse {
    Reads,
    /// `git grep` shows the files of the working tree.
    Searches,
    /// `git diff` rewrites the index even when optional locks are off, so it is given a copy.
    RefreshesIndex,
}
