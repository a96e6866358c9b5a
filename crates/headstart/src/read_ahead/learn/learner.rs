//! The predictor that learns while an agent works.

use std::{
    fmt,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard},
};

use serde_json::Value;

use super::{knowledge::Knowledge, saved, seen::Seen};
use crate::{
    error::Error,
    message::Message,
    read_ahead::{Conversation, Guess, Prediction, Predictor},
};

/// Learns, while an agent works, which reads the model asks for next, and where in the conversation
/// their inputs come from. Clones are the same learner.
///
/// It holds the names of tools and arguments, digests of field paths, and at most 65,536 weights.
/// It holds no text that a person or a tool has said. A path may pass through the key of a map,
/// though, and whoever guesses a whole path can check it against its digest.
///
/// An argument can come from a field, an item of a list, a key of a map, a line of text or words of
/// a prompt. It can also be a constant that the tool's schema names, `true`, `false`, or a whole
/// number up to 100. A value that the model works out, such as a date in another form or a list, is
/// not foreseen.
///
/// The learner looks at the latest 32 prompts and calls, until it has read 128 KiB. Of each it
/// takes 512 values of up to 128 bytes, and the first 16 of a list. It knows 64 forms of call with
/// up to 8 arguments each, and forgets the form that was used longest ago.
#[derive(Clone, Default)]
pub struct Learner(Arc<RwLock<Knowledge>>);

impl Learner {
    /// A learner that knows nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// What has been learned, as JSON text for [`load`](Self::load).
    pub fn save(&self) -> String {
        saved::write(&self.knowledge())
    }

    /// A learner that goes on from what one has [saved](Self::save), in this release or an earlier
    /// one.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`](crate::ErrorKind::Config) if the text is not what `save` wrote, or is
    /// in a later format.
    pub fn load(saved: &str) -> Result<Self, Error> {
        Ok(Self(Arc::new(saved::read(saved)?.into())))
    }

    fn knowledge(&self) -> RwLockReadGuard<'_, Knowledge> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Predictor for Learner {
    fn predict(&self, conversation: &Conversation) -> Vec<Prediction> {
        let seen = Seen::new(conversation.messages());
        let replies = self.knowledge().predict(&seen, conversation.tools());
        let predictions = replies.into_iter().map(|(calls, likelihood)| {
            let calls = calls.into_iter().map(|it| Guess::new(it.tool, Value::Object(it.input)));
            Prediction::new(calls, likelihood.into())
        });
        predictions.collect()
    }

    fn observe(&self, conversation: &Conversation, reply: &Message) {
        let (seen, calls) = (Seen::new(conversation.messages()), Vec::from_iter(reply.calls()));
        let mut knowledge = self.0.write().unwrap_or_else(PoisonError::into_inner);
        knowledge.learn(&seen, conversation.tools(), &calls);
    }
}

impl fmt::Debug for Learner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Learner").field("forms", &self.knowledge().forms.len()).finish()
    }
}
