//! What differs from one Claude model or platform to the next: prices, windows and options.

use headstart::{
    Agent, ErrorKind,
    message::{Price, Tokens, ToolSpec},
    model::{
        Anthropic, AnthropicBuilder, Effort, Model, Reply, ThinkingDisplay, ThinkingMode,
        ToolChoice,
    },
};
use serde_json::{Value, json};

use crate::{
    anthropic::*,
    support::{Response, Server},
};

fn named(model: &str, url: &str) -> AnthropicBuilder {
    Anthropic::builder(model).base_url(url).api_key(KEY)
}

/// The cost, in cents, of a million tokens each of input, output and cache reads.
fn cents(model: &Anthropic, name: &str) -> Option<f64> {
    let mut tokens = Tokens::new(1_000_000, 1_000_000);
    tokens.cache_read = 1_000_000;
    model.info().price(name).map(|price| (price.cost(&tokens) * 100.0).round())
}

#[test]
fn every_platforms_id_has_a_price_and_a_window() {
    let arn = "arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.claude-opus-4-6-v1";
    for (id, cost, window) in [
        ("claude-sonnet-5", 1_220.0, 1_000_000),
        ("claude-opus-4-5-20251101", 3_050.0, 200_000),
        ("claude-opus-4-7", 3_050.0, 1_000_000),
        ("claude-fable-5", 6_100.0, 1_000_000),
        ("claude-mythos-5-1", 6_025.0, 1_000_000),
        ("claude-mythos-5-2", 4_820.0, 1_000_000),
        ("claude-opus-5-5-fast", 4_840.0, 1_000_000),
        ("claude-haiku-4-5@20251001", 610.0, 200_000),
        ("global.anthropic.claude-haiku-4-5-20251001-v1:0", 610.0, 200_000),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", 671.0, 200_000),
        ("anthropic.claude-sonnet-5-5", 1_331.0, 1_000_000),
        (arn, 3_355.0, 1_000_000),
    ] {
        let model = named(id, "http://127.0.0.1:1").build().unwrap();
        assert_eq!(
            (cents(&model, id), model.info().context_window()),
            (Some(cost), Some(window)),
            "{id}"
        );
    }
}

#[test]
fn a_reply_under_anthropics_id_is_charged_as_the_model_that_was_asked_for() {
    let id = "us.anthropic.claude-haiku-4-5-20251001-v1:0";
    let model = named(id, "http://127.0.0.1:1");
    assert_eq!(cents(&model.clone().build().unwrap(), "claude-haiku-4-5-20251001"), Some(671.0));
    let discounted = model.price(id, Price::new(1.0, 1.0)).build().unwrap();
    assert_eq!(cents(&discounted, "claude-haiku-4-5-20251001"), Some(300.0));
}

#[tokio::test]
async fn fast_mode_and_us_inference_cost_more_when_the_server_says_that_they_were_used() {
    for (first, last, place, cents) in [
        (json!("fast"), Value::Null, "global", 4_800.0),
        (Value::Null, json!("fast"), "global", 4_800.0),
        (json!("standard"), Value::Null, "not_available", 2_400.0),
        (Value::Null, Value::Null, "us", 2_640.0),
        (Value::Null, json!("fast"), "us", 5_280.0),
    ] {
        let usage = json!({ "input_tokens": 1_000_000, "speed": first, "inference_geo": place });
        let message = json!({ "id": "m", "model": "claude-opus-5-5", "usage": usage });
        let usage = json!({ "output_tokens": 1_000_000, "speed": last });
        let body = event(json!({ "type": "message_start", "message": message }))
            + &text(0, "Hello")
            + &event(json!({ "type": "message_delta", "usage": usage }))
            + &end("end_turn");
        let server = Server::start([Response::ok(body)]).await;
        let model = named("claude-opus-5-5", &server.url).body_field("speed", json!("fast"));
        let agent = Agent::builder(model.build().unwrap()).build().unwrap();
        let dollars = agent.query("Hi").await.unwrap().usage.cost().unwrap();
        assert_eq!((dollars * 100.0).round(), cents);
    }
}

#[tokio::test]
async fn updates_are_asked_for_only_where_that_turns_no_thinking_on() {
    use ThinkingDisplay::{Summarized, Updates};
    let adaptive = |display| json!({ "type": "adaptive", "display": display });
    let server = Server::start([Response::ok(says("Hello"))]).await;
    for (model, mode, display, expected) in [
        ("claude-sonnet-5-5", None, Updates, adaptive("updates")),
        ("claude-opus-4-7", None, Updates, Value::Null),
        ("my-deployment", None, Updates, Value::Null),
        ("my-deployment", Some(ThinkingMode::Adaptive), Updates, adaptive("updates")),
        ("claude-opus-4-7", None, Summarized, adaptive("summarized")),
        ("claude-opus-5", Some(ThinkingMode::Disabled), Summarized, json!({ "type": "disabled" })),
    ] {
        let mut builder = named(model, &server.url).thinking_display(display);
        if let Some(mode) = mode {
            builder = builder.thinking(mode);
        }
        Reply::read(builder.build().unwrap().stream(prompt())).await.unwrap();
        let seen = server.last();
        assert_eq!(seen.json()["thinking"], expected, "{model}");
        let beta =
            (expected["display"] == "updates").then_some("thinking-display-updates-2026-08-18");
        assert_eq!(seen.header("anthropic-beta"), beta, "{model}");
    }
}

#[tokio::test]
async fn a_rejected_option_is_named() {
    type Options = fn(AnthropicBuilder) -> AnthropicBuilder;
    let cases: [(Options, &str, Option<&str>); 6] = [
        (
            |b| b.thinking(ThinkingMode::Disabled),
            r#""thinking.type.disabled" is not supported for this model."#,
            Some("`thinking(ThinkingMode::Disabled)`"),
        ),
        (
            |b| b.thinking(ThinkingMode::Budget(2_000)).effort(Effort::Low),
            r#""thinking.type.enabled" is not supported. Use "output_config.effort"."#,
            Some("`thinking(ThinkingMode::Budget(2000))`"),
        ),
        (|b| b, "tool_choice: \"any\" is not supported", Some("`tool_choice(ToolChoice::Any)`")),
        (|b| b.effort(Effort::Max), "no such effort level", Some("`effort(Effort::Max)`")),
        (
            |b| b.thinking_display(ThinkingDisplay::Updates),
            "thinking.adaptive.display: unknown value",
            Some("`thinking_display(ThinkingDisplay::Updates)`"),
        ),
        (|b| b.thinking(ThinkingMode::Adaptive), "messages.1: `thinking` came last", None),
    ];
    for (options, message, option) in cases {
        let body = json!({ "error": { "type": "invalid_request_error", "message": message } });
        let server = Server::start([Response::status(400).chunk(body.to_string())]).await;
        let mut request = prompt();
        request.tools = [ToolSpec::new("f", "", json!({ "type": "object" }))].into();
        request.tool_choice = ToolChoice::Any;
        let model = options(builder(&server)).build().unwrap();
        let error = Reply::read(model.stream(request)).await.unwrap_err();
        assert_eq!((error.kind(), error.status()), (ErrorKind::InvalidRequest, Some(400)));
        let text = error.to_string();
        assert!(text.contains(message), "{text}");
        match option {
            Some(option) => assert!(text.contains(option), "{text}"),
            None => assert!(text.ends_with(message), "{text}"),
        }
    }
}
