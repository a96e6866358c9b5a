//! Gives each instant of a run to the one thing that the run was waiting for.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use super::record::{CallTiming, Timeline, length};

/// Where a run's time went. The parts add up to the run's length.
///
/// Where two things overlap, the time goes to the one that is listed first here. So `tools` is the
/// time that tools added to the run, and leaves out what they did while the model was writing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Breakdown {
    /// From each request to the first content of its reply.
    pub first_tokens: Duration,
    /// From the first content of each reply to its end.
    pub writing: Duration,
    /// Attempts that were left out of the history, and the waits before retries.
    pub retries: Duration,
    /// Summarising the history.
    pub compaction: Duration,
    /// Tools, with their after-hooks and their nested runs.
    pub tools: Duration,
    /// Waiting for the calls of other sessions, on a resource that both name.
    pub contention: Duration,
    /// Permission rules and guards.
    pub guards: Duration,
    /// Waiting for the approver, in this run or a nested one.
    pub approvals: Duration,
    /// The rest: the other hooks, classifiers, layers, the store and the runtime itself.
    pub other: Duration,
}

/// What a run can be waiting for. Where two overlap, the earlier variant gets the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Activity {
    FirstToken,
    Writing,
    Retry,
    Compaction,
    Tool,
    Contention,
    Guard,
    Approval,
    /// The run waits for background work only when it has nothing else to do.
    Background,
}

type Span = (Activity, Range<Duration>);

impl Breakdown {
    pub(super) fn of(timeline: &Timeline) -> Self {
        let mut parts = Self { other: length(timeline.started..timeline.ended), ..Self::default() };
        for (activity, span) in without_overlaps(spans(timeline)) {
            let part = match activity {
                Activity::FirstToken => &mut parts.first_tokens,
                Activity::Writing => &mut parts.writing,
                Activity::Retry => &mut parts.retries,
                Activity::Compaction => &mut parts.compaction,
                Activity::Tool | Activity::Background => &mut parts.tools,
                Activity::Contention => &mut parts.contention,
                Activity::Guard => &mut parts.guards,
                Activity::Approval => &mut parts.approvals,
            };
            let time = length(span);
            *part += time;
            parts.other = parts.other.saturating_sub(time);
        }
        parts
    }
}

/// How long a call ran, less the time in which its nested runs only waited for the approver.
pub(super) fn working_time(call: &CallTiming) -> Duration {
    let waited: Duration = nested_approvals(call).into_iter().map(length).sum();
    length(call.running()).saturating_sub(waited)
}

/// Everything that went on in a run. The spans may overlap.
fn spans(timeline: &Timeline) -> Vec<Span> {
    let mut spans = Vec::new();
    for request in &timeline.requests {
        if request.void {
            spans.push((Activity::Retry, request.sent..request.ended));
        } else {
            let first = request.first_content.unwrap_or(request.ended).min(request.ended);
            spans.push((Activity::FirstToken, request.sent..first));
            spans.push((Activity::Writing, first..request.ended));
        }
    }
    spans.extend(timeline.backoffs.iter().map(|span| (Activity::Retry, span.clone())));
    spans.extend(timeline.compactions.iter().map(|span| (Activity::Compaction, span.clone())));
    for call in &timeline.calls {
        spans.push((Activity::Contention, call.behind_other_session()));
        spans.push((Activity::Guard, call.in_guards()));
        spans.push((Activity::Approval, call.in_approval()));
        let mut working_since = call.running().start;
        for approval in nested_approvals(call) {
            spans.push((Activity::Tool, working_since..approval.start));
            working_since = approval.end;
            spans.push((Activity::Approval, approval));
        }
        spans.push((Activity::Tool, working_since..call.ended));
        if let Some(task_ended) = call.task_ended {
            spans.push((Activity::Background, call.ended..task_ended.min(timeline.ended)));
        }
    }
    spans
}

/// When a running call's nested runs did nothing but wait for the approver, in order.
fn nested_approvals(call: &CallTiming) -> Vec<Range<Duration>> {
    without_overlaps(call.nested.iter().flat_map(spans).collect())
        .into_iter()
        .filter(|(activity, span)| *activity == Activity::Approval && span.start < call.ended)
        .map(|(_, span)| span.start..span.end.min(call.ended))
        .collect()
}

/// Cuts spans up so that each instant belongs to one activity, and puts them in order.
fn without_overlaps(spans: Vec<Span>) -> Vec<Span> {
    let mut edges = Vec::new();
    for (activity, span) in spans.into_iter().filter(|(_, span)| !span.is_empty()) {
        edges.push((span.start, activity, 1));
        edges.push((span.end, activity, -1));
    }
    edges.sort_unstable();

    let mut open = BTreeMap::<Activity, isize>::new();
    let mut pieces = Vec::new();
    let mut since = Duration::ZERO;
    for (at, activity, change) in edges {
        let foremost = open.iter().find(|&(_, &count)| count > 0);
        if let Some((&foremost, _)) = foremost
            && at > since
        {
            pieces.push((foremost, since..at));
        }
        *open.entry(activity).or_default() += change;
        since = at;
    }
    pieces
}
