//! A session's timelines in the format that `headstart replay` reads.

use std::{collections::HashMap, fmt, time::Duration};

use serde::Serialize;

use super::{
    breakdown::working_time,
    record::{CallTiming, Timeline, length},
    round::TimedRound,
};
use crate::{
    effects::Resource,
    json::Json,
    message::{Block, Message, Role},
    util::is_default,
};

/// The timing of one session, for `headstart replay` to play in each dispatch mode.
///
/// Add the timeline of each run in order. The trace displays as one line of JSON, and a trace file
/// has one such line for each session. Waits for a person are left out. So is all that was said,
/// and resources are numbered instead of named, unless you [ask for them](Self::add_with_content).
///
/// ```
/// # fn export(outcome: &headstart::event::Outcome) -> std::io::Result<()> {
/// let mut trace = headstart::event::TimingTrace::new();
/// trace.add(&outcome.timeline);
/// std::fs::write("trace.jsonl", format!("{trace}\n"))
/// # }
/// ```
///
/// | time spent on | where it goes in the trace |
/// |---|---|
/// | a tool, with its after-call hooks and any sub-agent | the call's `run_ms`, which is 0 if the call did not run |
/// | permission rules and guards | the call's `guard_ms` |
/// | failed attempts, retries, compaction, and hooks and background work between two replies | the next round's `first_token_ms` |
/// | waiting for a prompt, an approver or the decision on a deferred call | nowhere |
/// | a call's wait for other calls or for the end of the reply | nowhere; the replay works it out for each mode |
/// | a call's classifier and rewrite hooks, and its wait for a slot, a layer or the store | nowhere |
#[derive(Clone, Debug, Default)]
pub struct TimingTrace {
    rounds: Vec<TracedRound>,
    /// The number that stands for each segment of a resource's name.
    segments: HashMap<String, usize>,
}

#[derive(Clone, Debug, Serialize)]
struct TracedRound {
    first_token_ms: u64,
    end_ms: u64,
    #[serde(skip_serializing_if = "is_default")]
    prompt: bool,
    #[serde(skip_serializing_if = "is_default")]
    said: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    text: Option<String>,
    calls: Vec<TracedCall>,
}

#[derive(Clone, Debug, Default, Serialize)]
struct TracedCall {
    #[serde(skip)]
    id: String,
    tool: String,
    complete_ms: u64,
    #[serde(skip_serializing_if = "is_default")]
    guard_ms: u64,
    run_ms: u64,
    #[serde(skip_serializing_if = "is_default")]
    reads: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    writes: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    irreversible: bool,
    #[serde(skip_serializing_if = "is_default")]
    input: Option<Json>,
    #[serde(skip_serializing_if = "is_default")]
    result: Option<Json>,
}

impl TimingTrace {
    /// A trace with no rounds.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the session's next run. Of what the model and the tools wrote, only the tools' names
    /// enter the trace.
    pub fn add(&mut self, timeline: &Timeline) {
        self.add_run(timeline, None);
    }

    /// Adds the session's next run, with the names of its resources, and with its prompt, the
    /// model's words, and each call's input and result as they stand in `messages`. What compaction
    /// has already taken out of the messages is left out.
    pub fn add_with_content(&mut self, timeline: &Timeline, messages: &[Message]) {
        self.add_run(timeline, Some(&Content::of(messages)));
    }

    fn add_run(&mut self, timeline: &Timeline, content: Option<&Content<'_>>) {
        // A round counts from the end of the one before, so that the time of failed attempts,
        // compaction and hooks is kept as part of its wait for the first token.
        let mut began = self.add_resumed_calls(timeline, content);
        let mut prompt = timeline.prompted;
        for round in TimedRound::all(timeline) {
            let since_began = |at: Duration| millis(at).saturating_sub(millis(began));
            let end = round.request.ended;
            let mut calls = Vec::new();
            for call in round.calls {
                let complete_ms = since_began(call.complete.min(end));
                calls.push(TracedCall { complete_ms, ..self.trace_call(call, content) });
            }
            let said = content.filter(|_| prompt).and_then(|it| it.prompt.clone());
            let text = content.and_then(|it| it.text_beside(calls.first()));
            self.rounds.push(TracedRound {
                said,
                text,
                first_token_ms: since_began(round.request.first_content.unwrap_or(end).min(end)),
                end_ms: since_began(end),
                prompt: std::mem::take(&mut prompt),
                calls,
            });
            began = round.end();
        }
    }

    /// A run that resolves a deferred call begins with calls of the previous run's last round.
    /// Moves their times into that round, and returns when they were over.
    fn add_resumed_calls(
        &mut self,
        timeline: &Timeline,
        content: Option<&Content<'_>>,
    ) -> Duration {
        let first_attempt = timeline.requests.first().map_or(u32::MAX, |first| first.attempt);
        let mut resumed = HashMap::new();
        let mut ended = timeline.started;
        for call in timeline.calls.iter().take_while(|call| call.attempt < first_attempt) {
            resumed.insert(&*call.id, self.trace_call(call, content));
            ended = ended.max(call.ended);
        }
        for call in self.rounds.last_mut().into_iter().flat_map(|round| &mut round.calls) {
            if let Some(later) = resumed.remove(&*call.id) {
                let guard_ms = call.guard_ms + later.guard_ms;
                *call = TracedCall { complete_ms: call.complete_ms, guard_ms, ..later };
            }
        }
        ended
    }

    /// Everything about a call but when it was complete.
    fn trace_call(&mut self, call: &CallTiming, content: Option<&Content<'_>>) -> TracedCall {
        let mut traced = TracedCall {
            id: call.id.clone(),
            // A call that was never classified may name no tool, and then its name is content.
            tool: match call.effects.is_some() || content.is_some() {
                true => call.name.clone(),
                false => "invalid".to_owned(),
            },
            guard_ms: millis(length(call.in_guards())),
            run_ms: millis(working_time(call) + call.checks.head_start),
            ..TracedCall::default()
        };
        if let Some(effects) = &call.effects {
            traced.irreversible = effects.is_irreversible();
            for (resource, is_write) in effects.claims() {
                let name = match content {
                    Some(_) => resource.to_string(),
                    None => self.numbered(resource),
                };
                if is_write { traced.writes.push(name) } else { traced.reads.push(name) }
            }
        }
        if let Some(content) = content {
            traced.input = content.inputs.get(&*call.id).map(|&input| input.clone());
            traced.result = content.results.get(&*call.id).map(|blocks| as_json(blocks));
        }
        traced
    }

    /// A name that overlaps the same resources as the real one, which often comes from the input.
    fn numbered(&mut self, resource: &Resource) -> String {
        if *resource == Resource::everything() {
            return resource.to_string();
        }
        let is_local = !Resource::everything().covers(resource);
        let mut numbers = Vec::new();
        for segment in resource.key().split_terminator('/').skip(usize::from(is_local)) {
            let next = self.segments.len() + 1;
            numbers.push(self.segments.entry(segment.to_owned()).or_insert(next).to_string());
        }
        format!("{}{}", if is_local { "local:" } else { "" }, numbers.join("/"))
    }
}

impl fmt::Display for TimingTrace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rounds = serde_json::to_string(&self.rounds).map_err(|_| fmt::Error)?;
        write!(f, r#"{{"rounds":{rounds}}}"#)
    }
}

/// The inputs, results and replies in a history, by the id of their call.
#[derive(Default)]
struct Content<'a> {
    inputs: HashMap<&'a str, &'a Json>,
    results: HashMap<&'a str, &'a [Block]>,
    replies: HashMap<&'a str, &'a Message>,
    /// The latest prompt, and the latest reply with no call.
    prompt: Option<String>,
    answer: Option<&'a Message>,
}

impl<'a> Content<'a> {
    fn of(messages: &'a [Message]) -> Self {
        let mut content = Self::default();
        for message in messages {
            content.inputs.extend(message.calls().map(|call| (&*call.id, &call.input)));
            content.results.extend(message.results().map(|it| (&*it.id, &*it.content)));
            content.replies.extend(message.calls().map(|call| (&*call.id, message)));
            let typed = Block::join_text(&message.user_blocks());
            if !typed.is_empty() {
                content.prompt = Some(typed);
            } else if message.role() == Role::Assistant
                && !message.is_said()
                && message.calls().next().is_none()
            {
                content.answer = Some(message);
            }
        }
        content
    }

    /// What the model wrote in the reply that has this call, or in its answer. Reasoning is only named.
    fn text_beside(&self, call: Option<&TracedCall>) -> Option<String> {
        let reply = call.map_or(self.answer, |call| self.replies.get(&*call.id).copied())?;
        let reasons = reply.blocks().iter().any(|block| matches!(block, Block::Thinking(_)));
        let text = Some(reply.text()).filter(|text| !text.is_empty());
        text.or_else(|| reasons.then(|| "(reasoning)".to_owned()))
    }
}

/// A result's text as the JSON that it holds, or else as a string.
fn as_json(result: &[Block]) -> Json {
    let text = Block::join_text(result);
    text.parse().unwrap_or_else(|_| serde_json::Value::String(text).into())
}

/// To the nearest millisecond, so that the errors of many rounds cancel out.
fn millis(time: Duration) -> u64 {
    (time.as_secs_f64() * 1e3).round() as u64
}
