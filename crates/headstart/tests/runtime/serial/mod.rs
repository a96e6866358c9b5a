//! The promise: as fast as the critical path, with the result of running the calls one by one.

mod bare;
mod case;
mod deferred;
mod failing;
mod features;
mod guessing;
mod nested;
mod racing;
mod speculating;
mod trace;
mod world;

use std::collections::HashSet;

use headstart::{Dispatch, Effects, event::Stop, message::CallStatus::*};

use self::{
    case::Case,
    trace::{Trace, Traced, play},
    world::{Cells, Op},
};
use crate::support::ms;

/// Says what is wrong with a trace.
type Property = fn(&Case, &Trace) -> Result<(), String>;

const PROPERTIES: [Property; 5] =
    [equals_serial, no_write_runs_twice, results_are_true, requests_are_valid, starts_on_time];

fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise()) }
}

fn ran(trace: &Trace) -> impl Iterator<Item = &Traced> {
    trace.calls.iter().filter(|call| !call.starts.is_empty())
}

/// Whether the run was interrupted before the call could answer.
fn was_cut_off(call: &Traced, trace: &Trace) -> bool {
    let Trace { outcome, .. } = trace;
    let ends = call.starts.first().map(|start| *start + ms(call.op.ms));
    outcome.stop == Stop::Interrupted
        && call.attempt as usize == outcome.timeline.requests.len()
        && ends.unwrap_or(call.closed) >= call.closed
}

fn equals_serial(_: &Case, trace: &Trace) -> Result<(), String> {
    let mut values = Cells::default();
    for call in ran(trace) {
        let expected = call.op.run_alone(&mut values);
        let answer = call.result.as_ref().filter(|r| !(r.is_error() && was_cut_off(call, trace)));
        ensure(answer.is_none_or(|answer| answer.text() == expected), || {
            format!("alone, {call:?} gives {expected}")
        })?;
    }
    ensure(values == trace.values, || "the final state is not the serial one".into())
}

fn no_write_runs_twice(_: &Case, trace: &Trace) -> Result<(), String> {
    let mut seen = HashSet::new();
    ran(trace).filter(|call| call.op.is_write()).try_for_each(|call| {
        ensure(call.starts.len() == 1 && seen.insert(call.op.number), || {
            format!("{call:?} ran again")
        })
    })
}

fn results_are_true(case: &Case, trace: &Trace) -> Result<(), String> {
    for call in &trace.calls {
        let (has_run, is_write) = (!call.starts.is_empty(), call.op.is_write());
        let is_true = match call.result.as_ref().map(|result| result.status) {
            None => !(has_run && is_write),
            Some(NotRun) => !has_run,
            Some(Finished) => has_run && !call.op.fails,
            Some(Failed) => (has_run && call.op.fails) || (!is_write && was_cut_off(call, trace)),
            Some(MayHaveTakenEffect) => is_write && was_cut_off(call, trace),
            Some(_) => false,
        };
        ensure(is_true, || format!("the history misreports {call:?}"))?;
    }
    let answered = ran(trace).filter(|call| call.result.is_some()).count();
    ensure(trace.outcome.stop != Stop::Done || answered == case.ops.len(), || {
        format!("the run is done after {answered} calls")
    })
}

fn requests_are_valid(_: &Case, trace: &Trace) -> Result<(), String> {
    trace.sim.rejections().into_iter().try_for_each(Err)?;
    let requests = trace.sim.requests();
    let histories = requests.iter().map(|asked| asked.messages());
    let histories: Vec<_> = histories.chain([&trace.outcome.messages[..]]).collect();
    ensure(histories.is_sorted_by(|earlier, later| later.starts_with(earlier)), || {
        "a request does not extend the one before it".into()
    })
}

/// Each call starts exactly when it is due, unless its attempt has broken by then.
fn starts_on_time(case: &Case, trace: &Trace) -> Result<(), String> {
    // When each call stopped holding up the later ones.
    let mut ends = Vec::new();
    for (at, call) in trace.calls.iter().enumerate() {
        let is_held = match case.mode {
            Dispatch::Eager => call.op.irreversible || call.op.writes.contains(&String::new()),
            Dispatch::EagerReads => call.op.is_write(),
            _ => true,
        };
        let blockers = trace.calls.iter().zip(&ends).filter(|(earlier, _)| {
            earlier.attempt == call.attempt
                && (case.mode == Dispatch::Sequential || earlier.op.conflicts_with(&call.op))
        });
        let ready = if is_held { call.message_end } else { call.complete };
        let due = blockers.map(|(_, end)| *end).fold(ready, Ord::max);
        if failing::must_be_skipped(trace, at) {
            ends.push(if is_held { due.max(call.closed) } else { due });
            continue;
        }
        ends.push(call.starts.first().map_or(call.closed, |start| *start + ms(call.op.ms)));
        let is_on_time = match call.starts.first() {
            Some(start) => *start == due,
            // A stalled reply never reaches the end that its script gives.
            None => is_held || due >= call.closed,
        };
        ensure(is_on_time, || format!("{call:?} was due at {due:?}"))?;
    }
    Ok(())
}

/// Whether one of the first seeds breaks `property` when the tool declares its effects like this.
async fn is_noticed(declare: fn(&Op) -> Effects, property: Property) -> bool {
    for case in (0..60).map(Case::draw) {
        if property(&case, &play(&case, declare).await).is_err() {
            return true;
        }
    }
    false
}

/// Set `HEADSTART_CASES` to try more seeds.
#[tokio::test(start_paused = true)]
async fn any_calls_with_any_break_are_serial_in_effect_and_start_on_time() {
    let cases = std::env::var("HEADSTART_CASES").map_or(400, |cases| cases.parse().unwrap());
    for seed in 0..cases {
        let case = Case::draw(seed);
        let trace = play(&case, Op::effects).await;
        if let Err(why) = PROPERTIES.iter().try_for_each(|property| property(&case, &trace)) {
            panic!("seed {seed}: {why}\n{case:?}\n{:#?}", trace.calls);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_properties_notice_when_the_rules_are_broken() {
    let hides_reads = |op: &Op| Op { reads: Vec::new(), ..op.clone() }.effects();
    let hides_writes = |_: &Op| Effects::pure();
    let claims_too_much = |op: &Op| op.effects().and(Effects::read_only());
    assert!(is_noticed(hides_reads, equals_serial).await);
    assert!(is_noticed(hides_writes, no_write_runs_twice).await);
    assert!(is_noticed(hides_writes, results_are_true).await);
    assert!(is_noticed(claims_too_much, starts_on_time).await);
}
