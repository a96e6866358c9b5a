//! The stage that changes a refused request until it is accepted, and remembers what that took. The
//! [search](crate::refusal) says what to try.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use super::{Inner, ModelCall, Tries};
use crate::{
    context::RunContext,
    error::{Error, ErrorKind},
    event::EventKind,
    history::Compaction,
    message::{Tokens, ToolSpec},
    model::{Model, ModelEvent, Reader, Reply, ReplyStream, Request, RequestKind, StopReason, tap},
    refusal::{Draft, Learned, Memory, Remedy, Search, find_refused_tools, truncation_warning},
    util::lock,
};

/// An agent that recovers has this, with what refusals have shown that holds for all its sessions.
/// A session keeps a [`Memory`] of its own in a slot.
#[derive(Default)]
pub(crate) struct Recovery(Memory);

/// A run's search. It lasts until a request is accepted, through any retries and summaries.
#[derive(Default)]
struct RunSearch {
    search: Mutex<Search>,
    /// The tools of the latest request that was accepted.
    accepted_tools: Mutex<Option<Arc<[ToolSpec]>>>,
}

pub(super) async fn recover(
    mut call: Box<ModelCall>,
    next: impl Inner,
) -> Result<ReplyStream, Error> {
    if call.cx.state().agent().features.get::<Recovery>().is_none() {
        return next.run(call).await;
    }
    let learned = learned_about(&call.cx, &*call.model);
    match (&call.tries, call.request.kind) {
        (Tries::Turn(_), _) => return search(call, learned, next).await,
        (Tries::Once, RequestKind::Guess | RequestKind::Refresh) => {
            call.request = Search::default().adapt(&draft(&call), &learned);
        }
        _ => learned.adapt(&mut call.request),
    }
    next.run(call).await
}

/// Learns from the reply to a guess that a turn has taken, as from the turn's own.
pub(super) fn learn_from_guess(call: Box<ModelCall>, reply: ReplyStream) -> ReplyStream {
    let run = call.cx.state();
    if run.agent().features.get::<Recovery>().is_none() {
        return reply;
    }
    let sent = Search::default().adapt(&draft(&call), &learned_about(&call.cx, &*call.model));
    *lock(&run.slots.get::<RunSearch>().accepted_tools) = Some(sent.tools.clone());
    learn_from_size(call, sent, reply)
}

/// The model's context window, or the smaller one that a refusal has shown.
pub(crate) fn context_window(cx: &RunContext, model: &dyn Model) -> Option<u64> {
    learned_about(cx, model).context_window(model)
}

async fn search(
    call: Box<ModelCall>,
    learned: Learned,
    next: impl Inner,
) -> Result<ReplyStream, Error> {
    let run = call.cx.state();
    let (state, draft) = (run.slots.get::<RunSearch>(), draft(&call));
    loop {
        let sent = lock(&state.search).adapt(&draft, &learned);
        let error = match next.clone().run(call.with_request(sent.clone())).await {
            Ok(reply) => {
                if keep_changes(&call, &state, &draft, &sent, learned) {
                    Box::pin(drop_reasoning(&call.cx)).await;
                }
                return Ok(learn_from_size(call, sent, reply));
            }
            Err(error) => error,
        };
        if !matches!(&call.tries, Tries::Turn(retries) if retries.has_tries(&run.agent().limits)) {
            lock(&state.search).ran_out_of_retries();
        }
        let step = lock(&state.search).refused(error.clone(), &draft, &learned);
        // Boxed, or this rare step would add to the size of every request.
        let how = Box::pin(next_change(step, &error, &call, &draft, next.clone())).await?;
        // A change is no way round a wait that the server has asked for.
        if error.is_retryable() && error.retry_after() > Some(Duration::ZERO) {
            return Err(error);
        }
        run.emitter.retrying(format!("{error}; the request is sent again {how}"), Duration::ZERO);
    }
}

/// Follows the search through its tests, and says how the next request will differ.
async fn next_change(
    mut step: Remedy,
    error: &Error,
    call: &ModelCall,
    draft: &Draft,
    next: impl Inner,
) -> Result<String, Error> {
    let state = call.cx.state().slots.get::<RunSearch>();
    let test = |request| {
        let test = ModelCall::new(call.cx.clone(), call.model.clone(), request);
        is_accepted(Box::new(test), next.clone())
    };
    loop {
        step = match step {
            Remedy::Resend(how) => return Ok(how),
            Remedy::TestTools(request) => {
                let found = find_refused_tools(&request, test).await;
                lock(&state.search).tools_tested(found, error.clone(), draft)
            }
            Remedy::TestServer(request) => match test(request).await {
                Some(true) => lock(&state.search).advance(error.clone(), draft),
                _ => return Err(error.clone()),
            },
            Remedy::Compact(error) if error.kind() != ErrorKind::ContextTooLong => {
                let too_long = Error::new(ErrorKind::ContextTooLong, error.to_string());
                return Err(too_long.with_source(error));
            }
            Remedy::Compact(error) | Remedy::Retry(error) => return Err(error),
        };
    }
}

/// Sends a request only to see whether it is accepted. `None` if the answer does not say.
async fn is_accepted(test: Box<ModelCall>, next: impl Inner) -> Option<bool> {
    use ErrorKind::{ContextTooLong, InvalidRequest, Server};
    match next.run(test).await {
        Ok(reply) => {
            // It is read for its charge, which may come last.
            _ = Reply::read_from(Reader::new(reply)).await;
            Some(true)
        }
        Err(error) if matches!(error.kind(), InvalidRequest | ContextTooLong | Server) => {
            Some(false)
        }
        Err(_) => None,
    }
}

fn draft(call: &ModelCall) -> Draft {
    let run = call.cx.state();
    Draft {
        request: call.request.clone(),
        ends_in_prompt: call.rounds == 0 && run.is_prompted(),
        tokens: run.session().journal.read(|history| history.tokens),
        window: call.model.info().context_window(),
        may_shorten: run.agent().features.get::<Compaction>().is_some(),
        accepted_tools: lock(&run.slots.get::<RunSearch>().accepted_tools).clone(),
    }
}

/// Ends the search, and keeps the changes that the accepted request was sent with. Returns whether
/// the history's reasoning must go too.
fn keep_changes(
    call: &ModelCall,
    state: &RunSearch,
    draft: &Draft,
    sent: &Request,
    mut learned: Learned,
) -> bool {
    *lock(&state.accepted_tools) = Some(sent.tools.clone());
    let accepted = std::mem::take(&mut *lock(&state.search)).accepted(draft, sent, &mut learned);
    remember(call, learned);
    accepted.warnings.into_iter().for_each(|message| warn(&call.cx, message, false));
    accepted.drops_reasoning
}

async fn drop_reasoning(cx: &RunContext) {
    let journal = &cx.state().session().journal;
    journal.note(|history| Vec::from_iter(history.dropping_thinking())).await;
}

fn learn_from_size(mut call: Box<ModelCall>, sent: Request, reply: ReplyStream) -> ReplyStream {
    call.request = sent;
    let mut size = PromptSize { call, used: None, is_full: false };
    tap(reply, move |event| size.count(event))
}

/// Learns from a reply's token counts, once the reply is dropped.
struct PromptSize {
    /// With the request as it was sent.
    call: Box<ModelCall>,
    used: Option<Tokens>,
    /// Whether the reply reached the end of the context window.
    is_full: bool,
}

impl PromptSize {
    fn count(&mut self, event: &Result<ModelEvent, Error>) {
        match event {
            Ok(ModelEvent::Usage(_, tokens)) => self.used = Some(*tokens),
            Ok(ModelEvent::Discarded(..)) => self.used = None,
            Ok(ModelEvent::End(StopReason::ContextFull)) => self.is_full = true,
            _ => {}
        }
    }
}

impl Drop for PromptSize {
    fn drop(&mut self) {
        let (cx, run) = (&self.call.cx, self.call.cx.state());
        if self.is_full {
            let estimate = run.session().journal.read(|history| history.tokens);
            let size = self.used.map_or(estimate, |used| used.total());
            lock(&run.slots.get::<RunSearch>().search).context_was_full([size]);
        }
        let Some(used) = self.used else { return };
        let mut learned = learned_about(cx, &*self.call.model);
        learned.prompt_fitted(used.prompt());
        if !learned.warned_of_truncation
            && let Some(warning) = truncation_warning(&self.call.request, used.prompt())
        {
            learned.warned_of_truncation = true;
            warn(cx, warning, true);
        }
        remember(&self.call, learned);
    }
}

/// What the session, or else the agent's other sessions, have learned about a model.
fn learned_about(cx: &RunContext, model: &dyn Model) -> Learned {
    let run = cx.state();
    let of_agent = || run.agent().features.get::<Recovery>()?.0.get(model);
    run.session().slots.get::<Memory>().get(model).or_else(of_agent).unwrap_or_default()
}

fn remember(call: &ModelCall, learned: Learned) {
    let (run, model) = (call.cx.state(), &*call.model);
    let before = learned_about(&call.cx, model);
    if learned == before {
        return;
    }
    let shared = learned.for_all_sessions();
    if shared != before.for_all_sessions()
        && let Some(Recovery(of_agent)) = run.agent().features.get()
    {
        of_agent.set(model, shared);
    }
    run.session().slots.get::<Memory>().set(model, learned);
}

fn warn(cx: &RunContext, message: String, is_prompt_cut: bool) {
    tracing::warn!("{message}");
    cx.state().emitter.emit(|| EventKind::Warning { message, is_prompt_cut });
}
