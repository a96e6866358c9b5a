//! Sets up an [`Anthropic`].

use std::sync::Arc;

use headstart_model::{Error, Json, ModelInfo, internal::Members, message::Price};

use super::{
    Anthropic, Effort, PromptCache, ThinkingDisplay, ThinkingMode, ToolSearch, catalog,
    options::{MIN_BUDGET, Settings},
    threads::{self, Threads},
    tool_changes,
};
use crate::{
    transport::Transport,
    wire::{Adapter, Auth, Endpoint, Options, Provider, Secret, config, env, shared_setters},
};

const ANTHROPIC: Provider = Provider {
    url: "https://api.anthropic.com",
    url_variable: "ANTHROPIC_BASE_URL",
    keys: &[("ANTHROPIC_API_KEY", KEY_HEADER), ("ANTHROPIC_AUTH_TOKEN", Auth::Bearer)],
};

/// The version that gateways and local servers know too.
const VERSION: &str = "2023-06-01";

const UPDATES_BETA: &str = "thinking-display-updates-2026-08-18";

const KEY_HEADER: Auth = Auth::Header("x-api-key");

/// The options of an [`Anthropic`]. Its `Debug` shows no key, URL or header value.
#[derive(Clone, Debug)]
#[must_use]
pub struct AnthropicBuilder {
    settings: Settings,
    http: Options,
    auth: Auth,
    betas: Vec<String>,
    threads: bool,
}

impl AnthropicBuilder {
    pub(super) fn new(model: String) -> Self {
        let settings = Settings::new(model);
        Self {
            settings,
            http: Options::default(),
            auth: KEY_HEADER,
            betas: Vec::new(),
            threads: false,
        }
    }

    /// Sets the key, which is sent as `x-api-key`. With an empty one, none is sent.
    ///
    /// The default is `ANTHROPIC_API_KEY`, which goes only to Anthropic and to the server that
    /// `ANTHROPIC_BASE_URL` names.
    pub fn api_key(mut self, key: impl Into<String>) -> Self {
        self.http.key = Some(Secret::new(key));
        self.auth = KEY_HEADER;
        self
    }

    /// Sets a bearer token in place of a key. With neither, and no key in the environment, it is
    /// `ANTHROPIC_AUTH_TOKEN`.
    pub fn auth_token(mut self, token: impl Into<String>) -> Self {
        self.http.key = Some(Secret::new(token));
        self.auth = Auth::Bearer;
        self
    }

    /// Sets the server, with or without `/v1`. The default is `ANTHROPIC_BASE_URL`, or else
    /// Anthropic's.
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.http.base_url = Some(Secret::new(url));
        self
    }

    /// For `headstart-cloud`: `build` passes the transport through `adapt`, whichever one is set.
    #[doc(hidden)]
    pub fn adapt_transport(
        mut self,
        adapt: impl Fn(Transport) -> Transport + Send + Sync + 'static,
    ) -> Self {
        self.http.adapter = Some(Adapter(Arc::new(adapt)));
        self
    }

    /// Sets the most tokens that a reply may have. The default is 32,000.
    pub fn max_tokens(mut self, tokens: u32) -> Self {
        self.settings.max_tokens = tokens;
        self
    }

    /// Sets how the model reasons. The default is the model's own.
    ///
    /// If one request has a lower `max_tokens` of its own, a [budget](ThinkingMode::Budget) is
    /// reduced to fit it. If the smallest budget does not fit, that request asks for no thinking
    /// mode.
    pub fn thinking(mut self, mode: ThinkingMode) -> Self {
        self.settings.thinking = Some(mode);
        self
    }

    /// Sets which of the model's thinking is sent as text. The default is the model's own, which for
    /// recent ones is none of it.
    pub fn thinking_display(mut self, display: ThinkingDisplay) -> Self {
        self.settings.display = Some(display);
        self
    }

    /// Sets the effort. The default is the model's own.
    pub fn effort(mut self, effort: Effort) -> Self {
        self.settings.effort = Some(effort);
        self
    }

    /// Sets how long prompts are cached. The default is five minutes.
    ///
    /// A request has two cache marks: one after the tools and the system prompt, and one at the end
    /// of the history. A [side request](headstart_model::RequestKind::Side) has none.
    ///
    /// The provider looks for a cached prefix only within 20 blocks before a mark, so a round that
    /// adds more may write the history again. Consecutive calls, and consecutive results, are
    /// reported to count as one block, so this mainly affects rounds with many calls to server
    /// tools. A third mark inside the history would have to move, and so change bytes that were
    /// already sent.
    pub fn cache(mut self, cache: PromptCache) -> Self {
        self.settings.cache = cache;
        self
    }

    /// Sets whether the server sends a call's input as it is written, without holding it back to
    /// check it. On by default, except for strict tools. The runtime checks input either way.
    ///
    /// Turn it off for a gateway that rejects the field.
    pub fn eager_input_streaming(mut self, eager: bool) -> Self {
        self.settings.eager_input = eager;
        self
    }

    /// Declares a tool that the provider runs, such as web search. It is never run here.
    ///
    /// A [side request](headstart_model::RequestKind::Side) gets no such tool.
    pub fn server_tool(mut self, declaration: impl Into<Json>) -> Self {
        self.settings.server_tools.push(declaration.into());
        self
    }

    /// Lets the provider search deferred tools, which saves the round that a local search takes.
    pub fn tool_search(mut self, search: ToolSearch) -> Self {
        self.settings.tool_search = Some(search);
        self
    }

    /// Sets whether a change of tools, as after a local search, is sent as a message at the point
    /// where it happened. `tools` then stays as it was, and so do the prompt cache and the earlier
    /// reasoning. It is off by default: this is a beta, which older models and some gateways reject.
    ///
    /// The cache is still lost if the conversation began with no tools. It is also lost once if a
    /// session is opened again after a change that did not come from a search, since those are held
    /// only in memory.
    pub fn inline_tool_changes(mut self, inline: bool) -> Self {
        self.settings.inline_tool_changes = inline;
        self
    }

    /// Sets whether the server holds each conversation as a thread, so that a request carries only
    /// the new messages. It is off by default: threads are a beta, and are not eligible for zero data
    /// retention.
    ///
    /// If the server has lost a thread, or the history, the tools or the system prompt have changed,
    /// the whole history is sent as a new thread.
    ///
    /// Sending it again does not count as a retry. After a fork, only the side that asks first
    /// continues the thread. If the server rejects a new thread, or loses two in a row, the request
    /// is sent without one, and if that is accepted the conversation goes on without threads.
    ///
    /// A model remembers 10,000 threads, each for five minutes after its last reply. Beyond that
    /// the oldest is forgotten. Bedrock and Vertex have no threads.
    pub fn threads(mut self, threads: bool) -> Self {
        self.threads = threads;
        self
    }

    /// Adds a name to the `anthropic-beta` header.
    pub fn beta(mut self, name: impl Into<String>) -> Self {
        self.betas.push(name.into());
        self
    }

    /// Sets the price of a model, under any date or platform, in place of the built-in one.
    ///
    /// Usage at a premium is reported under the model's name followed by `-us`, `-fast` or both.
    /// Nothing is added to a price that is set here, so set one for those names too.
    ///
    /// A rate for long prompts is applied to the sum of a reply's input tokens, which can overstate
    /// the cost of a reply that called server tools.
    pub fn price(mut self, model: impl Into<String>, price: Price) -> Self {
        self.settings.prices.insert(model.into(), price);
        self
    }

    shared_setters!();

    /// Checks the options. No connection is made yet.
    ///
    /// # Errors
    ///
    /// [`Config`](headstart_model::ErrorKind::Config) if Anthropic's own server has no key, or
    /// an option is malformed.
    pub fn build(self) -> Result<Anthropic, Error> {
        self.build_in(env)
    }

    fn build_in(self, env: impl Fn(&str) -> Option<Secret>) -> Result<Anthropic, Error> {
        let Self { mut settings, mut http, mut auth, mut betas, threads } = self;
        check(&settings)?;
        resolve_display(&mut settings);
        let has_beta = betas.iter().any(|beta| beta == UPDATES_BETA);
        if settings.display == Some(ThinkingDisplay::Updates) && !has_beta {
            betas.push(UPDATES_BETA.to_owned());
        }
        if threads && !betas.iter().any(|beta| beta == threads::BETA) {
            betas.push(threads::BETA.to_owned());
        }
        if settings.inline_tool_changes && !betas.iter().any(|beta| beta == tool_changes::BETA) {
            betas.push(tool_changes::BETA.to_owned());
        }
        if http.credential.is_some() {
            auth = KEY_HEADER;
        }
        let auth = ANTHROPIC.fill_in(&mut http, env)?.unwrap_or(auth);
        let betas = betas.join(",");
        let mut headers = vec![("anthropic-version", VERSION)];
        if !betas.is_empty() {
            headers.push(("anthropic-beta", &betas));
        }
        let endpoint = Endpoint::new(http, &ANTHROPIC, route, auth, &headers)?;
        settings.is_regional = catalog::is_regional(&settings.model, &endpoint.to_string());
        let settings = Arc::new(settings);
        let listed_window = || Some(catalog::find(&settings.model)?.context_window);
        let priced = settings.clone();
        let info = ModelInfo::default()
            .with_provider("anthropic")
            .with_context_window(settings.context_window.or_else(listed_window))
            .with_tool_search(settings.tool_search.is_some())
            .with_prices(move |model| priced.price(model));
        Ok(Anthropic { endpoint, settings, threads: threads.then(Threads::new), info })
    }
}

/// The display is a field of the thinking mode. This sets a mode to carry it, or drops a display that
/// does not apply.
fn resolve_display(settings: &mut Settings) {
    let hides_updates = catalog::find(&settings.model).is_some_and(|model| model.hides_updates);
    match (settings.display, settings.thinking) {
        (None, _) | (_, Some(ThinkingMode::Adaptive | ThinkingMode::Budget(_))) => {}
        // These take no display. Between tools, the updates have their text anyway.
        (_, Some(ThinkingMode::BetweenTools | ThinkingMode::Disabled)) => settings.display = None,
        (Some(ThinkingDisplay::Updates), None) if !hides_updates => settings.display = None,
        (Some(_), None) => settings.thinking = Some(ThinkingMode::Adaptive),
    }
}

fn route(base: &str) -> String {
    let root = ["/v1/messages", "/v1"].iter().find_map(|tail| base.strip_suffix(tail));
    format!("{}/v1/messages", root.unwrap_or(base))
}

fn check(settings: &Settings) -> Result<(), Error> {
    if settings.model.trim().is_empty() {
        return Err(config("the model's name is empty"));
    }
    if settings.max_tokens == 0 {
        return Err(config("`max_tokens` must be at least 1"));
    }
    if let Some(ThinkingMode::Budget(budget)) = settings.thinking
        && !(MIN_BUDGET..settings.max_tokens).contains(&budget)
    {
        return Err(config(format!(
            "a thinking budget must be at least {MIN_BUDGET} and below `max_tokens` ({}), but is \
             {budget}",
            settings.max_tokens
        )));
    }
    if let Some(effort @ (Effort::None | Effort::Minimal)) = settings.effort {
        let name = effort.name();
        return Err(config(format!(
            "the Messages API has no effort `{name}`: its lowest is `low`"
        )));
    }
    for tool in &settings.server_tools {
        if tool.decode::<Members>().ok().and_then(|tool| tool.get::<String>("type")).is_none() {
            return Err(config("a server tool must be an object with a `type`"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environment_fills_in_what_is_not_given() {
        let env = |name: &str| match name {
            "ANTHROPIC_AUTH_TOKEN" => Some(Secret::new("dummy")),
            "ANTHROPIC_BASE_URL" => Some(Secret::new("http://127.0.0.1:1/env")),
            _ => None,
        };
        let url = |builder: AnthropicBuilder| builder.build_in(env).unwrap().endpoint.to_string();
        assert_eq!(url(Anthropic::builder("m")), "http://127.0.0.1:1/env/v1/messages");
        let given = Anthropic::builder("m").base_url("http://127.0.0.1:2");
        assert_eq!(url(given), "http://127.0.0.1:2/v1/messages");
    }
}
