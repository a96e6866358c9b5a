//! The end of a conversation, as the learner reads it. It lives for one prediction.

use std::collections::HashSet;

use serde_json::{Map, Value as Json};

use super::{
    digest::Digest,
    values::{self, Value, words},
};
use crate::message::{Block, Message, Role, ToolCall};

/// The learner looks back over this many prompts and calls, until it has read this much.
const MAX_STEPS: usize = 32;
const MAX_BYTES: usize = 128 * 1024;

#[derive(Default)]
pub(super) struct Seen {
    /// The newest first.
    pub(super) steps: Vec<PastStep>,
    /// The words of the latest prompt, of the answer before it, and of the earlier prompts.
    prompt: HashSet<String>,
    answer: HashSet<String>,
    earlier: HashSet<String>,
}

/// A prompt, or a call with its result.
pub(super) struct PastStep {
    pub(super) call: Option<ParsedCall>,
    pub(super) age: Age,
    pub(super) values: Vec<Value>,
}

/// A call that the model has made, or is predicted to make.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct ParsedCall {
    pub(super) tool: String,
    pub(super) input: Map<String, Json>,
}

impl ParsedCall {
    pub(super) fn of(call: &ToolCall) -> Self {
        Self { tool: call.name.clone(), input: call.input.decode().unwrap_or_default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Age {
    LastMessage,
    ThisTurn,
    LastTurn,
    Older,
}

impl Seen {
    pub(super) fn new(messages: &[Message]) -> Self {
        let mut seen = Self::default();
        let (mut turns, mut room) = (0, MAX_BYTES);
        for (at, message) in messages.iter().enumerate().rev() {
            if seen.steps.len() >= MAX_STEPS || room == 0 {
                break;
            }
            let age = match turns {
                0 if at + 1 == messages.len() => Age::LastMessage,
                0 => Age::ThisTurn,
                1 => Age::LastTurn,
                _ => Age::Older,
            };
            let text: Vec<&str> = message.blocks().iter().filter_map(Block::as_text).collect();
            let text = text.join("\n");
            let text = within(&text, &mut room);
            if message.role() == Role::Assistant {
                if turns == 1 && seen.answer.is_empty() {
                    seen.answer.extend(stems(text));
                }
                continue;
            }
            if !text.is_empty() {
                if turns == 0 { &mut seen.prompt } else { &mut seen.earlier }.extend(stems(text));
                seen.steps.push(PastStep { call: None, age, values: values::of_prompt(text) });
                turns += 1;
            }
            let calls = messages[..at].last().into_iter().flat_map(Message::calls);
            let answered: Vec<_> = calls.zip(message.results()).collect();
            for (call, result) in answered.into_iter().rev().take(MAX_STEPS) {
                let input = within(call.input.as_str(), &mut room);
                let input = serde_json::from_str(input).unwrap_or_default();
                let texts = result.content.iter().filter_map(Block::as_text);
                let texts = texts.filter(|_| !result.is_error()).map(|it| within(it, &mut room));
                let values = values::of_call(&call.name, &input, texts);
                let input = if let Json::Object(input) = input { input } else { Map::new() };
                let call = Some(ParsedCall { tool: call.name.clone(), input });
                seen.steps.push(PastStep { call, age, values });
            }
        }
        seen
    }

    /// The calls that the model has made, the newest first.
    pub(super) fn calls(&self) -> impl Iterator<Item = &ParsedCall> {
        self.steps.iter().filter_map(|step| step.call.as_ref())
    }

    /// What the model is about to answer: a tool's result, or a prompt.
    pub(super) fn trigger(&self) -> Digest {
        trigger(self.steps.first().and_then(|step| step.call.as_ref()).map(|call| &*call.tool))
    }

    /// How lately the conversation has named `text`: 3 in the latest prompt, 2 in an earlier one, 1
    /// in the last answer, and 0 if it has not.
    pub(super) fn mention(&self, text: &str) -> usize {
        let Some(stem) = stems(text).last() else { return 0 };
        let place =
            [&self.prompt, &self.earlier, &self.answer].iter().position(|it| it.contains(&stem));
        place.map_or(0, |place| 3 - place)
    }

    /// How many of the words in a tool's name the latest prompt has.
    pub(super) fn words_in_common(&self, tool: &str) -> usize {
        tool.split(['_', '-']).flat_map(stems).filter(|stem| self.prompt.contains(stem)).count()
    }
}

/// Stands for the result of this tool, or for a prompt.
pub(super) fn trigger(tool: Option<&str>) -> Digest {
    Digest::of(tool.unwrap_or_default())
}

/// The whole of `text` if any room is left, since part of a JSON value is of no use.
fn within<'a>(text: &'a str, room: &mut usize) -> &'a str {
    let kept = if *room > 0 { text } else { "" };
    *room = room.saturating_sub(text.len());
    kept
}

/// The longer words of a text, in a form that ignores letter case and a final `s`.
fn stems(text: &str) -> impl Iterator<Item = String> {
    let long = words(text).filter(|word| word.len() > 3);
    long.map(|word| word.trim_start_matches('#').trim_end_matches('s').to_lowercase())
}
