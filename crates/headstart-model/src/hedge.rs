//! A second request for a reply whose first token is later than usual.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Duration,
};

use crate::{
    Model, ModelInfo, ReplyStream, Request, RequestKind, WarmUp,
    error::Error,
    race::{Entrants, Lane, Rules, race},
    util::lock,
};

/// How many of the latest first tokens the percentile is taken from.
const MAX_SAMPLES: usize = 200;
/// Nothing is hedged until this many first tokens have been timed.
const MIN_SAMPLES: usize = 10;
/// The most extra requests that a quiet spell can save up for a slow one.
const MAX_CREDIT: f64 = 10.0;

/// A model whose slowest requests are sent twice. The first reply to begin is used, and the other
/// is closed and charged.
///
/// A request is slow when it has waited longer for its first token than 90% of the latest ones
/// did. At most 10% more requests are sent. Only the conversation's own requests are timed and
/// hedged, and a failure is passed on: see [`Fallback`](super::Fallback) for that.
///
/// Clones share their timings and their cap.
///
/// ```
/// use headstart::{Agent, model::Hedge};
/// # let model = headstart_sim::Sim::new(["Hello."]);
///
/// let agent = Agent::builder(Hedge::new(model).quantile(0.95).max_extra(0.05)).build()?;
/// # Ok::<(), headstart::Error>(())
/// ```
///
/// The percentile is that of the latest 200 first tokens, and nothing is hedged until 10 have been
/// timed. A quiet spell saves up at most 10 extra requests. With none left, a slow request is
/// simply awaited.
#[derive(Clone, Debug)]
pub struct Hedge {
    /// The models of the first request and of the second.
    models: [Arc<dyn Model>; 2],
    quantile: f64,
    max_extra: f64,
    record: Arc<Mutex<Record>>,
}

#[derive(Debug, Default)]
struct Record {
    first_tokens: VecDeque<Duration>,
    /// How many extra requests may be sent. Each request adds its share of one.
    credit: f64,
}

impl Hedge {
    /// Sends both requests to `model`.
    pub fn new(model: impl Model) -> Self {
        let model: Arc<dyn Model> = Arc::new(model);
        let models = [model.clone(), model];
        Self { models, quantile: 0.9, max_extra: 0.1, record: Arc::default() }
    }

    /// Sends the second request to another model, such as the same one in another region. The
    /// context window is then the smaller of the two.
    #[must_use]
    pub fn with_second(mut self, model: impl Model) -> Self {
        self.models[1] = Arc::new(model);
        self
    }

    /// Sets the share of first tokens that count as on time. The default is 0.9.
    ///
    /// # Panics
    ///
    /// If `share` is not from 0 to 1.
    #[must_use]
    pub fn quantile(self, share: f64) -> Self {
        assert!((0.0..=1.0).contains(&share), "a quantile is a share from 0 to 1, not {share}");
        Self { quantile: share, ..self }
    }

    /// Caps the extra requests, as a share of all that were asked for. The default is 0.1.
    ///
    /// # Panics
    ///
    /// If `share` is not from 0 to 1.
    #[must_use]
    pub fn max_extra(self, share: f64) -> Self {
        assert!((0.0..=1.0).contains(&share), "`max_extra` is a share from 0 to 1, not {share}");
        Self { max_extra: share, ..self }
    }

    /// Counts a request towards the cap, and returns how long its first token may take.
    fn count_request(&self) -> Option<Duration> {
        let mut record = lock(&self.record);
        record.credit = (record.credit + self.max_extra).min(MAX_CREDIT);
        if record.first_tokens.len() < MIN_SAMPLES {
            return None;
        }
        let mut times = Vec::from(record.first_tokens.clone());
        let rank = ((times.len() - 1) as f64 * self.quantile).round() as usize;
        Some(*times.select_nth_unstable(rank).1)
    }
}

impl Model for Hedge {
    fn name(&self) -> &str {
        self.models[0].name()
    }

    fn stream(&self, request: Request) -> ReplyStream {
        if request.kind != RequestKind::Turn {
            return self.models[0].stream(request);
        }
        let [first, second] = self.models.clone();
        let asked = first.clone();
        let entrants = Entrants { first, second, late_after: self.count_request(), asked };
        race(entrants, request, self.record.clone())
    }

    fn info(&self) -> ModelInfo {
        ModelInfo::of_group(&*self.models[0], &self.models[1..])
    }

    fn warm_up(&self, prefix: Option<Request>) -> WarmUp {
        self.models[0].warm_up(prefix)
    }
}

impl Rules for Arc<Mutex<Record>> {
    fn on_late(&mut self) -> bool {
        let mut record = lock(self);
        let has_credit = record.credit >= 1.0;
        if has_credit {
            record.credit -= 1.0;
        }
        has_credit
    }

    fn on_failure(&mut self, _: Lane, _: &Error) -> bool {
        false
    }

    /// If the second request wins, the first would have taken longer than this. It is past the
    /// percentile either way, so its rank is still right.
    fn on_win(&mut self, _: Lane, after: Duration, _: bool) {
        let mut record = lock(self);
        if record.first_tokens.len() == MAX_SAMPLES {
            record.first_tokens.pop_front();
        }
        record.first_tokens.push_back(after);
    }

    fn both_failed(&self, first: Error, _: Error) -> Error {
        first
    }
}
