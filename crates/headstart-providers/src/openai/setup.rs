//! What the builders of Chat Completions and Responses have in common.

use headstart_model::{Error, Request, RequestKind};
use serde_json::{Value, json};

use crate::wire::{Auth, Endpoint, Options, Provider, Secret, config};

const OPENAI: Provider = Provider {
    url: "https://api.openai.com/v1",
    url_variable: "OPENAI_BASE_URL",
    keys: &[("OPENAI_API_KEY", Auth::Bearer)],
};

pub(crate) const CACHE_CONTROL: &str = "cache_control";

/// The request's `cache_control`, if it needs one. Other models cache a prompt unasked, but Claude
/// behind a gateway does so only with this mark.
pub(crate) fn cache_mark(model: &str, request: &Request) -> Option<Value> {
    let is_wanted =
        model.to_ascii_lowercase().contains("claude") && request.kind != RequestKind::Side;
    (is_wanted && request.sends(CACHE_CONTROL)).then(|| json!({ "type": "ephemeral" }))
}

/// Checks the options, and returns the endpoint at `path` under the base URL.
pub(crate) fn endpoint(
    model: &str,
    max_tokens: Option<u32>,
    mut http: Options,
    path: &str,
    env: impl Fn(&str) -> Option<Secret>,
) -> Result<Endpoint, Error> {
    if model.trim().is_empty() {
        return Err(config("the model's name is empty"));
    }
    if max_tokens == Some(0) {
        return Err(config("`max_tokens` must be at least 1"));
    }
    OPENAI.fill_in(&mut http, env)?;
    let route = |base: &str| match base {
        "" => format!("/v1{path}"),
        _ => format!("{}{path}", base.trim_end_matches(path)),
    };
    Endpoint::new(http, &OPENAI, route, Auth::Bearer, &[])
}

/// Writes the setters of both builders, inside their `impl` blocks. Beside what
/// [`shared_setters`](crate::wire::shared_setters) needs, `settings` has `max_tokens` and `price`.
macro_rules! openai_setters {
    () => {
        /// Sets the key, which is sent as a bearer token. With an empty one, none is sent.
        ///
        /// The default is `OPENAI_API_KEY`, which goes only to OpenAI and to the server that
        /// `OPENAI_BASE_URL` names.
        pub fn api_key(mut self, key: impl Into<String>) -> Self {
            self.http.key = Some($crate::wire::Secret::new(key));
            self
        }

        /// Sets the URL that the API's path is added to; one with no path gets `/v1` first. The
        /// default is `OPENAI_BASE_URL`, or else OpenAI's.
        pub fn base_url(mut self, url: impl Into<String>) -> Self {
            self.http.base_url = Some($crate::wire::Secret::new(url));
            self
        }

        /// Sets the most tokens that a reply may have, reasoning included. The default is the
        /// server's own.
        pub fn max_tokens(mut self, tokens: u32) -> Self {
            self.settings.max_tokens = Some(tokens);
            self
        }

        /// Sets the model's price. None is built in. Usage is reported under the name that the
        /// model was built with, whatever the server calls it.
        pub fn price(mut self, price: headstart_model::message::Price) -> Self {
            self.settings.price = Some(price);
            self
        }

        $crate::wire::shared_setters!();
    };
}

pub(crate) use openai_setters;
