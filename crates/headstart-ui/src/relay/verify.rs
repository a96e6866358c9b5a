//! Checks that a connection comes from the carrier.

use std::{
    fmt,
    time::{SystemTime, UNIX_EPOCH},
};

use aws_lc_rs::{
    hmac,
    signature::{ED25519, ED25519_PUBLIC_KEY_LEN, UnparsedPublicKey},
};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use headstart::{Error, ErrorKind};
use http::{HeaderMap, Uri};

/// How far the time of a Telnyx webhook may be from ours, in seconds, as in Telnyx's own libraries.
const WEBHOOK_TOLERANCE: u64 = 300;
/// How long a ticket lets a connection in, in seconds.
const TICKET_LIFETIME: u64 = 60;
const MIN_SECRET_BYTES: usize = 16;

/// Proof that a connection comes from the carrier. [`Call::accept`](super::Call::accept) needs it.
#[derive(Debug)]
pub struct Verified(());

impl Verified {
    /// Lets a connection in with no check, for a test or behind a proxy that has checked it.
    /// Whoever can reach the socket can then use the agent and its tools, under any caller's number.
    pub fn without_checking() -> Self {
        Self(())
    }
}

/// Verifies connections from Twilio, which signs the URL of each with the account's auth token.
///
/// The signature is the same for every call. Whoever learns it can connect as any call until the token
/// or the URL changes, so keep it out of your logs as you would the token.
#[derive(Clone)]
pub struct Twilio {
    key: hmac::Key,
    url: String,
}

impl Twilio {
    /// `url` is the `url` attribute of your `<ConversationRelay>`, letter for letter. It is given here
    /// because a proxy may change the one that your server sees.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] if the token is empty, or the URL is not that of a WebSocket or has a
    /// query. Pass values as `<Parameter>` elements instead.
    pub fn new(auth_token: &str, url: &str) -> Result<Self, Error> {
        let auth_token = auth_token.trim();
        if auth_token.is_empty() {
            return Err(config("Twilio's auth token is empty"));
        }
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, auth_token.as_bytes());
        Ok(Self { key, url: socket_url(url)? })
    }

    /// Checks the headers of the request that opens the WebSocket.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Auth`] if the signature is missing or wrong. Answer with status 403.
    pub fn verify(&self, headers: &HeaderMap) -> Result<Verified, Error> {
        let signature = BASE64_STANDARD.decode(header(headers, "x-twilio-signature")?);
        let signature = signature.unwrap_or_default();
        let is_signed = |url: &String| hmac::verify(&self.key, url.as_bytes(), &signature).is_ok();
        if self.signed_forms().iter().any(is_signed) {
            return Ok(Verified(()));
        }
        let url = &self.url;
        Err(refused(format!("Twilio's signature does not match the auth token and the URL {url}")))
    }

    /// Twilio may leave out the URL's port before it signs, and may add a slash at its end.
    fn signed_forms(&self) -> [String; 4] {
        let url = &self.url;
        let port = url.parse::<Uri>().ok().and_then(|uri| uri.port_u16());
        let portless = port.map_or(url.clone(), |port| url.replacen(&format!(":{port}"), "", 1));
        [url.clone(), format!("{url}/"), format!("{portless}/"), portless]
    }
}

/// Verifies connections from Telnyx, which documents a signature for its webhooks and none for the
/// WebSocket. So a verified webhook gets a URL with a ticket, and the connection must bring that.
#[derive(Clone)]
pub struct Telnyx {
    public_key: Vec<u8>,
    ticket_key: hmac::Key,
    url: String,
}

impl Telnyx {
    /// `public_key` is the account's, in base64 as the portal shows it. `secret` signs the tickets: make
    /// it up at random, and give all replicas the same. `url` is the public one of your WebSocket.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] if the key is malformed, the secret has fewer than 16 bytes, or the URL is
    /// not that of a WebSocket or has a query.
    pub fn new(public_key: &str, secret: &str, url: &str) -> Result<Self, Error> {
        let public_key = BASE64_STANDARD.decode(public_key.trim()).unwrap_or_default();
        if public_key.len() != ED25519_PUBLIC_KEY_LEN {
            return Err(config("Telnyx's public key is not 32 bytes in base64"));
        }
        let secret = secret.trim();
        if secret.len() < MIN_SECRET_BYTES {
            return Err(config(format!(
                "the tickets' secret needs {MIN_SECRET_BYTES} bytes or more"
            )));
        }
        let ticket_key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
        Ok(Self { public_key, ticket_key, url: socket_url(url)? })
    }

    /// Checks the webhook that announces a call, given its body as it came. Returns the `url` for that
    /// call's `<ConversationRelay>`, which lets connections in for a minute.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Auth`] if the signature is missing or wrong, or was made more than five minutes
    /// from now. Answer with status 403.
    pub fn url_for(&self, headers: &HeaderMap, body: &[u8]) -> Result<String, Error> {
        self.url_at(headers, body, now())
    }

    /// Checks the ticket in the URL of the request that opens the WebSocket.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Auth`] if the ticket is missing, wrong or too old. Answer with status 403.
    pub fn verify(&self, uri: &Uri) -> Result<Verified, Error> {
        self.verify_at(uri, now())
    }

    fn url_at(&self, headers: &HeaderMap, body: &[u8], now: u64) -> Result<String, Error> {
        let time = header(headers, "telnyx-timestamp")?;
        let signature = BASE64_STANDARD.decode(header(headers, "telnyx-signature-ed25519")?);
        UnparsedPublicKey::new(&ED25519, &self.public_key)
            .verify(&[time.as_bytes(), b"|", body].concat(), &signature.unwrap_or_default())
            .map_err(|_| {
                refused("Telnyx's signature does not match the public key and the body")
            })?;
        if !time.parse().is_ok_and(|time: u64| time.abs_diff(now) <= WEBHOOK_TOLERANCE) {
            return Err(refused("Telnyx's webhook is too old, or this machine's clock is wrong"));
        }
        let expiry = (now + TICKET_LIFETIME).to_string();
        let tag = hmac::sign(&self.ticket_key, self.ticket_text(&expiry).as_bytes());
        Ok(format!("{}?ticket={expiry}.{}", self.url, BASE64_URL_SAFE_NO_PAD.encode(tag)))
    }

    fn verify_at(&self, uri: &Uri, now: u64) -> Result<Verified, Error> {
        let mut fields = uri.query().unwrap_or_default().split('&');
        let (expiry, tag) = fields
            .find_map(|field| field.strip_prefix("ticket=")?.split_once('.'))
            .ok_or_else(|| refused("the URL has no ticket: get it from `Telnyx::url_for`"))?;
        let tag = BASE64_URL_SAFE_NO_PAD.decode(tag).unwrap_or_default();
        hmac::verify(&self.ticket_key, self.ticket_text(expiry).as_bytes(), &tag)
            .map_err(|_| refused("the ticket was not made with this secret"))?;
        if !expiry.parse().is_ok_and(|expiry: u64| now <= expiry) {
            return Err(refused("the ticket has expired"));
        }
        Ok(Verified(()))
    }

    fn ticket_text(&self, expiry: &str) -> String {
        format!("{expiry} {}", self.url)
    }
}

impl fmt::Debug for Twilio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Twilio").field("url", &self.url).finish_non_exhaustive()
    }
}

impl fmt::Debug for Telnyx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Telnyx").field("url", &self.url).finish_non_exhaustive()
    }
}

fn socket_url(url: &str) -> Result<String, Error> {
    let url = url.trim();
    match url.parse::<Uri>() {
        Ok(uri) if uri.query().is_some() => {
            Err(config("the relay's URL has a query: pass values as `<Parameter>` elements"))
        }
        Ok(uri) if matches!(uri.scheme_str(), Some("wss" | "ws")) => Ok(url.to_owned()),
        _ => Err(config(format!("the relay's URL must be like wss://host/path, not {url:?}"))),
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Result<&'a str, Error> {
    let value = headers.get(name).and_then(|value| value.to_str().ok());
    value.ok_or_else(|| refused(format!("the request has no `{name}` header")))
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

fn config(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message.into())
}

fn refused(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Auth, message.into())
}

/// The known answers were made with OpenSSL and Python. The Ed25519 key is that of test 1 in RFC 8032.
#[cfg(test)]
mod tests {
    use super::*;

    const URL: &str = "wss://example.com/relay";
    const PUBLIC_KEY: &str = "11qYAYKxCrfVS/7TyWQHOg7hcvPapiMlrwIaaPcHURo=";
    const SECRET: &str = "sixteen letters.";
    const SENT: u64 = 1_800_000_000;

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        let parse = |(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        pairs.iter().map(parse).collect()
    }

    #[track_caller]
    fn assert_fails<T: fmt::Debug>(result: Result<T, Error>, kind: ErrorKind, cause: &str) {
        let error = result.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error}");
    }

    #[test]
    fn twilio_is_let_in_only_with_the_signature_of_the_token_and_the_url() {
        let signed = headers(&[("x-twilio-signature", "mbNFdPBlYbXhXfiw/E6CoJbYji0=")]);
        let verify = |token, url, headers| Twilio::new(token, url).unwrap().verify(headers);
        verify("12345\n", URL, &signed).unwrap();

        let (none, garbled) = (headers(&[]), headers(&[("x-twilio-signature", "?")]));
        assert_fails(verify("12346", URL, &signed), ErrorKind::Auth, "does not match");
        assert_fails(
            verify("12345", "wss://example.com/", &signed),
            ErrorKind::Auth,
            "example.com/",
        );
        assert_fails(verify("12345", URL, &garbled), ErrorKind::Auth, "does not match");
        assert_fails(verify("12345", URL, &none), ErrorKind::Auth, "x-twilio-signature");
    }

    #[test]
    fn twilio_may_sign_the_url_without_its_port_or_with_a_final_slash() {
        let twilio = Twilio::new("12345", "wss://example.com:8443").unwrap();
        let verify = |signature| twilio.verify(&headers(&[("x-twilio-signature", signature)]));
        verify("bPJKqVlAZebF2OfKYSiPbLHgF+E=").unwrap(); // wss://example.com:8443
        verify("ze6ENhNOvM9h1hEWqayKh3UVqlc=").unwrap(); // wss://example.com:8443/
        verify("WhInc32piEQH5iWNct/7FHs5ew8=").unwrap(); // wss://example.com
        verify("hoaxtdkWNBxVYCmDLq7UdjDdXIg=").unwrap(); // wss://example.com/
        let of_port_9443 = "j7fUTdZjzFGFhdh+79sBAaUiefU=";
        assert_fails(verify(of_port_9443), ErrorKind::Auth, "does not match");
    }

    #[test]
    fn telnyx_gets_a_ticket_for_a_fresh_signed_webhook_and_it_lasts_a_minute() {
        let telnyx = Telnyx::new(PUBLIC_KEY, SECRET, URL).unwrap();
        let signature = "vMFSXQyhZStrzhGPlqQKJT79wscP3UTDKqyTjmaQK4pT8c3RyfKmKKLd0HdWXID0MsjuxCVewf4mG+Zty0LRDQ==";
        let signed =
            headers(&[("telnyx-timestamp", "1800000000"), ("telnyx-signature-ed25519", signature)]);
        let url = telnyx.url_at(&signed, b"CallSid=1", SENT).unwrap();
        assert_eq!(
            url,
            format!("{URL}?ticket=1800000060.ElM_B_DNpKephafdIKypAut3ojCkKAGP6DiuYXAjLGE")
        );
        assert_fails(telnyx.url_at(&signed, b"CallSid=2", SENT), ErrorKind::Auth, "does not match");
        assert_fails(telnyx.url_at(&signed, b"CallSid=1", SENT + 301), ErrorKind::Auth, "too old");
        assert_fails(telnyx.url_for(&headers(&[]), b""), ErrorKind::Auth, "telnyx-timestamp");

        let verify = |url: &str, now| telnyx.verify_at(&url.parse().unwrap(), now);
        verify(&url, SENT + 60).unwrap();
        assert_fails(verify(&url, SENT + 61), ErrorKind::Auth, "expired");
        assert_fails(verify(&url.replace("060.", "999."), SENT), ErrorKind::Auth, "not made with");
        assert_fails(verify(URL, SENT), ErrorKind::Auth, "no ticket");
    }

    #[test]
    fn settings_that_would_let_anyone_or_nobody_in_are_refused() {
        let kind = ErrorKind::Config;
        assert_fails(Twilio::new(" ", URL), kind, "empty");
        assert_fails(Twilio::new("12345", "https://example.com/relay"), kind, "wss://");
        assert_fails(Twilio::new("12345", "wss://example.com/relay?a=1"), kind, "query");
        assert_fails(Telnyx::new("KEY", SECRET, URL), kind, "32 bytes");
        assert_fails(Telnyx::new(PUBLIC_KEY, "short", URL), kind, "16 bytes");
    }
}
