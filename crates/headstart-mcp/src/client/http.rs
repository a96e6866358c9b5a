//! Streamable HTTP.

use std::{collections::HashMap, sync::Arc, time::Duration};

use headstart::{Error, ErrorKind};
use reqwest::{
    Client, StatusCode, Url,
    header::{HeaderName, HeaderValue},
    redirect::{Action, Attempt, Policy},
};
use rmcp::transport::{
    StreamableHttpClientTransport, common::client_side_sse::ExponentialBackoff,
    streamable_http_client::StreamableHttpClientTransportConfig,
};

use super::{credentials::Credentials, http_client::HttpClient, observe::Signals};
use crate::server::Endpoint;

const MAX_REDIRECTS: usize = 5;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_IDLE_CONNECTIONS: usize = 8;

// A call that is sent just as the server closes an idle connection loses its answer, so the client
// lets go first. Node and uvicorn close after 5 seconds, and the proxies that serve HTTPS for them
// usually after a minute or more.
const HTTP_IDLE: Duration = Duration::from_secs(4);
const HTTPS_IDLE: Duration = Duration::from_secs(50);

pub(super) fn transport(
    endpoint: &Endpoint,
    signals: Arc<Signals>,
) -> Result<StreamableHttpClientTransport<HttpClient>, Error> {
    let url = parse_url(&endpoint.url).map_err(misconfigured)?;
    let headers = endpoint.headers.iter().map(|(name, value)| parse_header(name, value));
    let headers = headers.collect::<Result<HashMap<_, _>, _>>().map_err(misconfigured)?;

    let client = client_for(&url)?;

    // This resumes a broken stream of events. It does not send the call again.
    let mut resume = ExponentialBackoff::default();
    (resume.max_times, resume.base_duration) = (Some(4), Duration::from_millis(100));
    let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .custom_headers(headers)
        .max_concurrent_requests(64)
        // rmcp would send a call to the new session unannounced. The supervisor opens one instead.
        .reinit_on_expired_session(false);
    config.retry_config = Arc::new(resume);
    let client = HttpClient { client, signals, credentials: Credentials::of(endpoint) };
    Ok(StreamableHttpClientTransport::with_client(client, config))
}

/// The body of a public document.
#[cfg(feature = "oauth")]
pub(crate) async fn get(url: Url) -> Result<String, headstart::BoxError> {
    let response = client_for(&url)?.get(url).send().await?.error_for_status()?;
    Ok(super::http_call::read_body(response).await?)
}

fn client_for(url: &Url) -> Result<Client, Error> {
    // A pooled connection that turns out to be closed is replaced only if nothing of the request
    // has been sent on it, so a write is never repeated.
    let idle = if url.scheme() == "https" { HTTPS_IDLE } else { HTTP_IDLE };
    let mut client = Client::builder()
        .redirect(Policy::custom(redirect))
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(idle)
        .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS);
    if is_loopback(url) {
        client = client.no_proxy();
    }
    client.build().map_err(|error| misconfigured(format!("no HTTP client: {error}")))
}

pub(crate) fn parse_url(text: &str) -> Result<Url, String> {
    match Url::parse(text.trim()) {
        Ok(url) if url.scheme() == "https" && !cfg!(feature = "tls") => {
            Err("an https URL needs the `tls` feature of headstart-mcp".into())
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Err(error) if text.contains("://") => Err(format!("the URL is not valid: {error}")),
        _ => Err("the URL must start with http:// or https://".into()),
    }
}

pub(crate) fn parse_header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    let parsed = name.parse().map_err(|_| format!("{name:?} is not a valid name for a header"))?;
    let mut value = HeaderValue::from_str(value.trim())
        .map_err(|_| format!("the header {name:?} has a character that HTTP does not allow"))?;
    value.set_sensitive(true);
    Ok((parsed, value))
}

/// Follows only a redirect that keeps the body, and shows the headers to nobody new.
fn redirect(attempt: Attempt<'_>) -> Action {
    let keeps_body =
        matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
    let stays = attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
    if keeps_body && stays && attempt.previous().len() <= MAX_REDIRECTS {
        attempt.follow()
    } else {
        attempt.stop()
    }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(headstart_model::internal::is_loopback)
}

fn misconfigured(why: String) -> Error {
    Error::new(ErrorKind::Config, why)
}
