//! The stage that keeps a request in the provider's prompt cache while its reply's calls run.

use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::DropGuard;
use tracing::Instrument;

use super::{Inner, ModelCall, Tries};
use crate::{
    error::Error,
    model::{ModelEvent, ReplyStream, RequestKind, tap},
    scope::Cancel,
    util::deadline,
};

/// At Anthropic's usual prices, this many reads cost as much as writing the cache again.
const MAX_REFRESHES: u32 = 12;
/// The smallest limit on a reply that every wire takes.
const REFRESH_TOKENS: u32 = 16;

/// An agent's setting: the time between two refreshes.
pub(crate) struct KeepWarm(pub(crate) Duration);

/// Lets a turn be refreshed until its round is cancelled or the guard is dropped.
pub(crate) fn allow_refreshes(call: &mut ModelCall, round: &Cancel) -> Option<DropGuard> {
    call.cx.state().agent().features.get::<KeepWarm>()?;
    Some(call.round_ended.insert(round.wind_down.child_token()).clone().drop_guard())
}

pub(super) async fn keep_warm(
    mut call: Box<ModelCall>,
    next: impl Inner,
) -> Result<ReplyStream, Error> {
    let setting = call.cx.state().agent().features.get::<KeepWarm>();
    let (Some(&KeepWarm(interval)), Some(round)) = (setting, call.round_ended.take()) else {
        return next.run(call).await;
    };
    let tasks = call.cx.state().session().run_tasks.clone();
    let mut refresh = call.clone();
    refresh.tries = Tries::Once;
    refresh.request.kind = RequestKind::Refresh;
    refresh.request.max_tokens = Some(REFRESH_TOKENS);
    // Boxed, so that this option does not add to the size of every request.
    let refreshing = Box::pin(repeat(refresh, next.clone(), Instant::now(), interval));
    let mut refreshing = Some(round.run_until_cancelled_owned(refreshing).in_current_span());
    Ok(tap(next.run(call).await?, move |event| {
        if matches!(event, Ok(ModelEvent::End(_)) | Err(_))
            && let Some(refreshing) = refreshing.take()
        {
            tasks.spawn(refreshing);
        }
    }))
}

async fn repeat(
    call: Box<ModelCall>,
    next: impl Inner,
    mut last_sent: Instant,
    interval: Duration,
) {
    for _ in 0..MAX_REFRESHES {
        sleep_until(deadline(last_sent, interval)).await;
        if call.cx.state().meter.is_spent() {
            return;
        }
        last_sent = Instant::now();
        if let Err(error) = refresh(call.clone(), next.clone()).await {
            // The cache will have expired by the next try.
            tracing::warn!(%error, "the prompt cache was not refreshed");
            return;
        }
    }
}

/// Reads the reply only until its prompt has been counted. Nothing in it is used.
async fn refresh(call: Box<ModelCall>, next: impl Inner) -> Result<(), Error> {
    let mut reply = next.run(call).await?;
    while let Some(event) = reply.try_next().await? {
        if matches!(event, ModelEvent::Usage(..) | ModelEvent::End(_)) {
            break;
        }
    }
    Ok(())
}
