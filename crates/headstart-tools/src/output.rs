//! Output of any length, kept in bounded memory.

use std::collections::VecDeque;

/// Collects bytes, and keeps only the first and the last of them.
#[derive(Clone, Debug)]
pub(crate) struct HeadTail {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    half: usize,
    total: u64,
}

impl HeadTail {
    /// A collector that keeps at most `limit` bytes, half from each end.
    pub(crate) fn new(limit: usize) -> Self {
        Self { head: Vec::new(), tail: VecDeque::new(), half: limit / 2, total: 0 }
    }

    /// Adds bytes, which may begin or end inside a character.
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let (head, rest) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend_from_slice(head);
        let rest = &rest[rest.len().saturating_sub(self.half)..];
        self.tail.drain(..(self.tail.len() + rest.len()).saturating_sub(self.half));
        self.tail.extend(rest);
    }

    /// What was kept, cut between characters, with a line that says how much was left out. Bytes
    /// that are not UTF-8 become U+FFFD.
    pub(crate) fn finish(self) -> String {
        let limit = 2 * self.half;
        self.finish_cleaned(limit, |text| text)
    }

    /// At most `limit` bytes of what `clean` makes of the two ends, put together as by
    /// [`finish`](Self::finish).
    pub(crate) fn finish_cleaned(self, limit: usize, clean: impl Fn(String) -> String) -> String {
        let Self { mut head, tail, total, .. } = self;
        let tail = Vec::from(tail);
        let to_text = |bytes: &[u8]| clean(String::from_utf8_lossy(bytes).into_owned());
        let (start, end, dropped);
        if total == (head.len() + tail.len()) as u64 {
            head.extend(tail);
            let mut text = to_text(&head);
            if text.len() <= limit {
                return text;
            }
            end = text.split_off(text.floor_char_boundary(limit / 2));
            (start, dropped) = (text, 0);
        } else {
            let (head, tail) = (without_cut_end(&head), without_cut_start(&tail));
            (start, end) = (to_text(head), to_text(tail));
            dropped = total - (head.len() + tail.len()) as u64;
        }
        let kept_start = &start[..start.floor_char_boundary(limit / 2)];
        let kept_end = &end[end.ceil_char_boundary(end.len().saturating_sub(limit / 2))..];
        let cut = start.len() + end.len() - kept_start.len() - kept_end.len();
        format!("{kept_start}\n[{} bytes left out]\n{kept_end}", dropped + cut as u64)
    }
}

/// Collects lines, and keeps only the first and the last of them, whole.
#[derive(Debug)]
pub(crate) struct Lines {
    head: String,
    head_limit: usize,
    tail: VecDeque<String>,
    tail_size: usize,
    tail_limit: usize,
    left_out: u64,
}

impl Lines {
    /// A collector that keeps about this many bytes from each end, and always the last line.
    pub(crate) fn new(head_limit: usize, tail_limit: usize) -> Self {
        let (head, tail) = Default::default();
        Self { head, head_limit, tail, tail_size: 0, tail_limit, left_out: 0 }
    }

    /// Whether further lines go to the tail.
    pub(crate) fn is_head_full(&self) -> bool {
        self.head.len() >= self.head_limit
    }

    /// Adds a line, which has no line end.
    pub(crate) fn push(&mut self, line: String) {
        if !self.is_head_full() {
            self.head.extend([&line, "\n"]);
            return;
        }
        self.tail_size += line.len() + 1;
        while self.tail_size > self.tail_limit
            && let Some(dropped) = self.tail.pop_front()
        {
            self.tail_size -= dropped.len() + 1;
            self.left_out += 1;
        }
        self.tail.push_back(line);
    }

    /// What was kept. If lines were left out, `gap` makes the line that replaces them.
    pub(crate) fn finish(self, gap: impl FnOnce(u64) -> String) -> String {
        let Self { head: mut text, tail, left_out, .. } = self;
        let gap = (left_out > 0).then(|| gap(left_out));
        for line in gap.iter().chain(&tail) {
            text.extend([line, "\n"]);
        }
        text.pop();
        text
    }
}

/// A number with its noun: `1 line`, `2 lines`.
pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `bytes` without the unfinished UTF-8 character that they may end in.
pub(crate) fn without_cut_end(bytes: &[u8]) -> &[u8] {
    let continuations = bytes.iter().rev().take(3).take_while(|byte| is_continuation(byte)).count();
    let last = bytes.len().saturating_sub(continuations + 1);
    match str::from_utf8(&bytes[last..]) {
        Err(error) if error.error_len().is_none() => &bytes[..last],
        _ => bytes,
    }
}

/// `bytes` without the rest of a UTF-8 character that they may begin with.
pub(crate) fn without_cut_start(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.iter().take(3).take_while(|byte| is_continuation(byte)).count()..]
}

fn is_continuation(byte: &u8) -> bool {
    byte & 0xC0 == 0x80
}

#[cfg(test)]
mod tests {
    use super::*;

    fn collect(text: &str, limit: usize, chunk: usize) -> String {
        let mut output = HeadTail::new(limit);
        text.as_bytes().chunks(chunk).for_each(|bytes| output.push(bytes));
        output.finish()
    }

    #[test]
    fn output_that_fits_is_whole() {
        assert_eq!(collect("日本語", 10, 1), "日本語");
    }

    #[test]
    fn longer_output_is_cut_between_characters_however_it_arrives() {
        for chunk in 1..=22 {
            assert_eq!(collect("日本語のテキスト", 14, chunk), "日本\n[12 bytes left out]\nスト");
        }
    }
}
