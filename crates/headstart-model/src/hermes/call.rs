//! One call's object, `{"name": …, "arguments": …}`, as it arrives.
//!
//! No input is passed on until the object has closed, since whole arguments would start the call.
//! A malformed call is passed on as input that is sure to be invalid, so that the model gets an
//! error result by the same path as on any other wire.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::tags::Tag;
use crate::{
    error::Error,
    json::{Scan, Scanner},
};

/// Stands in for the name of a call that has none.
pub(super) const NO_NAME: &str = "tool_name_missing";
/// Input for a tag that holds no object.
pub(super) const NOT_JSON: &str = "{?}";
/// Input for an object that is valid JSON, but not a call.
const NOT_AN_OBJECT: &str = "false";

#[derive(Debug, Default)]
pub(super) struct Object {
    text: String,
    scanner: Scanner,
    quotes: Quotes,
    /// Where the current member begins, less one.
    member: usize,
    name: Option<String>,
}

/// How far one piece of text got.
pub(super) enum Read<'a> {
    Open,
    /// The object has closed, and this follows.
    Closed(&'a str),
    /// A closing tag that seemed to be inside a string was not: the string lacked its closing
    /// quote. The object now ends at that tag, and this has to be read again.
    Overran(String),
}

#[derive(Deserialize)]
struct Envelope<'a> {
    name: Option<String>,
    #[serde(borrow, alias = "parameters")]
    arguments: Option<&'a RawValue>,
}

impl Object {
    pub(super) fn len(&self) -> usize {
        self.text.len()
    }

    /// The tool's name, once it has been read.
    pub(super) fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Reads text that has no tag in it.
    pub(super) fn push<'a>(&mut self, mut piece: &'a str) -> Result<Read<'a>, Error> {
        loop {
            let scan = self.scanner.push(piece)?;
            let (read, rest) = match scan {
                Scan::Open => (piece, ""),
                Scan::Member(read) | Scan::Closed(read) => piece.split_at(read),
            };
            if let Some(tag_end) = self.quotes.push(read) {
                return Ok(Read::Overran(self.text.split_off(tag_end) + piece));
            }
            self.text.push_str(read);
            if scan == Scan::Open {
                return Ok(Read::Open);
            }
            self.end_member();
            if let Scan::Closed(_) = scan {
                return Ok(Read::Closed(rest));
            }
            piece = rest;
        }
    }

    /// Reads a tag as part of the object, unless it ends the object.
    pub(super) fn push_tag(&mut self, tag: Tag) -> Result<bool, Error> {
        let Quotes { place, broken, .. } = self.quotes;
        let quoted = matches!(place, Place::Inside | Place::Escape);
        let ends = match tag {
            Tag::CallEnd => broken || !quoted,
            Tag::Call => !broken && !quoted,
            _ => false,
        };
        if !ends {
            self.scanner.push(tag.as_str())?;
            self.quotes.push(tag.as_str());
            self.text.push_str(tag.as_str());
            if tag == Tag::CallEnd {
                self.quotes.tag_end = Some(self.text.len());
            }
        }
        Ok(!ends)
    }

    /// Whether the text stops at a closing tag, which a string with no closing quote swallowed.
    pub(super) fn ends_with_tag(&self) -> bool {
        self.text.trim_end().ends_with(Tag::CallEnd.as_str())
    }

    /// The input of an object that has closed; `Err` if the object is not valid JSON.
    pub(super) fn into_input(self) -> Result<String, String> {
        let arguments = match serde_json::from_str::<Envelope<'_>>(&self.text) {
            Ok(envelope) => envelope.arguments.map(RawValue::get),
            Err(_) if is_json(&self.text) => return Ok(NOT_AN_OBJECT.into()),
            Err(_) => return Err(self.text),
        };
        Ok(match arguments {
            Some(arguments) => unquote(arguments).unwrap_or_else(|| arguments.into()),
            // Running without arguments that were put in the wrong place is not what was meant.
            None if has_stray_members(&self.text) => NOT_AN_OBJECT.into(),
            None => "{}".into(),
        })
    }

    /// The input of an object that its tag ended. It has the model's text, so that the error points
    /// into that, then a character that no JSON has, then what it takes to close it.
    pub(super) fn into_invalid_input(self) -> Result<String, Error> {
        let mut input = self.text + " ";
        let (mut scanner, mut quotes) = (Scanner::default(), Quotes::default());
        quotes.push(&input);
        input.push_str(if quotes.place == Place::Inside { "\"<" } else { "<" });
        let mut rest = input.as_str();
        while let Scan::Member(read) | Scan::Closed(read) = scanner.push(rest)? {
            rest = &rest[read..];
        }
        loop {
            input.push('}');
            if let Scan::Closed(_) = scanner.push("}")? {
                return Ok(input);
            }
        }
    }

    /// Looks for the name in the member that ends at the comma or bracket just read.
    fn end_member(&mut self) {
        let from = std::mem::replace(&mut self.member, self.text.len() - 1);
        if self.name.is_none() {
            let member = format!("{{{}}}", &self.text[from + 1..self.member]);
            let envelope = serde_json::from_str::<Envelope<'_>>(&member).ok();
            self.name = envelope.and_then(|envelope| envelope.name).filter(|name| !name.is_empty());
        }
    }
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// The JSON in arguments that were written as a string.
fn unquote(arguments: &str) -> Option<String> {
    let text = serde_json::from_str::<String>(arguments).ok()?;
    match text.trim() {
        "" | "null" => Some("{}".into()),
        json => is_json(json).then(|| json.into()),
    }
}

fn has_stray_members(object: &str) -> bool {
    let is_known =
        |key: &String| matches!(&**key, "name" | "arguments" | "parameters" | "id" | "type");
    serde_json::from_str::<BTreeMap<String, IgnoredAny>>(object)
        .map_or(true, |members| !members.keys().all(is_known))
}

/// Tells whether a tag is inside a string, and notices when the quotes cannot be right.
#[derive(Clone, Copy, Debug, Default)]
struct Quotes {
    place: Place,
    /// A string has held a line break, or was followed by something that cannot follow one.
    broken: bool,
    /// Where the last closing tag in the latest string ends, until that string proves sound.
    tag_end: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Outside,
    Inside,
    Escape,
    JustAfter,
}

impl Quotes {
    /// Reads on. If a string that holds a closing tag proves broken, stops and says where that is.
    fn push(&mut self, text: &str) -> Option<usize> {
        for byte in text.bytes() {
            let (place, sound) = match (self.place, byte) {
                (Place::Inside, b'"') => (Place::JustAfter, true),
                (Place::Inside, b'\\') => (Place::Escape, true),
                (Place::Inside | Place::Escape, _) => (Place::Inside, byte != b'\n'),
                (Place::JustAfter, b',' | b':' | b'}' | b']') => {
                    self.tag_end = None;
                    (Place::Outside, true)
                }
                (Place::JustAfter, _) if byte.is_ascii_whitespace() => (Place::JustAfter, true),
                (outside, b'"') => (Place::Inside, outside == Place::Outside),
                (outside, _) => (Place::Outside, outside == Place::Outside),
            };
            self.place = place;
            self.broken |= !sound;
            if !sound && self.tag_end.is_some() {
                return self.tag_end.take();
            }
        }
        None
    }
}
