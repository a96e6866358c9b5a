//! A session's past. It changes only by applying an [`Entry`], so resuming is replaying.

mod archive;
mod audit;
mod compaction;
mod entry;
mod envelope;
mod fold;
mod import;
mod inbox;
mod journal;
mod lease;
mod legacy;
mod recovery;
mod results;
mod rewind;
mod suspension;
mod thinking;
mod truncation;
mod writes;

pub use self::{archive::Transcript, compaction::Compaction};
pub(crate) use self::{
    entry::{Deferred, Entry},
    fold::{History, drop_rejected_blocks},
    import::import,
    inbox::{InboxItem, InboxKind, note},
    journal::Journal,
    lease::Holder,
};
