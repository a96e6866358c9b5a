//! The figures of a replay, and their JSON.

use std::{collections::BTreeMap, time::Duration};

use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::{
    play::Played,
    rows::{AFTER_MESSAGE, ASK_AHEAD, DEFAULT, READ_AHEAD},
    script::Script,
};

/// What the traces took in each dispatch mode. It displays as a table and a bar, and serializes as
/// the object that `headstart replay --json` prints.
///
/// Later versions may add keys to that object.
///
/// | key | value |
/// |---|---|
/// | `files`, `sessions`, `replies`, `calls` | how many of each were played |
/// | `sequential_ms`, `after_message_ms`, `eager_reads_ms`, `eager_ms` | the total time in each dispatch mode |
/// | `read_ahead_ms`, `guesses`, `guesses_taken` | the total time when reading ahead, the guesses that ran, and those that a call took |
/// | `ask_ahead_ms`, `ask_ahead_extra_requests` | the total time when asking ahead, and the requests that it wasted |
/// | `first_word_ms`, `ask_ahead_first_word_ms` | the wait for the first word in all runs together, by default and when asking ahead |
/// | `hedged_ms`, `hedged_extra_requests` | the estimated total time when hedging, and the requests that were sent twice |
/// | `saved_percent` | for each row but the baseline: the `total` saving, and the `min`, `median`, `p90` and `max` of single sessions |
/// | `eager_split_ms` | the time under `eager-reads` that goes to `first_tokens`, `writing`, `guards` and `tools`, which is only what tools add after the reply |
#[derive(Clone, Debug)]
pub struct Report {
    pub(crate) files: usize,
    pub(crate) sessions: usize,
    pub(crate) replies: usize,
    pub(crate) calls: usize,
    /// The extra requests of the row that hedges.
    pub(crate) hedges: usize,
    pub(crate) rows: Vec<RowFigures>,
    /// Where the time goes in the default mode.
    pub(crate) split: Split,
    /// How many guesses were run when reading ahead, and how many of them were taken.
    pub(crate) guesses: usize,
    pub(crate) guesses_taken: usize,
    /// The extra requests of the row that guesses replies.
    pub(crate) extra_requests: usize,
    /// The wait for the first word in all runs: in the default mode, and when guessing replies.
    pub(crate) first_words: [Duration; 2],
}

#[derive(Clone, Debug)]
pub(crate) struct RowFigures {
    pub(crate) name: &'static str,
    pub(crate) time: Duration,
    pub(crate) saved: Savings,
}

/// Percentages of the time under after-message dispatch: in total, and over single sessions.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Savings {
    pub(crate) total: f64,
    pub(crate) min: f64,
    pub(crate) median: f64,
    pub(crate) p90: f64,
    pub(crate) max: f64,
}

/// In milliseconds.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Split {
    pub(crate) first_tokens: u64,
    pub(crate) writing: u64,
    pub(crate) guards: u64,
    pub(crate) tools: u64,
}

impl Report {
    pub(crate) fn new(scripts: &[Script], played: Vec<(&'static str, Played)>) -> Self {
        let find = |wanted: &str| {
            let row = played.iter().find(|(name, _)| *name == wanted);
            &row.expect("every row is played").1
        };
        let (baseline, default) = (find(AFTER_MESSAGE), find(DEFAULT));
        let rows = played.iter().map(|(name, row)| RowFigures {
            name,
            time: row.sessions.iter().sum(),
            saved: Savings::of(&row.sessions, &baseline.sessions),
        });
        let rounds = || scripts.iter().flat_map(Script::rounds);
        Self {
            files: scripts.len(),
            sessions: baseline.sessions.len(),
            replies: rounds().count(),
            calls: rounds().map(|round| round.calls.len()).sum(),
            hedges: scripts.iter().map(Script::repeated_requests).sum(),
            rows: rows.collect(),
            guesses: find(READ_AHEAD).guesses,
            guesses_taken: find(READ_AHEAD).guesses_taken,
            extra_requests: find(ASK_AHEAD).extra_requests,
            first_words: [default.first_words, find(ASK_AHEAD).first_words],
            split: Split {
                first_tokens: millis(default.first_tokens),
                writing: millis(default.writing),
                guards: millis(default.guards),
                tools: millis(default.tools),
            },
        }
    }

    pub(crate) fn time_of(&self, name: &str) -> Duration {
        self.rows.iter().find(|row| row.name == name).map(|row| row.time).unwrap_or_default()
    }
}

impl Savings {
    fn of(sessions: &[Duration], baseline: &[Duration]) -> Self {
        let pairs = sessions.iter().zip(baseline);
        let mut each: Vec<f64> = pairs.map(|(&time, &base)| percent_saved(time, base)).collect();
        each.sort_by(f64::total_cmp);
        let quantile = |share: f64| {
            let rank = (each.len() as f64 * share).ceil() as usize;
            each.get(rank.saturating_sub(1)).copied().unwrap_or_default()
        };
        Self {
            total: percent_saved(sessions.iter().sum(), baseline.iter().sum()),
            min: quantile(0.0),
            median: quantile(0.5),
            p90: quantile(0.9),
            max: quantile(1.0),
        }
    }
}

/// To three decimal places.
pub(crate) fn percent_saved(time: Duration, baseline: Duration) -> f64 {
    if baseline.is_zero() {
        return 0.0;
    }
    ((1.0 - time.div_duration_f64(baseline)) * 1e5).round() / 1e3
}

fn millis(time: Duration) -> u64 {
    u64::try_from(time.as_millis()).unwrap_or(u64::MAX)
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("files", &self.files)?;
        object.serialize_entry("sessions", &self.sessions)?;
        object.serialize_entry("replies", &self.replies)?;
        object.serialize_entry("calls", &self.calls)?;
        let mut saved = BTreeMap::new();
        for row in &self.rows {
            let key = row.name.replace('-', "_");
            object.serialize_entry(&format!("{key}_ms"), &millis(row.time))?;
            if row.name != AFTER_MESSAGE {
                saved.insert(key, row.saved);
            }
        }
        object.serialize_entry("guesses", &self.guesses)?;
        object.serialize_entry("guesses_taken", &self.guesses_taken)?;
        object.serialize_entry("ask_ahead_extra_requests", &self.extra_requests)?;
        object.serialize_entry("first_word_ms", &millis(self.first_words[0]))?;
        object.serialize_entry("ask_ahead_first_word_ms", &millis(self.first_words[1]))?;
        object.serialize_entry("hedged_extra_requests", &self.hedges)?;
        object.serialize_entry("saved_percent", &saved)?;
        object.serialize_entry("eager_split_ms", &self.split)?;
        object.end()
    }
}
