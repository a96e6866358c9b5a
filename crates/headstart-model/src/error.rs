//! The crate's error type.

use std::{fmt, sync::Arc, time::Duration};

use serde::Serialize;

use crate::refusal::Sent;

/// Any error, as tower and the hooks pass them.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong, and whether trying again can help.
///
/// The text names the cause and is meant for people. Programs should look at
/// [`kind`](Self::kind) and [`is_retryable`](Self::is_retryable).
#[derive(Clone)]
pub struct Error(Arc<Inner>);

#[derive(Clone, Debug)]
struct Inner {
    kind: ErrorKind,
    message: String,
    retryable: bool,
    is_costly: bool,
    retry_after: Option<Duration>,
    status: Option<u16>,
    sent: Option<Sent>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is missing, malformed or at odds with another.
    Config,
    /// The model's wire cannot express an option or a block.
    Unsupported,
    /// The provider refused the credentials or the account.
    Auth,
    /// The request was rejected as it stands.
    InvalidRequest,
    /// The prompt does not fit the model's context window.
    ContextTooLong,
    /// The provider rejected reasoning in the history, as it may once the tools or the system prompt
    /// have changed. An agent drops the reasoning and asks again.
    StaleThinking,
    /// The provider asked for fewer requests.
    RateLimited,
    /// The provider failed or is overloaded.
    Server,
    /// The connection could not be made, or was lost.
    Connection,
    /// A deadline passed.
    Timeout,
    /// The reply broke the rules of its wire.
    Protocol,
    /// Something is larger, deeper or more numerous than a limit allows.
    Limit,
    /// The model or a filter refused to answer, or the provider stopped the reply for a reason of its
    /// own.
    Refused,
    /// Text is not the JSON that was expected.
    Json,
    /// A hook failed or refused.
    Hook,
    /// The store failed, or holds records that cannot be read.
    Store,
    /// Another writer has the session, or has moved it on.
    Conflict,
    /// No such session, task or pending approval.
    NotFound,
    /// A queue has no room.
    Full,
    /// The session is waiting for an approval.
    Suspended,
    /// The session is closed, or the work was cancelled.
    Closed,
}

impl Error {
    /// An error that is retryable if its kind is usually transient: a rate limit, or a server,
    /// connection or timeout failure.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        use ErrorKind::{Connection, RateLimited, Server, Timeout};
        Self(Arc::new(Inner {
            kind,
            message: message.into(),
            retryable: matches!(kind, RateLimited | Server | Connection | Timeout),
            is_costly: false,
            retry_after: None,
            status: None,
            sent: None,
            source: None,
        }))
    }

    /// Overrides whether trying again can help.
    #[must_use]
    pub fn with_retryable(mut self, retryable: bool) -> Self {
        Arc::make_mut(&mut self.0).retryable = retryable;
        self
    }

    /// Sets the delay that the server asked for.
    #[must_use]
    pub fn with_retry_after(mut self, delay: Duration) -> Self {
        Arc::make_mut(&mut self.0).retry_after = Some(delay);
        self
    }

    /// Sets the HTTP status that came with the error.
    #[must_use]
    pub fn with_status(mut self, status: u16) -> Self {
        Arc::make_mut(&mut self.0).status = Some(status);
        self
    }

    /// Attaches the underlying error. The message should still name the cause by itself.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<BoxError>) -> Self {
        Arc::make_mut(&mut self.0).source = Some(source.into().into());
        self
    }

    /// Replaces the text, and keeps all else.
    #[must_use]
    pub fn with_message(mut self, message: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).message = message.into();
        self
    }

    /// Marks an attempt that may have cost much, so that it is retried only once.
    pub(crate) fn costly(mut self) -> Self {
        Arc::make_mut(&mut self.0).is_costly = true;
        self
    }

    #[doc(hidden)]
    pub fn is_costly(&self) -> bool {
        self.0.is_costly
    }

    /// Drops the underlying error, whose text may hold what the message hides.
    #[doc(hidden)]
    pub fn without_source(mut self) -> Self {
        Arc::make_mut(&mut self.0).source = None;
        self
    }

    /// Attaches what the wire put in the request that failed.
    #[doc(hidden)]
    pub fn with_sent(mut self, sent: impl Into<Option<Sent>>) -> Self {
        Arc::make_mut(&mut self.0).sent = sent.into();
        self
    }

    #[doc(hidden)]
    pub fn sent(&self) -> Option<&Sent> {
        self.0.sent.as_ref()
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the same request may succeed later.
    pub fn is_retryable(&self) -> bool {
        self.0.retryable
    }

    /// The delay that the server asked for.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// The HTTP status that came with the error.
    pub fn status(&self) -> Option<u16> {
        self.0.status
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
