//! Two requests for one reply, of which the first to write anything wins.
//!
//! The winner is chosen before any of its content is passed on, and the loser's stream is dropped at
//! that moment. So no call of a loser can reach the runtime. From then on the race is only a pipe:
//! if the winner breaks, the runtime sees the break, since it alone knows whether a write has started.

use std::{collections::VecDeque, future::pending, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep_until};

use crate::{
    Model, ModelEvent, ReplyStream, Request,
    error::{Error, ErrorKind},
    message::Tokens,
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
    /// The wrapper's own name. A winner with another is announced.
    pub(crate) asked: String,
}

/// Sends `request` to the first model now, and to the second when `rules` say so.
pub(crate) fn race(entrants: Entrants, request: Request, rules: impl Rules) -> ReplyStream {
    let first = Runner::start(&*entrants.first, request.clone());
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
    /// When it was sent, or last yielded more than a sign of life.
    progressed: Option<Instant>,
    error: Option<Error>,
}

impl Runner {
    fn start(model: &dyn Model, request: Request) -> Self {
        let stream = Some(model.stream(request));
        Self {
            name: model.name().to_owned(),
            stream,
            progressed: Some(Instant::now()),
            ..Self::default()
        }
    }

    fn has_stalled_for(&self, time: Duration) -> bool {
        let is_awaited = self.stream.is_some() && !self.is_queued;
        is_awaited && self.progressed.is_some_and(|at| at.elapsed() >= time)
    }

    async fn next(&mut self) -> Result<ModelEvent, Error> {
        let Some(stream) = &mut self.stream else { return pending().await };
        let event = stream.next().await.unwrap_or_else(|| {
            Err(Error::new(ErrorKind::Connection, "the reply ended before its closing event"))
        });
        if self.is_queued || !matches!(event, Ok(ModelEvent::Alive)) {
            self.progressed = Some(Instant::now());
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
            self.runners[1] = Runner::start(&*self.entrants.second, request);
        }
    }

    fn take_early_event(&mut self, lane: Lane, event: ModelEvent) {
        let runner = &mut self.runners[lane as usize];
        let was_queued = std::mem::replace(&mut runner.is_queued, event == ModelEvent::Queued);
        if was_queued && lane == Lane::First {
            self.sent = Instant::now();
        }
        match &event {
            ModelEvent::Alive | ModelEvent::Queued => {}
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
        if winner.name != self.entrants.asked && !is_announced {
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
        match self.runners[lane as usize].next().await {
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
                let message = format!("the model made no progress for {patience:?}");
                self.rules.on_failure(lane, &Error::new(ErrorKind::Timeout, message));
            }
        }
    }
}
