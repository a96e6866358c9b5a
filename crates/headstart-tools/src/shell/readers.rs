//! The commands that only read, and what they read.

use super::{
    flags::{Arguments, Flags, is_value, may_be_flag},
    git, languages,
    reads::Reads,
    word::{Kind, Word},
};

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

/// What a simple command reads, if it provably does nothing else.
pub(super) fn reads(words: &[Word]) -> Option<Reads> {
    let (program, words) = words.split_first()?;
    let checked = |flags| Flags(flags).parse(words);
    match program.as_literal()? {
        ":" | "true" | "false" | "echo" | "pwd" | "sleep" | "seq" | "yes" | "tr" | "basename"
        | "dirname" | "uname" | "whoami" | "nproc" => Some(Reads::text(words)),
        "which" | "type" | "printenv" | "id" | "df" | "ps" => Some(Reads::unbounded().names()),
        "command" => (words.first()?.as_literal()? == "-v").then(|| Reads::unbounded().names()),
        "rg" => RG.parse(words).map(|found| {
            // A glob outranks the ignore files.
            let overrides = ["-u", "--no-ignore", "-g", "--glob", "--iglob"];
            Reads { skips_ignored: !found.has(&overrides), ..search(found, "-L", true) }
        }),
        "diff" => {
            DIFF.parse(words).map(|found| Reads { follows_links: true, ..Reads::operands(found) })
        }
        "sort" => SORT.parse(words).map(Reads::operands),
        "file" => checked(&["-Lbi --brief --mime --mime-type"]).map(Reads::operands),
        "tree" => tree(words).map(Reads::names),
        "uniq" => uniq(checked(&["-cdiu -f= -s= -w= --count"])?, words),
        "sed" => languages::sed(words),
        "awk" => languages::awk(words),
        "jq" => languages::jq(words),
        "xargs" => xargs(words),
        "set" => stops_on_errors(words).then(Reads::default),
        "exit" => words.iter().all(|status| status.kind <= Kind::Status).then(Reads::default),
        "date" => {
            let is_format = |word: &&Word| word.is_literal() && word.text.starts_with('+');
            checked(&["-Ru -I? --utc"])?.operands.iter().all(is_format).then(Reads::default)
        }
        "printf" => printf(words),
        "test" | "[" => test(words).map(Reads::names),
        "find" => find(words).map(Reads::names),
        "cd" => match words {
            [folder] if !may_be_flag(folder) => {
                Some(Reads { enters: Some(folder.clone()), ..Reads::of([folder.clone()]).names() })
            }
            _ => None,
        },
        "git" => git::reads(words),
        program => harmless(program, words),
    }
}

/// The reads of a program that no flag makes write or run anything. A flag that is not listed may
/// make it read more, though.
fn harmless(program: &str, words: &[Word]) -> Option<Reads> {
    let parsed = |flags| Flags(flags).parse_harmless(words);
    let operands = |flags| parsed(flags).map(Reads::operands);
    let reads = match program {
        "cat" => operands(&["-AETbenstv --number"]),
        "head" | "tail" => operands(&["-qv# -n= -c= --lines= --bytes="]),
        "wc" => operands(&["-Lclmw --lines --words --bytes --chars"]),
        "cut" => operands(&["-s -b= -c= -d= -f= --complement"]),
        "nl" => operands(&["-b= -n= -s= -v= -w="]),
        "od" => operands(&["-abcdovx -A= -N= -j= -t="]),
        "hexdump" => operands(&["-Ccv -n= -s="]),
        "column" => operands(&["-t -s="]),
        "paste" => operands(&["-s -d="]),
        "comm" => operands(&["-123"]),
        "cmp" => operands(&["-bls"]),
        "stat" => operands(&["-Lt -c= --format= --printf="]),
        "readlink" | "realpath" => operands(&["-efm"]),
        "tac" | "rev" | "cksum" | "md5sum" | "sha1sum" | "sha256sum" => operands(&[]),
        "ls" => operands(&["-1AFRSUXacdghilnoprstuv --all --color? --group-directories-first"])
            .map(Reads::or_current_folder),
        "du" => operands(&["-abchkmsx -d= --max-depth= --exclude="]).map(Reads::or_current_folder),
        "grep" | "egrep" | "fgrep" => parsed(GREP.0).map(|found| {
            let recurses = found.has(&["-r", "-R", "--recursive"]);
            search(found, "-R", recurses)
        }),
        _ => return None,
    };
    let names_only = matches!(program, "ls" | "du" | "stat" | "readlink" | "realpath");
    // Any word may then be a path, which a rule for `read_file` must still see.
    let named = || words.iter().filter(|word| !word.text.starts_with('-')).cloned();
    let reads = reads.unwrap_or_else(|| Reads { unbounded: true, ..Reads::of(named()) });
    Some(Reads { names_only, ..reads })
}

/// The input of xargs can become any flag or path, so the program that it runs must be
/// [`harmless`].
fn xargs(mut words: &[Word]) -> Option<Reads> {
    loop {
        let (first, rest) = words.split_first()?;
        words = match (first.as_literal()?, rest.first().and_then(Word::as_literal)) {
            ("-0" | "-r" | "-n1" | "-I{}", _) => rest,
            ("-n", Some("1")) | ("-I", Some("{}")) => &rest[1..],
            (program, _) => {
                return harmless(program, rest)
                    .map(|it| Reads { names_only: it.names_only, ..Reads::unbounded() });
            }
        };
    }
}

/// Whether these are the arguments of `set -euo pipefail`, or some of them.
fn stops_on_errors(words: &[Word]) -> bool {
    let flags: Option<Vec<_>> = words.iter().map(Word::as_literal).collect();
    matches!(
        flags.as_deref(),
        Some(["-e" | "-u" | "-eu"] | ["-o" | "-eo" | "-uo" | "-euo", "pipefail"])
    )
}

/// tree takes a flag's value from the next word and reads on, so `-Io a b` writes to `b`.
fn tree(words: &[Word]) -> Option<Reads> {
    let reads_on = |word: &Word| {
        may_be_flag(word)
            && word.text.split_once(['L', 'I', 'P']).is_some_and(|it| !it.1.is_empty())
    };
    let flags = Flags(&["-Fadfhips -L= -I= -P= --dirsfirst --noreport --gitignore"]);
    let arguments = flags.parse(words).filter(|_| !words.iter().any(reads_on))?;
    Some(Reads::operands(arguments).or_current_folder())
}

/// The reads of a search that follows links with one flag. One that `recurses` starts in `.` unless
/// it is given a path.
fn search(mut arguments: Arguments<'_>, follow: &str, recurses: bool) -> Reads {
    let starts_with_pattern = !arguments.has(&["-e", "-f", "--regexp", "--file", "--files"]);
    let searches_here = recurses && arguments.operands.len() <= usize::from(starts_with_pattern);
    // A glob may expand to the pattern and some paths.
    if starts_with_pattern && arguments.operands.first().is_some_and(|word| word.is_literal()) {
        arguments.operands.remove(0);
    }
    let follows_links = arguments.has(&[follow]);
    let mut reads = Reads { follows_links, ..Reads::operands(arguments) };
    reads.paths.extend(searches_here.then(|| Word::literal(".")));
    reads
}

/// uniq writes to its second operand, and some versions take any word after the first for one.
fn uniq(arguments: Arguments<'_>, words: &[Word]) -> Option<Reads> {
    let only_reads = match arguments.operands[..] {
        [] => true,
        [input] => words.last().is_some_and(|last| std::ptr::eq(last, input)),
        _ => false,
    };
    (only_reads && words.iter().all(Word::is_literal)).then(|| Reads::operands(arguments))
}

/// printf is a read unless it uses `-v` or `%n`, which assign to variables.
fn printf(words: &[Word]) -> Option<Reads> {
    let format = words.first()?.as_literal()?;
    let assigns = format.split('%').skip(1).any(|conversion| {
        conversion
            .trim_start_matches(|c: char| !c.is_alphabetic() || "hjlLtz".contains(c))
            .starts_with('n')
    });
    (!format.starts_with('-') && !assigns).then(|| Reads::text(words))
}

/// test is a read only with known operators: `-v` evaluates a subscript, which can run commands.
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
    let is_listed =
        |list: &str, word: &Word| list.split(' ').any(|one| word.as_literal() == Some(one));
    let starts =
        words.iter().take_while(|word| !may_be_flag(word) && !is_listed(BARE, word)).count();
    let mut reads = Reads::of(words[..starts].iter().cloned()).or_current_folder();
    let mut words = words[starts..].iter();
    while let Some(word) = words.next() {
        if is_listed(VALUED, word) {
            let value = words.next().filter(|value| value.is_literal() || is_value(value))?;
            if word.text == "-newer" || !value.is_literal() {
                reads.paths.push(value.clone());
            }
        } else if !is_listed(BARE, word) {
            return None;
        }
    }
    Some(reads)
}
