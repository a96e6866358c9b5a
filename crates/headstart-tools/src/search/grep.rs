//! `grep`.

use std::{borrow::Cow, fs::File, io};

use encoding_rs::Encoding;
use globset::GlobSet;
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use headstart::{
    Effects,
    message::ToolSpec,
    tool::{Access, DynTool, ToolOutput},
};
use schemars::JsonSchema;
use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;

use super::{
    findings::{Findings, Gap},
    tree::{Entry, Tree, matcher},
};
use crate::{
    files::{
        Cancellation, Decoded, READ_FILE, Request, Target, is_legacy, is_unicode, named_encoding,
        reader,
    },
    output::{without_cut_end, without_cut_start},
};

/// How much of a line is shown.
const LINE_BYTES: usize = 500;

/// The longest line that is searched, with its context.
const BUFFER_BYTES: usize = 16 << 20;

/// The tool `grep {pattern, path?, glob?, ignore_case?, context?, files_only?, encoding?}`, which
/// finds lines by a regular expression.
///
/// It walks as [`glob`](crate::glob) does and decodes as [`read_file`](crate::read_file) does.
/// Permission rules for `read_file` apply to its `path`, and it leaves out the files below that a
/// deny or ask rule for `read_file` catches. Its result ends with a note of every kind of file that
/// it met and could not search in full.
///
/// Accented letters match whether they are composed or not, unless the pattern has a `[…]` class.
///
/// # Limits
///
/// Output of over 28 kB keeps its start and its end, and a line shows 500 bytes around its match.
/// `context` is at most 100 lines. A file is searched no further once a line with its context is
/// over 16 MiB.
pub fn grep() -> DynTool {
    reader::<Grep>(
        ToolSpec::of::<Grep>("grep", "Search the text of files with a regular expression.")
            .with_limits(
                "A match lies within one line. It skips .git and what .gitignore names, unless the \
                 path leads there. A note names any other file that it could not search. Long \
                 output loses its middle.",
            )
            .with_output_format(
                "`path:number:text` for a match and `path-number-text` for context, sorted by path.",
            ),
    )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Grep {
    /// A regular expression, in ripgrep's syntax.
    pattern: String,
    /// The file or folder to search. The default is the working folder.
    path: Option<String>,
    /// Search only these files, such as `*.rs` or `src/**/*.ts`. A leading `!` excludes them.
    glob: Option<String>,
    /// Whether to ignore case.
    #[serde(default)]
    ignore_case: bool,
    /// How many lines to show before and after each match.
    #[serde(default)]
    #[schemars(range(max = 100))]
    context: usize,
    /// Whether to list only the paths of the files that match.
    #[serde(default)]
    files_only: bool,
    /// Only for files that are not UTF-8: their encoding, such as windows-1252.
    encoding: Option<String>,
}

impl Request for Grep {
    fn path(&self) -> Cow<'_, str> {
        self.path.as_deref().unwrap_or(".").into()
    }

    fn effects(&self, target: &Target) -> Effects {
        Tree::effects(target)
    }

    fn access(&self, target: &Target) -> Access {
        Access::new([target.reading().also_as_tool(READ_FILE)])
    }

    fn run(&self, target: &Target, cancellation: &Cancellation) -> io::Result<ToolOutput> {
        let regex = RegexMatcherBuilder::new()
            .case_insensitive(self.ignore_case)
            .multi_line(true)
            .dfa_size_limit(BUFFER_BYTES)
            .line_terminator(Some(b'\n'))
            .build_many(&spellings(&self.pattern))
            .map_err(|error| io::Error::other(format!("the pattern is not valid: {error}")))?;
        let filter = self.glob.as_deref().filter(|glob| !glob.is_empty());
        let filter = filter.map(Filter::new).transpose()?;
        let context = if self.files_only { 0 } else { self.context };
        let searcher = SearcherBuilder::new()
            .before_context(context)
            .after_context(context)
            .bom_sniffing(false)
            .heap_limit(Some(BUFFER_BYTES))
            .build();
        let mut search = Search {
            regex,
            searcher,
            filter: filter.as_ref(),
            encoding: named_encoding(self.encoding.as_deref())?,
            files_only: self.files_only,
            cancellation,
        };
        let visit = move |entry: &Entry<'_>, found: &mut Findings| search.visit(entry, found);
        Ok(Tree::new(target, None)?.report(cancellation, "[No matches.]", visit)?.into())
    }
}

/// The pattern as it is, and with its accents composed and decomposed, since files have either. In
/// a class such as `[äö]` a decomposed letter would mean something else.
fn spellings(pattern: &str) -> Vec<String> {
    let mut spellings = vec![pattern.to_owned()];
    if !pattern.contains('[') {
        let forms: [String; 2] = [pattern.nfc().collect(), pattern.nfd().collect()];
        spellings.extend(forms.into_iter().filter(|form| form != pattern));
    }
    spellings
}

/// What one thread searches files with.
#[derive(Clone)]
struct Search<'a> {
    regex: RegexMatcher,
    searcher: Searcher,
    filter: Option<&'a Filter>,
    encoding: Option<&'static Encoding>,
    files_only: bool,
    cancellation: &'a Cancellation,
}

impl Search<'_> {
    fn visit(&mut self, entry: &Entry<'_>, found: &mut Findings) -> io::Result<()> {
        // The file that `path` names is searched whatever `glob` says.
        let is_named = entry.depth == 0;
        if entry.kind.is_dir() || !is_named && self.filter.is_some_and(|it| !it.admits(entry)) {
            return Ok(());
        }
        if !entry.kind.is_file() {
            found.note(Gap::Special, entry.name());
            return Ok(());
        }
        if entry.is_restricted() {
            return Err(io::Error::other("a permission rule keeps it out of searches."));
        }
        // A folder may hold files in UTF-8 beside those in the named encoding.
        let mut encoding = self.encoding;
        if encoding.is_some_and(is_legacy)
            && is_unicode(File::open(entry.path)?, self.cancellation)?
        {
            encoding = None;
        }
        let mut text = Decoded::new(File::open(entry.path)?, encoding, self.cancellation)?;
        if text.has_zeros() && !(is_named && self.encoding.is_some()) {
            found.note(Gap::Binary, entry.name());
            return Ok(());
        }
        let hits =
            Hits { entry, name: None, files_only: self.files_only, regex: &self.regex, found };
        self.searcher.search_reader(&self.regex, &mut text, hits)?;
        if text.malformed().is_some() {
            found.note(Gap::Malformed, entry.name());
        }
        Ok(())
    }
}

/// The files that `glob` picks.
struct Filter {
    glob: GlobSet,
    excludes: bool,
}

impl Filter {
    fn new(pattern: &str) -> io::Result<Self> {
        let excludes = pattern.starts_with('!');
        let pattern = pattern[usize::from(excludes)..].trim_start_matches("./");
        let name = pattern.trim_end_matches('/');
        let above = if name.contains('/') { "" } else { "**/" };
        // `src/` means the files in a folder, and so does `!tests`.
        let below = if excludes || name != pattern { "{,/**}" } else { "" };
        Ok(Self { glob: matcher(&format!("{above}{name}{below}"))?, excludes })
    }

    /// Whether to search this file. The pattern may start at the searched folder or the workspace.
    fn admits(&self, entry: &Entry<'_>) -> bool {
        (self.glob.is_match(entry.relative()) || self.glob.is_match(entry.name())) != self.excludes
    }
}

/// Collects the matches in one file as lines of output.
struct Hits<'a> {
    entry: &'a Entry<'a>,
    /// The entry's name, once a line has needed it.
    name: Option<String>,
    files_only: bool,
    regex: &'a RegexMatcher,
    found: &'a mut Findings,
}

impl Hits<'_> {
    fn add(&mut self, mark: char, number: Option<u64>, line: &[u8]) {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        // A long line is cut to the part around its first match.
        let found = (line.len() > LINE_BYTES).then(|| self.regex.find(line).ok()).flatten();
        let start = found.flatten().map_or(0, |found| found.start().saturating_sub(LINE_BYTES / 2));
        let end = line.len().min(start + LINE_BYTES);
        let text = String::from_utf8_lossy(without_cut_end(without_cut_start(&line[start..end])));
        let cut = |is_cut| if is_cut { "[…]" } else { "" };
        let (before, after, number) = (cut(start > 0), cut(end < line.len()), number.unwrap_or(0));
        let name = self.name.get_or_insert_with(|| self.entry.name());
        let line = format!("{name}{mark}{number}{mark}{before}{text}{after}");
        self.found.add(self.entry.relative(), line);
    }
}

impl Sink for Hits<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        if self.files_only {
            self.entry.list_in(self.found);
        } else {
            self.add(':', found.line_number(), found.bytes());
        }
        Ok(!self.files_only)
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        self.add('-', line.line_number(), line.bytes());
        Ok(true)
    }
}
