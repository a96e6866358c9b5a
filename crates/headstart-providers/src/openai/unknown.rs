//! Puts together the members of a message that are only sent back, from the deltas that carry them.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The members of a list's entry that arrive in pieces.
const TEXTS: [&str; 3] = ["text", "summary", "thinking"];

/// The members that end an entry.
const SEALS: [&str; 2] = ["data", "signature"];

/// Members of a message, such as OpenRouter's `reasoning_details` and LiteLLM's `thinking_blocks`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Unknown(pub(super) Map<String, Value>);

impl Unknown {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes a delta of a member. Text and lists grow, and objects gain members.
    pub(super) fn add(&mut self, name: String, delta: Value) {
        let empty = if delta.is_array() { Value::Array(Vec::new()) } else { Value::Null };
        match (self.0.entry(name).or_insert(empty), delta) {
            (Value::String(so_far), Value::String(more)) if *so_far != more => {
                so_far.push_str(&more);
            }
            (Value::Array(entries), Value::Array(pieces)) => {
                pieces.into_iter().for_each(|piece| add_entry(entries, piece));
            }
            (Value::Object(so_far), Value::Object(more)) => so_far.extend(more),
            (so_far, value) => *so_far = value,
        }
    }

    pub(super) fn extend(&mut self, later: Self) {
        later.0.into_iter().for_each(|(name, value)| self.add(name, value));
    }
}

/// Adds an entry, or the next piece of the last one: its text grows, and the rest is repeated.
fn add_entry(entries: &mut Vec<Value>, piece: Value) {
    let has_any = |entry: &Value, keys: &[&str]| keys.iter().any(|key| is_set(&entry[key]));
    let continues = |last: &&mut Value| {
        ["type", "index"].iter().all(|key| last[key] == piece[key])
            && TEXTS.iter().any(|key| last[key].is_string())
            && !has_any(last, &SEALS)
    };
    let is_sealed = has_any(&piece, &SEALS);
    let last = entries.last_mut().filter(continues);
    let (Some(Value::Object(last)), Some(piece)) = (last, piece.as_object()) else {
        return entries.push(piece);
    };
    for (key, value) in piece.iter().filter(|(_, value)| is_set(value)) {
        match (last.get_mut(key), value) {
            // The piece with the signature may restate the text that it signs.
            (Some(so_far), value) if is_sealed && so_far == value => {}
            (Some(Value::String(so_far)), Value::String(more)) if TEXTS.contains(&key.as_str()) => {
                so_far.push_str(more);
            }
            (_, value) => drop(last.insert(key.clone(), value.clone())),
        }
    }
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && value != ""
}
