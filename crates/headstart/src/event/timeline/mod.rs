//! When things happened in a run, and what can be learned from that.

mod analysis;
mod breakdown;
mod chart;
mod perfetto;
mod record;
mod round;
mod timing_trace;

pub(crate) use self::record::Checks;
pub use self::{
    analysis::Analysis,
    breakdown::Breakdown,
    record::{
        CallTiming, GuessFate, GuessTiming, GuessedRequestTiming, RequestTiming, Timeline, Wait,
    },
    timing_trace::TimingTrace,
};
