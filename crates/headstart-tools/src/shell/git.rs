//! The git commands that only read, and the settings that keep them from having side effects.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use tempfile::TempDir;

use super::{
    flags::Flags,
    history::Shown,
    reads::{GitUse, Reads},
    word::Word,
};
use crate::{
    process::{Cleaning, OUTPUT_LIMIT, Process},
    workspace::blocking,
};

const PATCH: &str = "-Rabpsuwz -U? -M? -C? -S= -G= --patch --no-patch --stat? --shortstat \
    --numstat --summary --name-only --name-status --raw --check --unified? --word-diff? --color? \
    --no-color --color-words? --diff-filter= --find-renames? --no-renames --ignore-all-space \
    --ignore-space-change --minimal --limit --histogram --no-ext-diff --no-textconv --quiet \
    --exit-code --relative? --function-context --no-prefix";
const HISTORY: &str = "-Ei# -n= --max-count= --skip= --oneline --graph --all --branches? --tags? \
    --remotes? --decorate? --no-decorate --pretty? --format? --abbrev-commit --abbrev? --date= \
    --since= --until= --after= --before= --author= --committer= --grep= --reverse --merges \
    --no-merges --first-parent --follow --left-right --topo-order --date-order --count";
const BRANCH: &str = "-alrv --all --list --remotes --verbose --show-current --no-color --sort= \
    --format= --contains --merged --no-merged";

/// What `git` reads with these arguments, if it does nothing else in a [plain](Repository)
/// repository.
pub(super) fn reads(mut words: &[Word]) -> Option<Reads> {
    // These formats run gpg.
    if words.iter().any(|word| checks_signatures(&word.text)) {
        return None;
    }
    let mut enters = None;
    let command = loop {
        let (first, rest) = words.split_first()?;
        words = match (first.as_literal()?, rest) {
            ("--no-pager" | "-P" | "--no-optional-locks", _) => rest,
            ("-C", [folder, rest @ ..]) if enters.is_none() && folder.is_literal() => {
                enters = Some(folder.clone());
                rest
            }
            (command, _) => {
                words = rest;
                break command;
            }
        };
    };
    let checked = |flags| Flags(flags).parse(words);
    let arguments = match command {
        "status" => checked(&[
            "-bsvz -u? --short --branch --long --porcelain? --untracked-files? --ignored?",
        ]),
        "diff" => checked(&[PATCH, "--cached --staged --merge-base"]),
        "log" | "show" | "rev-list" => checked(&[PATCH, HISTORY]),
        "shortlog" => checked(&["-ens --all --no-merges --since="]),
        "blame" => checked(&["-elsw -L= --porcelain --line-porcelain --date="]),
        "grep" => checked(&["-EFILPchilnovw -A= -B= -C= -e= --cached --line-number --name-only"]),
        "ls-files" => checked(&["-cdmosz --cached --modified --others --stage --exclude-standard"]),
        "ls-tree" => checked(&["-dlrtz --name-only"]),
        "cat-file" => checked(&["-epst"]),
        "merge-base" => checked(&["--all --is-ancestor"]),
        "rev-parse" => checked(&[
            "-q --verify --short? --abbrev-ref? --show-toplevel --git-dir --is-inside-work-tree",
        ]),
        // Without a flag that asks for a list, an operand is a name to create.
        "branch" => checked(&[BRANCH]).filter(|found| {
            found.operands.is_empty() && found.files.is_empty()
                || found.has(&["--list", "--contains", "--merged", "--no-merged"])
        }),
        "tag" => checked(&["-l -n? --list --sort="]).filter(|found| {
            found.operands.is_empty() && found.files.is_empty() || found.has(&["-l", "--list"])
        }),
        "describe" => checked(&["--all --always --long --tags --abbrev?"]),
        "remote" => checked(&["-v --verbose"]).filter(|found| {
            found.operands.first().is_none_or(|verb| verb.as_literal() == Some("get-url"))
        }),
        "stash" => checked(&[]).filter(|_| words == [Word::literal("list")]),
        _ => None,
    }?;
    let shown_by_git = Shown::by(command, words, &arguments);
    let mut reads = Reads::operands(arguments);
    reads.paths.extend(enters.clone());
    reads.paths.extend((command == "grep").then(|| Word::literal(".")));
    let git = Some(match command {
        "diff" => GitUse::RefreshesIndex,
        "grep" => GitUse::Searches,
        _ => GitUse::Reads,
    });
    Some(Reads { enters, git, shown_by_git, ..reads })
}

fn checks_signatures(format: &str) -> bool {
    format.split('%').skip(1).any(|field| {
        let field = field.trim_start_matches(['+', '-', ' ', '(', '*']);
        field.starts_with('G') || field.starts_with("signature")
    })
}

/// How long git may take to describe a repository, on a machine that may be busy.
const QUERY_TIMEOUT: Duration = Duration::from_secs(20);

/// Settings that keep a read from running a program or writing a file.
const SETTINGS: [(&str, &str); 5] = [
    ("core.fsmonitor", "false"),
    ("core.hooksPath", "/dev/null"),
    ("core.splitIndex", "false"),
    ("log.showSignature", "false"),
    // Any folder can be made to look like a bare repository, settings included.
    ("safe.bareRepository", "explicit"),
];

/// Sets up a process so that the git commands that [`reads`] accepts change nothing.
pub(super) fn without_side_effects(process: Process) -> Process {
    let given = env::var("GIT_CONFIG_COUNT").ok().and_then(|count| count.parse::<u16>().ok());
    let given = usize::from(given.unwrap_or(0));
    let process = process
        .env("GIT_OPTIONAL_LOCKS", "0")
        .env("GIT_CONFIG_COUNT", (given + SETTINGS.len()).to_string());
    SETTINGS.iter().zip(given..).fold(process, |process, ((key, value), at)| {
        process
            .env(format!("GIT_CONFIG_KEY_{at}"), key)
            .env(format!("GIT_CONFIG_VALUE_{at}"), value)
    })
}

/// A repository whose own settings make no read run a program.
///
/// Whoever can edit the workspace can change those settings, so they are checked. The user's and
/// the system's settings are trusted.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Repository {
    pub(super) top: PathBuf,
    index: PathBuf,
    git: PathBuf,
}

/// A repository that could not be shown to be plain.
#[derive(Clone, Copy, Debug)]
pub(super) struct NotPlain;

impl Repository {
    /// The repository that `folder` is in, if any. `git` is the program to ask.
    pub(super) async fn find(git: &Path, folder: &Path) -> Result<Option<Self>, NotPlain> {
        let ask = |question: &'static [&str]| probe(git, folder).args(question).run(QUERY_TIMEOUT);
        let (settings, paths) = tokio::try_join!(
            ask(&["config", "--list", "--show-scope", "-z"]),
            ask(&["rev-parse", "--show-toplevel", "--git-path", "index"]),
        )
        .or(Err(NotPlain))?;
        let is_whole = settings.end.is_success() && settings.output.len() < OUTPUT_LIMIT - 8;
        if !is_whole || !are_plain(&settings.output) {
            return Err(NotPlain);
        }
        match paths.output.lines().collect::<Vec<_>>()[..] {
            [top, index] if paths.end.is_success() => {
                Ok(Some(Self { top: top.into(), index: folder.join(index), git: git.to_owned() }))
            }
            // Only a repository has local settings, and this one has no working tree.
            _ if paths.end.is_success() || settings.output.contains("local\0") => Err(NotPlain),
            _ => Ok(None),
        }
    }

    /// What one of git's reads prints in `folder`, if it succeeds.
    pub(super) async fn ask(&self, folder: &Path, question: &[String]) -> Option<String> {
        let repository = self.clone();
        let copy = blocking(move || repository.copy_index()).await.ok()?;
        let git = probe(&self.git, folder).env("GIT_INDEX_FILE", copy.path().join("index"));
        let answer = git.args(question).run(QUERY_TIMEOUT).await.ok()?;
        answer.end.is_success().then_some(answer.output)
    }

    /// Copies the index to `index` in a temporary folder. It blocks.
    pub(super) fn copy_index(&self) -> io::Result<TempDir> {
        let folder = tempfile::tempdir()?;
        let mut index = match fs::File::open(&self.index) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(folder),
            index => index?,
        };
        let mut copy = fs::File::create(folder.path().join("index"))?;
        io::copy(&mut index, &mut copy)?;
        // Git compares each entry with the index's modification time, so the copy must keep it.
        copy.set_modified(index.metadata()?.modified()?)?;
        Ok(folder)
    }
}

fn probe(git: &Path, folder: &Path) -> Process {
    without_side_effects(Process::new(git, folder)).cleaning(Cleaning::None).in_one_group()
}

/// Whether no setting makes a read run a program. Each is given as `scope NUL key LF value NUL`.
fn are_plain(settings: &str) -> bool {
    let fields: Vec<_> = settings.split_terminator('\0').collect();
    fields.chunks(2).all(|setting| match *setting {
        ["system" | "global" | "command", _] => true,
        [_, setting] => {
            let (key, value) = setting.split_once('\n').unwrap_or((setting, ""));
            let section = key.split('.').next().unwrap_or_default();
            let name = key.rsplit('.').next().unwrap_or_default();
            let runs_program = matches!(
                (section, name),
                ("filter", _)
                    | ("diff", "external" | "command" | "textconv")
                    | ("merge", "driver")
                    | ("gpg", "program")
                    // A partial clone fetches what it lacks.
                    | ("remote", "promisor")
                    | ("extensions", "partialclone")
            );
            !runs_program && !checks_signatures(value)
        }
        _ => false,
    })
}
