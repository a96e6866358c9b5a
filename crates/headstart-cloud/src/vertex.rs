//! Google Vertex AI.

use std::fmt;

use headstart::{
    BoxError, Error, ErrorKind,
    model::{
        AnthropicBuilder,
        transport::{RequestBody, Transport},
    },
};
use http::Request;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;
use tower::{ServiceExt, service_fn};

use crate::{
    common::{ANTHROPIC_VERSION, claude_at, host_label},
    google_token::TokenSource,
};

/// What is escaped in a project's or a model's id, so that it stays one segment of the path.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':').remove(b'@');

/// Claude in one project and region of Google Vertex AI. Its `Debug` shows no credential.
///
/// If you get your tokens another way, set no credential here, and give the model's builder a
/// `credential` callback or an `auth_token`.
///
/// ```no_run
/// use headstart_cloud::Vertex;
///
/// let vertex = Vertex::new("my-project", "global").application_default_credentials();
/// let model = vertex.claude("claude-sonnet-5-5")?.build()?;
/// # Ok::<(), headstart::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Vertex {
    project: String,
    region: String,
    endpoint: Option<String>,
    tokens: Option<TokenSource>,
    transport: Transport,
}

impl Vertex {
    /// Vertex for the project with this id. The region is `global`, `us`, `eu`, or one such as
    /// `us-east5`.
    pub fn new(project: impl Into<String>, region: impl Into<String>) -> Self {
        Self {
            project: project.into(),
            region: region.into(),
            endpoint: None,
            tokens: None,
            transport: Transport::default(),
        }
    }

    /// Signs in as a service account, given the text of its JSON key file.
    pub fn service_account(mut self, json: impl Into<String>) -> Self {
        self.tokens = Some(TokenSource::ServiceAccount(json.into().into()));
        self
    }

    /// Signs in with the first of these that works, when the first request is sent: the service
    /// account in `GOOGLE_APPLICATION_CREDENTIALS`, the login of `gcloud auth application-default`,
    /// the machine's metadata server, and the `gcloud` program.
    ///
    /// If the variable is set, it must name a service account's key, and nothing else is tried.
    /// Tokens are fetched with no proxy, and the files of workload identity federation cannot be
    /// read.
    pub fn application_default_credentials(mut self) -> Self {
        self.tokens = Some(TokenSource::ApplicationDefault);
        self
    }

    /// Sets the scheme and the host, as for a private endpoint. `/v1/projects/…` is added to it.
    pub fn endpoint(mut self, url: impl Into<String>) -> Self {
        self.endpoint = Some(url.into());
        self
    }

    /// Sets the transport of each model whose builder sets none. It gets requests with Vertex's URLs.
    pub fn transport(mut self, transport: Transport) -> Self {
        self.transport = transport;
        self
    }

    /// The model with this Vertex id, such as `claude-sonnet-5-5` or `claude-haiku-4-5@20251001`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] if the project, the region or the service account's key is malformed.
    pub fn claude(&self, model: impl Into<String>) -> Result<AnthropicBuilder, Error> {
        let model = model.into();
        let models_url = self.models_url()?;
        let model_url = format!("{models_url}/{}", utf8_percent_encode(model.trim(), ESCAPED));
        // The base URL also tells the model whether it pays a regional endpoint's prices.
        let builder = claude_at(models_url, model)
            .transport(self.transport.clone())
            .adapt_transport(move |inner| addressing(inner, model_url.clone()))
            .body_field("model", json!(null))
            .body_field("anthropic_version", json!(ANTHROPIC_VERSION));
        let Some(tokens) = self.tokens.clone() else { return Ok(builder) };
        tokens.check()?;
        Ok(builder.credential(move || tokens.clone().fetch()))
    }

    fn models_url(&self) -> Result<String, Error> {
        let region = host_label(&self.region, "the Vertex region", "global")?;
        if self.project.trim().is_empty() {
            return Err(Error::new(ErrorKind::Config, "the Google Cloud project's id is empty"));
        }
        let project = utf8_percent_encode(self.project.trim(), ESCAPED);
        let origin = match (&self.endpoint, region) {
            (Some(endpoint), _) => endpoint.trim().trim_end_matches('/').to_owned(),
            (None, "global") => "https://aiplatform.googleapis.com".to_owned(),
            (None, "us" | "eu") => format!("https://aiplatform.{region}.rep.googleapis.com"),
            (None, _) => format!("https://{region}-aiplatform.googleapis.com"),
        };
        Ok(format!("{origin}/v1/projects/{project}/locations/{region}/publishers/anthropic/models"))
    }
}

/// A transport that addresses each request to the model at `model_url`, and sends it through `inner`.
fn addressing(inner: Transport, model_url: String) -> Transport {
    Transport::new(service_fn(move |mut request| {
        let rewritten = address_to_vertex(&mut request, &model_url);
        let inner = inner.clone();
        async move {
            rewritten?;
            Ok::<_, BoxError>(inner.oneshot(request).await?)
        }
    }))
}

/// Vertex has the model in the URL, the version in the body, and a method of its own for a reply
/// that does not stream, such as a warm-up's.
fn address_to_vertex(request: &mut Request<RequestBody>, model_url: &str) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Fields {
        stream: bool,
    }
    let fields = serde_json::from_slice::<Fields>(&request.body().to_bytes());
    let is_streamed = fields.is_ok_and(|fields| fields.stream);
    let method = if is_streamed { "streamRawPredict" } else { "rawPredict" };
    *request.uri_mut() = format!("{model_url}:{method}").parse().map_err(|error| {
        Error::new(ErrorKind::Config, format!("the Vertex endpoint is not a valid URL: {error}"))
    })?;
    request.headers_mut().remove("anthropic-version");
    Ok(())
}

impl fmt::Debug for Vertex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vertex")
            .field("project", &self.project)
            .field("region", &self.region)
            .finish_non_exhaustive()
    }
}
