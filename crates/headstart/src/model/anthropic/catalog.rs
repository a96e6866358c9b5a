//! Prices and context windows, as listed in December 2026.

use crate::message::Price;

const MILLION: u64 = 1_000_000;

const MODELS: &[(&str, Price, u64)] = &[
    ("claude-fable-5-2", listed(8.0, 40.0, 0.20), MILLION),
    ("claude-fable-5-1", listed(10.0, 50.0, 0.25), MILLION),
    ("claude-opus-5-6", listed(4.0, 20.0, 0.20), MILLION),
    ("claude-opus-5-5", listed(4.0, 20.0, 0.20), MILLION),
    ("claude-opus-5", listed(5.0, 25.0, 0.50), MILLION),
    ("claude-opus-4-8", listed(5.0, 25.0, 0.50), MILLION),
    ("claude-sonnet-5-6", listed(2.0, 10.0, 0.10), MILLION),
    ("claude-sonnet-5-5", listed(2.0, 10.0, 0.10), MILLION),
    ("claude-sonnet-4-6", listed(3.0, 15.0, 0.30), MILLION),
    ("claude-haiku-5-5", listed(0.10, 0.50, 0.01).with_long_prompt(100_000, 5.0), MILLION),
    ("claude-haiku-4-5", listed(1.0, 5.0, 0.10), 200_000),
];

const fn listed(input: f64, output: f64, cache_read: f64) -> Price {
    Price::new(input, output).with_cache(cache_read, input * 1.25, input * 2.0)
}

pub(super) fn price(model: &str) -> Option<Price> {
    find(model).map(|&(_, price, _)| price)
}

pub(super) fn context_window(model: &str) -> Option<u64> {
    find(model).map(|&(_, _, window)| window)
}

/// The id without a date such as `-20251001`.
pub(super) fn undated(model: &str) -> &str {
    match model.rsplit_once(['-', '@']) {
        Some((id, date)) if date.len() == 8 && date.bytes().all(|b| b.is_ascii_digit()) => id,
        _ => model,
    }
}

fn find(model: &str) -> Option<&'static (&'static str, Price, u64)> {
    MODELS.iter().find(|(id, ..)| *id == undated(model))
}
