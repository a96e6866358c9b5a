//! A mock that keeps its requests, and the SDKs' requests to compare them with.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, LazyLock, Mutex},
};

use axum::http::{HeaderMap, StatusCode, Uri};
use headstart::{
    Error,
    message::Message,
    model::{
        Anthropic, AnthropicBuilder, Model, PromptCache, Reply, Request,
        transport::{RequestBody, Transport},
    },
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinSet};
use tower::ServiceExt;

pub(crate) const KEY: &str = "dummy-api-key";
pub(crate) const TOKEN: &str = "dummy-access-token";

static SDK: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("sdk_requests.json")).unwrap());

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Seen {
    pub(crate) target: String,
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) body: String,
}

impl Seen {
    pub(crate) fn from_sdk(case: &str) -> Self {
        Self::deserialize(&SDK["requests"][case]).unwrap()
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    /// The headers that mean something to the cloud, as opposed to those that describe the client.
    pub(crate) fn api_headers(&self) -> BTreeMap<String, String> {
        let of_client =
            ["accept", "connection", "content-length", "host", "user-agent", "x-stainless"];
        let mut headers = self.headers.clone();
        headers.retain(|name, _| !of_client.iter().any(|start| name.starts_with(start)));
        headers
    }

    #[track_caller]
    pub(crate) fn assert_same_as_sdk(&self, case: &str) {
        let sdk = Self::from_sdk(case);
        assert_eq!(self.target, sdk.target);
        assert_eq!(self.api_headers(), sdk.api_headers());
        assert_eq!(self.json(), sdk.json());
    }
}

/// Checks the URL that a model would post to. The model is not asked anything.
#[track_caller]
pub(crate) fn assert_default_url(builder: AnthropicBuilder, case: &str) {
    let shown = format!("{:?}", builder.build().unwrap());
    let expected = SDK["default_urls"][case].as_str().unwrap();
    assert!(shown.contains(&format!("endpoint: {expected}")), "{expected} is not in {shown}");
}

/// Answers with each of its responses in turn, and with a reply from Claude after that.
pub(crate) struct Mock {
    pub(crate) url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    _task: JoinSet<()>,
}

impl Mock {
    pub(crate) async fn start(responses: &[(u16, &str)]) -> Self {
        let responses = responses.iter().map(|&(status, body)| (status, body.to_owned()));
        let responses = Arc::new(Mutex::new(VecDeque::from_iter(responses)));
        let seen = Arc::<Mutex<Vec<Seen>>>::default();
        let log = seen.clone();
        let answer = move |uri: Uri, headers: HeaderMap, body: String| async move {
            let headers = headers.iter().map(|(k, v)| (k.to_string(), v.to_str().unwrap().into()));
            let request = Seen { target: uri.to_string(), headers: headers.collect(), body };
            log.lock().unwrap().push(request);
            let (status, body) = responses.lock().unwrap().pop_front().unwrap_or((200, hello()));
            (StatusCode::from_u16(status).unwrap(), body)
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mut task = JoinSet::new();
        task.spawn(async move {
            axum::serve(listener, axum::Router::new().fallback(answer)).await.unwrap();
        });
        Self { url, seen, _task: task }
    }

    pub(crate) fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    pub(crate) fn last(&self) -> Seen {
        self.seen().pop().unwrap()
    }
}

fn hello() -> String {
    let block = json!({ "type": "text", "text": "Hello" });
    let message = json!({ "id": "m", "content": [block], "stop_reason": "end_turn" });
    let events =
        [json!({ "type": "message_start", "message": message }), json!({ "type": "message_stop" })];
    events.map(|event| format!("data: {event}\n\n")).concat()
}

/// A transport that adds the header `x-via` to each request.
pub(crate) fn via(name: &'static str) -> Transport {
    Transport::new(Transport::default().map_request(
        move |mut request: http::Request<RequestBody>| {
            request.headers_mut().insert("x-via", http::HeaderValue::from_static(name));
            request
        },
    ))
}

/// Claude with the options that the SDK was given.
pub(crate) fn like_the_sdk(builder: AnthropicBuilder) -> Anthropic {
    builder.max_tokens(64).cache(PromptCache::Off).build().unwrap()
}

pub(crate) async fn ask(model: &impl Model) -> Result<String, Error> {
    Ok(Reply::read(model.stream(Request::new([Message::user("Hi")]))).await?.message.text())
}
