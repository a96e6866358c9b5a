//! What a Chat Completions server is sent.

use headstart::{
    Error, ErrorKind, Json,
    message::{
        Block, CallStatus, Media, Message, Role, Thinking, ToolCall, ToolResult, ToolSpec, Vendor,
    },
    model::{Anthropic, Hermes, Model, Reply, Request, ToolChoice},
};
use serde_json::{Value, json};

use crate::{
    openai::{builder, delta, finish},
    support::{Response, Seen, Server},
};

const INPUT: &str = r#"{"z":1,"a":2}"#;

pub(crate) fn tool() -> ToolSpec {
    ToolSpec::new("a", "Does a.", json!({ "type": "object" }))
}

pub(crate) fn with_tools(messages: impl IntoIterator<Item = Message>) -> Request {
    let mut request = Request::new(messages);
    request.tools = [tool()].into();
    request
}

pub(crate) fn call(id: &str) -> Block {
    Block::Call(ToolCall::new(id, "a", INPUT.parse::<Json>().unwrap()))
}

pub(crate) fn result(id: &str, text: &str) -> Block {
    Block::Result(ToolResult::new(id, CallStatus::Finished, text))
}

fn wire_call(id: &str) -> Value {
    json!({ "id": id, "type": "function", "function": { "name": "a", "arguments": INPUT } })
}

async fn sent(request: Request) -> Result<Seen, Error> {
    let server = Server::start([Response::ok(finish("stop"))]).await;
    Reply::read(builder(&server).build()?.stream(request)).await?;
    Ok(server.last())
}

/// The message that a reply made of these deltas and then a call adds to the history.
async fn reply(deltas: &[Value], call: Value) -> Message {
    let deltas = deltas.iter().cloned().chain([json!({ "tool_calls": [call] })]);
    let body = deltas.map(delta).collect::<String>() + &finish("stop");
    let server = Server::start([Response::ok(body)]).await;
    Reply::read(builder(&server).build().unwrap().stream(Request::default())).await.unwrap().message
}

#[tokio::test]
async fn a_round_of_calls_is_encoded() {
    let denied = Block::Result(ToolResult::new("2", CallStatus::Denied, "no"));
    let request = with_tools([
        Message::user("One"),
        Message::new(Role::Assistant, [Block::Thinking(Thinking::new("Hm")), Block::text(" ")]),
        Message::user("Two"),
        Message::new(Role::Assistant, [call("1"), call("2")]),
        Message::new(Role::User, [result("1", "yes"), denied, Block::text("A"), Block::text("B")]),
        Message::user(""),
    ]);
    let seen = sent(request.with_system("Be brief.")).await.unwrap();
    assert_eq!(seen.line, "POST /v1/chat/completions");
    assert_eq!(seen.header("authorization"), Some("Bearer dummy"));
    let function =
        json!({ "name": "a", "description": "Does a.", "parameters": {"type": "object"} });
    let expected = json!({
        "model": "m", "stream": true, "stream_options": { "include_usage": true },
        "parallel_tool_calls": true, "tools": [{ "type": "function", "function": function }],
        "messages": [
            { "role": "system", "content": "Be brief." },
            { "role": "user", "content": "One" },
            { "role": "user", "content": "Two" },
            { "role": "assistant", "content": null, "tool_calls": [wire_call("1"), wire_call("2")] },
            { "role": "tool", "tool_call_id": "1", "content": "yes" },
            { "role": "tool", "tool_call_id": "2", "content": "Error: no" },
            { "role": "user", "content": "A\n\nB" },
        ],
    });
    assert_eq!(seen.json(), expected);
}

#[tokio::test]
async fn the_builders_options_reach_the_server() {
    let server = Server::start([Response::ok(finish("stop"))]).await;
    let builder = builder(&server).api_key("").max_tokens(9).header("x-team", "red");
    let builder = builder.body_field("seed", json!(1)).body_field("stream_options", Value::Null);
    Reply::read(builder.build().unwrap().stream(Request::default())).await.unwrap();
    let seen = server.last();
    assert_eq!((seen.header("authorization"), seen.header("x-team")), (None, Some("red")));
    let body = json!({ "model": "m", "stream": true, "max_tokens": 9, "seed": 1, "messages": [] });
    assert_eq!(seen.json(), body);
}

#[tokio::test]
async fn tool_choice_is_sent_or_found_impossible() {
    let named = json!({ "type": "function", "function": { "name": "a" } });
    let mut request = with_tools([]);
    request.single_call = true;
    for (choice, expected) in [
        (ToolChoice::None, json!("none")),
        (ToolChoice::Any, json!("required")),
        (ToolChoice::Tool("a".into()), named),
    ] {
        request.tool_choice = choice;
        let body = sent(request.clone()).await.unwrap().json();
        assert_eq!(
            (&body["tool_choice"], &body["parallel_tool_calls"]),
            (&expected, &json!(false))
        );
    }
    request.tools = [].into();
    assert_eq!(sent(request).await.unwrap_err().kind(), ErrorKind::InvalidRequest);
}

#[tokio::test]
async fn strict_schemas_are_closed_and_keep_their_order() {
    let schema =
        r#"{"properties":{"z":{"items":{"properties":{}}},"required":true},"required":[]}"#;
    let closed = concat!(
        r#"{"properties":{"z":{"items":{"properties":{},"required":[],"additionalProperties":false}},"#,
        r#""required":true},"required":["z","required"],"additionalProperties":false}"#
    );
    let schema: Json = schema.parse().unwrap();
    let mut request = Request::default();
    request.tools = [tool().with_schema(schema.clone()).with_strict(true)].into();
    request.output_schema = Some(schema);
    let body = sent(request.clone()).await.unwrap().body;
    assert!(body.contains(&format!(r#""parameters":{closed},"strict":true"#)), "{body}");
    assert!(body.contains(&format!(r#""strict":true,"schema":{closed}"#)), "{body}");

    request.output_schema = Some(json!({ "additionalProperties": { "type": "string" } }).into());
    assert_eq!(sent(request).await.unwrap_err().kind(), ErrorKind::Unsupported);
}

#[tokio::test]
async fn an_image_in_a_result_follows_the_tool_messages() {
    let mut shot = ToolResult::new("1", CallStatus::Finished, "");
    shot.content = [Block::Image(Media::from_base64("image/png", "AQ=="))].into();
    let pdf = Block::Document(Media::from_base64("application/pdf", "Ag=="));
    let message = Message::new(Role::User, [Block::Result(shot), result("2", "yes"), pdf]);
    let body = sent(Request::new([message])).await.unwrap().json();
    let messages = body["messages"].as_array().unwrap();
    assert_eq!(messages.iter().map(|m| &m["role"]).collect::<Vec<_>>(), ["tool", "tool", "user"]);
    assert!(messages[0]["content"].as_str().unwrap().contains("attachments"));
    let parts = &messages[2]["content"];
    assert_eq!(parts[0]["text"], "Attached to the result of the tool call 1:");
    let image =
        json!({ "type": "image_url", "image_url": { "url": "data:image/png;base64,AQ==" } });
    assert_eq!(parts[1], image);
    assert_eq!(parts[2]["file"]["file_data"], "data:application/pdf;base64,Ag==");
}

#[tokio::test]
async fn a_block_that_the_wire_cannot_carry_is_named() {
    let linked = Media::from_url("application/pdf", "http://127.0.0.1:1/a.pdf");
    for (role, block, name) in [
        (Role::User, Block::Document(linked), "URL"),
        (Role::User, Block::Document(Media::from_bytes("application/zip", [255])), "zip"),
        (Role::Assistant, Block::Image(Media::from_bytes("image/png", [1])), "image"),
    ] {
        let error = sent(Request::new([Message::new(role, [block])])).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains(name));
    }
}

#[tokio::test]
async fn reasoning_goes_back_where_it_came_from() {
    let text = |text| json!({ "type": "reasoning.text", "index": 0, "format": "f", "text": text });
    let signature = json!({ "type": "reasoning.text", "index": 0, "signature": "s" });
    let hidden = json!({ "type": "reasoning.encrypted", "data": "d" });
    let mut signed = text("AB");
    signed["signature"] = "s".into();
    let details = [text("A"), text("B"), signature, hidden.clone(), hidden.clone()];
    for (deltas, members) in [
        (vec![json!({ "reasoning_content": "A" }); 2], json!({ "reasoning_content": "AA" })),
        (vec![json!({ "reasoning_content": "" })], json!({ "reasoning_content": "" })),
        (vec![json!({ "reasoning": "A" })], json!({ "reasoning": "A" })),
        (
            details.map(|detail| json!({ "reasoning_details": [detail] })).into(),
            json!({ "reasoning_details": [signed, hidden, hidden] }),
        ),
    ] {
        let mut call = wire_call("1");
        call["extra_content"] = json!({ "google": { "thought_signature": "t" } });
        let stored = serde_json::to_string(&reply(&deltas, call.clone()).await).unwrap();
        let request = Request::new([serde_json::from_str(&stored).unwrap()]);
        let mut expected = json!({ "role": "assistant", "content": null, "tool_calls": [call] });
        expected.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
        assert_eq!(sent(request).await.unwrap().json()["messages"], json!([expected]));
    }
}

#[tokio::test]
async fn a_history_moves_between_wires() {
    let mut signed = Thinking::new("Secret");
    signed.vendor = Some(Vendor::new("anthropic", json!({ "type": "thinking", "signature": "s" })));
    let search = Block::Vendor(Vendor::new("anthropic", json!({ "type": "server_tool_use" })));
    let mut history = vec![
        Message::user("Go"),
        Message::new(Role::Assistant, [search]),
        Message::new(Role::Assistant, [Block::Thinking(signed), Block::text("So"), call("t_1")]),
        Message::new(Role::User, [result("t_1", "yes")]),
    ];
    let expected = json!([
        { "role": "user", "content": "Go" },
        { "role": "assistant", "content": "So", "tool_calls": [wire_call("t_1")] },
        { "role": "tool", "tool_call_id": "t_1", "content": "yes" },
    ]);
    assert_eq!(sent(with_tools(history.clone())).await.unwrap().json()["messages"], expected);

    let mut next = wire_call("functions.a:0");
    next["extra_content"] = json!({});
    let answer = reply(&[json!({ "reasoning_content": "Hm" })], next).await;
    let id = answer.calls().next().unwrap().id.clone();
    history.extend([answer, Message::new(Role::User, [result(&id, "again")])]);

    let server = Server::start([Response::ok(finish("stop"))]).await;
    let hermes = Hermes::new(builder(&server).build().unwrap()).with_example([]);
    Reply::read(hermes.stream(with_tools(history.clone()))).await.unwrap();
    let body = server.last().json();
    let roles: Vec<_> = body["messages"].as_array().unwrap().iter().map(|m| &m["role"]).collect();
    assert_eq!(roles, ["system", "user", "assistant", "user", "assistant", "user"]);
    assert!(body["tools"].is_null() && !server.last().body.contains("Secret"));

    let server = Server::start([Response::status(400)]).await;
    let anthropic = Anthropic::builder("m").base_url(&server.url).api_key("dummy").build().unwrap();
    Reply::read(anthropic.stream(with_tools(history))).await.unwrap_err();
    let body = server.last().json();
    let [.., asked, answered] = &body["messages"].as_array().unwrap()[..] else { panic!("{body}") };
    let input = json!({ "z": 1, "a": 2 });
    let call = json!({ "type": "tool_use", "id": "functions_a_0", "name": "a", "input": input });
    assert_eq!(asked["content"], json!([call]));
    assert_eq!(answered["content"][0]["tool_use_id"], "functions_a_0");
}

#[tokio::test]
async fn nothing_that_a_model_or_a_tool_wrote_stops_later_requests() {
    let made_up = Block::Call(ToolCall::new("1", "files.read", json!({})));
    let mut found = ToolResult::new("1", CallStatus::Finished, "");
    let documents = [Media::from_bytes("text/csv", "a,b"), Media::from_bytes("x/zip", [255])];
    found.content = documents.map(Block::Document).into();
    let messages = [
        Message::new(Role::Assistant, [made_up]),
        Message::new(Role::User, [Block::Result(found)]),
    ];
    let body = sent(Request::new(messages)).await.unwrap().json();
    assert_eq!(body["messages"][0]["tool_calls"][0]["function"]["name"], "files_read");
    let attached = body["messages"][2]["content"].as_str().unwrap();
    assert!(attached.contains("a,b\n\n[left out: ") && attached.contains("x/zip"), "{attached}");
}

#[tokio::test]
async fn the_variants_of_a_strict_enum_are_closed() {
    let mut request = Request::default();
    request.output_schema = Some(json!({ "oneOf": [{ "properties": {} }] }).into());
    let body = sent(request).await.unwrap().json();
    let closed = json!({ "properties": {}, "required": [], "additionalProperties": false });
    assert_eq!(body["response_format"]["json_schema"]["schema"], json!({ "anyOf": [closed] }));
}

#[tokio::test]
async fn a_strict_object_with_no_properties_is_closed_unless_it_is_a_map() {
    let mut request = Request::default();
    request.output_schema = Some(json!({ "type": "object" }).into());
    let body = sent(request.clone()).await.unwrap().json();
    let closed = json!({ "type": "object", "properties": {}, "required": [], "additionalProperties": false });
    assert_eq!(body["response_format"]["json_schema"]["schema"], closed);

    let union = json!({ "type": "object", "anyOf": [closed] });
    request.output_schema = Some(union.clone().into());
    let body = sent(request.clone()).await.unwrap().json();
    assert_eq!(body["response_format"]["json_schema"]["schema"], union);

    for map in [
        json!({ "type": "object", "additionalProperties": true }),
        json!({ "type": "object", "patternProperties": {} }),
        json!({ "properties": { "any": { "type": "object" } } }),
    ] {
        request.output_schema = Some(map.into());
        assert_eq!(sent(request.clone()).await.unwrap_err().kind(), ErrorKind::Unsupported);
    }
}
