//! What a session knows of its own voice.

use std::sync::Mutex;

use super::{run::RunState, session::SessionState};
use crate::{history::Said, util::lock};

/// What has been [said](super::Session::say), and is not on record yet.
///
/// A run stores its own words along with its next round, so that no request waits for them. The
/// session's driver stores the rest between runs.
#[derive(Default)]
pub(crate) struct UnstoredWords(pub(crate) Mutex<Vec<Said>>);

impl SessionState {
    /// Takes the unstored words that are `wanted`.
    pub(crate) fn take_words(&self, wanted: impl Fn(&Said) -> bool) -> Vec<Said> {
        let Some(words) = self.slots.find::<UnstoredWords>() else { return Vec::new() };
        lock(&words.0).extract_if(.., |said| wanted(said)).collect()
    }
}

impl RunState {
    /// Whether the run's text is [spoken](super::Session::set_spoken) as it comes. That of a
    /// sub-agent or of a typed answer is for a program.
    pub(crate) fn is_spoken(&self) -> bool {
        self.parent.is_none()
            && self.options.answer.is_none()
            && lock(&self.session().settings).is_spoken
    }

    pub(crate) fn take_words(&self) -> Vec<Said> {
        self.session().take_words(|said| said.run == self.emitter.run)
    }

    /// Adds what was spoken of a refused reply, between the words said before it and after it.
    pub(crate) fn add_refused_words(&self, text: String) {
        let words = self.session().slots.get::<UnstoredWords>();
        let mut words = lock(&words.0);
        let run = self.emitter.run;
        let later = words.iter().position(|said| said.run == run && !said.is_early);
        let position = later.unwrap_or(words.len());
        words.insert(position, Said { is_refused: true, ..Said::new(run, text) });
    }

    /// Notes that a reply has its first word, after all that the run has said so far.
    pub(crate) fn begin_speaking(&self) {
        let Some(words) = self.session().slots.find::<UnstoredWords>() else { return };
        for said in lock(&words.0).iter_mut().filter(|said| said.run == self.emitter.run) {
            said.is_early = true;
        }
    }

    /// Takes the words that were said before the reply's, to be stored before it.
    pub(crate) fn take_early_words(&self) -> Vec<Said> {
        let early = self.session().take_words(|said| said.run == self.emitter.run && said.is_early);
        early.into_iter().map(|said| Said::new(said.run, said.text)).collect()
    }
}
