//! Which rounds give way to a summary. No I/O.

use std::collections::HashSet;

use crate::{
    history::{History, RepeatLimit},
    message::{Message, Role, ToolSpec},
};

/// What stays takes at most this share of the size at which a summary is begun, so that the next
/// summary is some rounds away.
const KEPT_SHARE: f64 = 0.6;
/// What is repeated beside a summary takes at most this share of that size.
const REPEATED_SHARE: f64 = 0.15;
/// Ahead of the limit, a summary is worth its request only if it replaces this share of that size.
const WORTHWHILE_SHARE: f64 = 0.125;

/// What decides how much of a history stays.
#[derive(Clone, Copy, Debug)]
pub(super) struct Room {
    /// The size of request, in tokens, at which a summary is begun.
    trigger: f64,
    /// Roughly the tokens of the system prompt and the tools, which no summary frees.
    preamble: u64,
    keep_rounds: usize,
}

impl Room {
    pub(super) fn new(
        trigger: f64,
        keep_rounds: usize,
        system: Option<&str>,
        tools: &[ToolSpec],
    ) -> Self {
        let in_prompt = tools.iter().filter(|tool| !tool.is_deferred());
        let sizes = in_prompt.map(|tool| tool.description().len() + tool.schema().as_str().len());
        let bytes = system.map_or(0, str::len) + sizes.sum::<usize>();
        Self { trigger, preamble: bytes as u64 / 4, keep_rounds }
    }

    pub(super) fn allowance(self, has_overflowed: bool) -> RepeatLimit {
        RepeatLimit { tokens: (self.trigger * REPEATED_SHARE) as u64, has_overflowed }
    }
}

impl History {
    /// How many messages to drop. Up to `keep_rounds` rounds stay, and fewer if they would leave
    /// too little room. The latest is not dropped for its size, since the model has yet to read it.
    pub(super) fn older_rounds(&self, room: Room) -> Option<usize> {
        let ends = self.round_ends();
        // A paused reply is what the provider goes on from.
        let keep = room.keep_rounds.max(self.is_paused().into());
        let leaving = |rounds: usize| ends.len().saturating_sub(rounds.saturating_add(1));
        let choices = ends.get(leaving(keep)..=leaving(keep.min(1)))?;
        let too_small = choices.partition_point(|&dropped| {
            self.tokens as f64 - self.freed_by(dropped, room) > room.trigger * KEPT_SHARE
        });
        choices.get(too_small).or(choices.last()).copied()
    }

    /// Like [`older_rounds`](Self::older_rounds), unless dropping them would free next to nothing.
    pub(super) fn rounds_worth_dropping(&self, room: Room) -> Option<usize> {
        let dropped = self.older_rounds(room)?;
        (self.freed_by(dropped, room) >= room.trigger * WORTHWHILE_SHARE).then_some(dropped)
    }

    /// How many messages to drop when no whole round is left: all but the last. Without this, one
    /// prompt that is too long would fail every run after it.
    pub(super) fn older_messages(&self) -> Option<usize> {
        let dropped = self.messages.len().checked_sub(1).filter(|_| !self.is_mid_turn())?;
        (dropped > usize::from(self.begins_with_summary())).then_some(dropped)
    }

    /// The number of messages at the end of each round. A round is a reply and its results, with
    /// the user's messages that led to it; no call is parted from its result.
    pub(super) fn round_ends(&self) -> Vec<usize> {
        let mut server_calls = HashSet::new();
        let mut ends = Vec::new();
        for (at, message) in self.messages.iter().enumerate() {
            message.blocks().iter().for_each(|block| block.track_server_calls(&mut server_calls));
            let ends_round = match message.role() {
                Role::Assistant => message.calls().next().is_none() && !message.is_said(),
                _ => message.results().next().is_some(),
            };
            if ends_round && server_calls.is_empty() {
                ends.push(at + 1);
            }
        }
        ends
    }

    /// Roughly the tokens of the first `dropped` messages. The provider counts only the whole
    /// request, so that count is divided among the messages by their size.
    fn freed_by(&self, dropped: usize, room: Room) -> f64 {
        let size = |messages: &[Message]| {
            let sizes = messages.iter().map(|it| self.tokens_with(it.blocks()) - self.tokens);
            sizes.sum::<u64>() as f64
        };
        let share = size(&self.messages[..dropped]) / size(&self.messages).max(1.0);
        share * self.tokens.saturating_sub(room.preamble) as f64
    }
}
