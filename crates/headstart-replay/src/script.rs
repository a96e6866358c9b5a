//! One trace file, as a model and tools that act it out.
//!
//! The rounds of a file are numbered from 0, and a call's id is `ROUND-POSITION`. The model is told
//! where each run begins, and finds its round from the length of the history. So a request that is
//! sent twice, or ahead of its time, gets the same reply.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream};
use headstart::{
    Agent, AgentBuilder, Json,
    message::Message,
    model::{
        CallStart, Model, ModelEvent, ModelInfo, ReplyStream, Request, RequestKind, StopReason,
    },
    policy::{Hooks, Verdict},
    session::Session,
    tool::{DynTool, ToolContext, ToolError, raw_tool},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    guesses::Guessable,
    trace::{Call, MAX_TIME, Round, Trace},
};

/// A timeout that no time in a trace reaches.
const NEVER: Duration = MAX_TIME.saturating_mul(2);

/// A trace that is ready to be played. As a [`Model`], it writes the trace's replies. Cheap to
/// clone.
#[derive(Clone)]
pub(crate) struct Script(Arc<Inner>, Arc<Mutex<RunStart>>);

/// Where the run that is being played began.
#[derive(Clone, Copy, Default)]
struct RunStart {
    round: usize,
    /// How many messages the session had before its prompt.
    messages: usize,
}

struct Inner {
    path: PathBuf,
    sessions: Vec<SessionStart>,
    rounds: Vec<Round>,
    /// The name that each tool is registered under, since a trace may use names that are not legal.
    tool_names: BTreeMap<String, String>,
    /// How many requests a hedge has sent a second time.
    repeated: AtomicUsize,
    /// The tools that can be guessed, by their registered names.
    guessable: BTreeMap<String, Guessable>,
}

/// In a session's state: the number of the round after the latest that has made a call.
#[derive(Default)]
struct NextRound(AtomicUsize);

/// Where a session is in its file, and where its runs begin.
pub(crate) struct SessionStart {
    pub(crate) line: usize,
    /// The number of the round after its last.
    end: usize,
    /// The number of the first round of each run.
    pub(crate) runs: Vec<usize>,
}

impl Script {
    pub(crate) fn new(trace: Trace) -> Self {
        let (mut sessions, mut rounds) = (Vec::new(), Vec::new());
        for (line, session) in trace.sessions {
            let mut runs = Vec::new();
            let mut run_is_over = true;
            for mut round in session.rounds {
                // Something made the model go on after an answer, and a prompt stands in for it.
                round.prompt |= run_is_over;
                run_is_over = round.calls.is_empty();
                if round.prompt {
                    runs.push(rounds.len());
                }
                rounds.push(round);
            }
            sessions.push(SessionStart { line, end: rounds.len(), runs });
        }
        let mut tool_names = BTreeMap::new();
        for call in rounds.iter().flat_map(|round| &round.calls) {
            let name = format!("tool_{}", tool_names.len());
            tool_names.entry(call.tool.clone()).or_insert(name);
        }
        let guessable = tool_names
            .iter()
            .filter_map(|(tool, name)| Some((name.clone(), Guessable::of(tool, &rounds)?)))
            .collect();
        let inner = Inner {
            path: trace.path,
            sessions,
            rounds,
            tool_names,
            guessable,
            repeated: AtomicUsize::new(0),
        };
        Self(Arc::new(inner), Arc::default())
    }

    /// The same script, for an agent that plays it at its own pace.
    pub(crate) fn another_copy(&self) -> Self {
        Self(self.0.clone(), Arc::default())
    }

    /// Moves to the run of `session` that begins with this round, and returns its prompt.
    pub(crate) fn begin_run(&self, round: usize, session: &Session) -> &str {
        let start = RunStart { round, messages: session.messages().len() };
        *self.1.lock().unwrap_or_else(PoisonError::into_inner) = start;
        non_blank(&self.rounds()[round].said).unwrap_or("Go on.")
    }

    fn run_start(&self) -> RunStart {
        *self.1.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn sessions(&self) -> &[SessionStart] {
        &self.0.sessions
    }

    pub(crate) fn rounds(&self) -> &[Round] {
        &self.0.rounds
    }

    /// Whether any read has its input, without which nothing can be guessed.
    pub(crate) fn has_inputs(&self) -> bool {
        !self.0.guessable.is_empty()
    }

    /// Names a session in a message.
    pub(crate) fn locate(&self, session: &SessionStart) -> String {
        format!("{}, line {}", self.0.path.display(), session.line)
    }

    /// An agent that plays the trace with `model` and `tools`, which are this script's own or wrap
    /// them. No limit of the runtime's cuts a session short or holds a call back.
    pub(crate) fn agent(&self, model: impl Model, tools: Vec<DynTool>) -> AgentBuilder {
        Agent::builder(model)
            .tools(tools)
            .hooks(self.guard())
            .compaction(None)
            .max_rounds(u32::MAX)
            .max_concurrent_calls(usize::MAX)
            .max_result_bytes(usize::MAX)
            .silence_timeout(NEVER)
            .progress_timeout(NEVER)
            .tool_timeout(NEVER)
    }

    /// Tools whose calls have the effects, the run times and the results that the trace gives.
    pub(crate) fn tools(&self) -> Vec<DynTool> {
        self.0.tool_names.values().map(|name| self.tool(name)).collect()
    }

    /// The same tools, with each that has reads with inputs opted in to reading ahead.
    pub(crate) fn tools_that_read_ahead(&self) -> Vec<DynTool> {
        let opt_in = |tool: DynTool| match self.0.guessable.get(tool.spec().name()) {
            Some(guessable) => {
                tool.map_spec(|spec| spec.with_schema(guessable.schema())).read_ahead(NEVER)
            }
            None => tool,
        };
        self.tools().into_iter().map(opt_in).collect()
    }

    fn tool(&self, name: &str) -> DynTool {
        let (script, tool) = (self.clone(), name.to_owned());
        let run = move |input, cx: ToolContext| {
            let (script, tool) = (script.clone(), tool.clone());
            async move {
                let call = script.call_or_guess(&tool, &input, &cx)?;
                sleep(call.run).await;
                Ok(match &call.result {
                    Some(Value::String(text)) => text.clone(),
                    Some(other) => other.to_string(),
                    None => String::new(),
                })
            }
        };
        let (script, tool) = (self.clone(), name.to_owned());
        let classify = move |input, cx: ToolContext| {
            std::future::ready(script.call_or_guess(&tool, &input, &cx).map(Call::effects))
        };
        raw_tool(name, "A tool of the trace.", json!({"type": "object"}), run).classify(classify)
    }

    /// The trace's call that a real call or a guess acts out. A guess is the session's next call
    /// with its input. One that is never asked for is a typical call of its tool.
    fn call_or_guess(
        &self,
        tool: &str,
        input: &Json,
        cx: &ToolContext,
    ) -> Result<&Call, ToolError> {
        let next_round = Session::of(cx).state::<NextRound>();
        if !cx.is_guess() {
            let round = cx.call_id().split_once('-').and_then(|(round, _)| round.parse().ok());
            next_round.0.fetch_max(round.unwrap_or(0) + 1, Ordering::Relaxed);
            return self.call(cx.call_id());
        }
        let guessable = self.0.guessable.get(tool).ok_or("the tool cannot be guessed")?;
        let run_start = self.run_start().round;
        let next_round = run_start.max(next_round.0.load(Ordering::Relaxed));
        let session = self.sessions().partition_point(|session| session.end <= run_start);
        let end = self.sessions().get(session).map_or(0, |session| session.end);
        let to_come = self.rounds().get(next_round..end).unwrap_or_default();
        Ok(guessable.find(&input.decode()?, to_come))
    }

    /// A guard that takes as long as the real ones did, if any took time.
    fn guard(&self) -> Hooks {
        if self.rounds().iter().flat_map(|round| &round.calls).all(|call| call.guard.is_zero()) {
            return Hooks::new();
        }
        let script = self.clone();
        Hooks::new().timeout(NEVER).guard(move |call| {
            let traced = script.call_or_guess(call.name(), call.input(), call.context());
            let takes = traced.map(|call| call.guard).unwrap_or_default();
            async move {
                sleep(takes).await;
                Ok(Verdict::Allow)
            }
        })
    }

    fn call(&self, id: &str) -> Result<&Call, ToolError> {
        let find = || {
            let (round, position) = id.split_once('-')?;
            self.rounds()
                .get(round.parse::<usize>().ok()?)?
                .calls
                .get(position.parse::<usize>().ok()?)
        };
        find().ok_or_else(|| ToolError::new(format!("the trace has no call {id}")))
    }

    /// The round that answers a request. There is none if the trace's run ended with calls.
    fn next_round(&self, request: &Request) -> Option<(usize, &Round)> {
        let start = self.run_start();
        let replies = request.messages.len().saturating_sub(start.messages) / 2;
        let round = self.rounds().get(start.round + replies)?;
        (replies == 0 || !round.prompt).then_some((start.round + replies, round))
    }

    /// Whether the run's replies in a guessed request are those of the trace.
    fn is_on_script(&self, request: &Request) -> bool {
        let start = self.run_start();
        let has_calls_of = |(reply, round): (&Message, &Round)| {
            let traced =
                round.calls.iter().map(|it| (&self.0.tool_names[&it.tool], it.input.clone()));
            reply.calls().map(|call| (&call.name, call.input.decode().ok())).eq(traced)
        };
        let replies = request.messages.iter().skip(start.messages + 1).step_by(2);
        replies.zip(&self.rounds()[start.round..]).all(has_calls_of)
    }

    /// The events of a round's reply, each with its time.
    fn reply(&self, number: usize, round: &Round) -> Vec<(Duration, ModelEvent)> {
        let first_token = round.began();
        let text = non_blank(&round.text).or(round.calls.is_empty().then_some("Done."));
        let mut events =
            Vec::from_iter(text.map(|it| (first_token, ModelEvent::Text(0, it.into()))));
        let mut opened = first_token;
        for (position, call) in round.calls.iter().enumerate() {
            let start =
                CallStart::new(format!("{number}-{position}"), &self.0.tool_names[&call.tool]);
            let input = match &call.input {
                Some(object @ Value::Object(_)) => object.to_string(),
                Some(other) => json!({"input": other}).to_string(),
                None => "{}".to_owned(),
            };
            events.push((opened, ModelEvent::CallStart(position + 1, start)));
            events.push((call.complete, ModelEvent::CallInput(position + 1, input)));
            opened = call.complete;
        }
        events.push((round.end, ModelEvent::End(StopReason::Done)));
        events
    }

    /// The reply to a request that is sent a second time, moved so that it begins at `first_token`.
    pub(crate) fn stream_again(&self, request: &Request, first_token: Duration) -> ReplyStream {
        self.0.repeated.fetch_add(1, Ordering::Relaxed);
        let mut events = self.events(request);
        let began = events[0].0;
        for (at, _) in &mut events {
            *at = at.saturating_sub(began) + first_token;
        }
        play(events)
    }

    pub(crate) fn repeated_requests(&self) -> usize {
        self.0.repeated.load(Ordering::Relaxed)
    }

    fn events(&self, request: &Request) -> Vec<(Duration, ModelEvent)> {
        let answer = |began, ended| {
            let text = ModelEvent::Text(0, "The trace has no such reply.".to_owned());
            vec![(began, text), (ended, ModelEvent::End(StopReason::Done))]
        };
        let is_wrong_guess = request.kind == RequestKind::Guess && !self.is_on_script(request);
        match self.next_round(request) {
            Some((_, round)) if is_wrong_guess => answer(round.began(), round.end),
            Some((number, round)) => self.reply(number, round),
            // The runtime asks again after any call, so such a run gets an answer that takes no time.
            None => answer(Duration::ZERO, Duration::ZERO),
        }
    }
}

impl Model for Script {
    fn name(&self) -> &str {
        "trace"
    }

    fn info(&self) -> ModelInfo {
        ModelInfo::default()
    }

    fn stream(&self, request: Request) -> ReplyStream {
        play(self.events(&request))
    }
}

fn non_blank(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.trim().is_empty())
}

/// Yields each event at its time, counted from now.
fn play(events: Vec<(Duration, ModelEvent)>) -> ReplyStream {
    let sent = Instant::now();
    Box::pin(stream::iter(events).then(move |(at, event)| async move {
        sleep_until(sent + at).await;
        Ok(event)
    }))
}
