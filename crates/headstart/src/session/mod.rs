//! Conversations: one history, many runs, and notices in between.

mod directory;
mod driver;
mod editing;
mod handle;
mod inbox;
mod inherited;
mod lifecycle;
mod queue;
mod run;
mod settings;
mod speech;
mod stored;
mod subscription;
mod suspended;
mod timer;
mod typed;
mod value;
mod voice;

pub use self::{
    directory::Directory, editing::Rewound, inbox::Receipt, run::Run, subscription::Events,
    timer::Timer, value::Stored,
};
pub(crate) use self::{
    editing::create,
    lifecycle::{open, shut_down, start, start_under},
    queue::RunQueue,
    stored::{delete, delete_prefix, list},
};
pub use crate::{call::Task, context::Session, history::Transcript};
