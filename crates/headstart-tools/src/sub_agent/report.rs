//! Turns the end of a sub-agent's run into the result that its parent reads.

use std::collections::BTreeSet;

use headstart::{
    Effects,
    event::{CallTiming, Outcome, RunError, Stop},
    tool::ToolError,
};

/// Only a finished answer is a success. Any other end says whether something may have changed.
pub(super) fn result(
    ended: Result<Outcome, RunError>,
    findings: &[String],
) -> Result<String, ToolError> {
    let (outcome, mut text) = match &ended {
        Ok(outcome) if outcome.stop == Stop::Done => {
            return Ok(outcome.text.clone()
                + &findings_note(findings)
                + &cancelled_tasks_note(outcome));
        }
        Ok(outcome) => {
            (outcome, format!("The sub-agent did not finish: {}", describe(&outcome.stop)))
        }
        Err(error) if error.outcome().stop != Stop::Failed => {
            (error.outcome(), format!("The sub-agent did not finish: {error}."))
        }
        Err(error) => (error.outcome(), format!("The sub-agent failed: {error}.")),
    };
    let writers: BTreeSet<&str> = outcome
        .timeline
        .calls
        .iter()
        .filter(|call| started_write(call))
        .map(|call| &*call.name)
        .collect();
    if writers.is_empty() {
        text += " It changed nothing.";
    } else {
        let names = Vec::from_iter(writers.iter().copied()).join(", ");
        text += &format!(" It had started calls that change things: {names}.");
    }
    if !outcome.text.trim().is_empty() {
        text += &format!("\nThe last that it wrote:\n{}", outcome.text);
    }
    text.extend([findings_note(findings), cancelled_tasks_note(outcome)]);
    Err(if writers.is_empty() { ToolError::new(text) } else { ToolError::uncertain(text) })
}

fn describe(stop: &Stop) -> String {
    match stop {
        Stop::Interrupted => "it was interrupted.".into(),
        Stop::Denied(reason) => format!("a call was denied with an order to stop ({reason})."),
        other => format!("it stopped with {other:?}."),
    }
}

fn started_write(call: &CallTiming) -> bool {
    let only_reads = |effects| Effects::read_only().covers(effects);
    call.started.is_some() && !call.effects.as_ref().is_some_and(only_reads)
}

fn findings_note(findings: &[String]) -> String {
    match findings {
        [] => String::new(),
        _ => format!("\n[What the sub-agent reported as it worked:]\n- {}", findings.join("\n- ")),
    }
}

fn cancelled_tasks_note(outcome: &Outcome) -> String {
    let was_cancelled = |call: &&CallTiming| outcome.cancelled_tasks.contains(&call.id);
    let calls = outcome.timeline.calls.iter().filter(was_cancelled);
    match calls.map(|call| &*call.name).collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => names,
        names => format!("\n[The sub-agent's unfinished background work was cancelled: {names}.]"),
    }
}
