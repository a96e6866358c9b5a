//! The events of a reply. Every member but `type` may be missing or `null` on some server.

use std::borrow::Cow;

use headstart_model::message::Tokens;
use serde::Deserialize;
use serde_json::value::RawValue;

/// The members of every type of event. They stay unparsed, because a type that is unknown here may
/// use the same names for anything.
#[derive(Deserialize)]
pub(super) struct Event<'a> {
    #[serde(borrow, rename = "type")]
    pub(super) kind: Option<Cow<'a, str>>,
    pub(super) output_index: Option<&'a RawValue>,
    pub(super) item_id: Option<&'a RawValue>,
    pub(super) summary_index: Option<&'a RawValue>,
    pub(super) item: Option<&'a RawValue>,
    pub(super) delta: Option<&'a RawValue>,
    pub(super) arguments: Option<&'a RawValue>,
    pub(super) response: Option<&'a RawValue>,
    pub(super) error: Option<&'a RawValue>,
}

/// The `response` of a reply's last event.
#[derive(Deserialize)]
pub(super) struct Response<'a> {
    pub(super) id: Option<String>,
    pub(super) status: Option<String>,
    pub(super) incomplete_details: Option<IncompleteDetails>,
    #[serde(borrow)]
    pub(super) output: Option<Vec<&'a RawValue>>,
    /// A [`Usage`]. Counts that cannot be read are no reason to lose the reply.
    pub(super) usage: Option<&'a RawValue>,
    pub(super) error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub(super) struct IncompleteDetails {
    pub(super) reason: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Usage {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    input_tokens_details: Option<InputDetails>,
    cached_tokens: Option<u64>,
}

#[derive(Default, Deserialize)]
struct InputDetails {
    cached_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
}

impl From<Usage> for Tokens {
    fn from(usage: Usage) -> Self {
        let details = usage.input_tokens_details.unwrap_or_default();
        let cache_read = details.cached_tokens.max(usage.cached_tokens).unwrap_or(0);
        let cache_write = details.cache_write_tokens.unwrap_or(0);
        let prompt = usage.input_tokens.unwrap_or(0);
        let input = prompt.saturating_sub(cache_read).saturating_sub(cache_write);
        let output = usage.output_tokens.unwrap_or(0);
        Self::new(input, output).with_cache(cache_read, cache_write)
    }
}
