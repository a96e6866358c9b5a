//! The messages that summaries have replaced, kept within a bound.

use std::{collections::HashSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{History, blocks::size, writes::Writes};
use crate::{
    message::{Author, Block, MediaSource, Message},
    util::clip,
};

const MAX_BYTES: usize = 4 << 20;
/// Attachments have a bound of their own, so that a few photographs do not push the words out.
const MAX_ATTACHMENT_BYTES: usize = 8 << 20;
const MAX_RESULT_BYTES: usize = 2000;
/// Roughly the memory that a message, and each of its blocks, takes besides its text.
const OVERHEAD_BYTES: usize = 160;

/// A whole conversation, for a screen to show. See
/// [`Session::transcript`](crate::session::Session::transcript).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Transcript {
    /// The messages that summaries have replaced, the later ones, and any reply that is suspended,
    /// with what has been said since. It holds no summary.
    ///
    /// Those that were replaced have no reasoning and no provider's blocks, and their results are
    /// cut to 2,000 bytes of text.
    pub messages: Vec<Message>,
    /// How many messages came before the first, and were let go to keep the bound. The sum of this
    /// and a message's position stays the same when the history is compacted.
    pub omitted: usize,
    replaced: usize,
    has_summary: bool,
}

impl Transcript {
    /// The index that the message at `position` has in the history, as a
    /// [rewind](crate::session::Session::rewind) takes it. `None` if a summary has replaced it.
    pub fn index_of(&self, position: usize) -> Option<usize> {
        Some(position.checked_sub(self.replaced)? + usize::from(self.has_summary))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Archive {
    pub(super) messages: Arc<Vec<Message>>,
    /// How many messages came before those.
    omitted: usize,
    /// The writes in the omitted messages.
    pub(super) omitted_writes: Writes,
}

impl Archive {
    pub(super) fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.omitted == 0
    }

    /// Adds messages, and lets go of the oldest beyond the bounds. `writes` has the ids of the calls
    /// that wrote.
    pub(super) fn extend(&mut self, replaced: &[Message], writes: &HashSet<String>) {
        let messages = Arc::make_mut(&mut self.messages);
        for message in replaced {
            messages.push(Message::new(message.role(), message.blocks().iter().filter_map(slim)));
        }
        let (mut room, mut room_for_attachments) = (MAX_BYTES, MAX_ATTACHMENT_BYTES);
        let mut first_kept = messages.len();
        for message in messages.iter_mut().rev() {
            let attached: usize = message.blocks().iter().map(attached_bytes).sum();
            match room_for_attachments.checked_sub(attached) {
                Some(left) => room_for_attachments = left,
                None => *message = Message::new(message.role(), message.blocks().iter().map(named)),
            }
            let bytes: usize = message.blocks().iter().map(bytes_in_memory).sum();
            let Some(left) = room.checked_sub(bytes + OVERHEAD_BYTES) else { break };
            (room, first_kept) = (left, first_kept - 1);
        }
        // Results go with their calls.
        if messages.get(first_kept).is_some_and(|first| first.results().next().is_some()) {
            first_kept += 1;
        }
        self.omitted_writes.add_from(&messages[..first_kept], writes);
        self.omitted = self.omitted.saturating_add(first_kept);
        messages.drain(..first_kept);
    }
}

impl History {
    /// How many messages the summary stands for, if the history begins with one.
    pub(crate) fn summarised_count(&self) -> Option<usize> {
        self.begins_with_summary().then(|| self.archive.omitted + self.archive.messages.len())
    }

    pub(crate) fn transcript(&self) -> Transcript {
        let current = self.messages.iter().skip(self.begins_with_summary().into());
        let settled = self.archive.messages.iter().chain(current).cloned();
        Transcript {
            messages: settled.chain(self.pending_messages()).chain(self.held_messages()).collect(),
            omitted: self.archive.omitted,
            replaced: self.archive.messages.len(),
            has_summary: self.begins_with_summary(),
        }
    }
}

/// What is kept of a block.
fn slim(block: &Block) -> Option<Block> {
    match block {
        Block::Thinking(_) | Block::Vendor(_) => None,
        Block::Text(text) => {
            let mut text = text.clone();
            text.vendor = None;
            Some(Block::Text(text))
        }
        Block::Call(call) => {
            let mut call = call.clone();
            call.vendor = None;
            Some(Block::Call(call))
        }
        Block::Result(result) => {
            let mut result = result.clone();
            let most = if result.pinned { usize::MAX } else { MAX_RESULT_BYTES };
            result.content = [Block::text(clip(&result.text(), most))].into();
            Some(Block::Result(result))
        }
        block => Some(block.clone()),
    }
}

/// Roughly the memory that a block takes, less any attachment.
fn bytes_in_memory(block: &Block) -> usize {
    let users_words = match block.added_by() {
        Some(Author::Rewritten(words) | Author::Refused(words)) => words.len(),
        _ => 0,
    };
    size(block) + users_words + OVERHEAD_BYTES
}

fn attached_bytes(block: &Block) -> usize {
    let (Block::Image(media) | Block::Document(media)) = block else { return 0 };
    match &media.source {
        MediaSource::Base64(data) => data.len(),
        MediaSource::Url(url) => url.len(),
        _ => 0,
    }
}

/// The block, or the name of its type if it is an attachment.
fn named(block: &Block) -> Block {
    let (Block::Image(media) | Block::Document(media)) = block else { return block.clone() };
    let name = Block::text(format!("[{}]", media.media_type));
    match block.added_by().cloned() {
        Some(author) => name.with_author(author),
        None => name,
    }
}
