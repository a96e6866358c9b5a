//! Turns the failures of a connection into errors.

use headstart_model::{
    BoxError, Error, ErrorKind,
    internal::{causes, root_cause},
};
use http::Uri;

/// How rustls and OpenSSL say that they do not accept a server's certificate. The error's type would
/// say so too, but only for the built-in client.
const BAD_CERTIFICATE: [&str; 2] = ["invalid peer certificate", "certificate verify failed"];

/// How hyper-util begins the failure of a `CONNECT`. Its type is private.
const TUNNEL_FAILED: &str = "tunnel error";

/// The error for a request that got no response.
pub(super) fn no_response(uri: &Uri, error: BoxError) -> Error {
    let is_connect = error.downcast_ref().is_some_and(reqwest::Error::is_connect);
    let step = if is_connect { "cannot connect to" } else { "no answer from" };
    // The query is left out, since it can hold a key.
    let scheme = uri.scheme_str().unwrap_or_default();
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    // The innermost cause, such as a refused connection, does not say that it was the proxy's.
    let is_proxy = causes(&*error).any(|cause| cause.to_string().starts_with(TUNNEL_FAILED));
    let route = if is_proxy { " through the proxy" } else { "" };
    describe(&format!("{step} {scheme}://{authority}{}{route}", uri.path()), error)
}

/// The error for a response whose body broke off.
pub(super) fn broken_body(error: BoxError) -> Error {
    describe("the connection was lost in mid-reply", error)
}

fn describe(step: &str, error: BoxError) -> Error {
    let error = match error.downcast::<Error>() {
        Ok(ours) => return *ours,
        Err(other) => other,
    };
    let (error, is_timeout): (BoxError, bool) = match error.downcast::<reqwest::Error>() {
        Ok(error) => {
            let is_timeout = error.is_timeout();
            (error.without_url().into(), is_timeout)
        }
        Err(other) => (other, false),
    };
    let cause = root_cause(&*error);
    if BAD_CERTIFICATE.iter().any(|phrase| cause.contains(phrase)) {
        let message = format!(
            "{step}: {cause}. If the server's certificate comes from a private authority, trust \
             that with `TransportBuilder::root_certificates` or, on Linux, name its PEM file in \
             SSL_CERT_FILE"
        );
        return Error::new(ErrorKind::Connection, message).with_retryable(false).with_source(error);
    }
    let kind = if is_timeout { ErrorKind::Timeout } else { ErrorKind::Connection };
    Error::new(kind, format!("{step}: {cause}")).with_source(error)
}
