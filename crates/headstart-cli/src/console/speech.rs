//! The text of one reply, on its way to standard output.

use std::{collections::HashMap, mem};

use super::escape;

/// Gives each byte of a reply's text once and in order, escaped, even if some deltas are lost.
#[derive(Debug, Default)]
pub(super) struct Speech {
    /// How many bytes of each block have been given.
    given: HashMap<usize, usize>,
    /// After a loss the deltas cannot be trusted, so the rest comes from whole blocks.
    has_gap: bool,
    /// Whether the text so far ends in a carriage return, whose line feed may come next.
    held_return: bool,
}

impl Speech {
    pub(super) fn has_begun(&self) -> bool {
        !self.given.is_empty()
    }

    pub(super) fn mark_gap(&mut self) {
        self.has_gap = true;
    }

    pub(super) fn delta(&mut self, block: usize, text: &str) -> String {
        if self.has_gap { String::new() } else { self.give(block, text) }
    }

    /// What has not been given yet of a block that is now whole.
    pub(super) fn rest(&mut self, block: usize, whole: &str) -> String {
        let given = self.given.get(&block).copied().unwrap_or(0);
        self.give(block, whole.get(given..).filter(|_| self.has_gap).unwrap_or_default())
    }

    fn give(&mut self, block: usize, text: &str) -> String {
        *self.given.entry(block).or_default() += text.len();
        let mut text = if mem::take(&mut self.held_return) { "\r" } else { "" }.to_owned() + text;
        if text.ends_with('\r') {
            self.held_return = text.pop().is_some();
        }
        escape::prose(&text)
    }
}
