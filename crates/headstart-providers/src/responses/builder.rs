//! Sets up a [`Responses`].

use headstart_model::{Error, ErrorKind, Json, message::Price};
use serde_json::Value;

use super::{Responses, settings::Settings};
use crate::{
    Effort,
    wire::{Auth, Endpoint, Options, Secret, env, shared_setters},
};

const DEFAULT_URL: &str = "https://api.openai.com/v1";

/// The fields that say what the conversation is. The session's history alone decides that.
const RESERVED_FIELDS: [&str; 3] = ["input", "previous_response_id", "conversation"];

/// The types of tool whose calls the client has to answer.
const CLIENT_TOOLS: [&str; 7] = [
    "function",
    "custom",
    "namespace",
    "apply_patch",
    "local_shell",
    "computer",
    "computer_use_preview",
];

/// The options of a [`Responses`]. Its `Debug` shows no key, URL or header value.
#[derive(Clone, Debug)]
#[must_use]
pub struct ResponsesBuilder {
    settings: Settings,
    http: Options,
}

impl ResponsesBuilder {
    pub(super) fn new(model: String) -> Self {
        Self { settings: Settings { model, ..Settings::default() }, http: Options::default() }
    }

    /// Sets the key, which is sent as a bearer token. The default is `OPENAI_API_KEY`. With an
    /// empty one, none is sent.
    pub fn api_key(mut self, key: impl Into<String>) -> Self {
        self.http.key = Some(Secret::new(key));
        self
    }

    /// Sets the URL that `/responses` is added to; one with no path gets `/v1` first. The default
    /// is `OPENAI_BASE_URL`, or else OpenAI's.
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.http.base_url = Some(Secret::new(url));
        self
    }

    /// Sets the most tokens that a reply may have, reasoning included. The default is the server's.
    pub fn max_tokens(mut self, tokens: u32) -> Self {
        self.settings.max_tokens = Some(tokens);
        self
    }

    /// Sets how much the model reasons. The default is the model's own.
    pub fn effort(mut self, effort: Effort) -> Self {
        self.settings.effort = Some(effort);
        self
    }

    /// Adds a tool that the provider runs, such as `{"type": "web_search"}`. Its items stay in the
    /// history, and are sent back unchanged.
    ///
    /// With `{"type": "tool_search"}`, the provider searches the agent's deferred tools.
    pub fn server_tool(mut self, tool: impl Into<Json>) -> Self {
        self.settings.server_tools.push(tool.into());
        self
    }

    /// Sets the model's price. None is built in. Usage is reported under the name that the model
    /// was built with, whatever the server calls it.
    pub fn price(mut self, price: Price) -> Self {
        self.settings.price = Some(price);
        self
    }

    /// Sets whether each conversation goes over a WebSocket of its own. It is off by default, and
    /// needs the `websocket` feature.
    ///
    /// The connection remembers its latest response, so a request carries only the new items and the
    /// server still stores nothing. If the connection or its state is lost, or the history has
    /// changed, the whole history is sent on a new one.
    ///
    /// The handshake goes through the model's transport, with its proxy, certificates and
    /// credential. The messages do not, so the transport's layers, log and recorder never see them.
    #[cfg(feature = "websocket")]
    pub fn websocket(mut self, websocket: bool) -> Self {
        self.settings.websocket = websocket;
        self
    }

    shared_setters!();

    /// Checks the options. No connection is made yet.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`] if there is neither a key nor a base URL, an option is malformed, or a
    /// server tool is one that the client would have to run.
    pub fn build(self) -> Result<Responses, Error> {
        self.build_in(env)
    }

    fn build_in(self, env: impl Fn(&str) -> Option<Secret>) -> Result<Responses, Error> {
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
        for (name, _) in &http.fields {
            if RESERVED_FIELDS.contains(&name.as_str()) {
                return Err(config(format!("the body field `{name}` cannot be replaced")));
            }
        }
        for tool in &settings.server_tools {
            settings.searches_tools |= server_tool_type(tool)? == "tool_search";
        }
        let endpoint = Endpoint::new(http, DEFAULT_URL, route, Auth::Bearer, &[])?;
        Ok(Responses::new(endpoint, settings))
    }
}

/// The type of a server tool. A tool that the client runs is refused here, because a call to it
/// would stay unanswered and the provider would reject the rest of the session.
fn server_tool_type(tool: &Json) -> Result<String, Error> {
    let tool: Value = tool.decode()?;
    let Some(kind) = tool["type"].as_str() else {
        return Err(config("a server tool must be an object with a `type`"));
    };
    let is_local_shell =
        kind == "shell" && tool["environment"]["type"].as_str().is_none_or(|it| it == "local");
    if CLIENT_TOOLS.contains(&kind) || is_local_shell || tool["execution"] == "client" {
        return Err(config(format!(
            "this `{kind}` tool is run by the client, so it cannot be a server tool"
        )));
    }
    Ok(kind.to_owned())
}

fn route(base: &str) -> String {
    match base {
        "" => "/v1/responses".into(),
        _ => format!("{}/responses", base.trim_end_matches("/responses")),
    }
}

fn config(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_needed_only_without_a_base_url() {
        let error = Responses::builder("m").build_in(|_| None).unwrap_err();
        assert!(error.to_string().contains("set OPENAI_API_KEY"), "{error}");

        let env =
            |name: &str| (name == "OPENAI_BASE_URL").then(|| Secret::new("http://127.0.0.1:1"));
        let model = Responses::builder("m").build_in(env).unwrap();
        assert_eq!(model.endpoint.to_string(), "http://127.0.0.1:1/v1/responses");
    }
}
