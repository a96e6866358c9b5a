//! The stages for [guessed requests](crate::read_ahead). One holds a guess's reply, and gives it to
//! the real request that equals the guess. The others keep guesses out of the way of real work.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryFutureExt, stream};
use tokio::time::{Instant, sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::Span;

use super::{Inner, ModelCall, recovery};
use crate::{
    error::{Error, ErrorKind},
    event::EventKind,
    message::{Message, Role},
    model::{Assembler, ModelEvent, ReplyStream, RequestKind, Step, StopReason, tap},
    read_ahead::{
        ReadAhead,
        compare::may_be_signed,
        inbox::{self, Answer, Asked},
        replies,
        reply::{GuessedRequest, Taken},
    },
    util::within,
};

/// How long a real request may wait in the agent's layers, or the model's, before guesses give way to it.
const PATIENCE: Duration = Duration::from_millis(2);

/// The outermost stage. A layer's reasons cannot be seen, so if a real request waits in one, all of
/// the agent's guesses are cancelled: they may hold what it waits for.
pub(super) async fn make_way(
    mut call: Box<ModelCall>,
    layers: impl Inner,
) -> Result<ReplyStream, Error> {
    let run = call.cx.state();
    let has_rivals = |settings: &&Arc<ReadAhead>| settings.asks_ahead() && !call.cx.is_guess();
    let Some(settings) = ReadAhead::of(run).filter(has_rivals).cloned() else {
        return layers.run(call).await;
    };
    let passed = call.passed_layers.insert(CancellationToken::new()).clone();
    let mut sending = pin!(layers.run(call));
    match within(PATIENCE, passed.run_until_cancelled(sending.as_mut())).await {
        Some(Some(response)) => return response,
        Some(None) => {}
        None => stand_back(&settings),
    }
    sending.await
}

fn stand_back(settings: &ReadAhead) {
    settings.allowance().pause(None, Instant::now());
    settings.give_way();
}

/// A stage inside the application's layers, so it compares requests as the model gets them.
pub(super) async fn take_or_send(
    mut call: Box<ModelCall>,
    next: impl Inner,
) -> Result<ReplyStream, Error> {
    if let Some(passed) = call.passed_layers.take() {
        passed.cancel();
    }
    let Some(settings) = ReadAhead::of(call.cx.state()).filter(|it| it.speculates()).cloned()
    else {
        return next.run(call).await;
    };
    // Boxed, so that this option does not add to the size of every request.
    match call.cx.get::<Arc<GuessedRequest>>().cloned() {
        Some(guess) if call.request.kind == RequestKind::Guess => {
            Box::pin(hold(guess, call, next)).await
        }
        _ if call.is_turn() => Box::pin(ask(settings, call, next)).await,
        _ => next.run(call).await,
    }
}

async fn hold(
    guess: Arc<GuessedRequest>,
    call: Box<ModelCall>,
    next: impl Inner,
) -> Result<ReplyStream, Error> {
    let (cx, model, request) = (call.cx.clone(), call.model.clone(), call.request.clone());
    let reply = guess.hold(model, request, Box::pin(next.run(call).try_flatten_stream()))?;
    cx.state().emitter.emit(|| EventKind::RequestGuessed {});
    inbox::wake(cx.state().session());
    read_until(reply, |_| true).await
}

async fn ask(
    settings: Arc<ReadAhead>,
    call: Box<ModelCall>,
    next: impl Inner,
) -> Result<ReplyStream, Error> {
    let run = call.cx.state();
    settings.allowance().earn(Instant::now());
    let taken = replies::take(run, &call.model, &call.request);
    let asked = Arc::new(Asked {
        cx: call.cx.clone(),
        span: Span::current(),
        messages: run.session().journal.read(|history| history.messages.clone()),
        rounds: call.rounds,
        offered: call.request.tools.clone(),
        answer: Answer::default(),
    });
    inbox::tell(run.session(), |news| news.asked.replace(asked.clone()));

    let mut reply = None;
    if let Some(taken) = taken {
        run.emitter.begin_attempt(call.model.name());
        reply = begun(taken, settings.clone()).await.ok();
    }
    let reply = match reply {
        Some(reply) => recovery::learn_from_guess(call, reply),
        None => next.run(call).await?,
    };
    let mut watcher = Watcher { asked, settings, reply: Assembler::default() };
    Ok(tap(reply, move |event| watcher.see(event)))
}

/// Waits for a taken reply's first content. Until then the real request can still be sent instead.
async fn begun(taken: Taken, settings: Arc<ReadAhead>) -> Result<ReplyStream, Error> {
    let Taken { events, has_other_ids } = taken;
    let checked = events.map(move |event| match event {
        Ok(event) if has_other_ids && may_be_signed(&event) => {
            settings.note_signature();
            let message = "a guessed reply is signed over ids that the conversation does not have";
            Err(Error::new(ErrorKind::Protocol, message).with_retryable(true))
        }
        event => event,
    });
    let is_content = |event: &ModelEvent| {
        use ModelEvent::{Block, CallStart, End, Text, Thinking};
        matches!(event, Text(..) | Thinking(..) | Block(..) | CallStart(..) | End(_))
    };
    read_until(Box::pin(checked), is_content).await
}

/// The same reply, once it has got as far as an event that `is_enough`.
async fn read_until(
    mut reply: ReplyStream,
    is_enough: impl Fn(&ModelEvent) -> bool,
) -> Result<ReplyStream, Error> {
    let mut so_far = Vec::new();
    loop {
        let cancelled = || Error::new(ErrorKind::Closed, "the guess is over");
        let event = reply.next().await.ok_or_else(cancelled)??;
        let is_enough = is_enough(&event);
        if !matches!(event, ModelEvent::Alive | ModelEvent::Queued | ModelEvent::Working) {
            so_far.push(Ok(event));
        }
        if is_enough {
            return Ok(Box::pin(stream::iter(so_far).chain(reply)));
        }
    }
}

/// Tells the speculator how a real reply goes.
struct Watcher {
    asked: Arc<Asked>,
    settings: Arc<ReadAhead>,
    reply: Assembler,
}

impl Watcher {
    fn see(&mut self, event: &Result<ModelEvent, Error>) {
        let (answer, session) = (&self.asked.answer, self.asked.cx.state().session());
        let Ok(event) = event else { return self.end(None) };
        if may_be_signed(event) {
            self.settings.note_signature();
        }
        if self.reply.push(event.clone(), |_| false).is_err() {
            return self.end(None);
        }
        while let Some(step) = self.reply.pop() {
            match step {
                Step::Text(_, text) | Step::Thinking(_, text) => {
                    let is_first = !text.trim().is_empty() && answer.has_words.set(()).is_ok();
                    if is_first {
                        inbox::wake(session);
                    }
                }
                Step::End(StopReason::Done) => {
                    let blocks = self.reply.blocks(false).map(|(_, block)| block);
                    let blocks = blocks.filter(|block| !block.is_blank());
                    self.end(Some(Message::new(Role::Assistant, blocks)));
                }
                Step::End(_) | Step::Fallback(..) | Step::Withdrawn => self.end(None),
                _ => {}
            }
        }
    }

    fn end(&self, reply: Option<Message>) {
        if self.asked.answer.ended.set(reply).is_ok() {
            inbox::tell(self.asked.cx.state().session(), |news| {
                news.add_lesson(self.asked.clone())
            });
        }
    }
}

/// The stage below the retries. It pauses guessing when the provider asks for fewer requests, a spare
/// model has had to answer a guess, or a real request waits in the model's own layers.
pub(super) async fn heed_limits(
    call: Box<ModelCall>,
    next: impl Inner,
) -> Result<ReplyStream, Error> {
    let Some(settings) = ReadAhead::of(call.cx.state()).filter(|it| it.asks_ahead()).cloned()
    else {
        return next.run(call).await;
    };
    let is_real = !call.cx.is_guess();
    let mut losing_patience = None;
    Ok(tap(next.run(call).await?, move |event| {
        let so_far = losing_patience.take();
        match event {
            Err(error) if error.kind() == ErrorKind::RateLimited => {
                settings.allowance().pause(error.retry_after(), Instant::now());
            }
            Ok(ModelEvent::AnsweredBy(_)) if !is_real => {
                settings.allowance().pause(None, Instant::now());
            }
            Ok(ModelEvent::Queued) if is_real => {
                losing_patience = so_far.or_else(|| Some(stand_back_soon(settings.clone())));
            }
            _ => {}
        }
    }))
}

/// Has guesses give way, unless the handle is dropped within [`PATIENCE`].
fn stand_back_soon(settings: Arc<ReadAhead>) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        sleep(PATIENCE).await;
        stand_back(&settings);
    }))
}
