//! An agent runtime that starts each tool call while the model is still writing the next.

mod agent;
mod dispatch;
mod effects;
mod engine;
mod error;
pub mod event;
mod history;
mod json;
mod line;
#[cfg(feature = "macros")]
#[doc(hidden)]
pub mod macro_support;
pub mod message;
pub mod model;
pub mod policy;
mod scope;
pub mod session;
pub mod store;
pub mod tool;
mod util;

#[cfg(feature = "macros")]
pub use headstart_macros::tool;

pub use crate::{
    agent::{Agent, AgentBuilder},
    dispatch::{Dispatch, ToolService},
    history::Compaction,
    effects::{Effects, Resource},
    error::{BoxError, Error, ErrorKind},
    json::Json,
    scope::{Budget, RunContext},
};
