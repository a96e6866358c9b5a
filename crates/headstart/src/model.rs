//! The contract between the runtime and a model, and the models that ship with it.

pub(crate) use headstart_model::internal::{
    Assembler, Deadlines, Reader, Step, ToolLists, take_over, tap, unpriced,
};
pub use headstart_model::{
    CallStart, Fallback, Hedge, Hermes, InputReader, Layered, Model, ModelEvent, ModelInfo,
    ModelService, Reply, ReplyStream, Request, RequestKind, StopReason, ToolChoice, WarmUp,
};
#[cfg(feature = "http")]
pub use headstart_providers::*;
