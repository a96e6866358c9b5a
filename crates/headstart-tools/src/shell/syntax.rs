//! Parses a script with brush-parser, and refuses input on which that would hang, overflow its
//! stack or disagree with bash.

use brush_parser::{ParserOptions, Token, ast, parse_tokens, uncached_tokenize_str};

use super::word::Unknown;

/// The most brackets and compound commands in a script. The parser recurses once for each.
const MAX_OPENERS: usize = 200;
/// Parsing takes time exponential in the depth of nested `case` commands.
const MAX_CASES: usize = 3;

/// Parses a script, and returns its tokens too. Its last command is an added `:`, which does nothing.
pub(super) fn parse(source: &str) -> Result<(ast::Program, Vec<Token>), Unknown> {
    // The tokenizer never returns if the input ends between words while a here-document with an
    // empty tag is open.
    let source = format!("{source}\n\n:");
    let unbroken = source.replace("\\\n", "");
    let expansions = ["$(", "${", "$["].map(|opener| unbroken.matches(opener).count());
    // The tokenizer removes a line continuation only after it has looked at what follows the `$`.
    if source.contains("$\\\n") || expansions.iter().sum::<usize>() > MAX_OPENERS {
        return Err(Unknown);
    }
    let options = ParserOptions { enable_extended_globbing: false, ..ParserOptions::default() };
    let tokens = uncached_tokenize_str(&source, &options.tokenizer_options()).or(Err(Unknown))?;
    if !is_safe_to_parse(&tokens) || !matches_source(&tokens, &source) {
        return Err(Unknown);
    }
    Ok((parse_tokens(&tokens, &options).or(Err(Unknown))?, tokens))
}

fn is_safe_to_parse(tokens: &[Token]) -> bool {
    let count = |texts: &[&str]| tokens.iter().filter(|t| texts.contains(&t.to_str())).count();
    let breaks_parser = |pair: &[Token]| match pair {
        // Arithmetic, which can run commands and whose grammar backtracks.
        [Token::Operator(first, _), Token::Operator(second, _)] => first == "(" && second == "(",
        // The parser panics on a file descriptor that does not fit an `i32`.
        [Token::Word(number, _), Token::Operator(operator, _)] => {
            operator.starts_with(['<', '>'])
                && number.bytes().all(|byte| byte.is_ascii_digit())
                && number.parse::<i32>().is_err()
        }
        _ => false,
    };
    count(&["(", "{", "if", "while", "until", "for", "coproc"]) <= MAX_OPENERS
        && count(&["case"]) <= MAX_CASES
        // Like arithmetic, which it can hold.
        && count(&["[["]) == 0
        && !tokens.windows(2).any(breaks_parser)
        && tokens.iter().all(|token| !is_deep_subscript(token.to_str()))
}

/// Any word may be an assignment, `name[subscript]=…`, and the grammar of subscripts backtracks.
fn is_deep_subscript(word: &str) -> bool {
    let rest = word.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    rest.len() < word.len() && rest.starts_with('[') && rest.matches(['[', '(', '{']).count() > 2
}

/// Whether each word with an expansion stands in the source as it was tokenized. The tokenizer
/// rebuilds such words from parts, and loses some on a line that opens a here-document.
fn matches_source(tokens: &[Token], source: &str) -> bool {
    let offsets: Vec<_> = source.char_indices().map(|(at, _)| at).collect();
    let offset = |chars: usize| offsets.get(chars).copied().unwrap_or(source.len());
    tokens.iter().all(|token| match token {
        Token::Word(word, span) if word.contains("$(") || word.contains("${") => source
            .get(offset(span.start.index)..offset(span.end.index))
            .is_some_and(|written| written.contains(word.as_str())),
        _ => true,
    })
}

/// Whether bash ends a here-document where the parser did.
pub(super) fn ends_as_parsed(document: &ast::IoHereDocument) -> bool {
    let written = document.here_end.value.as_str();
    let quoted = |quote| written.strip_prefix(quote)?.strip_suffix(quote);
    let tag = quoted('\'').or_else(|| quoted('"')).unwrap_or(written);
    let body = &document.doc.value;
    // Inside `$( )`, a line such as `EOF)` ends it too.
    let closes = |line: &str| line.starts_with(tag) && line.contains(')');
    let is_plain = !tag.is_empty() && tag.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    let joins_lines = document.requires_expansion && body.contains("\\\n");
    is_plain && !joins_lines && !body.lines().any(closes)
}
