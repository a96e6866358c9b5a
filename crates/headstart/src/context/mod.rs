//! The runtime's state: one struct for each lifetime, each pointing at the one that outlives it.
//!
//! | struct | lives for | the application's handle |
//! |---|---|---|
//! | [`AgentState`] | as long as the agent or any of its sessions | `Agent` |
//! | [`SessionState`] | a conversation, while it is in memory | [`Session`] |
//! | [`RunState`] | one prompt's work | [`RunContext`] |
//! | [`Profile`] | one agent's part of a run, up to a hand-off | [`RunContext`] |
//! | [`ReplyState`] | one attempt at a reply, with its calls | none |
//! | [`CallState`] | one tool call | [`ToolContext`] and [`Call`] |
//!
//! A feature adds no field to them. Its settings are among the agent's `features`, and its state is in
//! its own layer or policy, or in the `slots` of the session or the run.
//!
//! The application may keep a handle for as long as it likes, so none of these structs owns
//! anything that would hold up another call. Places in line belong to the tasks that do the work.
//!
//! # Lock order
//!
//! A task that holds two locks takes them in this order:
//!
//! 1. the directory's lock on the id of a session that is being opened (async)
//! 2. the journal's append lock (async)
//! 3. [`SessionState::queue`]
//! 4. the journal's history
//! 5. a session's guesses, or the way to its speculator and then that one's news
//! 6. any other mutex, such as the scheduler's; nothing is locked under one of those
//!
//! The application's code runs under no mutex but those under which the two stacks apply its
//! layers, and that of a guessed reply, under which its model is polled. Its values are dropped
//! after a lock is released.

mod agent;
mod call;
mod options;
mod profile;
mod reply;
mod run;
mod session;
mod shared;
mod voice;

pub(crate) use self::{
    agent::AgentState,
    call::CallState,
    options::{AnswerFormat, Options},
    profile::Profile,
    reply::{FailedWrite, ReplyState},
    run::{ParentHold, RunState},
    session::SessionState,
    shared::SharedVersions,
    voice::UnstoredWords,
};
pub use self::{
    call::{Call, ToolContext},
    run::RunContext,
    session::Session,
};
