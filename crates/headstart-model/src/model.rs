//! The contract between the runtime and a model.

use std::{fmt, pin::Pin, sync::Arc};

use futures_core::Stream;

use crate::{ModelEvent, ModelInfo, Request, error::Error};

/// The events of one reply. Dropping the stream cancels the request.
pub type ReplyStream = Pin<Box<dyn Stream<Item = Result<ModelEvent, Error>> + Send>>;

/// Something that answers a [`Request`] with a stream of [`ModelEvent`]s.
///
/// A model makes one attempt and reports what happened. Retries and the deadlines on silence and
/// progress belong to the runtime, which alone knows whether a write has started.
///
/// ```
/// use headstart::model::{Model, ModelEvent, ModelInfo, ReplyStream, Request, StopReason};
///
/// struct Echo;
///
/// impl Model for Echo {
///     fn name(&self) -> &str {
///         "echo"
///     }
///
///     fn info(&self) -> ModelInfo {
///         ModelInfo::default().with_context_window(8_192)
///     }
///
///     fn stream(&self, request: Request) -> ReplyStream {
///         let text = request.messages.last().map(|last| last.text()).unwrap_or_default();
///         let events = [ModelEvent::Text(0, text), ModelEvent::End(StopReason::Done)];
///         Box::pin(futures_util::stream::iter(events.map(Ok)))
///     }
/// }
/// ```
///
/// # Limits
///
/// A reply may have 64 MiB, 20,000 blocks and 16 fallbacks by its provider. A call's input may have
/// 16 MiB and 100 levels. Beyond those the run fails with
/// [`ErrorKind::Limit`](crate::ErrorKind::Limit), and is not retried. A call's id is shortened to
/// 40 characters.
pub trait Model: Send + Sync + 'static {
    /// The model's id, such as `claude-sonnet-5-6`.
    fn name(&self) -> &str;

    /// Sends the request. Every failure, even one found before sending, is an item of the stream.
    fn stream(&self, request: Request) -> ReplyStream;

    /// The model's provider, prices and context window. A wrapper passes on its inner model's.
    fn info(&self) -> ModelInfo;

    /// Opens a connection ahead of the first request. Given a request, also fills the provider's
    /// prompt cache with it, where there is one.
    fn warm_up(&self, _prefix: Option<Request>) -> WarmUp {
        Box::pin(async { Ok(()) })
    }
}

/// The future of [`Model::warm_up`].
pub type WarmUp = Pin<Box<dyn Future<Output = Result<(), Error>> + Send>>;

macro_rules! behind_pointer {
    ($pointer:ident) => {
        impl<M: Model + ?Sized> Model for $pointer<M> {
            fn name(&self) -> &str {
                (**self).name()
            }

            fn stream(&self, request: Request) -> ReplyStream {
                (**self).stream(request)
            }

            fn info(&self) -> ModelInfo {
                (**self).info()
            }

            fn warm_up(&self, prefix: Option<Request>) -> WarmUp {
                (**self).warm_up(prefix)
            }
        }
    };
}

behind_pointer!(Arc);
behind_pointer!(Box);

impl fmt::Debug for dyn Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Model").field(&self.name()).finish()
    }
}
