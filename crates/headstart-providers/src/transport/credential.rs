//! Keys and tokens that change while a model is in use.

use std::{fmt, sync::Arc, time::Duration};

use futures_core::future::BoxFuture;
use headstart_model::{
    BoxError, Error, ErrorKind,
    internal::{deadline, wait::own_wait},
};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use super::Secret;

/// How long a request waits for a credential.
const FETCH_TIMEOUT: Duration = Duration::from_secs(60);

/// How long before it expires a credential is renewed, unless that is over half of its life.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);

/// A key or a token, as a model's credential callback returns it. Its `Debug` does not show it.
///
/// ```
/// use std::time::Duration;
///
/// use headstart::model::{Anthropic, transport::Credential};
///
/// let model = Anthropic::builder("claude-sonnet-5-6")
///     .base_url("http://127.0.0.1:8080")
///     .credential(|| async {
///         let token = tokio::fs::read_to_string("/run/secrets/gateway-token").await?;
///         Ok(Credential::bearer(token).expires_in(Duration::from_secs(600)))
///     })
///     .build()?;
/// # Ok::<(), headstart::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Credential {
    pub(crate) secret: Secret,
    pub(crate) is_bearer: bool,
    lifetime: Option<Duration>,
}

impl Credential {
    /// A key, which is sent in the same way as one that is given to the model's `api_key`.
    pub fn api_key(key: impl Into<String>) -> Self {
        Self { secret: Secret::new(key), is_bearer: false, lifetime: None }
    }

    /// A token, which is sent as `Authorization: Bearer`.
    pub fn bearer(token: impl Into<String>) -> Self {
        Self { secret: Secret::new(token), is_bearer: true, lifetime: None }
    }

    /// Says how long the credential lasts, so that it is renewed shortly before then. Otherwise it
    /// is used until the server answers 401.
    ///
    /// With [`Duration::ZERO`] the callback runs for every request, which suits one that has a cache
    /// of its own.
    #[must_use]
    pub fn expires_in(mut self, lifetime: Duration) -> Self {
        self.lifetime = Some(lifetime);
        self
    }
}

/// One result of the callback.
pub(crate) struct Issued {
    pub(crate) credential: Credential,
    renew_at: Option<Instant>,
}

type Callback = dyn Fn() -> BoxFuture<'static, Result<Credential, BoxError>> + Send + Sync;

/// The application's callback, and its latest result. Clones share both.
#[derive(Clone)]
pub(crate) struct CredentialSource {
    callback: Arc<Callback>,
    /// Locked while the callback runs, so that requests that need a new credential share one.
    latest: Arc<Mutex<Option<Arc<Issued>>>>,
}

impl CredentialSource {
    pub(crate) fn new<F>(callback: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credential, BoxError>> + Send + 'static,
    {
        Self { callback: Arc::new(move || Box::pin(callback())), latest: Arc::default() }
    }

    /// A credential that has not expired, and is not the one that the server has `rejected`.
    pub(crate) async fn get(&self, rejected: Option<&Arc<Issued>>) -> Result<Arc<Issued>, Error> {
        match own_wait(timeout(FETCH_TIMEOUT, self.get_or_fetch(rejected))).await {
            Ok(result) => result,
            Err(_) => {
                let message = format!("the credential callback took over {FETCH_TIMEOUT:?}");
                Err(Error::new(ErrorKind::Timeout, message))
            }
        }
    }

    async fn get_or_fetch(&self, rejected: Option<&Arc<Issued>>) -> Result<Arc<Issued>, Error> {
        let mut latest = self.latest.lock().await;
        if let Some(issued) = latest.as_ref() {
            let is_rejected = rejected.is_some_and(|rejected| Arc::ptr_eq(rejected, issued));
            let is_due = issued.renew_at.is_some_and(|renew_at| renew_at <= Instant::now());
            if !is_rejected && !is_due {
                return Ok(issued.clone());
            }
        }
        *latest = None;
        let credential = (self.callback)().await.map_err(callback_failed)?;
        let renew_at = credential
            .lifetime
            .map(|lifetime| deadline(Instant::now(), lifetime - RENEWAL_MARGIN.min(lifetime / 2)));
        Ok(latest.insert(Arc::new(Issued { credential, renew_at })).clone())
    }
}

impl fmt::Debug for CredentialSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CredentialSource").finish_non_exhaustive()
    }
}

fn callback_failed(error: BoxError) -> Error {
    match error.downcast::<Error>() {
        Ok(error) => *error,
        Err(other) => {
            let message = format!("cannot get a credential: {other}");
            Error::new(ErrorKind::Auth, message).with_source(other)
        }
    }
}
