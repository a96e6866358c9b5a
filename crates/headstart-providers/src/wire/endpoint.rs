//! One URL, its headers and credentials, and the transport that reaches it.

use std::{fmt, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use headstart_model::{Error, ErrorKind, Json};
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode,
    header::{ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, USER_AGENT},
};
use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::{
    Body, Options, Provider, Secret, config,
    failure::{self, MAX_ERROR_BYTES},
    leftovers::Leftovers,
};
use crate::transport::{CredentialSource, Issued, ResponseBody, Secrets, Transport, Unrecorded};

/// How long the body of a failure may take. The status is reported without it after that.
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a warm-up may take, since no deadline of the runtime covers it.
const WARM_UP_TIMEOUT: Duration = Duration::from_secs(120);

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
    /// The URL without its password and query.
    shown_url: String,
    /// What every request starts as: a `POST` with the URL, the headers and any fixed key.
    template: Request<()>,
    /// The credentials in the template.
    secrets: Secrets,
    auth: Auth,
    credential: Option<CredentialSource>,
    keyless_advice: Option<String>,
    fields: Vec<(String, Json)>,
    transport: Transport,
    leftovers: Leftovers,
}

impl Endpoint {
    /// Checks the options. `route` gets the base URL's path, with no trailing slash, and returns
    /// the path to post to. `headers` are the wire's own.
    pub(crate) fn new(
        options: Options,
        provider: &Provider,
        route: impl FnOnce(&str) -> String,
        auth: Auth,
        headers: &[(&str, &str)],
    ) -> Result<Self, Error> {
        for (name, _) in &options.fields {
            if ["messages", "stream", "tools"].contains(&name.as_str()) {
                return Err(config(format!("the body field `{name}` cannot be replaced")));
            }
        }
        let mut url = parse_url(options.base_url.as_ref().map_or(provider.url, Secret::expose))?;
        let has_tls = cfg!(feature = "tls-no-provider") || options.transport.is_some();
        if url.scheme() == "https" && !has_tls {
            return Err(config("an https:// base URL needs headstart's `tls` feature"));
        }
        url.set_path(&route(url.path().trim_end_matches('/')));
        let shown_url = format!("{}{}", url.origin().ascii_serialization(), url.path());
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();

        let mut password = Secrets::default();
        password.add(&percent_decode_str(url.password().unwrap_or_default()).decode_utf8_lossy());
        let mut template = Request::post(format!("{shown_url}{query}"))
            .extension(password)
            .body(())
            .map_err(|error| config(format!("the base URL is not valid: {error}")))?;
        *template.headers_mut() = fixed_headers(&options, &url, auth, headers)?;
        let secrets = Secrets::of(&template);
        let mut transport = options.transport.unwrap_or_default();
        if let Some(adapter) = options.adapter {
            transport = (adapter.0)(transport);
        }
        Ok(Self(Arc::new(Inner {
            shown_url,
            template,
            secrets,
            auth,
            credential: options.credential,
            keyless_advice: options.keyless_advice,
            fields: options.fields,
            transport,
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
        let has_body = body.is_some();
        let mut request = self.request(body.unwrap_or_default());
        request.extensions_mut().insert(Unrecorded);
        let exchange = async {
            let (response, _) = if has_body {
                self.send_checked(request).await?
            } else {
                *request.method_mut() = Method::OPTIONS;
                let issued = self.credential(None).await?;
                self.send_once(request, issued.as_deref()).await?
            };
            self.leftovers().drain(response);
            Ok(())
        };
        tokio::time::timeout(WARM_UP_TIMEOUT, exchange).await.unwrap_or_else(|_| {
            let message = format!("{self} did not answer a warm-up in {WARM_UP_TIMEOUT:?}");
            Err(Error::new(ErrorKind::Timeout, message))
        })
    }

    /// Posts a body. If the status is good, returns the response and the credentials that were sent.
    pub(super) async fn post(
        &self,
        body: Body,
    ) -> Result<(Response<ResponseBody>, Secrets), Error> {
        self.send_checked(self.request(body)).await
    }

    /// Asks to turn a connection into another protocol, with a `GET` that has these headers too. If
    /// the status is good, returns the response and the credentials that were sent.
    #[cfg(feature = "websocket")]
    pub(crate) async fn upgrade(
        &self,
        headers: HeaderMap,
    ) -> Result<(Response<ResponseBody>, Secrets), Error> {
        let mut request = self.0.template.clone().map(|()| Body::default());
        *request.method_mut() = Method::GET;
        request.headers_mut().remove(CONTENT_TYPE);
        request.headers_mut().extend(headers);
        request.extensions_mut().insert(Unrecorded);
        self.send_checked(request).await
    }

    pub(super) fn leftovers(&self) -> &Leftovers {
        &self.0.leftovers
    }

    fn request(&self, body: Body) -> Request<Body> {
        // Without a length, a body in pieces could go in chunks, which some gateways refuse.
        let length = body.len().into();
        let mut request = self.0.template.clone().map(|()| body);
        request.headers_mut().insert(CONTENT_LENGTH, length);
        request
    }

    /// Sends a request, and turns a response that cannot be read as a reply into an error.
    async fn send_checked(
        &self,
        request: Request<Body>,
    ) -> Result<(Response<ResponseBody>, Secrets), Error> {
        let (mut response, secrets) = self.send_with_credential(request).await?;
        let encoding = failure::compression(response.headers());
        let status = response.status();
        let is_good = status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS;
        let mut error = match (is_good, encoding) {
            (true, None) => return Ok((response, secrets)),
            (true, Some(encoding)) => failure::compressed(&encoding),
            (false, Some(encoding)) => {
                let body = failure::compressed(&encoding).to_string();
                failure::rejected(response.status(), response.headers(), &body)
            }
            (false, None) => {
                let body = read_error_body(response.body_mut()).await;
                failure::rejected(response.status(), response.headers(), &body)
            }
        };
        if let (StatusCode::UNAUTHORIZED, Some(advice)) = (status, &self.0.keyless_advice) {
            let message = format!("{error} ({advice})");
            error = error.with_message(message);
        }
        let error = redact(error, &secrets);
        match response.extensions().get::<Secrets>() {
            Some(added_by_layers) => Err(redact(error, added_by_layers)),
            None => Err(error),
        }
    }

    /// Sends a request. If the server rejects a credential that came from the callback, renews it and
    /// sends the request once more.
    async fn send_with_credential(
        &self,
        request: Request<Body>,
    ) -> Result<(Response<ResponseBody>, Secrets), Error> {
        let Some(issued) = self.credential(None).await? else {
            return self.send_once(request, None).await;
        };
        let (response, secrets) = self.send_once(request.clone(), Some(&issued)).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok((response, secrets));
        }
        self.leftovers().drain(response);
        let renewed = self.credential(Some(&issued)).await?;
        self.send_once(request, renewed.as_deref()).await
    }

    /// The callback's current credential, if the model has a callback.
    async fn credential(
        &self,
        rejected: Option<&Arc<Issued>>,
    ) -> Result<Option<Arc<Issued>>, Error> {
        match &self.0.credential {
            Some(source) => source.get(rejected).await.map(Some),
            None => Ok(None),
        }
    }

    async fn send_once(
        &self,
        mut request: Request<Body>,
        issued: Option<&Issued>,
    ) -> Result<(Response<ResponseBody>, Secrets), Error> {
        let mut secrets = self.0.secrets.clone();
        if let Some(Issued { credential, .. }) = issued {
            let auth = if credential.is_bearer { Auth::Bearer } else { self.0.auth };
            insert_key(request.headers_mut(), auth, &credential.secret)?;
            secrets.add(credential.secret.expose());
        }
        self.leftovers().wait_for_connection().await;
        let (method, bytes) = (request.method(), request.body().len());
        tracing::debug!(endpoint = %self, %method, bytes, "sending a request");
        match self.0.transport.send(request).await {
            Ok(response) => Ok((response, secrets)),
            Err(error) => Err(redact(error, &secrets)),
        }
    }
}

/// The URL without its password and query.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.shown_url)
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Hides any credential that the server repeated. The error's source is dropped with it.
pub(crate) fn redact(error: Error, secrets: &Secrets) -> Error {
    let text = error.to_string();
    let hidden = secrets.hide_in_error(&text);
    if hidden == text {
        return error;
    }
    error.with_message(hidden).without_source()
}

async fn read_error_body(body: &mut ResponseBody) -> String {
    let mut bytes = Vec::new();
    let read = async {
        while bytes.len() < MAX_ERROR_BYTES
            && let Ok(Some(chunk)) = body.chunk().await
        {
            bytes.extend_from_slice(&chunk);
        }
    };
    tokio::time::timeout(ERROR_BODY_TIMEOUT, read).await.ok();
    String::from_utf8_lossy(&bytes).into_owned()
}

fn parse_url(text: &str) -> Result<Url, Error> {
    let invalid = |cause: &dyn fmt::Display| {
        config(format!("the base URL must start with http:// or https:// and name a host: {cause}"))
    };
    let url = Url::parse(text).map_err(|error| invalid(&error))?;
    match url.scheme() {
        "http" | "https" => Ok(url),
        _ => Err(invalid(&"it has another scheme")),
    }
}

/// The headers of every request. Each group replaces those of the same name in the groups before it.
fn fixed_headers(
    options: &Options,
    url: &Url,
    auth: Auth,
    wire_headers: &[(&str, &str)],
) -> Result<HeaderMap, Error> {
    let mut headers = HeaderMap::new();
    let agent = concat!("headstart/", env!("CARGO_PKG_VERSION"));
    headers.insert(USER_AGENT, HeaderValue::from_static(agent));
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream, application/json"));
    // A server that compresses holds events back, and without this header it is free to.
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));

    if !url.username().is_empty() || url.password().is_some() {
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let login = BASE64_STANDARD.encode(percent_decode_str(&login).collect::<Vec<u8>>());
        insert(&mut headers, AUTHORIZATION.as_str(), &format!("Basic {login}"), true)?;
    }
    if let (Some(key), None) = (&options.key, &options.credential) {
        insert_key(&mut headers, auth, key)?;
    }
    for (name, value) in wire_headers {
        insert(&mut headers, name, value, false)?;
    }
    for (name, value) in &options.headers {
        insert(&mut headers, name, value.expose(), true)?;
    }
    Ok(headers)
}

/// Adds the header that carries `key`, unless the key is empty.
fn insert_key(headers: &mut HeaderMap, auth: Auth, key: &Secret) -> Result<(), Error> {
    let key = key.expose();
    if key.is_empty() {
        return Ok(());
    }
    let inserted = match auth {
        Auth::Bearer => insert(headers, AUTHORIZATION.as_str(), &format!("Bearer {key}"), true),
        Auth::Header(name) => insert(headers, name, key, true),
    };
    inserted.map_err(|_| config("the API key holds a character that a header cannot carry"))
}

fn insert(headers: &mut HeaderMap, name: &str, value: &str, is_secret: bool) -> Result<(), Error> {
    let parsed = HeaderName::try_from(name)
        .map_err(|_| config("a header's name holds a character that is not allowed there"))?;
    let mut value = HeaderValue::try_from(value)
        .map_err(|_| config(format!("the value of the header `{name}` is not valid")))?;
    value.set_sensitive(is_secret);
    headers.insert(parsed, value);
    Ok(())
}
