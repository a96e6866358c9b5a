//! The models of [headstart](https://docs.rs/headstart) that are reached over HTTP: [`Anthropic`],
//! [`OpenAi`] for Chat Completions and [`Responses`], and the [`transport`] beneath them.
//!
//! `headstart` re-exports all of it in `headstart::model`, whose paths the examples here use, and
//! has the same features: `tls`, `tls-no-provider` and `websocket`.

mod anthropic;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod openai;
mod responses;
mod sse;
pub mod transport;
mod wire;

pub use crate::{
    anthropic::{
        Anthropic, AnthropicBuilder, Effort, PromptCache, ThinkingDisplay, ThinkingMode, ToolSearch,
    },
    openai::{OpenAi, OpenAiBuilder},
    responses::{Responses, ResponsesBuilder},
};
