//! Works out which of a run's words had been heard when the user talked over it.

use std::collections::BTreeMap;

use super::{
    Entry, History, Said,
    alignment::{Letter, common_start, is_between_words, letters, occurrences, reach},
};
use crate::{event::RunId, message::Block};

/// The text of one reply, or of words that the application said.
struct Piece {
    /// Its place, as [`Entry::Heard`] counts.
    place: usize,
    text: String,
    letters: Vec<Letter>,
    is_said: bool,
    /// How many of the letters were heard.
    heard: usize,
}

impl Piece {
    fn new(place: usize, text: String, is_said: bool) -> Self {
        Self { place, letters: letters(&text), text, is_said, heard: 0 }
    }

    fn is_whole(&self) -> bool {
        self.heard == self.letters.len()
    }

    /// How many bytes were heard, with the punctuation that ends the last word.
    fn heard_bytes(&self) -> usize {
        let Some(last) = self.letters[..self.heard].last() else { return 0 };
        let is_next_word = |next: char| next.is_whitespace() || next.is_alphanumeric();
        self.text[last.end..].find(is_next_word).map_or(self.text.len(), |gap| last.end + gap)
    }
}

impl History {
    /// The entries that leave only what was `heard` of the words of `run`.
    pub(crate) fn hearing(&self, run: RunId, heard: &str) -> Vec<Entry> {
        let mut pieces = self.pieces_of(run);
        let matched_bytes = mark_heard(&mut pieces, heard);
        let cut = pieces.iter().filter(|piece| !piece.is_whole());
        let kept: BTreeMap<_, _> = cut.map(|piece| (piece.place, piece.heard_bytes())).collect();

        // Other words are the best record there is if none of the run's were recognised, or if they
        // came after all of them. Elsewhere they are likely the run's own, as a voice reads them.
        let unmatched = heard[matched_bytes..].trim_start_matches(|it: char| !it.is_alphanumeric());
        let is_new = !unmatched.is_empty() && (matched_bytes == 0 || kept.is_empty());
        let added = (is_new && self.last_speaker() == Some(run))
            .then(|| Said::new(run, unmatched.trim_end()));

        let mut entries = Vec::from_iter((!kept.is_empty()).then_some(Entry::Heard { kept }));
        entries.extend(self.answering(Vec::from_iter(added)));
        entries
    }

    /// The words of `run`, in the order in which they were spoken.
    fn pieces_of(&self, run: RunId) -> Vec<Piece> {
        let mut pieces: Vec<Piece> = Vec::new();
        let mut add = |piece: Piece, is_early: bool| {
            let last_reply = pieces.iter().rposition(|it| !it.is_said).filter(|_| is_early);
            pieces.insert(last_reply.unwrap_or(pieces.len()), piece);
        };
        for (&index, speaker) in self.speakers.iter().filter(|(_, speaker)| speaker.run == run) {
            let message = &self.messages[index];
            add(Piece::new(index, message.text(), message.is_said()), speaker.is_early);
        }
        if let Some(round) = self.round.as_ref().filter(|round| round.run == Some(run)) {
            let text = round.reply.iter().flatten().filter_map(Block::as_text).collect();
            add(Piece::new(self.messages.len(), text, false), false);
        }
        let held = (self.messages.len() + 1..).zip(&self.held.words);
        for (place, said) in held.filter(|(_, said)| said.run == run) {
            add(Piece::new(place, said.text.clone(), true), said.is_early);
        }
        pieces
    }

    fn last_speaker(&self) -> Option<RunId> {
        let held = self.held.words.last().map(|said| said.run);
        let suspended = self.round.as_ref().and_then(|round| round.run);
        held.or(suspended).or(self.speakers.values().next_back().map(|speaker| speaker.run))
    }
}

/// Sets how much of each piece was heard. Returns the offset in `heard` at which the last match ends.
///
/// A voice may play filler in the middle of a reply, or skip it. So what was said is matched by
/// itself, and the rest against the replies.
fn mark_heard(pieces: &mut [Piece], heard: &str) -> usize {
    let mut heard = letters(heard);
    let (earlier, pieces) = pieces.split_at_mut(first_piece(pieces, &heard));
    earlier.iter_mut().for_each(|piece| piece.heard = piece.letters.len());
    let mut matched_bytes = 0;
    let mut take = |heard: &mut Vec<Letter>, range| {
        let last = heard.drain(range).next_back();
        matched_bytes = matched_bytes.max(last.map_or(0, |last: Letter| last.end));
    };

    for piece in pieces.iter_mut().filter(|piece| piece.is_said) {
        let length = piece.letters.len();
        let found =
            occurrences(&heard, &piece.letters).find(|at| is_between_words(&heard, at + length));
        if let Some(at) = found {
            take(&mut heard, at..at + length);
            piece.heard = length;
        }
    }

    let replies = pieces.iter().filter(|piece| !piece.is_said);
    let written: Vec<Letter> = replies.flat_map(|piece| piece.letters.iter().copied()).collect();
    let reached = reach(&written, &heard);
    take(&mut heard, 0..reached.heard);
    let mut left = reached.written;
    for piece in pieces {
        if !piece.is_said {
            piece.heard = left.min(piece.letters.len());
            left -= piece.heard;
        } else if left > 0 {
            piece.heard = piece.letters.len();
        } else if !piece.is_whole() {
            let reached = reach(&piece.letters, &heard);
            take(&mut heard, 0..reached.heard);
            piece.heard = reached.written;
        }
    }
    matched_bytes
}

/// The piece that `heard` begins with, if that is plain to see, or else the first. A voice may report
/// only what it has played since its last pause.
fn first_piece(pieces: &[Piece], heard: &[Letter]) -> usize {
    let (mut first, mut longest) = (0, 0);
    for (at, piece) in pieces.iter().enumerate() {
        let same = common_start(&piece.letters, heard);
        let is_sure =
            same == heard.len() || (same == piece.letters.len() && is_between_words(heard, same));
        if same > longest {
            (first, longest) = (if is_sure { at } else { first }, same);
        }
    }
    first
}
