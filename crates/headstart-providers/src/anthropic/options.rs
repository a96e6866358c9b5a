//! What can be asked of the API beyond a request's own fields.

use std::collections::BTreeMap;

use headstart_model::{Json, message::Price};

use super::catalog;

/// The smallest thinking budget that the API takes.
pub(super) const MIN_BUDGET: u32 = 1_024;

/// How a model reasons before and between its calls. Not every model takes every mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ThinkingMode {
    /// The model decides when and how much.
    Adaptive,
    /// Up to this many tokens, for older models: at least 1,024, and fewer than `max_tokens`.
    Budget(u32),
    /// Between calls, but not up front.
    BetweenTools,
    /// Not at all.
    Disabled,
}

/// Which of a model's thinking is sent as text. The rest arrives as blocks with no text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ThinkingDisplay {
    /// Only the progress updates that the model writes for the user between its calls.
    ///
    /// Sonnet 5.5, Opus 5.5, Fable 5 and their successors write those as thinking, and older models
    /// as ordinary text. This option never turns thinking on, so for any other model it has an
    /// effect only together with a [`ThinkingMode`].
    Updates,
    /// A summary of the reasoning, and the progress updates. If no [`ThinkingMode`] is set, this
    /// asks for [`Adaptive`](ThinkingMode::Adaptive).
    Summarized,
}

/// How many tokens a model is willing to spend on a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effort {
    /// No reasoning at all. Only OpenAI's APIs have this level.
    None,
    /// Hardly any reasoning. Only OpenAI's APIs have this level.
    Minimal,
    /// Few.
    Low,
    /// More than `Low`.
    Medium,
    /// More than `Medium`.
    High,
    /// More than `High`.
    XHigh,
    /// The most.
    Max,
}

impl Effort {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Minimal => "minimal",
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::XHigh => "xhigh",
            Self::Max => "max",
        }
    }
}

/// How long the provider keeps a prompt for the next request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PromptCache {
    /// The request says nothing of caching.
    Off,
    /// Five minutes from its last use.
    #[default]
    FiveMinutes,
    /// An hour from its last use. Writing it costs more.
    OneHour,
}

/// How the provider searches deferred tools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolSearch {
    /// The model writes a regular expression.
    Regex,
    /// The model writes a query in words.
    Bm25,
}

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) model: String,
    pub(super) max_tokens: u32,
    pub(super) thinking: Option<ThinkingMode>,
    pub(super) display: Option<ThinkingDisplay>,
    pub(super) effort: Option<Effort>,
    pub(super) cache: PromptCache,
    pub(super) eager_input: bool,
    pub(super) server_tools: Vec<Json>,
    pub(super) tool_search: Option<ToolSearch>,
    pub(super) inline_tool_changes: bool,
    pub(super) prices: BTreeMap<String, Price>,
    /// Whether a cloud serves the model from a regional endpoint, which costs more.
    pub(super) is_regional: bool,
    pub(super) context_window: Option<u64>,
}

impl Settings {
    pub(super) fn new(model: String) -> Self {
        Self {
            model,
            max_tokens: 32_000,
            thinking: None,
            display: None,
            effort: None,
            cache: PromptCache::default(),
            eager_input: true,
            server_tools: Vec::new(),
            tool_search: None,
            inline_tool_changes: false,
            prices: BTreeMap::new(),
            is_regional: false,
            context_window: None,
        }
    }

    /// The settings for a side request. Nothing would read what it cached, and it must not act.
    pub(super) fn for_side_request(&self) -> Self {
        Self {
            cache: PromptCache::Off,
            server_tools: Vec::new(),
            tool_search: None,
            ..self.clone()
        }
    }

    /// The price of a model that a reply names: the closest one that was set, or else the listed one.
    pub(super) fn price(&self, model: &str) -> Option<Price> {
        let id = catalog::plain_id(model);
        // A cloud's replies name the model by Anthropic's id, and not by the one that was asked for.
        let asked_for = (id == catalog::plain_id(&self.model)).then_some(self.model.as_str());
        let mut names = [Some(model), Some(id), asked_for].into_iter().flatten();
        let set = names.find_map(|name| self.prices.get(name));
        set.copied().or_else(|| catalog::price(model, self.is_regional))
    }
}
