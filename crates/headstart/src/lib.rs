//! An agent runtime that starts each tool call while the model is still writing the next.
#![allow(dead_code, unused_imports)]

mod effects;
mod error;
pub mod event;
mod json;
mod line;
#[cfg(feature = "macros")]
#[doc(hidden)]
pub mod macro_support;
pub mod message;
pub mod model;
pub mod policy;
mod scope;
pub mod tool;
mod util;

#[cfg(feature = "macros")]
pub use headstart_macros::tool;

pub use crate::{
    effects::{Effects, Resource},
    error::{BoxError, Error, ErrorKind},
    json::Json,
    scope::{Budget, RunContext},
};
