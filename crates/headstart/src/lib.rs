//! An agent runtime that starts each tool call while the model is still writing the next.
//!
//! Calls that are independent overlap, calls that conflict keep their order, and results go back in
//! call order. A run is as fast as its critical path, with the result of running the calls one by
//! one. A write never runs twice, and a cut call never runs.
//!
//! ```no_run
//! use headstart::{Agent, model::Anthropic, tool};
//!
//! /// Current weather for one city.
//! #[tool(pure)]
//! async fn weather(city: String) -> String {
//!     format!("18 °C and clear in {city}")
//! }
//!
//! # async fn run() -> Result<(), headstart::Error> {
//! let agent = Agent::builder(Anthropic::from_env("claude-sonnet-5-6")?).tool(weather()).build()?;
//! let outcome = agent.query("Is it warmer in Tokyo or Osaka?").await?;
//! println!("{}", outcome.text);
//! # Ok(()) }
//! ```
//!
//! | to | see |
//! |---|---|
//! | configure an agent | [`AgentBuilder`] |
//! | write tools, and say what they touch | [`mod@tool`], [`Effects`] |
//! | choose a model, or bring your own | [`model`] |
//! | watch a run | [`session::Run`], [`event`] |
//! | hold a conversation, steer it and keep it | [`session`], [`store`] |
//! | decide what may run | [`policy`] |
//! | start reads and requests before they are asked for | [`read_ahead`] |
//! | use only the scheduler, in a loop of your own | [`schedule`] |
//!
//! # Features
//!
//! | feature | on by default | adds |
//! |---|---|---|
//! | `http` | yes | the Anthropic, Chat Completions and Responses models |
//! | `macros` | yes | `#[tool]` |
//! | `tls` | yes | HTTPS, through rustls with aws-lc |
//! | `tls-no-provider` | no | HTTPS, through rustls with the provider that the application installs |
//! | `websocket` | no | Responses over a WebSocket |

mod agent;
mod call;
mod context;
mod effects;
mod engine;
mod error {
    pub use headstart_model::{BoxError, Error, ErrorKind};
}
pub mod event;
mod history;
mod json;
#[cfg(feature = "macros")]
#[doc(hidden)]
pub mod macro_support;
pub mod model;
pub mod policy;
pub mod read_ahead;
mod refusal;
mod request;
pub mod schedule;
mod scope;
pub mod session;
mod speculator;
mod stage;
pub mod store;
pub mod tool;
mod util;

#[cfg(feature = "macros")]
pub use headstart_macros::tool;
#[doc(inline)]
pub use headstart_model::message;

pub use headstart_schedule::Dispatch;

pub use crate::{
    agent::{Agent, AgentBuilder},
    call::ToolService,
    context::RunContext,
    effects::{Effects, Resource},
    error::{BoxError, Error, ErrorKind},
    history::Compaction,
    json::Json,
    refusal::LoopGuard,
    request::{ModelCall, RequestService},
    scope::Budget,
};
