//! Small helpers that know nothing of agents.

use std::time::Duration;

pub(crate) use headstart_model::internal::{Memo, caught, clip, deadline, lock, panic_text};

/// The output of `work`, unless it takes longer than `limit`. Work that is ready at once sets no
/// timer.
pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        output = work => Some(output),
        () = async { tokio::time::sleep(limit).await } => None,
    }
}

/// Marks a span as failed, with the class of the failure and none of its text.
pub(crate) fn record_failure(span: &tracing::Span, class: impl std::fmt::Debug) {
    span.record("otel.status_code", "error");
    span.record("error.type", tracing::field::debug(class));
}

/// For serde's `skip_serializing_if`.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
