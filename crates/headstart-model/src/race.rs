//! Two requests for one reply, of which the first to write anything wins.
//!
//! The winner is chosen before any of its content is passed on, and the loser's stream is dropped at
//! that moment. So no call of a loser can reach the runtime. From then on the race is only a pipe:
//! if the winner breaks, the runtime sees the break, since it alone knows whether a write has started.

use std::{collections::VecDeque, future::pending, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{
    Model, ModelEvent, ReplyStream, Request,
    error::{Error, ErrorKind},
    message::Tokens,
    reroute::reroute,
    util::deadline,
};

/// One of the two requests, by the order in which they are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    First,
    Second,
}

/// What a wrapper decides about one race, and learns from it.
pub(crate) trait Rules: Send + 'static {
    /// The first request is late. Returns whether to send the second.
    fn on_late(&mut self) -> bool;

    /// A request has failed, before or after it won. Returns whether to send the second, if there
    /// is no winner and that has not been sent.
    fn on_failure(&mut self, lane: Lane, error: &Error) -> bool;

    /// How long the winner may pause in the middle of a text or a call, if that is limited.
    fn longest_pause(&self, _winner: Lane) -> Option<Duration> {
        None
    }

    /// A request has won, `after` the first was sent. `overtook` says that the other was still open.
    fn on_win(&mut self, lane: Lane, after: Duration, overtook: bool);

    /// The error to report when both requests have failed.
    fn both_failed(&self, first: Error, second: Error) -> Error;
}

/// The two models of a race, and when the first counts as late.
pub(crate) struct Entrants {
    pub(crate) first: Arc<dyn Model>,
    pub(crate) second: Arc<dyn Model>,
    pub(crate) late_after: Option<Duration>,
    /// The model that the wrapper stands for. A winner with another name is announced.
    pub(crate) asked: Arc<dyn Model>,
}

impl Entrants {
    fn start(&self, lane: Lane, request: Request) -> Runner {
        let model = if lane == Lane::First { &self.first } else { &self.second };
        let stream = if Arc::ptr_eq(model, &self.asked) {
            model.stream(request)
        } else {
            reroute(model.clone(), request)
        };
        Runner {
            name: model.name().to_owned(),
            stream: Some(stream),
            progressed: Some(Instant::now()),
            ..Runner::default()
        }
    }
}

/// Sends `request` to the first model now, and to the second when `rules` say so.
pub(crate) fn race(entrants: Entrants, request: Request, rules: impl Rules) -> ReplyStream {
    let first = entrants.start(Lane::First, request.clone());
    let race = Race {
        entrants,
        patience: request.patience,
        request: Some(request),
        rules,
        sent: Instant::now(),
        runners: [first, Runner::default()],
        winner: None,
        unreported_loser: None,
        ready: VecDeque::new(),
    };
    Box::pin(stream::unfold(Box::new(race), |mut race| async {
        let item = race.next().await?;
        Some((item, race))
    }))
}

#[derive(Default)]
struct Runner {
    name: String,
    /// `None` before the request is sent, and after it has ended.
    stream: Option<ReplyStream>,
    /// Its latest counts, by model.
    usage: Vec<(String, Tokens)>,
    is_queued: bool,
    /// Whether it is in the middle of a text or a call, where no hidden reasoning explains a pause.
    is_writing: bool,
    /// When it was sent, or last yielded more than a sign of life.
    progressed: Option<Instant>,
    error: Option<Error>,
}

impl Runner {
    fn has_stalled_for(&self, time: Duration) -> bool {
        let is_awaited = self.stream.is_some() && !self.is_queued;
        is_awaited && self.progressed.is_some_and(|at| at.elapsed() >= time)
    }

    /// The next event, or a timeout if the model pauses for longer than this while it writes.
    async fn next_within(&mut self, pause: Option<Duration>) -> Result<ModelEvent, Error> {
        let (true, Some(pause), Some(since)) = (self.is_writing, pause, self.progressed) else {
            return self.next().await;
        };
        timeout_at(deadline(since, pause), self.next()).await.unwrap_or_else(|_| {
            self.stream = None;
            Err(stalled(pause))
        })
    }

    async fn next(&mut self) -> Result<ModelEvent, Error> {
        let Some(stream) = &mut self.stream else { return pending().await };
        let event = stream.next().await.unwrap_or_else(|| {
            Err(Error::new(ErrorKind::Connection, "the reply ended before its closing event"))
        });
        if self.is_queued || !matches!(event, Ok(ModelEvent::Alive)) {
            self.progressed = Some(Instant::now());
            self.is_writing = matches!(
                &event,
                Ok(ModelEvent::Text(_, piece) | ModelEvent::CallInput(_, piece)) if !piece.is_empty()
            );
        }
        if matches!(event, Err(_) | Ok(ModelEvent::End(_))) {
            self.stream = None;
        }
        event
    }
}

struct Race<R: Rules> {
    entrants: Entrants,
    /// See [`Request::patience`].
    patience: Option<Duration>,
    /// Kept until the second request is sent, or is no longer needed.
    request: Option<Request>,
    rules: R,
    /// When the first request left this process.
    sent: Instant,
    runners: [Runner; 2],
    winner: Option<Lane>,
    /// The model of a loser that was closed before it had reported any counts.
    unreported_loser: Option<String>,
    ready: VecDeque<Result<ModelEvent, Error>>,
}

impl<R: Rules> Race<R> {
    async fn next(&mut self) -> Option<Result<ModelEvent, Error>> {
        loop {
            if let Some(item) = self.ready.pop_front() {
                return Some(item);
            }
            if self.runners.iter().all(|runner| runner.stream.is_none()) {
                return None;
            }
            match self.winner {
                Some(lane) => self.follow(lane).await,
                None => self.watch_both().await,
            }
        }
    }

    async fn watch_both(&mut self) {
        let [first, second] = &mut self.runners;
        let may_be_late = self.request.is_some() && !first.is_queued;
        let late_after = self.entrants.late_after.filter(|_| may_be_late);
        let late_at = deadline(self.sent, late_after.unwrap_or_default());
        let (lane, event) = tokio::select! {
            biased;
            event = first.next() => (Lane::First, event),
            event = second.next() => (Lane::Second, event),
            () = sleep_until(late_at), if late_after.is_some() => {
                self.entrants.late_after = None;
                if self.rules.on_late() {
                    self.send_second();
                }
                return;
            }
        };
        match event {
            Ok(event) => self.take_early_event(lane, event),
            Err(error) => self.drop_out(lane, error),
        }
    }

    fn send_second(&mut self) {
        if let Some(request) = self.request.take() {
            tracing::debug!(model = self.entrants.second.name(), "sending a second request");
            self.runners[1] = self.entrants.start(Lane::Second, request);
        }
    }

    fn take_early_event(&mut self, lane: Lane, event: ModelEvent) {
        let runner = &mut self.runners[lane as usize];
        let was_queued = std::mem::replace(&mut runner.is_queued, event == ModelEvent::Queued);
        if was_queued && lane == Lane::First {
            self.sent = Instant::now();
        }
        match &event {
            _ if !event.begins_reply() => {}
            ModelEvent::Text(_, text) if text.is_empty() => return,
            ModelEvent::Usage(model, tokens) => {
                runner.usage.retain(|(known, _)| known != model);
                runner.usage.push((model.clone(), *tokens));
                return self.report_usage_of_both(model);
            }
            ModelEvent::Discarded(..) => runner.usage.clear(),
            _ => self.declare_winner(lane, matches!(event, ModelEvent::AnsweredBy(_))),
        }
        self.ready.push_back(Ok(event));
    }

    /// Passes on what both requests have used of `model` before either has won, so that both are
    /// charged if the run is interrupted.
    fn report_usage_of_both(&mut self, model: &str) {
        let mut total = Tokens::default();
        for (name, tokens) in self.runners.iter().flat_map(|runner| &runner.usage) {
            if name == model {
                total += *tokens;
            }
        }
        self.ready.push_back(Ok(ModelEvent::Usage(model.to_owned(), total)));
    }

    /// `is_announced` says that the winner is a wrapper too, and names the model that answers.
    fn declare_winner(&mut self, lane: Lane, is_announced: bool) {
        self.winner = Some(lane);
        self.request = None;
        let loser = std::mem::take(&mut self.runners[1 - lane as usize]);
        let overtook = loser.stream.is_some();
        self.rules.on_win(lane, self.sent.elapsed(), overtook);
        if overtook && !loser.is_queued && loser.usage.is_empty() {
            self.unreported_loser = Some(loser.name);
        }
        self.discard(loser.usage);
        let winner = &mut self.runners[lane as usize];
        if winner.name != self.entrants.asked.name() && !is_announced {
            self.ready.push_back(Ok(ModelEvent::AnsweredBy(winner.name.clone())));
        }
        // Discarding the loser's counts has withdrawn the winner's too.
        for (model, tokens) in std::mem::take(&mut winner.usage) {
            self.report_usage(model, tokens);
        }
    }

    fn drop_out(&mut self, lane: Lane, error: Error) {
        let goes_on = self.rules.on_failure(lane, &error);
        self.runners[lane as usize].error = Some(error);
        if goes_on {
            self.send_second();
        }
        if self.runners.iter().any(|runner| runner.stream.is_some()) {
            return;
        }
        let [first, second] = std::mem::take(&mut self.runners);
        self.discard(first.usage);
        self.discard(second.usage);
        let error = match (first.error, second.error) {
            (Some(first), Some(second)) => Some(self.rules.both_failed(first, second)),
            (first, second) => first.or(second),
        };
        self.ready.extend(error.map(Err));
    }

    /// Passes on the winner's next event.
    async fn follow(&mut self, lane: Lane) {
        let pause = self.rules.longest_pause(lane);
        match self.runners[lane as usize].next_within(pause).await {
            Ok(ModelEvent::Usage(model, tokens)) => self.report_usage(model, tokens),
            Ok(event) => self.ready.push_back(Ok(event)),
            Err(error) => {
                self.rules.on_failure(lane, &error);
                self.ready.push_back(Err(error));
            }
        }
    }

    /// Passes on the winner's counts. A provider bills the prompt of a request that is closed early,
    /// so a loser that reported nothing is charged for the same prompt as the winner.
    fn report_usage(&mut self, model: String, tokens: Tokens) {
        if let Some(loser) = self.unreported_loser.take_if(|_| tokens.prompt() > 0) {
            self.discard(vec![(loser, Tokens { output: 0, ..tokens })]);
        }
        self.ready.push_back(Ok(ModelEvent::Usage(model, tokens)));
    }

    fn discard(&mut self, usage: Vec<(String, Tokens)>) {
        for (model, tokens) in usage {
            self.ready.push_back(Ok(ModelEvent::Discarded(model, tokens)));
        }
    }
}

/// The runtime gives up on a stalled reply by dropping its stream, so the rules learn of that
/// failure here. Otherwise a fallback would send every retry to the model that has stalled.
impl<R: Rules> Drop for Race<R> {
    fn drop(&mut self) {
        let Some(patience) = self.patience else { return };
        for lane in [Lane::First, Lane::Second] {
            if self.runners[lane as usize].has_stalled_for(patience) {
                self.rules.on_failure(lane, &stalled(patience));
            }
        }
    }
}

fn stalled(time: Duration) -> Error {
    Error::new(ErrorKind::Timeout, format!("the model made no progress for {time:?}"))
}
