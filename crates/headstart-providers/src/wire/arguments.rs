//! Makes one input of the pieces that a server sends as a call's arguments.
//!
//! Most servers send each byte once. Others begin with `{}` as a placeholder, send all the text so
//! far in each piece, repeat the whole at the end, or quote it as a string. A call starts when its
//! object closes, so text that could be read in two ways is held back until the call is over.

use std::hash::{DefaultHasher, Hash, Hasher};

use headstart_model::{
    Error, ModelEvent,
    internal::{Scan, Scanner, check_reply_size},
};
use serde_json::{Value, value::RawValue};

use super::{Events, malformed};

const PLACEHOLDER: &str = "{}";

/// Doubtful input of up to this size is parsed after every piece, and longer input only at its end.
const MAX_TRIED_BYTES: usize = 4 << 10;

/// The arguments of one call. Each method that takes text returns what is new and certain in it.
#[derive(Debug, Default)]
pub(crate) struct Arguments {
    /// The input so far, with no placeholder and nothing restated.
    text: String,
    /// How many bytes of `text` have been passed on.
    passed: usize,
    scanner: Scanner,
    /// Whether what has been passed on is a closed object.
    is_closed: bool,
    has_placeholder: bool,
    /// The pieces simply joined, while that is possible too. After `{"a":`, the piece `{"a":1}` may
    /// restate the input or be its first value.
    joined: Option<String>,
}

impl Arguments {
    /// Takes the next piece.
    pub(crate) fn push(&mut self, piece: &str) -> Result<String, Error> {
        let mut new = piece;
        if self.text.is_empty() || self.is_closed {
            while let Some(rest) = new.trim_start().strip_prefix(PLACEHOLDER) {
                self.has_placeholder = true;
                new = rest;
            }
            new = new.trim_start();
        }
        if let Some(joined) = &mut self.joined {
            joined.push_str(new);
            check_reply_size(joined.len())?;
        }
        if let Some(rest) = after_restated(&self.text, new) {
            let joined = self.joined.take().unwrap_or_else(|| [&self.text, new].concat());
            self.joined = Some(joined).filter(|joined| may_be_json(joined));
            new = rest;
        }
        // Restated pieces never join into a whole object.
        if let Some(joined) = &self.joined
            && joined.len() <= MAX_TRIED_BYTES
            && joined.parse::<Value>().is_ok()
        {
            return self.settle();
        }
        self.text.push_str(new);
        check_reply_size(self.text.len())?;
        if self.is_held() { Ok(String::new()) } else { self.pass_on() }
    }

    /// Takes what the server gives as the whole arguments, after any pieces.
    pub(crate) fn restate(&mut self, whole: &str) -> Result<String, Error> {
        if matches!(whole.trim(), "" | PLACEHOLDER) {
            self.has_placeholder |= whole.trim() == PLACEHOLDER;
            return Ok(String::new());
        }
        self.text.truncate(self.passed);
        self.joined = None;
        if self.text.is_empty() {
            return self.push(whole);
        }
        let value = |text: &str| serde_json::from_str::<Value>(text).ok();
        match whole.strip_prefix(&self.text).or_else(|| after_restated(&self.text, whole)) {
            Some(rest) => self.text.push_str(rest),
            // A gateway may write the same value again in its own way.
            None if value(whole) == value(&self.text) => {}
            None => return Err(malformed("a call's final arguments differ from those streamed")),
        }
        self.pass_on()
    }

    /// Gives up what was held back. Call it only once the call is known to be over, and not cut.
    pub(crate) fn settle(&mut self) -> Result<String, Error> {
        if let Some(joined) = self.joined.take().filter(|it| it.parse::<Value>().is_ok()) {
            self.text = joined;
        } else if self.is_placeholder() {
            self.text = PLACEHOLDER.to_owned();
        } else if self.passed == 0
            && let Ok(unquoted) = serde_json::from_str::<String>(&self.text)
            && unquoted.parse::<Value>().is_ok_and(|value| value.is_object())
        {
            self.text = unquoted;
        }
        self.pass_on()
    }

    /// Whether nothing has come but white space.
    pub(crate) fn is_blank(&self) -> bool {
        self.text.is_empty() && !self.has_placeholder
    }

    /// Whether `{}` is all that has come.
    pub(crate) fn is_placeholder(&self) -> bool {
        self.text.is_empty() && self.has_placeholder
    }

    /// Whether input has begun with no placeholder before it.
    pub(crate) fn began_directly(&self) -> bool {
        !self.text.is_empty() && !self.has_placeholder
    }

    /// Whether input is waiting for [`settle`](Self::settle).
    pub(crate) fn is_held(&self) -> bool {
        self.joined.is_some() || (self.passed == 0 && self.text.starts_with('"'))
    }

    /// Whether the input needs no more, as far as can be told.
    pub(crate) fn is_whole(&self) -> bool {
        let may_be_closed =
            self.is_held() && ["}", "}\""].iter().any(|end| self.text.ends_with(end));
        self.is_closed || may_be_closed || self.is_placeholder() || self.text == "null"
    }

    /// Whether the input is a closed object that has been passed on.
    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// A digest of the input's value, however it is written, if it is JSON. No input counts as `{}`.
    pub(crate) fn digest(&self) -> Option<u64> {
        let text = if matches!(&*self.text, "" | "null") { PLACEHOLDER } else { &self.text };
        let mut hasher = DefaultHasher::new();
        text.parse::<Value>().ok()?.hash(&mut hasher);
        Some(hasher.finish())
    }

    /// Whether `piece` says again all that has come.
    pub(crate) fn is_restated_by(&self, piece: &str) -> bool {
        after_restated(&self.text, piece).is_some()
    }

    fn pass_on(&mut self) -> Result<String, Error> {
        let new = &self.text[self.passed..];
        let mut rest = new;
        while !self.is_closed && self.text.starts_with('{') {
            match self.scanner.push(rest)? {
                Scan::Open => break,
                Scan::Member(read) => rest = &rest[read..],
                Scan::Closed(_) => self.is_closed = true,
            }
        }
        self.passed = self.text.len();
        Ok(new.to_owned())
    }
}

/// Whether `text` is JSON, or the start of some.
fn may_be_json(text: &str) -> bool {
    text.parse::<Value>().map_or_else(|error| error.is_eof(), |_| true)
}

/// The rest of `piece`, if it begins with all of `text`. White space between tokens may differ.
fn after_restated<'a>(text: &str, piece: &'a str) -> Option<&'a str> {
    // The length rules most pieces out at once, and keeps the work linear.
    if !text.starts_with('{') || piece.len() < text.len() / 8 {
        return None;
    }
    let (mut rest, mut in_string, mut escaped) = (piece, false, false);
    for wanted in text.chars() {
        if !in_string {
            if wanted.is_whitespace() {
                continue;
            }
            rest = rest.trim_start();
        }
        rest = rest.strip_prefix(wanted)?;
        in_string ^= wanted == '"' && !escaped;
        escaped = in_string && wanted == '\\' && !escaped;
    }
    Some(rest)
}

/// The text of an `arguments` member: a string with JSON in it, or the JSON itself.
pub(crate) fn arguments_text(raw: &RawValue) -> Result<String, Error> {
    match raw.get() {
        string if string.starts_with('"') => serde_json::from_str(string).map_err(malformed),
        object => Ok(object.to_owned()),
    }
}

/// Adds a piece of the input of the call at `at` to a reply's events, unless it is empty.
pub(crate) fn pass_input(at: usize, piece: String, out: &mut Events) {
    if !piece.is_empty() {
        out.push_back(ModelEvent::CallInput(at, piece));
    }
}
