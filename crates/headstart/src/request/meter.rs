//! The stage that checks a request against its run's budgets, traces it and charges it.

use std::sync::Arc;

use tracing::{Instrument, Span, field::Empty};

use super::{Inner, ModelCall};
use crate::{
    context::RunContext,
    error::{Error, ErrorKind},
    event::EventKind,
    history::estimate,
    message::{Message, Tokens, Usage},
    model::{Model, ModelEvent, ReplyStream, Request, tap, unpriced},
    util::record_failure,
};

/// For an estimate, which errs on the large side.
const BYTES_PER_TOKEN: u64 = 3;

pub(super) async fn meter(call: Box<ModelCall>, next: impl Inner) -> Result<ReplyStream, Error> {
    let (model, meter) = (&call.model, &call.cx.state().meter);
    if meter.caps_cost() {
        require_prices(&**model)?;
    }
    if meter.is_spent() {
        return Err(Error::new(ErrorKind::Limit, "the budget is spent"));
    }
    let mut charge = Charge {
        span: span(&call),
        cx: call.cx.clone(),
        model: call.model.clone(),
        request: call.request.clone(),
        answered_by: None,
        discarded: Vec::new(),
        reported: Vec::new(),
        written_bytes: 0,
        state: State::Sent,
    };
    let reply = next.run(call).instrument(charge.span.clone()).await?;
    Ok(tap(reply, move |event| charge.count(event)))
}

/// Fails if a model with no price may answer for `model`, and so escape a cap on cost.
pub(crate) fn require_prices(model: &dyn Model) -> Result<(), Error> {
    let Some(name) = unpriced(model) else { return Ok(()) };
    let message = format!("the budget caps cost, but `{name}` has no price: give it one");
    Err(Error::new(ErrorKind::Config, message))
}

/// What one request has used. It is charged when the reply is dropped, however that ended.
struct Charge {
    span: Span,
    cx: RunContext,
    model: Arc<dyn Model>,
    request: Request,
    answered_by: Option<String>,
    /// The tokens of the requests that lost to this reply's, by model.
    discarded: Vec<(String, Tokens)>,
    /// The reply's own tokens by model, the latest report last.
    reported: Vec<(String, Tokens)>,
    written_bytes: usize,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The request waits on our side, or was refused. It has cost nothing that is not reported.
    Free,
    /// The server may be at work, and its counts so far may be short.
    Sent,
    Ended,
}

impl Charge {
    fn count(&mut self, event: &Result<ModelEvent, Error>) {
        use ModelEvent::{
            AnsweredBy, CallInput, CallStart, Discarded, End, Queued, Text, Thinking,
        };
        let has_content = self.written_bytes > 0;
        self.state = match event {
            Ok(End(_)) => State::Ended,
            Ok(Queued) if !has_content => State::Free,
            Ok(_) => State::Sent,
            Err(error) if has_content || error.kind() == ErrorKind::Timeout => self.state,
            Err(_) => State::Free,
        };
        match event {
            Ok(Text(_, text) | Thinking(_, text) | CallInput(_, text)) => {
                self.written_bytes += text.len();
            }
            Ok(CallStart(_, call)) => self.written_bytes += call.name.len(),
            Ok(ModelEvent::Usage(model, tokens)) => {
                self.reported.retain(|(known, _)| known != model);
                self.reported.push((model.clone(), *tokens));
            }
            Ok(Discarded(model, tokens)) => {
                self.reported.clear();
                self.discarded.push((model.clone(), *tokens));
            }
            Ok(AnsweredBy(model)) => self.answered_by = Some(model.clone()),
            Ok(_) => {}
            Err(error) => record_failure(&self.span, error.kind()),
        }
    }

    /// The reply's tokens with those that the server has not reported, if there are any.
    fn estimate(&self) -> Option<Tokens> {
        let reported = self.reported.last().map(|(_, tokens)| *tokens).unwrap_or_default();
        let mut tokens = reported;
        if tokens.prompt() == 0 {
            tokens.input = prompt_tokens(&self.request);
        }
        if reported.total() == 0 || self.state != State::Ended {
            tokens.output = tokens.output.max(self.written_bytes as u64 / BYTES_PER_TOKEN);
        }
        (self.state != State::Free && tokens != reported).then_some(tokens)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let estimate = self.estimate();
        let (model, info) = (&self.model, self.model.info());
        let mut usage = Usage::default();
        let mut add = |name: &str, tokens: Tokens, is_estimate| {
            usage.add(name, tokens, info.price(name).map(|it| it.cost(&tokens)), is_estimate);
            self.span.record("gen_ai.response.model", name);
        };
        let replaced = estimate.and_then(|_| self.reported.pop());
        for (name, tokens) in self.discarded.iter().chain(&self.reported) {
            add(name, *tokens, false);
        }
        if let Some(tokens) = estimate {
            let name = replaced.map(|(name, _)| name).or(self.answered_by.take());
            add(name.as_deref().unwrap_or(model.name()), tokens, true);
        }
        if usage == Usage::default() {
            return;
        }
        record_tokens(&self.span, usage.tokens());
        let run = self.cx.state();
        run.meter.charge(&usage);
        run.emitter.emit(|| EventKind::RequestCharged { usage });
    }
}

fn prompt_tokens(request: &Request) -> u64 {
    let in_prompt = request.tools.iter().filter(|tool| !tool.is_deferred());
    let tools = in_prompt.map(|tool| tool.description().len() + tool.schema().as_str().len());
    let bytes = request.system.as_deref().map_or(0, str::len) + tools.sum::<usize>();
    let messages = request.messages.iter().flat_map(Message::blocks).map(estimate);
    bytes as u64 / BYTES_PER_TOKEN + messages.sum::<u64>()
}

fn span(call: &ModelCall) -> Span {
    let ModelCall { request, model, cx, .. } = call;
    tracing::info_span!(
        "chat",
        otel.name = %format_args!("chat {}", model.name()),
        otel.kind = "client",
        otel.status_code = Empty,
        error.type = Empty,
        gen_ai.operation.name = "chat",
        gen_ai.provider.name = model.info().provider(),
        gen_ai.request.model = model.name(),
        gen_ai.request.max_tokens = request.max_tokens.map(i64::from),
        gen_ai.output.type = request.output_schema.as_ref().map(|_| "json"),
        gen_ai.conversation.id = cx.session_id(),
        gen_ai.response.model = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        gen_ai.usage.cache_read.input_tokens = Empty,
        gen_ai.usage.cache_write.input_tokens = Empty,
    )
}

fn record_tokens(span: &Span, tokens: Tokens) {
    // OpenTelemetry has no unsigned integers, and its bridge would export them as text.
    let signed = |count| i64::try_from(count).unwrap_or(i64::MAX);
    let cache_writes = tokens.cache_write.saturating_add(tokens.cache_write_long);
    span.record("gen_ai.usage.input_tokens", signed(tokens.prompt()));
    span.record("gen_ai.usage.output_tokens", signed(tokens.output));
    span.record("gen_ai.usage.cache_read.input_tokens", signed(tokens.cache_read));
    span.record("gen_ai.usage.cache_write.input_tokens", signed(cache_writes));
}
