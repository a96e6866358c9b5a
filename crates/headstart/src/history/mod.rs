//! A session's past. It changes only by applying an [`Entry`], so resuming is replaying.

mod alignment;
mod archive;
mod audit;
mod blocks;
mod compaction;
mod entry;
mod envelope;
mod fold;
mod heard;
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
mod round;
mod said;
mod speakers;
mod summary;
mod suspension;
mod thinking;
mod truncation;
mod values;
mod writes;

pub(crate) use self::{
    alignment::{Letter, common_start, is_between_words, letters},
    blocks::{drop_rejected_blocks, estimate},
    entry::{Deferred, Entry, Needs, StoredOptions},
    fold::History,
    import::import,
    inbox::{InboxItem, InboxKind, note},
    journal::Journal,
    lease::Holder,
    postponed::Postponed,
    said::{GO_ON, Said, without_said_words},
    summary::{MAX_TASK_BYTES, RepeatLimit},
};
pub use self::{archive::Transcript, compaction::Compaction};
