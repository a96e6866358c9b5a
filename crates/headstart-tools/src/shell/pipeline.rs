//! Keeps the end of a pipeline from hiding that its work failed, as `tail` does in `make | tail`.
//!
//! `set -o pipefail` would not do: `git log | head && make` would stop at the broken pipe, and
//! `make | grep error && echo broken` would say nothing. So each pipeline that does more than read
//! is put in braces, with a check of its own. Where that cannot be done, a pipeline that ends the
//! script is checked on a line after it.

use std::{borrow::Cow, ops::Range};

use brush_parser::{
    Token,
    ast::{self, SourceLocation},
};

use super::{plan::Plan, script::Step, syntax};

/// The status of a program that was ended because its reader had seen enough.
const BROKEN_PIPE: u8 = 128 + 13;

/// Programs that pass text on, and whose status is no answer about that text, as `grep`'s is.
#[rustfmt::skip]
const FILTERS: &[&str] = &[
    "tail", "head", "tee", "cat", "less", "more", "sort", "uniq", "wc", "cut", "tr", "sed", "nl",
    "column",
];

/// A pipeline of two or more commands that is not negated.
#[derive(Debug)]
pub(super) struct Pipeline {
    /// The steps of each stage. Those of a simple command end with the command itself.
    pub(super) stages: Vec<Range<usize>>,
    /// Its bytes in the script, if it can be put in braces.
    pub(super) span: Option<Range<usize>>,
    /// Whether nothing runs after it.
    pub(super) is_last: bool,
}

/// The script, with a check after each pipeline.
pub(super) fn checked<'a>(script: &'a str, plan: &Plan) -> Cow<'a, str> {
    if plan.pipelines.is_empty() {
        return script.into();
    }
    let checks = plan.pipelines.iter().filter_map(|it| Some((it.span.as_ref()?, check(it, plan)?)));
    let mut script = enclosed(script, checks);
    let unenclosed = plan.pipelines.last().filter(|it| it.is_last && it.span.is_none());
    if let Some(check) = unenclosed.and_then(|it| check(it, plan)) {
        script.extend(["\n\n", &check]);
    }
    script.into()
}

/// A command that reports each failed stage that does more than read. It takes that stage's status,
/// unless the script may be asking the last stage a question.
fn check(Pipeline { stages, is_last, .. }: &Pipeline, plan: &Plan) -> Option<String> {
    let (last, earlier) = stages.split_last()?;
    let ends_in_filter = matches!(
        plan.parts[last.clone()].last().map(|part| &part.step),
        Some(Step::Command { words, .. }) if words.first().is_some_and(|it| FILTERS.contains(&&*it.text))
    );
    let mut checks = String::new();
    for (stage, steps) in (1..).zip(earlier) {
        if plan.parts[steps.clone()].iter().any(|part| part.reads.is_none()) {
            // `$1` is the pipeline's status, and those of the stages follow it, unless the
            // pipeline was skipped.
            let status = format!("${{{}-0}}", stage + 1);
            let exit = if *is_last || ends_in_filter { &status } else { "0" };
            checks += &format!(
                "case $1:{status} in 0:0 | 0:{BROKEN_PIPE}) ;; 0:*) \
                 echo '[Command {stage} of the pipeline failed.]' >&3; exit {exit};; esac; "
            );
        }
    }
    // Under `set -x`, the check's own trace is discarded.
    let check = format!("(set -- $? \"${{PIPESTATUS[@]}}\"; {checks}exit $1) 3>&2 2>/dev/null");
    (!checks.is_empty()).then_some(check)
}

/// The script, in which each span has become `{ span; command; }`.
fn enclosed<'a>(script: &str, spans: impl Iterator<Item = (&'a Range<usize>, String)>) -> String {
    let mut insertions = Vec::new();
    for (span, command) in spans {
        insertions.extend([(span.start, "{ ".to_owned()), (span.end, format!("; {command}; }}"))]);
    }
    insertions.sort_by_key(|(at, _)| *at);
    let (mut text, mut copied) = (String::new(), 0);
    for (at, insertion) in insertions {
        text.extend([&script[copied..at], &insertion]);
        copied = at;
    }
    text + &script[copied..]
}

/// The bytes of a pipeline in the script that has these tokens. The parser does not say where a
/// redirect stands, so there is no answer if one comes first, or if a here-document comes last.
pub(super) fn span(
    pipeline: &ast::Pipeline,
    script: &str,
    tokens: &[Token],
) -> Option<Range<usize>> {
    if let ast::Command::Simple(first) = pipeline.seq.first()?
        && let Some(prefix) = &first.prefix
    {
        prefix.location()?;
    }
    let known = pipeline.location()?;
    let last_known = tokens.iter().position(|it| it.location().end.index == known.end.index)?;
    let (mut end, mut depth) = (known.end.index, 0);
    for token in &tokens[last_known + 1..] {
        if let Token::Operator(operator, _) = token {
            match operator.as_str() {
                "<<" | "<<-" => return None,
                "(" => depth += 1,
                ")" if depth > 0 => depth -= 1,
                redirect if depth > 0 || redirect.contains(['<', '>']) => {}
                _ => break,
            }
        }
        end = token.location().end.index;
    }
    let offset = |chars| script.char_indices().map(|(at, _)| at).chain([script.len()]).nth(chars);
    Some(offset(known.start.index)?..offset(end)?)
}

/// Whether braces around the pipelines leave every word of the script as the analysis saw it. The
/// tokenizer's positions are not exact enough to take that on trust. Nor may the script name
/// `PIPESTATUS`, which a check would overwrite.
pub(super) fn can_enclose(script: &str, tokens: &[Token], pipelines: &[Pipeline]) -> bool {
    fn words(tokens: &[Token]) -> impl Iterator<Item = &str> {
        tokens.iter().map(Token::to_str).filter(|it| !["{", ";", ":", "}"].contains(it))
    }
    if script.contains("PIPESTATUS") {
        return false;
    }
    let spans = pipelines.iter().filter_map(|it| it.span.as_ref());
    let trial = enclosed(script, spans.map(|span| (span, ":".to_owned())));
    syntax::parse(&trial).is_ok_and(|(_, enclosed)| words(&enclosed).eq(words(tokens)))
}
