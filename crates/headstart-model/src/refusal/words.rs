//! The text of an error, in a form that is easy to ask questions of.
//!
//! No recovery depends on a phrase. The phrases here only say which change to try first.

/// A text, without regard to case or punctuation.
#[derive(Debug)]
pub struct Words {
    lower_case: String,
    /// The runs of letters and digits, with one space before and after each.
    spaced: String,
}

impl Words {
    /// Splits an error's text into words.
    pub fn new(text: &str) -> Self {
        let lower_case = text.to_lowercase();
        let mut spaced = " ".to_owned();
        for word in lower_case.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty()) {
            spaced.extend([word, " "]);
        }
        Self { lower_case, spaced }
    }

    pub(super) fn lower_case(&self) -> &str {
        &self.lower_case
    }

    /// Whether the text has any of these phrases. `"max tokens"` also finds `max_tokens`, and a
    /// phrase that begins or ends with a space does so at the edge of a word.
    pub fn says(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.spaced.contains(phrase))
    }

    /// Whether the text has this name of a field, as whole words.
    pub(super) fn names(&self, field: &str) -> bool {
        let field = Self::new(field).spaced;
        field.len() > 1 && self.spaced.contains(&field)
    }

    /// Like [`names`](Self::names), but a name that is also a plain word does not count in the middle
    /// of a sentence, as in "please include the request id".
    pub(super) fn singles_out(&self, field: &str) -> bool {
        let in_sentences = self.lower_case.matches(&format!(" {field} ")).count();
        let is_set_apart = self.lower_case.matches(field).count() > in_sentences;
        self.names(field) && (field.contains('_') || is_set_apart)
    }

    /// The whole numbers, such as `4096` and `256,000`. Digits in an id or a date are none.
    pub(super) fn numbers(&self) -> Vec<u64> {
        let mut numbers = Vec::new();
        for word in self.lower_case.split(|c: char| !c.is_alphanumeric() && !",.-_".contains(c)) {
            let groups: Vec<&str> = word.trim_matches([',', '.']).split(',').collect();
            if groups[1..].iter().all(|group| group.len() == 3) {
                numbers.extend(groups.concat().parse::<u64>());
            } else {
                numbers.extend(groups.iter().filter_map(|group| group.parse::<u64>().ok()));
            }
        }
        numbers
    }

    /// The number that directly follows `phrase`, as 3 does in `tools[3]` and `tools.3`.
    pub(super) fn number_after(&self, phrase: &str) -> Option<usize> {
        let mut rests = self.spaced.split(phrase).skip(1);
        rests.find_map(|rest| rest.split(' ').next()?.parse().ok())
    }

    /// The words with no digit in them. They stay the same when counts and request ids change.
    pub(super) fn without_numbers(&self) -> String {
        let words = self.spaced.split(' ').filter(|word| !word.contains(char::is_numeric));
        words.collect::<Vec<_>>().join(" ")
    }

    /// Whether the words are about a rate limit.
    pub fn speak_of_a_rate(&self) -> bool {
        self.says(&["rate limit", "ratelimit", "too many requests", "throttl", "per minute"])
    }

    /// Whether a rate limit is smaller than this one request, so that no wait can help.
    pub fn say_never_within_the_rate(&self) -> bool {
        self.says(&["request too large"])
    }

    /// Whether the provider objects to what the conversation says, and not to its form.
    pub fn speak_of_a_filter(&self) -> bool {
        // An error about a schema quotes the application's own words.
        if self.says(&[" schema "]) {
            return false;
        }
        // Within a longer name, as in `safety_settings`, the word is a field or a tool.
        let speaks_of_safety = self
            .lower_case
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .any(|word| word == "safety");
        speaks_of_safety
            || self.says(&[
                "content filter",
                "content policy",
                "content management policy",
                "usage policy",
                "usage policies",
                "policy violation",
                "policyviolation",
                " flagged ",
                " moderation ",
                "inappropriate content",
                "prohibited content",
                "sensitive content",
                "harmful",
                "cyber policy",
                "responsibleai",
                "usage guidelines",
                "guardrail intervened",
                "guardrail policy",
                "guardrail check",
                "by guardrail",
                "prompt injection",
                "jailbreak",
                "prompt blocked",
                "prompt was blocked",
                "content blocked",
                "content was blocked",
                "敏感内容",
                "data inspection failed",
                "content exists risk",
            ])
    }

    pub(super) fn speak_of_the_output_limit(&self) -> bool {
        self.says(&[
            "max tokens",
            "maxtokens",
            "max new tokens",
            "output token",
            "outputtokens",
            "completion token",
        ])
    }

    pub(super) fn speak_of_media(&self) -> bool {
        self.says(&[
            "image",
            "picture",
            " vision",
            "multimodal",
            "multi modal",
            " media ",
            " pdf",
            " document ",
            " documents ",
            "file data",
        ])
    }

    /// Whether the model takes no images at all. "Unsupported image" may be about a single one.
    pub(super) fn say_the_model_is_blind(&self) -> bool {
        let lacks_vision = self.says(&["not multimodal", "not a multimodal", "text only"])
            || (self.says(&["support"]) && self.says(&[" vision ", "image input", "multimodal"]))
            || self.says(&["unknown variant image"]);
        let is_about_some = self.says(&["format", "media type", "mime", " size"])
            || self.says(&["at most", "too many", "maximum"]);
        lacks_vision && !is_about_some
    }

    /// Whether the text has a phrase that can only mean that the prompt does not fit.
    pub fn name_the_context(&self) -> bool {
        self.says(&[
            "context length",
            "context window",
            "context size",
            "context limit",
            "available context",
            "context overflow",
            "maximum prompt length",
            "prompt is too long",
            "input is too long",
            "exceeds the maximum number of tokens",
            "reduce the length of the messages",
        ])
    }

    /// Whether the text has a path into the history, such as `input[1].content` or `messages.2`.
    pub(super) fn point_at_one_message(&self) -> bool {
        let is_index = |rest: &str| {
            let index = rest.strip_prefix(['[', '.', '/']);
            index.is_some_and(|index| index.starts_with(|c: char| c.is_ascii_digit()))
        };
        ["input", "messages", "contents"]
            .iter()
            .any(|list| self.lower_case.split(list).skip(1).any(is_index))
    }

    pub(super) fn speak_of_the_answers_format(&self) -> bool {
        self.says(&[
            "response format",
            "output format",
            "output config format",
            "text format",
            "json schema",
            "structured output",
        ])
    }

    /// Whether the text says that the prompt does not fit, in any words.
    pub fn say_too_long(&self) -> bool {
        if self.name_the_context() {
            return true;
        }
        // "Context deadline exceeded" is a timeout, and "too many tokens per day" a rate limit.
        let is_about_time = self.speak_of_a_rate()
            || self.says(&["deadline", "timeout", "timed out", "quota", "concurren", "overload"])
            || self.says(&["per hour", "per day", "daily", "monthly", " wait ", "again later"]);
        if is_about_time {
            return false;
        }
        // Gateways add an id of their own to every error.
        let names_an_id = self.spaced.replace(" request id ", " ").contains(" id ");
        let is_about_one_part = self.speak_of_the_output_limit()
            || self.speak_of_media()
            || self.says(&["tool", "function", "schema"])
            || names_an_id
            || self.point_at_one_message();
        let names_the_prompt = self.says(&["prompt", "input", "token", "messages", "conversation"]);
        let names_an_excess = self.says(&[
            "too long",
            "too large",
            "too many tokens",
            "exceed",
            "longer than",
            "length should be",
            "reduce the length",
        ]);
        self.says(&["request too large"])
            || (names_the_prompt && names_an_excess && !is_about_one_part)
    }
}
