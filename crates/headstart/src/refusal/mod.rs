//! Replies that a provider accepted and that are still no good: [`reply`] and [`loops`].
//!
//! The search for a request that the provider accepts is in `headstart-model`.

mod loops;
mod reply;

pub(crate) use headstart_model::internal::refusal::*;

pub use self::loops::LoopGuard;
pub(crate) use self::{
    loops::{Repetition, Rounds},
    reply::{NonAnswer, truncation_warning},
};
