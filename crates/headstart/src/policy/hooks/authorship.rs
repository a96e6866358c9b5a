//! Tells the user's words from what the prompt hooks made of them.

use std::collections::HashSet;

use crate::message::{Author, Block};

const GAP: &str = "…";

/// Marks each of the `vetted` blocks that the user has not `typed` as a hook's.
///
/// A hook may add what the user must not see, and take out what must not be stored, within one
/// block. So of a changed text, only the words that are in both versions count as the user's.
pub(super) fn credit_hooks(mut typed: Vec<Block>, mut vetted: Vec<Block>) -> Vec<Block> {
    for block in &mut vetted {
        match typed.iter().position(|own| own == block) {
            Some(position) => _ = typed.remove(position),
            None => *block = block.clone().with_author(Author::Hook),
        }
    }
    for text in typed.iter().filter_map(Block::as_text).filter(|text| !text.trim().is_empty()) {
        let changed = vetted.iter_mut().filter(|block| block.added_by() == Some(&Author::Hook));
        let rewrites =
            changed.filter_map(|block| Some((words_left(text, block.as_text()?), block)));
        if let Some((words, block)) = rewrites.max_by_key(|(words, _)| words.replace(GAP, "").len())
        {
            *block = block.clone().with_author(Author::Rewritten(words.into()));
        }
    }
    vetted
}

/// `typed`, with a gap for each stretch of words that `rewritten` lacks.
fn words_left(typed: &str, rewritten: &str) -> String {
    if rewritten.contains(typed.trim()) {
        return typed.to_owned();
    }
    let kept: HashSet<String> = letter_runs(rewritten).collect();
    let mut left = String::new();
    let mut is_in_gap = false;
    for word in typed.split_inclusive(char::is_whitespace) {
        if letter_runs(word).all(|run| kept.contains(&run)) {
            left += word;
            is_in_gap = false;
        } else if !is_in_gap {
            left.extend([GAP, " "]);
            is_in_gap = true;
        }
    }
    left.trim_end().to_owned()
}

fn letter_runs(text: &str) -> impl Iterator<Item = String> {
    let runs = text.split(|letter: char| !letter.is_alphanumeric());
    runs.filter(|run| !run.is_empty()).map(str::to_lowercase)
}
