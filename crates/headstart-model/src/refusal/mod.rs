//! What to do when a provider refuses a request. No I/O.
//!
//! A refused request is changed and sent again. The history is left as it is, so a change that did
//! not help costs nothing, and another model still sees everything.
//!
//! | module | job |
//! |---|---|
//! | [`words`], [`clues`] | read an error |
//! | [`change`] | the changes, made by [`media`], [`messages`], [`schema`] and [`tools`] |
//! | [`wire`] | what passes between the policy and the built-in wires |
//! | [`candidates`] | which changes to try for an error, and in which order |
//! | [`search`] | tries them, within a bound, and decides what to keep |
//! | [`memory`] | what has been kept, for each model |

mod candidates;
mod change;
mod clues;
mod media;
mod memory;
mod messages;
mod schema;
mod search;
mod tools;
mod wire;
mod words;

pub(crate) use self::change::differ;
pub use self::{
    change::Draft,
    clues::{is_blocked, is_too_long, is_unparsed_call},
    memory::{Learned, Memory},
    search::{Accepted, Remedy, Search},
    tools::{RefusedTools, find_refused_tools},
    wire::{Adjustments, Sent},
    words::Words,
};
