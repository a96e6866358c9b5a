//! What the tests of the Messages wire share.

use futures_util::StreamExt;
use headstart::{
    Error,
    message::Message,
    model::{Anthropic, AnthropicBuilder, Model, ModelEvent, Reply, Request},
};
use serde_json::{Value, json};

use crate::support::{Response, Seen, Server};

pub(crate) const KEY: &str = "dummy-key-0123456789";

pub(crate) fn builder(server: &Server) -> AnthropicBuilder {
    Anthropic::builder("claude-sonnet-5-6").base_url(&server.url).api_key(KEY)
}

pub(crate) fn prompt() -> Request {
    Request::new([Message::user("Hi")])
}

pub(crate) async fn read(response: Response) -> Result<Reply, Error> {
    let server = Server::start([response]).await;
    Reply::read(builder(&server).build()?.stream(prompt())).await
}

/// Every item of the stream but the signs of life.
pub(crate) async fn items(response: Response) -> Vec<Result<ModelEvent, Error>> {
    let server = Server::start([response]).await;
    let mut items: Vec<_> = builder(&server).build().unwrap().stream(prompt()).collect().await;
    items.retain(|item| !matches!(item, Ok(ModelEvent::Alive)));
    items
}

/// What the server gets for a request.
pub(crate) async fn sent(
    options: impl FnOnce(AnthropicBuilder) -> AnthropicBuilder,
    request: Request,
) -> Result<Seen, Error> {
    let server = Server::start([Response::ok(says("Hello"))]).await;
    Reply::read(options(builder(&server)).build()?.stream(request)).await?;
    Ok(server.last())
}

/// The body of the request that sends a reply back.
pub(crate) async fn echo(reply: &Reply) -> Seen {
    sent(|b| b, Request::new([Message::user("Hi"), reply.message.clone()])).await.unwrap()
}

pub(crate) fn event(data: Value) -> String {
    format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap())
}

pub(crate) fn begin() -> String {
    let usage = json!({ "input_tokens": 10, "output_tokens": 1 });
    event(json!({ "type": "message_start", "message": { "id": "m", "usage": usage } }))
}

pub(crate) fn start(index: usize, block: Value) -> String {
    event(json!({ "type": "content_block_start", "index": index, "content_block": block }))
}

pub(crate) fn call(index: usize) -> String {
    start(index, json!({ "type": "tool_use", "id": format!("t{index}"), "name": "f", "input": {} }))
}

pub(crate) fn delta(index: usize, kind: &str, field: &str, value: &str) -> String {
    let delta = json!({ "type": kind, field: value });
    event(json!({ "type": "content_block_delta", "index": index, "delta": delta }))
}

pub(crate) fn input(index: usize, piece: &str) -> String {
    delta(index, "input_json_delta", "partial_json", piece)
}

pub(crate) fn stop(index: usize) -> String {
    event(json!({ "type": "content_block_stop", "index": index }))
}

pub(crate) fn text(index: usize, text: &str) -> String {
    let open = start(index, json!({ "type": "text", "text": "" }));
    open + &delta(index, "text_delta", "text", text) + &stop(index)
}

pub(crate) fn end(reason: &str) -> String {
    event(json!({ "type": "message_delta", "delta": { "stop_reason": reason } }))
        + &event(json!({ "type": "message_stop" }))
}

/// A whole body.
pub(crate) fn message(events: &[String], reason: &str) -> String {
    begin() + &events.concat() + &end(reason)
}

pub(crate) fn says(words: &str) -> String {
    message(&[text(0, words)], "end_turn")
}
