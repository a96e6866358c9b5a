//! All that a learner knows, and how a reply adds to it.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::Value as Json;

use super::{
    argument::{Argument, Position},
    reply::{Filled, Form, MAX_CALLS, Outlook},
    seen::{ParsedCall, Seen},
    weights::{Alternative, Weights},
};
use crate::message::{ToolCall, ToolSpec};

/// How many forms are known. The one that was used longest ago gives way.
const MAX_FORMS: usize = 64;
const MAX_ARGUMENTS: usize = 8;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Knowledge {
    /// The latest to be used comes first.
    pub(super) forms: Vec<Form>,
    pub(super) weights: Weights,
}

/// A choice that the model has made: its alternatives, and the index of the one that it chose.
type Example = (Vec<Alternative>, usize);

impl Knowledge {
    /// The replies that may come next, if they may only call `tools`.
    pub(super) fn predict(&self, seen: &Seen, tools: &[ToolSpec]) -> Vec<(Vec<ParsedCall>, f32)> {
        Outlook { seen, forms: &fill(&self.forms, seen, tools), weights: &self.weights }.replies()
    }

    /// Learns from the `calls` of the reply that came next, which may be none.
    pub(super) fn learn(&mut self, seen: &Seen, tools: &[ToolSpec], calls: &[&ToolCall]) {
        let calls = &calls[..calls.len().min(MAX_CALLS)];
        let reply: Vec<ParsedCall> = calls.iter().map(|call| ParsedCall::of(call)).collect();
        for (call, asked) in calls.iter().zip(&reply) {
            self.note_form(call, asked, seen, tools);
        }
        let forms = &fill(&self.forms, seen, tools);
        // Arguments come first, since they decide which calls are weighed.
        for (alternatives, chosen) in argument_examples(seen, forms, &reply) {
            self.weights.learn(alternatives, chosen);
        }
        let outlook = Outlook { seen, forms, weights: &self.weights };
        for (alternatives, chosen) in call_examples(&outlook, &reply) {
            self.weights.learn(alternatives, chosen);
        }
    }

    fn note_form(&mut self, call: &ToolCall, asked: &ParsedCall, seen: &Seen, tools: &[ToolSpec]) {
        let Some(schemas) = argument_schemas(tools, &call.name) else { return };
        let Ok(names) = call.input.decode::<IndexMap<String, IgnoredAny>>() else { return };
        // A name that the schema lacks is the model's own text, which must not be kept.
        if names.keys().any(|name| schemas.get(name).is_none()) {
            return;
        }
        let names: Vec<&str> = names.keys().map(String::as_str).collect();
        let Some(form) = self.form(&call.name, &names) else { return };
        for argument in &mut form.arguments {
            if let Some(given) = asked.input.get(&argument.name) {
                argument.note_paths(given, seen, &schemas[&argument.name]);
            }
        }
    }

    /// The form of `tool` with these arguments, which is added if it is new. `None` if they are too
    /// many.
    pub(super) fn form(&mut self, tool: &str, names: &[&str]) -> Option<&mut Form> {
        if names.len() > MAX_ARGUMENTS {
            return None;
        }
        let form = match self.forms.iter().position(|form| form.is(tool, names.iter().copied())) {
            Some(at) => self.forms.remove(at),
            None => Form {
                tool: tool.to_owned(),
                arguments: names.iter().map(|name| Argument::new(name)).collect(),
            },
        };
        self.forms.truncate(MAX_FORMS - 1);
        self.forms.insert(0, form);
        self.forms.first_mut()
    }

    /// Whether this is within the bounds that learning keeps to.
    pub(super) fn is_sound(&self) -> bool {
        self.forms.len() <= MAX_FORMS
            && self.forms.iter().all(|form| form.arguments.len() <= MAX_ARGUMENTS)
            && self.weights.is_sound()
    }
}

/// The forms of `tools`, with the candidates that the conversation has for their arguments.
fn fill<'a>(forms: &'a [Form], seen: &'a Seen, tools: &[ToolSpec]) -> Vec<Filled<'a>> {
    let filled = forms.iter().filter_map(|form| {
        let schemas = argument_schemas(tools, &form.tool)?;
        let candidates = form.arguments.iter().map(|it| it.candidates(seen, &schemas[&it.name]));
        Some(Filled { form, candidates: candidates.collect() })
    });
    filled.collect()
}

/// The schemas of a tool's arguments, by name, if the tool is among `tools`. They are decoded once,
/// and kept with the tool.
fn argument_schemas<'a>(tools: &'a [ToolSpec], name: &str) -> Option<&'a Json> {
    struct Schema(Json);
    let tool = tools.iter().find(|tool| tool.name() == name)?;
    let Schema(schema) = tool.memo().get_or_try(|| tool.schema().decode().map(Schema)).ok()?;
    Some(&schema["properties"])
}

fn argument_examples(seen: &Seen, forms: &[Filled], reply: &[ParsedCall]) -> Vec<Example> {
    let mut examples = Vec::new();
    for (at, call) in reply.iter().enumerate() {
        let names = || call.input.keys().map(String::as_str);
        let Some(filled) = forms.iter().find(|it| it.form.is(&call.tool, names())) else {
            continue;
        };
        let (tool, reply) = (&*call.tool, &reply[..at]);
        let mut previous = None;
        for (argument, candidates) in filled.form.arguments.iter().zip(&filled.candidates) {
            let given = call.input.get(&argument.name);
            let chosen = candidates.iter().position(|it| Some(&it.value) == given);
            let position = Position { seen, tool, reply, previous };
            let alternatives = argument.alternatives(candidates, &position);
            examples.push((alternatives, chosen.unwrap_or(candidates.len())));
            previous = chosen.map(|at| &candidates[at]);
        }
    }
    examples
}

fn call_examples(outlook: &Outlook, reply: &[ParsedCall]) -> Vec<Example> {
    let mut examples = Vec::new();
    for at in 0..=reply.len() {
        let step = outlook.next_step(&reply[..at]);
        let (end, other) = (step.calls.len(), step.calls.len() + 1);
        let chosen = match reply.get(at) {
            Some(call) => step.calls.iter().position(|it| it == call).unwrap_or(other),
            None => end,
        };
        examples.push((step.alternatives, chosen));
        if chosen == other {
            break;
        }
    }
    examples
}
