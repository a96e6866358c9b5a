//! The message that takes the place of summarised ones.
//!
//! A summary is a model's words, and can leave anything out. So what the user said and attached, and
//! the results that tools have pinned, are repeated beside it as far as there is room.

use std::collections::{BTreeMap, HashSet};

use serde_json::json;

use super::{Entry, History, blocks::estimate, note};
use crate::{
    message::{Author, Block, MediaSource, Message, Notice, Role},
    util::clip,
};

/// The most of the task that is repeated beside the summary, or shown to the summariser.
pub(crate) const MAX_TASK_BYTES: usize = 16 << 10;
/// The most that is repeated besides the task, however large the window.
const MAX_TOKENS: u64 = 32_000;
/// How many of the attachments and pinned results that do not fit are named.
const MAX_NAMED: usize = 16;
const SOURCE: &str = "summary_of_earlier_messages";

/// How much may be repeated beside a summary.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RepeatLimit {
    pub(crate) tokens: u64,
    /// Whether a request was too long. A document whose size can only be guessed may be the cause.
    pub(crate) has_overflowed: bool,
}

impl History {
    /// The entry that replaces the first `dropped` messages with a summary. The task is repeated
    /// after it, unless it is in the messages that stay.
    pub(crate) fn compacting(
        &self,
        dropped: usize,
        summary: &str,
        task: &str,
        allowance: RepeatLimit,
    ) -> Entry {
        let older = self.messages.iter().take(dropped).skip(self.begins_with_summary().into());
        let replaced: Vec<&Message> = self.archive.messages.iter().chain(older).collect();
        let mut repeated = Repeated {
            blocks: BTreeMap::new(),
            tokens_left: allowance.tokens.min(MAX_TOKENS),
            names_left: MAX_NAMED,
        };
        repeated.add_prompts(&replaced, task);
        repeated.add_pinned_results(&replaced);
        repeated.add_attachments(&replaced, allowance.has_overflowed);

        let mut summary = vec![Notice::new(SOURCE, json!(summary)).to_block()];
        summary.extend(repeated.blocks.into_values());
        let has_task = |kept: &Message| {
            kept.role() == Role::User && Block::join_text(kept.blocks()).contains(task)
        };
        if !task.trim().is_empty() && !self.messages.iter().skip(dropped).any(has_task) {
            let task = format!("The task, as first given:\n{}", clip(task, MAX_TASK_BYTES));
            summary.push(Block::text(task).with_author(Author::Runtime));
        }
        Entry::Compacted { dropped, summary, keeps_reasoning: self.has_reasoning_to_keep(dropped) }
    }
}

pub(super) fn is_summary(message: &Message) -> bool {
    let first = message.blocks().first().filter(|it| it.added_by() == Some(&Author::Notice));
    let notice = first.and_then(Block::as_text).and_then(Notice::parse);
    notice.is_some_and(|notice| notice.source() == SOURCE)
}

/// The index of a message, and that of one of its blocks.
type Place = (usize, usize);

/// The blocks that follow a summary, in the order of the conversation.
struct Repeated {
    blocks: BTreeMap<Place, Block>,
    tokens_left: u64,
    names_left: usize,
}

impl Repeated {
    /// Gives up to half of the room to the first prompt, which most often sets the task, and then to
    /// the latest ones.
    fn add_prompts(&mut self, messages: &[&Message], task: &str) {
        let task = format!("\n{task}\n");
        let mut prompts = users_blocks(messages)
            .filter_map(|(place, block)| Some((place, block.as_text()?)))
            .filter(|(_, text)| !task.contains(&format!("\n{text}\n")));
        let reserved = self.tokens_left / 2;
        self.tokens_left -= reserved;
        // At three bytes to a token, one prompt takes at most two thirds of what prompts may.
        let max_bytes = MAX_TASK_BYTES.min(self.tokens_left as usize * 2);
        let mut seen = HashSet::new();
        for (place, text) in prompts.next().into_iter().chain(prompts.rev()) {
            let block = Block::text(format!("The user said earlier:\n{}", clip(text, max_bytes)));
            if seen.insert(text) {
                self.add(place, estimate(&block), block);
            }
        }
        self.tokens_left += reserved;
    }

    fn add_pinned_results(&mut self, messages: &[&Message]) {
        let mut seen = HashSet::new();
        for (at, pair) in messages.windows(2).enumerate().rev() {
            for (index, (call, result)) in pair[0].calls().zip(pair[1].results()).enumerate() {
                if !result.pinned || !seen.insert((&call.name, call.input.as_str())) {
                    continue;
                }
                let call = format!("{} {}", call.name, clip(call.input.as_str(), 200));
                let block = Block::text(format!("Your call {call} returned:\n{}", result.text()));
                if !self.add((at, index), estimate(&block), block) {
                    let text =
                        format!("You had called {call}. Call it again if you need its result.");
                    self.name((at, index), &text);
                }
            }
        }
    }

    fn add_attachments(&mut self, messages: &[&Message], has_overflowed: bool) {
        for (place, block) in users_blocks(messages).rev() {
            let (Block::Image(media) | Block::Document(media)) = block else { continue };
            let tokens = match (block, &media.source) {
                (Block::Image(_), _) => estimate(block),
                (_, MediaSource::Base64(data)) if media.media_type.starts_with("text/") => {
                    data.len() as u64 / 4
                }
                _ if has_overflowed => u64::MAX,
                (_, MediaSource::Base64(data)) => estimate(block).max(data.len() as u64 / 40),
                _ => estimate(block),
            };
            if !self.add(place, tokens, block.clone()) {
                let kind = clip(&media.media_type, 100);
                let text = format!(
                    "The user had attached a file ({kind}) that you can no longer see. Ask for it \
                     again if you need it."
                );
                self.name(place, &text);
            }
        }
    }

    /// Adds a block if it fits, and returns whether it did.
    fn add(&mut self, place: Place, tokens: u64, block: Block) -> bool {
        let Some(left) = self.tokens_left.checked_sub(tokens) else { return false };
        self.tokens_left = left;
        self.blocks.insert(place, block.with_author(Author::Runtime));
        true
    }

    fn name(&mut self, place: Place, text: &str) {
        if self.names_left > 0 {
            self.names_left -= 1;
            self.blocks.insert(place, note(text));
        }
    }
}

/// What the user has said and attached, as the model read it.
fn users_blocks<'a>(
    messages: &[&'a Message],
) -> impl DoubleEndedIterator<Item = (Place, &'a Block)> {
    let from_user = messages.iter().enumerate().filter(|(_, it)| it.role() == Role::User);
    let blocks = from_user.flat_map(|(at, message)| {
        message.blocks().iter().enumerate().map(move |(index, block)| ((at, index), block))
    });
    blocks.filter(|(_, block)| matches!(block.added_by(), None | Some(Author::Rewritten(_))))
}
