//! Sets up the built-in transport.

use std::{fmt, sync::Arc, time::Duration};

use headstart_model::{Error, ErrorKind};
use reqwest::{Proxy, Url};

use super::{Secret, Transport, client::ClientSettings, pool::Pool};

const PROXY_SCHEMES: [&str; 6] = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"];

impl Transport {
    /// Starts from the built-in HTTP client with its default options.
    pub fn builder() -> TransportBuilder {
        TransportBuilder { proxy: None, connect_timeout: None, pem_bundles: Vec::new() }
    }
}

/// The built-in HTTP client. It trusts the system's certificates, and reads `HTTPS_PROXY`,
/// `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` for every server that is not on loopback.
impl Default for Transport {
    fn default() -> Self {
        built_in(ClientSettings::default())
    }
}

/// The options of the built-in [`Transport`]. Its `Debug` does not show the proxy's URL.
///
/// The built-in transport behaves as follows.
///
/// - It uses HTTP/2 wherever the server offers that over TLS. A connection carries 100 replies, or
///   the server's lower limit, which is noticed after about 0.2 s. Up to 256 connections to one
///   server are opened, and further requests wait.
/// - It follows no redirect, which would carry the key elsewhere.
/// - It asks for no compression, since a server that compresses holds events back. A response that
///   is compressed anyway is an error.
/// - It probes a connection after 30 idle seconds, and closes it after 90. The error for a server
///   that has vanished is retryable, and that for an untrusted certificate is not.
/// - With neither the `tls` nor the `tls-no-provider` feature, an `https` URL is a
///   [`Config`](ErrorKind::Config) error.
#[derive(Clone)]
#[must_use]
pub struct TransportBuilder {
    proxy: Option<Secret>,
    connect_timeout: Option<Duration>,
    pem_bundles: Vec<Vec<u8>>,
}

impl TransportBuilder {
    /// Sends every request through this proxy, whatever the environment says.
    ///
    /// The URL's scheme is `http`, `https`, `socks5`, `socks5h`, `socks4` or `socks4a`, and it can
    /// hold a user name and a password.
    pub fn proxy(mut self, url: impl Into<String>) -> Self {
        self.proxy = Some(Secret::new(url));
        self
    }

    /// Trusts the certificate authorities in this PEM text, as well as the system's.
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.pem_bundles.push(pem.into());
        self
    }

    /// Sets how long making a connection may take. The default is ten seconds.
    ///
    /// A request that runs into this limit is retried.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connect_timeout = Some(timeout);
        self
    }

    /// Checks the options. No connection is made yet.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] if the proxy's URL is malformed, if a PEM text holds no certificate, or
    /// if certificates are given without the `tls` feature.
    pub fn build(self) -> Result<Transport, Error> {
        let mut settings =
            ClientSettings { connect_timeout: self.connect_timeout, ..ClientSettings::default() };
        if let Some(url) = &self.proxy {
            settings.proxy = Some(parse_proxy(url.expose())?);
        }
        for pem in &self.pem_bundles {
            settings.trust(pem)?;
        }
        Ok(built_in(settings))
    }
}

impl fmt::Debug for TransportBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransportBuilder").field("proxy", &self.proxy).finish_non_exhaustive()
    }
}

fn built_in(settings: ClientSettings) -> Transport {
    let pool = Arc::new(Pool::new(settings));
    Transport::from_fn(move |request| {
        let pool = pool.clone();
        async move { pool.send(request).await }
    })
}

fn parse_proxy(text: &str) -> Result<Proxy, Error> {
    let url = Url::parse(text).ok();
    let url = url.filter(|url| PROXY_SCHEMES.contains(&url.scheme()) && url.has_host());
    url.and_then(|url| Proxy::all(url).ok()).ok_or_else(|| {
        let message = format!(
            "the proxy must be a URL such as http://127.0.0.1:3128, whose scheme is one of {}",
            PROXY_SCHEMES.join(", ")
        );
        Error::new(ErrorKind::Config, message)
    })
}
