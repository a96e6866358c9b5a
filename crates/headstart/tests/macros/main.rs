//! `#[tool]`, as its users meet it.
#![cfg(feature = "macros")]

pub mod lints;
mod specs;
