//! The Responses WebSocket as a connection: its handshake, its idle time and its end.
#![cfg(feature = "websocket")]

use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use headstart::{
    ErrorKind,
    message::Message,
    model::{Model, Reply, Request, Responses, ResponsesBuilder, transport::Transport},
};
use headstart_sim::Sim;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::{WebSocketStream, accept_async, tungstenite::Message as Frame};

use crate::{
    responses::{go, message},
    support::{Response, Server},
};

const KEY: &str = "dummy-key-0123456789";

fn builder(url: &str) -> ResponsesBuilder {
    Responses::builder("m").base_url(url).api_key(KEY).websocket(true)
}

/// The server's end of a connection, driven by the test.
struct Peer(WebSocketStream<TcpStream>);

impl Peer {
    async fn accept(listener: &TcpListener) -> Self {
        Self(accept_async(listener.accept().await.unwrap().0).await.unwrap())
    }

    async fn request(&mut self) -> Value {
        self.0.next().await.unwrap().unwrap().to_text().unwrap().parse().unwrap()
    }

    async fn send(&mut self, event: Value) {
        self.0.send(Frame::text(event.to_string())).await.unwrap();
    }

    /// Answers the next request with text, and returns the request.
    async fn answer(&mut self) -> Value {
        let request = self.request().await;
        let response = json!({"id": "resp_1", "output": [message("Hi.")]});
        self.send(json!({"type": "response.completed", "response": response})).await;
        request
    }

    async fn is_closed(&mut self) -> bool {
        self.0.next().await.is_none_or(|frame| frame.is_err())
    }
}

async fn listen() -> (TcpListener, Responses) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let model = builder(&format!("http://{}", listener.local_addr().unwrap())).build().unwrap();
    (listener, model)
}

/// Has one exchange. Returns its connection, and the request that goes on from it.
async fn first_round(listener: &TcpListener, model: &Responses) -> (Peer, Request) {
    let serve = async {
        let mut peer = Peer::accept(listener).await;
        peer.answer().await;
        peer
    };
    let (peer, reply) = tokio::join!(serve, Reply::read(model.stream(go())));
    (peer, Request::new([Message::user("Go."), reply.unwrap().message, Message::user("More.")]))
}

/// Checks that `request` arrives whole on a new connection, once `fail` has done its part.
async fn assert_sent_again(
    listener: &TcpListener,
    model: &Responses,
    request: Request,
    fail: impl Future<Output = ()>,
) {
    let serve = async {
        fail.await;
        Peer::accept(listener).await.answer().await
    };
    let (sent, reply) = tokio::join!(serve, Reply::read(model.stream(request)));
    assert_eq!(reply.unwrap().message.text(), "Hi.");
    assert_eq!(
        (sent.get("previous_response_id"), sent["input"].as_array().unwrap().len()),
        (None, 3)
    );
}

#[tokio::test]
async fn an_idle_connection_answers_pings_and_then_goes_on() {
    let (listener, model) = listen().await;
    let (mut peer, next) = first_round(&listener, &model).await;
    peer.0.send(Frame::Ping("there?".into())).await.unwrap();
    assert_eq!(peer.0.next().await.unwrap().unwrap(), Frame::Pong("there?".into()));

    let (sent, reply) = tokio::join!(peer.answer(), Reply::read(model.stream(next)));
    reply.unwrap();
    let expected = json!({
        "type": "response.create", "model": "m", "previous_response_id": "resp_1", "store": false,
        "include": ["reasoning.encrypted_content"],
        "input": [{"type": "message", "role": "user",
            "content": [{"type": "input_text", "text": "More."}]}],
    });
    assert_eq!(sent, expected);
}

#[tokio::test]
async fn a_connection_that_closed_while_idle_is_replaced() {
    let (listener, model) = listen().await;
    let (mut peer, next) = first_round(&listener, &model).await;
    peer.0.close(None).await.unwrap();
    while !peer.is_closed().await {}
    assert_sent_again(&listener, &model, next, async {}).await;
}

#[tokio::test]
async fn a_connection_that_reaches_its_time_limit_is_replaced() {
    let (listener, model) = listen().await;
    let (mut peer, next) = first_round(&listener, &model).await;
    let refuse = async {
        peer.request().await;
        let error = json!({"code": "websocket_connection_limit_reached", "message": "Too old."});
        peer.send(json!({"type": "error", "status": 400, "error": error})).await;
    };
    assert_sent_again(&listener, &model, next, refuse).await;
}

#[tokio::test]
async fn dropping_a_reply_or_the_model_closes_the_connection() {
    let (listener, model) = listen().await;
    let reply = tokio::spawn(Reply::read(model.stream(go())));
    let mut peer = Peer::accept(&listener).await;
    peer.request().await;
    reply.abort();
    assert!(peer.is_closed().await);

    let (mut peer, _) = first_round(&listener, &model).await;
    drop(model);
    assert!(peer.is_closed().await);
}

#[tokio::test]
async fn an_error_event_does_not_repeat_the_key() {
    let (listener, model) = listen().await;
    let serve = async {
        let mut peer = Peer::accept(&listener).await;
        peer.request().await;
        let error = json!({"message": format!("{KEY} has been revoked.")});
        peer.send(json!({"type": "error", "status": 403, "error": error})).await;
    };
    let error = tokio::join!(serve, Reply::read(model.stream(go()))).1.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Auth);
    assert!(error.to_string().contains("[hidden] has been revoked"), "{error}");
}

#[tokio::test]
async fn a_warm_up_opens_the_connection_that_the_first_request_uses() {
    let server = headstart_sim::Server::start(Sim::new(["Hi."])).await.unwrap();
    let model = builder(&server.openai_url()).header("x-team", "a").build().unwrap();
    model.warm_up(None).await.unwrap();
    assert_eq!(server.connections(), 1);
    Reply::read(model.stream(go())).await.unwrap();
    assert_eq!(server.connections(), 1);
    let seen = &server.sim().requests()[0];
    assert_eq!(seen.header("authorization"), Some(&*format!("Bearer {KEY}")));
    assert_eq!(seen.header("x-team"), Some("a"));
}

#[tokio::test]
async fn a_refused_handshake_names_its_cause() {
    let cases = [
        (Response::status(401).chunk("Bad key."), ErrorKind::Auth, "Bad key."),
        (Response::status(429), ErrorKind::RateLimited, "429"),
        (Response::status(404), ErrorKind::Config, "`websocket` option"),
        (Response::status(405), ErrorKind::Config, "`websocket` option"),
        (Response::ok("<html>"), ErrorKind::Config, "`websocket` option"),
    ];
    for (response, kind, says) in cases {
        let server = Server::start([response]).await;
        let model = builder(&server.url).build().unwrap();
        let error = Reply::read(model.stream(go())).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.to_string().contains(says), "{error}");
    }
}

#[tokio::test]
async fn a_rejected_credential_is_renewed_for_the_handshake() {
    let server = Server::start([Response::status(401), Response::status(429)]).await;
    let count = Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let model = builder(&server.url).credential(move || {
        let number = count.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
        async move { Ok(headstart::model::transport::Credential::bearer(format!("token-{number}"))) }
    });
    Reply::read(model.build().unwrap().stream(go())).await.unwrap_err();
    let seen = server.seen();
    let sent: Vec<_> = seen.iter().map(|it| (&*it.line, it.header("authorization"))).collect();
    let line = "GET /v1/responses";
    assert_eq!(sent, [(line, Some("Bearer token-0")), (line, Some("Bearer token-1"))]);
}

#[tokio::test]
async fn a_transport_that_cannot_upgrade_is_named() {
    let server = headstart_sim::Server::start(Sim::new(["Hi."])).await.unwrap();
    let forgetful = tower::util::MapResponseLayer::new(|mut response: http::Response<_>| {
        response.extensions_mut().clear();
        response
    });
    let model = builder(&server.openai_url()).transport(Transport::default().layer(forgetful));
    let error = Reply::read(model.build().unwrap().stream(go())).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().contains("needs a transport that keeps"), "{error}");
}

/// The server offers HTTP/2 first, as real ones do, and a handshake needs HTTP/1.1.
#[cfg(feature = "tls")]
#[tokio::test]
async fn the_handshake_goes_through_the_proxy_and_trusts_a_private_authority() {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio_rustls::TlsAcceptor;

    let (mut config, authority_pem) = crate::network::tls_config();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];

    // The proxy ends the tunnel itself, and hands what is inside it to the scripted server.
    let server = headstart_sim::Server::start(Sim::new(["Hi."])).await.unwrap();
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let transport = Transport::builder()
        .proxy(format!("http://{}", proxy.local_addr().unwrap()))
        .root_certificates(authority_pem);
    let address = server.address();
    let tunnel = tokio::spawn(async move {
        let mut client = BufReader::new(proxy.accept().await.unwrap().0);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(client.read_line(&mut head).await.unwrap(), 0);
        }
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        let mut inside = TlsAcceptor::from(Arc::new(config)).accept(client).await.unwrap();
        let mut upstream = TcpStream::connect(address).await.unwrap();
        tokio::io::copy_bidirectional(&mut inside, &mut upstream).await.ok();
        head
    });

    let model = builder(&format!("https://{address}")).transport(transport.build().unwrap());
    let reply = Reply::read(model.build().unwrap().stream(go())).await.unwrap();
    assert_eq!(reply.message.text(), "Hi.");
    assert!(tunnel.await.unwrap().starts_with(&format!("CONNECT {address} ")));
}
