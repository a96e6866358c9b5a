//! A command line, flattened into the steps that it may take.

use std::thread;

use brush_parser::{
    Token,
    ast::{
        self, AndOr, CommandPrefixOrSuffixItem as Item, CompoundCommand as Compound,
        IoFileRedirectKind as Direction, IoFileRedirectTarget as Target, IoRedirect,
    },
};

use super::{
    pipeline::{self, Pipeline},
    syntax,
    word::{Kind, Substitute, Unknown, Word},
};

/// The longest script that is analysed.
const MAX_BYTES: usize = 64 * 1024;
/// How much may be parsed in all. The text of a substitution is parsed more than once.
const MAX_PARSED_BYTES: usize = 4 * MAX_BYTES;
const MAX_STEPS: usize = 256;
const MAX_SUBSTITUTION_DEPTH: usize = 8;
/// Room for the deepest nesting that [`syntax::parse`] admits, in a debug build.
const STACK_BYTES: usize = 32 * 1024 * 1024;

/// Everything that a script may do, wherever it stands: in a list, a branch or a substitution.
#[derive(Debug, Default)]
pub(super) struct Script {
    pub(super) steps: Vec<Step>,
    /// Whether a step may be taken more than once.
    pub(super) loops: bool,
    /// The pipelines outside `$( )` and backquotes that could hide a failure, in the order of their ends.
    pub(super) pipelines: Vec<Pipeline>,
}

#[derive(Debug)]
pub(super) enum Step {
    /// A simple command. Either list may be empty.
    Command { assignments: Vec<Word>, words: Vec<Word> },
    /// A redirect from a file.
    Input(Word),
    /// A redirect to a file.
    Output(Word),
    /// A variable, a substitution or a glob that is expanded outside any command's words.
    Expansion(Word),
    /// Syntax whose effect the analysis cannot determine.
    Unknown,
}

impl Script {
    /// Reads a script. It blocks, for a time that is bounded whatever the input.
    pub(super) fn parse(source: &str) -> Self {
        let walk = || {
            let mut walker = Walker { source, bytes_left: MAX_PARSED_BYTES, ..Walker::default() };
            if walker.walk().is_err() {
                walker.script.steps.push(Step::Unknown);
            }
            let pipelines = &mut walker.script.pipelines;
            if !pipelines.is_empty() && !pipeline::can_enclose(source, &walker.tokens, pipelines) {
                pipelines.iter_mut().for_each(|pipeline| pipeline.span = None);
            }
            walker.script
        };
        // A thread of its own gives the parser a stack of known size, and contains its panics.
        let parsed = thread::scope(|scope| {
            thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, walk)
                .ok()?
                .join()
                .ok()
        });
        parsed.unwrap_or_else(|| Self { steps: vec![Step::Unknown], ..Self::default() })
    }
}

type WalkResult = Result<(), Unknown>;

#[derive(Default)]
struct Walker<'a> {
    source: &'a str,
    tokens: Vec<Token>,
    script: Script,
    bytes_left: usize,
    depth: usize,
}

impl Walker<'_> {
    fn walk(&mut self) -> WalkResult {
        let program;
        (program, self.tokens) = self.parse(self.source)?;
        self.program(&program)?;
        // The very last is the `:` that parsing adds.
        let mut lists = program.complete_commands.iter().flat_map(|list| &list.0);
        if let Some(ast::CompoundListItem(chain, separator)) = lists.nth_back(1)
            && let Some(last) = pipelines(chain).next_back()
            && let Some(pipeline) = self.script.pipelines.last_mut()
        {
            pipeline.is_last = could_hide_failure(last, separator);
        }
        Ok(())
    }

    fn parse(&mut self, source: &str) -> Result<(ast::Program, Vec<Token>), Unknown> {
        self.bytes_left = self.bytes_left.saturating_sub(source.len());
        if source.len() > MAX_BYTES || self.bytes_left == 0 {
            return Err(Unknown);
        }
        syntax::parse(source)
    }

    fn step(&mut self, step: Step) -> WalkResult {
        self.script.steps.push(step);
        if self.script.steps.len() > MAX_STEPS { Err(Unknown) } else { Ok(()) }
    }

    fn program(&mut self, program: &ast::Program) -> WalkResult {
        self.depth += 1;
        if self.depth > MAX_SUBSTITUTION_DEPTH {
            return Err(Unknown);
        }
        program.complete_commands.iter().try_for_each(|list| self.list(list))?;
        self.depth -= 1;
        Ok(())
    }

    fn list(&mut self, list: &ast::CompoundList) -> WalkResult {
        for ast::CompoundListItem(chain, separator) in &list.0 {
            for pipeline in pipelines(chain) {
                let mut stages = Vec::new();
                for command in &pipeline.seq {
                    let first = self.script.steps.len();
                    self.command(command)?;
                    stages.push(first..self.script.steps.len());
                }
                if self.depth == 1 && could_hide_failure(pipeline, separator) {
                    let span = pipeline::span(pipeline, self.source, &self.tokens);
                    self.script.pipelines.push(Pipeline { stages, span, is_last: false });
                }
            }
        }
        Ok(())
    }

    fn command(&mut self, command: &ast::Command) -> WalkResult {
        match command {
            ast::Command::Simple(simple) => self.simple(simple),
            ast::Command::Compound(compound, redirects) => {
                self.compound(compound)?;
                redirects.iter().flat_map(|list| &list.0).try_for_each(|one| self.redirect(one))
            }
            // A function changes what later names mean.
            ast::Command::Function(function) => {
                self.step(Step::Unknown)?;
                self.compound(&function.body.0)
            }
            ast::Command::ExtendedTest(..) => self.step(Step::Unknown),
        }
    }

    fn compound(&mut self, compound: &Compound) -> WalkResult {
        match compound {
            Compound::BraceGroup(group) => self.list(&group.list),
            Compound::Subshell(subshell) => self.list(&subshell.list),
            Compound::IfClause(branch) => {
                let elses = branch.elses.iter().flatten();
                let elses = elses.flat_map(|other| other.condition.iter().chain([&other.body]));
                let mut lists = [&branch.condition, &branch.then].into_iter().chain(elses);
                lists.try_for_each(|list| self.list(list))
            }
            Compound::CaseClause(case) => {
                self.expansion(&case.value)?;
                case.cases.iter().try_for_each(|item| {
                    item.patterns.iter().try_for_each(|pattern| self.expansion(pattern))?;
                    item.cmd.iter().try_for_each(|list| self.list(list))
                })
            }
            Compound::WhileClause(repeat) | Compound::UntilClause(repeat) => {
                self.script.loops = true;
                self.list(&repeat.0)?;
                self.list(&repeat.1.list)
            }
            Compound::ForClause(each) => {
                self.script.loops = true;
                // The variables that steer the shell and its programs are in upper case.
                let name = &each.variable_name;
                if !name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_')) {
                    self.step(Step::Unknown)?;
                }
                each.values.iter().flatten().try_for_each(|value| self.expansion(value))?;
                self.list(&each.body.list)
            }
            Compound::Arithmetic(_) | Compound::ArithmeticForClause(_) | Compound::Coprocess(_) => {
                self.step(Step::Unknown)
            }
        }
    }

    fn simple(&mut self, simple: &ast::SimpleCommand) -> WalkResult {
        let (mut assignments, mut words) = (Vec::new(), Vec::new());
        for item in simple.prefix.iter().flat_map(|prefix| &prefix.0) {
            assignments.extend(self.item(item)?);
        }
        if let Some(program) = &simple.word_or_name {
            words.push(self.word(program)?);
        }
        for item in simple.suffix.iter().flat_map(|suffix| &suffix.0) {
            words.extend(self.item(item)?);
        }
        match (assignments.as_slice(), words.as_slice()) {
            ([], []) => Ok(()),
            ([], [only]) if only.as_literal() == Some(":") => Ok(()),
            _ => self.step(Step::Command { assignments, words }),
        }
    }

    fn item(&mut self, item: &Item) -> Result<Option<Word>, Unknown> {
        match item {
            Item::IoRedirect(redirect) => self.redirect(redirect).map(|()| None),
            // A subscript is arithmetic.
            Item::AssignmentWord(
                ast::Assignment { name: ast::AssignmentName::ArrayElementName(..), .. },
                _,
            ) => Err(Unknown),
            Item::Word(word) | Item::AssignmentWord(_, word) => self.word(word).map(Some),
            Item::ProcessSubstitution(_, subshell) => {
                self.list(&subshell.list)?;
                Ok(Some(Word { text: "/dev/fd/*".into(), kind: Kind::Absolute }))
            }
        }
    }

    fn redirect(&mut self, redirect: &IoRedirect) -> WalkResult {
        match redirect {
            IoRedirect::File(_, _, Target::Fd(_)) => Ok(()),
            IoRedirect::File(_, _, Target::ProcessSubstitution(_, inner)) => self.list(&inner.list),
            IoRedirect::File(_, _, Target::Duplicate(target)) => {
                let target = self.word(target)?;
                // Rust reads `+1` as a number, where bash takes it for a file's name.
                let is_descriptor = |text: &str| {
                    text == "-" || !text.starts_with('+') && text.parse::<u8>().is_ok()
                };
                match target.as_literal() {
                    Some(text) if is_descriptor(text) => Ok(()),
                    // `>&file` expands its word twice.
                    Some(text) if !text.contains(['$', '`', '(']) => {
                        self.file(target, Step::Output)
                    }
                    _ => Err(Unknown),
                }
            }
            IoRedirect::File(_, Direction::Read, Target::Filename(source)) => {
                let source = self.word(source)?;
                self.file(source, Step::Input)
            }
            IoRedirect::File(_, _, Target::Filename(target))
            | IoRedirect::OutputAndError(target, _) => {
                let target = self.word(target)?;
                self.file(target, Step::Output)
            }
            IoRedirect::HereString(_, text) => self.expansion(text),
            IoRedirect::HereDocument(_, document) => {
                if !syntax::ends_as_parsed(document) {
                    return Err(Unknown);
                }
                if document.requires_expansion
                    && Word::parse_document(&document.doc.value, self)?.kind == Kind::Dynamic
                {
                    let text = format!("<<{}", document.here_end.value);
                    self.step(Step::Expansion(Word { text, kind: Kind::Dynamic }))?;
                }
                Ok(())
            }
        }
    }

    fn file(&mut self, name: Word, step: fn(Word) -> Step) -> WalkResult {
        if name.as_literal() == Some("/dev/null") { Ok(()) } else { self.step(step(name)) }
    }

    fn expansion(&mut self, word: &ast::Word) -> WalkResult {
        let word = self.word(word)?;
        if word.kind <= Kind::Status { Ok(()) } else { self.step(Step::Expansion(word)) }
    }

    fn word(&mut self, word: &ast::Word) -> Result<Word, Unknown> {
        Word::parse(&word.value, self)
    }
}

fn pipelines(chain: &ast::AndOrList) -> impl DoubleEndedIterator<Item = &ast::Pipeline> {
    let rest = chain.additional.iter().map(|(AndOr::And(next) | AndOr::Or(next))| next);
    [&chain.first].into_iter().chain(rest)
}

/// Whether a pipeline has several stages, and is neither negated nor sent to the background.
fn could_hide_failure(pipeline: &ast::Pipeline, separator: &ast::SeparatorOperator) -> bool {
    pipeline.seq.len() > 1
        && !pipeline.bang
        && matches!(separator, ast::SeparatorOperator::Sequence)
}

impl Substitute for Walker<'_> {
    fn parenthesised(&mut self, rest: &str) -> Result<usize, Unknown> {
        // The substitution ends at the first `)` that would close it as a subshell.
        for (end, _) in rest.match_indices(')') {
            match self.parse(&format!("( {})", &rest[..end])) {
                Ok((program, _)) => return self.program(&program).map(|()| end),
                Err(Unknown) if self.bytes_left == 0 => break,
                Err(Unknown) => {}
            }
        }
        Err(Unknown)
    }

    fn backquoted(&mut self, commands: &str) -> WalkResult {
        let (program, _) = self.parse(commands)?;
        self.program(&program)
    }
}
