//! A run's span, as OpenTelemetry's GenAI conventions write it.

use serde_json::json;
use tracing::{Span, field::Empty};

use crate::{context::RunContext, error::Error, event::Stop, util::record_failure};

pub(super) fn of_run(cx: &RunContext) -> Span {
    let run = cx.state();
    tracing::info_span!(
        "invoke_agent",
        otel.name = %format_args!("invoke_agent {}", run.agent().name),
        otel.status_code = Empty,
        error.type = Empty,
        gen_ai.operation.name = "invoke_agent",
        gen_ai.agent.name = run.agent().name,
        gen_ai.provider.name = run.model().info().provider(),
        gen_ai.request.model = run.model().name(),
        gen_ai.output.type = run.options.answer.as_ref().map(|_| "json"),
        gen_ai.conversation.id = cx.session_id(),
        gen_ai.input.messages = Empty,
        gen_ai.output.messages = Empty,
        headstart.run.id = %cx.run_id(),
        headstart.time_to_first_word = Empty,
    )
}

pub(super) fn record_end(span: &Span, cx: &RunContext, answer: &str, ended: &Result<Stop, Error>) {
    if let Err(error) = ended {
        record_failure(span, error.kind());
    }
    if let Some(wait) = cx.state().emitter.timeline().time_to_first_word() {
        span.record("headstart.time_to_first_word", wait.as_secs_f64());
    }
    if !cx.state().agent().trace_content {
        return;
    }
    let reason = match ended {
        Ok(Stop::MaxTokens | Stop::MaxRounds | Stop::Budget) => "length",
        Ok(Stop::Refusal) => "content_filter",
        Ok(Stop::Suspended) => "tool_call",
        Ok(_) => "stop",
        Err(_) => "error",
    };
    let parts = |text| json!([{"type": "text", "content": text}]);
    let input = json!([{"role": "user", "parts": parts(cx.prompt())}]);
    let output = json!([{"role": "assistant", "parts": parts(answer), "finish_reason": reason}]);
    span.record("gen_ai.input.messages", input.to_string());
    span.record("gen_ai.output.messages", output.to_string());
}
