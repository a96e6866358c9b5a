//! Keeps credentials out of errors, logs and recordings.

use std::{cmp::Reverse, collections::BTreeMap, fmt};

use headstart_model::Error;
use http::{HeaderMap, Request};
use percent_encoding::percent_decode_str;

const HIDDEN: &str = "[hidden]";

/// A shorter key is a placeholder, and hiding it would garble ordinary words.
const MIN_SECRET_BYTES: usize = 8;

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
        f.write_str(HIDDEN)
    }
}

/// The credentials that a request carries, and that a server might repeat.
///
/// As a request's extension, it holds those that the request does not spell out, such as the password
/// behind basic authentication.
#[derive(Clone, Debug, Default)]
pub(crate) struct Secrets(Vec<Secret>);

impl Secrets {
    /// The values of the headers and the query parameters whose names suggest a credential.
    pub(crate) fn of<B>(request: &Request<B>) -> Self {
        let mut secrets = request.extensions().get::<Self>().cloned().unwrap_or_default();
        for (name, value) in request.headers() {
            if is_secret_name(name.as_str()) {
                let value = String::from_utf8_lossy(value.as_bytes());
                let has_scheme = name.as_str().ends_with("authorization");
                match value.split_once(' ') {
                    Some((scheme, token)) if has_scheme || scheme == "Bearer" => secrets.add(token),
                    _ => secrets.add(&value),
                }
            }
        }
        let query = request.uri().query().unwrap_or_default();
        for (name, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
            if is_secret_name(name) {
                secrets.add(value);
                secrets.add(&percent_decode_str(value).decode_utf8_lossy());
            }
        }
        secrets
    }

    pub(crate) fn add(&mut self, secret: &str) {
        if secret.trim().len() >= MIN_SECRET_BYTES {
            self.0.push(Secret::new(secret));
            // The longest is hidden first, in case another is a part of it.
            self.0.sort_by_key(|secret| Reverse(secret.expose().len()));
        }
    }

    /// `text` with `[hidden]` in place of each secret.
    pub(crate) fn hide(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for secret in &self.0 {
            text = text.replace(secret.expose(), HIDDEN);
        }
        text
    }

    /// Like [`hide`](Self::hide), for an error's text. That cuts a long quotation short with `…`,
    /// which can leave most of a long token.
    pub(crate) fn hide_in_error(&self, text: &str) -> String {
        let mut shown = String::new();
        for part in self.hide(text).split_inclusive('…') {
            let end = part.trim_end_matches(['…', ' ']).len();
            let start = end - self.unfinished_len(&part[..end]);
            if part.ends_with('…') && end - start >= MIN_SECRET_BYTES {
                shown.extend([&part[..start], HIDDEN, &part[end..]]);
            } else {
                shown.push_str(part);
            }
        }
        shown
    }

    /// Headers that are safe to show. A value is hidden if its name suggests a credential, or if it
    /// is marked as sensitive, as every header is that the application set on the model.
    pub(super) fn hide_headers(&self, headers: &HeaderMap) -> BTreeMap<String, String> {
        let mut shown = BTreeMap::<String, String>::new();
        for (name, value) in headers {
            let text = shown.entry(name.to_string()).or_default();
            if !text.is_empty() {
                text.push_str(", ");
            }
            if value.is_sensitive() || is_secret_name(name.as_str()) {
                text.push_str(HIDDEN);
            } else {
                text.push_str(&self.hide(&String::from_utf8_lossy(value.as_bytes())));
            }
        }
        shown
    }

    /// The length of the longest end of `text` that a secret begins with.
    fn unfinished_len(&self, text: &str) -> usize {
        let lengths = self.0.iter().filter_map(|secret| {
            let secret = secret.expose();
            let mut prefixes = secret.char_indices().rev().map(|(end, _)| &secret[..end]);
            prefixes.find(|prefix| text.ends_with(prefix)).map(str::len)
        });
        lengths.max().unwrap_or(0)
    }
}

/// Whether a header or a query parameter of this name is likely to hold a credential.
fn is_secret_name(name: &str) -> bool {
    // The headers that report a rate limit count "tokens".
    let name = name.to_ascii_lowercase().replace("tokens", "");
    let parts = ["auth", "cookie", "key", "password", "secret", "signature", "token"];
    parts.iter().any(|part| name.contains(part))
}

/// Turns a body's chunks into text that is safe to show, wherever the chunks are split.
pub(super) struct ChunkRedactor {
    secrets: Secrets,
    /// The end of the last chunk, if it may be the start of a secret or of a character.
    held_back: Vec<u8>,
}

impl ChunkRedactor {
    pub(super) fn new(secrets: Secrets) -> Self {
        Self { secrets, held_back: Vec::new() }
    }

    /// The text that can be shown once `chunk` has arrived.
    pub(super) fn push(&mut self, chunk: &[u8]) -> String {
        let mut bytes = std::mem::take(&mut self.held_back);
        bytes.extend_from_slice(chunk);
        let cut_character = bytes.utf8_chunks().last().map_or(0, |last| last.invalid().len());
        let (whole, cut_character) = bytes.split_at(bytes.len() - cut_character);
        let mut text = self.secrets.hide(&String::from_utf8_lossy(whole));
        let unfinished = text.split_off(text.len() - self.secrets.unfinished_len(&text));
        self.held_back = [unfinished.as_bytes(), cut_character].concat();
        text
    }

    /// The text of the error that broke the body.
    pub(super) fn describe(&self, error: &Error) -> String {
        self.secrets.hide_in_error(&error.to_string())
    }

    /// The text that was held back, now that the body is over.
    pub(super) fn finish(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.held_back)).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_and_characters_are_whole_at_any_chunking() {
        let body = "東京 dummy-key-123 🦀 dummy-kettle dummy-key-123 dum";
        for size in 1..=body.len() {
            let mut secrets = Secrets::default();
            secrets.add("dummy-key-123");
            let mut redactor = ChunkRedactor::new(secrets);
            let chunks = body.as_bytes().chunks(size);
            let mut shown: String = chunks.map(|chunk| redactor.push(chunk)).collect();
            shown += &redactor.finish();
            assert_eq!(shown, "東京 [hidden] 🦀 dummy-kettle [hidden] dum", "{size}");
        }
    }
}
