//! The settings for replacing older rounds with a summary.

use std::sync::Arc;

use crate::model::Model;

/// The share of the threshold at which a summary is begun in the background.
const EARLY_SHARE: f64 = 0.75;

/// When and how older rounds are summarised.
///
/// By default it happens when the history fills 80% of the model's context window, or when the
/// provider says that the prompt is too long. If it fails, the history stays as it was.
///
/// The user's earlier prompts and attachments, and results that are
/// [pinned](crate::tool::ToolOutput::pinned), are repeated beside the summary. They get 15% of the
/// size at which the summary began, and at most 32,000 tokens. If the prompts do not all fit, the
/// first and the latest stay. The latest rounds stay too, but lose any signed reasoning. A call is
/// never parted from its result.
///
/// If the prompt is still too long, one round is kept, and then none. After that the run fails with
/// [`ErrorKind::ContextTooLong`](crate::ErrorKind::ContextTooLong). A prompt that is too long by
/// itself fails its run, and the next run has it summarised.
#[derive(Clone, Debug)]
pub struct Compaction {
    pub(crate) threshold: f64,
    pub(crate) keep_rounds: usize,
    pub(crate) model: Option<Arc<dyn Model>>,
    pub(crate) in_background: bool,
}

impl Default for Compaction {
    fn default() -> Self {
        Self { threshold: 0.8, keep_rounds: 4, model: None, in_background: false }
    }
}

impl Compaction {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the share of the context window at which it happens.
    #[must_use]
    pub fn threshold(self, threshold: f64) -> Self {
        Self { threshold, ..self }
    }

    /// Sets how many of the latest rounds stay as they are. The default is 4; fewer stay if the
    /// history is shorter, or if they are so large that too little room would be freed.
    #[must_use]
    pub fn keep_rounds(self, keep_rounds: usize) -> Self {
        Self { keep_rounds, ..self }
    }

    /// Sets the model that writes the summary, in place of the run's own.
    /// If the older rounds do not fit its window, it reads them in up to 16 parts, and beyond that
    /// their middle is left out.
    #[must_use]
    pub fn model(self, model: impl Model) -> Self {
        Self { model: Some(Arc::new(model)), ..self }
    }

    /// Sets whether the summary is written while the run goes on. It is off by default.
    ///
    /// The summary is then begun at three quarters of the threshold, and replaces the older rounds
    /// between two requests. The run waits for it only if the threshold is reached first. Unless
    /// another [`model`](Self::model) writes it, its request extends the conversation, and so reads
    /// the provider's prompt cache. The model's context window must be known.
    ///
    /// A plain transcript is sent instead if the run forces a tool or an answer format, or if the
    /// first try brings no summary. If that fails too, the run compacts at the threshold, and
    /// waits.
    ///
    /// A summary outlasts its run, and the session's next run applies it. It is given up, and
    /// charged for what it has used, when a query or a sub-agent ends or the session is closed. It
    /// is dropped if a message that its writer has read is rewound or cut, and a fork does not get
    /// it. Nothing is stored until it is applied. It may mention the rounds that stay beside it,
    /// and rewinding those later does not change it.
    #[must_use]
    pub fn in_background(self, in_background: bool) -> Self {
        Self { in_background, ..self }
    }

    /// The size of request, in tokens, that is not sent before the history has been compacted.
    pub(crate) fn limit(&self, window: u64) -> f64 {
        window as f64 * self.threshold
    }

    /// The size of request, in tokens, at which a summary is begun.
    pub(crate) fn trigger(&self, window: u64) -> f64 {
        if self.in_background { self.limit(window) * EARLY_SHARE } else { self.limit(window) }
    }
}
