//! The commands that only read, and what they read.

use super::{
    flags::{Arguments, Flags, is_value, may_be_flag},
    git,
    word::{Kind, Word},
};

/// What a command that changes nothing looks at.
#[derive(Debug, Default)]
pub(super) struct Reads {
    pub(super) paths: Vec<Word>,
    /// Whether it follows the links that it finds in a folder.
    pub(super) follows_links: bool,
    /// Whether it may look at more than `paths`: at any file, or at the environment.
    pub(super) unbounded: bool,
    /// The folder that it moves to.
    pub(super) enters: Option<Word>,
    pub(super) git: Option<git::Use>,
}

impl Reads {
    pub(super) fn of(paths: impl IntoIterator<Item = Word>) -> Self {
        Self { paths: paths.into_iter().collect(), ..Self::default() }
    }

    /// Takes every operand for a path.
    pub(super) fn operands(arguments: Arguments<'_>) -> Self {
        Self::of(arguments.operands.into_iter().cloned().chain(arguments.files))
    }

    fn unbounded() -> Self {
        Self { unbounded: true, ..Self::default() }
    }

    /// Takes no operand for a path, though the shell lists folders to expand a glob.
    fn text(words: &[Word]) -> Self {
        Self::of(words.iter().filter(|word| word.kind > Kind::Status).cloned())
    }

    fn or_here(mut self) -> Self {
        if self.paths.is_empty() {
            self.paths.push(Word::literal("."));
        }
        self
    }
}

const GREP: Flags = Flags(&[
    "-EFGHILPRZabchilnoqrsvwxz# -A= -B= -C= -m= -e= -f< --regexp= --file< --color? --colour?",
    "--include= --exclude= --exclude-dir= --max-count= --context= --after-context= --count",
    "--before-context= --recursive --line-number --ignore-case --invert-match --word-regexp",
    "--files-with-matches --files-without-match --extended-regexp --fixed-strings --quiet",
    "--only-matching --no-filename --with-filename --line-buffered --binary-files=",
]);
const RG: Flags = Flags(&[
    "-0FHILNPSUabcilnopqsuvwx -A= -B= -C= -M= -T= -d= -e= -g= -j= -m= -r= -t= -f< --regexp=",
    "--file< --files --glob= --iglob= --type= --type-not= --type-list --hidden --no-ignore",
    "--line-number --no-line-number --no-heading --heading --color= --count --count-matches",
    "--files-with-matches --files-without-match --ignore-case --smart-case --case-sensitive",
    "--fixed-strings --word-regexp --invert-match --only-matching --multiline --pcre2 --json",
    "--context= --after-context= --before-context= --max-count= --max-depth= --max-columns=",
    "--sort= --sortr= --replace= --column --vimgrep --stats --trim --no-filename --with-filename",
]);
const DIFF: Flags = Flags(&[
    "-BNabcipqrstuwy -U= -C= -W= -x= --brief --recursive --unified? --color? --side-by-side",
    "--ignore-all-space --ignore-case --new-file --exclude= --strip-trailing-cr",
]);
const SORT: Flags = Flags(&[
    "-MVbcdfghinrsuz -k= -t= --key= --field-separator= --numeric-sort --reverse --unique",
    "--human-numeric-sort --version-sort --ignore-case --stable",
]);
const JQ: Flags = Flags(&["-MRSacejnrs --raw-output --compact-output --slurp --sort-keys --tab"]);

/// What a simple command reads, if it provably does nothing else.
pub(super) fn reads(words: &[Word]) -> Option<Reads> {
    let (program, words) = words.split_first()?;
    // No flag makes these write or run anything. One that is not listed may read more, though.
    let harmless = |flags| {
        Some(Flags(flags).parse_harmless(words).map_or_else(Reads::unbounded, Reads::operands))
    };
    let checked = |flags| Flags(flags).parse(words);
    match program.as_literal()? {
        ":" | "true" | "false" | "echo" | "pwd" | "sleep" | "seq" | "yes" | "tr" | "basename"
        | "dirname" | "uname" | "whoami" | "nproc" => Some(Reads::text(words)),
        "which" | "type" | "printenv" | "id" | "df" => Some(Reads::unbounded()),
        "command" => (words.first()?.as_literal()? == "-v").then(Reads::unbounded),
        "cat" => harmless(&["-AETbenstv --number"]),
        "head" | "tail" => harmless(&["-qv# -n= -c= --lines= --bytes="]),
        "wc" => harmless(&["-Lclmw --lines --words --bytes --chars"]),
        "cut" => harmless(&["-s -b= -c= -d= -f= --complement"]),
        "nl" => harmless(&["-b= -n= -s= -v= -w="]),
        "od" => harmless(&["-abcdovx -A= -N= -j= -t="]),
        "paste" => harmless(&["-s -d="]),
        "comm" => harmless(&["-123"]),
        "cmp" => harmless(&["-bls"]),
        "stat" => harmless(&["-Lt -c= --format= --printf="]),
        "readlink" | "realpath" => harmless(&["-efm"]),
        "tac" | "rev" | "cksum" | "md5sum" | "sha1sum" | "sha256sum" => harmless(&[]),
        "ls" => harmless(&["-1AFRSUXacdghilnoprstuv --all --color? --group-directories-first"])
            .map(Reads::or_here),
        "du" => harmless(&["-abchkmsx -d= --max-depth= --exclude="]).map(Reads::or_here),
        "grep" | "egrep" | "fgrep" => {
            Some(GREP.parse_harmless(words).map_or_else(Reads::unbounded, |found| {
                search(found, "-R", &["-r", "-R", "--recursive"])
            }))
        }
        "rg" => RG.parse(words).map(|found| search(found, "-L", &[]).or_here()),
        "diff" => {
            DIFF.parse(words).map(|found| Reads { follows_links: true, ..Reads::operands(found) })
        }
        "sort" => SORT.parse(words).map(Reads::operands),
        "file" => checked(&["-Lbi --brief --mime --mime-type"]).map(Reads::operands),
        "tree" => checked(&["-Fadfhips -L= -I= -P= --dirsfirst --noreport --gitignore"])
            .map(|found| Reads::operands(found).or_here()),
        "uniq" => uniq(checked(&["-cdiu -f= -s= -w= --count"])?, words),
        "sed" => sed(checked(&["-Enr --quiet"])?),
        "jq" => jq(JQ.parse(words)?),
        "date" => {
            let is_format = |word: &&Word| word.is_literal() && word.text.starts_with('+');
            checked(&["-Ru -I? --utc"])?.operands.iter().all(is_format).then(Reads::default)
        }
        "printf" => printf(words),
        "test" | "[" => test(words),
        "find" => find(words),
        "cd" => match words {
            [folder] if !may_be_flag(folder) => {
                Some(Reads { enters: Some(folder.clone()), ..Reads::of([folder.clone()]) })
            }
            _ => None,
        },
        "git" => git::reads(words),
        _ => None,
    }
}

/// The reads of a search that follows links with one flag, and starts in `.` with some others.
fn search(mut arguments: Arguments<'_>, follow: &str, recurse: &[&str]) -> Reads {
    let starts_with_pattern = !arguments.has(&["-e", "-f", "--regexp", "--file", "--files"]);
    if starts_with_pattern && arguments.operands.first().is_some_and(|word| word.is_literal()) {
        arguments.operands.remove(0);
    }
    let follows_links = arguments.has(&[follow]);
    let searches_here = arguments.operands.is_empty() && (follows_links || arguments.has(recurse));
    let mut reads = Reads { follows_links, ..Reads::operands(arguments) };
    reads.paths.extend(searches_here.then(|| Word::literal(".")));
    reads
}

/// A second operand is written to, and some versions take any word after the first for one.
fn uniq(arguments: Arguments<'_>, words: &[Word]) -> Option<Reads> {
    let only_reads = match arguments.operands[..] {
        [] => true,
        [input] => words.last().is_some_and(|last| std::ptr::eq(last, input)),
        _ => false,
    };
    (only_reads && words.iter().all(Word::is_literal)).then(|| Reads::operands(arguments))
}

fn sed(mut arguments: Arguments<'_>) -> Option<Reads> {
    let script = arguments.operands.first()?.as_literal()?;
    arguments.operands.remove(0);
    only_prints(script).then(|| Reads::operands(arguments))
}

/// Whether a sed script holds only addresses, `p`, `d`, `q`, `=` and `s` with harmless flags.
fn only_prints(mut script: &str) -> bool {
    /// The text after the next unescaped `/`. Versions disagree about one inside brackets.
    fn after_slash(text: &str) -> Option<&str> {
        let (mut escaped, mut bracket) = (false, None);
        for (at, c) in text.char_indices() {
            match (c, bracket) {
                ('\n', _) | ('/' | '[' | '\\', Some(_)) => return None,
                // In `[]…]` and `[^]…]` the first `]` closes nothing.
                (']', Some(open)) if !matches!(&text[open..at], "[" | "[^") => bracket = None,
                _ if escaped => escaped = false,
                ('\\', None) => escaped = true,
                ('[', None) => bracket = Some(at),
                ('/', None) => return Some(&text[at + 1..]),
                _ => {}
            }
        }
        None
    }
    loop {
        script =
            script.trim_start_matches(|c: char| c.is_ascii_digit() || " ,;$!+pdq=".contains(c));
        let rest = match script.as_bytes() {
            [] => return true,
            [b'/', ..] => after_slash(&script[1..]),
            [b's', b'/', ..] => after_slash(&script[2..])
                .and_then(after_slash)
                .map(|flags| flags.trim_start_matches(['g', 'p', 'I'])),
            _ => None,
        };
        let Some(rest) = rest else { return false };
        script = rest;
    }
}

fn jq(mut arguments: Arguments<'_>) -> Option<Reads> {
    let filter = arguments.operands.first()?.as_literal()?;
    arguments.operands.remove(0);
    let unbounded =
        ["env", "ENV", "import", "include", "module"].iter().any(|w| filter.contains(w));
    Some(Reads { unbounded, ..Reads::operands(arguments) })
}

/// `-v` and `%n` assign to variables.
fn printf(words: &[Word]) -> Option<Reads> {
    let format = words.first()?.as_literal()?;
    let assigns = format.split('%').skip(1).any(|conversion| {
        conversion
            .trim_start_matches(|c: char| !c.is_alphabetic() || "hjlLtz".contains(c))
            .starts_with('n')
    });
    (!format.starts_with('-') && !assigns).then(|| Reads::text(words))
}

/// `-v` evaluates a subscript, which can run commands.
fn test(words: &[Word]) -> Option<Reads> {
    const OPERATORS: &str = "-a -o -n -z -e -f -d -s -r -w -x -L -h -eq -ne -lt -le -gt -ge";
    let is_known = |word: &Word| {
        word.is_literal() && (!may_be_flag(word) || OPERATORS.split(' ').any(|op| op == word.text))
    };
    let operands = words.iter().filter(|word| !may_be_flag(word)).cloned();
    words.iter().all(is_known).then(|| Reads::of(operands))
}

fn find(words: &[Word]) -> Option<Reads> {
    const BARE: &str = "( ) ! -a -o -and -or -not -print -print0 -prune -empty -depth -quit -ls \
                        -xdev -executable -readable";
    const VALUED: &str = "-name -iname -path -ipath -wholename -regex -iregex -type -maxdepth \
                          -mindepth -size -mtime -mmin -perm -user -printf -newer";
    let among = |list: &str, word: &Word| list.split(' ').any(|one| word.as_literal() == Some(one));
    let starts = words.iter().take_while(|word| !may_be_flag(word) && !among(BARE, word)).count();
    let mut reads = Reads::of(words[..starts].iter().cloned()).or_here();
    let mut words = words[starts..].iter();
    while let Some(word) = words.next() {
        if among(VALUED, word) {
            let value = words.next().filter(|value| value.is_literal() || is_value(value))?;
            if word.text == "-newer" || !value.is_literal() {
                reads.paths.push(value.clone());
            }
        } else if !among(BARE, word) {
            return None;
        }
    }
    Some(reads)
}
