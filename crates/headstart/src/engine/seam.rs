//! Joins a reply to the spoken words of a broken one, so that the two sound like one.
//!
//! The model is told to go on, and may still begin its answer or its sentence again. So the start of
//! its text is held back for as long as it repeats what was spoken, and left out if it does.

use futures_util::{StreamExt, stream};

use crate::{
    history::{Letter, common_start, is_between_words, letters},
    message::Block,
    model::{ModelEvent, ReplyStream},
};

/// The `events` of a reply that goes on from `spoken`.
pub(super) fn join(spoken: &str, events: ReplyStream) -> ReplyStream {
    if spoken.is_empty() {
        return events;
    }
    let (letters, spoken) = (letters(spoken), spoken.to_owned());
    let mut seam = Seam { spoken, letters, first_text: None, held: Some(String::new()) };
    Box::pin(events.flat_map(move |mut event| {
        let released = event.as_mut().ok().and_then(|event| seam.pass(event));
        stream::iter(released.map(Ok).into_iter().chain([event]))
    }))
}

struct Seam {
    spoken: String,
    letters: Vec<Letter>,
    /// The position of the reply's first text.
    first_text: Option<usize>,
    /// That text so far, until it is known where its new words begin.
    held: Option<String>,
}

impl Seam {
    /// Changes an event of the first text. Returns any held text that has to go before the event.
    fn pass(&mut self, event: &mut ModelEvent) -> Option<ModelEvent> {
        match event {
            ModelEvent::Text(at, piece) if *self.first_text.get_or_insert(*at) == *at => {
                let text = self.held.take()? + piece;
                // Only white space and punctuation can make a repetition this long.
                let is_whole = text.len() > 2 * self.spoken.len() + 64;
                let new_words = self.new_words(&text, is_whole);
                self.held = new_words.is_none().then_some(text);
                *piece = new_words.unwrap_or_default();
                None
            }
            ModelEvent::Block(at, Block::Text(whole))
                if *self.first_text.get_or_insert(*at) == *at =>
            {
                whole.text = self.new_words(&whole.text, true)?;
                self.release()
            }
            ModelEvent::Text(..)
            | ModelEvent::Block(..)
            | ModelEvent::CallStart(..)
            | ModelEvent::Fallback(..)
            | ModelEvent::End(_) => self.release(),
            _ => None,
        }
    }

    fn release(&mut self) -> Option<ModelEvent> {
        let (at, text) = (self.first_text?, self.held.take()?);
        Some(ModelEvent::Text(at, self.new_words(&text, true)?))
    }

    /// What `text` adds to the spoken words. `None` if that depends on what is still to come.
    fn new_words(&self, text: &str, is_whole: bool) -> Option<String> {
        let (old, new) = (&self.letters, letters(text));
        let mut repeated = 0;
        let mut is_at_break = false;
        for start in (0..old.len()).filter(|at| old[*at].starts_sentence) {
            let same = common_start(&old[start..], &new);
            if same == new.len() && !is_whole {
                return None;
            }
            let count = repetition(&old[start..], &new, same);
            if count > repeated {
                (repeated, is_at_break) = (count, start + count == old.len());
            }
        }
        let mut rest = text;
        if let Some(last) = new[..repeated].last() {
            rest = &text[last.end..];
            if is_at_break && self.spoken.ends_with(char::is_alphanumeric) {
                return Some(rest.to_owned());
            }
            // The punctuation after the repeated words has been spoken too.
            let gap = &rest[..rest.find(char::is_alphanumeric).unwrap_or(rest.len())];
            rest = rest[gap.find(char::is_whitespace).unwrap_or(gap.len())..].trim_start();
        }
        let starts_word = !rest.is_empty() && !rest.starts_with(is_separator);
        let space =
            if starts_word && !self.spoken.ends_with(char::is_whitespace) { " " } else { "" };
        Some(format!("{space}{rest}"))
    }
}

fn is_separator(next: char) -> bool {
    next.is_whitespace() || ".,;:!?".contains(next)
}

/// How many of the `same` letters with which `old` and `new` begin are a repetition: all of `old`,
/// or whole sentences of it.
fn repetition(old: &[Letter], new: &[Letter], same: usize) -> usize {
    // A number may well have the same digits twice.
    if old[..same].iter().all(|letter| letter.value.is_numeric()) {
        return 0;
    }
    let has_two_words = old[1..same].iter().any(|letter| letter.starts_word);
    if same == old.len() && (has_two_words || is_between_words(new, same)) {
        return same;
    }
    let ends_sentence = |at: &usize| {
        old.get(*at).is_some_and(|it| it.starts_sentence) && is_between_words(new, *at)
    };
    (1..=same).rev().find(ends_sentence).unwrap_or(0)
}
