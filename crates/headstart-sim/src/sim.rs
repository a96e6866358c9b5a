//! The scripted model: takes a request, checks it and picks its reply.

use std::{
    fmt,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use headstart::{
    message::{Price, Tokens},
    model::{Model, ModelInfo, ReplyStream, Request, StopReason, WarmUp},
};
use tokio::time::Instant;

use crate::{
    BYTES_PER_TOKEN, Conversation, Turn,
    cache::Prompt,
    check, direct,
    facts::Facts,
    fault::Rejection,
    log::Log,
    plan::{self, Cue, Event},
    playback::Playback,
    seal::HistoryDigest,
    turn::Kind,
};

/// A [`Model`] that follows a script, and rejects the requests that a real API would.
///
/// Clones are cheap, and share the script and the log: give one to the agent and keep one for
/// assertions. A rejected request uses up no turn.
///
/// # What is rejected
///
/// An invalid request gets `ErrorKind::InvalidRequest`, or status 400 over HTTP. The rules are
/// those known of Anthropic's API, and have not been compared with a live server.
///
/// | part of the request | is rejected for |
/// |---|---|
/// | a call | no result in the next message; an id that is illegal or used twice; input that is not an object |
/// | a result | no matching call; other content before it in its message; an error that is empty or is not text |
/// | content | blank text; an empty message; no messages, or over 100,000 |
/// | reasoning | no signature; altered text; a changed order; the last place in its message; an edit to the conversation before it |
/// | a tool that the provider runs | a result with no call; a user message that holds anything but results while such a call is pending |
/// | the last message | being the assistant's, unless that reply was paused or ends in a block of a tool that the provider runs |
/// | the tools | a name that is illegal or used twice; `oneOf`, `anyOf` or `allOf` at the root of a schema; a forced tool that is not on offer |
///
/// A real provider's rejection of a signature is `ErrorKind::StaleThinking`, from which an agent
/// recovers. Here it is an invalid request, so that an accidental edit of the history shows. A
/// signature covers only the length and the first and last 32 bytes of each earlier block. It holds
/// in any process, and those of a real server are not checked.
#[derive(Clone)]
pub struct Sim {
    script: Arc<dyn Fn(&Conversation) -> Turn + Send + Sync>,
    log: Arc<Mutex<Log>>,
    name: Arc<str>,
    price: Option<Price>,
    context_window: Option<u64>,
    cache_lifetime: Option<Duration>,
    checks: bool,
    log_size: usize,
}

impl Sim {
    /// A model that gives these replies in order, and then an error that is not retryable.
    ///
    /// ```
    /// let sim = headstart_sim::Sim::new(["Hello.", "Goodbye."]);
    /// ```
    pub fn new(turns: impl IntoIterator<Item = impl Into<Turn>>) -> Self {
        let turns: Vec<Turn> = turns.into_iter().map(Into::into).collect();
        let next = AtomicUsize::new(0);
        Self::from_fn(move |_| {
            let at = next.fetch_add(1, Ordering::Relaxed);
            turns.get(at).cloned().unwrap_or_else(|| {
                let (wanted, has) = (at + 1, turns.len());
                let message = format!("the script has run out: turn {wanted} of {has} was wanted");
                Turn::rejecting(Rejection::invalid(message))
            })
        })
    }

    /// A model whose reply depends on the request, so that it can serve many sessions at once.
    ///
    /// ```
    /// use headstart_sim::{Sim, Turn};
    /// use serde_json::json;
    ///
    /// let sim = Sim::from_fn(|asked| match asked.last_results()[..] {
    ///     [] => Turn::new().call("weather", json!({"city": asked.last_user_text()})),
    ///     [result, ..] => Turn::new().text(format!("It is {}.", result.text())),
    /// });
    /// ```
    pub fn from_fn(script: impl Fn(&Conversation) -> Turn + Send + Sync + 'static) -> Self {
        Self {
            script: Arc::new(script),
            log: Arc::default(),
            name: "sim".into(),
            price: None,
            context_window: None,
            cache_lifetime: None,
            checks: true,
            log_size: 1000,
        }
    }

    /// Sets the model's name, which is `sim` by default. Over HTTP the client names the model.
    #[must_use]
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self { name: name.into().into(), ..self }
    }

    /// Gives the model a price.
    #[must_use]
    pub fn with_price(self, price: Price) -> Self {
        Self { price: Some(price), ..self }
    }

    /// Gives the model a context window. A prompt of more [tokens](Conversation::tokens) gets the
    /// error "prompt is too long".
    #[must_use]
    pub fn with_context_window(self, tokens: u64) -> Self {
        Self { context_window: Some(tokens), ..self }
    }

    /// Gives the model a prompt cache, which keeps a prefix for `lifetime` after its last use. Each
    /// reply's usage then says how many tokens were read from it and written to it.
    ///
    /// Over the Anthropic wire it follows the request's `cache_control` marks. Elsewhere it caches
    /// up to the end of the system prompt, and of the conversation. It expires on tokio's clock.
    /// Unlike a real cache, it has no minimum size, only one lifetime, and no delay before a write
    /// can be read.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), headstart::Error> {
    /// let sim = headstart_sim::Sim::new(["Hello.", "Goodbye."]).with_cache(Duration::from_secs(300));
    /// let session = headstart::Agent::builder(sim).build()?.session();
    /// let first = session.send("Good morning.").await?.usage.tokens();
    /// let second = session.send("Bye.").await?.usage.tokens();
    /// assert_eq!(second.cache_read, first.prompt());
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn with_cache(self, lifetime: Duration) -> Self {
        Self { cache_lifetime: Some(lifetime), ..self }
    }

    /// Sets whether requests are checked, as they are by default. A check takes time in proportion
    /// to the number of blocks in the history.
    #[must_use]
    pub fn with_checks(self, checks: bool) -> Self {
        Self { checks, ..self }
    }

    /// Sets how many of the latest requests are kept: 1,000 by default, and never more than 128 MiB
    /// of HTTP bodies. Use 0 for a load run.
    #[must_use]
    pub fn with_log_size(self, requests: usize) -> Self {
        Self { log_size: requests, ..self }
    }

    /// The requests that are [kept](Self::with_log_size), oldest first, rejected ones included.
    pub fn requests(&self) -> Vec<Conversation> {
        self.log().requests.iter().cloned().collect()
    }

    /// How many requests have come, kept or not.
    pub fn request_count(&self) -> usize {
        self.log().count
    }

    /// Why requests were invalid, for the latest 1,000 that were. Errors that the script asked for
    /// and prompts that were too long are not among them, so most tests expect none.
    pub fn rejections(&self) -> Vec<String> {
        self.log().rejections.iter().cloned().collect()
    }

    /// Answers a request that arrived at `origin`.
    pub(crate) fn play(
        &self,
        conversation: &Conversation,
        model: Arc<str>,
        origin: Instant,
    ) -> Playback {
        let number = self.log().add_request(conversation, self.log_size);
        let turn = match self.admit(conversation) {
            Ok(()) => (self.script)(conversation),
            Err(rejection) => Turn::rejecting(rejection),
        };
        let cues = plan::cues(&turn);
        let mut written = 0;
        let mut thinks = false;
        let mut pauses = false;
        for event in cues.iter().filter_map(Cue::event) {
            match event {
                Event::Open(placed) => thinks |= matches!(placed.part.kind, Kind::Thinking),
                Event::Delta(_, range) => written += range.len(),
                Event::Stop(stop) => pauses = *stop == StopReason::Paused,
                // Only a client can tell how a recording ends.
                Event::Chunk(_) => pauses = true,
                _ => {}
            }
        }
        let digest = if thinks || pauses {
            HistoryDigest::of(conversation.messages())
        } else {
            HistoryDigest::default()
        };
        if pauses {
            self.log().add_pause(digest.prompt);
        }
        let is_rejected =
            cues.iter().filter_map(Cue::event).any(|it| matches!(it, Event::Reject(_)));
        let cached = if is_rejected { None } else { self.use_cache(conversation, &model) };
        let tokens = turn.usage.unwrap_or_else(|| {
            let mut tokens = cached.unwrap_or_else(|| Tokens::new(conversation.tokens(), 0));
            tokens.output = written.div_ceil(BYTES_PER_TOKEN) as u64;
            tokens
        });
        Playback::new(cues, origin, Facts { model, number, tokens, digest })
    }

    /// Reads and writes the prompt cache, if there is one, and says how the prompt's tokens divide.
    pub(crate) fn use_cache(&self, conversation: &Conversation, model: &str) -> Option<Tokens> {
        let lifetime = self.cache_lifetime?;
        let prompt = Prompt::of(conversation, model);
        Some(self.log().cache.serve(&prompt, lifetime))
    }

    /// Notes why a request is invalid.
    pub(crate) fn reject(&self, why: String) -> Rejection {
        self.log().add_rejection(why.clone());
        Rejection::invalid(why)
    }

    /// Rejects a request that is invalid, or that does not fit the context window.
    fn admit(&self, conversation: &Conversation) -> Result<(), Rejection> {
        if self.checks {
            self.check(conversation.request()).map_err(|why| self.reject(why))?;
        }
        if let Some(window) = self.context_window {
            let tokens = conversation.tokens();
            if tokens > window {
                return Err(Rejection::too_long(&format!("{tokens} tokens > {window} maximum")));
            }
        }
        Ok(())
    }

    fn check(&self, request: &Request) -> Result<(), String> {
        let known = self.log().checked_tools.clone();
        if !known.is_some_and(|known| Arc::ptr_eq(&known, &request.tools)) {
            check::tools(&request.tools)?;
            self.log().checked_tools = Some(request.tools.clone());
        }
        check::request(request, |prompt| self.log().pauses.contains(&prompt))
    }

    /// Locks the log. The script never runs under this lock, so poison carries no meaning.
    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Model for Sim {
    fn name(&self) -> &str {
        &self.name
    }

    fn stream(&self, request: Request) -> ReplyStream {
        let conversation = Conversation::new(request, None);
        direct::stream(self.play(&conversation, self.name.clone(), Instant::now()))
    }

    fn info(&self) -> ModelInfo {
        let info = ModelInfo::default()
            .with_provider("headstart-sim")
            .with_context_window(self.context_window);
        match self.price {
            Some(price) => info.with_prices(move |_| Some(price)),
            None => info,
        }
    }

    fn warm_up(&self, prefix: Option<Request>) -> WarmUp {
        if let Some(prefix) = prefix {
            self.use_cache(&Conversation::new(prefix, None), &self.name);
        }
        Box::pin(async { Ok(()) })
    }
}

impl fmt::Debug for Sim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sim")
            .field("name", &self.name)
            .field("requests", &self.request_count())
            .finish_non_exhaustive()
    }
}
