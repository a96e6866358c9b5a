//! The format's tags: finding them in text that arrives in pieces, and disarming them.

use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tag {
    Call,
    CallEnd,
    Think,
    ThinkEnd,
    Response,
    ResponseEnd,
}

impl Tag {
    const ALL: [Self; 6] =
        [Self::Call, Self::CallEnd, Self::Think, Self::ThinkEnd, Self::Response, Self::ResponseEnd];

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Call => "<tool_call>",
            Self::CallEnd => "</tool_call>",
            Self::Think => "<think>",
            Self::ThinkEnd => "</think>",
            Self::Response => "<tool_response>",
            Self::ResponseEnd => "</tool_response>",
        }
    }
}

/// What ends a run of plain text.
#[derive(Clone, Copy, Debug)]
pub(super) enum After<'a> {
    /// A tag, and the text that follows it.
    Tag(Tag, &'a str),
    /// The end, with whatever may yet turn out to be the start of a tag.
    End(&'a str),
}

/// Splits off the text before the first tag.
pub(super) fn split(text: &str) -> (&str, After<'_>) {
    for at in memchr::memchr_iter(b'<', text.as_bytes()) {
        let (before, from) = text.split_at(at);
        for tag in Tag::ALL {
            if let Some(rest) = from.strip_prefix(tag.as_str()) {
                return (before, After::Tag(tag, rest));
            }
            if tag.as_str().starts_with(from) {
                return (before, After::End(from));
            }
        }
    }
    (text, After::End(""))
}

/// Puts `escape` in place of each `<` that a model or its tokenizer could take for the start of a
/// tool tag, or of a chat template's token such as `<|im_end|>`.
pub(super) fn disarm<'a>(text: &'a str, escape: &str) -> Cow<'a, str> {
    let (mut safe, mut copied) = (String::new(), 0);
    for at in memchr::memchr_iter(b'<', text.as_bytes()) {
        if is_markup(&text[at + 1..]) {
            safe.extend([&text[copied..at], escape]);
            copied = at + 1;
        }
    }
    if copied == 0 { text.into() } else { (safe + &text[copied..]).into() }
}

fn is_markup(after_bracket: &str) -> bool {
    fn word(text: &str) -> (&str, &str) {
        let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
        text.split_at(text.bytes().take_while(is_word).count())
    }
    if let Some(token) = after_bracket.strip_prefix('|') {
        return matches!(word(token), (name, rest) if !name.is_empty() && rest.starts_with("|>"));
    }
    let (name, _) = word(after_bracket.trim_start_matches(|c: char| c == '/' || c.is_whitespace()));
    ["tool_call", "tool_response"].iter().any(|tag| name.eq_ignore_ascii_case(tag))
}
