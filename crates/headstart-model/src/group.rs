//! What a wrapper says about itself when any of several models may answer for it.

use std::sync::Arc;

use crate::{Model, message::Price};

/// The price of the model that a reply names.
pub(crate) fn price<'a>(
    models: impl Iterator<Item = &'a Arc<dyn Model>> + Clone,
    name: &str,
) -> Option<Price> {
    // One model's built-in table must not override the price that another was given.
    let named = models.clone().filter(|model| model.name() == name);
    named.chain(models).find_map(|model| model.price(name))
}

/// The smallest context window that is known.
pub(crate) fn context_window<'a>(models: impl Iterator<Item = &'a Arc<dyn Model>>) -> Option<u64> {
    models.filter_map(|model| model.context_window()).min()
}

/// Deferred tools are left to the provider only if every model searches them.
pub(crate) fn searches_tools<'a>(mut models: impl Iterator<Item = &'a Arc<dyn Model>>) -> bool {
    models.all(|model| model.searches_tools())
}
