//! A session as a spoken conversation, for any speech recogniser and synthesiser.
//!
//! A [`Voice`] is told what the person says, and gives the sentences to speak. For a telephone call,
//! [`relay`](crate::relay) does the telling and the speaking.
//!
//! ```
//! use headstart::session::Session;
//! use headstart_ui::voice::{Speech, Voice};
//! use tokio::sync::mpsc::Receiver;
//!
//! async fn converse(session: &Session, mut turns: Receiver<String>) {
//!     let mut voice = Voice::new(session).greeting("Hello, how can I help?");
//!     loop {
//!         tokio::select! {
//!             speech = voice.next() => match speech {
//!                 Some(Speech::Sentence(text)) => println!("{text}"),
//!                 Some(_) => {}
//!                 None => break,
//!             },
//!             words = turns.recv() => match words {
//!                 Some(words) => voice.hear(&words),
//!                 None => break,
//!             },
//!         }
//!     }
//! }
//! ```

mod sentences;
mod speaker;

use std::{fmt, time::Duration};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use headstart::{
    Error, ErrorKind,
    event::{Event, EventKind, RunId},
    session::{Events, Session},
};
use tokio::time::{Instant, sleep_until};

use self::speaker::Speaker;

/// How long a partial transcript must stay the same to be taken for a draft of the whole turn.
const DRAFT_AFTER: Duration = Duration::from_millis(150);
/// The most of the person's words that may wait for a run.
const MAX_UNSENT_BYTES: usize = 256 << 10;

/// What a [`Voice`] gives its synthesiser.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Speech {
    /// A sentence to speak after those before it. It has no space around it.
    Sentence(String),
    /// No sentence follows for now, so a synthesiser should speak all that it holds.
    Pause,
    /// A run has ended, and has nothing more to say.
    Finished,
}

/// Speaks for a session, and listens for it.
///
/// It speaks all of the session's runs from its making on, whoever starts them, and makes the session
/// [spoken](Session::set_spoken). It speaks the model's text, what the application
/// [says](Session::say), and the result of a tool that ends the run. Reasoning, other results, errors
/// and the words of sub-agents are never spoken.
///
/// Dropping it stops the run that is under way. Writes that have started finish.
pub struct Voice {
    session: Session,
    events: Events,
    speaker: Speaker,
    /// Changes of the history that are under way. Each gives any words that it has failed to say.
    edits: FuturesUnordered<BoxFuture<'static, Option<(String, Error)>>>,
    filler: Option<(Duration, String)>,
    apology: String,
    /// Whether the session can take no more turns, as after an error of its store.
    is_broken: bool,

    /// The run that is under way.
    running: Option<RunId>,
    /// The run that has the person's last words, until it begins. Stopping it would drop them.
    queued: Option<RunId>,
    /// What the person has said since then.
    unsent: String,
    /// The latest partial transcript, and when it becomes a draft.
    partial: Option<(String, Option<Instant>)>,
    /// How many calls of the run have no result.
    open_calls: usize,
    /// Since when the person has waited for such calls, until filler is said for them.
    waiting_since: Option<Instant>,
}

impl Voice {
    /// Begins to speak for `session`. Nothing happens unless [`next`](Self::next) is being awaited.
    pub fn new(session: &Session) -> Self {
        session.set_spoken(true);
        Self {
            session: session.clone(),
            events: session.subscribe(),
            speaker: Speaker::new(),
            edits: FuturesUnordered::new(),
            filler: None,
            apology: "Sorry, something went wrong. Please try again.".to_owned(),
            is_broken: false,
            running: None,
            queued: None,
            unsent: String::new(),
            partial: None,
            open_calls: 0,
            waiting_since: None,
        }
    }

    /// Opens the conversation with these words. They enter the history, and need no request.
    #[must_use]
    pub fn greeting(self, text: impl Into<String>) -> Self {
        self.say(text.into());
        self
    }

    /// Says `text` when the person has waited in silence for a tool for as long as `after`. It is said
    /// once for the calls of one reply, and delays no request. It is also said, but not recorded, to a
    /// person whose new turn waits for a write that they have talked over.
    ///
    /// The silence counts from the end of the earlier sentences, at an estimated 14 bytes a second.
    #[must_use]
    pub fn filler(mut self, after: Duration, text: impl Into<String>) -> Self {
        self.filler = Some((after, text.into()));
        self
    }

    /// Sets what is said when a run fails. The default is "Sorry, something went wrong. Please try
    /// again." The cause is logged, and is in the run's `RunFinished` event.
    #[must_use]
    pub fn apology(mut self, text: impl Into<String>) -> Self {
        self.apology = text.into();
        self
    }

    /// Sets the language whose abbreviations end no sentence, by a tag such as `de` or `de-AT`. The
    /// default is English. The sentence marks of all scripts are known in any language.
    #[must_use]
    pub fn language(mut self, tag: &str) -> Self {
        self.speaker.set_language(&tag.split(['-', '_']).next().unwrap_or(tag).to_lowercase());
        self
    }

    /// Takes what the person has said so far in this turn. If the agent
    /// [reads ahead](headstart::AgentBuilder::read_ahead), the likely reads start now, and words that
    /// stay the same for 150 ms become a [draft](Session::draft).
    pub fn hear_partial(&mut self, words: &str) {
        let words = words.trim();
        let is_new = self.partial.as_ref().is_none_or(|(earlier, _)| earlier != words);
        // An agent that does not read ahead refuses the words, and has no use for a draft either.
        if is_new && self.session.partial(words).is_ok() {
            self.partial = Some((words.to_owned(), Some(Instant::now() + DRAFT_AFTER)));
        }
    }

    /// Takes the person's whole turn, and has it answered. A run that is under way is stopped first,
    /// and all its sentences so far count as heard.
    pub fn hear(&mut self, words: &str) {
        self.partial = None;
        let words = words.trim();
        if words.is_empty() {
            return;
        }
        if self.unsent.len() + words.len() > MAX_UNSENT_BYTES {
            tracing::warn!("a turn was refused: over {MAX_UNSENT_BYTES} bytes wait for an answer");
            return self.speaker.speak_unrecorded(&self.apology);
        }
        if !self.unsent.is_empty() {
            self.unsent.push(' ');
        }
        self.unsent.push_str(words);
        self.speaker.stop_playing();
        self.send_unsent();
        self.waiting_since = Some(Instant::now());
    }

    /// Says that the person has talked over the latest answer, and had `heard` this much of it. The
    /// answer stops, its writes that have started finish, and the history keeps only what was heard.
    pub fn interrupt(&mut self, heard: &str) {
        self.speaker.stop_playing();
        for (run, heard) in self.speaker.take_interrupted(heard) {
            self.barge_in(run, heard);
        }
    }

    /// The next thing to speak, or `None` once the session is closed. Safe to cancel.
    ///
    /// A session whose store fails, or that another process takes over, must be opened again. Then the
    /// apology is the last thing to speak.
    ///
    /// A sentence comes as soon as its end is certain. For a full stop, that is when more text or a
    /// call follows it, its block ends, or the model has paused for 100 ms.
    pub async fn next(&mut self) -> Option<Speech> {
        loop {
            if let Some(speech) = self.speaker.pop() {
                return Some(speech);
            }
            if self.is_broken {
                return None;
            }
            let (filler_due, draft_due) = (self.filler_due(), self.draft_due());
            tokio::select! {
                biased;
                Some(unsaid) = self.edits.next() => {
                    if let Some((text, error)) = unsaid {
                        self.handle_unsaid(&text, &error);
                    }
                }
                event = self.events.next() => self.follow(event?),
                () = until(self.speaker.pause_due()) => self.speaker.release_whole_sentence(),
                () = until(filler_due) => self.say_filler(),
                () = until(draft_due) => self.draft(),
            }
        }
    }

    pub(crate) fn session(&self) -> &Session {
        &self.session
    }

    /// When the sentences so far will have been played, by an estimate.
    pub(crate) fn played_at(&self) -> Instant {
        self.speaker.played_at()
    }

    fn follow(&mut self, event: Event) {
        let run = event.run;
        if *event.session != *self.session.id() {
            // A fork answers an independent notice beside the run, so its words wait until they are whole.
            if let EventKind::RunFinished { text, error: None, .. } = event.kind {
                self.speaker.speak_unrecorded(&text);
            }
            return;
        }
        match event.kind {
            EventKind::RunStarted { .. } => {
                self.running = Some(run);
                self.dequeue(run);
            }
            EventKind::TextDelta { text, .. } => self.speaker.stream(run, &text),
            EventKind::Said { text, .. } => self.speaker.speak(run, &text),
            EventKind::BlockComplete { .. } => self.speaker.end_block(),
            EventKind::ReplyKept { .. } => self.speaker.end_reply(),
            EventKind::CallOpened { .. } => self.speaker.flush(),
            EventKind::CallQueued { .. } => {
                if self.open_calls == 0 && !self.speaker.is_muted(run) {
                    self.waiting_since = Some(Instant::now());
                }
                self.open_calls += 1;
            }
            EventKind::CallFinished { .. } => self.open_calls = self.open_calls.saturating_sub(1),
            EventKind::RunFinished { error, .. } => self.finish(run, error),
            EventKind::Lost { count, .. } => {
                tracing::warn!(count, "the voice has fallen behind, and has missed events");
                self.queued = None;
                self.send_unsent();
            }
            _ => {}
        }
    }

    fn finish(&mut self, run: RunId, error: Option<String>) {
        if self.running == Some(run) {
            (self.running, self.open_calls) = (None, 0);
            self.speaker.finish();
        }
        if let Some(error) = error {
            tracing::warn!(session = self.session.id(), error, "a spoken run has failed");
            if !self.speaker.is_muted(run) {
                self.say(self.apology.clone());
            }
        }
        self.dequeue(run);
    }

    /// Notes that `run` waits no longer.
    fn dequeue(&mut self, run: RunId) {
        self.queued.take_if(|queued| *queued == run);
        self.send_unsent();
    }

    fn send_unsent(&mut self) {
        if self.unsent.is_empty() || self.queued.is_some() {
            return;
        }
        self.stop_running();
        self.queued = Some(self.session.send(std::mem::take(&mut self.unsent)).start().id());
    }

    fn stop_running(&mut self) {
        if let Some(run) = self.running.filter(|run| !self.speaker.is_muted(*run)) {
            self.barge_in(run, self.speaker.spoken_of(run));
        }
    }

    fn barge_in(&mut self, run: RunId, heard: String) {
        self.speaker.mute(run);
        self.waiting_since.take_if(|_| self.running == Some(run));
        let cutting = self.session.barge_in(run, heard);
        self.edits.push(Box::pin(async move {
            if let Err(error) = cutting.await {
                tracing::warn!(%error, "an answer was not cut to what was heard");
            }
            None
        }));
    }

    fn say(&self, text: String) {
        if text.trim().is_empty() {
            return;
        }
        let session = self.session.clone();
        self.edits.push(Box::pin(async move {
            let error = session.say(text.clone()).await.err()?;
            Some((text, error))
        }));
    }

    fn handle_unsaid(&mut self, text: &str, error: &Error) {
        tracing::warn!(session = self.session.id(), %error, "words were not added to the history");
        self.is_broken = !matches!(error.kind(), ErrorKind::Full | ErrorKind::InvalidRequest);
        // A store fails only after the words have been given out, so they are not spoken again.
        self.speaker.speak_unrecorded(if self.is_broken { &self.apology } else { text });
    }

    fn filler_due(&self) -> Option<Instant> {
        let since = self.waiting_since.filter(|_| self.open_calls > 0)?;
        since.max(self.played_at()).checked_add(self.filler.as_ref()?.0)
    }

    fn say_filler(&mut self) {
        self.waiting_since = None;
        let Some((_, text)) = &self.filler else { return };
        // Words that are said belong to the run under way, and a stopped run is not spoken.
        if self.running.is_some_and(|run| self.speaker.is_muted(run)) {
            self.speaker.speak_unrecorded(text);
        } else {
            self.say(text.clone());
        }
    }

    fn draft_due(&self) -> Option<Instant> {
        self.partial.as_ref()?.1
    }

    fn draft(&mut self) {
        if let Some((words, due)) = &mut self.partial {
            *due = None;
            // It fails only if the session has closed, which ends the events too.
            _ = self.session.draft(words.clone());
        }
    }
}

impl Drop for Voice {
    fn drop(&mut self) {
        // Without a runtime no run is going on.
        if tokio::runtime::Handle::try_current().is_ok() {
            self.stop_running();
            if let Some(run) = self.queued {
                self.barge_in(run, String::new());
            }
        }
    }
}

impl fmt::Debug for Voice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Voice").field("session", &self.session.id()).finish_non_exhaustive()
    }
}

/// Waits until `time`, or for ever if there is none.
pub(crate) async fn until(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}
