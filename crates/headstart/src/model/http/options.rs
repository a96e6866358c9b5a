//! The settings that the builders of all wires share.

use std::{fmt, time::Duration};

use crate::json::Json;

/// Where and how to connect. [`Endpoint::new`](super::Endpoint::new) checks it.
#[derive(Clone, Debug)]
pub(crate) struct Options {
    /// It can hold a password, or a key in its query.
    pub(crate) base_url: Option<Secret>,
    pub(crate) key: Option<Secret>,
    /// A later header replaces an earlier one of the same name, and any of the wire's own.
    pub(crate) headers: Vec<(String, Secret)>,
    /// Extra fields of the body. See [`Object::with_extras`](super::Object::with_extras).
    pub(crate) fields: Vec<(String, Json)>,
    pub(crate) connect_timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            base_url: None,
            key: None,
            headers: Vec::new(),
            fields: Vec::new(),
            connect_timeout: Duration::from_secs(10),
        }
    }
}

impl Options {
    /// Sets an extra field of the body, in place of any earlier one of that name.
    pub(crate) fn set_field(&mut self, name: String, value: Json) {
        self.fields.retain(|(known, _)| *known != name);
        self.fields.push((name, value));
    }
}

/// Trimmed text that `Debug` does not show.
#[derive(Clone)]
pub(crate) struct Secret(String);

impl Secret {
    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self(text.into().trim().to_owned())
    }

    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

/// An environment variable. A blank one counts as unset.
pub(crate) fn env(name: &str) -> Option<Secret> {
    std::env::var(name).ok().map(Secret::new).filter(|value| !value.0.is_empty())
}
