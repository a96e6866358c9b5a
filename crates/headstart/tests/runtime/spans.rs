//! The spans of a run, against OpenTelemetry's conventions for generative AI.

use std::{
    fmt,
    sync::{Arc, Mutex},
};

use headstart::{
    Agent, AgentBuilder,
    message::Tokens,
    tool::{ToolError, raw_tool},
};
use headstart_sim::{Fault, Sim, Turn};
use serde_json::{Value, json};
use tracing::{
    Event, Instrument, Subscriber,
    field::{Field, Visit},
    span::{Attributes, Id, Record},
};
use tracing_subscriber::{Layer, layer::Context, prelude::*, registry::LookupSpan};

/// Every span and log event as a JSON object, in order of creation. A span has its `parent`'s name.
#[derive(Clone, Default)]
struct Trace(Arc<Mutex<Vec<Value>>>);

struct Position(usize);
struct Fields<'a>(&'a mut Value);

impl Trace {
    async fn of(work: impl IntoFuture) -> Self {
        // While only one subscriber exists, tracing asks the calling thread's about a new call site
        // and keeps the answer, so a test on another thread could switch a span off for this one.
        let _second = tracing::Dispatch::new(tracing_subscriber::registry());
        let trace = Self::default();
        let _guard =
            tracing::subscriber::set_default(tracing_subscriber::registry().with(trace.clone()));
        work.into_future().instrument(tracing::info_span!("request", otel.name = "request")).await;
        trace
    }

    fn all(&self, operation: &str) -> Vec<Value> {
        let spans = self.0.lock().unwrap();
        spans.iter().filter(|span| span["gen_ai.operation.name"] == operation).cloned().collect()
    }

    /// `"parent > child"` for each span that has a parent.
    fn tree(&self) -> Vec<String> {
        let edge = |span: &Value| {
            Some(format!("{} > {}", span["parent"].as_str()?, span["otel.name"].as_str()?))
        };
        self.0.lock().unwrap().iter().filter_map(edge).collect()
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Trace {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, cx: Context<'_, S>) {
        let (span, mut all) = (cx.span(id).unwrap(), self.0.lock().unwrap());
        let parent = span.parent().map(|parent| parent.extensions().get::<Position>().unwrap().0);
        let mut fields = json!({"parent": parent.map(|at| &all[at]["otel.name"])});
        attributes.record(&mut Fields(&mut fields));
        span.extensions_mut().insert(Position(all.len()));
        all.push(fields);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, cx: Context<'_, S>) {
        let at = cx.span(id).unwrap().extensions().get::<Position>().unwrap().0;
        values.record(&mut Fields(&mut self.0.lock().unwrap()[at]));
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = json!({});
        event.record(&mut Fields(&mut fields));
        self.0.lock().unwrap().push(fields);
    }
}

/// Like the bridge to OpenTelemetry, this keeps only signed integers as numbers.
impl Visit for Fields<'_> {
    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0[field.name()] = value.into();
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.0[field.name()] = value.into();
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0[field.name()] = value.into();
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0[field.name()] = format!("{value:?}").into();
    }
}

fn desk(turns: impl IntoIterator<Item = Turn>) -> AgentBuilder {
    let schema = || json!({"type": "object"});
    let echo = raw_tool("echo", "Repeats its input.", schema(), |input, _| async {
        tracing::info_span!("query", otel.name = "query").in_scope(|| Ok(input))
    });
    let fail = raw_tool("fail", "Fails.", schema(), |input, _| async move {
        Err::<(), _>(ToolError::new(input.as_str()))
    });
    Agent::builder(Sim::new(turns)).name("desk").tool(echo).tool(fail)
}

#[tokio::test(start_paused = true)]
async fn spans_have_the_conventional_names_and_attributes() {
    let mut tokens = Tokens::new(100, 7);
    (tokens.cache_read, tokens.cache_write, tokens.cache_write_long) = (20, 3, 2);
    let calls = Turn::new().call("echo", json!({})).id("call_1").usage(tokens);
    let agent = desk([calls, "Done.".into()]).build().unwrap();
    let run = agent.open("ada").await.unwrap().send("Go.").max_tokens(64);
    let id = run.id();
    let trace = Trace::of(run).await;

    let invoke_agent = json!({
        "parent": "request",
        "otel.name": "invoke_agent desk",
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "desk",
        "gen_ai.provider.name": "headstart-sim",
        "gen_ai.request.model": "sim",
        "gen_ai.conversation.id": "ada",
        "headstart.run.id": id,
        "headstart.time_to_first_word": 0.0,
    });
    let chat = json!({
        "parent": "invoke_agent desk",
        "otel.name": "chat sim",
        "otel.kind": "client",
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "headstart-sim",
        "gen_ai.request.model": "sim",
        "gen_ai.request.max_tokens": 64,
        "gen_ai.conversation.id": "ada",
        "gen_ai.response.model": "sim",
        "gen_ai.usage.input_tokens": 125,
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.usage.cache_read.input_tokens": 20,
        "gen_ai.usage.cache_write.input_tokens": 5,
    });
    let execute_tool = json!({
        "parent": "invoke_agent desk",
        "otel.name": "execute_tool echo",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "echo",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": "call_1",
    });
    assert_eq!(trace.all("invoke_agent"), [invoke_agent]);
    assert_eq!(trace.all("chat")[0], chat);
    assert_eq!(trace.all("execute_tool"), [execute_tool]);
}

#[tokio::test(start_paused = true)]
async fn a_sub_agent_and_a_tools_own_spans_lie_below_their_call() {
    let inner = desk([Turn::new().call("echo", json!({})), "Found.".into()]).name("scout");
    let inner = inner.build().unwrap();
    let delegate =
        raw_tool("delegate", "Asks a scout.", json!({"type": "object"}), move |_, cx| {
            let run = inner.query("Look.").within(&cx);
            async { Ok(run.await?.text) }
        });
    let outer = desk([Turn::new().call("delegate", json!({})), "Done.".into()]).tool(delegate);

    let expected = [
        "request > invoke_agent desk",
        "invoke_agent desk > chat sim",
        "invoke_agent desk > execute_tool delegate",
        "execute_tool delegate > invoke_agent scout",
        "invoke_agent scout > chat sim",
        "invoke_agent scout > execute_tool echo",
        "execute_tool echo > query",
        "invoke_agent scout > chat sim",
        "invoke_agent desk > chat sim",
    ];
    assert_eq!(Trace::of(outer.build().unwrap().query("Go.")).await.tree(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_failure_marks_its_own_span_with_its_class() {
    let turns = [Turn::status(429), Turn::new().call("fail", json!({})), Turn::status(401)];
    let trace = Trace::of(desk(turns).build().unwrap().query("Go.")).await;

    let errors = |operation| -> Value {
        let error = |span: &Value| json!([span["otel.status_code"], span["error.type"]]);
        trace.all(operation).iter().map(error).collect()
    };
    assert_eq!(errors("chat"), json!([["error", "RateLimited"], [null, null], ["error", "Auth"]]));
    assert_eq!(errors("execute_tool"), json!([["error", "Failed"]]));
    assert_eq!(errors("invoke_agent"), json!([["error", "Auth"]]));
}

#[tokio::test(start_paused = true)]
async fn a_typed_answer_has_the_output_type_json() {
    let agent = desk([r#"{"value": 7}"#.into()]).build().unwrap();
    let trace = Trace::of(agent.query("Pick a number.").answer::<u8>()).await;
    for operation in ["invoke_agent", "chat"] {
        assert_eq!(trace.all(operation)[0]["gen_ai.output.type"], "json");
    }
}

async fn confidential(agent: fn(AgentBuilder) -> AgentBuilder) -> Trace {
    let calls = Turn::new()
        .thinking("secret thought")
        .call("echo", json!({"text": "secret input"}))
        .call("fail", json!({"text": "secret error"}))
        .raw_call("echo", r#"{"secret": oops}"#);
    let broken = Turn::new().text("secret draft").fail(Fault::Disconnect);
    let desk = desk([broken, calls, "secret answer".into()]).system("secret system");
    Trace::of(agent(desk).build().unwrap().query("secret prompt")).await
}

#[tokio::test(start_paused = true)]
async fn no_span_or_log_event_holds_content_by_default() {
    let trace = confidential(|agent| agent).await;
    assert_eq!((trace.all("chat").len(), trace.all("execute_tool").len()), (3, 3));
    let everything = json!(*trace.0.lock().unwrap()).to_string();
    assert!(!everything.contains("secret"), "{everything}");
}

#[tokio::test(start_paused = true)]
async fn content_is_traced_on_request_in_the_conventional_form() {
    let trace = confidential(|agent| agent.trace_content(true)).await;
    let (run, call) = (&trace.all("invoke_agent")[0], &trace.all("execute_tool")[0]);
    let parsed = |text: &Value| serde_json::from_str::<Value>(text.as_str().unwrap()).unwrap();
    let parts = |text| json!([{"type": "text", "content": text}]);

    let prompt = json!([{"role": "user", "parts": parts("secret prompt")}]);
    let answer =
        json!([{"role": "assistant", "parts": parts("secret answer"), "finish_reason": "stop"}]);
    assert_eq!(parsed(&run["gen_ai.input.messages"]), prompt);
    assert_eq!(parsed(&run["gen_ai.output.messages"]), answer);
    assert_eq!(parsed(&call["gen_ai.tool.call.arguments"]), json!({"text": "secret input"}));
    assert_eq!(parsed(&call["gen_ai.tool.call.result"]), json!({"text": "secret input"}));
}
