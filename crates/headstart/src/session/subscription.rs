//! Reading the events of all of a session's runs.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_core::Stream;
use futures_util::StreamExt;

use super::run::Run;
use crate::{
    context::Session,
    event::{Event, EventQueue},
    util::lock,
};

impl Run {
    /// Makes this a live run, for a screen that shows it as it happens.
    ///
    /// Its events begin with a [`Baseline`](crate::event::EventKind::Baseline) of the history, and are
    /// kept until it ends, so that others can [watch](Session::watch) it from its start.
    pub fn live(self) -> Self {
        self.set(|queued| queued.settings.is_live = true)
    }
}

/// Ends the subscriptions, unless they are another session's.
pub(super) fn end_subscriptions(session: &Session) {
    if !session.0.is_aside {
        session.0.subscribers.end_subscriptions();
    }
}

/// A subscription to a session's events, which keeps the session in memory.
///
/// A slow reader holds nobody up: deltas merge, and if events have to be dropped an
/// [`EventKind::Lost`](crate::event::EventKind::Lost) marks the spot.
///
/// A reader may be 8,192 events behind. Text and progress are dropped first, once 4,096 events or 4
/// MiB are unread. The same bounds hold for the events that a [live](Run::live) run keeps.
#[derive(Debug)]
pub struct Events {
    queue: Arc<EventQueue>,
    _session: Session,
}

impl Events {
    pub(super) fn new(session: &Session, queue: Arc<EventQueue>) -> Self {
        if lock(&session.0.queue).is_closed() {
            queue.close();
        }
        Self { queue, _session: session.clone() }
    }

    /// The next event, or `None` once the session is closed or the watched run is over. Safe to
    /// cancel.
    pub async fn next(&mut self) -> Option<Event> {
        StreamExt::next(self).await
    }
}

impl Stream for Events {
    type Item = Event;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        self.queue.poll_next(cx)
    }
}
