//! Which value the model gives to one argument of a call.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{
    digest::Digest,
    seen::{Age, ParsedCall, Seen},
    values::{Value, words},
    weights::Alternative,
};

/// How many places an argument's values are known to come from. The least recent gives way.
const MAX_PATHS: usize = 16;
const MAX_CANDIDATES: usize = 64;
/// A whole number up to this can be learned as a constant, such as a page size.
const MAX_CONSTANT: u32 = 100;
/// The [`nearness`] of two values in one item of a list.
pub(super) const SAME_ITEM: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Argument {
    pub(super) name: String,
    pub(super) is_number: bool,
    /// Where its values have come from, the latest first.
    pub(super) paths: Vec<Digest>,
    /// The [kinds of character](kinds) that its values have had, one bit for each combination.
    kinds: u16,
}

/// A place in the conversation: the index of a step, and a value of it.
pub(super) type Place<'a> = (usize, &'a Value);

/// A value that an argument might be given.
#[derive(Clone)]
pub(super) struct Candidate<'a> {
    pub(super) value: Json,
    /// Everywhere that it stands, the newest first. A constant stands nowhere.
    pub(super) places: Vec<Place<'a>>,
    /// The newest of its sources.
    pub(super) source: Digest,
    pub(super) age: Age,
    /// How lately the conversation has named it, or a value beside it. See [`Seen::mention`].
    pub(super) mention: usize,
}

/// All that is known when the model comes to write an argument.
pub(super) struct Position<'a, 'b> {
    pub(super) seen: &'a Seen,
    pub(super) tool: &'b str,
    /// The reply's earlier calls.
    pub(super) reply: &'b [ParsedCall],
    /// The call's previous argument.
    pub(super) previous: Option<&'b Candidate<'a>>,
}

impl Argument {
    pub(super) fn new(name: &str) -> Self {
        Self { name: name.to_owned(), is_number: false, paths: Vec::new(), kinds: 0 }
    }

    /// Notes where the conversation, or the argument's `schema`, had a value that the model gave.
    pub(super) fn note_paths(&mut self, given: &Json, seen: &Seen, schema: &Json) {
        self.is_number = given.is_number();
        self.kinds |= given.as_str().map_or(0, |text| 1 << kinds(text));
        let values = seen.steps.iter().flat_map(|step| &step.values);
        let places = values.filter(|value| self.read(&value.text).as_ref() == Some(given));
        let mut found: Vec<Digest> = places.map(|value| value.path).take(4).collect();
        if found.is_empty() && constants(schema).any(|constant| constant == *given) {
            found.push(constant_path(given));
        }
        found.into_iter().rev().for_each(|path| self.add_path(path));
    }

    pub(super) fn add_path(&mut self, path: Digest) {
        self.paths.retain(|known| *known != path);
        self.paths.insert(0, path);
        self.paths.truncate(MAX_PATHS);
    }

    /// The values that stand where this argument's have come from, the newest first.
    pub(super) fn candidates<'a>(&self, seen: &'a Seen, schema: &Json) -> Vec<Candidate<'a>> {
        let mut places = IndexMap::<&str, Vec<Place>>::new();
        for (at, step) in seen.steps.iter().enumerate() {
            for value in step.values.iter().filter(|value| self.may_take(value)) {
                if places.len() < MAX_CANDIDATES || places.contains_key(&*value.text) {
                    places.entry(&value.text).or_default().push((at, value));
                }
            }
        }
        let mut candidates = Vec::new();
        for (text, places) in places {
            let Some(value) = self.read(text) else { continue };
            // The model's own inputs only repeat a value, and do not make it news.
            let (at, newest) = *places.iter().find(|it| !it.1.is_input).unwrap_or(&places[0]);
            let beside = places.iter().take(4).flat_map(|place| neighbours(seen, *place));
            let mention = beside.map(|it| seen.mention(&it.text)).max().unwrap_or_default();
            let mention = mention.max(seen.mention(text));
            let (source, age) = (newest.source, seen.steps[at].age);
            candidates.push(Candidate { value, places, source, age, mention });
        }
        for value in constants(schema) {
            let source = constant_path(&value);
            if self.paths.contains(&source) && candidates.iter().all(|it| it.value != value) {
                let (places, age) = (Vec::new(), Age::Older);
                candidates.push(Candidate { value, places, source, age, mention: 0 });
            }
        }
        candidates
    }

    /// A prompt has many words at one path, so only those that look like earlier values count.
    fn may_take(&self, value: &Value) -> bool {
        let is_word = value.follows.is_some();
        self.paths.contains(&value.path)
            && (!is_word || self.kinds == 0 || self.kinds & 1 << kinds(&value.text) != 0)
    }

    fn read(&self, text: &str) -> Option<Json> {
        if self.is_number { text.parse().ok().map(Json::Number) } else { Some(text.into()) }
    }

    /// One alternative for each candidate, and a last one for any other value.
    pub(super) fn alternatives(&self, candidates: &[Candidate], at: &Position) -> Vec<Alternative> {
        let this = feature_of(at.tool, &self.name);
        let calls = at.reply.iter().rev().chain(at.seen.calls()).filter(|it| it.tool == at.tool);
        let given: Vec<&Json> = calls.filter_map(|call| call.input.get(&self.name)).collect();
        let latest = candidates.iter().find(|it| given.first() == Some(&&it.value));
        let is_used = |candidate: &Candidate| given.contains(&&candidate.value);

        let mut alternatives = Vec::new();
        for (index, candidate) in candidates.iter().enumerate() {
            let is_rival = |other: &&Candidate| other.source == candidate.source && !is_used(other);
            let rank = candidates[..index].iter().filter(is_rival).count().min(2);
            let is_last = !candidates[index + 1..].iter().any(|it| is_rival(&it));
            let (used, age) = (is_used(candidate), candidate.age as usize);

            let mut alternative = Alternative::default();
            // Each of these is learned for this argument, and for all arguments together.
            let shared = [
                Digest::of("used").and(used),
                Digest::of("age").and(age).and(used),
                Digest::of("rank").and(rank).and(used),
                Digest::of("last").and(is_last).and(used),
                Digest::of("mention").and(candidate.mention).and(used),
                near_previous(nearness(at.previous, candidate)),
                Digest::of("latest").and(nearness(latest, candidate)).and(at.reply.is_empty()),
            ];
            for feature in shared {
                alternative.add(feature);
                alternative.add(this.and(feature));
            }
            alternative.add(this.and(candidate.source));
            alternative.add(this.and(candidate.source).and(used).and(age));
            alternative.add(this.and(candidate.source).and(used).and(at.seen.trigger()));
            if let Some((_, value)) = candidate.places.first() {
                alternative.add(this.and(shape(&value.text)));
                alternative.add(this.and(shape(&value.text)).and(value.text.len()));
                if let Some([one_before, two_before]) = value.follows {
                    alternative.add(this.then("follows").and(one_before));
                    alternative.add(this.then("follows").and(one_before).and(two_before));
                }
            }
            alternatives.push(alternative);
        }
        let mut other = Alternative::default();
        other.add(this.then("other"));
        alternatives.push(other);
        alternatives
    }
}

/// What the features of one argument begin with.
pub(super) fn feature_of(tool: &str, argument: &str) -> Digest {
    Digest::of(tool).then(argument)
}

/// The feature "its value stands this [near](nearness) to that of the call's previous argument".
pub(super) fn near_previous(nearness: usize) -> Digest {
    Digest::of("previous").and(nearness)
}

/// The other values of the same item of a list, such as a product's name beside its id.
fn neighbours<'a>(seen: &'a Seen, (at, value): Place<'a>) -> impl Iterator<Item = &'a Value> {
    let is_item = value.follows.is_none() && !value.position.is_empty();
    let values = seen.steps[at].values.iter().filter(move |_| is_item);
    values.filter(|it| it.position == value.position && it.list == value.list)
}

/// How `candidate` stands to `other`: 4 right after it in a list or a text, 3 in the same item, 2
/// further on, 1 elsewhere in the same prompt or call, and 0 apart. 5 if there is no other, and 6 if
/// they are the same.
fn nearness(other: Option<&Candidate>, candidate: &Candidate) -> usize {
    let Some(other) = other else { return 5 };
    if other.value == candidate.value {
        return 6;
    }
    let between = |(at, one): &Place, (also_at, two): &Place| {
        let steps = one.position.last().zip(two.position.last()).filter(|_| one.list == two.list);
        match steps {
            _ if at != also_at => 0,
            Some((one, two)) if one + 1 == *two => 4,
            Some(_) if one.position == two.position => SAME_ITEM,
            Some((one, two)) if one < two => 2,
            _ => 1,
        }
    };
    let pairs = other
        .places
        .iter()
        .take(8)
        .flat_map(|one| candidate.places.iter().take(8).map(move |two| between(one, two)));
    pairs.max().unwrap_or_default()
}

/// Which kinds of character a text has, one bit each: digits, capitals, other letters, and the rest.
fn kinds(text: &str) -> usize {
    text.chars().fold(0, |kinds, c| kinds | 1 << kind(c))
}

fn kind(c: char) -> usize {
    let kinds = [c.is_numeric(), c.is_uppercase(), c.is_alphabetic()];
    kinds.iter().position(|is| *is).unwrap_or(kinds.len())
}

/// Which kinds of character a value has, and which comes first.
fn shape(text: &str) -> Digest {
    Digest::of("shape").and(kinds(text)).and(text.chars().next().map_or(0, kind))
}

/// The values that can be learned as an argument's constants. They come from its schema, or are
/// too common to be anybody's data, so the learner need not keep what a conversation held.
fn constants(schema: &Json) -> impl Iterator<Item = Json> {
    let lists = ["enum", "examples"].into_iter().filter_map(|key| schema[key].as_array());
    let listed = lists.flatten().chain(["const", "default"].map(|key| &schema[key])).cloned();
    let described = words(schema["description"].as_str().unwrap_or_default()).map(Json::from);
    let common = (0..=MAX_CONSTANT).map(Json::from).chain([true.into(), false.into(), Json::Null]);
    common.chain(listed.chain(described).take(MAX_CANDIDATES))
}

fn constant_path(value: &Json) -> Digest {
    match value.as_u64() {
        Some(number) => Digest::of("{constant}").and(number as usize),
        None => Digest::of("{constant}").then(&value.to_string()),
    }
}
