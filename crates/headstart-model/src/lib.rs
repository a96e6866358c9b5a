//! Messages, errors and the [`Model`] trait of [headstart](https://docs.rs/headstart), with the
//! models that wrap other models. It has no HTTP client and no agent loop.
//!
//! Depend on this crate to publish a model of your own. An application uses `headstart`, which
//! re-exports all of it, and whose paths the examples here use.

mod assembler;
mod deadlines;
mod error;
mod event;
mod fallback;
mod hedge;
mod hermes;
mod info;
mod input;
mod input_reader;
#[doc(hidden)]
pub mod internal;
mod json;
mod layered;
mod memo;
pub mod message;
mod model;
mod race;
mod reader;
mod refusal;
mod reply;
mod request;
mod reroute;
mod tap;
mod tool_lists;
mod util;
mod wait;

use crate::{
    assembler::{Assembler, Step},
    deadlines::Deadlines,
    reader::Reader,
    tool_lists::ToolLists,
};
pub use crate::{
    error::{BoxError, Error, ErrorKind},
    event::{CallStart, ModelEvent, StopReason},
    fallback::Fallback,
    hedge::Hedge,
    hermes::Hermes,
    info::ModelInfo,
    input_reader::InputReader,
    json::Json,
    layered::{Layered, ModelService},
    model::{Model, ReplyStream, WarmUp},
    reply::Reply,
    request::{Request, RequestKind, ToolChoice},
};
