//! An agent runtime that starts each tool call while the model is still writing the next.
#![allow(dead_code, unused_imports)]

mod effects;
mod error;
mod json;
pub mod message;
pub mod model;
mod util;

pub use crate::{
    effects::{Effects, Resource},
    error::{BoxError, Error, ErrorKind},
    json::Json,
};
