//! The files whose content one of git's reads prints from the repository's objects.

use std::path::{Path, PathBuf};

use super::{flags::Arguments, git::Repository, word::Word};
use crate::process::OUTPUT_LIMIT;

/// The flags that make `log` print patches, and `diff` and `show` despite a summary.
#[rustfmt::skip]
const PATCH: &[&str] = &[
    "-p", "-u", "-U", "--patch", "--unified", "--word-diff", "--color-words", "--check",
    "--function-context",
];
/// The flags that make `diff` and `show` print no patch.
#[rustfmt::skip]
const SUMMARY: &[&str] = &[
    "--quiet", "-s", "--no-patch", "--stat", "--shortstat", "--numstat", "--summary", "--name-only",
    "--name-status", "--raw",
];
/// The flags that would change the form of the list of files.
#[rustfmt::skip]
const LAYOUT: &[&str] = &[
    "--exit-code", "--oneline", "--pretty", "--format", "--graph", "--color", "--relative",
    "--find-renames", "-M", "-C",
];

/// What a git command prints of the files in the repository.
#[derive(Clone, Debug, Default)]
pub(super) enum Shown {
    /// No content but that of the files that it names or searches.
    #[default]
    Nothing,
    /// The patches of the files that git lists for these arguments.
    Patches(Vec<String>),
    /// These files, named from the top of the repository.
    Files(Vec<String>),
    Unknown,
}

impl Shown {
    pub(super) fn by(command: &str, words: &[Word], arguments: &Arguments<'_>) -> Self {
        let prints_patches = match command {
            "log" => arguments.has(PATCH),
            "diff" | "show" => arguments.has(PATCH) || !arguments.has(SUMMARY),
            "cat-file" => arguments.has(&["-p"]) || !arguments.has(&["-e", "-s", "-t"]),
            "status" if arguments.has(&["-v"]) => return Self::Unknown,
            "grep" if arguments.has(&["--cached"]) || has_commit(words, arguments) => {
                return Self::Unknown;
            }
            _ => return Self::Nothing,
        };
        if matches!(command, "show" | "cat-file")
            && words.iter().all(|word| word.text != "--")
            && let Some(files) = arguments.operands.iter().map(|it| file_in_commit(it)).collect()
            && !arguments.operands.is_empty()
        {
            return Self::Files(files);
        }
        // `git show` prints a blob whatever its flags, so it is asked even about a summary.
        if !prints_patches && command != "show" {
            return Self::Nothing;
        }
        let may_name_blob = arguments.operands.iter().any(|word| word.text.contains(':'));
        if command == "cat-file" || may_name_blob || !words.iter().all(Word::is_literal) {
            return Self::Unknown;
        }
        let is_layout = |word: &&Word| LAYOUT.iter().any(|flag| word.text.starts_with(flag));
        let listing =
            [command, "--name-status", "-z", "--no-renames", "--no-relative", "--format="];
        let mut question = Vec::from(listing.map(String::from));
        if prints_patches {
            question.extend(words.iter().filter(|it| !is_layout(it)).map(|it| it.text.clone()));
        } else {
            // No commit changes this path, so only what is no commit prints anything.
            let objects = words.iter().take_while(|word| word.text != "--");
            question
                .extend(objects.filter(|it| !it.text.starts_with('-')).map(|it| it.text.clone()));
            question.extend(["--".to_owned(), ".git".to_owned()]);
        }
        Self::Patches(question)
    }

    /// The files, if they can be told. `folder` is where the command runs.
    pub(super) async fn files(
        &self,
        repository: &Repository,
        folder: &Path,
    ) -> Option<Vec<PathBuf>> {
        let names = match self {
            Self::Nothing => Vec::new(),
            Self::Files(names) => names.clone(),
            Self::Patches(question) => listed(&repository.ask(folder, question).await?)?,
            Self::Unknown => return None,
        };
        Some(names.iter().map(|name| repository.top.join(name)).collect())
    }
}

/// The path from the top of the repository in a word such as `HEAD~1:src/main.rs`.
fn file_in_commit(word: &Word) -> Option<String> {
    let (commit, file) = word.as_literal()?.split_once(':')?;
    // `:/fix` and `HEAD^{/fix: a}` name commits.
    let is_plain = !commit.is_empty() && !commit.contains('{');
    (is_plain && !file.starts_with("./") && !file.starts_with("../")).then(|| file.to_owned())
}

/// Whether `git grep` has an operand after its pattern that may be a commit.
fn has_commit(words: &[Word], arguments: &Arguments<'_>) -> bool {
    let paths = words.iter().skip_while(|word| word.text != "--").skip(1).count();
    arguments.operands.len().saturating_sub(paths) > usize::from(!arguments.has(&["-e"]))
}

/// The names in a list of `STATUS NUL name NUL`, if that is all that it holds.
fn listed(output: &str) -> Option<Vec<String>> {
    if output.len() >= OUTPUT_LIMIT - 8 {
        return None;
    }
    let fields = output.split('\0').map(|field| field.trim_start_matches('\n'));
    let fields: Vec<_> = fields.filter(|field| !field.is_empty()).collect();
    let name = |entry: &[&str]| match *entry {
        // Two blobs that are compared go by their ids.
        [_, name] if name.len() >= 4 && name.bytes().all(|it| it.is_ascii_hexdigit()) => None,
        [status, name] if status.bytes().all(|it| it.is_ascii_uppercase()) => Some(name.to_owned()),
        _ => None,
    };
    fields.chunks(2).map(name).collect()
}
