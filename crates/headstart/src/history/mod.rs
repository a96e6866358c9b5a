//! A session's past. It changes only by applying an [`Entry`], so resuming is replaying.

mod archive;
mod audit;
mod blocks;
mod compaction;
mod entry;
mod envelope;
mod fold;
mod import;
mod inbox;
mod journal;
mod lease;
mod legacy;
mod postponed;
mod recovery;
mod refused;
mod results;
mod rewind;
mod summary;
mod suspension;
mod thinking;
mod truncation;
mod values;
mod writes;

pub use self::{archive::Transcript, compaction::Compaction};
pub(crate) use self::{
    blocks::{drop_rejected_blocks, estimate},
    entry::{Deferred, Entry, Needs, StoredOptions},
    fold::History,
    import::import,
    inbox::{InboxItem, InboxKind, note},
    journal::Journal,
    lease::Holder,
    postponed::Postponed,
    summary::{MAX_TASK_BYTES, RepeatLimit},
};
