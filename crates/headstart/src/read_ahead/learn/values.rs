//! The values in a prompt, an input or a result that could become the arguments of a later call.

use std::collections::HashMap;

use serde_json::{Map, Value as Json};

use super::digest::Digest;

/// How many values are kept from one path, and so from the start of one list.
const MAX_VALUES_PER_PATH: usize = 16;
const MAX_VALUES: usize = 512;
/// How many words are kept from the end of a prompt.
const MAX_WORDS: usize = 160;
/// A longer value is prose, and no argument to guess.
const MAX_VALUE_BYTES: usize = 128;

/// A string or a number, as text.
#[derive(Debug)]
pub(super) struct Value {
    /// Where it stands, such as "the `id` of each item of `orders` in the result".
    pub(super) path: Digest,
    /// The path together with the tool.
    pub(super) source: Digest,
    pub(super) text: Box<str>,
    /// Its position in each list, map or text around it, the outermost first.
    pub(super) position: Box<[usize]>,
    /// The path of the innermost of those.
    pub(super) list: Digest,
    pub(super) is_input: bool,
    /// For a word of a prompt, the classes of the two words before it.
    pub(super) follows: Option<[Digest; 2]>,
}

/// The source of what stands at `path` in a call of `tool`, or in a prompt.
pub(super) fn source(tool: Option<&str>, path: Digest) -> Digest {
    Digest::of(tool.unwrap_or_default()).and(path)
}

/// Each line and word of a prompt, and each run of capitalised words, such as a full name.
pub(super) fn of_prompt(text: &str) -> Vec<Value> {
    let mut values = Collector::default();
    for (position, line) in text.lines().take(MAX_VALUES_PER_PATH).enumerate() {
        values.position = vec![(Digest::ROOT, position)];
        values.add(Digest::ROOT.then("{line}"), line.trim());
    }
    let words: Vec<&str> = words(text).collect();
    let class = |at: Option<usize>| Digest::class_of(at.map_or("", |at| words[at]));
    let is_capitalised = |word: &&&str| word.starts_with(char::is_uppercase);
    for (at, word) in words.iter().enumerate().skip(words.len().saturating_sub(MAX_WORDS)) {
        let mut add = |path, text: &str| {
            if text.len() <= MAX_VALUE_BYTES {
                values.found.push(Value {
                    path,
                    source: source(None, path),
                    text: text.into(),
                    position: [at].into(),
                    list: Digest::of("{words}"),
                    is_input: false,
                    follows: Some([class(at.checked_sub(1)), class(at.checked_sub(2))]),
                });
            }
        };
        if looks_like_id(word) {
            add(id_path(Digest::ROOT, word), word);
        } else {
            add(Digest::of("{plain}").and(is_capitalised(&word)), word);
        }
        let run = words[at..].iter().take(3).take_while(is_capitalised).count();
        for length in 2..=run {
            add(Digest::of("{phrase}"), &words[at..at + length].join(" "));
        }
    }
    values.found
}

/// The values of a finished call. It takes time that is linear in its size, and bounded memory.
pub(super) fn of_call<'a>(
    tool: &str,
    input: &Json,
    result: impl Iterator<Item = &'a str>,
) -> Vec<Value> {
    let mut values = Collector { tool: Some(tool), is_input: true, ..Collector::default() };
    values.json(Digest::of("input"), input);
    values.is_input = false;
    for text in result {
        match serde_json::from_str(text) {
            Ok(json) => values.json(Digest::of("result"), &json),
            Err(_) => values.text(Digest::of("result"), text),
        }
    }
    values.found
}

/// The words of a text, without the punctuation around them.
pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    let pieces = text.split(|c: char| c.is_whitespace() || ",;=()[]{}<>\"'`‘’“”—*".contains(c));
    pieces.map(|word| word.trim_end_matches(['.', ':', '!', '?'])).filter(|word| !word.is_empty())
}

#[derive(Default)]
struct Collector<'a> {
    tool: Option<&'a str>,
    found: Vec<Value>,
    counts: HashMap<Digest, usize>,
    /// The path of each list around the current value, and the position in it.
    position: Vec<(Digest, usize)>,
    is_input: bool,
}

impl Collector<'_> {
    fn json(&mut self, path: Digest, value: &Json) {
        match value {
            Json::String(text) => self.add(path, text),
            Json::Number(number) => self.add(path, &number.to_string()),
            Json::Array(items) => {
                for (position, item) in items.iter().enumerate() {
                    self.position.push((path, position));
                    self.json(path.then("[]"), item);
                    self.position.pop();
                }
            }
            Json::Object(members) => self.object(path, members),
            Json::Null | Json::Bool(_) => {}
        }
    }

    fn object(&mut self, path: Digest, members: &Map<String, Json>) {
        let is_uniform = has_uniform_entries(members);
        for (position, (key, value)) in members.iter().enumerate() {
            self.position.push((path, position));
            // Any object might be a map whose keys are ids.
            self.add(path.then("{key}"), key);
            if is_uniform || is_data(key, value) {
                self.json(path.then("{}"), value);
                self.position.pop();
            } else {
                self.position.pop();
                self.json(path.then(key), value);
            }
        }
    }

    /// Takes each line whole, and each word that looks like an id.
    fn text(&mut self, path: Digest, text: &str) {
        for (position, line) in text.lines().enumerate() {
            self.position.push((path, position));
            self.add(path.then("{line}"), line.trim());
            for word in words(line).filter(|it| it.len() <= MAX_VALUE_BYTES && looks_like_id(it)) {
                self.add(id_path(path, word), word);
            }
            self.position.pop();
        }
    }

    fn add(&mut self, path: Digest, text: &str) {
        if text.is_empty() || text.len() > MAX_VALUE_BYTES || self.found.len() >= MAX_VALUES {
            return;
        }
        let count = self.counts.entry(path).or_default();
        if *count < MAX_VALUES_PER_PATH {
            *count += 1;
            self.found.push(Value {
                path,
                source: source(self.tool, path),
                text: text.into(),
                position: self.position.iter().map(|(_, at)| *at).collect(),
                list: self.position.last().map_or(Digest::ROOT, |(list, _)| *list),
                is_input: self.is_input,
                follows: None,
            });
        }
    }
}

/// Whether the object has several entries, all objects with the same fields, as a map by id does.
fn has_uniform_entries(members: &Map<String, Json>) -> bool {
    let Some(Json::Object(first)) = members.values().next() else { return false };
    let is_alike = |value: &Json| value.as_object().is_some_and(|it| it.keys().eq(first.keys()));
    members.len() > 1 && members.values().all(is_alike)
}

/// Whether a key is a value rather than a field's name: it is no identifier, or its entry repeats it.
fn is_data(key: &str, entry: &Json) -> bool {
    let is_identifier = key.starts_with(|c: char| !c.is_ascii_digit())
        && key.chars().all(|c| c.is_alphanumeric() || "_-$".contains(c));
    !is_identifier || entry.as_object().is_some_and(|it| it.values().any(|value| value == key))
}

fn looks_like_id(word: &str) -> bool {
    word.contains(char::is_alphanumeric)
        && word.contains(|c: char| c.is_numeric() || "_@/.#".contains(c))
}

/// The path of an id in a text. Each run of letters and digits counts as one `w`, so that `#W12` and
/// `#9AB` have the same path.
fn id_path(text: Digest, word: &str) -> Digest {
    let mut shape: Vec<char> =
        word.chars().map(|c| if c.is_alphanumeric() { 'w' } else { c }).collect();
    shape.dedup();
    text.then("{word}").then(&String::from_iter(shape))
}
