//! The stage that checks a request against its run's budgets, traces it and charges it.

use std::sync::Arc;

use tracing::{Instrument, Span, field::Empty};

use super::{Inner, ModelCall, tap::tap};
use crate::{
    context::RunContext,
    error::{Error, ErrorKind},
    event::EventKind,
    message::{Tokens, Usage},
    model::{Model, ModelEvent, ReplyStream},
    util::record_failure,
};

pub(super) async fn meter(call: ModelCall, next: impl Inner) -> Result<ReplyStream, Error> {
    let (model, meter) = (&call.model, &call.cx.state().meter);
    if model.info().price(model.name()).is_none() {
        meter.allow_unpriced(model.name())?;
    }
    if meter.is_spent() {
        return Err(Error::new(ErrorKind::Limit, "the budget is spent"));
    }
    let mut charge = Charge {
        span: span(&call),
        cx: call.cx.clone(),
        model: model.clone(),
        discarded: Vec::new(),
        reported: Vec::new(),
        has_begun: false,
    };
    let reply = next.run(call).instrument(charge.span.clone()).await?;
    Ok(tap(reply, move |event| charge.count(event)))
}

/// What one request has used. It is charged when the reply is dropped, however that ended.
struct Charge {
    span: Span,
    cx: RunContext,
    model: Arc<dyn Model>,
    /// The tokens of the requests that lost to this reply's, by model.
    discarded: Vec<(String, Tokens)>,
    /// The reply's own tokens by model, the latest report last.
    reported: Vec<(String, Tokens)>,
    has_begun: bool,
}

impl Charge {
    fn count(&mut self, event: &Result<ModelEvent, Error>) {
        match event {
            Ok(ModelEvent::Usage(model, tokens)) => {
                self.reported.retain(|(known, _)| known != model);
                self.reported.push((model.clone(), *tokens));
            }
            Ok(ModelEvent::Discarded(model, tokens)) => {
                self.reported.clear();
                self.discarded.push((model.clone(), *tokens));
            }
            Ok(event) => self.has_begun |= event.begins_reply(),
            Err(error) => record_failure(&self.span, error.kind()),
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut usage = Usage::default();
        for (name, tokens) in self.discarded.iter().chain(&self.reported) {
            usage.add(name, *tokens, self.model.info().price(name).map(|price| price.cost(tokens)));
            self.span.record("gen_ai.response.model", name);
        }
        if usage == Usage::default() {
            let name = self.model.name();
            if !self.has_begun || self.model.info().price(name).is_some() {
                return;
            }
            // A model with no price must not look free because it reports no counts either.
            usage.add(name, Tokens::default(), None);
        }
        record_tokens(&self.span, usage.tokens());
        let run = self.cx.state();
        run.meter.charge(&usage);
        run.emitter.emit_live(|| EventKind::RequestCharged { usage });
    }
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
