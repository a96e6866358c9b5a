//! A program's arguments, checked against the flags that it is known to take.

use super::word::{Kind, Word};

/// Known flags, separated by spaces.
///
/// | entry | meaning |
/// |---|---|
/// | `-abc`, `--long` | flags with no value |
/// | `-n=`, `--lines=` | a value, attached or in the next word |
/// | `-f<`, `--file<` | likewise, and the value is a file to read |
/// | `-U?`, `--color?` | a value only if it is attached |
/// | `-#` | a number, as in `head -20` |
#[derive(Clone, Copy, Debug)]
pub(super) struct Flags(pub(super) &'static [&'static str]);

/// Arguments in which every flag is known, and nothing else could be taken for one.
#[derive(Debug, Default)]
pub(super) struct Arguments<'a> {
    flags: Vec<String>,
    pub(super) operands: Vec<&'a Word>,
    /// The values of flags that are files, or globs, which may spill over into operands.
    pub(super) files: Vec<Word>,
}

#[derive(Clone, Copy, PartialEq)]
enum Value {
    None,
    Attached,
    Text,
    File,
}

impl Arguments<'_> {
    pub(super) fn has(&self, flags: &[&str]) -> bool {
        self.flags.iter().any(|flag| flags.contains(&flag.as_str()))
    }
}

impl Flags {
    /// Sorts the arguments, unless one may be a flag that is not known.
    pub(super) fn parse(self, words: &[Word]) -> Option<Arguments<'_>> {
        self.sort(words, may_be_flag)
    }

    /// Like [`parse`](Self::parse), for a program that no flag makes write. A glob such as `*.rs`
    /// passes for an operand, and the names that it matches are checked with the other paths.
    pub(super) fn parse_harmless(self, words: &[Word]) -> Option<Arguments<'_>> {
        self.sort(words, |word| {
            if word.kind == Kind::Glob { word.text.starts_with('-') } else { may_be_flag(word) }
        })
    }

    fn sort(self, words: &[Word], is_flag: fn(&Word) -> bool) -> Option<Arguments<'_>> {
        let mut arguments = Arguments::default();
        let mut words = words.iter();
        while let Some(word) = words.next() {
            if word.as_literal() == Some("--") {
                // Some programs would take the `--` for a value, and read flags after it.
                let is_safe =
                    |word: &Word| word.kind < Kind::Dynamic && !word.text.starts_with('-');
                arguments.operands.extend(words.clone());
                return words.all(is_safe).then_some(arguments);
            }
            if !is_flag(word) {
                arguments.operands.push(word);
                continue;
            }
            let (kind, attached) = self.flag(word, &mut arguments.flags)?;
            let value = match (kind, attached) {
                (Value::None, Some(_)) => return None,
                (Value::None | Value::Attached, _) | (Value::Text, Some(_)) => continue,
                (Value::File, Some(attached)) => Word::literal(attached),
                (_, None) => words.next().filter(|value| is_value(value))?.clone(),
            };
            if kind == Value::File || !value.is_literal() {
                arguments.files.push(value);
            }
        }
        Some(arguments)
    }

    /// Reads one word of flags, and returns what its last takes and what is attached to that.
    fn flag<'a>(self, word: &'a Word, seen: &mut Vec<String>) -> Option<(Value, Option<&'a str>)> {
        let text = word.text.as_str();
        if text.starts_with("--") {
            let (name, attached) = text.split_once('=').map_or((text, None), |(n, v)| (n, Some(v)));
            let kind = self.find(|entry| entry == name)?;
            // Whatever `--include=*.rs` expands to is the same flag.
            let is_fixed = word.is_literal()
                || word.kind == Kind::Glob && kind == Value::Text && attached.is_some();
            seen.push(name.to_owned());
            return is_fixed.then_some((kind, attached));
        }
        let letters = word.as_literal()?.strip_prefix('-')?;
        for (at, letter) in letters.char_indices() {
            let listed = if letter.is_ascii_digit() { '#' } else { letter };
            let lists = |entry: &str| {
                !entry.starts_with("--")
                    && (entry[1..].contains(letter) || entry[1..].contains(listed))
            };
            let kind = self.find(lists)?;
            seen.push(format!("-{letter}"));
            if kind != Value::None {
                let attached = &letters[at + letter.len_utf8()..];
                return Some((kind, Some(attached).filter(|text| !text.is_empty())));
            }
        }
        Some((Value::None, None))
    }

    fn find(self, wanted: impl Fn(&str) -> bool) -> Option<Value> {
        self.0.iter().flat_map(|line| line.split_ascii_whitespace()).find_map(|entry| {
            let name = entry.trim_end_matches(['=', '<', '?']);
            wanted(name).then(|| match &entry[name.len()..] {
                "=" => Value::Text,
                "<" => Value::File,
                "?" => Value::Attached,
                _ => Value::None,
            })
        })
    }
}

/// Whether the word may start with `-` once it is expanded, as `*` does beside a file named `-o`.
pub(super) fn may_be_flag(word: &Word) -> bool {
    match word.kind {
        Kind::Literal => word.text.starts_with('-') && word.text != "-",
        Kind::Status | Kind::Glob => word.text.starts_with(['-', '*', '?', '[']),
        Kind::Absolute => false,
        Kind::Dynamic => true,
    }
}

/// Whether the word is harmless even to a version of the program whose flag takes no value.
pub(super) fn is_value(word: &Word) -> bool {
    !may_be_flag(word) || word.as_literal().is_some_and(|text| text.parse::<i64>().is_ok())
}
