//! Speculation: starting reads and requests before the loop asks for them.
//!
//! A **guess** is a read or a request that starts early. The loop takes its result only if it then
//! makes exactly the same call or request, and nothing has been written that could change the result.
//! So unless a guess is [shown](Guess::shown), the person, the model and the journal see exactly what
//! they would have seen without it.
//!
//! A tool opts in with [`DynTool::read_ahead`](crate::tool::DynTool::read_ahead). Guesses follow from
//! a person's [draft](crate::session::Session::draft), and from what is [learned](Learner),
//! [predicted](Predictor) or [declared](ReadAhead::after).
//!
//! ```
//! use std::time::Duration;
//!
//! use headstart::{
//!     AgentBuilder,
//!     read_ahead::{Learner, ReadAhead},
//!     tool,
//! };
//!
//! /// One order, with its items.
//! #[tool(read_only, read_ahead = Duration::from_secs(60))]
//! async fn order(id: String) -> String {
//!     format!("Order {id} holds two teapots.")
//! }
//!
//! fn with_orders(agent: AgentBuilder) -> AgentBuilder {
//!     agent.tool(order()).read_ahead(ReadAhead::new().learn(Learner::new()).extra_requests(0.7))
//! }
//! ```

// This module holds the settings, the predictors and the two caches. `call::guess` and
// `request::guess` connect the caches to the stacks, and `speculator` fills them.

pub(crate) mod allowance;
pub(crate) mod compare;
mod config;
mod guess;
pub(crate) mod inbox;
pub(crate) mod key;
mod learn;
mod predict;
pub(crate) mod replies;
pub(crate) mod reply;
pub(crate) mod table;
mod wording;

pub use self::{
    config::{Guess, ReadAhead},
    learn::Learner,
    predict::{Conversation, Prediction, Predictor},
};
pub(crate) use self::{guess::GuessState, table::Claim, wording::has_same_words};
