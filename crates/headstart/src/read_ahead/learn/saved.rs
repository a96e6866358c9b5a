//! A learner as text. Each format that has been released must load for ever.
//!
//! Format 2 is the serialized [`Knowledge`]. Its weights are found by digests of features, so a
//! feature that changes its meaning needs a new name. Format 1 held patterns with hit rates, which
//! become forms and weights.

use serde::{Deserialize, Serialize};

use super::{
    argument::{self, SAME_ITEM, near_previous},
    digest::Digest,
    knowledge::Knowledge,
    reply,
    seen::trigger,
    values::source,
};
use crate::error::{Error, ErrorKind};

const FORMAT: u32 = 2;

pub(super) fn write(knowledge: &Knowledge) -> String {
    #[derive(Serialize)]
    struct Saved<'a> {
        format: u32,
        #[serde(flatten)]
        knowledge: &'a Knowledge,
    }
    serde_json::to_string(&Saved { format: FORMAT, knowledge })
        .expect("names and numbers always serialize")
}

pub(super) fn read(saved: &str) -> Result<Knowledge, Error> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let saved = saved.trim_start_matches('\u{feff}');
    let knowledge = match serde_json::from_str::<Header>(saved).map_err(damaged)?.format {
        1 => from_patterns(serde_json::from_str(saved).map_err(damaged)?)?,
        FORMAT => serde_json::from_str(saved).map_err(damaged)?,
        format => {
            let message = format!(
                "the saved learner is in format {format}, and this release reads formats 1 and {FORMAT}"
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
    };
    if knowledge.is_sound() { Ok(knowledge) } else { Err(damaged("it is out of bounds")) }
}

fn damaged(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Config, format!("the saved learner is damaged: {why}"))
}

#[derive(Deserialize)]
struct Format1 {
    patterns: Vec<Scored>,
}

#[derive(Deserialize)]
struct Scored {
    pattern: Pattern,
    score: Score,
}

/// "After a call of `after`, or a prompt, the model calls `tool` with these arguments."
#[derive(Deserialize)]
struct Pattern {
    after: Option<String>,
    tool: String,
    arguments: Vec<PatternArgument>,
}

#[derive(Deserialize)]
struct PatternArgument {
    name: String,
    from: Origin,
    path: Digest,
    is_number: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Origin {
    Trigger,
    /// The latest call of this tool, or the latest prompt.
    Earlier(Option<String>),
}

#[derive(Deserialize)]
struct Score {
    hits: f32,
    tries: f32,
}

fn from_patterns(Format1 { mut patterns }: Format1) -> Result<Knowledge, Error> {
    let mut knowledge = Knowledge::default();
    // What is added last is kept longest.
    patterns.sort_by(|one, other| one.score.hits.total_cmp(&other.score.hits));
    for Scored { pattern, score: Score { hits, tries } } in patterns {
        if !(0.0..=tries).contains(&hits) {
            return Err(damaged(format!("a pattern has {hits} hits in {tries} tries")));
        }
        let Pattern { after, tool, arguments } = pattern;
        let names: Vec<&str> = arguments.iter().map(|it| it.name.as_str()).collect();
        let Some(form) = knowledge.form(&tool, &names) else { continue };
        for known in &mut form.arguments {
            if let Some(given) = arguments.iter().find(|given| given.name == known.name) {
                known.is_number = given.is_number;
                known.add_path(given.path);
            }
        }
        let odds = (hits + 1.0) / (tries - hits + 1.0);
        knowledge.weights.raise(reply::feature_of(&tool, trigger(after.as_deref())), odds.ln());
        for PatternArgument { name, from, path, .. } in &arguments {
            let origin = if let Origin::Earlier(earlier) = from { earlier } else { &after };
            let this = argument::feature_of(&tool, name);
            knowledge.weights.raise(this.and(source(origin.as_deref(), *path)), hits.ln_1p());
            // A pattern took all of a call's arguments from the same item of a list.
            knowledge.weights.raise(this.and(near_previous(SAME_ITEM)), hits.ln_1p());
        }
    }
    Ok(knowledge)
}
