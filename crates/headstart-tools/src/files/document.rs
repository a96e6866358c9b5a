//! A text file in memory. It is saved with the encoding, the mark and the line ends that it had.

use std::{
    borrow::Cow,
    io::{self, Read},
    ops::Range,
};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::{
    Target,
    line_ends::{LineEnds, with_lf},
    text,
};

/// The largest file that is edited, and the most that the edits of one call add.
const MAX_MIB: usize = 16;
const MAX_SIZE: usize = MAX_MIB << 20;

const MARK: &str = "\u{FEFF}";

pub(super) struct Document {
    text: String,
    line_ends: LineEnds,
    encoding: &'static Encoding,
    has_mark: bool,
    /// How long edits may make the text.
    max_len: usize,
}

impl Document {
    /// A file that does not exist yet.
    pub(super) fn empty(named: Option<&'static Encoding>) -> Self {
        let encoding = named.unwrap_or(UTF_8);
        Self::new(String::new(), encoding, [UTF_16LE, UTF_16BE].contains(&encoding))
    }

    /// Reads a file that can be saved again byte for byte. Any other is `InvalidData`.
    pub(super) fn load(target: &Target, named: Option<&'static Encoding>) -> io::Result<Self> {
        let (file, size) = target.open()?;
        let mut bytes = Vec::with_capacity(size.min(MAX_SIZE as u64) as usize);
        if size > MAX_SIZE as u64
            || file.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes)? > MAX_SIZE
        {
            let message = format!("a file over {MAX_MIB} MiB cannot be edited.");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        text::check_named(&bytes, named)?;
        let (decoded, encoding) = text::decode(&bytes, named)?;
        let document = Self::new(decoded, encoding, Encoding::for_bom(&bytes).is_some());

        // Some legacy encodings have two codes for one character, and write only one of them.
        if encoding != UTF_8 && document.to_bytes().ok().as_deref() != Some(&bytes) {
            let message = format!(
                "saving it in {} would change bytes outside the edit. Convert it to UTF-8 first.",
                encoding.name()
            );
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        Ok(document)
    }

    fn new(decoded: String, encoding: &'static Encoding, has_mark: bool) -> Self {
        let (text, line_ends) = LineEnds::take_from(decoded);
        Self { max_len: text.len() + MAX_SIZE, text, line_ends, encoding, has_mark }
    }

    /// The text, with `\n` for each line end.
    pub(super) fn text(&self) -> &str {
        &self.text
    }

    /// Puts `new` in the place of a range of the text.
    pub(super) fn replace(&mut self, place: Range<usize>, new: &str) -> io::Result<()> {
        self.check_room(self.text.len() - place.len() + new.len())?;
        self.line_ends.replace(&self.text, std::iter::once(place.clone()), new);
        self.text.replace_range(place, new);
        Ok(())
    }

    /// Puts `new` in the place of each occurrence of `old`, and returns their number.
    pub(super) fn replace_all(&mut self, old: &str, new: &str) -> io::Result<usize> {
        let places = self.text.match_indices(old).map(|(at, _)| at..at + old.len());
        let count = places.clone().count();
        let kept = self.text.len() - count * old.len();
        self.check_room(kept.saturating_add(count.saturating_mul(new.len())))?;
        self.line_ends.replace(&self.text, places, new);
        self.text = self.text.replace(old, new);
        Ok(count)
    }

    /// Replaces the whole text. If the file has no line end to keep, those of `content` stay.
    pub(super) fn rewrite(&mut self, content: &str) {
        self.has_mark |= content.starts_with(MARK);
        let content = content.strip_prefix(MARK).unwrap_or(content).to_owned();
        if self.text.contains('\n') {
            let text = with_lf(content, false);
            self.line_ends.replace(&self.text, std::iter::once(0..self.text.len()), &text);
            self.text = text;
        } else {
            (self.text, self.line_ends) = LineEnds::take_from(content);
        }
    }

    /// The file's content. It fails if the encoding cannot hold the text.
    pub(super) fn to_bytes(&self) -> io::Result<Cow<'_, [u8]>> {
        let mut text = self.line_ends.restore(&self.text);
        if self.has_mark {
            text.to_mut().insert_str(0, MARK);
        }
        if self.encoding == UTF_8 {
            return Ok(match text {
                Cow::Borrowed(text) => text.as_bytes().into(),
                Cow::Owned(text) => text.into_bytes().into(),
            });
        }
        // `encoding_rs` writes no UTF-16.
        if self.encoding == UTF_16LE {
            return Ok(text.encode_utf16().flat_map(u16::to_le_bytes).collect());
        }
        if self.encoding == UTF_16BE {
            return Ok(text.encode_utf16().flat_map(u16::to_be_bytes).collect());
        }

        // A legacy encoding may lack a character, or store it as another, as Shift JIS does `¥`.
        let (bytes, _, _) = self.encoding.encode(&text);
        let (read_back, _) = self.encoding.decode_without_bom_handling(&bytes);
        let mut read_back = read_back.chars();
        match text.chars().find(|&c| read_back.next() != Some(c)) {
            None => Ok(bytes.into_owned().into()),
            Some(c) => Err(io::Error::other(format!(
                "{} has no {c:?}. Leave it out, or convert the file to UTF-8 first.",
                self.encoding.name()
            ))),
        }
    }

    fn check_room(&self, len: usize) -> io::Result<()> {
        if len > self.max_len {
            return Err(io::Error::other(format!("the edit would add over {MAX_MIB} MiB.")));
        }
        Ok(())
    }
}
