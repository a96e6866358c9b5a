//! Attributes a reply's token counts to the models that used them.

use std::collections::BTreeMap;

use headstart_model::{ModelEvent, message::Tokens};
use serde::Deserialize;

use super::catalog::{FAST_SUFFIX, US_SUFFIX};
use crate::wire::Events;

/// A `usage` object. Its counts are cumulative, and one that is absent has not changed.
#[derive(Debug, Deserialize)]
pub(super) struct Counts {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    cache_creation: Option<CacheCreation>,
    iterations: Option<Vec<Counts>>,
    #[serde(rename = "type")]
    kind: Option<String>,
    model: Option<String>,
    speed: Option<String>,
    inference_geo: Option<String>,
}

#[derive(Debug, Deserialize)]
struct CacheCreation {
    ephemeral_1h_input_tokens: Option<u64>,
}

impl Counts {
    fn over(&self, old: Tokens) -> Tokens {
        let written = old.cache_write.saturating_add(old.cache_write_long);
        let long = self.cache_creation.as_ref().and_then(|split| split.ephemeral_1h_input_tokens);
        let long = long.unwrap_or(old.cache_write_long);
        let mut new = old;
        new.input = self.input_tokens.unwrap_or(old.input);
        new.output = self.output_tokens.unwrap_or(old.output);
        new.cache_read = self.cache_read_input_tokens.unwrap_or(old.cache_read);
        new.cache_write = self.cache_creation_input_tokens.unwrap_or(written).saturating_sub(long);
        new.cache_write_long = long;
        new
    }
}

#[derive(Debug)]
pub(super) struct Meter {
    /// The model that began the reply.
    first: String,
    /// The model that is writing, which differs after a fallback.
    current: String,
    totals: Tokens,
    /// Whether `iterations` has been seen. It covers work that the totals leave out.
    is_itemised: bool,
    /// How the server says that it ran each model.
    premiums: BTreeMap<String, Premiums>,
}

/// The ways of serving a model that have prices of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Premiums {
    is_fast: bool,
    is_in_us: bool,
}

impl Meter {
    pub(super) fn new(model: &str) -> Self {
        let (first, current) = (model.to_owned(), model.to_owned());
        Self {
            first,
            current,
            totals: Tokens::default(),
            is_itemised: false,
            premiums: BTreeMap::new(),
        }
    }

    pub(super) fn fall_back_to(&mut self, model: String) {
        self.current = model;
    }

    pub(super) fn report(&mut self, counts: &Counts, out: &mut Events) {
        let known = self.premiums.get(&self.current).copied().unwrap_or_default();
        let is_fast =
            counts.speed.as_deref() == Some("fast") && !self.current.ends_with(FAST_SUFFIX);
        let premiums = Premiums {
            is_fast: known.is_fast || is_fast,
            is_in_us: known.is_in_us || counts.inference_geo.as_deref() == Some("us"),
        };
        if premiums != known {
            if self.totals != Tokens::default() {
                // Counts that were reported under the earlier name move to the new one.
                out.push_back(self.usage(&self.current, Tokens::default()));
            }
            self.premiums.insert(self.current.clone(), premiums);
        }
        self.totals = counts.over(self.totals);
        let iterations = counts.iterations.as_deref().unwrap_or_default();
        if iterations.is_empty() {
            if !self.is_itemised {
                out.push_back(self.usage(&self.current, self.totals));
            }
            return;
        }
        self.is_itemised = true;
        // The first model has been reported already, so its counts must be replaced in any case.
        let mut models = BTreeMap::from([(&self.first, Tokens::default())]);
        for iteration in iterations {
            let is_fallback = iteration.kind.as_deref() == Some("fallback_message");
            let implied = if is_fallback { &self.current } else { &self.first };
            let model = iteration.model.as_ref().unwrap_or(implied);
            *models.entry(model).or_default() += iteration.over(Tokens::default());
        }
        let mut models = Vec::from_iter(models);
        models.sort_by_key(|(model, _)| **model == self.current);
        out.extend(models.into_iter().map(|(model, used)| self.usage(model, used)));
    }

    /// Tokens that have a price of their own are reported under a name of their own.
    fn usage(&self, model: &str, tokens: Tokens) -> ModelEvent {
        let premiums = self.premiums.get(model).copied().unwrap_or_default();
        let place = if premiums.is_in_us { US_SUFFIX } else { "" };
        let speed = if premiums.is_fast { FAST_SUFFIX } else { "" };
        ModelEvent::Usage(format!("{model}{place}{speed}"), tokens)
    }
}
