//! Sets up an [`OpenAi`].

use std::sync::Arc;

use headstart_model::{Error, ErrorKind, message::Price};
use http::Uri;

use super::{OpenAi, Settings};
use crate::wire::{Auth, Endpoint, Options, Secret, env, shared_setters};

const DEFAULT_URL: &str = "https://api.openai.com/v1";

/// The options of an [`OpenAi`]. Its `Debug` shows no key, URL or header value.
#[derive(Clone, Debug)]
#[must_use]
pub struct OpenAiBuilder {
    settings: Settings,
    http: Options,
}

impl OpenAiBuilder {
    pub(super) fn new(model: String) -> Self {
        Self { settings: Settings { model, ..Settings::default() }, http: Options::default() }
    }

    /// Sets the key, which is sent as a bearer token. The default is `OPENAI_API_KEY`. With an
    /// empty one, none is sent.
    pub fn api_key(mut self, key: impl Into<String>) -> Self {
        self.http.key = Some(Secret::new(key));
        self
    }

    /// Sets the URL that `/chat/completions` is added to; one with no path gets `/v1` first. The
    /// default is `OPENAI_BASE_URL`, or else OpenAI's.
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.http.base_url = Some(Secret::new(url));
        self
    }

    /// Sets the most tokens that a reply may have. The default is the server's own.
    pub fn max_tokens(mut self, tokens: u32) -> Self {
        self.settings.max_tokens = Some(tokens);
        self
    }

    /// Sets whether calls wait for the reply's finish reason, for a server that follows a call's
    /// arguments with a revised object. The last object then counts, and no call starts early.
    ///
    /// It is off by default, and a second object is then a protocol error.
    pub fn wait_for_finish(mut self, wait: bool) -> Self {
        self.settings.wait_for_finish = wait;
        self
    }

    /// Sets the model's price. None is built in. Usage is reported under the name that the model
    /// was built with, whatever the server calls it.
    pub fn price(mut self, price: Price) -> Self {
        self.settings.price = Some(price);
        self
    }

    shared_setters!();

    /// Checks the options. No connection is made yet.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] if there is neither a key nor a base URL, or an option is malformed.
    pub fn build(self) -> Result<OpenAi, Error> {
        self.build_in(env)
    }

    fn build_in(self, env: impl Fn(&str) -> Option<Secret>) -> Result<OpenAi, Error> {
        let Self { mut settings, mut http } = self;
        http.key = http.key.or_else(|| env("OPENAI_API_KEY"));
        http.base_url = http.base_url.or_else(|| env("OPENAI_BASE_URL"));
        if settings.model.trim().is_empty() {
            return Err(config("the model's name is empty"));
        }
        if settings.max_tokens == Some(0) {
            return Err(config("`max_tokens` must be at least 1"));
        }
        if http.base_url.is_none() && !http.has_credential() {
            return Err(config(
                "no API key: set OPENAI_API_KEY, or OPENAI_BASE_URL for a server that needs none",
            ));
        }
        let endpoint = Endpoint::new(http, DEFAULT_URL, route, Auth::Bearer, &[])?;
        settings.is_official = is_official(&endpoint.to_string());
        Ok(OpenAi { endpoint, settings: Arc::new(settings) })
    }
}

/// Whether `url` is OpenAI's own API: in any region, or on Azure.
fn is_official(url: &str) -> bool {
    let Ok(url) = url.parse::<Uri>() else { return false };
    let host = url.host().unwrap_or_default();
    let is_azure = [".azure.com", ".azure.us", ".azure.cn"].iter().any(|end| host.ends_with(end));
    host == "api.openai.com"
        || host.ends_with(".api.openai.com")
        || (is_azure && url.path().starts_with("/openai/"))
}

fn config(message: &str) -> Error {
    Error::new(ErrorKind::Config, message)
}

fn route(base: &str) -> String {
    match base {
        "" => "/v1/chat/completions".into(),
        _ => format!("{}/chat/completions", base.trim_end_matches("/chat/completions")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_needed_only_without_a_base_url() {
        let error = OpenAi::builder("m").build_in(|_| None).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains("set OPENAI_API_KEY"), "{error}");

        let env =
            |name: &str| (name == "OPENAI_BASE_URL").then(|| Secret::new("http://127.0.0.1:1"));
        let model = OpenAi::builder("m").build_in(env).unwrap();
        assert_eq!(model.endpoint.to_string(), "http://127.0.0.1:1/v1/chat/completions");
    }

    #[test]
    fn openai_is_known_in_every_region_and_on_azure() {
        for (url, expected) in [
            ("https://api.openai.com/v1/chat/completions", true),
            ("https://eu.api.openai.com/v1/chat/completions", true),
            ("https://shop.openai.azure.com/openai/v1/chat/completions", true),
            (
                "https://shop.cognitiveservices.azure.com/openai/deployments/d/chat/completions",
                true,
            ),
            ("https://shop.services.ai.azure.com/models/chat/completions", false),
            ("https://api.openai.com.example/v1/chat/completions", false),
            ("http://127.0.0.1:1/openai/v1/chat/completions", false),
        ] {
            assert_eq!(is_official(url), expected, "{url}");
        }
    }

    #[test]
    fn a_base_url_keeps_its_path() {
        for (base, path) in [
            ("/", "/v1"),
            ("/v1/", "/v1"),
            ("/v1beta/openai", "/v1beta/openai"),
            ("/v1/chat/completions", "/v1"),
        ] {
            let builder = OpenAi::builder("m").base_url(format!("http://127.0.0.1:1{base}"));
            let url = builder.build_in(|_| None).unwrap().endpoint.to_string();
            assert_eq!(url, format!("http://127.0.0.1:1{path}/chat/completions"));
        }
    }
}
