//! The server itself, and recordings.

use futures_util::StreamExt;
use headstart::{
    ErrorKind,
    message::{Block, Media, Message, Role},
    model::{ModelEvent, Reply, ToolChoice},
};
use headstart_sim::{Fault, Gate, Recording, Server, Sim, Turn};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::{OVER_HTTP, Via, calls, go, ms, request};

const CHUNKS: [&str; 2] = [
    concat!(
        r#"data: {"choices":[{"index":0,"delta":{"tool_calls":[{"index":0,"id":"a","#,
        r#""function":{"name":"get","arguments":"{\"city\":\"東京\"}"}}]}}]}"#,
        "\n\n",
    ),
    concat!(
        r#"data: {"choices":[{"index":0,"delta":{},"finish_reason":"tool_calls"}]}"#,
        "\n\ndata: [DONE]\n\n",
    ),
];

/// Sends a request by hand.
async fn post(stream: &mut TcpStream, path: &str, body: &str, connection: &str) {
    let head = format!("host: sim\r\nconnection: {connection}\r\ncontent-length: {}", body.len());
    stream
        .write_all(format!("POST {path} HTTP/1.1\r\n{head}\r\n\r\n{body}").as_bytes())
        .await
        .unwrap();
}

async fn read_all(mut stream: TcpStream) -> String {
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

#[tokio::test]
async fn one_connection_serves_many_requests() {
    let server = Server::start(Sim::new(["One.", "Two."])).await.unwrap();
    let body = json!({"model": "m", "max_tokens": 9, "stream": true,
        "messages": [{"role": "user", "content": "Go."}]});
    let mut stream = TcpStream::connect(server.address()).await.unwrap();
    post(&mut stream, "/v1/messages", &body.to_string(), "keep-alive").await;
    post(&mut stream, "/v1/messages", &body.to_string(), "close").await;
    let responses = read_all(stream).await;
    assert_eq!(responses.matches("event: message_stop\n").count(), 2, "{responses}");
    assert_eq!(server.connections(), 1);
    assert_eq!(server.sim().requests()[1].body(), Some(&*body.to_string()));
}

#[tokio::test]
async fn a_malformed_request_is_told_why() {
    let server = Server::start(Sim::new(["Unused."])).await.unwrap();
    let cases = [
        ("/v1/messages", r#"{"model":"m","messages":[]}"#, "400", "max_tokens"),
        ("/v1/chat/completions", r#"{"model":"m","messages":[]}"#, "400", "only streams"),
        ("/hermes/v1/chat/completions", "[", "400", "malformed"),
        ("/v1/v1/messages", "", "404", "/v1/v1/messages"),
    ];
    for (path, body, status, says) in cases {
        let mut stream = TcpStream::connect(server.address()).await.unwrap();
        post(&mut stream, path, body, "close").await;
        let response = read_all(stream).await;
        assert!(response.starts_with(&format!("HTTP/1.1 {status}")), "{response}");
        assert!(response.contains(says), "{response}");
    }
    assert_eq!(server.sim().rejections().len(), 3);
}

#[tokio::test]
async fn options_media_headers_and_large_bodies_get_through() {
    for via in [Via::Anthropic, Via::Chat] {
        let sim = Sim::new(["Seen."]);
        let image = Block::Image(Media::from_bytes("image/png", [1, 2, 3]));
        let mut sent =
            request(&[Message::new(Role::User, [image, Block::text("x".repeat(3 << 20))])]);
        sent.tool_choice = ToolChoice::Tool("put".into());
        (sent.single_call, sent.max_tokens) = (true, Some(77));
        let client = via.connect(&sim).await;
        Reply::read(client.model.stream(sent.clone())).await.unwrap();

        let asked = &sim.requests()[0];
        let got = asked.request();
        assert!(got.messages == sent.messages, "{via:?}");
        assert_eq!((&got.tools, &got.tool_choice), (&sent.tools, &sent.tool_choice));
        assert_eq!((got.single_call, got.max_tokens), (true, Some(77)));
        assert_eq!(asked.header("Content-Type"), Some("application/json"));
        assert!(!format!("{asked:?}").contains("dummy"));
    }
}

#[tokio::test]
async fn a_warm_up_uses_up_no_turn() {
    for via in OVER_HTTP {
        let sim = Sim::new(["First."]);
        let client = via.connect(&sim).await;
        client.model.warm_up(None).await.unwrap();
        client.model.warm_up(Some(request(&[]))).await.unwrap();
        assert_eq!(client.go().await.unwrap().message.text(), "First.", "{via:?}");
        assert_eq!((sim.request_count(), sim.rejections().len()), (1, 0));
    }
}

#[tokio::test]
async fn dropping_the_server_closes_its_connections() {
    let gate = Gate::new();
    let sim = Sim::new([Turn::from("So").gate(&gate).fail(Fault::Stall)]);
    let client = Via::Anthropic.connect(&sim).await;
    let reply = tokio::spawn(Reply::read(client.model.stream(request(&[go()]))));
    gate.reached().await;
    drop(client.server);
    assert_eq!(reply.await.unwrap().unwrap_err().kind(), ErrorKind::Connection);
}

#[tokio::test]
async fn what_a_wire_cannot_say_is_an_error() {
    let sim = Sim::new([Turn::new().fallback()]);
    let error = Via::Chat.connect(&sim).await.go().await.unwrap_err();
    assert!(error.to_string().contains("a fallback, which Chat Completions lacks"), "{error}");

    let sim = Sim::new([Turn::replay(Recording::sse(CHUNKS.concat(), 1))]);
    let error = Via::Process.connect(&sim).await.go().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}

#[tokio::test]
async fn a_recording_is_one_turn_at_any_chunk_size() {
    for size in [1, 50, usize::MAX] {
        let sim = Sim::new([Turn::replay(Recording::sse(CHUNKS.concat(), size)), "Next.".into()]);
        let client = Via::Chat.connect(&sim).await;
        assert_eq!(calls(&client.go().await.unwrap()), [r#"get{"city":"東京"}"#]);
        assert_eq!(client.go().await.unwrap().message.text(), "Next.");
    }
}

#[tokio::test]
async fn a_timed_recording_can_be_sped_up_and_gated() {
    let line = |at, chunk| json!({"ms": at, "chunk": chunk}).to_string();
    let recording = Recording::timed(&[line(1000, CHUNKS[0]), line(9000, CHUNKS[1])].join("\n"));
    let gate = Gate::new();
    let turn = Turn::replay(recording.unwrap().speed(1000.0)).gate_after(1, &gate);
    assert_eq!((turn.schedule().events(), turn.schedule().end()), (2, ms(9)));

    let client = Via::Chat.connect(&Sim::new([turn])).await;
    let mut events = client.model.stream(request(&[go()])).map(Result::unwrap);
    while !matches!(events.next().await.unwrap(), ModelEvent::CallInput(..)) {}
    gate.reached().await;
    gate.open();
    assert!(matches!(events.collect::<Vec<_>>().await.last(), Some(ModelEvent::End(_))));
}

#[test]
fn a_bad_line_in_a_recording_is_named() {
    let error = Recording::timed("{\"ms\":1,\"chunk\":\"\"}\n\n{\"ms\":-1,\"chunk\":\"\"}");
    assert!(error.unwrap_err().to_string().starts_with("line 3 "));
}
