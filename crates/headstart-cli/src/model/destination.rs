//! Where a conversation goes, as a session stores it.

use std::env;

use serde::{Deserialize, Serialize};
use url::Url;

use super::{ModelOptions, Provider};

/// The provider, model and server of a session. It holds no key, no header and no variable's name.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Destination {
    provider: Provider,
    model: Option<String>,
    /// Missing for the provider's own server.
    base_url: Option<String>,
    /// Whether the URL had a login or a query, which are left out because they can be secret.
    base_url_is_partial: bool,
}

impl ModelOptions {
    pub(crate) fn destination(&self) -> Destination {
        let url = self.base_url.clone().or_else(|| self.provider().base_url_from_env());
        let parts = url.as_deref().and_then(without_secrets);
        Destination {
            provider: self.provider(),
            model: self.model_name().map(str::to_owned),
            base_url_is_partial: parts.as_ref().is_some_and(|(_, is_partial)| *is_partial),
            base_url: parts.map(|(url, _)| url),
        }
    }

    /// The server's URL without secrets, unless it is the provider's own.
    pub(crate) fn server(&self) -> Option<String> {
        self.destination().base_url
    }

    /// Whether a flag or a variable says where to go, so that it is not just the default provider.
    pub(crate) fn is_chosen(&self) -> bool {
        self.provider.is_some() || self.model.is_some() || self.server().is_some()
    }

    /// Takes from `stored` what the flags leave open. Going from Anthropic's API to one of OpenAI's,
    /// or back, leaves the model and the server behind.
    pub(crate) fn resume(&mut self, stored: &Destination) -> Result<(), String> {
        let provider = *self.provider.get_or_insert(stored.provider);
        if provider.base_url_variable() != stored.provider.base_url_variable() {
            return Ok(());
        }
        if self.model.is_none() {
            self.model.clone_from(&stored.model);
        }
        if self.base_url.is_some() || self.server() == stored.base_url {
            return Ok(());
        }
        let Some(url) = &stored.base_url else {
            return Err(format!(
                "the session was held on the provider's own server, but {} names another; unset \
                 it, or give --base-url to move the session",
                provider.base_url_variable()
            ));
        };
        if stored.base_url_is_partial {
            return Err(format!(
                "the session's server is {url}, with a login or a query that was not stored; give \
                 --base-url again"
            ));
        }
        self.base_url = Some(url.clone());
        Ok(())
    }
}

impl Provider {
    fn base_url_variable(self) -> &'static str {
        match self {
            Self::Anthropic => "ANTHROPIC_BASE_URL",
            Self::Responses | Self::Openai | Self::Hermes => "OPENAI_BASE_URL",
        }
    }

    fn base_url_from_env(self) -> Option<String> {
        env::var(self.base_url_variable()).ok()
    }
}

/// The URL without its login and query, and whether it had either.
fn without_secrets(url: &str) -> Option<(String, bool)> {
    let url = Url::parse(url).ok()?;
    let is_partial = !url.username().is_empty() || url.password().or(url.query()).is_some();
    let path = url.path().trim_end_matches('/');
    Some((format!("{}{path}", url.origin().ascii_serialization()), is_partial))
}

#[cfg(test)]
mod tests {
    use super::without_secrets;

    #[test]
    fn a_login_and_a_query_are_left_out() {
        for (url, stored, is_partial) in [
            ("http://localhost:8080/v1/", "http://localhost:8080/v1", false),
            ("https://key@gateway.example/v1", "https://gateway.example/v1", true),
            ("https://:key@gateway.example", "https://gateway.example", true),
            ("https://gateway.example/v1?key=1#key", "https://gateway.example/v1", true),
        ] {
            assert_eq!(without_secrets(url), Some((stored.to_owned(), is_partial)));
        }
    }
}
