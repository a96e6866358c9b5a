//! One event of a reply. Every member may be missing or `null` on some server.

use headstart_model::{Json, message::Tokens};
use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Deserialize)]
pub(super) struct Chunk<'a> {
    #[serde(borrow)]
    pub(super) choices: Option<Vec<Choice<'a>>>,
    /// A [`Usage`]. Counts that cannot be read are no reason to lose the reply.
    #[serde(borrow)]
    pub(super) usage: Option<&'a RawValue>,
    #[serde(borrow)]
    pub(super) error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub(super) struct Choice<'a> {
    pub(super) index: Option<u64>,
    #[serde(borrow)]
    pub(super) delta: Option<Delta<'a>>,
    pub(super) finish_reason: Option<String>,
    #[serde(borrow)]
    pub(super) error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub(super) struct Delta<'a> {
    /// A string, or an array of [`Part`]s.
    #[serde(borrow)]
    pub(super) content: Option<&'a RawValue>,
    pub(super) refusal: Option<String>,
    pub(super) reasoning_content: Option<String>,
    pub(super) reasoning: Option<String>,
    #[serde(borrow)]
    pub(super) reasoning_details: Option<&'a RawValue>,
    #[serde(borrow)]
    pub(super) tool_calls: Option<Vec<Fragment<'a>>>,
}

/// A part of content that came as an array.
#[derive(Deserialize)]
pub(super) struct Part {
    pub(super) text: Option<String>,
    pub(super) thinking: Option<Vec<Part>>,
}

/// A piece of one call.
#[derive(Deserialize)]
pub(super) struct Fragment<'a> {
    pub(super) index: Option<i64>,
    pub(super) id: Option<String>,
    #[serde(borrow)]
    pub(super) function: Option<Function<'a>>,
    /// Where Gemini puts the thought signature that it wants back.
    pub(super) extra_content: Option<Json>,
}

#[derive(Default, Deserialize)]
pub(super) struct Function<'a> {
    pub(super) name: Option<String>,
    /// A string with a piece of JSON in it, or the object itself.
    #[serde(borrow)]
    pub(super) arguments: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub(super) struct Usage {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    total_tokens: Option<u64>,
    prompt_tokens_details: Option<PromptDetails>,
    prompt_cache_hit_tokens: Option<u64>,
}

#[derive(Default, Deserialize)]
struct PromptDetails {
    cached_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
}

impl From<Usage> for Tokens {
    fn from(usage: Usage) -> Self {
        let details = usage.prompt_tokens_details.unwrap_or_default();
        let prompt = usage.prompt_tokens.unwrap_or(0);
        let cache_read = details.cached_tokens.or(usage.prompt_cache_hit_tokens).unwrap_or(0);
        let cache_write = details.cache_write_tokens.unwrap_or(0);
        // Some servers count reasoning in the total alone.
        let beyond_prompt = usage.total_tokens.zip(usage.prompt_tokens);
        let beyond_prompt = beyond_prompt.map(|(total, prompt)| total.saturating_sub(prompt));
        let input = prompt.saturating_sub(cache_read).saturating_sub(cache_write);
        let output = usage.completion_tokens.max(beyond_prompt).unwrap_or(0);
        Self::new(input, output).with_cache(cache_read, cache_write)
    }
}
