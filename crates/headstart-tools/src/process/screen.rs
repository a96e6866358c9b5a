//! A program's output as a person would read it: without colour codes or redrawn lines.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// A terminal's control sequences: for colour and the cursor, for titles and links, and for
/// character sets.
static SEQUENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9AB]|[78=>])")
        .expect("the pattern is valid")
});

/// What is done to a program's output before anyone reads it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cleaning {
    /// Nothing, for output that is parsed.
    None,
    /// Control sequences are removed. A file's lone carriage returns may be its line ends.
    Sequences,
    /// Of a line that is drawn again and again, only its last state is kept too.
    Redraws,
}

impl Cleaning {
    pub(crate) fn apply(self, mut text: String) -> String {
        if self != Self::None && text.contains('\x1b') {
            let replace = |found: &Captures<'_>| match &found[0] {
                "\x1b[G" | "\x1b[0G" | "\x1b[1G" => "\r",
                _ => "",
            };
            text = SEQUENCE.replace_all(&text, replace).into_owned();
        }
        if self == Self::Redraws && text.contains(['\r', '\x08']) {
            text = last_states(&text);
        }
        text
    }
}

fn last_states(text: &str) -> String {
    let mut kept = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        let content = line.trim_end_matches(['\r', '\n']);
        let last = content.rsplit('\r').find(|state| !state.trim().is_empty()).unwrap_or(content);
        let start = kept.len();
        for character in last.chars() {
            if character != '\x08' {
                kept.push(character);
            } else if kept.len() > start {
                kept.pop();
            }
        }
        kept.extend(["\r\n", "\n"].into_iter().find(|end| line.ends_with(end)));
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_terminal_would_not_show_is_removed() {
        for (written, read) in [
            ("\x1b[2m10:15\x1b[0m \x1b[1;34mok\x1b(B\x1b[m\n", "10:15 ok\n"),
            ("\x1b]8;;file:///a\x1b\\a.rs\x1b]8;;\x07", "a.rs"),
            ("1%\r50%\r100%\r\ndone\n", "100%\r\ndone\n"),
            ("1/2\x1b[2K\x1b[1G2/2\n", "2/2\n"),
            ("wait |\x08/\x08ok\n", "wait ok\n"),
            ("error\r     \r", "error"),
            ("a\tb\r\nc\0d [0m é\n", "a\tb\r\nc\0d [0m é\n"),
        ] {
            assert_eq!(Cleaning::Redraws.apply(written.into()), read);
        }
        assert_eq!(Cleaning::Sequences.apply("a\r\x1b[1mb\r".into()), "a\rb\r");
    }
}
