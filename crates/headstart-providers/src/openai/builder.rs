//! Sets up an [`OpenAi`].

use std::sync::Arc;

use headstart_model::Error;
use http::Uri;

use super::{
    OpenAi, Settings,
    setup::{self, openai_setters},
};
use crate::wire::{Options, Secret, env};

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

    openai_setters!();

    /// Sets whether calls wait for the reply's finish reason, for a server that follows a call's
    /// arguments with a revised object. The last object then counts, and no call starts early.
    ///
    /// It is off by default, and a second object is then a protocol error.
    pub fn wait_for_finish(mut self, wait: bool) -> Self {
        self.settings.wait_for_finish = wait;
        self
    }

    /// Checks the options. No connection is made yet.
    ///
    /// # Errors
    ///
    /// [`Config`](headstart_model::ErrorKind::Config) if there is neither a key nor a base URL,
    /// or an option is malformed.
    pub fn build(self) -> Result<OpenAi, Error> {
        self.build_in(env)
    }

    fn build_in(self, env: impl Fn(&str) -> Option<Secret>) -> Result<OpenAi, Error> {
        let Self { mut settings, http } = self;
        let endpoint =
            setup::endpoint(&settings.model, settings.max_tokens, http, "/chat/completions", env)?;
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

#[cfg(test)]
mod tests {
    use super::*;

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
