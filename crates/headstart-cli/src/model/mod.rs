//! The model that the flags describe.

mod betas;
mod destination;

use std::{env, sync::Arc, time::Duration};

use clap::{Args, ValueEnum, value_parser};
use headstart::{
    Error, ErrorKind, Json,
    model::{
        Anthropic, Effort, Fallback, Hedge, Hermes, Layered, Model, OpenAi, Responses,
        transport::Transport,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::betas::with_betas_if_taken;
pub(crate) use self::destination::Destination;

const DEFAULT_MODEL: &str = "claude-sonnet-5-6";

/// The flags that choose a model and shape its requests.
#[derive(Debug, Args)]
pub(crate) struct ModelOptions {
    /// The API that the server speaks [default: anthropic]
    #[arg(long, value_enum, help_heading = "Model")]
    provider: Option<Provider>,
    /// The model's name; required with any provider but anthropic [default: claude-sonnet-5-6]
    #[arg(long, value_name = "NAME", help_heading = "Model")]
    model: Option<String>,
    /// Another model of the same server, which answers when the first is overloaded or fails
    #[arg(long, value_name = "NAME", help_heading = "Model")]
    fallback_model: Option<String>,
    /// Also ask the fallback model when the first has written nothing for this long [default: 30]
    #[arg(long, value_name = "SECONDS", requires = "fallback_model", help_heading = "Model")]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    fallback_after: Option<u64>,
    /// Send unusually slow requests a second time, which costs up to 10% more requests
    #[arg(long, help_heading = "Model")]
    hedge: bool,
    /// The server's address, in place of the provider's own
    #[arg(long, value_name = "URL", help_heading = "Model")]
    base_url: Option<String>,
    /// The variable that holds the key. A server that --base-url names gets no key without this
    #[arg(long, value_name = "NAME", help_heading = "Model")]
    pub(crate) api_key_env: Option<String>,
    /// Let the server hold the conversation, and upload only what is new (anthropic and responses)
    #[arg(long, help_heading = "Model")]
    server_state: bool,
    /// How many tokens fit in the context, so that a long history is summarised in time
    #[arg(long, value_name = "TOKENS", help_heading = "Model")]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    context_window: Option<u64>,
    /// The most tokens that one reply may have
    #[arg(long, value_name = "TOKENS", help_heading = "Model")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub(crate) max_tokens: Option<u32>,
    /// How much the model reasons. Anthropic has neither none nor minimal
    #[arg(long, value_enum, value_name = "LEVEL", help_heading = "Model")]
    effort: Option<EffortLevel>,
    /// Send a header with every request, as in 'X-Team: search'. Repeatable
    #[arg(long, value_name = "NAME: VALUE", help_heading = "Model")]
    header: Vec<String>,
    /// Set a top-level field of every request, as in temperature=0.2; null removes one. Repeatable
    #[arg(long, value_name = "NAME=JSON", value_parser = parse_body_field, help_heading = "Model")]
    body_field: Vec<(String, Json)>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Provider {
    /// Anthropic Messages
    Anthropic,
    /// OpenAI Responses, which OpenAI's current models need
    Responses,
    /// OpenAI-compatible Chat Completions
    Openai,
    /// Chat Completions, with calls written as <tool_call> text
    Hermes,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum EffortLevel {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl EffortLevel {
    /// The level as the library names it, and as Chat Completions does.
    fn names(self) -> (Effort, &'static str) {
        match self {
            Self::None => (Effort::None, "none"),
            Self::Minimal => (Effort::Minimal, "minimal"),
            Self::Low => (Effort::Low, "low"),
            Self::Medium => (Effort::Medium, "medium"),
            Self::High => (Effort::High, "high"),
            Self::Xhigh => (Effort::XHigh, "xhigh"),
            Self::Max => (Effort::Max, "max"),
        }
    }
}

/// Applies the flags that mean the same on every wire. The builders have these setters in common,
/// but no trait.
macro_rules! with_common_flags {
    ($builder:expr, $options:expr) => {{
        let mut builder = $builder.transport(Transport::default().logged());
        if let Some(url) = &$options.base_url {
            builder = builder.base_url(url);
        }
        if let Some(key) = $options.api_key()? {
            builder = builder.api_key(key);
        }
        if let Some(tokens) = $options.context_window {
            builder = builder.context_window(tokens);
        }
        if let Some(tokens) = $options.max_tokens {
            builder = builder.max_tokens(tokens);
        }
        for header in &$options.header {
            let (name, value) = split_header(header)?;
            builder = builder.header(name, value);
        }
        for (name, value) in &$options.body_field {
            builder = builder.body_field(name, value.clone());
        }
        builder
    }};
}

impl ModelOptions {
    pub(crate) fn build(&self) -> Result<Arc<dyn Model>, Error> {
        let name = self.model_name().ok_or_else(|| config("this provider needs --model NAME"))?;
        let mut model = self.named(name)?;
        if self.hedge {
            model = Arc::new(Hedge::new(model));
        }
        let Some(spare) = &self.fallback_model else { return Ok(model) };
        let spare = self.named(spare);
        let spare = spare.map_err(|error| config(&format!("--fallback-model: {error}")))?;
        let mut fallback = Fallback::new(model, spare);
        if let Some(seconds) = self.fallback_after {
            fallback = fallback.first_token_timeout(Duration::from_secs(seconds));
        }
        Ok(Arc::new(fallback))
    }

    fn provider(&self) -> Provider {
        self.provider.unwrap_or(Provider::Anthropic)
    }

    fn model_name(&self) -> Option<&str> {
        let default = (self.provider() == Provider::Anthropic).then_some(DEFAULT_MODEL);
        self.model.as_deref().or(default)
    }

    /// The key of `--api-key-env`. The error leaves out the name, in case it is the key itself.
    fn api_key(&self) -> Result<Option<String>, Error> {
        let Some(name) = &self.api_key_env else { return Ok(None) };
        match env::var(name) {
            Ok(key) if !key.trim().is_empty() => Ok(Some(key)),
            _ => Err(config("--api-key-env takes the name of a variable, and that one is not set")),
        }
    }

    fn named(&self, name: &str) -> Result<Arc<dyn Model>, Error> {
        Ok(match self.provider() {
            Provider::Anthropic => Arc::new(self.anthropic(name)?),
            Provider::Responses => Arc::new(self.responses(name)?),
            Provider::Openai => Arc::new(self.chat(name)?),
            Provider::Hermes => Arc::new(Hermes::new(self.chat(name)?)),
        })
    }

    fn anthropic(&self, name: &str) -> Result<Layered, Error> {
        let mut builder = Anthropic::builder(name).threads(self.server_state);
        if let Some(level) = self.effort {
            builder = builder.effort(level.names().0);
        }
        builder = with_common_flags!(builder, self);
        if self.api_key_env.as_deref() == Some("ANTHROPIC_AUTH_TOKEN") {
            builder = builder.auth_token(self.api_key()?.unwrap_or_default());
        }
        with_betas_if_taken(builder)
    }

    fn responses(&self, name: &str) -> Result<Responses, Error> {
        let mut builder = Responses::builder(name).websocket(self.server_state);
        if let Some(level) = self.effort {
            builder = builder.effort(level.names().0);
        }
        with_common_flags!(builder, self).build()
    }

    fn chat(&self, name: &str) -> Result<OpenAi, Error> {
        if self.server_state {
            return Err(config("--server-state needs --provider anthropic or responses"));
        }
        let mut builder = OpenAi::builder(name);
        if let Some(level) = self.effort {
            builder = builder.body_field("reasoning_effort", json!(level.names().1));
        }
        with_common_flags!(builder, self).build()
    }
}

/// This is not left to clap, whose error would print a header that may hold a key.
fn split_header(header: &str) -> Result<(&str, &str), Error> {
    match header.split_once(':') {
        Some((name, value)) => Ok((name.trim(), value)),
        None => Err(config("--header needs a colon, as in --header 'X-Team: search'")),
    }
}

/// A value that is not JSON is taken as a string, unless it looks like JSON with a mistake in it.
fn parse_body_field(text: &str) -> Result<(String, Json), String> {
    let parts = text.split_once('=').map(|(name, value)| (name.trim(), value.trim()));
    let Some((name, value)) = parts.filter(|(name, _)| !name.is_empty()) else {
        return Err("it needs a name and an equals sign, as in temperature=0.2".into());
    };
    match value.parse::<Json>() {
        Ok(json) => Ok((name.into(), json)),
        Err(error) if value.starts_with(['{', '[', '"']) => {
            Err(format!("the value is not JSON; a shell may have removed its quotes ({error})"))
        }
        Err(_) => Ok((name.into(), json!(value).into())),
    }
}

fn config(message: &str) -> Error {
    Error::new(ErrorKind::Config, message)
}
