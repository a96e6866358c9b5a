//! Notices a model that makes the same calls, with the same results, again and again.

use std::{
    collections::VecDeque,
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use serde_json::Value;

use crate::message::{Block, MediaSource, Message, ToolCall};

/// The most rounds in a cycle that is noticed.
const MAX_PERIOD: usize = 4;

type IsPolling = dyn Fn(&ToolCall) -> bool + Send + Sync;

/// Stops a model that makes the same calls, and gets the same results, round after round.
///
/// The model is first told that it is in a loop. If it goes on for as long again, the run fails
/// with [`ErrorKind::Limit`](crate::ErrorKind::Limit). A loop is one round, or a cycle of up to
/// four. Set it with [`AgentBuilder::loop_guard`](crate::AgentBuilder::loop_guard).
///
/// ```
/// use headstart::LoopGuard;
///
/// let guard = LoopGuard::new().allow_polling(|call| call.name == "job_status");
/// ```
#[derive(Clone)]
pub struct LoopGuard {
    repeats: usize,
    is_polling: Option<Arc<IsPolling>>,
}

impl LoopGuard {
    /// A guard that tells the model when the same thing has happened four times, and ends the run at
    /// eight. It takes no call for polling.
    pub fn new() -> Self {
        Self { repeats: 4, is_polling: None }
    }

    /// Sets how many times the same thing happens before the model is told. The run ends at
    /// twice that. A value outside the range from 2 to 1,000 is replaced by the nearer end.
    #[must_use]
    pub fn repeats(self, repeats: usize) -> Self {
        Self { repeats: repeats.clamp(2, 1_000), ..self }
    }

    /// Sets which calls wait for something to change. No cycle that has such a call is a loop.
    #[must_use]
    pub fn allow_polling(
        self,
        is_polling: impl Fn(&ToolCall) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { is_polling: Some(Arc::new(is_polling)), ..self }
    }
}

impl Default for LoopGuard {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for LoopGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoopGuard").field("repeats", &self.repeats).finish_non_exhaustive()
    }
}

/// A loop, with how many times it has gone round.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Repetition {
    /// The model is to be told.
    Noticed(usize),
    /// It has been told, and has gone on.
    Hopeless(usize),
}

/// Digests of a run's latest rounds, newest first.
#[derive(Debug, Default)]
pub(crate) struct Rounds(VecDeque<u64>);

impl Rounds {
    /// Adds a reply and the message with its results.
    pub(crate) fn push(
        &mut self,
        guard: &LoopGuard,
        reply: &Message,
        results: &Message,
    ) -> Option<Repetition> {
        if guard.is_polling.as_deref().is_some_and(|is_polling| reply.calls().any(is_polling)) {
            self.0.clear();
            return None;
        }
        self.0.truncate(2 * guard.repeats * MAX_PERIOD);
        self.0.push_front(digest(reply, results));
        for period in 1..=MAX_PERIOD {
            let pairs = self.0.iter().zip(self.0.iter().skip(period));
            let rounds = period + pairs.take_while(|(later, earlier)| later == earlier).count();
            if rounds >= 2 * guard.repeats * period {
                return Some(Repetition::Hopeless(rounds / period));
            }
            if rounds >= guard.repeats * period {
                let is_news = rounds == guard.repeats * period;
                return is_news.then_some(Repetition::Noticed(guard.repeats));
            }
        }
        None
    }
}

/// Ids and the reply's text are left out, since they differ even in a loop.
fn digest(reply: &Message, results: &Message) -> u64 {
    let mut hasher = DefaultHasher::new();
    for call in reply.calls() {
        call.name.hash(&mut hasher);
        call.input.decode::<Value>().ok().hash(&mut hasher);
    }
    for block in results.results().flat_map(|result| result.content.iter()) {
        match block {
            Block::Image(media) | Block::Document(media) => match &media.source {
                MediaSource::Base64(data) => data.hash(&mut hasher),
                MediaSource::Url(url) => url.hash(&mut hasher),
                _ => {}
            },
            block => block.as_text().hash(&mut hasher),
        }
    }
    hasher.finish()
}
