//! Sets up a reqwest client for one server.

use std::time::Duration;

use headstart_model::{
    Error, ErrorKind,
    internal::{is_loopback, root_cause},
};
use http::Uri;
use reqwest::{Client, Proxy};

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// What all the clients of one transport have in common.
#[derive(Default)]
pub(super) struct ClientSettings {
    /// `None` leaves the choice to the environment.
    pub(super) proxy: Option<Proxy>,
    pub(super) connect_timeout: Option<Duration>,
    #[cfg(feature = "tls-no-provider")]
    pub(super) roots: Vec<reqwest::Certificate>,
}

impl ClientSettings {
    /// Adds the certificate authorities in `pem`.
    #[cfg(feature = "tls-no-provider")]
    pub(super) fn trust(&mut self, pem: &[u8]) -> Result<(), Error> {
        // Some editors begin a file with a byte order mark, which would hide the first certificate.
        let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
        let roots = reqwest::Certificate::from_pem_bundle(pem).unwrap_or_default();
        if roots.is_empty() {
            let message = "the root certificates must be PEM text, each between \
                           `-----BEGIN CERTIFICATE-----` and `-----END CERTIFICATE-----`";
            return Err(Error::new(ErrorKind::Config, message));
        }
        self.roots.extend(roots);
        Ok(())
    }

    #[cfg(not(feature = "tls-no-provider"))]
    pub(super) fn trust(&mut self, _pem: &[u8]) -> Result<(), Error> {
        Err(Error::new(ErrorKind::Config, "root certificates need headstart's `tls` feature"))
    }

    /// A client for the server that `uri` names. No connection is made yet.
    pub(super) async fn client(&self, uri: &Uri, is_http1_only: bool) -> Result<Client, Error> {
        let mut builder = Client::builder()
            // A redirect would carry the key, and the conversation, wherever it points.
            .redirect(reqwest::redirect::Policy::none())
            // Any crate in the program can turn these on, and a server that compresses holds events
            // back.
            .no_gzip()
            .no_brotli()
            .no_deflate()
            .no_zstd()
            .connect_timeout(self.connect_timeout.unwrap_or(DEFAULT_CONNECT_TIMEOUT))
            .tcp_nodelay(true)
            .tcp_keepalive(KEEP_ALIVE)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .http2_keep_alive_while_idle(true);
        if is_http1_only {
            builder = builder.http1_only();
        }
        let is_direct = self.proxy.is_none() && uri.host().is_some_and(is_loopback);
        if let Some(proxy) = &self.proxy {
            builder = builder.proxy(proxy.clone());
        } else if is_direct {
            builder = builder.no_proxy();
        }

        #[cfg(feature = "tls-no-provider")]
        {
            require_crypto_provider()?;
            if is_direct && uri.scheme_str() == Some("http") {
                // No certificate will be seen, so the system's need not be read.
                return builder.tls_certs_only([]).build().map_err(setup_failed);
            }
            builder = builder.tls_certs_merge(self.roots.iter().cloned());
        }
        // This reads the system's certificates from disk, if any crate has turned TLS on.
        let built = tokio::task::spawn_blocking(|| builder.build()).await;
        built.map_err(setup_failed)?.map_err(setup_failed)
    }
}

/// reqwest panics if it has no provider of its own and the application has installed none.
#[cfg(feature = "tls-no-provider")]
fn require_crypto_provider() -> Result<(), Error> {
    if cfg!(feature = "tls") || rustls::crypto::CryptoProvider::get_default().is_some() {
        return Ok(());
    }
    let message = "headstart's `tls-no-provider` feature needs a rustls provider: call \
                   `CryptoProvider::install_default` before the first request";
    Err(Error::new(ErrorKind::Config, message))
}

fn setup_failed(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    let message = format!("cannot set up an HTTP client: {}", root_cause(&error));
    Error::new(ErrorKind::Config, message).with_source(error)
}
