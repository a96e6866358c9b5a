//! Which calls the model writes next, one choice at a time.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use super::{
    argument::{Argument, Candidate, Position},
    digest::Digest,
    seen::{Age, ParsedCall, Seen},
    weights::{Alternative, Weights},
};

/// A call, or a reply, that is less likely than this is not pursued.
const LEAST_LIKELIHOOD: f32 = 0.02;
/// How many calls of one form are weighed at each step.
const CALLS_PER_FORM: usize = 4;
pub(super) const MAX_CALLS: usize = 16;
/// How many steps one prediction may weigh in all.
const MAX_STEPS: usize = 48;

/// A tool with the arguments that the model gives it, in the order that it writes them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Form {
    pub(super) tool: String,
    pub(super) arguments: Vec<Argument>,
}

impl Form {
    /// Whether this is the form of `tool` with these arguments, in any order.
    pub(super) fn is<'a>(
        &self,
        tool: &str,
        mut names: impl ExactSizeIterator<Item = &'a str>,
    ) -> bool {
        self.tool == tool
            && names.len() == self.arguments.len()
            && names.all(|name| self.arguments.iter().any(|it| it.name == name))
    }
}

/// A form with the candidates for each of its arguments.
pub(super) struct Filled<'a> {
    pub(super) form: &'a Form,
    pub(super) candidates: Vec<Vec<Candidate<'a>>>,
}

/// A call that might come next.
#[derive(Clone)]
struct Choice<'a> {
    call: ParsedCall,
    arguments: Vec<&'a Candidate<'a>>,
    /// How likely its arguments are, if the call has this form.
    likelihood: f32,
}

/// What the model might do after some calls of a reply.
pub(super) struct NextStep {
    pub(super) calls: Vec<ParsedCall>,
    /// One for each call, then one for the reply's end, and one for any other call.
    pub(super) alternatives: Vec<Alternative>,
}

pub(super) struct Outlook<'a> {
    pub(super) seen: &'a Seen,
    pub(super) forms: &'a [Filled<'a>],
    pub(super) weights: &'a Weights,
}

impl Outlook<'_> {
    /// The replies that are made only of known reads, each with its likelihood.
    pub(super) fn replies(&self) -> Vec<(Vec<ParsedCall>, f32)> {
        let mut whole = Vec::new();
        let mut begun = vec![(Vec::new(), 1.0)];
        for _ in 0..MAX_STEPS {
            begun.sort_by(|one: &(_, f32), other| one.1.total_cmp(&other.1));
            let Some((reply, so_far)) = begun.pop() else { break };
            let NextStep { calls, alternatives } = self.next_step(&reply);
            let likelihoods = self.weights.likelihoods(&alternatives);
            let ends = so_far * likelihoods[calls.len()];
            for (call, likelihood) in calls.into_iter().zip(likelihoods) {
                if so_far * likelihood >= LEAST_LIKELIHOOD && reply.len() < MAX_CALLS {
                    begun.push(([&reply[..], &[call]].concat(), so_far * likelihood));
                }
            }
            if ends >= LEAST_LIKELIHOOD && !reply.is_empty() {
                whole.push((reply, ends));
            }
        }
        whole
    }

    pub(super) fn next_step(&self, reply: &[ParsedCall]) -> NextStep {
        let after = match reply.last() {
            Some(call) => Digest::of("in reply").then(&call.tool),
            None => self.seen.trigger(),
        };
        let place = Digest::of("place").and(reply.len().min(2));
        let (mut calls, mut alternatives) = (Vec::new(), Vec::new());
        for filled in self.forms {
            for choice in self.choices(filled, reply) {
                alternatives.push(self.alternative(&choice, reply, after));
                calls.push(choice.call);
            }
        }
        for name in ["end", "other"] {
            let mut alternative = Alternative::default();
            alternative.add(Digest::of(name).and(place));
            alternative.add(Digest::of(name).and(after));
            alternatives.push(alternative);
        }
        NextStep { calls, alternatives }
    }

    /// The likeliest calls of one form, found by a beam search over its arguments.
    fn choices<'a>(&self, filled: &'a Filled<'a>, reply: &[ParsedCall]) -> Vec<Choice<'a>> {
        let tool = &filled.form.tool;
        let call = ParsedCall { tool: tool.clone(), input: Map::new() };
        let mut choices = vec![Choice { call, arguments: Vec::new(), likelihood: 1.0 }];
        for (argument, candidates) in filled.form.arguments.iter().zip(&filled.candidates) {
            let mut longer = Vec::new();
            for choice in &choices {
                let previous = choice.arguments.last().copied();
                let position = Position { seen: self.seen, tool, reply, previous };
                let alternatives = argument.alternatives(candidates, &position);
                for (candidate, it) in
                    candidates.iter().zip(self.weights.likelihoods(&alternatives))
                {
                    if choice.likelihood * it >= LEAST_LIKELIHOOD {
                        longer.push(choice.with(&argument.name, candidate, it));
                    }
                }
            }
            longer.sort_by(|one, other| other.likelihood.total_cmp(&one.likelihood));
            longer.truncate(CALLS_PER_FORM);
            choices = longer;
        }
        choices.retain(|choice| !reply.contains(&choice.call));
        choices
    }

    fn alternative(&self, choice: &Choice, reply: &[ParsedCall], after: Digest) -> Alternative {
        let Choice { call, arguments, likelihood } = choice;
        let newest = arguments.iter().min_by_key(|it| it.age);
        let age = newest.map_or(Age::Older, |it| it.age) as usize;
        let source = newest.map_or(Digest::ROOT, |it| it.source);
        let mention = arguments.iter().map(|it| it.mention).max().unwrap_or_default();
        let is_repeated = self.seen.calls().any(|earlier| earlier == call);
        let times = self.seen.calls().filter(|earlier| earlier.tool == call.tool).count();
        let latest = reply.last().or_else(|| self.seen.calls().next());
        let goes_on = latest.is_some_and(|it| it.tool == call.tool);
        let latest = Digest::of(latest.map_or("", |it| &it.tool));
        let is_prompt = self.seen.steps.first().is_some_and(|step| step.call.is_none());
        // The first call after a prompt, the first after results, or a later call.
        let place = if reply.is_empty() { usize::from(is_prompt) } else { 2 };

        let mut alternative = Alternative::default();
        alternative.prior = likelihood.ln();
        let this = Digest::of(&call.tool).and(arguments.len());
        // Each of these is learned for this tool, and for all tools together.
        let shared = [
            Digest::of("repeated").and(is_repeated),
            Digest::of("news").and(age).and(place).and(is_repeated),
            Digest::of("named").and(mention).and(place).and(is_repeated),
            Digest::of("goes on").and(goes_on).and(place).and(is_repeated),
            Digest::of("times").and(times.min(2)).and(place),
            Digest::of("sure").and((likelihood * 3.0) as usize).and(place),
            Digest::of("words").and(self.seen.words_in_common(&call.tool).min(2)).and(place),
        ];
        for feature in shared {
            alternative.add(feature);
            alternative.add(this.and(feature));
        }
        alternative.add(feature_of(&call.tool, after));
        alternative.add(this.and(after).and(source).and(is_repeated));
        alternative.add(this.and(after).and(source).and(age).and(times.min(2)));
        alternative.add(this.then("latest").and(latest).and(place).and(is_repeated));
        alternative
    }
}

/// The feature "a call of `tool` comes after this".
pub(super) fn feature_of(tool: &str, after: Digest) -> Digest {
    Digest::of(tool).then("after").and(after)
}

impl<'a> Choice<'a> {
    fn with(&self, name: &str, candidate: &'a Candidate<'a>, likelihood: f32) -> Self {
        let mut longer = self.clone();
        longer.call.input.insert(name.to_owned(), Json::clone(&candidate.value));
        longer.arguments.push(candidate);
        longer.likelihood *= likelihood;
        longer
    }
}
