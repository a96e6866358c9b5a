//! What the application says about reading ahead.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio_util::sync::CancellationToken;

use super::{
    allowance::Allowance,
    learn::Learner,
    predict::{Conversation, Prediction, Predictor},
};
use crate::{
    context::{AgentState, Call, Profile, RunContext},
    error::{BoxError, Error, ErrorKind},
    json::Json,
    message::{Message, ToolResult},
    tool::Registry,
    util::{lock, panic_text},
};

type OnPrompt = dyn Fn(&RunContext) -> Result<Vec<Guess>, BoxError> + Send + Sync;
type After = dyn Fn(&Call, &ToolResult) -> Result<Vec<Guess>, BoxError> + Send + Sync;

/// Where an agent's guesses come from, and how many it may make. Give it to
/// [`AgentBuilder::read_ahead`](crate::AgentBuilder::read_ahead).
///
/// The functions that declare guesses are called in the run's own tasks, so they must return at
/// once. If one fails or panics, that is logged and the run goes on without its guesses.
///
/// A session holds 64 guessed reads, of which the oldest gives way, and 8 guessed requests, each
/// with up to 1 MiB of its reply. It follows the likeliest 32 histories, with 16 predictions each.
/// A call whose input has over 4 KiB or 32 levels is not guessed, and a draft over 64 KiB starts no
/// guess. A run with another model, other tools or other options takes no draft's reply.
pub struct ReadAhead {
    on_prompt: Vec<Box<OnPrompt>>,
    after: Vec<(String, Box<After>)>,
    predictors: Vec<Box<dyn Predictor>>,
    extra_requests: f64,
    pub(crate) ignores_case_and_punctuation: bool,
    pub(super) max_in_flight: usize,
    pub(super) max_wasted: usize,
    allowance: Mutex<Allowance>,
    /// Whether any of the model's replies has had something that may be signed.
    has_seen_signatures: AtomicBool,
    /// Cancelled, and replaced, when real work has to wait in the agent's layers.
    give_way: Mutex<CancellationToken>,
}

impl ReadAhead {
    /// No guesses yet.
    pub fn new() -> Self {
        Self {
            on_prompt: Vec::new(),
            after: Vec::new(),
            predictors: Vec::new(),
            extra_requests: 0.0,
            ignores_case_and_punctuation: false,
            max_in_flight: 16,
            max_wasted: 32,
            allowance: Allowance::new(0.0).into(),
            has_seen_signatures: false.into(),
            give_way: Mutex::default(),
        }
    }

    /// Learns what to guess from the replies that the model gives. Keep a clone of the learner to
    /// [save](Learner::save) it.
    #[must_use]
    pub fn learn(self, learner: Learner) -> Self {
        self.predict(learner)
    }

    /// Adds a source of predicted replies.
    #[must_use]
    pub fn predict(mut self, predictor: impl Predictor) -> Self {
        self.predictors.push(Box::new(predictor));
        self
    }

    /// Lets the agent guess requests: on a [draft](crate::session::Session::draft), and on the results
    /// of predicted replies. That costs money, so the default is 0.
    ///
    /// Over all its sessions, the agent wastes at most `share` requests for each one that its loop
    /// makes, and 16 more to begin with. The likeliest guesses get them. A guess that is taken
    /// replaces a real request, and so does not count.
    #[must_use]
    pub fn extra_requests(self, share: f64) -> Self {
        Self { extra_requests: share, allowance: Allowance::new(share).into(), ..self }
    }

    /// Sets whether a prompt matches a draft that differs from it only in letter case and the
    /// punctuation of sentences. The draft's words then take the prompt's place, since those are what
    /// the model read. By default they must be equal.
    ///
    /// A word with a digit must still match exactly, signs and separators included. So must the word
    /// after it, which may be its unit, and any word with a capital after its first letter.
    #[must_use]
    pub fn ignore_case_and_punctuation(self, ignores: bool) -> Self {
        Self { ignores_case_and_punctuation: ignores, ..self }
    }

    /// Declares reads to start when a prompt or a draft arrives, such as that of the caller's account.
    /// To start some when a session opens, see
    /// [`Session::read_ahead`](crate::session::Session::read_ahead).
    #[must_use]
    pub fn on_prompt<F>(mut self, guesses: F) -> Self
    where
        F: Fn(&RunContext) -> Result<Vec<Guess>, BoxError> + Send + Sync + 'static,
    {
        self.on_prompt.push(Box::new(guesses));
        self
    }

    /// Declares reads to start when a call of `tool` has finished, such as one for each order in
    /// its result. The function is given the call and the result that the model will read.
    #[must_use]
    pub fn after<F>(mut self, tool: impl Into<String>, guesses: F) -> Self
    where
        F: Fn(&Call, &ToolResult) -> Result<Vec<Guess>, BoxError> + Send + Sync + 'static,
    {
        self.after.push((tool.into(), Box::new(guesses)));
        self
    }

    /// Sets how many guessed reads of one session may run at once. Further ones are not made. The default
    /// is 16.
    #[must_use]
    pub fn max_in_flight(self, max_in_flight: usize) -> Self {
        Self { max_in_flight, ..self }
    }

    /// Sets how many of one run's guessed reads may go unused. Further ones are not made. The default is
    /// 32.
    #[must_use]
    pub fn max_wasted(self, max_wasted: usize) -> Self {
        Self { max_wasted, ..self }
    }
}

impl ReadAhead {
    /// The settings that apply to a run, if it guesses at all.
    pub(crate) fn of(run: &Profile) -> Option<&Arc<Self>> {
        // A fork is not told of the writes of the session beside it.
        Self::of_agent(run.agent()).filter(|_| !run.session().is_aside)
    }

    fn of_agent(agent: &AgentState) -> Option<&Arc<Self>> {
        agent.features.get()
    }

    /// Whether any agent that may have a session of `first` guesses.
    pub(crate) fn is_in_team(first: &AgentState) -> bool {
        first.team().any(|agent| Self::of_agent(agent).is_some())
    }

    /// Fails if a setting is out of range or can have no effect. `tools` are all the agent's tools,
    /// unless toolsets may bring more.
    pub(crate) fn check(&self, tools: Option<&Registry>) -> Result<(), Error> {
        let unknown =
            tools.and_then(|tools| self.after.iter().find(|it| tools.get(&it.0).is_none()));
        let guesses_reads = self.on_prompt.len() + self.after.len() + self.predictors.len() > 0;
        let message = if !(0.0..=1000.0).contains(&self.extra_requests) {
            format!("`extra_requests` is a share from 0 to 1,000, not {}", self.extra_requests)
        } else if self.ignores_case_and_punctuation && !self.asks_ahead() {
            "`ignore_case_and_punctuation` has no effect without `extra_requests`".to_owned()
        } else if let Some((tool, _)) = unknown {
            format!("guesses are declared after {tool:?}, but no tool has that name")
        } else if guesses_reads && tools.is_some_and(|tools| !tools.any_reads_ahead()) {
            "reads are to be guessed, but no tool has opted in with `read_ahead`".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Config, message))
    }

    /// Whether requests are guessed.
    pub(crate) fn asks_ahead(&self) -> bool {
        self.extra_requests > 0.0
    }

    /// Whether runs need a speculator, which declared reads do not.
    pub(crate) fn speculates(&self) -> bool {
        self.asks_ahead() || !self.predictors.is_empty()
    }

    pub(crate) fn allowance(&self) -> MutexGuard<'_, Allowance> {
        lock(&self.allowance)
    }

    pub(crate) fn note_signature(&self) {
        self.has_seen_signatures.store(true, Ordering::Relaxed);
    }

    pub(super) fn has_seen_signatures(&self) -> bool {
        self.has_seen_signatures.load(Ordering::Relaxed)
    }

    pub(crate) fn declared_for_prompt(&self, cx: &RunContext) -> Vec<Guess> {
        self.on_prompt.iter().flat_map(|declare| guarded(|| declare(cx))).collect()
    }

    pub(crate) fn declared_after(&self, call: &Call, result: &ToolResult) -> Vec<Guess> {
        let functions = self.after.iter().filter(|(tool, _)| tool == call.name());
        functions.flat_map(|(_, declare)| guarded(|| declare(call, result))).collect()
    }

    pub(crate) fn predictions(&self, conversation: &Conversation) -> Vec<Prediction> {
        self.predictors.iter().flat_map(|it| guarded(|| Ok(it.predict(conversation)))).collect()
    }

    pub(crate) fn observe(&self, conversation: &Conversation, reply: &Message) {
        for predictor in &self.predictors {
            guarded(|| {
                predictor.observe(conversation, reply);
                Ok(())
            });
        }
    }

    /// The signal on which a guess that starts now gives up whatever it holds in the layers.
    pub(crate) fn give_way_signal(&self) -> CancellationToken {
        lock(&self.give_way).clone()
    }

    /// Cancels the running guesses of all sessions, which share the agent's layers.
    pub(crate) fn give_way(&self) {
        let signal = std::mem::take(&mut *lock(&self.give_way));
        signal.cancel();
    }
}

/// Calls one of the application's functions. If it fails or panics, the run goes on without it.
fn guarded<T: Default>(function: impl FnOnce() -> Result<T, BoxError>) -> T {
    let error = match catch_unwind(AssertUnwindSafe(function)) {
        Ok(Ok(output)) => return output,
        Ok(Err(error)) => error.to_string(),
        Err(panic) => format!("it panicked: {}", panic_text(&*panic)),
    };
    tracing::warn!(error, "a source of guesses failed");
    T::default()
}

impl Default for ReadAhead {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ReadAhead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadAhead")
            .field("extra_requests", &self.extra_requests)
            .finish_non_exhaustive()
    }
}

/// A read that the model is expected to ask for.
#[derive(Clone, Debug)]
pub struct Guess {
    pub(crate) tool: Arc<str>,
    pub(crate) input: Json,
    pub(super) show_within: Option<Duration>,
}

impl Guess {
    /// A call of `tool` with this input. The order of the input's keys does not matter.
    pub fn new(tool: impl Into<String>, input: impl Into<Json>) -> Self {
        Self { tool: tool.into().into(), input: input.into(), show_within: None }
    }

    /// Shows the result to the model, as a notice, so that it need not ask at all. The result passes
    /// the after-call hooks first, and becomes part of the history.
    ///
    /// The next request waits for the result until `wait` has passed since the guess began. A
    /// result that comes later goes with a later request, if it is still current then.
    ///
    /// The notice's source is `read_ahead`. No request is guessed during the wait.
    #[must_use]
    pub fn shown(self, wait: Duration) -> Self {
        Self { show_within: Some(wait), ..self }
    }

    /// Fails if the guess could never run.
    pub(crate) fn check(&self, tools: &Registry) -> Result<(), Error> {
        let why = match tools.get(&self.tool) {
            None => "there is no tool of that name".to_owned(),
            Some(tool) if tool.parts.read_ahead.is_none() => {
                "the tool has not opted in with `read_ahead`".to_owned()
            }
            Some(tool) => match tool.convert_and_validate(&mut self.input.clone()) {
                Ok(_) => return Ok(()),
                Err(why) => why,
            },
        };
        Err(Error::new(
            ErrorKind::Config,
            format!("a call of {:?} cannot be guessed: {why}", self.tool),
        ))
    }
}
