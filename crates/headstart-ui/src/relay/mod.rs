//! ConversationRelay: the WebSocket protocol by which Twilio and Telnyx hand over a telephone call
//! as text. It follows their documents, and has not been tried on a real line.
//!
//! Verify the request with [`Twilio`] or [`Telnyx`], and upgrade it in any web framework. Give the
//! socket's text messages to [`Call::accept`], and send each string of [`Call::answer`] as one.
//!
//! | the carrier sends | what happens |
//! |---|---|
//! | `setup` | [`Call::setup`] has it. |
//! | `prompt` that is not `last` | [`Voice::hear_partial`] |
//! | `prompt` that is `last` | [`Voice::hear`] |
//! | `interrupt` | [`Voice::interrupt`] |
//! | `dtmf` | Keys are gathered until `#` or a pause of two seconds, and heard as `Keys pressed: 12#`. |
//! | `error`, or anything unreadable | [`Call::on_error`] is told, and the call goes on. |
//!
//! Telnyx is reported to lose words if text comes while it plays a finished answer or filler. So on its
//! lines, such text waits until the earlier words have had their estimated time to play.
//!
//! A frame may have 64 KiB. A call on which nothing is sent either way for ten minutes is ended.

mod frames;
mod verify;

use std::{
    fmt,
    sync::{Arc, Mutex, OnceLock, PoisonError, Weak},
    time::Duration,
};

use futures_core::Stream;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use headstart::{
    Error, ErrorKind,
    session::Session,
    tool::{ToolContext, ToolError},
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use self::frames::{Frame, protocol};
pub use self::{
    frames::Setup,
    verify::{Telnyx, Twilio, Verified},
};
use crate::voice::{Speech, Voice, until};

const SETUP_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const KEY_PAUSE: Duration = Duration::from_secs(2);
const MAX_KEYS: usize = 64;
/// Added to the estimated time that words take to play, for the synthesiser's delay.
const PLAYING_MARGIN: Duration = Duration::from_millis(500);
const LONGEST_PLAYING: Duration = Duration::from_secs(30);

/// A telephone call whose carrier has connected.
pub struct Call {
    setup: Setup,
    incoming: BoxStream<'static, String>,
    on_error: Box<dyn FnMut(Error) + Send>,
}

impl Call {
    /// Reads the first of the socket's text messages, which describes the call.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Protocol`] if it is not a `setup` frame, [`ErrorKind::Limit`] if it is too large,
    /// [`ErrorKind::Timeout`] if none comes in ten seconds, and [`ErrorKind::Connection`] if the socket
    /// closes first.
    pub async fn accept(
        _proof: Verified,
        incoming: impl Stream<Item = String> + Send + 'static,
    ) -> Result<Self, Error> {
        let mut incoming = incoming.boxed();
        let late = |_| Error::new(ErrorKind::Timeout, "the carrier has sent no `setup` frame");
        let closed =
            || Error::new(ErrorKind::Connection, "the socket closed before the call began");
        let first =
            timeout(SETUP_TIMEOUT, incoming.next()).await.map_err(late)?.ok_or_else(closed)?;
        let Frame::Setup(setup) = Frame::parse(&first)? else {
            return Err(protocol("the first frame of a call must be `setup`"));
        };
        let id = setup.call_sid.clone();
        let log = move |error| tracing::warn!(call = id, %error, "a call has had an error");
        Ok(Self { setup, incoming, on_error: Box::new(log) })
    }

    /// The call's id, numbers and parameters.
    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// Sets who is told of a frame that cannot be read, and of an error that the carrier reports.
    /// Neither ends the call or disturbs the answer. By default they are logged as warnings.
    #[must_use]
    pub fn on_error(self, report: impl FnMut(Error) + Send + 'static) -> Self {
        Self { on_error: Box::new(report), ..self }
    }

    /// Holds the conversation, for as long as the stream is read. Send each string as a text message.
    ///
    /// The stream ends when the caller hangs up, a tool [ends the call](end_call), or the session is
    /// closed. The session stays open, so that a pending call can still be decided.
    ///
    /// A session is on one connection at a time. If another answers for it, as when the carrier
    /// reconnects, this stream ends as on a hang-up, and [`on_error`](Self::on_error) is told.
    pub fn answer(self, voice: Voice) -> impl Stream<Item = String> + Send + Unpin + 'static {
        let signals = Arc::default();
        if let Some(earlier) = voice.session().state::<CurrentCall>().replace(&signals) {
            earlier.replaced.notify_one();
        }
        let line = Line {
            call: self,
            voice,
            signals,
            held_until: None,
            keys: String::new(),
            keys_due: None,
        };
        let frames = stream::unfold(Some(line), |line| async {
            let mut line = line?;
            match line.next().await? {
                Outgoing::Text(frame) => Some((frame, Some(line))),
                Outgoing::End => {
                    let handoff_data = line.signals.ending.get().and_then(Option::as_deref);
                    Some((frames::end(handoff_data), None))
                }
            }
        });
        frames.boxed()
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("id", &self.setup.call_sid).finish_non_exhaustive()
    }
}

/// Ends the telephone call that a tool is running in, once the run is over and its words have had the
/// time to be played. What the caller says from now on is not answered.
///
/// The carrier passes `handoff_data` to the `action` URL of your `<Connect>`, which can put the caller
/// through to a person. Leave the tool's effects undeclared, so that it runs after the calls before it
/// and never for a reply that breaks.
///
/// # Errors
///
/// If the tool's session is not on a call, as a sub-agent's is not.
pub fn end_call(cx: &ToolContext, handoff_data: Option<&str>) -> Result<(), ToolError> {
    let signals = Session::of(cx).state::<CurrentCall>().get();
    let signals = signals.ok_or("There is no telephone call to end.")?;
    signals.ending.get_or_init(|| handoff_data.map(str::to_owned));
    Ok(())
}

/// What a [`Line`] is told through its session.
#[derive(Default)]
struct Signals {
    /// Set once a tool has ended the call, to its hand-off data.
    ending: OnceLock<Option<String>>,
    /// Another connection has answered for the session.
    replaced: Notify,
}

/// A session's link to the call that it is on.
#[derive(Default)]
struct CurrentCall(Mutex<Weak<Signals>>);

impl CurrentCall {
    /// Returns the earlier call, if it is still going on.
    fn replace(&self, call: &Arc<Signals>) -> Option<Arc<Signals>> {
        let mut current = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut *current, Arc::downgrade(call)).upgrade()
    }

    fn get(&self) -> Option<Arc<Signals>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).upgrade()
    }
}

enum Outgoing {
    Text(String),
    End,
}

/// A call that has been answered.
struct Line {
    call: Call,
    voice: Voice,
    signals: Arc<Signals>,
    /// Until when nothing is spoken, so that Telnyx can play what it has.
    held_until: Option<Instant>,
    /// The keys that the caller has pressed, and when they count as a whole turn.
    keys: String,
    keys_due: Option<Instant>,
}

impl Line {
    /// The next frame to send, or `None` if this connection is done with.
    async fn next(&mut self) -> Option<Outgoing> {
        let mut end_due = None;
        loop {
            tokio::select! {
                biased;
                () = self.signals.replaced.notified() => {
                    let message = "another connection has taken the call's session over";
                    (self.call.on_error)(Error::new(ErrorKind::Conflict, message));
                    return None;
                }
                speech = self.voice.next(), if end_due.is_none() && self.held_until.is_none() => match speech {
                    Some(Speech::Sentence(text)) => {
                        return Some(Outgoing::Text(frames::text(&format!("{text} "), false)));
                    }
                    Some(Speech::Pause) => {
                        let is_telnyx = self.call.setup.call_control_id.is_some();
                        if is_telnyx && self.voice.played_at() > Instant::now() {
                            self.held_until = Some(self.played_at());
                        }
                        return Some(Outgoing::Text(frames::text("", true)));
                    }
                    Some(Speech::Finished) if self.signals.ending.get().is_none() => {}
                    Some(Speech::Finished) | None => end_due = Some(self.played_at()),
                },
                () = until(end_due) => return Some(Outgoing::End),
                () = until(self.held_until) => self.held_until = None,
                () = until(self.keys_due) => self.hear_keys(),
                text = self.call.incoming.next() => {
                    if let Err(error) = self.take(&text?) {
                        (self.call.on_error)(error);
                    }
                }
                () = sleep(IDLE_TIMEOUT) => {
                    let message = format!("the call was silent for {IDLE_TIMEOUT:?}, and was ended");
                    (self.call.on_error)(Error::new(ErrorKind::Timeout, message));
                    return Some(Outgoing::End);
                }
            }
        }
    }

    /// When the words so far will have been played. A carrier need not say so, and may drop the rest
    /// when the call ends.
    fn played_at(&self) -> Instant {
        (self.voice.played_at() + PLAYING_MARGIN).min(Instant::now() + LONGEST_PLAYING)
    }

    fn take(&mut self, text: &str) -> Result<(), Error> {
        match Frame::parse(text)? {
            Frame::Interrupt { utterance_until_interrupt: heard } => {
                self.held_until = None;
                self.voice.interrupt(&heard.unwrap_or_default());
            }
            Frame::Prompt { .. } | Frame::Dtmf { .. } if self.signals.ending.get().is_some() => {}
            Frame::Prompt { voice_prompt, last: false } => self.voice.hear_partial(&voice_prompt),
            Frame::Prompt { voice_prompt, last: true } => {
                self.hear_keys();
                self.hear(&voice_prompt);
            }
            Frame::Dtmf { digit } => {
                self.keys.push(digit);
                self.keys_due = Some(Instant::now() + KEY_PAUSE);
                if digit == '#' || self.keys.len() >= MAX_KEYS {
                    self.hear_keys();
                }
            }
            Frame::Info {} => {}
            Frame::Setup(_) => return Err(protocol("the call has had a second `setup` frame")),
            Frame::Error { description } => {
                return Err(protocol(format!("the carrier reports {description:?}")));
            }
        }
        Ok(())
    }

    fn hear_keys(&mut self) {
        if self.keys_due.take().is_some() && self.signals.ending.get().is_none() {
            let keys = std::mem::take(&mut self.keys);
            self.hear(&format!("Keys pressed: {keys}"));
        }
    }

    fn hear(&mut self, words: &str) {
        if !words.trim().is_empty() {
            self.held_until = None;
        }
        self.voice.hear(words);
    }
}
