//! Plays cues on tokio's clock.

use std::{time::Duration, vec};

use tokio::time::{Instant, sleep_until};

use crate::{
    facts::Facts,
    plan::{Act, Cue, Event, NEVER},
};

/// One reply on its way out.
pub(crate) struct Playback {
    cues: vec::IntoIter<Cue>,
    /// Every deadline counts from here, so a late wake-up does not delay what follows.
    origin: Instant,
    reached: Duration,
    ping_every: Option<Duration>,
    pub(crate) facts: Facts,
}

impl Playback {
    pub(crate) fn new(cues: Vec<Cue>, origin: Instant, facts: Facts) -> Self {
        Self { cues: cues.into_iter(), origin, reached: Duration::ZERO, ping_every: None, facts }
    }

    /// The next event, once it is due.
    pub(crate) async fn next(&mut self) -> Option<Event> {
        loop {
            if let Some(interval) = self.ping_every {
                self.reach(self.reached + interval).await;
                return Some(Event::Ping);
            }
            let Cue { due, act } = self.cues.next()?;
            self.reach(due).await;
            match act {
                Act::Send(event) => return Some(event),
                Act::Hold(gate) => {
                    let arrived = Instant::now();
                    if gate.pass().await {
                        self.origin += arrived.elapsed();
                    }
                }
                Act::Stall(Some(interval)) => {
                    self.ping_every = Some(interval.clamp(Duration::from_millis(1), NEVER));
                }
                Act::Stall(None) => std::future::pending().await,
                Act::Eof => {}
            }
        }
    }

    /// The events that are still to come.
    pub(crate) fn upcoming(&self) -> impl Iterator<Item = &Event> {
        self.cues.as_slice().iter().filter_map(Cue::event)
    }

    async fn reach(&mut self, due: Duration) {
        if due > self.reached {
            self.reached = due;
            sleep_until(self.origin + due).await;
        }
    }
}
