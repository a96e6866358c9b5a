//! The files whose content one of git's reads prints from the repository's objects.

use std::path::{Path, PathBuf};

use super::{flags::Arguments, git::Repository, word::Word};
use crate::process::OUTPUT_LIMIT;

/// The flags that make `log` print patches, and `diff` and `show` despite a summary.
const PATCH: [&str; 9] = [
    "-p",
    "-u",
    "-U",
    "--patch",
    "--unified",
    "--word-diff",
    "--color-words",
    "--check",
    "--function-context",
];
/// The flags that make `diff` and `show` print no patch.
const SUMMARY: [&str; 9] = [
    "-s",
    "--no-patch",
    "--stat",
    "--shortstat",
    "--numstat",
    "--summary",
    "--name-only",
    "--name-status",
    "--raw",
];
/// The flags that would change the form of the list of files.
const LAYOUT: [&str; 9] = [
    "--oneline",
    "--pretty",
    "--format",
    "--graph",
    "--color",
    "--relative",
    "--find-renames",
    "-M",
    "-C",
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
        let operands = arguments.operands.iter().map(|word| word.text.as_str());
        // As in `HEAD~1:src/main.rs`.
        let files: Vec<_> =
            operands.filter_map(|it| Some(it.rsplit_once(':')?.1.to_owned())).collect();
        let prints_patches = match command {
            "log" => arguments.has(&PATCH),
            "diff" | "show" => arguments.has(&PATCH) || !arguments.has(&SUMMARY),
            "cat-file" => arguments.has(&["-p"]) || !arguments.has(&["-e", "-s", "-t"]),
            // An operand after the pattern may be a commit.
            "grep" if arguments.has(&["--cached"]) || has_commit(words, arguments) => {
                return Self::Unknown;
            }
            _ => return Self::Nothing,
        };
        let is_from_top = |file: &String| !file.starts_with("./") && !file.starts_with("../");
        let names_only_files = files.len() == arguments.operands.len() && !files.is_empty();
        if names_only_files && files.iter().all(is_from_top) && command != "diff" {
            return Self::Files(files);
        }
        // `git show` prints a blob whatever its flags, so it is asked even about a summary.
        if !prints_patches && command != "show" {
            return Self::Nothing;
        }
        if command == "cat-file" || !files.is_empty() || !words.iter().all(Word::is_literal) {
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
