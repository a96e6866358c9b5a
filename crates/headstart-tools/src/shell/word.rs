//! What can be known of a shell word before it is expanded.
//!
//! brush-parser's own word grammar backtracks without bound, so quoting is read here, in one pass.

use std::borrow::Cow;

/// One word of a command.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Word {
    /// The word without its quotes. Expansions stay as they were written.
    pub(super) text: String,
    pub(super) kind: Kind,
}

/// What the shell does to a word, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Literal,
    /// Holds `$?`, which becomes a number.
    Status,
    /// Becomes the names of files.
    Glob,
    /// Becomes an absolute path, as `~/notes` and `<(command)` do.
    Absolute,
    /// May become any words at all.
    Dynamic,
}

/// Text whose meaning cannot be told.
#[derive(Debug)]
pub(super) struct Unknown;

/// Reads the commands that a word runs.
pub(super) trait Substitute {
    /// Reads the commands after a `$(`, and returns their length up to the `)`.
    fn parenthesised(&mut self, rest: &str) -> Result<usize, Unknown>;
    /// Reads the commands between backquotes.
    fn backquoted(&mut self, commands: &str) -> Result<(), Unknown>;
}

impl Word {
    pub(super) fn literal(text: impl Into<String>) -> Self {
        Self { text: text.into(), kind: Kind::Literal }
    }

    /// Reads a word as it stands in a command.
    pub(super) fn parse(source: &str, inner: &mut impl Substitute) -> Result<Self, Unknown> {
        // `{name}>file` assigns to a variable.
        let braced = source.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        if braced.is_some_and(|name| !name.is_empty() && (name.contains('[') || is_name(name))) {
            return Err(Unknown);
        }
        let mut lexer = Lexer { rest: source, word: Self::literal(""), inner };
        if source.starts_with('~') {
            lexer.word.kind = Kind::Absolute;
        }
        lexer.unquoted()?;
        Ok(lexer.word)
    }

    /// Reads the body of a here-document whose tag is not quoted.
    pub(super) fn parse_document(body: &str, inner: &mut impl Substitute) -> Result<Self, Unknown> {
        let mut lexer = Lexer { rest: body, word: Self::literal(""), inner };
        lexer.quoted(None)?;
        Ok(lexer.word)
    }

    pub(super) fn is_literal(&self) -> bool {
        self.kind == Kind::Literal
    }

    /// The text, if it is all that the word can mean.
    pub(super) fn as_literal(&self) -> Option<&str> {
        self.is_literal().then_some(&self.text)
    }

    /// The last part of the word as a path: `rm` for `/bin/rm`.
    pub(super) fn base_name(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }

    /// One spelling for all the ways to quote the word, which cannot pass for two words.
    pub(super) fn normalised(&self) -> Cow<'_, str> {
        let needs_quotes = |c: char| c.is_whitespace() || "'\"\\<>|&;".contains(c);
        if self.text.is_empty() || self.text.contains(needs_quotes) {
            format!("'{}'", self.text.replace('\'', r"'\''")).into()
        } else {
            self.text.as_str().into()
        }
    }
}

/// Words as a rule's pattern sees them.
pub(super) fn normalised<'a>(words: impl IntoIterator<Item = &'a Word>) -> String {
    words.into_iter().map(Word::normalised).collect::<Vec<_>>().join(" ")
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_name_char)
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

struct Lexer<'a, S> {
    rest: &'a str,
    word: Word,
    inner: &'a mut S,
}

impl<'a, S: Substitute> Lexer<'a, S> {
    fn unquoted(&mut self) -> Result<(), Unknown> {
        while let Some(c) = self.next() {
            match c {
                '\\' => {
                    let escaped = self.next().ok_or(Unknown)?;
                    self.word.text.push(escaped);
                }
                '\'' => {
                    let text = self.until('\'')?;
                    self.word.text.push_str(text);
                }
                '"' => self.quoted(Some('"'))?,
                '`' => self.backquoted()?,
                '$' if self.rest.starts_with('\'') => self.escaped()?,
                '$' if self.rest.starts_with('"') => return Err(Unknown),
                '$' => self.expansion()?,
                '*' | '?' => self.push(c, Kind::Glob),
                '[' if self.rest.contains(']') => self.push(c, Kind::Glob),
                '{' if self.rest.contains(',') || self.rest.contains("..") => {
                    self.push(c, Kind::Dynamic);
                }
                // The parser took for one word what the shell will not.
                ' ' | '\t' | '\n' | '|' | '&' | ';' | '<' | '>' | '(' | ')' => return Err(Unknown),
                _ => self.word.text.push(c),
            }
        }
        Ok(())
    }

    fn quoted(&mut self, closer: Option<char>) -> Result<(), Unknown> {
        loop {
            match self.next() {
                c if c == closer => return Ok(()),
                None => return Err(Unknown),
                Some('\\')
                    if self.rest.starts_with(|c| "$`\\".contains(c) || Some(c) == closer) =>
                {
                    let escaped = self.next();
                    self.word.text.extend(escaped);
                }
                Some('`') => self.backquoted()?,
                Some('$') => self.expansion()?,
                Some(c) => self.word.text.push(c),
            }
        }
    }

    /// `$'…'`, whose escapes can spell anything.
    fn escaped(&mut self) -> Result<(), Unknown> {
        self.next();
        self.push('$', Kind::Dynamic);
        loop {
            match self.next().ok_or(Unknown)? {
                '\'' => return Ok(()),
                '\\' => {
                    let escaped = self.next().ok_or(Unknown)?;
                    self.word.text.extend(['\\', escaped]);
                }
                c => self.word.text.push(c),
            }
        }
    }

    fn backquoted(&mut self) -> Result<(), Unknown> {
        let commands = self.until('`')?;
        // What a backslash means here depends on the quotes around it.
        if commands.contains('\\') {
            return Err(Unknown);
        }
        self.inner.backquoted(commands)?;
        self.push('`', Kind::Dynamic);
        self.word.text.extend([commands, "`"]);
        Ok(())
    }

    /// What follows a `$`.
    fn expansion(&mut self) -> Result<(), Unknown> {
        let rest = self.rest;
        let (length, kind) = match rest.as_bytes() {
            // Arithmetic on a variable runs any command that its value holds.
            [b'(', b'(', ..] => {
                let (sum, _) = rest[2..].split_once("))").ok_or(Unknown)?;
                let plain = sum.chars().all(|c| c.is_ascii_digit() || " +-*/%".contains(c));
                (plain.then_some(sum.len() + 4).ok_or(Unknown)?, Kind::Dynamic)
            }
            [b'[', ..] => return Err(Unknown),
            [b'(', ..] => (self.inner.parenthesised(&rest[1..])? + 2, Kind::Dynamic),
            [b'{', ..] => {
                let (parameter, _) = rest[1..].split_once('}').ok_or(Unknown)?;
                (is_plain(parameter).then_some(parameter.len() + 2).ok_or(Unknown)?, Kind::Dynamic)
            }
            [b'?', ..] => (1, Kind::Status),
            [b'$' | b'!' | b'#' | b'*' | b'@' | b'-', ..] => (1, Kind::Dynamic),
            _ if rest.starts_with(is_name_char) => (0, Kind::Dynamic),
            _ => (0, Kind::Literal),
        };
        let (written, rest) = rest.split_at(length);
        self.push('$', kind);
        self.word.text.push_str(written);
        self.rest = rest;
        Ok(())
    }

    fn push(&mut self, c: char, kind: Kind) {
        self.word.text.push(c);
        self.word.kind = self.word.kind.max(kind);
    }

    fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    fn until(&mut self, closer: char) -> Result<&'a str, Unknown> {
        let (text, rest) = self.rest.split_once(closer).ok_or(Unknown)?;
        self.rest = rest;
        Ok(text)
    }
}

/// Whether the inside of `${…}` neither assigns nor evaluates: `name`, `name:-text`, `name%.*`.
fn is_plain(parameter: &str) -> bool {
    let operation = parameter.trim_start_matches(is_name_char);
    let is_known = [":-", "-", "%", "#", "/"].iter().any(|known| operation.starts_with(known));
    let is_inert = operation.chars().all(|c| is_name_char(c) || ":-%#/.*".contains(c));
    operation.len() < parameter.len() && (operation.is_empty() || is_known && is_inert)
}
