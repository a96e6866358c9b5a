//! Made-up tasks with several slow calls in a reply, and the least time that each can take.

use std::{fmt, time::Duration};

use headstart::{
    Effects, Resource,
    tool::{DynTool, tool_fn},
};
use headstart_sim::Turn;
use serde_json::json;

/// How fast the model and the tools are.
#[derive(clap::Args, Clone, Copy, Debug)]
pub struct Pace {
    /// How fast the model writes
    #[arg(long, default_value_t = 70, value_parser = clap::value_parser!(u32).range(1..))]
    pub tokens_per_second: u32,
    /// The time to the first token of each reply, in milliseconds
    #[arg(long, default_value_t = 500)]
    pub first_token_ms: u32,
    /// The time of a typical call, in milliseconds; each call takes a fixed multiple of it
    #[arg(long, default_value_t = 800)]
    pub tool_ms: u32,
    /// The length of each task's final answer, in tokens
    #[arg(long, default_value_t = 100)]
    pub answer_tokens: u32,
}

impl fmt::Display for Pace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tokens_per_second, first_token_ms, tool_ms, answer_tokens } = self;
        write!(
            f,
            "Scripted model: {tokens_per_second} tokens a second after {first_token_ms} ms. \
             A typical call takes {tool_ms} ms, and the answer has {answer_tokens} tokens."
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Tool {
    Read,
    Write,
    /// Irreversible.
    Send,
}

impl Tool {
    fn name(self) -> &'static str {
        ["read", "write", "send"][self as usize]
    }

    fn effects(self, key: &str) -> Effects {
        match self {
            Self::Read => Effects::reads(Resource::new(key)),
            Self::Write => Effects::writes(Resource::new(key)),
            Self::Send => Effects::writes(Resource::new(key)).irreversible(),
        }
    }
}

/// A call: its tool, its key, its length in tokens, and its time as a multiple of the typical one.
type Call = (Tool, &'static str, usize, f64);

#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub name: &'static str,
    /// Starting early cannot help.
    pub is_control: bool,
    rounds: &'static [&'static [Call]],
}

pub const WORKLOADS: [Workload; 7] = {
    use Tool::{Read, Send, Write};
    const fn workload(
        name: &'static str,
        is_control: bool,
        rounds: &'static [&'static [Call]],
    ) -> Workload {
        Workload { name, is_control, rounds }
    }
    [
        workload("two lookups", false, &[&[(Read, "a", 30, 1.2), (Read, "b", 30, 0.6)]]),
        workload(
            "fan-out of six",
            false,
            &[&[
                (Read, "a", 25, 0.5),
                (Read, "b", 25, 2.5),
                (Read, "c", 25, 0.3),
                (Read, "d", 25, 1.5),
                (Read, "e", 25, 1.0),
                (Read, "f", 25, 0.4),
            ]],
        ),
        workload(
            "edits that conflict",
            false,
            &[&[
                (Write, "a", 50, 1.0),
                (Write, "b", 50, 1.0),
                (Write, "a", 50, 1.0),
                (Write, "c", 50, 0.5),
                (Read, "b", 20, 0.4),
            ]],
        ),
        workload(
            "research, write, send",
            false,
            &[
                &[(Read, "a", 30, 2.0), (Read, "b", 30, 1.0), (Read, "c", 30, 0.5)],
                &[(Write, "report", 80, 1.0), (Read, "report", 20, 0.2), (Send, "mail", 40, 0.5)],
            ],
        ),
        workload("one call", true, &[&[(Read, "a", 30, 1.0)]]),
        workload("slowest call last", true, &[&[(Read, "a", 30, 0.2), (Read, "b", 30, 1.5)]]),
        workload("all irreversible", true, &[&[(Send, "a", 30, 1.0), (Send, "b", 30, 0.5)]]),
    ]
};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Input {
    key: String,
    ms: u64,
}

/// Tools that sleep for as long as their input says.
pub fn tools() -> [DynTool; 3] {
    [Tool::Read, Tool::Write, Tool::Send].map(|tool| {
        let sleep = |input: Input, _| async move {
            tokio::time::sleep(Duration::from_millis(input.ms)).await;
            Ok("done")
        };
        tool_fn(tool.name(), "Takes time.", sleep)
            .effects(move |input| tool.effects(&input.key))
            .with_input()
    })
}

impl Pace {
    fn takes(self, multiple: f64) -> Duration {
        Duration::from_millis((f64::from(self.tool_ms) * multiple) as u64)
    }

    fn writing(self, tokens: u64) -> Duration {
        Duration::from_secs(tokens) / self.tokens_per_second
    }

    fn empty_turn(self) -> Turn {
        Turn::new().first_token(Duration::from_millis(self.first_token_ms.into()))
    }

    fn answer(self) -> Turn {
        self.empty_turn().text("Done.").lasting(self.writing(self.answer_tokens.into()))
    }

    fn turn(self, calls: &[Call]) -> Turn {
        calls.iter().fold(self.empty_turn(), |turn, &(tool, key, tokens, multiple)| {
            let input = json!({"key": key, "ms": self.takes(multiple).as_millis() as u64});
            turn.call(tool.name(), input).lasting(self.writing(tokens as u64))
        })
    }
}

impl Workload {
    /// The model's turns, of which the last is the final answer.
    pub fn script(&self, pace: Pace) -> Vec<Turn> {
        self.rounds.iter().map(|calls| pace.turn(calls)).chain([pace.answer()]).collect()
    }

    /// The critical path: each call starts once it is complete and its conflicts are done, or at the
    /// end of the message if it is a write, and nothing else takes any time.
    pub fn bound(&self, pace: Pace) -> Duration {
        let round = |calls: &&[Call]| {
            let schedule = pace.turn(calls).schedule();
            let mut ends: Vec<(Effects, Duration)> = Vec::new();
            for (&(tool, key, _, multiple), &complete) in calls.iter().zip(schedule.calls()) {
                let effects = tool.effects(key);
                let ready = if effects.is_write() { schedule.end() } else { complete };
                let conflicts = ends.iter().filter(|(earlier, _)| earlier.conflicts_with(&effects));
                let start = conflicts.map(|&(_, end)| end).fold(ready, Duration::max);
                ends.push((effects, start + pace.takes(multiple)));
            }
            ends.into_iter().map(|(_, end)| end).fold(schedule.end(), Duration::max)
        };
        self.rounds.iter().map(round).sum::<Duration>() + pace.answer().schedule().end()
    }
}
