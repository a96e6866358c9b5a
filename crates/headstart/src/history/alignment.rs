//! Compares text that was spoken with text that was written. Only letters and digits count, in
//! either case, because speech changes all else.

/// What it costs an alignment to pass over written text, in letters that must match afterwards.
/// Filler shares short words with any answer.
const JUMP_COST: i32 = 8;
/// What it costs to pass over heard text, such as filler.
const FILLER_COST: i32 = 1;
/// An inexact alignment takes time in proportion to the product of these: it looks at the end of
/// what was heard, and the start of what was written.
const MAX_HEARD_LETTERS: usize = 512;
const MAX_WRITTEN_LETTERS: usize = 16 << 10;

/// A letter or a digit of a text.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Letter {
    /// In upper case.
    pub(crate) value: char,
    /// The byte offset of its end in the text.
    pub(crate) end: usize,
    pub(crate) starts_word: bool,
    pub(crate) starts_sentence: bool,
}

pub(crate) fn letters(text: &str) -> Vec<Letter> {
    let mut letters = Vec::new();
    let (mut starts_word, mut starts_sentence) = (true, true);
    for (at, written) in text.char_indices() {
        if !written.is_alphanumeric() {
            starts_word = true;
            starts_sentence |= ".!?\n。！？".contains(written);
            continue;
        }
        // Many scripts that have no case put no spaces between their words.
        let is_word = written.is_alphabetic() && !written.is_lowercase() && !written.is_uppercase();
        starts_word |= is_word;
        for value in written.to_uppercase() {
            let end = at + written.len_utf8();
            letters.push(Letter { value, end, starts_word, starts_sentence });
            (starts_word, starts_sentence) = (false, false);
        }
        starts_word = is_word;
    }
    letters
}

/// How many letters the two begin with in common.
pub(crate) fn common_start(one: &[Letter], other: &[Letter]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one.value == other.value).count()
}

/// Whether no word goes on at this position.
pub(crate) fn is_between_words(text: &[Letter], at: usize) -> bool {
    text.get(at).is_none_or(|next| next.starts_word)
}

/// The positions at which a word of `text` begins that `part` spells from there on.
pub(super) fn occurrences(text: &[Letter], part: &[Letter]) -> impl Iterator<Item = usize> {
    let starts = 0..(text.len() + 1).saturating_sub(part.len()).min(MAX_WRITTEN_LETTERS);
    starts.filter(|&at| is_between_words(text, at) && common_start(&text[at..], part) == part.len())
}

/// The last letters that two texts share, as a count of letters in each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Reach {
    pub(super) written: usize,
    pub(super) heard: usize,
}

/// How far into `written` a listener had come who has `heard` this. When in doubt, it is less far.
pub(super) fn reach(written: &[Letter], heard: &[Letter]) -> Reach {
    if heard.is_empty() {
        return Reach::default();
    }
    if let Some(at) = occurrences(written, heard).next() {
        return Reach { written: at + heard.len(), heard: heard.len() };
    }
    align(&written[..written.len().min(MAX_WRITTEN_LETTERS)], heard)
}

/// The end of the best local alignment. It is a chain of stretches of whole words that match, and
/// scores one for each of their letters, less the costs of the gaps between them.
fn align(written: &[Letter], heard: &[Letter]) -> Reach {
    // Both are indexed by the number of written letters that the chain has passed. The last stretch
    // of an open chain ends at the current heard letter, and that of a closed one before it.
    let mut open: Vec<Option<i32>> = vec![None; written.len() + 1];
    let mut closed = open.clone();
    closed[0] = Some(0);
    let (mut best_score, mut best) = (0, Reach::default());
    for row in heard.len().saturating_sub(MAX_HEARD_LETTERS)..heard.len() {
        let filler_cost = if row == 0 { 0 } else { FILLER_COST };
        let (mut diagonal, mut best_before) = (None, 0);
        for (at, letter) in written.iter().enumerate() {
            let mut score = std::mem::replace(&mut diagonal, open[at + 1]);
            best_before = best_before.max(closed[at].unwrap_or(0));
            if letter.starts_word && heard[row].starts_word {
                let after_filler = closed[at].map(|score| score - filler_cost);
                score = score.max(after_filler).max(Some(best_before - JUMP_COST));
            }
            open[at + 1] = score.filter(|_| letter.value == heard[row].value).map(|it| it + 1);
        }
        for (passed, score) in open.iter().enumerate() {
            let Some(score) = *score else { continue };
            let ends_words = is_between_words(heard, row + 1) && is_between_words(written, passed);
            // Speech can be stopped in the middle of a word.
            if ends_words || row + 1 == heard.len() {
                closed[passed] = closed[passed].max(Some(score));
                if score > best_score {
                    (best_score, best) = (score, Reach { written: passed, heard: row + 1 });
                }
            }
        }
    }
    best
}
