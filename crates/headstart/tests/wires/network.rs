//! TLS, HTTP/2 and proxies, with every server on loopback.
#![cfg(feature = "tls")]

use std::{
    convert::Infallible,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream};
use headstart::{
    ErrorKind,
    model::{Anthropic, Model, Reply, transport::Transport},
};
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Barrier,
    task::JoinSet,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::aws_lc_rs},
};

use crate::{
    anthropic::*,
    support::{Response, Server},
};

/// Long enough for a busy machine. A test that reaches it has deadlocked.
const PATIENCE: Duration = Duration::from_secs(120);

/// The settings of a server on 127.0.0.1, and the certificate of the authority that signed for it.
pub(crate) fn tls_config() -> (ServerConfig, String) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    let certificate = params.signed_by(&key, &authority).unwrap();
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], key.serialize_der().try_into().unwrap())
        .unwrap();
    (config, authority.pem())
}

/// An HTTPS server whose certificate comes from an authority of its own.
struct TlsServer {
    url: String,
    authority_pem: String,
    counts: Arc<Counts>,
    _task: JoinSet<()>,
}

struct Counts {
    /// The requests whose whole body arrived.
    requests: AtomicUsize,
    /// No reply goes past its first event until this many are in flight.
    in_flight: Barrier,
}

impl TlsServer {
    /// It speaks HTTP/2 if it has a `stream_limit`, and HTTP/1.1 otherwise.
    async fn start(stream_limit: Option<u32>, in_flight: usize) -> Self {
        let (mut config, authority_pem) = tls_config();
        config.alpn_protocols = stream_limit.iter().map(|_| b"h2".to_vec()).collect();
        let acceptor = TlsAcceptor::from(Arc::new(config));

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let counts = Arc::new(Counts { requests: 0.into(), in_flight: Barrier::new(in_flight) });
        let (mut task, shared) = (JoinSet::new(), counts.clone());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let handshake = acceptor.accept(listener.accept().await.unwrap().0);
                let counts = shared.clone();
                connections.spawn(async move {
                    let socket = TokioIo::new(handshake.await.ok()?);
                    let service = service_fn(move |request| answer(request, counts.clone()));
                    let Some(limit) = stream_limit else {
                        return http1::Builder::new().serve_connection(socket, service).await.ok();
                    };
                    let mut server = http2::Builder::new(TokioExecutor::new());
                    server
                        .max_concurrent_streams(limit)
                        .serve_connection(socket, service)
                        .await
                        .ok()
                });
            }
        });
        Self { url, authority_pem, counts, _task: task }
    }

    fn model(&self, transport: Transport) -> Anthropic {
        let builder = Anthropic::builder("m").base_url(&self.url).api_key(KEY);
        builder.transport(transport).build().unwrap()
    }

    fn trusting_model(&self) -> Anthropic {
        self.model(Transport::builder().root_certificates(&*self.authority_pem).build().unwrap())
    }
}

async fn answer(
    request: http::Request<Incoming>,
    counts: Arc<Counts>,
) -> hyper::Result<http::Response<impl http_body::Body<Data = Bytes, Error = Infallible>>> {
    let version = format!("{:?}", request.version());
    request.into_body().collect().await?;
    counts.requests.fetch_add(1, SeqCst);
    let rest = stream::once(async move {
        counts.in_flight.wait().await;
        text(0, &version) + &end("end_turn")
    });
    let chunks = stream::iter([begin()]).chain(rest);
    Ok(http::Response::new(StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk.into()))))))
}

async fn ask(model: &Anthropic) -> String {
    Reply::read(model.stream(prompt())).await.unwrap().message.text()
}

#[tokio::test]
async fn a_private_authority_can_be_trusted() {
    for (stream_limit, version) in [(None, "HTTP/1.1"), (Some(100), "HTTP/2.0")] {
        let server = TlsServer::start(stream_limit, 1).await;
        let model = server.trusting_model();
        assert_eq!(ask(&model).await, version);
        model.warm_up(None).await.unwrap();
    }
}

#[tokio::test]
async fn a_bundle_is_read_as_an_editor_saves_it() {
    let (server, other) = (TlsServer::start(None, 1).await, TlsServer::start(None, 1).await);
    let bundle = format!("\u{feff}{}# another\n{}", server.authority_pem, other.authority_pem);
    let transport = Transport::builder().root_certificates(bundle.replace('\n', "\r\n"));
    let transport = transport.build().unwrap();
    assert_eq!(ask(&server.model(transport.clone())).await, "HTTP/1.1");
    assert_eq!(ask(&other.model(transport)).await, "HTTP/1.1");

    let error = Transport::builder().root_certificates("/etc/ca.pem").build().unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("PEM"), "{error}");
}

#[tokio::test]
async fn an_untrusted_certificate_is_not_retried_and_the_error_says_what_to_do() {
    let server = TlsServer::start(Some(100), 1).await;
    let error = Reply::read(server.model(Transport::default()).stream(prompt())).await.unwrap_err();
    assert!(!error.is_retryable() && error.to_string().contains("root_certificates"), "{error}");
    assert_eq!(server.counts.requests.load(SeqCst), 0);
}

/// No reply ends until all are in flight, so a request that waited for a stream would wait for ever.
#[tokio::test]
async fn more_requests_than_the_stream_limit_are_all_in_flight_and_each_arrives_once() {
    for (stream_limit, sessions) in [(4, 30), (1, 5), (100, 250)] {
        let server = TlsServer::start(Some(stream_limit), sessions).await;
        let model = server.trusting_model();
        for burst in 1..=2 {
            let replies = join_all((0..sessions).map(|_| ask(&model)));
            let replies = tokio::time::timeout(PATIENCE, replies).await.unwrap();
            assert_eq!(replies, vec!["HTTP/2.0"; sessions]);
            assert_eq!(server.counts.requests.load(SeqCst), sessions * burst);
        }
    }
}

/// A proxy that speaks `CONNECT` and SOCKS5, and tunnels only to one address.
struct Tunnel {
    address: String,
    /// What each client asked for.
    asked: Arc<Mutex<Vec<String>>>,
    _task: JoinSet<()>,
}

impl Tunnel {
    async fn to(url: &str) -> Self {
        let target = url.split_once("//").unwrap().1.to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let asked = Arc::<Mutex<Vec<String>>>::default();
        let (mut task, log) = (JoinSet::new(), asked.clone());
        task.spawn(async move {
            let mut client = listener.accept().await.unwrap().0;
            let request = match client.read_u8().await.unwrap() {
                5 => accept_socks(&mut client).await,
                first => accept_connect(&mut client, first).await,
            };
            log.lock().unwrap().push(request);
            let mut server = TcpStream::connect(target).await.unwrap();
            copy_bidirectional(&mut client, &mut server).await.ok();
        });
        Self { address, asked, _task: task }
    }
}

async fn accept_connect(client: &mut TcpStream, first: u8) -> String {
    let mut head = vec![first];
    while !head.ends_with(b"\r\n\r\n") {
        head.push(client.read_u8().await.unwrap());
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
    String::from_utf8(head).unwrap()
}

async fn accept_socks(client: &mut TcpStream) -> String {
    let mut methods = vec![0; client.read_u8().await.unwrap().into()];
    client.read_exact(&mut methods).await.unwrap();
    client.write_all(&[5, 0]).await.unwrap();
    let mut request = [0; 10];
    client.read_exact(&mut request).await.unwrap();
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await.unwrap();
    let [.., a, b, c, d, high, low] = request;
    format!("{a}.{b}.{c}.{d}:{}", u16::from_be_bytes([high, low]))
}

#[tokio::test]
async fn https_goes_through_a_proxy_that_sees_its_own_password_and_not_the_key() {
    let server = TlsServer::start(Some(100), 1).await;
    let proxy = Tunnel::to(&server.url).await;
    let transport = Transport::builder()
        .proxy(format!("http://me:dummy-password@{}", proxy.address))
        .root_certificates(&*server.authority_pem);
    assert!(!format!("{transport:?}").contains("dummy-password"));
    assert_eq!(ask(&server.model(transport.build().unwrap())).await, "HTTP/2.0");
    let head = proxy.asked.lock().unwrap().concat();
    assert!(head.starts_with(&server.url.replace("https://", "CONNECT ")), "{head}");
    assert!(head.contains("Basic bWU6ZHVtbXktcGFzc3dvcmQ=") && !head.contains(KEY), "{head}");
}

#[tokio::test]
async fn a_proxy_that_is_down_is_named() {
    let server = TlsServer::start(None, 1).await;
    let not_listening = TcpSocket::new_v4().unwrap();
    not_listening.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let proxy = format!("http://{}", not_listening.local_addr().unwrap());
    let model = server.model(Transport::builder().proxy(proxy).build().unwrap());
    let error = Reply::read(model.stream(prompt())).await.unwrap_err();
    assert!(error.to_string().contains("through the proxy"), "{error}");
}

#[tokio::test]
async fn a_socks_proxy_works() {
    let server = Server::start([Response::ok(says("Hello"))]).await;
    let proxy = Tunnel::to(&server.url).await;
    let transport = Transport::builder().proxy(format!("socks5://{}", proxy.address));
    let model = builder(&server).transport(transport.build().unwrap()).build().unwrap();
    assert_eq!(ask(&model).await, "Hello");
    assert_eq!(*proxy.asked.lock().unwrap(), [server.url.replace("http://", "")]);
}

#[tokio::test]
async fn plain_http_goes_to_an_explicit_proxy_even_on_loopback() {
    let server = Server::start([]).await;
    let proxy = Server::start([Response::ok(says("Hello"))]).await;
    let transport = Transport::builder().proxy(&proxy.url).build().unwrap();
    assert_eq!(ask(&builder(&server).transport(transport).build().unwrap()).await, "Hello");
    assert_eq!(proxy.last().line, format!("POST {}/v1/messages", server.url));
}

#[test]
fn a_malformed_proxy_is_refused_and_not_quoted() {
    for url in ["", "127.0.0.1:3128", "localhost:3128", "ftp://me:dummy-password@127.0.0.1"] {
        let error = Transport::builder().proxy(url).build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains("proxy") && !error.to_string().contains("dummy"));
    }
}
