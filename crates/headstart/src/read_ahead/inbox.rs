//! What a session's [speculator](crate::speculator) has yet to hear. Later news replaces earlier, so
//! it is bounded, and nobody who has news waits.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, OnceLock, Weak},
};

use tokio::sync::Notify;
use tracing::Span;

use crate::{
    context::{RunContext, SessionState},
    message::{Message, ToolSpec},
    util::lock,
};

const MAX_LESSONS: usize = 8;

/// The speculator's task owns it, and the session only finds it. It holds contexts, which would
/// otherwise keep their session alive.
#[derive(Default)]
pub(crate) struct Inbox {
    pub(crate) news: Mutex<News>,
    pub(crate) changed: Notify,
}

#[derive(Default)]
pub(crate) struct News {
    /// Whether a run is under way. A draft has to wait for its end, when the history is known.
    pub(crate) is_running: bool,
    /// Set when all that has been guessed so far is void.
    pub(crate) starts_afresh: bool,
    pub(crate) heard: Option<Heard>,
    pub(crate) asked: Option<Arc<Asked>>,
    /// Real requests whose replies have ended, for the predictors to learn from.
    pub(crate) lessons: VecDeque<Arc<Asked>>,
}

/// What the person has said so far: the prompt of a context that belongs to no run.
pub(crate) struct Heard {
    pub(crate) cx: RunContext,
    /// The span in which the application passed the words on.
    pub(crate) span: Span,
    /// Whether it may be the whole turn.
    pub(crate) is_draft: bool,
}

/// A request that the loop has really made.
pub(crate) struct Asked {
    pub(crate) cx: RunContext,
    pub(crate) span: Span,
    /// The history, as it was before any hook.
    pub(crate) messages: Arc<Vec<Message>>,
    pub(crate) rounds: u32,
    pub(crate) offered: Arc<[ToolSpec]>,
    pub(crate) answer: Answer,
}

/// What is known of a reply.
#[derive(Default)]
pub(crate) struct Answer {
    /// Set once it has something that no predicted reply has, such as text.
    pub(crate) has_words: OnceLock<()>,
    /// Set when it is over: to its message, if it ended cleanly.
    pub(crate) ended: OnceLock<Option<Message>>,
}

/// A session's slot for the way to its inbox.
#[derive(Default)]
pub(crate) struct Address(pub(crate) Mutex<Weak<Inbox>>);

/// Changes the news, if the session has a speculator, and wakes that.
pub(crate) fn tell<T>(session: &SessionState, change: impl FnOnce(&mut News) -> T) -> Option<T> {
    let address = session.slots.find::<Address>()?;
    // Held throughout, so that the speculator cannot end between being found and being told.
    let address = lock(&address.0);
    let inbox = address.upgrade()?;
    let changed = change(&mut lock(&inbox.news));
    inbox.changed.notify_one();
    Some(changed)
}

/// Has the speculator look again, because a guess or a reply has got further.
pub(crate) fn wake(session: &SessionState) {
    tell(session, |_| {});
}

/// Whether the speculator has yet to hear that all it has guessed is void.
pub(super) fn starts_afresh(session: &SessionState) -> bool {
    let inbox = lock(&session.slots.get::<Address>().0).upgrade();
    inbox.is_none_or(|inbox| lock(&inbox.news).starts_afresh)
}

impl News {
    pub(crate) fn add_lesson(&mut self, asked: Arc<Asked>) {
        if self.lessons.len() < MAX_LESSONS {
            self.lessons.push_back(asked);
        }
    }
}
