//! Small things that several modules share.

pub(crate) use headstart_model::internal::lock;

/// A server's text, made fit for an error message: one line of bounded length, with nothing that a
/// terminal would obey.
pub(crate) fn one_line(text: &str) -> String {
    const MAX_CHARS: usize = 1000;
    let words = text.split(|c: char| c.is_control() || c.is_whitespace());
    let words = words.filter(|word| !word.is_empty());
    let mut chars = words.flat_map(|word| " ".chars().chain(word.chars())).skip(1);
    let mut line: String = chars.by_ref().take(MAX_CHARS).collect();
    line.extend(chars.next().map(|_| '…'));
    line
}

#[cfg(test)]
mod tests {
    use super::one_line;

    #[test]
    fn text_becomes_one_short_harmless_line() {
        assert_eq!(one_line("\n a\r\n\x1b[2Jb "), "a [2Jb");
        assert_eq!(one_line(&"é".repeat(2000)), "é".repeat(1000) + "…");
    }
}
