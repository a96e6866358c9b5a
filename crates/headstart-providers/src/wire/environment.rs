//! Fills in a model's server and key from the environment.
//!
//! A key in the environment is for its provider, or for the server that the same environment names.
//! No other server gets it.

use headstart_model::Error;
use reqwest::Url;

use super::{Auth, Options, Secret, config};

/// A provider's own server, and the variables that its users set.
pub(crate) struct Provider {
    pub(crate) url: &'static str,
    pub(crate) url_variable: &'static str,
    /// The variables that may hold a key, and how each is sent. The first is the usual one.
    pub(crate) keys: &'static [(&'static str, Auth)],
}

/// An environment variable. A blank one counts as unset.
pub(crate) fn env(name: &str) -> Option<Secret> {
    std::env::var(name).ok().map(Secret::new).filter(|value| !value.expose().is_empty())
}

impl Provider {
    /// Sets the base URL and the key where the application has not. If the key comes from the
    /// environment, returns how it is sent.
    pub(crate) fn fill_in(
        &self,
        options: &mut Options,
        env: impl Fn(&str) -> Option<Secret>,
    ) -> Result<Option<Auth>, Error> {
        let named = env(self.url_variable);
        options.base_url = options.base_url.take().or_else(|| named.clone());
        if options.key.is_some() || options.credential.is_some() {
            return Ok(None);
        }
        // The endpoint reports a URL that is malformed.
        let Ok(server) = Url::parse(options.base_url.as_ref().map_or(self.url, Secret::expose))
        else {
            return Ok(None);
        };
        let named = named.and_then(|url| Url::parse(url.expose()).ok());
        let is_trusted =
            self.owns(&server) || named.is_some_and(|it| it.origin() == server.origin());
        let found = self.keys.iter().find_map(|(name, auth)| Some((env(name)?, *auth)));
        if is_trusted && let Some((key, auth)) = found {
            options.key = Some(key);
            return Ok(Some(auth));
        }

        let is_key = |name: &str| name.ends_with("authorization") || name.ends_with("key");
        let has_own_key = server.password().is_some()
            || options.headers.iter().any(|(name, _)| is_key(&name.to_ascii_lowercase()));
        if has_own_key {
            return Ok(None);
        }
        let (key_variable, url_variable) = (self.keys[0].0, self.url_variable);
        if self.owns(&server) {
            return Err(config(format!(
                "no API key: set {key_variable}, or {url_variable} for a server that needs none"
            )));
        }
        options.keyless_advice = Some(if is_trusted {
            format!("no API key was sent: set {key_variable}")
        } else {
            format!(
                "no API key was sent, since {key_variable} goes only to its provider and to \
                 {url_variable}: give this server's key with `api_key` or `--api-key-env`"
            )
        });
        Ok(None)
    }

    /// Whether `server` is the provider's own, in any region.
    fn owns(&self, server: &Url) -> bool {
        let Ok(own) = Url::parse(self.url) else { return false };
        let region = server.domain().zip(own.domain()).and_then(|(it, own)| it.strip_suffix(own));
        server.scheme() == own.scheme()
            && server.port() == own.port()
            && region.is_some_and(|region| region.is_empty() || region.ends_with('.'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROVIDER: Provider = Provider {
        url: "https://api.provider.invalid/v1",
        url_variable: "URL",
        keys: &[("KEY", Auth::Bearer)],
    };

    fn filled(given: Option<&str>, variables: &[(&str, &str)]) -> Result<Options, Error> {
        let mut options = Options { base_url: given.map(Secret::new), ..Options::default() };
        let env = |name: &str| Some(Secret::new(variables.iter().find(|it| it.0 == name)?.1));
        PROVIDER.fill_in(&mut options, env).map(|_| options)
    }

    #[test]
    fn a_key_goes_only_to_its_provider_and_to_the_server_named_beside_it() {
        let variables = [("KEY", "dummy"), ("URL", "http://127.0.0.1:1/v1")];
        for (given, is_sent) in [
            (None, true),
            (Some("http://127.0.0.1:1/other"), true),
            (Some("https://API.provider.invalid:443"), true),
            (Some("https://eu.api.provider.invalid/v1"), true),
            (Some("http://127.0.0.1:2/v1"), false),
            (Some("http://api.provider.invalid/v1"), false),
            (Some("https://myapi.provider.invalid/v1"), false),
            (Some("https://api.provider.invalid.example/v1"), false),
            (Some("https://api.provider.invalid@127.0.0.1/v1"), false),
        ] {
            let options = filled(given, &variables).unwrap();
            assert_eq!(options.key.is_some(), is_sent, "{given:?}");
            assert_eq!(options.keyless_advice.is_none(), is_sent, "{given:?}");
        }
    }

    #[test]
    fn only_the_provider_needs_a_key() {
        let error = filled(None, &[]).unwrap_err();
        assert!(error.to_string().contains("set KEY"), "{error}");
        let options = filled(None, &[("URL", "http://127.0.0.1:1")]).unwrap();
        assert_eq!(options.base_url.unwrap().expose(), "http://127.0.0.1:1");
        assert_eq!(options.keyless_advice.unwrap(), "no API key was sent: set KEY");
    }
}
