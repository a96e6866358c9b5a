//! Tells whether two transcripts of a turn have the same words.

/// Whether the texts differ only in letter case, white space and the punctuation of sentences.
///
/// A word with a digit must match exactly, and so must the word after it, which may be its unit:
/// `5 mW` is not `5 MW`, and `1,500` is not `1.500`. So must a word with a capital after its first
/// letter, since the number before a unit may be spelt out.
pub(crate) fn has_same_words(one: &str, other: &str) -> bool {
    words(one) == words(other)
}

fn words(text: &str) -> Vec<String> {
    let is_numeric = |word: &str| word.contains(char::is_numeric);
    let pieces: Vec<&str> = text.split_whitespace().collect();
    let mut words = Vec::new();
    for (at, piece) in pieces.iter().enumerate() {
        let follows_number = pieces[..at].last().is_some_and(|before| is_numeric(before));
        let precedes_number = pieces.get(at + 1).is_some_and(|next| is_numeric(next));
        // In `1, 500` the comma may be part of one number.
        let word = match is_numeric(piece) && precedes_number {
            true => piece,
            false => piece.trim_start_matches(['¿', '¡']).trim_end_matches(SENTENCE_PUNCTUATION),
        };
        let has_inner_capital = word.chars().skip(1).any(char::is_uppercase);
        if is_numeric(word) || follows_number || has_inner_capital {
            words.push(word.to_owned());
        } else {
            words.push(word.to_lowercase());
        }
        // Punctuation that stands alone between numbers may be a separator, too.
        if word.is_empty() {
            words.pop();
            words.extend((follows_number && precedes_number).then(|| piece.to_string()));
        }
    }
    words
}

const SENTENCE_PUNCTUATION: [char; 11] =
    ['.', ',', '!', '?', ';', ':', '…', '。', '，', '！', '？'];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_case_and_the_punctuation_of_sentences_are_ignored() {
        let same = [
            ("where is order 7", "Where is order 7?"),
            ("yes  please", "Yes, please."),
            ("dónde está", "¿Dónde está ?"),
            ("it is 5 kg", "It is 5 kg."),
        ];
        let different = [
            ("set it to -5", "set it to 5"),
            ("set it to - 5", "set it to 5"),
            ("pay 1,500", "pay 1.500"),
            ("pay 1, 500", "pay 1 500"),
            ("pay 1 . 5", "pay 1 5"),
            ("pay .5", "pay 5"),
            ("5 mW", "5 MW"),
            ("5mb", "5MB"),
            ("five mW", "five MW"),
            ("pay $5", "pay €5"),
            ("take 5%", "take 5"),
            ("we're here", "were here"),
        ];
        for (one, other) in same {
            assert!(has_same_words(one, other), "{one:?} {other:?}");
        }
        for (one, other) in different {
            assert!(!has_same_words(one, other), "{one:?} {other:?}");
        }
    }
}
