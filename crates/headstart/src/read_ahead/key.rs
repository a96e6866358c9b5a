//! Tells whether two calls are the same call.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::json::Json;

/// A call with a longer input is never guessed.
const MAX_INPUT_BYTES: usize = 4096;

/// A tool's name and its input as canonical JSON: keys sorted, no white space, and strings escaped
/// one way. Numbers keep their digits, since a float would merge large ids that differ.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key(String);

impl Key {
    pub(crate) fn new(tool: &str, input: &Json) -> Option<Self> {
        if input.as_str().len() > MAX_INPUT_BYTES {
            return None;
        }
        let mut text = format!("{tool} ");
        write_canonical(input.as_str().trim(), 0, &mut text)?;
        Some(Self(text))
    }
}

fn write_canonical(json: &str, depth: usize, out: &mut String) -> Option<()> {
    const MAX_DEPTH: usize = 32;
    if depth > MAX_DEPTH {
        return None;
    }
    if json.starts_with('{') {
        out.push('{');
        for (name, value) in serde_json::from_str::<BTreeMap<String, &RawValue>>(json).ok()? {
            out.push_str(&serde_json::to_string(&name).ok()?);
            write_canonical(value.get(), depth + 1, out)?;
            out.push(',');
        }
        out.push('}');
    } else if json.starts_with('[') {
        out.push('[');
        for item in serde_json::from_str::<Vec<&RawValue>>(json).ok()? {
            write_canonical(item.get(), depth + 1, out)?;
            out.push(',');
        }
        out.push(']');
    } else if json.starts_with('"') {
        let text: String = serde_json::from_str(json).ok()?;
        out.push_str(&serde_json::to_string(&text).ok()?);
    } else {
        out.push_str(json);
    }
    Some(())
}
