//! Tokens used, and what they cost.

use std::{collections::BTreeMap, ops::AddAssign};

use serde::{Deserialize, Serialize};

/// Token counts. The input counts do not overlap: the prompt is their sum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Tokens {
    /// Prompt tokens that were neither read from nor written to a cache.
    pub input: u64,
    /// Tokens that the model wrote, reasoning included.
    pub output: u64,
    /// Prompt tokens read from a cache.
    pub cache_read: u64,
    /// Prompt tokens written to a cache of the default lifetime.
    pub cache_write: u64,
    /// Prompt tokens written to a cache of the longer lifetime.
    pub cache_write_long: u64,
}

impl Tokens {
    /// Counts that involve no cache.
    pub fn new(input: u64, output: u64) -> Self {
        Self { input, output, ..Self::default() }
    }

    /// Sets the prompt tokens that were read from a cache, and written to one of the default
    /// lifetime. They are not part of `input`.
    #[must_use]
    pub fn with_cache(self, cache_read: u64, cache_write: u64) -> Self {
        Self { cache_read, cache_write, ..self }
    }

    /// All prompt tokens, cached or not.
    pub fn prompt(&self) -> u64 {
        let cached = [self.cache_read, self.cache_write, self.cache_write_long];
        cached.into_iter().fold(self.input, u64::saturating_add)
    }

    /// All tokens, in and out.
    pub fn total(&self) -> u64 {
        self.prompt().saturating_add(self.output)
    }
}

impl AddAssign for Tokens {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
        self.cache_read = self.cache_read.saturating_add(other.cache_read);
        self.cache_write = self.cache_write.saturating_add(other.cache_write);
        self.cache_write_long = self.cache_write_long.saturating_add(other.cache_write_long);
    }
}

/// What a model charges, in US dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Price {
    input: f64,
    output: f64,
    cache_read: f64,
    cache_write: [f64; 2],
    long_prompt: Option<(u64, f64)>,
}

impl Price {
    /// A price at which cached tokens cost as much as any other input.
    pub const fn new(input: f64, output: f64) -> Self {
        Self { input, output, cache_read: input, cache_write: [input; 2], long_prompt: None }
    }

    /// Sets the price of reading a cache, and of writing one of the default and longer lifetime.
    #[must_use]
    pub const fn with_cache(mut self, read: f64, write: f64, write_long: f64) -> Self {
        self.cache_read = read;
        self.cache_write = [write, write_long];
        self
    }

    /// Multiplies the cost of a request whose prompt has more than `tokens`.
    #[must_use]
    pub const fn with_long_prompt(mut self, tokens: u64, factor: f64) -> Self {
        self.long_prompt = Some((tokens, factor));
        self
    }

    /// The cost of one request, in US dollars.
    pub fn cost(&self, tokens: &Tokens) -> f64 {
        let parts = [
            (tokens.input, self.input),
            (tokens.output, self.output),
            (tokens.cache_read, self.cache_read),
            (tokens.cache_write, self.cache_write[0]),
            (tokens.cache_write_long, self.cache_write[1]),
        ];
        let factor = match self.long_prompt {
            Some((above, factor)) if tokens.prompt() > above => factor,
            _ => 1.0,
        };
        parts.iter().map(|&(count, price)| count as f64 * price).sum::<f64>() * factor / 1e6
    }
}

/// Tokens and cost, by model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Usage(
    // Boxed, because the map makes room for eleven values and mostly holds one.
    BTreeMap<String, Box<ModelUsage>>,
);

/// One model's part of a [`Usage`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelUsage {
    /// Its tokens.
    pub tokens: Tokens,
    /// Their cost in US dollars, if the model's price is known.
    pub cost: Option<f64>,
    /// Whether some of the tokens are an estimate, because the server reported none or a reply ended
    /// before it had.
    /// The estimate is one token for every three bytes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_estimate: bool,
}

impl Usage {
    /// The tokens of all models together.
    pub fn tokens(&self) -> Tokens {
        let mut sum = Tokens::default();
        self.0.values().for_each(|spent| sum += spent.tokens);
        sum
    }

    /// The cost in US dollars, or `None` if the price of any model that was used is unknown.
    pub fn cost(&self) -> Option<f64> {
        self.0.values().try_fold(0.0, |sum, spent| Some(sum + spent.cost?))
    }

    /// Whether any model's part [is an estimate](ModelUsage::is_estimate).
    pub fn is_estimate(&self) -> bool {
        self.0.values().any(|spent| spent.is_estimate)
    }

    /// Each model's name and what it used, in the order of the names.
    pub fn models(&self) -> impl Iterator<Item = (&str, &ModelUsage)> {
        self.0.iter().map(|(model, spent)| (model.as_str(), &**spent))
    }

    #[doc(hidden)]
    pub fn add(&mut self, model: &str, tokens: Tokens, cost: Option<f64>, is_estimate: bool) {
        let nothing = ModelUsage { tokens: Tokens::default(), cost: Some(0.0), is_estimate: false };
        let spent = self.0.entry(model.to_owned()).or_insert_with(|| Box::new(nothing));
        spent.tokens += tokens;
        spent.is_estimate |= is_estimate;
        spent.cost = spent.cost.zip(cost).map(|(before, more)| before + more);
    }
}

impl AddAssign<&Usage> for Usage {
    fn add_assign(&mut self, other: &Usage) {
        for (model, spent) in other.models() {
            self.add(model, spent.tokens, spent.cost, spent.is_estimate);
        }
    }
}
