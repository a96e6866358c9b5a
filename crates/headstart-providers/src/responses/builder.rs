//! Sets up a [`Responses`].

use headstart_model::{Error, Json};
use serde_json::Value;

use super::{Responses, settings::Settings};
use crate::{
    Effort,
    openai::setup::{self, openai_setters},
    wire::{Options, Secret, config, env},
};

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

    openai_setters!();

    /// Sets how much the model reasons. The default is the model's own.
    pub fn effort(mut self, effort: Effort) -> Self {
        self.settings.effort = Some(effort);
        self
    }

    /// Sets whether the model's reasoning is summarised, as text to show. It is off by default,
    /// because OpenAI refuses it to organisations that it has not verified.
    pub fn reasoning_summary(mut self, summary: bool) -> Self {
        self.settings.reasoning_summary = summary;
        self
    }

    /// Adds a tool that the provider runs, such as `{"type": "web_search"}`. Its items stay in the
    /// history, and are sent back unchanged.
    ///
    /// With `{"type": "tool_search"}`, the provider searches the agent's deferred tools.
    ///
    /// Give a hosted MCP server `"require_approval": "never"`, since the provider's requests for
    /// approval are not answered. A [side request](headstart_model::RequestKind::Side) gets no such
    /// tool.
    pub fn server_tool(mut self, tool: impl Into<Json>) -> Self {
        self.settings.server_tools.push(tool.into());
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
    ///
    /// A client of the application's own must make the handshake over HTTP/1.1, and leave hyper's
    /// `OnUpgrade` in the response's extensions. If the client or the server cannot open a
    /// WebSocket, the request fails with [`Config`](headstart_model::ErrorKind::Config).
    ///
    /// A new conversation waits for its handshake, unless a warm-up has opened a connection. A
    /// model keeps 256 idle connections, each for ten minutes, and reuses none that is over 45
    /// minutes old.
    #[cfg(feature = "websocket")]
    pub fn websocket(mut self, websocket: bool) -> Self {
        self.settings.websocket = websocket;
        self
    }

    /// Checks the options. No connection is made yet.
    ///
    /// # Errors
    ///
    /// [`Config`](headstart_model::ErrorKind::Config) if there is neither a key nor a base URL,
    /// an option is malformed, or a
    /// server tool is one that the client would have to run.
    pub fn build(self) -> Result<Responses, Error> {
        self.build_in(env)
    }

    fn build_in(self, env: impl Fn(&str) -> Option<Secret>) -> Result<Responses, Error> {
        let Self { mut settings, http } = self;
        for (name, _) in &http.fields {
            if RESERVED_FIELDS.contains(&name.as_str()) {
                return Err(config(format!("the body field `{name}` cannot be replaced")));
            }
        }
        for tool in &settings.server_tools {
            settings.searches_tools |= server_tool_type(tool)? == "tool_search";
        }
        let endpoint =
            setup::endpoint(&settings.model, settings.max_tokens, http, "/responses", env)?;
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
