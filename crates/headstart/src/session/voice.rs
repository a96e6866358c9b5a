//! A conversation that is spoken: the application's own words, and a user who talks over an answer.

use super::{
    driver,
    editing::{Turn, edit},
    settings::RunSettings,
};
use crate::{
    context::{Session, UnstoredWords},
    error::{Error, ErrorKind},
    event::{EventKind, RunId},
    history::{History, Said},
    util::lock,
};

/// The longest text that can be said at once, or given as heard.
const MAX_TEXT_BYTES: usize = 64 << 10;

impl Session {
    /// Says that the text of the session's runs is spoken as it comes, and so cannot be taken back.
    /// It is never stored, so set it again after opening.
    ///
    /// Speak the text of each [`TextDelta`](EventKind::TextDelta) and [`Said`](EventKind::Said)
    /// event, and ignore `AttemptVoid`:
    ///
    /// - If a reply breaks, its text stays in the history, and the next attempt goes on from there.
    ///   If the model begins its answer or one of its sentences again, those words are left out.
    ///   [`Outcome::text`](crate::event::Outcome::text) has both parts.
    /// - The answer of a tool that ends the run is [said](Self::say).
    /// - What was spoken of a reply that ends in a refusal stays in the transcript. Once something new
    ///   is asked, the model reads [a note](crate::message::Author::Refused) in its place, since the
    ///   provider would refuse every request that holds it.
    ///
    /// Sub-agents and typed answers are never spoken.
    pub fn set_spoken(&self, is_spoken: bool) {
        lock(&self.0.settings).is_spoken = is_spoken;
    }

    /// Says something in the assistant's voice, with no request: a greeting, or filler while a tool
    /// is slow. A tool or a hook can call it on [`Session::of`]. A sub-agent's tool then speaks in the
    /// sub-agent's session, which nobody hears.
    ///
    /// A [guess](crate::RunContext::is_guess) says nothing. A read that tries is given up, so that the
    /// real call runs and speaks. To keep the head start, a tool stays silent when it is a guess.
    ///
    /// Readers get a [`Said`](EventKind::Said) event at once. The words are part of the run that is
    /// under way or about to be. If there is none, they get an id of their own, and only subscribers
    /// get the event. Either id is returned, for [`barge_in`](Self::barge_in).
    ///
    /// The words become [a message of their own](crate::message::Message::is_said). In an idle
    /// session that is stored before this returns. During a run this does not wait, and neither does
    /// any request: the words are stored with the round, and follow its results. Providers want the
    /// user's side to speak first and last, so the runtime adds a note there where one is needed.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), headstart::Error> {
    /// # let agent = headstart::Agent::builder(headstart_sim::Sim::new(["At nine."])).build()?;
    /// let session = agent.session();
    /// session.say("Hello, how can I help?").await?;
    /// session.send("When do you open?").await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidRequest`] if the text is blank or longer than 64 KiB, or if this handle came
    /// from the context of a guess. [`ErrorKind::Full`] if as many texts wait for their round as the
    /// inbox holds notices. It also fails if the session is closed, or the store fails.
    pub async fn say(&self, text: impl Into<String>) -> Result<RunId, Error> {
        let text = text.into();
        check_length(&text)?;
        if text.trim().is_empty() {
            return Err(Error::new(ErrorKind::InvalidRequest, "the text to say is blank"));
        }
        if let Some(guess) = &self.1 {
            guess.interrupt();
            let message = "a guess cannot speak: check `is_guess` before `say`";
            return Err(Error::new(ErrorKind::InvalidRequest, message));
        }
        self.check_open()?;
        let (emitter, is_idle) = {
            let queue = lock(&self.0.queue);
            let emitter =
                queue.speaker(self).unwrap_or_else(|| RunSettings::default().emitter(self));
            let unstored = self.0.slots.get::<UnstoredWords>();
            let held = self.0.journal.read(History::held_words);
            let mut unstored = lock(&unstored.0);
            let capacity = self.0.agent.limits.inbox_capacity;
            if unstored.len() + held >= capacity {
                let message = format!("{capacity} texts have been said, and wait for their round");
                return Err(Error::new(ErrorKind::Full, message));
            }
            unstored.push(Said::new(emitter.run, &text));
            (emitter, queue.foremost().is_none())
        };
        emitter.emit(|| EventKind::Said { text });
        self.wake();
        if is_idle {
            // The driver stores the words before it turns to any edit.
            edit(self, Turn::After(emitter.run), async |_| Ok(())).await?;
        }
        Ok(emitter.run)
    }

    /// The user has talked over `run`, and had `heard` this much of it. The run stops as on
    /// [`wind_down`](Self::wind_down), if it has not ended, and its words in the history are cut to
    /// what was heard. Its prompt, its calls and their results stay, and so do other runs' words.
    ///
    /// It acts when it is called, and any run that has not begun sees the cut. So you can
    /// [`send`](Self::send) the user's new words at once. The future completes when the writes that
    /// had started have ended, and the cut is stored. Dropping it changes nothing.
    ///
    /// `heard` is what was played of the run's text and of what was [said](Self::say) in it, or the
    /// last part of that. Letter case, punctuation and spacing need not match, and other words, such as
    /// filler, may come in between. If it is empty, all of the run's words go. If it matches nothing,
    /// it takes their place. An id with no words in the history is no error, and changes nothing.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), headstart::Error> {
    /// # let model = headstart_sim::Sim::new(["We open at nine, and close at five."]);
    /// # let session = headstart::Agent::builder(model).build()?.session();
    /// let outcome = session.send("When are you open?").await?;
    /// session.barge_in(outcome.run, "we open at nine").await?;
    /// assert_eq!(session.messages()[1].text(), "We open at nine,");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidRequest`] if `heard` is longer than 64 KiB. It also fails if the session is
    /// closed or its queue is full, or the store fails. The run is stopped all the same.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn barge_in<T: Into<String>>(
        &self,
        run: RunId,
        heard: T,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<T> {
        let heard = heard.into();
        let cut = edit(self, Turn::After(run), async move |session: Session| {
            check_length(&heard)?;
            session
                .0
                .journal
                .record(move |history| Ok(history.hearing(run, &heard)))
                .await
                .map(drop)
        });
        driver::wind_down(self, run);
        cut
    }
}

fn check_length(text: &str) -> Result<(), Error> {
    if text.len() <= MAX_TEXT_BYTES {
        return Ok(());
    }
    let message = format!("the text has {} bytes, and the limit is {MAX_TEXT_BYTES}", text.len());
    Err(Error::new(ErrorKind::InvalidRequest, message))
}
