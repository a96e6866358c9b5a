//! One event of a reply. Every member may be missing or `null` on some server.

use headstart_model::{Error, internal::Members, message::Tokens};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::wire::{arguments_text, malformed};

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
    pub(super) delta: Option<Members<'a>>,
    /// The whole message, which some servers send in place of any delta.
    #[serde(borrow)]
    pub(super) message: Option<Members<'a>>,
    pub(super) finish_reason: Option<String>,
    #[serde(borrow)]
    pub(super) usage: Option<&'a RawValue>,
    #[serde(borrow)]
    pub(super) error: Option<&'a RawValue>,
}

#[derive(Default)]
pub(super) struct Delta<'a> {
    /// A string, or an array of [`Part`]s.
    pub(super) content: Option<&'a RawValue>,
    pub(super) refusal: Option<String>,
    pub(super) reasoning_content: Option<String>,
    pub(super) reasoning: Option<String>,
    pub(super) fragments: Vec<Fragment<'a>>,
    /// The members that are not read here, less those that are empty.
    pub(super) others: Members<'a>,
}

impl<'a> Delta<'a> {
    pub(super) fn read(members: Members<'a>) -> Result<Self, Error> {
        let mut delta = Self::default();
        for (name, value) in members.0 {
            let is_text = value.get().starts_with('"');
            match name.as_str() {
                "reasoning_content" if is_text => delta.reasoning_content = parse(value)?,
                _ if is_empty(value) => {}
                "content" => delta.content = Some(value),
                "refusal" => delta.refusal = parse(value)?,
                "reasoning" if is_text => delta.reasoning = parse(value)?,
                "tool_calls" => {
                    let fragments = parse::<Vec<Members<'a>>>(value)?.into_iter();
                    delta.fragments = fragments.map(Fragment::read).collect::<Result<_, _>>()?;
                }
                "role" | "function_call" | "reasoning_content" | "reasoning" => {}
                _ => delta.others.set(&name, value),
            }
        }
        Ok(delta)
    }
}

/// A part of content that came as an array.
#[derive(Deserialize)]
pub(super) struct Part {
    pub(super) text: Option<String>,
    pub(super) thinking: Option<Vec<Part>>,
}

/// A piece of one call, with empty text for whatever it lacks.
#[derive(Default)]
pub(super) struct Fragment<'a> {
    pub(super) index: Option<i64>,
    pub(super) id: String,
    pub(super) name: String,
    pub(super) input: String,
    /// The members that are not read here, such as Gemini's thought signature.
    pub(super) others: Members<'a>,
}

#[derive(Deserialize)]
struct Function<'a> {
    name: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

impl<'a> Fragment<'a> {
    fn read(members: Members<'a>) -> Result<Self, Error> {
        let mut fragment = Self::default();
        for (name, value) in members.0.into_iter().filter(|(_, value)| !is_empty(value)) {
            match name.as_str() {
                "index" => {
                    fragment.index =
                        Some(value.get().trim_matches('"').parse().map_err(malformed)?);
                }
                "id" => fragment.id = parse(value).unwrap_or_else(|_| value.get().to_owned()),
                "function" => {
                    let Function { name, arguments } = parse(value)?;
                    fragment.name = name.unwrap_or_default();
                    fragment.input = arguments.map_or(Ok(String::new()), arguments_text)?;
                }
                "type" => {}
                _ => fragment.others.set(&name, value),
            }
        }
        Ok(fragment)
    }

    pub(super) fn is_blank(&self) -> bool {
        self.input.trim().is_empty()
    }
}

fn is_empty(value: &RawValue) -> bool {
    matches!(value.get(), "null" | "\"\"" | "[]" | "{}")
}

pub(super) fn parse<'a, T: Deserialize<'a>>(raw: &'a RawValue) -> Result<T, Error> {
    serde_json::from_str(raw.get()).map_err(malformed)
}

#[derive(Deserialize)]
pub(super) struct Usage {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    total_tokens: Option<u64>,
    prompt_tokens_details: Option<PromptDetails>,
    prompt_cache_hit_tokens: Option<u64>,
    cached_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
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
        let at_top = usage.cached_tokens.max(usage.prompt_cache_hit_tokens);
        let cache_read = details.cached_tokens.max(at_top).max(usage.cache_read_input_tokens);
        let cache_read = cache_read.unwrap_or(0);
        let cache_write = details.cache_write_tokens.max(usage.cache_creation_input_tokens);
        let cache_write = cache_write.unwrap_or(0);
        // Some servers count reasoning in the total alone.
        let beyond_prompt = usage.total_tokens.zip(usage.prompt_tokens);
        let beyond_prompt = beyond_prompt.map(|(total, prompt)| total.saturating_sub(prompt));
        let input = prompt.saturating_sub(cache_read).saturating_sub(cache_write);
        let output = usage.completion_tokens.max(beyond_prompt).unwrap_or(0);
        Self::new(input, output).with_cache(cache_read, cache_write)
    }
}
