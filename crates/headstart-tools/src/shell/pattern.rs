//! A rule's pattern for commands.

use headstart::tool::Match;
use wildmatch::WildMatchPattern;

use super::{actions::UNSANDBOXED, script::Step, word::Word};

/// `*` matches any text. `?` is common in commands, so the wildcard for one character is a
/// noncharacter, which nobody types.
type Wildcards = WildMatchPattern<'*', '\u{ffff}'>;

/// Commands that build or test a project. Whoever allows one run means others with other arguments.
#[rustfmt::skip]
const ROUTINES: &[&str] = &[
    "cargo build", "cargo check", "cargo clippy", "cargo fmt", "cargo test", "go build", "go test",
    "go vet", "npm test", "pnpm test", "yarn test", "pytest", "python -m pytest", "python3 -m pytest",
];

/// Says why a pattern could match no command, if it could not.
pub(super) fn check(pattern: &str) -> Result<(), String> {
    let unquoted: String = pattern.split('\'').step_by(2).collect();
    let has = |signs: &[&str]| signs.iter().any(|sign| unquoted.contains(sign));
    let why = if has(&["|", "&&", ";"]) {
        "joins several commands. Each is judged alone, so write a rule for one of them"
    } else if has(&[" > ", " >> ", " < "]) && !unquoted.starts_with(UNSANDBOXED) {
        "has a redirect after a command. A redirect is judged alone, as `> FILE` or `< FILE`"
    } else if has(&["\""]) {
        "has double quotes. Leave them out, or put a word with spaces in single quotes"
    } else if pattern.starts_with('^') {
        "reads as a regular expression. Only `*` is special, and matches any text"
    } else {
        return Ok(());
    };
    Err(why.to_owned())
}

/// How a pattern fits a step, which has one subject and other spellings.
///
/// `rm *` and `rm:*` both mean `rm` with any arguments or none. To a deny or ask rule, so does `rm`.
pub(super) fn fit(pattern: &str, subject: &str, spellings: &[String]) -> Match {
    let command = pattern.strip_suffix(":*").or(pattern.strip_suffix(" *"));
    let stem = command.unwrap_or(pattern).trim_end();
    let readings = [pattern, stem, &format!("{stem} *")].map(Wildcards::new);
    let matches = |text: &str| readings.iter().any(|reading| reading.matches(text));
    // A pattern such as `*test*` does not let a command out of the sandbox.
    let may_allow = !subject.starts_with("unsandboxed: ") || pattern.starts_with(UNSANDBOXED);
    if may_allow && (readings[0].matches(subject) || command.is_some() && matches(subject)) {
        Match::Yes
    } else if matches(subject) || spellings.iter().any(|spelling| matches(spelling)) {
        Match::Resembles
    } else {
        Match::No
    }
}

/// The pattern that allows a step and little else. There is none if the shell expands a word.
pub(super) fn narrow(step: &Step, subject: &str) -> Option<String> {
    let is_fixed = match step {
        Step::Command { assignments, words } => {
            assignments.iter().chain(words).all(Word::is_literal)
        }
        Step::Input(file) | Step::Output(file) => file.is_literal(),
        Step::Expansion(_) | Step::Unknown => false,
    };
    let is_run_of = |routine: &&&str| format!("{subject} ").starts_with(&format!("{routine} "));
    match ROUTINES.iter().find(is_run_of) {
        Some(routine) => Some(format!("{routine} *")),
        None => (is_fixed && !subject.contains('*')).then(|| subject.to_owned()),
    }
}
