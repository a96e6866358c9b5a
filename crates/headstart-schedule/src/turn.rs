//! A ticket's wait for the tickets before it.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::time::{Instant, Sleep, sleep};

use crate::{
    effects::Effects,
    line::{Line, Topic, Waiter},
    refused::{Reason, Refused},
    state::{Obstacle, Phase, TicketId},
};

/// Completes when nothing earlier stands in a ticket's way.
///
/// A call that is still running is waited for as long as it takes, since its own timeout bounds it.
/// Work that goes on after its answer has no such bound, so the wait for it has one.
#[derive(Debug)]
pub(crate) struct Turn {
    ticket: TicketId,
    /// With these, the wait is for the conflicts of these effects, and is not the ticket's turn.
    look_ahead: Option<Effects>,
    waiter: Waiter,
    grace_period: Duration,
    background_timeout: Duration,
    waiting_since: Option<Instant>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Turn {
    pub(crate) fn new(line: &Arc<Line>, ticket: TicketId, look_ahead: Option<Effects>) -> Self {
        Self {
            ticket,
            look_ahead,
            waiter: Waiter::new(line.clone()),
            grace_period: line.grace_period,
            background_timeout: line.background_timeout,
            waiting_since: None,
            timer: None,
        }
    }

    fn next_obstacle(&mut self, cx: &Context<'_>) -> Result<Option<Obstacle>, Reason> {
        self.waiter.poll(cx, |state| {
            let obstacle = match &self.look_ahead {
                Some(effects) => state.look_ahead(self.ticket, effects),
                None => state.take_turn(self.ticket),
            };
            let topic = match &obstacle {
                Ok(Some(Obstacle::Ticket { id, .. })) => Some(Topic::Ticket(*id)),
                Ok(Some(Obstacle::Commit(batch))) => Some(Topic::Commit(*batch)),
                Ok(None) | Err(_) => None,
            };
            (obstacle, topic)
        })
    }
}

impl Future for Turn {
    type Output = Result<(), Refused>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(obstacle) = self.next_obstacle(cx).map_err(Refused)? else {
            return Poll::Ready(Ok(()));
        };
        let waiting_since = *self.waiting_since.get_or_insert_with(Instant::now);
        let Obstacle::Ticket { phase, label, .. } = obstacle else { return Poll::Pending };
        let (since, limit) = match phase {
            Phase::Overdue { since } => (since, self.grace_period),
            Phase::Background { since } => (since, self.background_timeout),
            _ => return Poll::Pending,
        };
        let left = limit.saturating_sub(since.max(waiting_since).elapsed());
        if !left.is_zero() {
            ready!(self.timer.insert(Box::pin(sleep(left))).as_mut().poll(cx));
        }
        Poll::Ready(Err(Refused(Reason::StillRunning(label))))
    }
}
