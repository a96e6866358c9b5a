//! Decides which guessed requests an agent can afford. No I/O.
//!
//! Each real request earns a share of an extra one. A guess spends one, and gets it back if its
//! reply is taken. The less is left, the likelier a guess must be, so the likeliest get the most.

use std::time::Duration;

use tokio::time::Instant;

use crate::util::deadline;

/// What an agent starts with, and so by how many requests it can exceed its cap.
const OPENING_BALANCE: f64 = 16.0;
/// An agent can save up this much, and what it has earned in about the last [`BUSY_PERIOD`]. A busy
/// agent has many guesses under way, which must not look like a lack of funds.
const LEAST_CAPACITY: f64 = 32.0;
const BUSY_PERIOD: Duration = Duration::from_secs(30);
/// No guess that is less likely than this is sent, whatever is left.
const LEAST_LIKELIHOOD: f64 = 0.05;
/// How long guessing stops for a rate limit that names no longer time, and the longest stop.
const PAUSES: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(600));
/// A record begins as if this many guesses had been taken, just as foreseen. A kind of guess that is
/// not sent gathers no record, so a few early misses must not stop it.
const BENEFIT_OF_DOUBT: f64 = 4.0;
/// What remains of a record after each real request, so that guessing is tried again now and then.
const RECORD_DECAY: f64 = 0.998;

/// What a guessed request rests on. Each kind has its own record, since one may pay where the other
/// does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    /// A draft, and replies that really came.
    Draft,
    /// At least one predicted reply.
    Prediction,
}

#[derive(Debug)]
pub(crate) struct Allowance {
    /// The extra requests that each real one earns.
    cap: f64,
    balance: f64,
    earned_lately: f64,
    earned_at: Option<Instant>,
    paused_until: Option<Instant>,
    records: [Record; 2],
}

/// How many guesses were taken, beside how many their likelihoods promised.
#[derive(Clone, Copy, Debug, Default)]
struct Record {
    taken: f64,
    promised: f64,
}

impl Allowance {
    pub(crate) fn new(cap: f64) -> Self {
        Self {
            cap,
            balance: if cap > 0.0 { OPENING_BALANCE } else { 0.0 },
            earned_lately: 0.0,
            earned_at: None,
            paused_until: None,
            records: Default::default(),
        }
    }

    /// Counts a request that the loop has made.
    pub(crate) fn earn(&mut self, now: Instant) {
        let idle = now - self.earned_at.replace(now).unwrap_or(now);
        self.earned_lately *= (-idle.div_duration_f64(BUSY_PERIOD)).exp();
        self.earned_lately += self.cap;
        self.balance = (self.balance + self.cap).min(self.capacity());
        for record in &mut self.records {
            record.taken *= RECORD_DECAY;
            record.promised *= RECORD_DECAY;
        }
    }

    /// Pays for a guessed request, if it is likely enough for what is left.
    pub(crate) fn spend(&mut self, basis: Basis, likelihood: f64, now: Instant) -> bool {
        let Record { taken, promised } = self.records[basis as usize];
        let trust = ((taken + BENEFIT_OF_DOUBT) / (promised + BENEFIT_OF_DOUBT)).min(1.0);
        let scarcity = 1.0 - (self.balance / self.capacity()).min(1.0);
        let is_affordable = self.balance >= 1.0
            && self.paused_until.is_none_or(|until| until <= now)
            && likelihood * trust >= scarcity.powi(2)
            // Squared, so that guesses which keep failing stop long before they have used up the cap.
            && likelihood * trust * trust >= LEAST_LIKELIHOOD;
        if is_affordable {
            self.balance -= 1.0;
        }
        is_affordable
    }

    /// Records what became of a request that was paid for.
    pub(crate) fn settle(&mut self, basis: Basis, likelihood: f64, was_taken: bool) {
        let record = &mut self.records[basis as usize];
        record.promised += likelihood;
        if was_taken {
            record.taken += 1.0;
            self.refund();
        }
    }

    /// Takes back the payment for a request that was never sent.
    pub(crate) fn refund(&mut self) {
        self.balance += 1.0;
    }

    /// Stops guessing for a while, because the provider has asked for fewer requests.
    pub(crate) fn pause(&mut self, retry_after: Option<Duration>, now: Instant) {
        let until = deadline(now, retry_after.unwrap_or_default().clamp(PAUSES.0, PAUSES.1));
        self.paused_until = self.paused_until.max(Some(until));
    }

    fn capacity(&self) -> f64 {
        LEAST_CAPACITY + self.earned_lately
    }
}
