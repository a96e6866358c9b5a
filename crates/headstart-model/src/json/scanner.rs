//! Finds where a JSON object or array ends, in text that arrives in pieces.

use crate::error::{Error, ErrorKind};

/// How deep a tool's input may nest. serde_json gives up at 128.
const MAX_DEPTH: usize = 100;

/// Tracks strings and brackets, and looks at each byte once. It does not validate: the text is
/// parsed strictly, once, when it has closed.
#[derive(Debug, Default)]
pub struct Scanner {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

/// How far one piece of text got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scan {
    /// The whole piece was read and the value is still open.
    Open,
    /// This many bytes were read, the last being a comma between the value's own members.
    Member(usize),
    /// This many bytes were read, the last being the value's closing bracket.
    Closed(usize),
}

impl Scanner {
    /// Reads `piece` up to the next point of interest. Push the rest of it to go on.
    pub fn push(&mut self, piece: &str) -> Result<Scan, Error> {
        let bytes = piece.as_bytes();
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            at += 1;
            match byte {
                _ if self.escaped => self.escaped = false,
                b'"' => self.in_string = !self.in_string,
                b'\\' if self.in_string => self.escaped = true,
                _ if self.in_string => {
                    at += memchr::memchr2(b'"', b'\\', &bytes[at..]).unwrap_or(bytes.len() - at);
                }
                b'{' | b'[' if self.depth == MAX_DEPTH => {
                    let message = format!("a tool's input nests deeper than {MAX_DEPTH} levels");
                    return Err(Error::new(ErrorKind::Limit, message));
                }
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth <= 1 => {
                    self.depth = 0;
                    return Ok(Scan::Closed(at));
                }
                b'}' | b']' => self.depth -= 1,
                b',' if self.depth == 1 => return Ok(Scan::Member(at)),
                _ => {}
            }
        }
        Ok(Scan::Open)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The offsets of the member commas and of the close, with the text cut in two at `cut`.
    fn marks(text: &str, cut: usize) -> Vec<usize> {
        let (mut scanner, mut marks) = (Scanner::default(), Vec::new());
        for (mut at, end) in [(0, cut), (cut, text.len())] {
            while let Scan::Member(n) | Scan::Closed(n) = scanner.push(&text[at..end]).unwrap() {
                at += n;
                marks.push(at);
            }
        }
        marks
    }

    #[test]
    fn brackets_and_commas_inside_strings_or_children_do_not_count() {
        let text = r#"{"a":"},\"\\","é":[1,{"c":2}]}"#;
        for cut in (0..=text.len()).filter(|&cut| text.is_char_boundary(cut)) {
            assert_eq!(marks(text, cut), [14, text.len()], "cut at {cut}");
        }
    }

    #[test]
    fn deep_nesting_is_refused() {
        let error = Scanner::default().push(&"[".repeat(10_000)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Limit);
    }
}
