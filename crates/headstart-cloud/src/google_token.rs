//! Gets OAuth tokens for Google Cloud.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use gcp_auth::{CustomServiceAccount, TokenProvider};
use headstart::{BoxError, Error, ErrorKind, model::transport::Credential};
use tokio::{runtime::Handle, sync::oneshot};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

const FILE_VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";

/// Where tokens come from.
#[derive(Clone)]
pub(crate) enum TokenSource {
    /// The text of a service account's key file.
    ServiceAccount(Arc<str>),
    ApplicationDefault,
}

impl TokenSource {
    /// Finds a malformed key before the first request does.
    pub(crate) fn check(&self) -> Result<(), Error> {
        match self {
            Self::ServiceAccount(json) => read_key(json).map(drop),
            Self::ApplicationDefault => Ok(()),
        }
    }

    /// A new token.
    ///
    /// The model keeps it until it expires or is rejected. gcp_auth's providers have caches of their
    /// own that cannot be cleared, so each call makes a new provider.
    pub(crate) async fn fetch(self) -> Result<Credential, BoxError> {
        on_blocking_thread(self.fetch_blocking()).await?
    }

    /// gcp_auth blocks inside its futures: it reads keys and certificates from disk, and waits for the
    /// `gcloud` program.
    async fn fetch_blocking(self) -> Result<Credential, BoxError> {
        let named_file = std::env::var_os(FILE_VARIABLE);
        let provider: Arc<dyn TokenProvider> = match (self, named_file) {
            (Self::ServiceAccount(json), _) => Arc::new(read_key(&json)?),
            (Self::ApplicationDefault, Some(path)) => Arc::new(read_named_file(path.as_ref())?),
            (Self::ApplicationDefault, None) => gcp_auth::provider().await.map_err(|error| {
                format!(
                    "Google has no default credentials here ({error}): set \
                     GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`"
                )
            })?,
        };
        let token = provider.token(&[SCOPE]).await.map_err(fetch_failed)?;
        let expiry = Duration::from_secs(token.expires_at().as_second().try_into()?);
        let lifetime = expiry.saturating_sub(SystemTime::UNIX_EPOCH.elapsed()?);
        Ok(Credential::bearer(token.as_str()).expires_in(lifetime))
    }
}

/// Runs `work` where it may block. If the caller gives up, `work` is dropped when it next yields.
async fn on_blocking_thread<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> Result<T, BoxError> {
    let (mut sender, receiver) = oneshot::channel();
    let run = async move {
        let output = tokio::select! {
            biased;
            () = sender.closed() => return,
            output = work => output,
        };
        sender.send(output).ok();
    };
    tokio::task::spawn_blocking(move || Handle::current().block_on(run)).await?;
    Ok(receiver.await?)
}

/// Reads the file that the environment names. No other source stands in for it, since that would sign
/// in as someone else.
fn read_named_file(path: &Path) -> Result<CustomServiceAccount, Error> {
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::new(ErrorKind::Config, format!("{FILE_VARIABLE} names {path:?}: {cause}"))
    };
    let json = std::fs::read_to_string(path).map_err(|error| unusable(&error))?;
    read_key(&json).map_err(|error| unusable(&error))
}

fn read_key(json: &str) -> Result<CustomServiceAccount, Error> {
    // Some editors begin a file with a byte order mark.
    let json = json.trim_start_matches('\u{feff}');
    CustomServiceAccount::from_json(json).map_err(|error| {
        let file: serde_json::Value = json.parse().unwrap_or_default();
        let message = match file["type"].as_str() {
            Some("service_account") | None => {
                format!("cannot use the text of the service account's key file: {error}")
            }
            Some(other) => format!(
                "credentials of the type {other:?} are no service account's key. To use gcloud's \
                 login, take the application default credentials with {FILE_VARIABLE} unset. For \
                 any other, fetch the token in the model's `credential` callback"
            ),
        };
        Error::new(ErrorKind::Config, message)
    })
}

fn fetch_failed(error: gcp_auth::Error) -> Error {
    // These two are failures to reach the token server. The rest are its refusals.
    let is_transient = matches!(error, gcp_auth::Error::Http(..) | gcp_auth::Error::Other(..));
    let message = format!("cannot get a token from Google: {error}");
    Error::new(ErrorKind::Auth, message).with_retryable(is_transient).with_source(error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_no_service_account_s_key_says_so() {
        for kind in ["authorized_user", "external_account"] {
            let error = read_key(&format!(r#"{{"type":"{kind}"}}"#)).unwrap_err().to_string();
            assert!(error.contains(kind) && error.contains("`credential` callback"), "{error}");
        }
        let error = read_named_file(Path::new("absent.json")).unwrap_err().to_string();
        assert!(
            error.starts_with(r#"GOOGLE_APPLICATION_CREDENTIALS names "absent.json""#),
            "{error}"
        );
    }

    #[tokio::test]
    async fn work_that_blocks_leaves_the_runtime_free() {
        let (sender, receiver) = std::sync::mpsc::channel();
        let work = async move { receiver.recv_timeout(Duration::from_secs(120)) };
        let (received, _) =
            tokio::join!(biased; on_blocking_thread(work), async { sender.send(7) });
        assert_eq!(received.unwrap(), Ok(7));
    }

    #[tokio::test]
    async fn work_ends_when_its_caller_gives_up() {
        let (started, has_started) = oneshot::channel();
        let (held, dropped) = oneshot::channel::<()>();
        let work = async move {
            let _held = held;
            started.send(()).unwrap();
            std::future::pending::<()>().await;
        };
        tokio::select! {
            _ = on_blocking_thread(work) => panic!("the work never finishes"),
            _ = has_started => {}
        }
        assert!(dropped.await.is_err());
    }
}
