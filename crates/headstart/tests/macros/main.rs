//! `#[tool]`, as its users meet it.
#![cfg(feature = "macros")]

mod calls;
pub mod lints;
mod specs;
