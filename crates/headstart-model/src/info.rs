//! What a model says about itself.

use std::{fmt, sync::Arc};

use crate::{Model, message::Price};

type Prices = dyn Fn(&str) -> Option<Price> + Send + Sync;

/// All that the runtime knows of a [`Model`] besides its name. The default knows nothing.
///
/// A model that wraps another returns that model's info, and so keeps compaction and budgets working.
#[derive(Clone, Default)]
#[must_use]
pub struct ModelInfo {
    provider: Option<&'static str>,
    context_window: Option<u64>,
    searches_tools: bool,
    prices: Option<Arc<Prices>>,
    /// The names of the other models that may answer in this one's place.
    alternatives: Vec<String>,
}

impl ModelInfo {
    /// The info of a model that stands for `model`, and that any of `alternatives` may answer for.
    ///
    /// Each is charged at its own prices, the context window is the smallest that is known, and
    /// deferred tools are left to the provider only if every model searches them.
    pub fn of_group(model: &dyn Model, alternatives: &[Arc<dyn Model>]) -> Self {
        let mut group = model.info();
        let mut members = vec![(model.name().to_owned(), group.clone())];
        for other in alternatives {
            let (name, info) = (other.name().to_owned(), other.info());
            group.context_window =
                group.context_window.into_iter().chain(info.context_window).min();
            group.searches_tools &= info.searches_tools;
            group.alternatives.push(name.clone());
            group.alternatives.extend_from_slice(&info.alternatives);
            members.push((name, info));
        }
        group.with_prices(move |model| {
            // One model's built-in table must not override the price that another was given.
            let named = members.iter().filter(|(name, info)| {
                name == model || info.alternatives.iter().any(|name| name == model)
            });
            named.chain(&members).find_map(|(_, info)| info.price(model))
        })
    }

    /// Sets the [provider](Self::provider).
    pub fn with_provider(self, provider: &'static str) -> Self {
        Self { provider: Some(provider), ..self }
    }

    /// Sets the [context window](Self::context_window).
    pub fn with_context_window(self, tokens: impl Into<Option<u64>>) -> Self {
        Self { context_window: tokens.into(), ..self }
    }

    /// Sets whether the provider [searches tools](Self::searches_tools).
    pub fn with_tool_search(self, searches_tools: bool) -> Self {
        Self { searches_tools, ..self }
    }

    /// Sets the function that gives the [price](Self::price) of a model by its name.
    pub fn with_prices(
        self,
        prices: impl Fn(&str) -> Option<Price> + Send + Sync + 'static,
    ) -> Self {
        Self { prices: Some(Arc::new(prices)), ..self }
    }

    /// Who serves the model, as OpenTelemetry's `gen_ai.provider.name` spells it, or `custom`.
    pub fn provider(&self) -> &'static str {
        self.provider.unwrap_or("custom")
    }

    /// How many tokens fit in the context, if that is known. Without it a history is compacted
    /// only once the provider has said that it is too long.
    pub fn context_window(&self) -> Option<u64> {
        self.context_window
    }

    /// Whether the provider searches deferred tools itself, and so wants them all in the request.
    pub fn searches_tools(&self) -> bool {
        self.searches_tools
    }

    /// The price of a model named in a [`ModelEvent::Usage`](crate::ModelEvent::Usage), if it is
    /// known.
    pub fn price(&self, model: &str) -> Option<Price> {
        self.prices.as_ref()?(model)
    }
}

impl fmt::Debug for ModelInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelInfo")
            .field("provider", &self.provider())
            .field("context_window", &self.context_window)
            .field("alternatives", &self.alternatives)
            .finish_non_exhaustive()
    }
}

/// The name of the first model that has no price, among `model` and its alternatives.
pub fn unpriced(model: &dyn Model) -> Option<String> {
    let info = model.info();
    let mut names = [model.name()].into_iter().chain(info.alternatives.iter().map(String::as_str));
    names.find(|name| info.price(name).is_none()).map(str::to_owned)
}
