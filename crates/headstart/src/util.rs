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
