//! What is asked of a model.

use std::{sync::Arc, time::Duration};

use crate::{
    ToolLists,
    json::Json,
    message::{Message, ToolSpec},
    refusal::Adjustments,
    reroute::Adapted,
};

/// One request to a model. Cheap to clone.
///
/// A model that cannot express an option must fail with
/// [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported) and name it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Request {
    /// The system prompt.
    pub system: Option<Arc<str>>,
    /// The history. Between compactions, each request's messages extend the last one's.
    pub messages: Arc<Vec<Message>>,
    /// The tools on offer, in a stable order. A deferred tool is listed only if the model
    /// [searches tools](super::ModelInfo::searches_tools) itself.
    pub tools: Arc<[ToolSpec]>,
    /// Whether the model may or must call a tool.
    pub tool_choice: ToolChoice,
    /// Whether the reply may hold one call at most.
    pub single_call: bool,
    /// The most tokens to write, in place of the model's own setting.
    pub max_tokens: Option<u32>,
    /// A JSON Schema that the text of the answer must match.
    pub output_schema: Option<Json>,
    /// How the request relates to the conversation.
    pub kind: RequestKind,
    /// The tools of this conversation's earlier requests, and then of this one.
    #[doc(hidden)]
    pub tool_lists: ToolLists,
    #[doc(hidden)]
    pub adjustments: Adjustments,
    /// The shortest time with no progress after which the runtime may give the reply up.
    #[doc(hidden)]
    pub patience: Option<Duration>,
    pub(crate) adapted: Option<Arc<Adapted>>,
}

impl Request {
    /// A request with no system prompt and no tools.
    pub fn new(messages: impl IntoIterator<Item = Message>) -> Self {
        Self { messages: Arc::new(messages.into_iter().collect()), ..Self::default() }
    }

    /// Sets the system prompt.
    #[must_use]
    pub fn with_system(mut self, system: impl Into<Arc<str>>) -> Self {
        self.system = Some(system.into());
        self
    }

    /// Whether a wire may send this optional field of its own.
    #[doc(hidden)]
    pub fn sends(&self, field: &str) -> bool {
        !self.adjustments.omitted.contains(&field)
    }

    /// The output limit to send, given the model's own setting.
    #[doc(hidden)]
    pub fn output_limit(&self, setting: Option<u32>) -> Option<u32> {
        self.max_tokens.or(setting).into_iter().chain(self.adjustments.max_tokens).min()
    }

    /// Caps the output limit, whether the request or the model sets it.
    #[doc(hidden)]
    pub fn lower_max_tokens(&mut self, most: u32) {
        let most = self.adjustments.max_tokens.map_or(most, |known| known.min(most));
        self.adjustments.max_tokens = Some(most);
        self.max_tokens = self.max_tokens.map(|wanted| wanted.min(most));
    }

    /// Whether the requests ask the same of a model, apart from their messages.
    #[doc(hidden)]
    pub fn has_same_settings(&self, other: &Self) -> bool {
        // Every field is named, so that a new one cannot be forgotten.
        let Self {
            system,
            tools,
            tool_choice,
            single_call,
            max_tokens,
            output_schema,
            messages: _,
            kind: _,
            tool_lists: _,
            adjustments: _,
            patience: _,
            adapted: _,
        } = self;
        *system == other.system
            && (Arc::ptr_eq(tools, &other.tools) || *tools == other.tools)
            && *tool_choice == other.tool_choice
            && (*single_call, *max_tokens) == (other.single_call, other.max_tokens)
            && *output_schema == other.output_schema
    }

    /// Sets how the request relates to the conversation.
    #[must_use]
    pub fn with_kind(mut self, kind: RequestKind) -> Self {
        self.kind = kind;
        self
    }
}

/// How a request relates to the conversation. A wire uses it to decide what is worth caching.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RequestKind {
    /// The conversation's next turn, which later requests will extend.
    #[default]
    Turn,
    /// One question with a prompt of its own, such as a reviewer's. No request will extend it.
    Side,
    /// A turn's request with one more message, such as a request for a summary. All but that message
    /// is in the provider's cache, and no request will extend it.
    FollowUp,
    /// A turn's request again, to keep it in the provider's cache. Its reply is not used.
    Refresh,
    /// A turn that may never come about. Its prompt is worth caching, but it must not use up anything
    /// that the conversation's real turn needs, such as a thread on the server.
    Guess,
}

/// Whether the model may or must call a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// It must call some tool.
    Any,
    /// It must call this tool.
    Tool(String),
    /// It must not call a tool.
    None,
}
