//! What is to be spoken, and what has been.

use std::{collections::VecDeque, time::Duration};

use headstart::event::RunId;
use tokio::time::Instant;

use super::{Speech, sentences::Sentences};

/// How long the model must send nothing after a full stop for it to end the sentence.
const PAUSE: Duration = Duration::from_millis(100);
/// The pace of speech. Counting bytes roughly allows for scripts in which a character is a syllable.
const TIME_PER_BYTE: Duration = Duration::from_millis(70);
/// How much of one run's speech is remembered. It takes over an hour to say.
const MAX_SPOKEN_BYTES: usize = 64 << 10;
/// How many runs are remembered: of those that may be playing, and of those that have been stopped.
const MAX_RUNS: usize = 8;

pub(super) struct Speaker {
    sentences: Sentences,
    /// The run whose text is in `sentences`.
    streaming: Option<RunId>,
    /// Whether that text's block has not ended. If its reply breaks, the next one goes on with it.
    is_block_open: bool,
    pause_due: Option<Instant>,
    /// It is filled only when it is empty, so it holds no more than one event's text.
    ready: VecDeque<(Option<RunId>, Speech)>,
    /// Whether a sentence has been queued since the last [`Speech::Pause`].
    needs_pause: bool,
    /// The sentences of each run that has spoken since the person did, the latest run first.
    spoken: VecDeque<(Option<RunId>, String)>,
    /// Whether the person has spoken since. `spoken` stays, since an interrupt may follow their words.
    is_turn_over: bool,
    played_at: Instant,
    /// The runs that have been stopped, whose last events may still come.
    muted: VecDeque<RunId>,
}

impl Speaker {
    pub(super) fn new() -> Self {
        Self {
            sentences: Sentences::new("en"),
            streaming: None,
            is_block_open: false,
            pause_due: None,
            ready: VecDeque::new(),
            needs_pause: false,
            spoken: VecDeque::new(),
            is_turn_over: false,
            played_at: Instant::now(),
            muted: VecDeque::new(),
        }
    }

    pub(super) fn set_language(&mut self, code: &str) {
        self.sentences = Sentences::new(code);
    }

    /// Takes more of the model's text.
    pub(super) fn stream(&mut self, run: RunId, text: &str) {
        if !self.is_muted(run) {
            (self.streaming, self.pause_due) = (Some(run), Some(Instant::now() + PAUSE));
            self.is_block_open = true;
            let whole = self.sentences.push(text);
            self.queue(Some(run), whole);
        }
    }

    /// A block may end in mid-sentence, as before a citation.
    pub(super) fn end_block(&mut self) {
        self.is_block_open = false;
        self.release_whole_sentence();
    }

    pub(super) fn end_reply(&mut self) {
        if !self.is_block_open {
            self.flush();
        }
    }

    /// Takes a whole text of `run`.
    pub(super) fn speak(&mut self, run: RunId, text: &str) {
        if !self.is_muted(run) {
            self.queue_text(Some(run), text);
        }
    }

    /// Takes a whole text that is no part of a run's answer.
    pub(super) fn speak_unrecorded(&mut self, text: &str) {
        self.queue_text(None, text);
    }

    /// When to [release](Self::release_whole_sentence) a sentence, unless more text comes first.
    pub(super) fn pause_due(&self) -> Option<Instant> {
        self.pause_due
    }

    pub(super) fn release_whole_sentence(&mut self) {
        self.pause_due = None;
        let whole = self.sentences.take_if_whole();
        self.queue(self.streaming, whole);
    }

    /// Lets all of the model's text go, because no more follows for now.
    pub(super) fn flush(&mut self) {
        let rest = self.sentences.take_rest();
        self.queue(self.streaming, rest);
        self.pause();
    }

    pub(super) fn finish(&mut self) {
        self.flush();
        self.ready.push_back((None, Speech::Finished));
    }

    /// Drops all of `run` that has not been spoken, and all that is to come.
    pub(super) fn mute(&mut self, run: RunId) {
        if self.is_muted(run) {
            return;
        }
        self.muted.truncate(MAX_RUNS - 1);
        self.muted.push_front(run);
        self.ready.retain(|(of, _)| *of != Some(run));
        if self.streaming == Some(run) {
            self.sentences.take_rest();
        }
    }

    pub(super) fn is_muted(&self, run: RunId) -> bool {
        self.muted.contains(&run)
    }

    /// The next thing to speak, which counts as spoken from now on.
    pub(super) fn pop(&mut self) -> Option<Speech> {
        let (run, speech) = self.ready.pop_front()?;
        if let Speech::Sentence(text) = &speech {
            let bytes = text.len().min(MAX_SPOKEN_BYTES) as u32;
            self.played_at = self.played_at.max(Instant::now()) + TIME_PER_BYTE * bytes;
            self.remember(run, text);
        }
        Some(speech)
    }

    /// The runs that an interrupt has cut short, each with what was heard of it. The synthesiser plays
    /// runs in turn, so none after the one that has the `heard` words was played.
    pub(super) fn take_interrupted(&mut self, heard: &str) -> Vec<(RunId, String)> {
        let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let (spoken, wanted) = (std::mem::take(&mut self.spoken), letters(heard));
        let playing = spoken.iter().position(|(_, text)| letters(text).contains(&wanted));
        let unplayed = std::iter::repeat_n("", playing.unwrap_or(0));
        let runs = spoken.into_iter().zip(unplayed.chain([heard]));
        runs.filter_map(|((run, _), heard)| Some((run?, heard.to_owned()))).collect()
    }

    pub(super) fn spoken_of(&self, run: RunId) -> String {
        let of_run = self.spoken.iter().rev().filter(|(of, _)| *of == Some(run));
        let mut text: String = of_run.map(|(_, text)| text.as_str()).collect();
        text.truncate(text.floor_char_boundary(MAX_SPOKEN_BYTES));
        text
    }

    pub(super) fn played_at(&self) -> Instant {
        self.played_at
    }

    /// Notes that nothing is being played, because the person speaks.
    pub(super) fn stop_playing(&mut self) {
        (self.played_at, self.is_turn_over) = (Instant::now(), true);
    }

    fn remember(&mut self, run: Option<RunId>, sentence: &str) {
        if std::mem::take(&mut self.is_turn_over) {
            self.spoken.clear();
        }
        match self.spoken.front_mut() {
            Some((latest, text)) if *latest == run => {
                if text.len() < MAX_SPOKEN_BYTES {
                    text.extend([" ", sentence]);
                }
            }
            _ => {
                self.spoken.truncate(MAX_RUNS - 1);
                self.spoken.push_front((run, sentence.to_owned()));
            }
        }
    }

    fn queue_text(&mut self, run: Option<RunId>, text: &str) {
        let mut sentences = Sentences::new(&self.sentences.language);
        let mut whole = sentences.push(text);
        whole.extend(sentences.take_rest());
        self.queue(run, whole);
        self.pause();
    }

    fn queue(&mut self, run: Option<RunId>, sentences: impl IntoIterator<Item = String>) {
        for sentence in sentences {
            self.ready.push_back((run, Speech::Sentence(sentence)));
            self.needs_pause = true;
        }
    }

    fn pause(&mut self) {
        if std::mem::take(&mut self.needs_pause) {
            self.ready.push_back((None, Speech::Pause));
        }
    }
}
