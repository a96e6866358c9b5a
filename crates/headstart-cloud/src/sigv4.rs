//! Signs requests with AWS Signature Version 4.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, error::CredentialsError},
};
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4,
};
use headstart::{
    BoxError, Error, ErrorKind,
    model::transport::{RequestBody, ResponseBody, Transport},
};
use http::{Request, Response, StatusCode};
use tokio::{sync::Mutex, time::timeout};
use tower::{ServiceExt, service_fn};

/// How long a request waits for credentials.
const FETCH_TIMEOUT: Duration = Duration::from_secs(60);

/// How long before they expire credentials are fetched again.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);

/// A transport that signs each request for the AWS service `service`, and sends it through `inner`.
pub(crate) fn signing(
    inner: Transport,
    provider: Arc<dyn ProvideCredentials>,
    region: &str,
    service: &'static str,
) -> Transport {
    let signer = Arc::new(Signer {
        inner,
        provider,
        region: region.into(),
        service,
        cached: Mutex::default(),
    });
    Transport::new(service_fn(move |request| {
        let signer = signer.clone();
        async move { signer.send(request).await }
    }))
}

struct Signer {
    inner: Transport,
    provider: Arc<dyn ProvideCredentials>,
    region: String,
    service: &'static str,
    /// AWS's providers leave caching to their caller. This is locked while the provider runs, so
    /// that requests share one fetch.
    cached: Mutex<Option<Credentials>>,
}

impl Signer {
    async fn send(&self, request: Request<RequestBody>) -> Result<Response<ResponseBody>, Error> {
        let credentials = self.credentials(None).await?;
        let response = self.send_signed(request.clone(), &credentials).await?;
        // AWS answers an expired token with either status.
        if !matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Ok(response);
        }
        let renewed = self.credentials(Some(&credentials)).await?;
        if renewed == credentials {
            return Ok(response);
        }
        drop(response);
        self.send_signed(request, &renewed).await
    }

    async fn send_signed(
        &self,
        mut request: Request<RequestBody>,
        credentials: &Credentials,
    ) -> Result<Response<ResponseBody>, Error> {
        add_signature(&mut request, credentials, &self.region, self.service).map_err(|error| {
            Error::new(ErrorKind::Config, format!("cannot sign the request for AWS: {error}"))
        })?;
        self.inner.clone().oneshot(request).await
    }

    /// The cached credentials, unless they are about to expire or the server has `rejected` them.
    async fn credentials(&self, rejected: Option<&Credentials>) -> Result<Credentials, Error> {
        let get = async {
            let mut cached = self.cached.lock().await;
            if let Some(credentials) = cached.as_ref()
                && Some(credentials) != rejected
                && credentials.expiry().is_none_or(|at| at > SystemTime::now() + RENEWAL_MARGIN)
            {
                return Ok(credentials.clone());
            }
            let fetched = self.provider.provide_credentials().await.map_err(fetch_failed)?;
            Ok(cached.insert(fetched).clone())
        };
        timeout(FETCH_TIMEOUT, get).await.unwrap_or_else(|_| {
            let message = format!("getting AWS credentials took over {FETCH_TIMEOUT:?}");
            Err(Error::new(ErrorKind::Timeout, message))
        })
    }
}

fn add_signature(
    request: &mut Request<RequestBody>,
    credentials: &Credentials,
    region: &str,
    service: &str,
) -> Result<(), BoxError> {
    // aws-sigv4 panics on a token that cannot be a header's value.
    if let Some(token) = credentials.session_token() {
        http::HeaderValue::try_from(token).map_err(|_| "the session token is malformed")?;
    }
    http::HeaderValue::try_from(credentials.access_key_id())
        .map_err(|_| "the access key's id is malformed")?;

    let identity = credentials.clone().into();
    let params = v4::SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name(service)
        .time(SystemTime::now())
        .settings(SigningSettings::default())
        .build()?;
    let mut headers = Vec::new();
    for (name, value) in request.headers() {
        headers.push((name.as_str(), value.to_str()?));
    }
    let body = request.body().to_bytes();
    let signable = SignableRequest::new(
        request.method().as_str(),
        request.uri().to_string(),
        headers.into_iter(),
        SignableBody::Bytes(&body),
    )?;
    let (instructions, _signature) = sign(signable, &params.into())?.into_parts();
    instructions.apply_to_request_http1x(request);
    Ok(())
}

fn fetch_failed(error: CredentialsError) -> Error {
    // The outer error gives only the class of the failure.
    let mut message = format!("cannot get AWS credentials: {error}");
    let mut source = std::error::Error::source(&error);
    while let Some(cause) = source {
        message += &format!(": {cause}");
        source = cause.source();
    }
    let is_transient =
        matches!(error, CredentialsError::ProviderTimedOut(_) | CredentialsError::ProviderError(_));
    Error::new(ErrorKind::Auth, message).with_retryable(is_transient).with_source(error)
}
