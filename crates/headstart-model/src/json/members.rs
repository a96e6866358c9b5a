//! Reads a JSON object a member at a time, keeping their order and their bytes.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// The members of an object, in order and unparsed. If a name is repeated, its last value counts.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(transparent)]
pub struct Members<'a>(#[serde(borrow)] pub IndexMap<String, &'a RawValue>);

impl<'a> Members<'a> {
    /// A member's value, if it is there and is a `T`.
    pub fn get<T: Deserialize<'a>>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.0.get(name)?.get()).ok()
    }

    /// Whether there is such a member.
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Replaces a member where it stands, or adds it at the end.
    pub fn set(&mut self, name: &str, value: &'a RawValue) {
        self.0.insert(name.to_owned(), value);
    }

    /// Removes the named members.
    pub fn remove(&mut self, names: &[&str]) {
        self.0.retain(|name, _| !names.contains(&name.as_str()));
    }
}
