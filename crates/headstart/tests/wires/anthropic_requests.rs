//! What a request looks like on the wire.

use std::collections::HashMap;

use headstart::{
    ErrorKind,
    message::{
        Block, CallStatus, Media, Message, Price, Role, Thinking, Tokens, ToolCall, ToolResult,
        ToolSpec, Vendor,
    },
    model::{
        Anthropic, AnthropicBuilder, Effort, Model, PromptCache, Request, ThinkingMode, ToolChoice,
        ToolSearch,
    },
};
use schemars::JsonSchema;
use serde_json::{Value, json};

use crate::anthropic::*;

fn tool(name: &str) -> ToolSpec {
    ToolSpec::new(name, "Does it.", json!({ "type": "object" }))
}

fn with_tools<const N: usize>(tools: [ToolSpec; N]) -> Request {
    let mut request = prompt();
    request.tools = tools.into();
    request
}

async fn body(request: Request) -> Value {
    sent(|b| b, request).await.unwrap().json()
}

async fn user_content(blocks: impl IntoIterator<Item = Block>) -> Value {
    body(Request::new([Message::new(Role::User, blocks)])).await["messages"][0]["content"].take()
}

#[tokio::test]
async fn the_default_request_is_cached_and_eager() {
    let mark = json!({ "type": "ephemeral" });
    let expected = json!({
        "model": "claude-sonnet-5-6",
        "max_tokens": 32000,
        "stream": true,
        "cache_control": mark,
        "tools": [{
            "name": "a",
            "description": "Does it.",
            "input_schema": { "type": "object" },
            "eager_input_streaming": true,
        }],
        "system": [{ "type": "text", "text": "Be brief.", "cache_control": mark }],
        "messages": [{ "role": "user", "content": [{ "type": "text", "text": "Hi" }] }],
    });
    let request = with_tools([tool("a")]).with_system("Be brief.");
    assert_eq!(body(request.clone()).await, expected);

    // The same spec and messages, already encoded, for a model with other settings.
    let plain = sent(|b| b.cache(PromptCache::Off).eager_input_streaming(false), request).await;
    let plain = plain.unwrap().body;
    assert!(!plain.contains("cache_control") && !plain.contains("eager"), "{plain}");
}

#[tokio::test]
async fn every_kind_of_tool_is_declared() {
    let search = json!({ "type": "web_search_20250305", "name": "web_search" });
    let bash = Vendor::new("anthropic", json!({ "type": "bash_20250124" }));
    let request = with_tools([
        tool("a").with_vendor(Vendor::new("other", json!({ "type": "x" }))),
        tool("bash").with_vendor(bash),
        tool("b").with_deferred(true),
    ]);
    let options = |b: AnthropicBuilder| {
        let b = b.server_tool(search.clone()).tool_search(ToolSearch::Bm25);
        assert!(b.clone().build().unwrap().info().searches_tools());
        b.cache(PromptCache::OneHour).eager_input_streaming(false)
    };
    let (schema, mark) = (json!({ "type": "object" }), json!({ "type": "ephemeral", "ttl": "1h" }));
    let expected = json!([
        search,
        { "type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25" },
        { "name": "a", "description": "Does it.", "input_schema": schema },
        { "name": "bash", "type": "bash_20250124", "cache_control": mark },
        { "name": "b", "description": "Does it.", "input_schema": schema, "defer_loading": true },
    ]);
    assert_eq!(sent(options, request).await.unwrap().json()["tools"], expected);
}

#[tokio::test]
async fn tool_choice_has_every_form() {
    let cases = [
        (ToolChoice::Auto, false, Value::Null),
        (ToolChoice::Auto, true, json!({ "type": "auto", "disable_parallel_tool_use": true })),
        (ToolChoice::Any, false, json!({ "type": "any" })),
        (ToolChoice::Tool("a".into()), false, json!({ "type": "tool", "name": "a" })),
        (ToolChoice::None, true, json!({ "type": "none" })),
    ];
    for (choice, single_call, expected) in cases {
        let mut request = with_tools([tool("a")]);
        (request.tool_choice, request.single_call) = (choice, single_call);
        assert_eq!(body(request).await["tool_choice"], expected);
    }
    let mut toolless = prompt();
    toolless.tool_choice = ToolChoice::Any;
    assert_eq!(sent(|b| b, toolless).await.unwrap_err().kind(), ErrorKind::InvalidRequest);
}

#[tokio::test]
#[expect(dead_code, reason = "only the types' schemas are used")]
async fn a_derived_schema_is_made_fit_for_strict_mode() {
    #[derive(JsonSchema)]
    struct Order {
        /// How many.
        minimum: u8,
        ship: Vec<Ship>,
    }
    #[derive(JsonSchema)]
    enum Ship {
        Post { zip: Option<String> },
    }
    #[derive(JsonSchema)]
    struct Labels {
        labels: HashMap<String, String>,
    }
    let closed = |name: &str, schema: Value| json!({ "type": "object", "properties": { name: schema }, "additionalProperties": false });
    let mut post = closed("Post", closed("zip", json!({ "type": ["string", "null"] })));
    post["required"] = json!(["Post"]);
    let mut expected = closed("ship", json!({ "type": "array", "items": { "anyOf": [post] } }));
    let description = r#"How many. (format: "uint8", maximum: 255, minimum: 0)"#;
    expected["properties"]["minimum"] = json!({ "type": "integer", "description": description });
    expected["required"] = json!(["minimum", "ship"]);

    let order = ToolSpec::of::<Order>("order", "").with_strict(true);
    let mut request = with_tools([order.clone()]).with_system("Be brief.");
    request.output_schema = Some(order.schema().clone());
    let body = sent(|b| b.effort(Effort::XHigh), request).await.unwrap().json();
    assert_eq!(
        body["tools"][0],
        json!({ "name": "order", "input_schema": expected, "strict": true })
    );
    let format = json!({ "type": "json_schema", "schema": expected });
    assert_eq!(body["output_config"], json!({ "effort": "xhigh", "format": format }));

    let map = with_tools([ToolSpec::of::<Labels>("label", "").with_strict(true)]);
    let error = sent(|b| b, map).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("`label`"));
}

#[tokio::test]
async fn a_thinking_budget_fits_the_requests_own_limit() {
    let budget = |tokens: u32| json!({ "type": "enabled", "budget_tokens": tokens });
    for (limit, expected) in [(9_000, budget(4_000)), (2_000, budget(1_999)), (99, Value::Null)] {
        let mut request = prompt();
        request.max_tokens = Some(limit);
        let body = sent(|b| b.thinking(ThinkingMode::Budget(4_000)), request).await.unwrap().json();
        assert_eq!((&body["thinking"], &body["max_tokens"]), (&expected, &json!(limit)));
    }
}

#[tokio::test]
async fn body_fields_add_replace_merge_and_remove() {
    let options = |b: AnthropicBuilder| {
        b.thinking(ThinkingMode::Adaptive)
            .body_field("thinking", json!({ "display": "omitted" }))
            .body_field("max_tokens", json!(7))
            .body_field("cache_control", Value::Null)
            .body_field("fallbacks", json!("none"))
            .body_field("fallbacks", json!("default"))
    };
    let expected = concat!(
        r#"{"model":"claude-sonnet-5-6","max_tokens":7,"stream":true,"#,
        r#""thinking":{"type":"adaptive","display":"omitted"},"#,
        r#""messages":[{"role":"user","content":[{"type":"text","text":"Hi"}]}],"#,
        r#""fallbacks":"default"}"#,
    );
    assert_eq!(sent(options, prompt()).await.unwrap().body, expected);
}

#[tokio::test]
async fn images_and_documents_have_their_sources() {
    let blocks = [
        Block::Image(Media::from_base64("image/PNG", "AA==")),
        Block::Image(Media::from_url("image/png", "http://127.0.0.1/a.png")),
        Block::Document(Media::from_base64("application/pdf", "AA==")),
        Block::Document(Media::from_bytes("text/csv; charset=utf-8", "a,é")),
    ];
    let base64 = |kind: &str| json!({ "type": "base64", "media_type": kind, "data": "AA==" });
    let plain = json!({ "type": "text", "media_type": "text/plain", "data": "a,é" });
    let expected = json!([
        { "type": "image", "source": base64("image/png") },
        { "type": "image", "source": { "type": "url", "url": "http://127.0.0.1/a.png" } },
        { "type": "document", "source": base64("application/pdf") },
        { "type": "document", "source": plain },
    ]);
    assert_eq!(user_content(blocks).await, expected);

    let tiff = Message::new(Role::User, [Block::Image(Media::from_base64("image/tiff", "AA=="))]);
    let error = sent(|b| b, Request::new([tiff])).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("image/tiff"));
}

#[tokio::test]
async fn results_are_always_acceptable() {
    let mut pictures = ToolResult::new("c", CallStatus::Finished, "");
    let image = |kind: &str| Block::Image(Media::from_base64(kind, "AA=="));
    pictures.content = [Block::text(""), image("image/png"), image("image/tiff")].into();
    pictures.loads = vec!["other".into()];
    let plain = ToolResult::new("a", CallStatus::Finished, "Sunny");
    let results = [plain, ToolResult::new("b", CallStatus::NotRun, " "), pictures];
    let content = user_content(results.map(Block::Result)).await;
    assert_eq!(
        content[0],
        json!({ "type": "tool_result", "tool_use_id": "a", "content": "Sunny" })
    );
    assert_eq!(
        (&content[1]["content"], &content[1]["is_error"]),
        (&json!("(no output)"), &json!(true))
    );
    let [png, note] = &content[2]["content"].as_array().unwrap()[..] else { panic!("{content}") };
    assert_eq!(png["source"]["media_type"], "image/png");
    assert!(note["text"].as_str().unwrap().contains("image/tiff"));
}

#[tokio::test]
async fn each_request_extends_the_last_and_holds_nothing_foreign() {
    let foreign = || Vendor::new("other", json!({ "foreign": 1 }));
    let mut thinking = Thinking::new("foreign");
    thinking.vendor = Some(foreign());
    let mut call = ToolCall::new("a", "f", json!({}));
    call.vendor = Some(foreign());
    let container = Vendor::new("anthropic", json!({ "type": "container", "id": "box" }));
    let history = [
        Message::user("One"),
        Message::new(Role::Assistant, [Block::Vendor(foreign()), Block::text(" ")]),
        Message::user("Two"),
        Message::new(
            Role::Assistant,
            [Block::Thinking(thinking), Block::Call(call), Block::Vendor(container)],
        ),
        Message::new(Role::User, [Block::Result(ToolResult::new("a", CallStatus::Finished, "ok"))]),
        Message::user("Three"),
    ];
    let (mut last, mut shapes) = (String::new(), Vec::new());
    for length in 1..=history.len() {
        let seen = sent(|b| b, Request::new(history[..length].to_vec())).await.unwrap();
        let messages =
            seen.body.split_once(r#""messages":"#).unwrap().1.strip_suffix("]}").unwrap();
        assert!(messages.starts_with(&last) && !messages.contains("foreign"), "{messages}");
        last = messages.to_owned();
        let body = seen.json();
        shapes.push((body["messages"].as_array().unwrap().len(), body["container"] == "box"));
    }
    assert_eq!(shapes, [(1, false), (1, false), (2, false), (3, true), (4, true), (5, false)]);
}

#[test]
fn prices_and_windows_are_known_or_absent() {
    let model = |name: &str| Anthropic::builder(name).base_url("http://127.0.0.1:1").api_key(KEY);
    let haiku = model("claude-haiku-4-5-20251001").price("mine", Price::new(1.0, 2.0));
    let haiku = haiku.price("claude-opus-5", Price::new(0.0, 1.0)).build().unwrap();
    let cost =
        |name| haiku.info().price(name).map(|price| price.cost(&Tokens::new(1_000_000, 1_000_000)));
    let names = ["claude-haiku-4-5-20251001", "claude-haiku-5-5", "mine", "claude-opus-5-20260101"];
    assert_eq!(names.map(cost), [6.0, 3.0, 3.0, 1.0].map(Some));
    assert_eq!(cost("claude-opus-5-9"), None);
    assert_eq!(haiku.info().context_window(), Some(200_000));
    assert_eq!(model("local").build().unwrap().info().context_window(), None);
    assert_eq!(model("local").context_window(8).build().unwrap().info().context_window(), Some(8));
}
