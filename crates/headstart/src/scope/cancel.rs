//! Two degrees of cancellation, each reaching every descendant.

use std::{ops::Deref, sync::Arc};

use tokio_util::sync::CancellationToken;

/// Every call clones this several times, and the clone of a token takes a lock, so they are shared.
#[derive(Clone, Debug, Default)]
pub(crate) struct Cancel(Arc<Tokens>);

#[derive(Debug, Default)]
pub(crate) struct Tokens {
    /// Start nothing more, close the stream and drop the reads. Started writes finish.
    pub(crate) wind_down: CancellationToken,
    /// Also signal the started writes, and stop waiting for them.
    pub(crate) abort: CancellationToken,
}

impl Deref for Cancel {
    type Target = Tokens;

    fn deref(&self) -> &Tokens {
        &self.0
    }
}

impl Cancel {
    pub(crate) fn child(&self) -> Self {
        let (wind_down, abort) = (self.wind_down.child_token(), self.abort.child_token());
        Self(Arc::new(Tokens { wind_down, abort }))
    }

    /// Cancels in both degrees. The gates close before any tool hears of it.
    pub(crate) fn interrupt(&self) {
        self.wind_down.cancel();
        self.abort.cancel();
    }

    /// The degree that ends a call of this kind.
    pub(crate) fn of_call(&self, is_write: bool) -> &CancellationToken {
        if is_write { &self.abort } else { &self.wind_down }
    }

    /// Passes `other`'s cancellation on to this one, for a run that has two parents. Never ends.
    pub(crate) async fn follow(&self, other: &Self) -> std::convert::Infallible {
        other.wind_down.cancelled().await;
        self.wind_down.cancel();
        other.abort.cancelled().await;
        self.abort.cancel();
        std::future::pending().await
    }
}
