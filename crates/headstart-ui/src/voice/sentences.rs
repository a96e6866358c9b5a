//! Gathers streamed text into sentences.

/// Text that runs on for longer than this with no end of a sentence is cut between two words.
const MAX_SENTENCE_BYTES: usize = 500;

/// The text that has not made a whole sentence yet.
#[derive(Debug)]
pub(super) struct Sentences {
    /// The code of the language whose abbreviations apply.
    pub(super) language: String,
    open: String,
}

impl Sentences {
    pub(super) fn new(language: &str) -> Self {
        Self { language: language.to_owned(), open: String::new() }
    }

    /// Adds text, and returns the sentences that it completes. A full stop at the very end completes
    /// none, because "3." may go on as "3.50", and "example." as "example.com".
    pub(super) fn push(&mut self, text: &str) -> Vec<String> {
        self.open.push_str(text);
        let decided = self.up_to_open_number().unwrap_or(&self.open);
        let mut pieces = sentencex::get_sentence_boundaries(&self.language, decided);
        let last_start = pieces.pop().map_or(0, |last| last.start_byte);
        let mut whole: Vec<String> = pieces.iter().filter_map(|it| speakable(it.text)).collect();
        self.open.drain(..last_start);

        if !self.open.ends_with('.') && self.ends_a_sentence() {
            whole.extend(self.take_rest());
        }
        let mut rest = self.open.as_str();
        while rest.len() > MAX_SENTENCE_BYTES {
            let most = rest.floor_char_boundary(MAX_SENTENCE_BYTES);
            let space = rest[..most].rfind(char::is_whitespace).filter(|&at| at > 0);
            let (head, tail) = rest.split_at(space.unwrap_or(most));
            whole.extend(speakable(head));
            rest = tail;
        }
        self.open = rest.to_owned();
        whole
    }

    /// The open text, if the model has stopped after what reads as the end of a sentence.
    pub(super) fn take_if_whole(&mut self) -> Option<String> {
        if self.ends_a_sentence() { self.take_rest() } else { None }
    }

    /// The open text, whole or not.
    pub(super) fn take_rest(&mut self) -> Option<String> {
        speakable(&std::mem::take(&mut self.open))
    }

    /// The open text up to a number and its full stop, if no whole word follows them. Only that word
    /// tells the end of a sentence from an ordinal, as in the German "3. Mai".
    fn up_to_open_number(&self) -> Option<&str> {
        let head = self.open.trim_end_matches(char::is_alphabetic).trim_end_matches(' ');
        head.strip_suffix('.')?.ends_with(|c: char| c.is_ascii_digit()).then_some(head)
    }

    /// Whether a name that came next would begin a new sentence. After "Dr." it would not.
    fn ends_a_sentence(&self) -> bool {
        const NAME: &str = "Smith";
        let probe = format!("{} {NAME}", self.open);
        let pieces = sentencex::segment(&self.language, &probe);
        self.up_to_open_number().is_none() && pieces.last().is_some_and(|last| last.trim() == NAME)
    }
}

/// The text without the space around it, unless it has nothing to pronounce.
fn speakable(text: &str) -> Option<String> {
    text.contains(char::is_alphanumeric).then(|| text.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    fn read<'a>(language: &str, deltas: impl IntoIterator<Item = &'a str>) -> Vec<String> {
        let mut sentences = Sentences::new(language);
        let mut whole: Vec<String> = deltas.into_iter().flat_map(|it| sentences.push(it)).collect();
        whole.extend(sentences.take_rest());
        whole
    }

    #[test]
    fn sentences_are_the_same_whole_and_letter_by_letter() {
        let cases = [
            ("en", "Dr. Lee is in at 9.30 today.|It costs $3.50, e.g. by card.|Is that fine?"),
            ("en", "See example.com for Mr. Day's order.|It is number 7.|Thanks!|Bye"),
            ("de", "Das ist z.B. am 3. Mai möglich.|Passt das?"),
            ("en", "ご注文は明日届きます。|よろしいですか？|はい"),
            ("zh", "价格是3.5元。|谢谢！"),
            ("hi", "आपका ऑर्डर कल आएगा।|धन्यवाद।"),
        ];
        for (language, case) in cases {
            let expected: Vec<&str> = case.split('|').collect();
            let text = case.replace('|', if case.contains(' ') { " " } else { "" });
            assert_eq!(read(language, [text.as_str()]), expected);
            assert_eq!(read(language, text.split_inclusive(|_| true)), expected);
        }
    }

    #[test]
    fn a_sentence_is_let_go_as_soon_as_its_end_is_certain() {
        for text in ["Hello!", "Which day?", "はい。", "Sure. ", "Your order\n\n"] {
            assert_eq!(Sentences::new("en").push(text), [text.trim()]);
        }
        for (text, after_a_pause) in
            [("Let me look.", true), ("Ask Dr.", false), ("It costs 3.", false), ("Well,", false)]
        {
            let mut sentences = Sentences::new("en");
            assert!(sentences.push(text).is_empty(), "{text}");
            assert_eq!(sentences.take_if_whole().is_some(), after_a_pause, "{text}");
        }
    }

    /// The segmenter leaves out some of the breaks between the paragraphs of a text over 10 KiB.
    #[test]
    fn a_long_text_that_comes_at_once_is_read_once() {
        for sentence in ["It comes on Friday!", "明日届きます。"] {
            let sentences = vec![sentence; 2000];
            assert_eq!(read("en", [sentences.join("\n\n").as_str()]), sentences);
            assert_eq!(
                read("en", [(sentences.join("\n\n") + "Bye").as_str()]).concat(),
                sentences.concat() + "Bye"
            );
        }
    }

    proptest! {
        #![proptest_config(Config {
            cases: 200,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn no_letter_is_lost_and_little_is_held(
            deltas in prop::collection::vec("[aB3 .?\n\"(。語…]{0,12}|[語x]{200}|\\PC{0,4}", 0..20),
        ) {
            let (mut sentences, mut whole) = (Sentences::new("en"), Vec::new());
            for delta in &deltas {
                whole.extend(sentences.push(delta));
                prop_assert!(sentences.open.len() <= MAX_SENTENCE_BYTES);
            }
            whole.extend(sentences.take_rest());
            let letters = |texts: &[String]| texts.concat().replace(|c: char| !c.is_alphanumeric(), "");
            prop_assert_eq!(letters(&whole), letters(&deltas));
        }
    }
}
