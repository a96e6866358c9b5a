//! What the builder has settled, apart from the connection.

use headstart_model::{Json, message::Price};

use crate::Effort;

#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    pub(super) model: String,
    pub(super) max_tokens: Option<u32>,
    pub(super) effort: Option<Effort>,
    pub(super) reasoning_summary: bool,
    pub(super) server_tools: Vec<Json>,
    /// Whether one of the server tools is `tool_search`.
    pub(super) searches_tools: bool,
    #[cfg(feature = "websocket")]
    pub(super) websocket: bool,
    pub(super) price: Option<Price>,
    pub(super) context_window: Option<u64>,
}
