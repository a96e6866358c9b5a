//! One URL, its credentials and its pool of connections.

use std::{fmt, net::IpAddr, sync::Arc, time::Duration};

use reqwest::{
    Client, Method, Response, Url,
    header::{
        ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue,
        USER_AGENT,
    },
};
use tokio::sync::OnceCell;

use super::{
    Body, Options, Secret,
    failure::{self, MAX_ERROR_BYTES},
    stream::Leftovers,
};
use crate::{
    error::{Error, ErrorKind},
    json::Json,
};

const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// How long the body of a failure may take. The status is reported without it after that.
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a warm-up may take, since no deadline of the runtime covers it.
const WARM_UP_TIMEOUT: Duration = Duration::from_secs(120);

/// A shorter key is a placeholder, and hiding it would garble ordinary words.
const MIN_KEY_BYTES: usize = 8;

/// How the key is sent.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Auth {
    /// As `Authorization: Bearer`.
    Bearer,
    /// As the whole value of the header with this lower-case name.
    Header(&'static str),
}

/// Where a wire posts its requests. Clones share their connections.
#[derive(Clone)]
pub(crate) struct Endpoint(Arc<Inner>);

struct Inner {
    url: Url,
    headers: HeaderMap,
    /// What a server might echo and an error must not.
    secrets: Vec<Secret>,
    fields: Vec<(String, Json)>,
    connect_timeout: Duration,
    client: OnceCell<Client>,
    leftovers: Leftovers,
}

impl Endpoint {
    /// Checks the options. `route` gets the base URL's path, with no trailing slash, and returns
    /// the path to post to. `headers` are the wire's own.
    pub(crate) fn new(
        options: Options,
        default_url: &str,
        route: impl FnOnce(&str) -> String,
        auth: Auth,
        headers: &[(&str, &str)],
    ) -> Result<Self, Error> {
        let mut url = parse_url(options.base_url.as_ref().map_or(default_url, Secret::expose))?;
        url.set_path(&route(url.path().trim_end_matches('/')));

        let mut map = HeaderMap::new();
        let agent = concat!("headstart/", env!("CARGO_PKG_VERSION"));
        map.insert(USER_AGENT, HeaderValue::from_static(agent));
        map.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        map.insert(ACCEPT, HeaderValue::from_static("text/event-stream, application/json"));
        if let Some(key) = options.key.as_ref().map(Secret::expose).filter(|key| !key.is_empty()) {
            match auth {
                Auth::Bearer => insert(&mut map, AUTHORIZATION.as_str(), &format!("Bearer {key}")),
                Auth::Header(name) => insert(&mut map, name, key),
            }
            .map_err(|_| config("the API key holds a character that a header cannot carry"))?;
        }
        let extra = options.headers.iter().map(|(name, value)| (name.as_str(), value.expose()));
        for (name, value) in headers.iter().copied().chain(extra) {
            insert(&mut map, name, value)?;
        }

        let is_reserved = |name: &&String| ["messages", "stream", "tools"].contains(&name.as_str());
        if let Some(name) = options.fields.iter().map(|(name, _)| name).find(is_reserved) {
            return Err(config(format!("the body field `{name}` cannot be replaced")));
        }
        let credentials = (options.headers.iter().filter(|(name, _)| is_secret(name)))
            .map(|(_, value)| Secret::new(value.expose().trim_start_matches("Bearer ")));
        let in_query = url.query_pairs().filter(|(name, _)| is_secret(name));
        let in_url = in_query.map(|(_, value)| Secret::new(value));
        let in_url = in_url.chain(url.password().map(Secret::new));
        let secrets = credentials.chain(in_url).chain(options.key);
        let secrets = secrets.filter(|secret| secret.expose().len() >= MIN_KEY_BYTES).collect();
        Ok(Self(Arc::new(Inner {
            url,
            headers: map,
            secrets,
            fields: options.fields,
            connect_timeout: options.connect_timeout,
            client: OnceCell::new(),
            leftovers: Leftovers::default(),
        })))
    }

    /// The user's extra fields, for [`Object::with_extras`](super::Object::with_extras).
    pub(crate) fn fields(&self) -> &[(String, Json)] {
        &self.0.fields
    }

    /// Leaves an open connection in the pool. With a body it posts that, and the status must be
    /// good. Without one it sends `OPTIONS`, and any answer will do.
    pub(crate) async fn warm_up(&self, body: Option<Body>) -> Result<(), Error> {
        let exchange = async {
            let response = match body {
                Some(body) => self.post(body).await?,
                None => self.send(Method::OPTIONS, Body::default()).await?,
            };
            self.leftovers().drain(response);
            Ok(())
        };
        tokio::time::timeout(WARM_UP_TIMEOUT, exchange).await.unwrap_or_else(|_| {
            let message = format!("{self} did not answer a warm-up in {WARM_UP_TIMEOUT:?}");
            Err(Error::new(ErrorKind::Timeout, message))
        })
    }

    /// Posts a body once, and returns the response if its status is good.
    pub(super) async fn post(&self, body: Body) -> Result<Response, Error> {
        let mut response = self.send(Method::POST, body).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let mut body = Vec::new();
        let read = async {
            while body.len() < MAX_ERROR_BYTES
                && let Ok(Some(chunk)) = response.chunk().await
            {
                body.extend_from_slice(&chunk);
            }
        };
        tokio::time::timeout(ERROR_BODY_TIMEOUT, read).await.ok();
        let body = String::from_utf8_lossy(&body);
        Err(self.redact(failure::rejected(response.status(), response.headers(), &body)))
    }

    pub(super) fn leftovers(&self) -> &Leftovers {
        &self.0.leftovers
    }

    /// Hides any credential that the server repeated.
    pub(super) fn redact(&self, error: Error) -> Error {
        let text = error.to_string();
        let hide = |text: String, secret: &Secret| text.replace(secret.expose(), "[hidden]");
        let hidden = self.0.secrets.iter().fold(text.clone(), hide);
        if hidden == text {
            return error;
        }
        let clean = Error::new(error.kind(), hidden).with_retryable(error.is_retryable());
        let clean = error.status().into_iter().fold(clean, Error::with_status);
        error.retry_after().into_iter().fold(clean, Error::with_retry_after)
    }

    async fn send(&self, method: Method, body: Body) -> Result<Response, Error> {
        let client = self.0.client.get_or_try_init(|| self.connect()).await?;
        self.leftovers().settle().await;
        tracing::debug!(endpoint = %self, %method, bytes = body.len(), "sending a request");
        let request = client.request(method, self.0.url.clone()).headers(self.0.headers.clone());
        // Without a length, a body in pieces would go in chunks, which some gateways refuse.
        let request = request.header(CONTENT_LENGTH, body.len());
        request.body(body).send().await.map_err(|error| {
            let step = if error.is_connect() { "cannot connect to" } else { "no answer from" };
            failure::transport(&format!("{step} {self}"), error)
        })
    }

    async fn connect(&self) -> Result<Client, Error> {
        let builder = Client::builder()
            // A redirect would carry the key, and the conversation, wherever it points.
            .redirect(reqwest::redirect::Policy::none())
            // Any crate in the program can turn these on, and a server that compresses holds events
            // back.
            .no_gzip()
            .no_brotli()
            .no_deflate()
            .no_zstd()
            .connect_timeout(self.0.connect_timeout)
            .tcp_nodelay(true)
            .tcp_keepalive(KEEP_ALIVE)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .http2_keep_alive_while_idle(true);
        let is_local = is_loopback(&self.0.url);
        let builder = if is_local { builder.no_proxy() } else { builder };
        let failed = |cause: String| config(format!("cannot set up an HTTP client: {cause}"));
        let built = if cfg!(feature = "tls") && is_local && self.0.url.scheme() == "http" {
            #[cfg(feature = "tls")]
            let builder = builder.tls_certs_only([]);
            builder.build()
        } else {
            // This reads the system's certificates from disk, if any crate has turned TLS on.
            let task = tokio::task::spawn_blocking(|| builder.build());
            task.await.map_err(|error| failed(error.to_string()))?
        };
        built.map_err(|error| failed(failure::root_cause(&error)).with_source(error))
    }
}

/// The URL without its password and query.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.0.url.origin().ascii_serialization(), self.0.url.path())
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn parse_url(text: &str) -> Result<Url, Error> {
    let invalid = |cause: &dyn fmt::Display| {
        config(format!("the base URL must start with http:// or https:// and name a host: {cause}"))
    };
    let url = Url::parse(text).map_err(|error| invalid(&error))?;
    match url.scheme() {
        "https" if !cfg!(feature = "tls") => {
            Err(config("an https:// base URL needs headstart's `tls` feature"))
        }
        "http" | "https" => Ok(url),
        _ => Err(invalid(&"it has another scheme")),
    }
}

/// Whether a header or a query parameter of this name is likely to hold a credential.
fn is_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["auth", "key", "token", "secret"].iter().any(|part| name.contains(part))
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

fn insert(headers: &mut HeaderMap, name: &str, value: &str) -> Result<(), Error> {
    let parsed = HeaderName::try_from(name)
        .map_err(|_| config("a header's name holds a character that is not allowed there"))?;
    let mut value = HeaderValue::try_from(value)
        .map_err(|_| config(format!("the value of the header `{name}` is not valid")))?;
    value.set_sensitive(true);
    headers.insert(parsed, value);
    Ok(())
}

fn config(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}
