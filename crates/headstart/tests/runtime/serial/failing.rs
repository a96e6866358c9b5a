//! The promise under the failure rule of safe batches: a write is skipped exactly if an earlier write
//! of its reply conflicts with it and did not succeed, and all other calls run as they would have.

use headstart::{Effects, message::CallStatus::NotRun};

use crate::serial::{
    PROPERTIES,
    case::Case,
    ensure,
    trace::{Trace, Traced, play},
    world::Op,
};

/// The earlier writes of the same reply that conflict with the call at this position.
fn conflicting_writes(trace: &Trace, at: usize) -> impl Iterator<Item = (usize, &Traced)> {
    let call = &trace.calls[at];
    trace.calls[..at].iter().enumerate().filter(move |(_, earlier)| {
        earlier.attempt == call.attempt
            && earlier.op.is_write()
            && earlier.op.conflicts_with(&call.op)
    })
}

/// Worked out from the script alone, with no help from the runtime.
pub(super) fn must_be_skipped(trace: &Trace, at: usize) -> bool {
    let mut earlier = conflicting_writes(trace, at);
    trace.calls[at].op.is_write()
        && earlier.any(|(position, write)| write.op.fails || must_be_skipped(trace, position))
}

/// Checks the rule, and returns how many results name a failed write.
fn count_skipped(trace: &Trace) -> Result<usize, String> {
    let mut skipped = 0;
    for (at, call) in trace.calls.iter().enumerate() {
        ensure(call.starts.is_empty() || !must_be_skipped(trace, at), || {
            format!("{call:?} ran after a write that did not succeed")
        })?;
        let Some(result) = &call.result else { continue };
        if !result.text().contains("did not succeed") {
            continue;
        }
        let names_a_failure = conflicting_writes(trace, at)
            .filter_map(|(_, write)| write.result.as_ref())
            .any(|cause| cause.is_error() && result.text().contains(&format!("({})", cause.id)));
        ensure(call.op.is_write() && result.status == NotRun && names_a_failure, || {
            format!("{call:?} was skipped for no good reason")
        })?;
        skipped += 1;
    }
    Ok(skipped)
}

/// A case in which about half of the calls fail.
fn draw(seed: u64) -> Case {
    let mut case = Case::draw(seed);
    for op in &mut case.ops {
        op.fails |= (op.number as u64 + seed).is_multiple_of(3);
    }
    case
}

/// Set `HEADSTART_CASES` to try more seeds.
#[tokio::test(start_paused = true)]
async fn only_the_writes_behind_a_failed_one_are_skipped_with_any_break() {
    let cases = std::env::var("HEADSTART_CASES").map_or(400, |cases| cases.parse().unwrap());
    let mut skipped = 0;
    for seed in 0..cases {
        let case = draw(seed);
        let trace = play(&case, Op::effects).await;
        let checked = PROPERTIES.iter().try_for_each(|property| property(&case, &trace));
        match checked.and_then(|()| count_skipped(&trace)) {
            Ok(count) => skipped += count as u64,
            Err(why) => panic!("seed {seed}: {why}\n{case:?}\n{:#?}", trace.calls),
        }
    }
    assert!(skipped >= cases / 10, "too few skipped writes to prove much: {skipped}");
}

#[tokio::test(start_paused = true)]
async fn the_property_notices_a_write_that_runs_after_a_failed_one() {
    let hides_writes = |_: &Op| Effects::pure();
    let mut is_noticed = false;
    for seed in 0..30 {
        is_noticed |= count_skipped(&play(&draw(seed), hides_writes).await).is_err();
    }
    assert!(is_noticed);
}
