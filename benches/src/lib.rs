//! What the benchmarks share.

pub mod scaling;
pub mod shape;

use std::time::Duration;

/// Repeated measurements of one thing.
#[derive(Clone, Debug)]
pub struct Samples(Vec<Duration>);

impl Samples {
    /// The value that a share `q` of the samples lies below.
    pub fn quantile(&self, q: f64) -> Duration {
        let rank = (self.0.len().saturating_sub(1) as f64 * q).round() as usize;
        self.0.get(rank).copied().unwrap_or_default()
    }

    pub fn median(&self) -> Duration {
        self.quantile(0.5)
    }

    /// From the smallest to the largest.
    pub fn spread(&self) -> Duration {
        self.quantile(1.0) - self.quantile(0.0)
    }
}

impl FromIterator<Duration> for Samples {
    fn from_iter<I: IntoIterator<Item = Duration>>(samples: I) -> Self {
        let mut sorted: Vec<Duration> = samples.into_iter().collect();
        sorted.sort_unstable();
        Self(sorted)
    }
}

/// `full`, or `tiny` if the variable `BENCH_TINY` is set, as it is to check that a benchmark runs.
pub fn size<T>(full: T, tiny: T) -> T {
    if std::env::var_os("BENCH_TINY").is_some() { tiny } else { full }
}

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}
