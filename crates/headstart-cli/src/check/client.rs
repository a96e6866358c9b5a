//! Sends the check's requests, and times their replies.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    task::Poll,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use headstart::{
    Error, ErrorKind,
    message::Tokens,
    model::{Model, ModelEvent, Reply, Request},
};
use serde_json::Value;

/// Bounds what a reply can cost. It leaves a model room to reason.
const DEFAULT_MAX_TOKENS: u32 = 2_048;

/// Enough for a slow model on the user's own machine.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);

/// A reply, and when its parts arrived. Times count from the request.
pub(super) struct TimedReply {
    pub(super) reply: Reply,
    pub(super) first_output: Duration,
    /// When each call's input became a whole JSON object, which is when an agent would start it.
    pub(super) calls_complete: Vec<Duration>,
    pub(super) end: Duration,
}

impl TimedReply {
    pub(super) fn tokens(&self) -> Tokens {
        let mut sum = Tokens::default();
        for (_, tokens) in &self.reply.tokens {
            sum += *tokens;
        }
        sum
    }
}

pub(super) struct Client {
    model: Arc<dyn Model>,
    max_tokens: u32,
    tokens: Tokens,
    /// `None` once a model with no known price has been used.
    dollars: Option<f64>,
}

impl Client {
    pub(super) fn new(model: Arc<dyn Model>, max_tokens: Option<u32>) -> Self {
        let max_tokens = max_tokens.unwrap_or(DEFAULT_MAX_TOKENS);
        Self { model, max_tokens, tokens: Tokens::default(), dollars: Some(0.0) }
    }

    pub(super) fn context_window(&self) -> Option<u64> {
        self.model.info().context_window()
    }

    /// Sends the request. A server's error is a finding, so it is not retried. A lost connection says
    /// nothing about the request, so it is, once.
    pub(super) async fn ask(&mut self, request: Request) -> Result<TimedReply, Error> {
        match self.ask_once(request.clone()).await {
            Err(error) if error.kind() == ErrorKind::Connection => self.ask_once(request).await,
            result => result,
        }
    }

    async fn ask_once(&mut self, mut request: Request) -> Result<TimedReply, Error> {
        request.max_tokens = Some(self.max_tokens);
        let stopwatch = Arc::new(Mutex::new(Stopwatch::start()));
        let mut events = self.model.stream(request);
        let shared = stopwatch.clone();
        let watched = stream::poll_fn(move |cx| {
            let poll = events.poll_next_unpin(cx);
            shared.lock().unwrap_or_else(PoisonError::into_inner).observe(&poll);
            poll
        });
        let Ok(reply) = tokio::time::timeout(REQUEST_TIMEOUT, Reply::read(watched.boxed())).await
        else {
            let message = format!("the reply took over {REQUEST_TIMEOUT:?}");
            return Err(Error::new(ErrorKind::Timeout, message));
        };
        let reply = reply?;
        for (name, tokens) in &reply.tokens {
            self.tokens += *tokens;
            let cost = self.model.info().price(name).map(|price| price.cost(tokens));
            self.dollars = self.dollars.zip(cost).map(|(before, cost)| before + cost);
        }
        let stopwatch = stopwatch.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(TimedReply {
            reply,
            first_output: stopwatch.first_output.unwrap_or(stopwatch.last_arrival),
            calls_complete: stopwatch.calls_complete.clone(),
            end: stopwatch.last_arrival,
        })
    }

    /// What the replies so far have used, as a sentence.
    pub(super) fn spent(&self) -> String {
        let (input, output) = (self.tokens.prompt(), self.tokens.output);
        let cost = match self.dollars {
            Some(dollars) if dollars > 0.0 => format!(", ${dollars:.4}"),
            _ => String::new(),
        };
        format!("The server counted {input} tokens in and {output} out{cost}.")
    }
}

struct Stopwatch {
    sent: Instant,
    /// Whether the stream has had to wait since its last event.
    has_waited: bool,
    /// When the latest data came. Events that came together share this time, however long this
    /// machine takes to read them.
    last_arrival: Duration,
    first_output: Option<Duration>,
    /// The input so far of each call that is not complete, by its position in the reply.
    inputs: HashMap<usize, String>,
    calls_complete: Vec<Duration>,
}

impl Stopwatch {
    fn start() -> Self {
        Self {
            sent: Instant::now(),
            has_waited: true,
            last_arrival: Duration::ZERO,
            first_output: None,
            inputs: HashMap::new(),
            calls_complete: Vec::new(),
        }
    }

    fn observe(&mut self, poll: &Poll<Option<Result<ModelEvent, Error>>>) {
        let Poll::Ready(Some(Ok(event))) = poll else {
            self.has_waited = true;
            return;
        };
        if std::mem::take(&mut self.has_waited) {
            self.last_arrival = self.sent.elapsed();
        }
        match event {
            ModelEvent::Alive | ModelEvent::Queued | ModelEvent::Usage(..) => return,
            ModelEvent::CallStart(position, _) => {
                self.inputs.insert(*position, String::new());
            }
            ModelEvent::CallInput(position, piece) => self.add_input(*position, piece),
            _ => {}
        }
        self.first_output.get_or_insert(self.last_arrival);
    }

    fn add_input(&mut self, position: usize, piece: &str) {
        let Some(input) = self.inputs.get_mut(&position) else { return };
        input.push_str(piece);
        if piece.contains('}') && serde_json::from_str::<Value>(input).is_ok() {
            self.inputs.remove(&position);
            self.calls_complete.push(self.last_arrival);
        }
    }
}
