//! What is known of each model, as listed in December 2026.
//!
//! The figures come from Anthropic's pricing and model pages. Those for Mythos 5.2, for fast mode and
//! for the clouds' regional endpoints come from the `genai-prices` package, which cites them.

use headstart_model::message::Price;

const MILLION: u64 = 1_000_000;

/// Ends the name of a model that was served in fast mode, as it does on Microsoft Foundry.
pub(super) const FAST_SUFFIX: &str = "-fast";

/// Follows the name of a model that was served only from the United States, before any other suffix.
pub(super) const US_SUFFIX: &str = "-us";

const FAST_FACTOR: f64 = 2.0;

/// What Bedrock and Vertex charge on an endpoint that is not the global one, and Anthropic for
/// inference in the United States alone.
const REGIONAL_FACTOR: f64 = 1.1;

const MODELS: &[Listing] = &[
    Listing::new("claude-fable-5-2", 8.0, 40.0, 0.20).with_hidden_updates(),
    Listing::new("claude-fable-5-1", 10.0, 50.0, 0.25).with_hidden_updates(),
    Listing::new("claude-fable-5", 10.0, 50.0, 1.0).with_hidden_updates(),
    Listing::new("claude-mythos-5-2", 8.0, 40.0, 0.20).with_hidden_updates(),
    Listing::new("claude-mythos-5-1", 10.0, 50.0, 0.25).with_hidden_updates(),
    Listing::new("claude-mythos-5", 10.0, 50.0, 1.0),
    Listing::new("claude-opus-5-6", 4.0, 20.0, 0.20).with_hidden_updates(),
    Listing::new("claude-opus-5-5", 4.0, 20.0, 0.20).with_hidden_updates(),
    Listing::new("claude-opus-5", 5.0, 25.0, 0.50),
    Listing::new("claude-opus-4-8", 5.0, 25.0, 0.50),
    Listing::new("claude-opus-4-7", 5.0, 25.0, 0.50),
    Listing::new("claude-opus-4-6", 5.0, 25.0, 0.50),
    Listing::new("claude-opus-4-5", 5.0, 25.0, 0.50).with_window(200_000),
    Listing::new("claude-sonnet-5-6", 2.0, 10.0, 0.10).with_hidden_updates(),
    Listing::new("claude-sonnet-5-5", 2.0, 10.0, 0.10).with_hidden_updates(),
    Listing::new("claude-sonnet-5", 2.0, 10.0, 0.20),
    Listing::new("claude-sonnet-4-6", 3.0, 15.0, 0.30),
    Listing::new("claude-sonnet-4-5", 3.0, 15.0, 0.30).with_window(200_000),
    Listing::new("claude-haiku-5-5", 0.10, 0.50, 0.01).with_long_prompt(100_000, 5.0),
    Listing::new("claude-haiku-4-5", 1.0, 5.0, 0.10).with_window(200_000),
];

/// One model. Prices are in US dollars for a million tokens.
pub(super) struct Listing {
    id: &'static str,
    input: f64,
    output: f64,
    cache_read: f64,
    /// The size of prompt above which a request costs more, and how many times more.
    long_prompt: Option<(u64, f64)>,
    pub(super) context_window: u64,
    /// Whether what it writes between calls comes as thinking, which is hidden by default.
    pub(super) hides_updates: bool,
}

impl Listing {
    const fn new(id: &'static str, input: f64, output: f64, cache_read: f64) -> Self {
        let context_window = MILLION;
        Self {
            id,
            input,
            output,
            cache_read,
            long_prompt: None,
            context_window,
            hides_updates: false,
        }
    }

    const fn with_window(self, context_window: u64) -> Self {
        Self { context_window, ..self }
    }

    const fn with_long_prompt(self, tokens: u64, factor: f64) -> Self {
        Self { long_prompt: Some((tokens, factor)), ..self }
    }

    const fn with_hidden_updates(self) -> Self {
        Self { hides_updates: true, ..self }
    }
}

/// The listing of a model, under any platform's id for it.
pub(super) fn find(model: &str) -> Option<&'static Listing> {
    let id = plain_id(model);
    MODELS.iter().find(|listing| listing.id == id)
}

/// The listed price of a model, with the premiums for fast mode and for a regional endpoint.
pub(super) fn price(model: &str, is_regional: bool) -> Option<Price> {
    let listing = find(model)?;
    let mut factor = 1.0;
    if model.ends_with(FAST_SUFFIX) {
        factor *= FAST_FACTOR;
    }
    if is_regional || model.trim_end_matches(FAST_SUFFIX).ends_with(US_SUFFIX) {
        factor *= REGIONAL_FACTOR;
    }
    let input = listing.input * factor;
    let price = Price::new(input, listing.output * factor);
    let price = price.with_cache(listing.cache_read * factor, input * 1.25, input * 2.0);
    Some(match listing.long_prompt {
        Some((tokens, factor)) => price.with_long_prompt(tokens, factor),
        None => price,
    })
}

/// Anthropic's id for a model, without a date, the suffixes above, or what a cloud adds.
///
/// Bedrock writes `us.anthropic.claude-haiku-4-5-20251001-v1:0`, perhaps at the end of an ARN, and
/// Vertex writes `claude-haiku-4-5@20251001`.
pub(super) fn plain_id(model: &str) -> &str {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    let mut id = model.trim_end_matches(FAST_SUFFIX).trim_end_matches(US_SUFFIX);
    if let Some((_, on_bedrock)) = id.rsplit_once("anthropic.") {
        id = match on_bedrock.rsplit_once("-v") {
            Some((name, version)) if version.split(':').all(is_digits) => name,
            _ => on_bedrock,
        };
    }
    match id.rsplit_once(['-', '@']) {
        Some((name, date)) if date.len() == 8 && is_digits(date) => name,
        _ => id.strip_suffix("@default").unwrap_or(id),
    }
}

/// Whether `model`, at `url`, is served by a regional endpoint of Bedrock or Vertex. Bedrock says
/// so in the id, and Vertex in the URL.
pub(super) fn is_regional(model: &str, url: &str) -> bool {
    let on_bedrock = model.contains("anthropic.claude") && !model.contains("global.anthropic.");
    let is_vertex_path = url.contains("/publishers/anthropic/");
    on_bedrock || (is_vertex_path && !url.contains("/locations/global/"))
}
